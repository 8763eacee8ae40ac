"""Gathering and scattering whole rows. A position out of range leaves the caller's arrays as they were."""

from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError, OutOfRangeError, about
from arrowgpu.ops import grouped, outputs, promotion
from arrowgpu.ops.evaluation import fill
from arrowgpu.ops.operands import at_work, in_type, present_on, valid_in_all
from arrowgpu.ops.rowwise import converted
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, device_of, namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import new_rows_on
from arrowgpu.vectors.sparse import Sparse

_SCATTER_OPS = ("set", "add", "min", "max")
# Up to here, checking positions on the host costs less than a launch and the wait for its answer.
_CHECKED_ON_HOST = 1 << 14


def gather(rows: Vectors, positions: Array, out: Array | None = None) -> Any:
    """The rows at `positions`, where -1 gives null."""
    if positions.ndim != 1:
        raise InvalidValueError(
            f"expected rows with one axis, or with two and reduce=, and found shape {positions.shape}"
        )
    home, rows = rows.device, at_work(rows, out)
    backend, count = backend_for(rows.device), len(rows)
    with backend.activate():
        wide = _as_int64(positions)
        if out is None and _is_one_array(rows) and count and len(wide):
            # Nothing of the caller's is written, so rows can move before their positions are checked.
            taken = backend.new_array((len(wide), *rows.cell_shape), rows.dtype)
            uploaded = backend.gather_rows(rows.values, _on_host_or(rows.device, wide), taken)
            _, has_gaps = _checked(backend, positions, uploaded, count, lowest_allowed=-1)
            return placement.move(_with_nulls(taken, rows, wide, has_gaps), home)
        wide, has_gaps = _checked(backend, positions, wide, count, lowest_allowed=-1)
        result: Any
        if isinstance(rows, Sparse):
            result = rows.take(wide)
        elif out is not None and not has_gaps and _can_fill(rows, out):
            outputs.check_out(out, (len(wide), *rows.cell_shape), rows.dtype, None)
            if out.size:
                backend.gather_rows(rows.values, wide, out)
            return out
        else:
            result = take(rows, wide, has_gaps)
    return placement.move(result, home) if out is None else fill(out, result)


def take(rows: Dense, positions: Array, has_gaps: bool) -> Dense:
    """The rows at int64 `positions` that are in range, or -1 if it `has_gaps`. Their device is current."""
    if not len(rows) or not len(positions) or rows.in_chunks:
        return rows.take(to_host(positions))
    backend, values = backend_for(rows.device), rows.values
    taken = backend.new_array((len(positions), *values.shape[1:]), values.dtype)
    backend.gather_rows(values, positions, taken)
    return _with_nulls(taken, rows, positions, has_gaps)


def _with_nulls(taken: Array, rows: Dense, positions: Array, has_gaps: bool) -> Dense:
    if not has_gaps and rows.valid is None:
        return Dense(taken)
    valid = _found(rows, to_host(positions))
    return Dense(taken, None if valid.all() else valid)


def scatter(rows: Vectors, positions: Array, values: Vectors, op: Any) -> Vectors:
    """A copy of `rows` with `values`, or their only row, written or combined at `positions`."""
    grouped.checked_reduction(op, "op", _SCATTER_OPS)
    if op in ("min", "max"):
        promotion.require_real(rows.dtype, op)
    if positions.ndim != 1:
        raise InvalidValueError(f"expected rows with one axis and found shape {positions.shape}")
    if len(values) not in (1, len(positions)) or values.cell_shape != rows.cell_shape:
        raise InvalidValueError(
            f"expected one row of shape {rows.cell_shape} in values, or one for each of the "
            f"{len(positions):,} positions, and found {len(values):,} of shape {values.cell_shape}"
        )
    if not positions.size:
        return rows.copy()
    home, rows = rows.device, at_work(rows)
    backend = backend_for(rows.device)
    with backend.activate():
        positions, _ = _checked(backend, positions, _as_int64(positions), len(rows), lowest_allowed=0)
        values = present_on(values, rows.device)
        with about("values"):
            values = values if values.dtype == rows.dtype else converted(values, rows.dtype)
        if isinstance(rows, Sparse):
            return placement.move(_scatter_sparse(rows, to_host(positions), values, op), home)
        assert isinstance(values, Dense)
        positions = placement.move_array(positions, rows.device)
        if op == "set":
            return placement.move(_set(backend, rows, positions, values), home)
        return placement.move(_combine(backend, rows, positions, values, "sum" if op == "add" else op), home)


def checked_in_lists(backend: Backend, positions: Array, offsets: Array, count: int) -> tuple[Array, bool]:
    """Lists of positions, end to end, as int64 on the back end's device; and whether any is -1."""
    wide = _as_int64(placement.move_array(positions, backend.device))
    wide, has_gaps = _checked(backend, positions, wide, count, lowest_allowed=-1, offsets=offsets)
    return placement.move_array(wide, backend.device), has_gaps


def _is_one_array(rows: Vectors) -> bool:
    return isinstance(rows, Dense) and not rows.in_chunks


def _as_int64(positions: Array) -> Array:
    if not positions.size:
        return np.zeros(positions.shape, np.int64)
    if positions.dtype.kind not in "iu":
        is_mask = positions.dtype.kind == "b"
        raise InvalidTypeError(
            f"expected whole numbers as positions and found {positions.dtype.name}; "
            + ("np.flatnonzero(mask) gives a mask's" if is_mask else "cast them with astype")
        )
    return in_type(positions, np.int64)


def _on_host_or(device: str, positions: Array) -> Array:
    return positions if isinstance(positions, np.ndarray) else placement.move_array(positions, device)


def _checked(
    backend: Backend,
    positions: Array,
    wide: Array,
    count: int,
    lowest_allowed: int,
    offsets: Array | None = None,
) -> tuple[Array, bool]:
    """`wide`, the `positions` in int64, on the host or the back end's device; and whether any is -1."""
    if isinstance(wide, np.ndarray) and wide.size <= _CHECKED_ON_HOST:
        lowest, highest = backend_for("cpu").position_bounds(wide)
    else:
        wide = placement.move_array(wide, backend.device)
        lowest, highest = backend.position_bounds(wide)
    if highest >= count or lowest < (0 if positions.dtype.kind == "u" else lowest_allowed):
        given = to_host(positions)
        faults = np.flatnonzero((given < lowest_allowed) | (given >= count))
        if len(faults):
            place = [int(faults[0])]
            if offsets is not None:
                in_list = sparse_csr.row_of_entry(offsets, place[0])
                place = [in_list, place[0] - int(offsets[in_list])]
            legal = f"0 to {count - 1}" if count else "none, as it has no rows"
            null = ", and -1 gives a null" if lowest_allowed else ""
            raise OutOfRangeError(
                f"rows{place} is {given[faults[0]]}, which is out of range: the column's "
                f"positions are {legal}{null}. Nothing was written"
            )
    return wide, lowest < 0


def _can_fill(rows: Dense, out: Array) -> bool:
    """Whether rows can be copied straight into `out`."""
    alike = (device_of(out), out.dtype) == (rows.device, rows.dtype) and not rows.in_chunks
    return alike and not rows.has_nulls and not outputs.overlaps(out, rows.values)


def _found(rows: Vectors, positions: np.ndarray) -> np.ndarray:
    """Which positions name a row that is not null."""
    valid = rows.valid
    return positions >= 0 if valid is None or not len(rows) else (positions >= 0) & valid[positions]


def _set(backend: Backend, rows: Dense, positions: Array, values: Dense) -> Dense:
    # Choosing each row's writer first makes the copy and the writes one pass, in which no two collide.
    writers = backend.last_writers(positions, len(rows))
    out = new_rows_on(rows.device, (len(rows), *rows.cell_shape), rows.dtype)
    backend.gather_rows(values.values, writers, out, rows.values)
    if not rows.has_nulls and not values.has_nulls:
        return Dense(out)
    writers = np.minimum(to_host(writers), len(values) - 1)
    valid = np.where(writers >= 0, _found(values, writers), True if rows.valid is None else rows.valid)
    return Dense(out, None if valid.all() else valid)


def _combine(backend: Backend, rows: Dense, positions: Array, values: Dense, how: str) -> Dense:
    groups = Groups.of_codes(positions, len(rows))
    if len(values) == 1:
        groups.order = namespace(positions).zeros_like(groups.order)
    reduction = grouped.reduction_for(rows.dtype, how)._replace(initial=rows.matrix)
    out = grouped.reduce_matrix(backend, values.matrix, groups, reduction, rows.dtype)
    return Dense(out.reshape(len(rows), *rows.cell_shape), _valid_after_combining(rows, positions, values))


def _valid_after_combining(rows: Vectors, positions: Array, values: Vectors) -> np.ndarray | None:
    valid = valid_in_all([rows], len(rows))
    if values.valid is not None and values.has_nulls:
        valid = np.ones(len(rows), bool) if valid is None else valid
        valid[to_host(positions)[~np.broadcast_to(values.valid, len(positions))]] = False
    return valid


def _scatter_sparse(rows: Sparse, positions: np.ndarray, values: Any, op: str) -> Sparse:
    values = values if len(values) == len(positions) else values.take(np.zeros(len(positions), np.int64))
    if op == "set":
        written = rows.copy()
        written.write(positions, values)
        return written
    codes = placement.move_array(np.concatenate([np.arange(len(rows)), positions]), rows.device)
    valid = _valid_after_combining(rows, positions, values)
    combined = grouped.reduce_groups(
        Sparse.concat([rows, values]),
        Groups.of_codes(codes, len(rows)),
        "sum" if op == "add" else op,
        np.ones(len(rows), bool) if valid is None else valid,
    )
    assert isinstance(combined, Sparse)
    return combined.astype(rows.dtype)
