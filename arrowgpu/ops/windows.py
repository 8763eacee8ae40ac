"""Rolling means and running sums down the rows of each group."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.selection import backend_for
from arrowgpu.backends.windows import Windows
from arrowgpu.errors import InvalidTypeError
from arrowgpu.ops import grouped, promotion
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.operands import at_work
from arrowgpu.ops.promotion import FLOAT64
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, device_of, namespace
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import copy_into, copy_rows, new_rows_on, zero_rows
from arrowgpu.vectors.sorting import argsort


class Extent(NamedTuple):
    """How far back a window reaches, or how fast it fades: in rows, or if `in_time` in the key's ticks."""

    length: Fraction | None = None
    halflife: float | None = None
    in_time: bool = False
    includes_own: bool = True


class Order(NamedTuple):
    """The rows by group, then by their keys, then as they lie. The arrays are on the work's device."""

    positions: Array
    group_starts: Array
    """For each row in this order."""
    places: Array
    """Ascending: each row's group times the number of rows, plus its rank by the keys alone."""
    sorted_key: Array | None
    """The first key, by that rank."""


def rolling_mean(
    rows: Vectors, groups: np.ndarray | None, keys: Sequence[np.ndarray], extent: Extent
) -> Dense:
    """The mean of each row's window. `groups` are codes from 0; times are uint64 ticks, and the only key."""
    near = at_work(_dense(rows, "rolling_mean"))
    if not len(near):
        return Dense(new_rows_on(rows.device, (0, *rows.cell_shape), promotion.mean_type(rows.dtype)))
    with backend_for(near.device).activate():
        means = means_in_order(near, ordered(near, groups, keys), extent)
    return placement.move(means, rows.device)


def cumulative_sum(rows: Vectors, groups: np.ndarray | None = None, skip_nulls: bool = True) -> Dense:
    """As pandas' `cumsum`. Null rows stay null, as do those whose group is -1."""
    near, dtype = at_work(_dense(rows, "cumsum")), grouped.result_type(rows.dtype, "sum")
    if not len(near):
        return Dense(new_rows_on(rows.device, (0, *rows.cell_shape), dtype))
    valid = np.ones(len(rows), bool) if rows.valid is None else rows.valid.copy()
    with backend_for(near.device).activate():
        order = ordered(near, None if groups is None else groups + 1, ())
        values = new_rows_on(near.device, (len(rows), rows.width), dtype)
        _fill(_as_reals(values), _as_reals(near.matrix), _windows(order, Extent(), valid)[0], divide=False)
        if not skip_nulls and not valid.all():
            valid = _answered(_windows(order, Extent(), ~valid)[0], are_empty=True)
    if groups is not None:
        valid &= groups >= 0
    sums = Dense(values.reshape(len(rows), *rows.cell_shape), None if valid.all() else valid)
    return placement.move(sums, rows.device)


def ordered(rows: Dense, groups: np.ndarray | None, keys: Sequence[np.ndarray]) -> Order:
    """For at least one row, whose device is current."""
    count, xp = len(rows), namespace(rows.values)
    ranks = positions = xp.arange(count, dtype=np.int64)
    sorted_key = None
    for key in reversed(keys):
        sorted_key = placement.move_array(key, rows.device)[positions]
        step = argsort(sorted_key)
        positions, sorted_key = positions[step], sorted_key[step]
    if groups is None:
        return Order(positions, xp.zeros(count, np.int64), ranks, sorted_key)
    codes = placement.move_array(groups, rows.device)[positions]
    # Narrow keys sort faster.
    ranks = argsort(codes.astype(np.int16) if groups.max() < 2**15 else codes)
    codes = codes[ranks].astype(np.int64, copy=False)
    return Order(positions[ranks], xp.searchsorted(codes, codes), codes * count + ranks, sorted_key)


def means_in_order(rows: Dense, order: Order, extent: Extent) -> Dense:
    """As in pandas, a null row or a value that is not finite keeps its place in a window and adds nothing."""
    values = new_rows_on(rows.device, (len(rows), rows.width), promotion.mean_type(rows.dtype))
    matrix, out, valid = _as_reals(rows.matrix), _as_reals(values), rows.valid
    windows, may_be_empty = _windows(order, extent, valid)
    if not _fill(out, matrix, windows, divide=True):
        windows, may_be_empty = _refill(out, matrix, valid, order, extent), True
    answered = _answered(windows) if may_be_empty else np.ones(1, bool)
    return Dense(values.reshape(len(rows), *rows.cell_shape), None if answered.all() else answered)


def _refill(out: Array, matrix: Array, valid: np.ndarray | None, order: Order, extent: Extent) -> Windows:
    """Rows with no finite value count as null. Then each dimension that still lacks some is done alone."""
    count, width = matrix.shape
    finite = placement.move_array(evaluate(("sum", ("isfinite", 0)), [Dense(matrix)], count).values, "cpu")
    usable = finite > 0 if valid is None else (finite > 0) & valid
    windows, _ = _windows(order, extent, usable)
    _fill(out, matrix, windows, divide=True)
    flawed = np.flatnonzero(usable & (finite < width))
    flags = evaluate(("isfinite", 0), [Dense(matrix).take(flawed)], len(flawed))
    are_finite = placement.move_array(flags.values, "cpu")
    for at in np.flatnonzero(~are_finite.all(axis=0)).tolist():
        usable[flawed] = are_finite[:, at]
        own, _ = _windows(order, extent, usable)
        means = new_rows_on(device_of(out), (count, 1), out.dtype)
        _fill(means, copy_rows(matrix[:, at : at + 1]), own, divide=True)
        answered = Dense(placement.move_array(_answered(own), device_of(out)))
        marked = evaluate(("where", 0, 1, 2), [answered, Dense(means), float("nan")], count, dtype=out.dtype)
        copy_into(out[:, at : at + 1], marked.values)
    return windows


def _windows(order: Order, extent: Extent, valid: np.ndarray | None) -> tuple[Windows, bool]:
    """Each row's window over the `valid` rows, and whether any can be empty."""
    members, xp = order.positions, namespace(order.positions)
    count = len(members)
    own = xp.arange(count, dtype=np.int64)
    starts, stops, times = order.group_starts, own + 1 if extent.includes_own else own, own
    if extent.in_time:
        ticks, ranks = order.sorted_key, order.places % count
        assert ticks is not None
        times = ticks[ranks]

        def first_from(earliest: Array) -> Array:
            """In each row's group, given a time for each rank."""
            return xp.searchsorted(
                order.places, order.places - ranks + xp.searchsorted(ticks, earliest)[ranks]
            )

        stops = stops if extent.includes_own else first_from(ticks)
    slides = False
    if extent.length is not None:
        # As in pandas, a window is closed at one end only.
        reach = ceil(extent.length) - 1 if extent.includes_own else floor(extent.length)
        if extent.in_time:
            most = np.uint64(min(reach, 2**64 - 1))
            starts = first_from(xp.maximum(ticks, most) - most)
        else:
            starts = xp.maximum(starts, own - min(reach, count))
        slides = bool((starts != order.group_starts).any())
    has_gaps = valid is not None and not valid.all()
    if has_gaps:
        is_member = placement.move_array(valid, device_of(members))[members]
        before, kept = sparse_csr.offsets_from(is_member), xp.flatnonzero(is_member)
        members, times, starts, stops = members[kept], times[kept], before[starts], before[stops]
    fades = None
    if extent.halflife is not None:
        # Where a group starts the step means nothing, and fades nothing.
        fades = xp.zeros(len(members))
        with np.errstate(over="ignore", under="ignore"):
            fades[1:] = xp.exp2((times[1:] - times[:-1]).astype(FLOAT64) / -extent.halflife)
    windows = Windows(members, starts, stops, order.positions, slides, fades)
    return windows, has_gaps or not extent.includes_own


def _fill(out: Array, matrix: Array, windows: Windows, divide: bool) -> bool:
    if not len(windows.members):
        copy_into(out, zero_rows(out, (1, 1), out.dtype))
        return True
    total_type = out.dtype if out.dtype.kind in "iu" else FLOAT64
    return backend_for(device_of(out)).windows.total_windows(matrix, windows, total_type, divide, out)


def _answered(windows: Windows, are_empty: bool = False) -> np.ndarray:
    """For each row, on the host: whether its window has members, or else has none."""
    flags = namespace(windows.targets).empty(len(windows.targets), bool)
    flags[windows.targets] = windows.stops == windows.starts if are_empty else windows.stops > windows.starts
    return placement.move_array(flags, "cpu")


def _as_reals(matrix: Array) -> Array:
    """Real and imaginary parts add up apart."""
    return matrix.view(promotion.part_type(matrix.dtype)) if matrix.dtype.kind == "c" else matrix


def _dense(rows: Vectors, verb: str) -> Dense:
    if not isinstance(rows, Dense):
        raise InvalidTypeError(
            f"{verb} needs dense vectors, since each window would hold all its rows' entries; "
            "convert the column with .gpuvec.to_dense(), or shorten it with .gpuvec.matmul"
        )
    return rows
