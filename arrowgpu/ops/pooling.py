"""Pooling lists of positions: one row of the result for each list."""

from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.ops import gathering, grouped
from arrowgpu.ops.evaluation import evaluate, fill
from arrowgpu.ops.operands import at_work
from arrowgpu.ops.promotion import FLOAT64
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

_POOLINGS = ("sum", "mean", "max", "min")


class Lists(NamedTuple):
    """List i is `values[offsets[i]:offsets[i + 1]]`. Those two lie on any device, and start together."""

    values: Array
    offsets: Array
    present: np.ndarray | None = None
    """False where a value is null. Only values on the host have it."""


def pool(
    rows: Vectors, lists: Lists, how: Any, weights: Lists | None = None, out: Array | None = None
) -> Any:
    """-1, null rows, null positions and null or NaN weights are left out. A list with no more gives null."""
    grouped.checked_reduction(how, "reduce", _POOLINGS)
    if weights is not None:
        grouped.check_weighable(how, "reduce")
    home, rows = rows.device, at_work(rows, out)
    backend = backend_for(rows.device)
    with backend.activate():
        offsets = placement.move_array(lists.offsets, rows.device)
        factors = None if weights is None else _factors(backend, weights, offsets)
        positions, has_gaps = gathering.checked_in_lists(backend, _positions(lists), lists.offsets, len(rows))
        kept = _kept(rows, positions, has_gaps, factors)
        if kept is not None:
            chosen = namespace(kept).flatnonzero(kept)
            positions, offsets = positions[chosen], sparse_csr.offsets_from(kept)[offsets]
            factors = None if factors is None else factors[chosen]
        offsets = offsets.astype(np.int64, copy=False)
        sizes = offsets[1:] - offsets[:-1]
        groups = Groups(
            len(sizes), backend.position_bounds(sizes)[1] if len(sizes) else 0, positions, offsets
        )
        are_filled = placement.move_array(sizes > 0, "cpu")
        pooled: Any = grouped.reduce_groups(rows, groups, how, are_filled, weights=factors)
    return placement.move(pooled, home) if out is None else fill(out, pooled)


def _positions(lists: Lists) -> Array:
    """With -1 for null."""
    values, present = lists.values, lists.present
    if present is None or values.dtype.kind not in "iu":
        return values
    if values.dtype == np.uint64:
        values = np.minimum(values, np.uint64(2**63 - 1))
    return np.where(present, values.astype(np.int64), -1)


def _factors(backend: Backend, weights: Lists, offsets: Array) -> Array:
    """As float64 with NaN for null, on the back end's device."""
    if weights.values.dtype.kind == "c":
        raise InvalidTypeError(f"weights: expected real numbers and found {weights.values.dtype.name}")
    theirs, way_out = (
        placement.move_array(weights.offsets, backend.device),
        "give one weight for each position",
    )
    if len(theirs) != len(offsets):
        raise InvalidValueError(
            f"weights: expected {len(offsets) - 1:,} lists, as rows has, and found {len(theirs) - 1:,}; "
            f"{way_out}"
        )
    if (theirs != offsets).any():
        wanted, found = (np.diff(placement.move_array(edges, "cpu")) for edges in (offsets, theirs))
        at = int((wanted != found).argmax())
        raise InvalidValueError(
            f"weights: expected {wanted[at]:,} in list {at}, as rows has, and found {found[at]:,}; {way_out}"
        )
    values = weights.values if weights.present is None else np.where(weights.present, weights.values, np.nan)
    values = placement.move_array(values, backend.device)
    if values.dtype == FLOAT64:
        return values
    return evaluate(0, [Dense(values, borrowed=True)], len(values), dtype=FLOAT64).values


def _kept(rows: Vectors, positions: Array, has_gaps: bool, factors: Array | None) -> Array | None:
    """Which positions count. None if all do."""
    if not len(positions):
        return None
    tests = [positions >= 0] if has_gaps else []
    if rows.valid is not None and rows.has_nulls:
        tests.append(placement.move_array(rows.valid, rows.device)[positions])
    if factors is not None and (are_nan := namespace(factors).isnan(factors)).any():
        tests.append(~are_nan)
    for test in tests[1:]:
        tests[0] = tests[0] & test
    return tests[0] if tests else None
