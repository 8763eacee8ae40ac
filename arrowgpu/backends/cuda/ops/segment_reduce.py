"""Reducing groups of rows, in as many launches as the longest group needs."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.ops.thread_layout import PACK_BYTES, pack_for
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import pooled, scratch
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.protocol import Reduction
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.sorting import argsort

_WARPS = 4
# The rows that one lane adds up. The totals of the pieces are then a small part of the bytes moved.
_ROWS_A_LANE = 64
_MOST_PACK = 8
# With fewer rows than this for a lane, finding a piece costs more than adding it up.
_BRIEF_BELOW = 4
_BRIEF_TILES = 4
_REDUCERS = {"sum": "Sum", "mean": "Sum", "min": "Min", "max": "Max"}
_INT64 = np.dtype(np.int64)


class _Level(NamedTuple):
    """One launch's pieces. The fields are those of ops/reduce_groups.cu, but `totals` is a count."""

    totals: int
    pieces: int
    pieces_each: int
    length: int
    offsets: cupy.ndarray | None = None
    sizes: cupy.ndarray | None = None
    owners: cupy.ndarray | None = None
    first_pieces: cupy.ndarray | None = None
    first_totals: cupy.ndarray | None = None
    schedule: cupy.ndarray | None = None


def reduce_groups(matrix: cupy.ndarray, groups: Groups, reduction: Reduction, out: cupy.ndarray) -> None:
    with pooled():
        _reduce(matrix, groups, reduction, out)


def _reduce(matrix: cupy.ndarray, groups: Groups, reduction: Reduction, out: cupy.ndarray) -> None:
    how, total_type, centres, initial, ordered_as, weights = reduction
    width = matrix.shape[1]
    pack = _pack_of(width, matrix.dtype if ordered_as is None else ordered_as)
    for array in (matrix, out, initial):
        if array is not None and array.data.ptr % min(PACK_BYTES, pack * array.dtype.itemsize):
            pack = 1
    across = _lanes_across(width, pack)
    piece_rows = _ROWS_A_LANE * 32 // across
    order, levels = groups.order, []
    members = len(matrix if order is None else order)
    # A new plan is made level by level, while the launch before runs.
    for level in groups.plans.get(piece_rows) or _plan(groups, members, piece_rows, across < 32):
        levels.append(level)
        totals = scratch((level.totals, width), total_type) if level.totals else None
        index_type = _INT64 if order is None else order.dtype
        brief = members * across < _BRIEF_BELOW * 32 * level.pieces
        warps_each = blocks_for(width, 32 * pack * (_BRIEF_TILES if brief else 1))
        types = matrix.dtype, total_type, out.dtype, index_type
        kernel(reduction_source(types, how, pack, centres is not None, brief, weights is not None))(
            blocks_for(level.pieces * warps_each, _WARPS),
            32 * _WARPS,
            rows=matrix,
            initial=initial,
            order=order,
            centres=centres,
            weights=weights,
            results=out,
            width=width,
            groups=groups.count,
            size=groups.longest,
            piece_rows=piece_rows,
            warps_each=warps_each,
            across_bits=across.bit_length() - 1,
            divide=how == "mean",
            **level._asdict() | {"totals": totals},
        )
        if totals is not None:
            matrix, members, order, centres, weights = totals, len(totals), None, None, None
    groups.plans[piece_rows] = levels


def rows_in_a_piece(width: int, dtype: np.dtype) -> int:
    """The most members of a group that one launch adds up, where the arrays are aligned."""
    return _ROWS_A_LANE * 32 // _lanes_across(width, _pack_of(width, dtype))


def _pack_of(width: int, dtype: np.dtype) -> int:
    return min(_MOST_PACK, pack_for(width, dtype.itemsize))


def _lanes_across(width: int, pack: int) -> int:
    return min(32, 1 << (width // pack - 1).bit_length())


@cache
def reduction_source(
    types: tuple[np.dtype, ...], how: str, pack: int, centred: bool, brief: bool, weighted: bool = False
) -> Variant:
    value, total, result, index = types
    return variant(
        "ops/reduce_groups.cu",
        value,
        TOTAL=total,
        RESULT=result,
        INDEX=index,
        REDUCER=_REDUCERS[how],
        PACK=pack,
        CENTRED=int(centred),
        BRIEF=int(brief),
        WEIGHTED=int(weighted),
    )


def _plan(groups: Groups, most_members: int, piece_rows: int, by_position: bool) -> Iterator[_Level]:
    longest, offsets = groups.longest, groups.offsets
    if offsets is None:
        while longest > piece_rows:
            each = blocks_for(longest, piece_rows)
            yield _Level(groups.count * each, groups.count * each, each, longest)
            longest = each
        yield _Level(0, groups.count, 1, longest)
        return
    # The short groups need no plan, and hide the time that it takes to plan the others.
    sizes = offsets[1:] - offsets[:-1]
    yield _Level(0, groups.count, 1, longest, offsets, sizes)
    if longest <= piece_rows:
        return
    # Counting pieces would wait for that launch, so they are bounded.
    members, fewest = sizes * (sizes > piece_rows), piece_rows
    order = groups.order if by_position else None
    while longest > 1:
        each = (members + (piece_rows - 1)) // piece_rows
        longest, firsts = blocks_for(longest, piece_rows), sparse_csr.offsets_from(each)
        pieces = min(groups.count, most_members // fewest) + most_members // piece_rows
        owners, schedule = sparse_csr.entry_rows(firsts, pieces), None
        if order is not None and offsets is not None:
            # Narrow rows share memory sectors, so pieces that lie together should run together.
            starts = offsets[owners] + (cupy.arange(pieces) - firsts[owners]) * piece_rows
            schedule = argsort(order[cupy.minimum(starts, len(order) - 1)])
        totals, first_totals = 0, None
        if longest > 1:
            members, totals = each * (each > 1), min(pieces, 2 * most_members // piece_rows)
            first_totals = sparse_csr.offsets_from(members)
        yield _Level(totals, pieces, 0, 0, offsets, sizes, owners, firsts, first_totals, schedule)
        offsets, order, most_members, fewest = first_totals, None, totals, 2
