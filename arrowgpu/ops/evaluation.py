"""An expression over columns, in one pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.ops import constants, outputs, sparse_evaluation
from arrowgpu.ops.functions import Tree
from arrowgpu.ops.operands import (
    Cell,
    Operand,
    Vectors,
    home_of,
    present_on,
    refuse_copy_while_capturing,
    rows_of,
    streaming_device,
    valid_in_all,
)
from arrowgpu.ops.planning import Kind, Plan, plan
from arrowgpu.vectors import cache
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_into, new_rows_on
from arrowgpu.vectors.sparse import Sparse

_NUMBERS = {number: Kind("number", number) for number in constants.PYTHON_NUMBERS}


def evaluate(
    tree: Tree,
    operands: Sequence[Operand],
    count: int,
    out: Array | None = None,
    dtype: np.dtype | None = None,
) -> Any:
    """`count` rows of `tree`, as `Dense` or `Sparse`, null where any operand is. Or `out`, filled with them.

    The result has NumPy's type unless `dtype` is given, to which it is then cast unchecked.
    """
    given = list(operands)
    kinds = tuple(_kind_of(operand, count) for operand in given)
    if any(kind.role == "number" for kind in kinds):
        tree = constants.fold(tree, given)
        kinds += tuple(_kind_of(operand, count) for operand in given[len(kinds) :])
    planned, valid, home = plan(tree, kinds, dtype), valid_in_all(given, count), home_of(given)
    result = planned.program.steps[-1]
    if out is not None:
        outputs.check_out(out, (count, *result.shape), result.dtype, valid)
    backend = backend_for(streaming_device(home, out))
    with backend.activate():
        if any(isinstance(rows_of(operand), Sparse) for operand in given):
            rows: Any = sparse_evaluation.run(backend, planned.program, _slots(planned, given), count, valid)
            return placement.move(rows, home) if out is None else fill(out, rows)
        if out is None:
            values = new_rows_on(home, (count, *result.shape), result.dtype)
            _run(backend, planned, given, values)
            return Dense(values, valid)
        if valid is not None:
            tree = _with_nan_at_nulls(tree, given, backend.device)
            kinds += tuple(_kind_of(operand, count) for operand in given[len(kinds) :])
        if valid is not None or out.dtype != result.dtype:
            planned = plan(tree, kinds, out.dtype)
        if _would_clobber(out, given):
            values = new_rows_on(device_of(out), out.shape, out.dtype)
            _run(backend, planned, given, values)
            copy_into(out, values)
        else:
            _run(backend, planned, given, out)
        return out


def fill(out: Array, rows: Vectors) -> Array:
    """`out`, holding `rows`."""
    if isinstance(rows, Sparse):
        raise InvalidTypeError("the result is a sparse column, which out= cannot hold; leave out= out")
    return evaluate(0, [rows], len(rows), out)


def _kind_of(operand: Operand, count: int) -> Kind:
    if isinstance(operand, Dense | Sparse):
        if len(operand) != count:
            raise InvalidValueError(
                f"expected an operand of {count:,} rows and found {len(operand):,}; "
                "give one for each row, or a single vector"
            )
        return Kind("column", operand.dtype, operand.cell_shape)
    if isinstance(operand, Cell):
        return Kind("cell", operand.row.dtype, operand.row.cell_shape)
    return Kind("constant", operand.dtype) if isinstance(operand, np.generic) else _NUMBERS[type(operand)]


def _slots(planned: Plan, operands: list[Operand]) -> list[Any]:
    return [
        operands[at] if dtype is None else constants.as_scalar(operands[at], dtype)
        for at, dtype in planned.slots
    ]


def _run(backend: Backend, planned: Plan, operands: list[Operand], out: Array) -> None:
    device, slots = backend.device, _slots(planned, operands)
    if not out.size:
        return
    in_place = device_of(out) == device
    step = _rows_at_once(device, slots, out)
    for start in range(0, len(out), step):
        part = slice(start, start + step)
        target = out if step >= len(out) else out[part]
        values = target if in_place else new_rows_on(device, target.shape, out.dtype)
        arrays = [_array_on(device, slot, None if step >= len(out) else part) for slot in slots]
        backend.evaluate(planned.program, arrays, values)
        if not in_place:
            copy_into(target, placement.move_array(values, device_of(out)))


def _array_on(device: str, slot: Any, part: slice | None) -> Any:
    if isinstance(slot, Dense):
        return present_on(slot, device).values if part is None else placement.move(slot[part], device).values
    return present_on(slot.row, device).values if isinstance(slot, Cell) else slot


def _rows_at_once(device: str, slots: list[Any], out: Array) -> int:
    """Whatever must be copied to `device` goes in blocks that respect the memory limit."""
    limit = options.memory_limit()
    if limit is None:
        return len(out)
    copied = sum(slot.nbytes for slot in slots if isinstance(slot, Dense) and slot.device != device)
    copied += 0 if device_of(out) == device else out.nbytes
    return max(1, int(limit * cache.WORK_SHARE) * len(out) // max(copied, 1))


def _would_clobber(out: Array, operands: list[Operand]) -> bool:
    device = device_of(out)
    for operand in operands:
        rows = rows_of(operand)
        if rows is not None and rows.device == device:
            values = rows.values
            if outputs.overlaps(out, values) and not outputs.is_same_memory(out, values):
                return True
    return False


def _with_nan_at_nulls(tree: Tree, operands: list[Operand], device: str) -> Tree:
    """`tree`, but NaN in null rows. Each column keeps its mask on the device, so no later call uploads it."""
    for operand in operands[:]:
        rows = rows_of(operand)
        if rows is not None and rows.has_nulls:
            mask = _mask_on(device, rows)
            operands += [Cell(mask) if isinstance(operand, Cell) else mask, float("nan")]
            tree = "where", len(operands) - 2, tree, len(operands) - 1
    return tree


def _mask_on(device: str, rows: Vectors) -> Dense:
    def upload() -> Dense:
        refuse_copy_while_capturing(device)
        return Dense(placement.move_array(np.ascontiguousarray(rows.valid), device))

    return rows.derived(("valid on", device), device, upload)
