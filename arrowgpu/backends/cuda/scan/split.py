"""Float64 products on int8 tensor cores, for cards whose own float64 is slow. See scan/split_layout.cuh."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card, current_card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES, SEGMENT_BYTES, SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.runtime.transfer import upload
from arrowgpu.backends.cuda.scan.plan import stages_of
from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.metrics import Metric

_DIGITS, _BLOCK_VECTORS, _THREADS = 7, 32, 256
# A narrower vector is mostly padding, and a wider one's sums could overflow.
_NARROWEST, _WIDEST = 32, 128 * SEGMENT_BYTES
# Enough to fill the card for a while; more would gain nothing.
_MOST_BYTES = 256 << 20
# A share's float64 steps cost little beside the products of so many rows.
_SHARE_SLABS = 32
# Makes any value too small to matter.
_UNUSED_EXPONENT = -4096


class _Split(NamedTuple):
    digits: cupy.ndarray
    facts: cupy.ndarray
    """[share][vector][field of SplitFacts]"""
    vectors: int
    slabs: int


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield from (_product_source(path) for path in card.paths[:-1] if path != "hopper")
    for value_type in value_types:
        yield variant("scan/split_distances.cu", value_type)
        yield from (variant("scan/split_digits.cu", value_type, DOWN=down) for down in (0, 1))


def serves(width: int, work_bytes: int) -> bool:
    """Whether products of rows so wide are better split, and a few tiles of their digits fit."""
    is_slow = current_card().has_slow_float64
    return is_slow and _NARROWEST <= width <= _WIDEST and 4 * _tile_bytes(width) <= work_bytes


def times(factors: np.ndarray, device: str, work_bytes: int) -> Callable[[ShiftedRows], cupy.ndarray]:
    """A function that multiplies rows with no scales by these finite factors."""
    # Digits start at a vector's largest value, so each column of the rows is put in the units of its factors.
    peaks = np.abs(factors).max(axis=0)
    sizes = (np.abs(factors) / np.where(peaks > 0, peaks, 1)).max(axis=1)
    on_host = np.where(sizes > 0, np.frexp(sizes)[1], _UNUSED_EXPONENT).astype(np.int32)
    others, exponents = upload(np.ldexp(factors.T, -on_host), device), upload(on_host, device)

    def multiply(rows: ShiftedRows) -> cupy.ndarray:
        out = scratch((len(rows.matrix), len(others)), np.float64)
        for _ in _multiplied(rows.matrix, others, out, work_bytes, (rows.shift, None), exponents):
            pass
        return out

    return multiply


def distances(
    matrix: cupy.ndarray,
    others: cupy.ndarray,
    metric: Metric,
    out: cupy.ndarray,
    work_bytes: int,
    to_centres: bool = False,
) -> None:
    """Fill `out` with the distances to the float64 `others`."""
    shift = None
    if metric in (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN):
        # About the median of three rows, so that distance from the origin costs nothing.
        one, other, third = (others[len(others) * quarter // 4] for quarter in (1, 2, 3))
        shift = cupy.fmax(cupy.fmin(one, other), cupy.fmin(cupy.fmax(one, other), third))
    for rows, columns, left, right in _multiplied(matrix, others, out, work_bytes, (shift, shift)):
        kernel(variant("scan/split_distances.cu", matrix.dtype))(
            (left.vectors, blocks_for(right.vectors, _THREADS)),
            min(_THREADS, 32 * blocks_for(right.vectors, 32)),
            rows=matrix[rows],
            others=others[columns],
            row_facts=left.facts,
            other_facts=right.facts,
            distances=out[rows],
            stride=len(others),
            first_column=columns.start,
            other_count=right.vectors,
            width=others.shape[1],
            metric=METRIC_CODES[metric],
            to_centres=to_centres,
        )


def column_products(rows: ShiftedRows, work_bytes: int, add: Callable[[cupy.ndarray], None]) -> None:
    """Gives `add` the products' shares, as linalg/add_shares.cu takes them, a few at a time."""
    count, columns = len(rows.matrix), len(rows.shift)
    room, slab_bytes = min(work_bytes // 2, _MOST_BYTES), blocks_for(columns, TILE) * _tile_bytes(1)
    slabs = max(1, min(_SHARE_SLABS, blocks_for(count, SEGMENT_BYTES), room // 2 // slab_bytes))
    step = slabs * SEGMENT_BYTES * max(1, room // (slabs * slab_bytes + 8 * columns**2))
    for start in range(0, count, step):
        part = rows.part(slice(start, start + step))
        split = _split(part.matrix, part.shift, slabs, down=True, scales=part.scales, targets=part.targets)
        shares = scratch((len(split.facts), columns + 1, columns), np.float64)
        _multiply(split, split, shares, upper_only=True)
        shares[:, columns] = split.facts[:, :columns, 1]
        add(shares)
        del split, shares


def _tile_bytes(length: int) -> int:
    return _DIGITS * blocks_for(length, SEGMENT_BYTES) * SLAB_BYTES + 32 * TILE


def _multiplied(
    matrix: cupy.ndarray,
    others: cupy.ndarray,
    out: cupy.ndarray,
    work_bytes: int,
    shifts: tuple[cupy.ndarray | None, cupy.ndarray | None],
    exponents: cupy.ndarray | None = None,
) -> Iterator[tuple[slice, slice, _Split, _Split]]:
    """Fills `out` block by block, and gives each block's rows and columns once it is queued."""
    width = others.shape[1]
    # The last block's digits are still held while the next one's are made.
    step = TILE * max(1, min(work_bytes, 2 * _MOST_BYTES) // 4 // _tile_bytes(width))
    slabs = blocks_for(width, SEGMENT_BYTES)
    for columns in (slice(start, start + step) for start in range(0, len(others), step)):
        right = _split(others[columns], shifts[1], slabs)
        for rows in (slice(start, start + step) for start in range(0, len(matrix), step)):
            left = _split(matrix[rows], shifts[0], slabs, exponents=exponents)
            _multiply(left, right, out[None, rows], columns.start)
            yield rows, columns, left, right


def _split(
    matrix: cupy.ndarray, shift: cupy.ndarray | None, slabs: int, down: bool = False, **given: Any
) -> _Split:
    count, columns = len(matrix), matrix.shape[1] if shift is None else len(shift)
    vectors, shares = (columns, blocks_for(count, slabs * SEGMENT_BYTES)) if down else (count, 1)
    tiles = blocks_for(vectors, TILE)
    digits = scratch(shares * tiles * _DIGITS * slabs * SLAB_BYTES, np.uint8)
    facts = scratch((shares, tiles * TILE, 4), np.float64)
    kernel(variant("scan/split_digits.cu", matrix.dtype, DOWN=int(down)))(
        (tiles * TILE // _BLOCK_VECTORS, shares),
        _THREADS,
        rows=matrix,
        shift=shift,
        count=count,
        width=matrix.shape[1],
        columns=columns,
        digits=digits,
        facts=facts,
        slabs=slabs,
        **dict.fromkeys(["targets", "scales", "exponents"]) | given,
    )
    return _Split(digits, facts, vectors, slabs)


def _product_source(path: str) -> Variant:
    return variant("scan/split_product.cu", HALF=0, TENSOR_CORES=int(path != "plain"))


def _multiply(
    left: _Split, right: _Split, out: cupy.ndarray, first_column: int = 0, upper_only: bool = False
) -> None:
    card = current_card()
    path = card.scan_path()
    kernel(_product_source(path))(
        (blocks_for(left.vectors, TILE) * blocks_for(right.vectors, TILE), len(out)),
        _THREADS,
        stages_of(card, path) * 2 * SLAB_BYTES,
        left_digits=left.digits,
        left_facts=left.facts,
        right_digits=right.digits,
        right_facts=right.facts,
        products=out,
        share_stride=out.shape[1] * out.shape[2],
        stride=out.shape[2],
        first_column=first_column,
        left_count=left.vectors,
        right_count=right.vectors,
        slabs=left.slabs,
        upper_only=upper_only,
    )
