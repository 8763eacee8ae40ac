"""A column's quantized copy: centred, scaled, rounded to int8 or float16, and laid out for the scan."""

from dataclasses import dataclass
from math import frexp, ldexp

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES, SEGMENT_BYTES, SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache
from arrowgpu.backends.cuda.topk.eligible import device_rows, note_all_usable, settled
from arrowgpu.backends.groups import Groups
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

WIDEST = 1 << 15
"""Keeps integer sums, and the float32 numbers of the bound, from overflowing."""

_CENTRE_SAMPLE_ROWS = 256
_FEWEST_SAMPLE_ROWS = 8192
_LARGEST_SAMPLE_STRIDE = 32


@dataclass(frozen=True, slots=True)
class QuantizedCopy:
    """See scan/quantized_layout.cuh. Its first tiles hold one random row of every `sample_stride`."""

    half: bool
    slabs: int
    tiles: int
    sample_tiles: int
    sample_stride: int
    gain: float
    centre: cupy.ndarray
    codes: cupy.ndarray
    tile_bounds: cupy.ndarray
    biases: cupy.ndarray
    positions: cupy.ndarray
    live: cupy.ndarray
    workspaces: WorkspaceCache

    @property
    def nbytes(self) -> int:
        return self.tiles * TILE * (self.slabs * SEGMENT_BYTES + 9) + self.centre.nbytes


def slabs_for(width: int, half: bool) -> int:
    return blocks_for(width * (1 + half), SEGMENT_BYTES)


def is_built(rows: Dense, metric: Metric, half: bool) -> bool:
    return rows.already_derived(_key(metric, half)) is not None


def quantized_copy_of(rows: Dense, metric: Metric, half: bool) -> QuantizedCopy | None:
    """None where no copy can help: the rows are all the same, or beyond what float64 can square."""
    # The cache cannot keep None.
    kept = rows.derived(_key(metric, half), rows.device, lambda: _build(rows, metric, half) or "useless")
    return kept if isinstance(kept, QuantizedCopy) else None


def quantized_copy_in_groups(rows: Dense, metric: Metric, half: bool, groups: Groups) -> QuantizedCopy | None:
    """One for a single search, in which `groups.offsets` also divide the slots. All of it is its sample."""
    return _build(rows, metric, half, groups)


def _key(metric: Metric, half: bool) -> tuple[str, bool, bool]:
    return "quantized copy", metric is Metric.COSINE, half


def _build(rows: Dense, metric: Metric, half: bool, groups: Groups | None = None) -> QuantizedCopy | None:
    matrix, valid = device_rows(rows)
    count, width = matrix.shape
    tiles, slabs = blocks_for(count, TILE), slabs_for(width, half)
    stride = 1 if groups else max(1, min(_LARGEST_SAMPLE_STRIDE, count // _FEWEST_SAMPLE_ROWS))
    survey = variant("topk/survey.cu", rows.dtype)
    column = {"rows": matrix, "valid": valid, "count": count, "width": width, "metric": METRIC_CODES[metric]}

    sample, centre = scratch((width, _CENTRE_SAMPLE_ROWS), np.float64), scratch(width, np.float64)
    kernel(survey, "sample_rows")(_CENTRE_SAMPLE_ROWS // 2, 64, sample=sample, **column)
    kernel(survey, "trimmed_mean")(width, _CENTRE_SAMPLE_ROWS, sample=sample, centre=centre)

    measures = {"centre": centre, "peaks": scratch(count, np.float64), "units": scratch(count, np.float64)}
    keys, report = scratch(count, np.uint64), zeroed_scratch(2, np.float64)
    # Finer buckets of peaks fit int8's scale better, but leave fewer tiles to tell lengths apart.
    peak_bits = 0 if half else max(1, min(3, tiles.bit_length() - 8))
    kernel(survey, "measure_rows")(
        blocks_for(count, 128),
        128,
        keys=keys,
        report=report,
        sample_stride=stride,
        sample_salt=half,
        peak_bits=peak_bits,
        **measures,
        **column,
    )
    if groups:
        keys = _sorted_within(keys, groups)
    else:
        keys.sort()
    peak, any_unusable = report.get()
    if not any_unusable:
        note_all_usable(rows, metric)
    if not 2.0**-200 < peak < 2.0**200:
        return None

    # The largest value comes to just under 2^20.
    gain = ldexp(1.0, 20 - frexp(peak)[1])
    arrays = {
        "codes": scratch(tiles * slabs * SLAB_BYTES, np.uint8),
        "tile_bounds": scratch((tiles, 4), np.float32),
        "biases": scratch(tiles * TILE, np.float32),
        "positions": scratch(tiles * TILE, np.int32),
        "live": scratch(tiles * TILE // 32, np.uint32),
    }
    kernel(variant("scan/quantize_rows.cu", rows.dtype, HALF=int(half)))(
        tiles,
        256,
        rows=matrix,
        sorted_keys=keys,
        gain=gain,
        count=count,
        width=width,
        slabs=slabs,
        **measures,
        **arrays,
    )
    sample_tiles = tiles if stride == 1 else count // stride // TILE
    return QuantizedCopy(
        half, slabs, tiles, sample_tiles, stride, gain, settled(centre), workspaces=WorkspaceCache(), **arrays
    )


def _sorted_within(keys: cupy.ndarray, groups: Groups) -> cupy.ndarray:
    keys = keys[groups.order]
    by_key = keys.argsort()
    codes = cupy.searchsorted(groups.offsets, by_key, side="right").astype(np.int32)
    return keys[by_key[codes.argsort()]]
