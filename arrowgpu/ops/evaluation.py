"""An expression over columns, in one pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.ops import constants, outputs, sparse_evaluation, streaming
from arrowgpu.ops.functions import Tree
from arrowgpu.ops.operands import (
    Cell,
    Operand,
    home_of,
    present_on,
    refuse_copy_while_capturing,
    rows_of,
    streaming_device,
    valid_in_all,
)
from arrowgpu.ops.planning import Kind, Plan, plan
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import copy_into, new_rows_on
from arrowgpu.vectors.sparse import Sparse

_NUMBERS = {number: Kind("number", number) for number in constants.PYTHON_NUMBERS}
# A bound on what each step of a sparse program holds for an entry, and on what a union of patterns sorts.
_STEP_BYTES, _UNION_BYTES = 16, 64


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
            rows = _run_sparse(backend, planned, given, count, valid, home if out is None else device_of(out))
            return rows if out is None else fill(out, rows)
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
    if not out.size:
        return
    device, arrays, columns = backend.device, _slots(planned, operands), {}
    for at, slot in enumerate(arrays):
        if isinstance(slot, Cell):
            arrays[at] = present_on(slot.row, device).values
        elif isinstance(slot, Dense):
            columns[at] = slot

    def work(blocks: Sequence[Dense], target: Array) -> None:
        for at, block in zip(columns, blocks, strict=True):
            arrays[at] = block.values
        backend.evaluate(planned.program, arrays, target)

    streaming.fill_by_blocks(backend, list(columns.values()), out, work)


def _run_sparse(
    backend: Backend, planned: Plan, operands: list[Operand], count: int, valid: np.ndarray | None, home: str
) -> Any:
    slots = _slots(planned, operands)
    columns = {at: slot for at, slot in enumerate(slots) if isinstance(slot, Dense | Sparse)}
    if not count or not columns:
        rows: Any = sparse_evaluation.run(backend, planned.program, slots, count, valid)
        return placement.move(rows, home)

    def work(blocks: Sequence[Vectors], part: slice) -> Vectors:
        own = dict(zip(columns, blocks, strict=True))
        given = [own.get(at, slot) for at, slot in enumerate(slots)]
        present = None if valid is None or valid[part].all() else valid[part]
        return sparse_evaluation.run(backend, planned.program, given, part.stop - part.start, present)

    each = _STEP_BYTES * len(planned.program.steps)
    widest = max((rows.width for rows in columns.values() if isinstance(rows, Dense)), default=1)
    per_row, per_entry = each * widest + _UNION_BYTES, each + _UNION_BYTES
    return streaming.joined_from_blocks(backend, list(columns.values()), home, work, per_row, per_entry)


def _would_clobber(out: Array, operands: list[Operand]) -> bool:
    device = device_of(out)
    for operand in operands:
        rows = rows_of(operand)
        if rows is not None and rows.device == device:
            for values in rows.runs() if isinstance(rows, Dense) else [rows.values]:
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
