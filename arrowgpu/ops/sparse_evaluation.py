"""A program over sparse columns, a step at a time on their stored values. No row is ever made dense."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from arrowgpu.backends.cpu.ops.evaluation import apply
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.program import REDUCTIONS, Program, Step
from arrowgpu.backends.protocol import Backend, Reduction
from arrowgpu.errors import InvalidValueError
from arrowgpu.ops import entries
from arrowgpu.ops.operands import Cell, present_on
from arrowgpu.ops.promotion import BOOL, INT64
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import copy_rows, new_rows_on, zero_rows
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr


def run(
    backend: Backend, program: Program, slots: Sequence[Any], count: int, valid: np.ndarray | None
) -> Vectors:
    """The result, in memory of its own. `slots` are operands, and NumPy scalars for the constants."""
    runner = _Runner(backend, count)
    values: list[Any] = []
    for step in program.steps:
        if step.arguments:
            values.append(runner.step(step, [values[at] for at in step.arguments]))
            continue
        slot = slots[step.slot]
        rows = slot.row if isinstance(slot, Cell) else slot
        values.append(slot if step.op == "constant" else present_on(rows, backend.device))
    result = runner.for_each_row(values[-1])
    if isinstance(result, Dense):
        return Dense(result.values, valid)
    if valid is not None:
        return result.take(np.where(valid, np.arange(count), -1))
    offsets, indices, stored = result.csr
    return Sparse(Csr(copy_rows(offsets), copy_rows(indices), stored), result.dim)


class _Runner:
    """A value is a NumPy scalar, or `Dense` or `Sparse` rows: one for each row, or one for all."""

    def __init__(self, backend: Backend, count: int) -> None:
        self.backend, self.count = backend, count

    def step(self, step: Step, arguments: list[Any]) -> Any:
        if all(isinstance(argument, np.generic) for argument in arguments):
            with np.errstate(all="ignore"):
                return apply(step, [np.array([argument]) for argument in arguments])[0]
        if not any(isinstance(argument, Sparse) for argument in arguments):
            arrays = [getattr(argument, "values", argument) for argument in arguments]
            return Dense(self._dense(step.op, arrays, step.dtype, step.shape))
        if step.op in REDUCTIONS:
            return Dense(self._reduced(step, arguments[0]))
        return self._elementwise(step, arguments)

    def for_each_row(self, rows: Any) -> Any:
        return rows if len(rows) == self.count else rows.take(np.zeros(self.count, np.int64))

    def _dense(self, op: str, arrays: list[Any], dtype: np.dtype, shape: tuple[int, ...] = ()) -> Array:
        lengths = {len(array) for array in arrays if array.ndim}
        count = max(lengths) if min(lengths) else 0
        leaves = tuple(
            (
                "constant" if not array.ndim else "column" if len(array) == count else "cell",
                array.dtype,
                array.shape[1:],
            )
            for array in arrays
        )
        out = new_rows_on(self.backend.device, (count, *shape), dtype)
        if count:
            self.backend.evaluate(_one_step(op, leaves, dtype, shape), arrays, out)
        return out

    def _elementwise(self, step: Step, arguments: list[Any]) -> Sparse:
        sparse = [at for at, argument in enumerate(arguments) if isinstance(argument, Sparse)]
        if any(arguments[at].cell_shape != step.shape for at in sparse):
            raise InvalidValueError(
                f"{step.op}: sparse rows keep their shape, {arguments[sparse[0]].cell_shape}, and cannot "
                f"broadcast to {step.shape}; use .gpuvec.to_dense() first"
            )
        lengths = {len(argument) for argument in arguments if not isinstance(argument, np.generic)}
        count = 1 if lengths == {1} else self.count
        if step.op == "multiply" or (step.op == "divide" and sparse == [0]):
            # As in SciPy, what is not stored stays zero, whatever it is scaled by.
            leading = [next((at for at in sparse if len(arguments[at]) == count), sparse[0])]
        else:
            _check_keeps_zeros(step, arguments)
            leading = sparse
        parts = [(arguments[at] if count == 1 else self.for_each_row(arguments[at])).csr for at in leading]
        pattern, aligned = entries.union(parts, step.size)
        stored = dict(zip(leading, aligned, strict=True))
        absent = []
        for at in set(sparse) - set(leading):
            stored[at], gaps = entries.looked_up(arguments[at].csr, pattern, step.size)
            absent.append(gaps)
        arrays = [
            stored[at] if at in stored else self._at_entries(argument, pattern)
            for at, argument in enumerate(arguments)
        ]
        values = self._dense(step.op, arrays, step.dtype)
        for gaps in absent:
            values[gaps] = 0
        return Sparse(pattern._replace(values=values), step.size)

    def _at_entries(self, argument: Any, pattern: Csr) -> Any:
        if isinstance(argument, np.generic):
            return argument
        found = new_rows_on(self.backend.device, pattern.indices.shape, argument.dtype)
        if len(found):
            indices = pattern.indices if argument.width > 1 else namespace(found).zeros_like(pattern.indices)
            self.backend.gather_elements(argument.matrix, Csr(pattern.offsets, indices, found))
        return found

    def _reduced(self, step: Step, rows: Sparse) -> Array:
        csr = rows.csr
        if step.op == "argmax":
            return self._argmax(csr, rows.dim)
        if step.op in ("min", "max"):
            return self._extreme(step.op, csr, rows.dim)
        totals = self._over_rows("sum", csr)
        return (
            totals
            if step.op == "sum"
            else self._dense("divide", [totals, step.dtype.type(rows.dim)], step.dtype)
        )

    def _over_rows(self, how: str, csr: Csr) -> Array:
        return entries.reduced(
            self.backend, csr.values, Groups.of_offsets(csr.offsets), Reduction(how, csr.values.dtype)
        )

    def _extreme(self, how: str, csr: Csr, dim: int) -> Array:
        stored = csr.offsets[1:] - csr.offsets[:-1]
        found, dtype = self._over_rows(how, csr), csr.values.dtype
        with_zero = self._dense(f"{how}imum", [found, dtype.type(0)], dtype)
        return self._dense("where", [stored == dim, found, with_zero], dtype)

    def _argmax(self, csr: Csr, dim: int) -> Array:
        xp, (offsets, indices, values) = namespace(csr.values), csr
        if not len(values):
            return zero_rows(values, (len(offsets) - 1,), INT64)
        owners = sparse_csr.entry_rows(offsets, len(values))
        largest = self._extreme("max", csr, dim)
        is_largest = self._dense("equal", [values, largest[owners]], BOOL) | (values != values)
        first_stored = self._over_rows(
            "min", csr._replace(values=xp.where(is_largest, indices, dim).astype(INT64))
        )
        # Indices rise, so a row's first zero that is not stored comes after the run 0, 1, 2, ...
        in_run = (indices == xp.arange(len(values)) - offsets[owners]).astype(INT64)
        first_absent = self._over_rows("sum", csr._replace(values=in_run))
        is_zero = self._dense("equal", [largest, values.dtype.type(0)], BOOL)
        return xp.where(is_zero, xp.minimum(first_stored, first_absent), first_stored)


@lru_cache(maxsize=1024)
def _one_step(
    op: str, leaves: tuple[tuple[Any, ...], ...], dtype: np.dtype, shape: tuple[int, ...]
) -> Program:
    steps = [Step(role, (), leaf_type, cell, slot) for slot, (role, leaf_type, cell) in enumerate(leaves)]
    return Program((*steps, Step(op, tuple(range(len(steps))), dtype, shape)))


def _check_keeps_zeros(step: Step, arguments: list[Any]) -> None:
    if not any(isinstance(argument, Dense) for argument in arguments):
        absent = [np.array([0 if isinstance(value, Sparse) else value], value.dtype) for value in arguments]
        with np.errstate(all="ignore"):
            if apply(step, absent)[0] == 0:
                return
    raise InvalidValueError(
        f"{step.op} would fill in the zeros of a sparse column; scale it, add another sparse column, apply a "
        "function that keeps 0 at 0, or use .gpuvec.to_dense() first"
    )
