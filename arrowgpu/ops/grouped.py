"""Reductions down the rows: of a whole column, or of each group."""

import weakref
from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.block_sizes import Demand
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.program import carrier
from arrowgpu.backends.protocol import Backend, Reduction
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidValueError
from arrowgpu.ops import entries, promotion
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.operands import at_work, streaming_device
from arrowgpu.ops.promotion import FLOAT64
from arrowgpu.ops.streamed_groups import Fetched, totals_on_gpu
from arrowgpu.vectors.arrays import Array, device_of, namespace
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import new_rows_on, zero_rows
from arrowgpu.vectors.sparse import Sparse

REDUCTIONS = ("sum", "mean", "std", "var", "min", "max")
_SPREADS = ("std", "var")
# For each row: its code, its place in the order, and what sorting takes. The totals of pieces add more.
_GROUPING_BYTES = 48

_groups_of_codes: dict[int, dict[str, Groups]] = {}


def checked_reduction(how: Any, argument: str, legal: tuple[str, ...] = REDUCTIONS) -> str:
    if not isinstance(how, str) or how not in legal:
        raise InvalidValueError(f"{argument} must be one of {', '.join(map(repr, legal))}, not {how!r:.60}")
    return how


def check_weighable(how: str, argument: str) -> None:
    if how not in ("sum", "mean"):
        raise InvalidValueError(f"weights need {argument}='sum' or 'mean', not {how!r}; leave them out")


def reduce_down(
    rows: Vectors,
    how: str,
    codes: np.ndarray | None = None,
    count: int = 1,
    *,
    skip_nulls: bool = True,
    min_count: int = 0,
    ddof: int = 1,
    weights: np.ndarray | None = None,
) -> Vectors:
    """A row for each of `count` groups. `codes` give each row's group, or -1; None puts all in one.

    `codes` must never change, since their grouping is kept while they live. A group with too few rows gives
    null, but an empty sum is 0. `weights` are a float64 for each row, and need `codes`; NaN counts as null.
    """
    backend, valid = backend_for(streaming_device(rows.device)), rows.valid if rows.has_nulls else None
    if weights is not None and (are_nan := np.isnan(weights)).any():
        valid = ~are_nan if valid is None else valid & ~are_nan
    fewest = max(min_count, 0 if how == "sum" else ddof + 1 if how in _SPREADS else 1)

    def attempt(budget: Budget) -> Any:
        streams = isinstance(rows, Dense) and not _fits(rows, budget)
        near = rows if streams else at_work(rows)
        place = "cpu" if streams else near.device
        groups = _grouping(place, len(rows), codes, count, valid)
        answered = groups.sizes >= fewest
        if valid is not None and not skip_nulls:
            spoiled = np.zeros(1, np.int64) if codes is None else codes[~valid]
            answered[spoiled[spoiled >= 0]] = False
        factors = None if weights is None else placement.move_array(weights, place)
        if factors is not None and groups.order is not None:
            factors = factors[groups.order]
        return reduce_groups(near, groups, how, answered, ddof, backend, factors)

    return placement.move(within_memory(backend, attempt), rows.device)


def _fits(rows: Dense, budget: Budget) -> bool:
    return rows.device == budget.device or Demand([rows], budget, _GROUPING_BYTES + rows.width // 4).fits()


def reduce_groups(
    rows: Vectors,
    groups: Groups,
    how: str,
    valid: np.ndarray,
    ddof: int = 1,
    backend: Backend | None = None,
    weights: Array | None = None,
) -> Vectors:
    """A row for each group, null unless `valid`. The work's device is the current one.

    That is the column's, unless dense rows are to be streamed to `backend`. `groups` are then on the host.
    `weights` lie where they do, and hold a float64 for each member.
    """
    if how not in ("sum", "mean"):
        promotion.require_real(rows.dtype, how)
    backend = backend or backend_for(rows.device)
    dtype, divisors = result_type(rows.dtype, how, weights is not None), None
    if weights is not None and how == "mean":
        divisors = _total_weights(backend, weights, groups)
        valid = valid & (placement.move_array(divisors, "cpu") != 0)
    if isinstance(rows, Sparse):
        reduced = _reduce_sparse(backend, rows, groups, how, ddof, dtype, weights, divisors)
        return reduced if valid.all() else reduced.take(np.where(valid, np.arange(groups.count), -1))
    matrix = rows.matrix if placement.lies_on(rows, backend.device) else Fetched(rows, rows.dtype)
    if how in _SPREADS:
        # Two passes, since a sum of squares loses the spread of values far from the origin.
        means = reduce_matrix(backend, matrix, groups, Reduction("mean", FLOAT64), FLOAT64)
        squares = reduce_matrix(backend, matrix, groups, Reduction("sum", FLOAT64, means), FLOAT64)
        values = _spread(how, squares, placement.move_array(groups.sizes - ddof, device_of(squares)), dtype)
    elif weights is not None:
        total = dtype if divisors is None else promotion.total_type(carrier(dtype))
        values = reduce_matrix(backend, matrix, groups, Reduction("sum", FLOAT64, weights=weights), total)
        values = values if divisors is None else _computed(("divide", 0, 1), [values, divisors], dtype)
    else:
        values = reduce_matrix(backend, matrix, groups, reduction_for(rows.dtype, how), dtype)
    return Dense(values.reshape(groups.count, *rows.cell_shape), None if valid.all() else valid)


def _total_weights(backend: Backend, weights: Array, groups: Groups) -> Array:
    column = Dense(weights.reshape(-1, 1))
    matrix = column.matrix if column.device == backend.device else Fetched(column, FLOAT64)
    runs = Groups(groups.count, groups.longest, None, groups.offsets)
    return reduce_matrix(backend, matrix, runs, Reduction("sum", FLOAT64), FLOAT64).reshape(-1)


def result_type(dtype: np.dtype, how: str, is_weighted: bool = False) -> np.dtype:
    if is_weighted:
        dtype = promotion.mean_type(dtype)
    if how == "sum":
        return carrier(promotion.sum_type(dtype))
    return dtype if how in ("min", "max") else promotion.mean_type(dtype)


def reduction_for(dtype: np.dtype, how: str) -> Reduction:
    if how in ("min", "max"):
        return Reduction(how, carrier(dtype))
    return Reduction(how, promotion.total_type(result_type(carrier(dtype), how)))


def reduce_matrix(
    backend: Backend, matrix: Array, groups: Groups, reduction: Reduction, dtype: np.dtype
) -> Array:
    shape = groups.count, matrix.shape[1]
    streams = isinstance(matrix, Fetched)
    if not len(matrix) or not groups.count or (not groups.longest and reduction.initial is None):
        return zero_rows(np.empty(0) if streams else matrix, shape, dtype)
    out = target = new_rows_on("cpu" if streams else backend.device, shape, dtype)
    if dtype.kind == "c":
        # Real and imaginary parts add up apart.
        part, initial = promotion.part_type(dtype), reduction.initial
        matrix, target = matrix.view(promotion.part_type(matrix.dtype)), out.view(part)
        reduction = reduction._replace(
            total_type=FLOAT64, initial=None if initial is None else initial.view(part)
        )
    if not streams or backend.device == "cpu":
        backend.reduce_groups(matrix, groups, reduction, target)
    elif reduction.how == "mean":
        totals = totals_on_gpu(backend, matrix, groups, reduction._replace(how="sum"))
        target[...] = _computed(("divide", 0, 1), [totals, np.maximum(groups.sizes, 1)], target.dtype)
    else:
        target[...] = _computed(0, [totals_on_gpu(backend, matrix, groups, reduction)], target.dtype)
    return out


def _grouping(
    device: str, rows: int, codes: np.ndarray | None, count: int, valid: np.ndarray | None
) -> Groups:
    if codes is None:
        members = None if valid is None else placement.move_array(np.flatnonzero(valid), device)
        return Groups(1, rows if members is None else len(members), members, None)
    if valid is not None:
        return Groups.of_codes(placement.move_array(np.where(valid, codes, -1), device), count)
    # pandas hands over the same codes for each column and each reduction of one groupby.
    if id(codes) not in _groups_of_codes:
        weakref.finalize(codes, _groups_of_codes.pop, id(codes), None)
    known = _groups_of_codes.setdefault(id(codes), {})
    if device not in known or known[device].count != count:
        known[device] = Groups.of_codes(placement.move_array(codes, device), count)
    return known[device]


def _spread(how: str, squares: Array, divisors: Array, dtype: np.dtype) -> Array:
    tree = ("divide", 0, 1) if how == "var" else ("sqrt", ("divide", 0, 1))
    return _computed(tree, [squares, divisors], dtype)


def _computed(tree: Any, arrays: list[Any], dtype: np.dtype) -> Array:
    operands = [Dense(array) if np.ndim(array) else array for array in arrays]
    return evaluate(tree, operands, len(arrays[0]), dtype=dtype).values


def _reduce_sparse(
    backend: Backend,
    rows: Sparse,
    groups: Groups,
    how: str,
    ddof: int,
    dtype: np.dtype,
    weights: Array | None,
    divisors: Array | None,
) -> Sparse:
    """The entries that share a group and an index are reduced, and the zeros beside them accounted for."""
    xp = namespace(rows.values)
    sizes = placement.move_array(groups.sizes, rows.device)
    first = 0 if groups.offsets is None else int(groups.offsets[0])
    members = slice(first, first + int(groups.sizes.sum()))
    csr = (rows[members] if groups.order is None else rows.take(groups.order[members])).csr
    group_of_member = xp.asarray(np.repeat(np.arange(groups.count), groups.sizes))
    member_of_entry = entries.rows_of_entries(csr)
    owners = group_of_member[member_of_entry]
    pattern, order, starts = entries.merged(owners, csr.indices, groups.count, rows.dim)
    places = Groups.of_offsets(starts, order)
    size = sizes[entries.rows_of_entries(pattern)]
    absent = size - (starts[1:] - starts[:-1])

    if weights is not None:
        wide, factors = promotion.total_type(carrier(dtype)), weights[members][member_of_entry[order]]
        values = entries.reduced(backend, csr.values, places, Reduction("sum", wide, weights=factors))
        each = 1 if divisors is None else divisors[entries.rows_of_entries(pattern)]
        values = _computed(("divide", 0, 1), [values, each], dtype)
    elif how in ("min", "max"):
        found = entries.reduced(backend, csr.values, places, reduction_for(rows.dtype, how))
        values = _computed(("where", 1, (f"{how}imum", 0, 2), 0), [found, absent, 0], dtype)
    else:
        total = reduction_for(rows.dtype, "sum" if how == "sum" else "mean").total_type
        values = entries.reduced(backend, csr.values, places, Reduction("sum", total))
        if how in _SPREADS:
            means = values / size
            squares = entries.reduced(
                backend, csr.values, places, Reduction("sum", FLOAT64, means.reshape(-1, 1))
            )
            values = _spread(how, squares + absent * means * means, size - ddof, dtype)
        else:
            values = _computed(0 if how == "sum" else ("divide", 0, 1), [values, size], dtype)
    return Sparse(pattern._replace(values=values), rows.dim)
