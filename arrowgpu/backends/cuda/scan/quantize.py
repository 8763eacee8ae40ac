"""A column's quantized copy: centred, scaled, rounded to int8 or float16, and laid out for the scan.

A plain copy has one centre. A fitted one has the column's cells, each with its own centre and its own tiles.
"""

from dataclasses import dataclass, field
from math import frexp, ldexp, sqrt
from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES, SEGMENT_BYTES, SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.transfer import download, upload
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache
from arrowgpu.backends.cuda.scan.cells import Cells, cells_of
from arrowgpu.backends.cuda.topk.eligible import device_rows, note_all_usable, settled, unusable
from arrowgpu.backends.cuda.topk.repeats import Repeats, repeats_of
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.placement import move
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sorting import argsort, sort

WIDEST = 1 << 15
"""Keeps integer sums, and the float32 numbers of the bound, from overflowing."""

_CENTRE_SAMPLE_ROWS = 256
_FEWEST_SAMPLE_ROWS = 8192
_LARGEST_SAMPLE_STRIDE = 32
# topk/survey.cu: a key's high bits are the part of the copy that its row goes to.
_PART_BITS = 10
# Later repeats of a row go to their cell's last tiles, which most searches then leave unread.
_EARLY_REPEATS = 32
# For each row: its measures and its sort key, twice.
_SURVEY_BYTES = 40
# The largest value of a streamed column may be so many times that of a sample.
_UNSEEN_PEAKS = 1 << 16


@dataclass(frozen=True, slots=True)
class QuantizedCopy:
    """See scan/quantized_layout.cuh.

    A plain copy's first tiles hold one random row of every `sample_stride`. In a fitted one, any number of
    a cell's first tiles are spread evenly over its rows, from the nearest to the centre to the farthest.
    """

    half: bool
    slabs: int
    gain: float
    centres: cupy.ndarray
    first_tiles: np.ndarray
    """Where each cell's tiles start, and where the last one's end."""
    codes: cupy.ndarray
    tile_bounds: cupy.ndarray
    tile_cells: cupy.ndarray
    biases: cupy.ndarray
    positions: cupy.ndarray
    live: cupy.ndarray
    workspaces: WorkspaceCache
    sample_tiles: int = 0
    sample_stride: int = 1
    cells: Cells | None = None
    repeats: Repeats | None = None
    written: cupy.cuda.Event | None = None
    """For a copy that was cached while its kernel was still queued."""
    trusted_for: list[Any] = field(default_factory=list)
    """The settings of the last large search whose forecast was good. The next like it waits for none."""

    @property
    def tiles(self) -> int:
        return len(self.tile_bounds)

    @property
    def nbytes(self) -> int:
        """Its cells are cached, and counted, on their own."""
        own = self.centres.nbytes if self.cells is None else self.repeats.nbytes if self.repeats else 0
        return self.tiles * TILE * (self.slabs * SEGMENT_BYTES + 9) + own

    def live_among(self, allowed: cupy.ndarray | None) -> cupy.ndarray:
        """`live`, less the rows that a filter leaves out."""
        if allowed is None:
            return self.live
        restricted = scratch(len(self.live), np.uint32)
        kernel(variant("scan/restrict_live.cu"))(
            self.tiles, TILE, live=self.live, positions=self.positions, allowed=allowed, restricted=restricted
        )
        return restricted


def slabs_for(width: int, half: bool) -> int:
    return blocks_for(width * (1 + half), SEGMENT_BYTES)


def precisions_for(width: int) -> tuple[bool, ...]:
    """The copies to try, as whether each is float16. Where both fill one segment, int8 saves nothing."""
    if width > WIDEST:
        return ()
    return (True,) if 2 * width <= SEGMENT_BYTES else (False, True)


def cache_key(metric: Metric, half: bool, fitted: bool) -> tuple[str, bool, bool, bool]:
    return "quantized copy", metric is Metric.COSINE, half, fitted


def quantized_copy_of(rows: Dense, metric: Metric, half: bool) -> QuantizedCopy | None:
    """The plain one. None where the rows are all the same, or beyond what float64 can square."""
    # The cache cannot keep None.
    kept = rows.derived(
        cache_key(metric, half, False), rows.device, lambda: _plain(rows, metric, half) or "no"
    )
    if not isinstance(kept, QuantizedCopy):
        return None
    cupy.cuda.get_current_stream().wait_event(kept.written)
    return kept


def fitted_copy_of(rows: Dense, metric: Metric, half: bool, work_bytes: int) -> QuantizedCopy | None:
    """None where the rows are beyond what float64 can square."""
    key = cache_key(metric, half, True)
    kept = rows.derived(key, rows.device, lambda: _fitted(rows, metric, half, work_bytes) or "no")
    return kept if isinstance(kept, QuantizedCopy) else None


def quantized_copy_in_groups(rows: Dense, metric: Metric, half: bool, groups: Groups) -> QuantizedCopy | None:
    """One for a single search, in which `groups.offsets` also divide the slots. All of it is its sample."""
    return _plain(rows, metric, half, groups)


def _plain(rows: Dense, metric: Metric, half: bool, groups: Groups | None = None) -> QuantizedCopy | None:
    survey, tiles = _Survey(rows, metric, half), blocks_for(len(rows), TILE)
    stride, sample_tiles = (1, tiles) if groups else sample_of(len(rows))
    keys = survey.sort_keys(survey.middle(), tiles, sample_stride=stride)
    if groups:
        keys = _sorted_within(keys, groups)
    else:
        sort(keys)
    gain = _gain_for(survey.peak())
    if gain is None:
        return None
    arrays = survey.quantized(keys, gain, zeroed_scratch(tiles, np.int32), None)
    return QuantizedCopy(
        **arrays,
        first_tiles=np.array([0, tiles]),
        sample_tiles=sample_tiles,
        sample_stride=stride,
        # So that the first search is planned while the copy is written.
        written=cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True)),
    )


def sample_of(count: int) -> tuple[int, int]:
    """The stride of a plain copy's sample, and its tiles."""
    stride = max(1, min(_LARGEST_SAMPLE_STRIDE, count // _FEWEST_SAMPLE_ROWS))
    return stride, blocks_for(count, TILE) if stride == 1 else count // stride // TILE


def bytes_to_quantize_streamed(rows: Dense) -> tuple[int, int]:
    """What `quantize_streamed` makes, and the least that it needs besides."""
    each = slabs_for(rows.width, precisions_for(rows.width)[0]) * SEGMENT_BYTES + 9
    block_row_bytes = 2 * rows.width * rows.dtype.itemsize + each + _SURVEY_BYTES
    return blocks_for(len(rows), TILE) * TILE * each, sample_of(len(rows))[0] * TILE * block_row_bytes


def quantize_streamed(rows: Dense, metric: Metric, budget: Budget) -> tuple[QuantizedCopy, np.ndarray] | None:
    """A plain copy of host rows from one pass, and the unusable rows. None if they are out of range."""
    half, tiles = precisions_for(rows.width)[0], blocks_for(len(rows), TILE)
    stride, sample_tiles = sample_of(len(rows))
    picked = np.linspace(0, len(rows) - 1, min(len(rows), stride * TILE)).astype(np.int64)
    survey = _Survey(move(rows.take(picked), budget.device), metric, half)
    survey.sort_keys(centre := survey.middle(), 1)
    gain, nbytes = _gain_for(survey.peak() * _UNSEEN_PEAKS), bytes_to_quantize_streamed(rows)[0]
    if gain is None:
        return None
    del survey
    extra = nbytes // (tiles * TILE) + _SURVEY_BYTES
    blocks = Blocks(rows.apart(borrowed=True), budget, extra, reserved=nbytes, align=stride * TILE)
    whole = _unwritten(tiles, slabs_for(rows.width, half))
    not_usable = []
    for start, block in blocks:
        survey, count = _Survey(block, metric, half), blocks_for(len(block), TILE)
        keys = sort(survey.sort_keys(centre, count, sample_stride=stride))
        if not survey.peak() * gain < 2.0**20:
            return None
        own = survey.quantized(keys, gain, zeroed_scratch(count, np.int32), None)
        own["positions"] += start
        settled(own["positions"])
        not_usable.append(start + unusable(block, metric))
        # Each block's sample goes to the front, with the others'.
        first, sampled = start // TILE // stride, count if stride == 1 else len(block) // stride // TILE
        for name, array in whole.items():
            target, source = array.reshape(tiles, -1), own[name].reshape(count, -1)
            target[first : first + sampled] = source[:sampled]
            target[sample_tiles + start // TILE - first :][: count - sampled] = source[sampled:]
        del survey, keys, own, source
    copy = QuantizedCopy(
        half=half,
        slabs=slabs_for(rows.width, half),
        gain=gain,
        centres=centre,
        first_tiles=np.array([0, tiles]),
        tile_cells=settled(zeroed_scratch(tiles, np.int32)),
        workspaces=WorkspaceCache(),
        sample_tiles=sample_tiles,
        sample_stride=stride,
        **whole,
    )
    return copy, np.concatenate(not_usable)


def _unwritten(tiles: int, slabs: int) -> dict[str, Any]:
    """The arrays of a copy that have a part for each tile."""
    return {
        "codes": scratch(tiles * slabs * SLAB_BYTES, np.uint8),
        "tile_bounds": scratch((tiles, 4), np.float32),
        "biases": scratch(tiles * TILE, np.float32),
        "positions": scratch(tiles * TILE, np.int32),
        "live": scratch(tiles * TILE // 32, np.uint32),
    }


def _fitted(rows: Dense, metric: Metric, half: bool, work_bytes: int) -> QuantizedCopy | None:
    cells, repeats, survey = cells_of(rows, metric, work_bytes), repeats_of(rows), _Survey(rows, metric, half)
    early = None if repeats is None else repeats.thinned(len(rows), _EARLY_REPEATS, None)
    count = len(cells.centres)
    keys = survey.sort_keys(cells.centres, len(rows) // TILE // count, labels=cells.labels, early=early)
    sort(keys)
    # Queries and k-means' centres are measured from other cells' centres too.
    peak = max(survey.peak(), sqrt(download(cells.squared_gaps[0]).max()))
    longest = sqrt(download(cells.squared_lengths).max())
    gain = _gain_for(peak or longest or 1.0)
    if gain is None or not longest < 2.0**250:
        return None
    first_keys = upload(np.arange(2 * count, dtype=np.uint64) << np.uint64(64 - _PART_BITS), rows.device)
    parts, sources = _tiles_of_parts(np.append(download(cupy.searchsorted(keys, first_keys)), len(rows)))
    arrays = survey.quantized(keys, gain, upload(parts // 2, rows.device), upload(sources, rows.device))
    first_tiles = np.searchsorted(parts, 2 * np.arange(count + 1))
    settled(arrays["codes"])
    return QuantizedCopy(**arrays, first_tiles=first_tiles, cells=cells, repeats=repeats)


def _gain_for(peak: float) -> float | None:
    """Brings the largest value to just under 2^20."""
    return ldexp(1.0, 20 - frexp(peak)[1]) if 2.0**-200 < peak < 2.0**200 else None


def _tiles_of_parts(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's part, and its start and end among the sorted keys."""
    counts = -(-np.diff(offsets) // TILE)
    parts = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    ranks = np.arange(len(parts)) - (np.cumsum(counts) - counts)[parts]
    # Multiples of the golden ratio fall evenly, however few of them are taken.
    turns = parts + ranks * 0.6180339887498949 % 1
    starts = offsets[parts] + TILE * ranks[np.argsort(np.argsort(turns, kind="stable"))]
    return parts, np.column_stack([starts, np.minimum(starts + TILE, offsets[parts + 1])]).astype(np.int32)


def _sorted_within(keys: cupy.ndarray, groups: Groups) -> cupy.ndarray:
    keys = keys[groups.order]
    by_key = argsort(keys)
    codes = cupy.searchsorted(groups.offsets, by_key, side="right").astype(np.int32)
    return keys[by_key[argsort(codes)]]


class _Survey:
    """The passes over a column that make one copy of it."""

    def __init__(self, rows: Dense, metric: Metric, half: bool) -> None:
        self._rows, self._metric, self._half = rows, metric, half
        self._source, self._report = variant("topk/survey.cu", rows.dtype), zeroed_scratch(2, np.float64)
        matrix, valid = device_rows(rows)
        self._column = {"rows": matrix, "count": len(rows), "width": rows.width}
        self._usable = {"valid": valid, "metric": METRIC_CODES[metric]}
        self._measures = {name: scratch(len(rows), np.float64) for name in ("peaks", "units")}
        self._position_bits = len(rows).bit_length()

    def middle(self) -> cupy.ndarray:
        width = self._rows.width
        sample, centre = scratch((width, _CENTRE_SAMPLE_ROWS), np.float64), scratch((1, width), np.float64)
        kernel(self._source, "sample_rows")(
            _CENTRE_SAMPLE_ROWS // 2, 64, sample=sample, **self._column, **self._usable
        )
        kernel(self._source, "trimmed_mean")(width, _CENTRE_SAMPLE_ROWS, sample=sample, centre=centre)
        return centre

    def sort_keys(
        self,
        centres: cupy.ndarray,
        tiles_per_cell: int,
        sample_stride: int = 1,
        labels: cupy.ndarray | None = None,
        early: cupy.ndarray | None = None,
    ) -> cupy.ndarray:
        keys, self._measures["centres"] = scratch(len(self._rows), np.uint64), centres
        kernel(self._source, "measure_rows")(
            blocks_for(len(keys), 128),
            128,
            labels=labels,
            early=early,
            keys=keys,
            report=self._report,
            sample_stride=sample_stride,
            sample_salt=self._half,
            # Finer buckets of peaks fit int8's scale better, but leave fewer tiles to tell lengths apart.
            peak_bits=0 if self._half else max(1, min(3, tiles_per_cell.bit_length() - 8)),
            position_bits=self._position_bits,
            **self._measures,
            **self._column,
            **self._usable,
        )
        return keys

    def peak(self) -> float:
        peak, any_unusable = download(self._report)
        if not any_unusable:
            note_all_usable(self._rows, self._metric)
        return float(peak)

    def quantized(
        self, keys: cupy.ndarray, gain: float, tile_cells: cupy.ndarray, sources: cupy.ndarray | None
    ) -> dict:
        """The fields that every copy has."""
        tiles, slabs = len(tile_cells), slabs_for(self._rows.width, self._half)
        fields = _unwritten(tiles, slabs) | {"tile_cells": tile_cells, "gain": gain, "slabs": slabs}
        kernel(variant("scan/quantize_rows.cu", self._rows.dtype, HALF=int(self._half)))(
            tiles,
            256,
            sorted_keys=keys,
            sources=sources,
            position_bits=self._position_bits,
            **self._measures,
            **self._column,
            **fields,
        )
        centres = self._measures["centres"]
        return fields | {"half": self._half, "centres": centres, "workspaces": WorkspaceCache()}
