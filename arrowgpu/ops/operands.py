"""What operations take, and where they run."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.errors import InvalidValueError, OutOfMemoryError
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse

"""A column. A `Dense` whose cells have no axes holds a number for each row."""


class Cell(NamedTuple):
    """One row that stands for every row."""

    row: Vectors


Operand: TypeAlias = Vectors | Cell | np.generic | int | float | complex


def rows_of(operand: Operand) -> Vectors | None:
    """None for a constant."""
    if isinstance(operand, Dense | Sparse):
        return operand
    return operand.row if isinstance(operand, Cell) else None


def home_of(operands: Iterable[Operand]) -> str:
    """Where a result lives: with the first column that is on a GPU, else on the host."""
    for operand in operands:
        if isinstance(operand, Dense | Sparse) and operand.device != "cpu":
            return operand.device
    return "cpu"


def streaming_device(home: str, out: Array | None = None) -> str:
    """Where work that is bound by memory runs. Under "auto" that is in place: the upload would cost more."""
    home = device_of(out) if home == "cpu" and out is not None else home
    return "cpu" if home == "cpu" and options.device() == "auto" else placement.work_device(home)


def at_work(rows: Any, out: Array | None = None) -> Any:
    """A whole column where `streaming_device` sends its work, for reading only."""
    device, limit = streaming_device(rows.device, out), options.memory_limit()
    if device != rows.device and limit is not None and rows.nbytes > limit:
        raise OutOfMemoryError(
            f"this needs all {rows.nbytes:,} bytes of the column on {device}, and memory_limit is {limit:,}; "
            "raise it, or set device='auto' to work where the column lives"
        )
    return present_on(rows, device)


def present_on(rows: Any, device: str) -> Any:
    """`Dense` or `Sparse` rows on `device`, for reading only."""
    if rows.device == device:
        return rows
    refuse_copy_while_capturing(device)
    return placement.resident(rows, device) if isinstance(rows, Dense) else placement.move(rows, device)


def refuse_copy_while_capturing(device: str) -> None:
    if device == "cpu":
        return
    import cupy

    stream = cupy.cuda.get_current_stream()
    if stream.ptr and stream.is_capturing():
        raise InvalidValueError(
            f"a CUDA graph cannot copy an operand to {device} while it is captured; move every column and "
            "array there first, and make the same call once beforehand"
        )


def valid_in_all(operands: Iterable[Operand], count: int) -> np.ndarray | None:
    """A new mask that is False where any operand is null. None if there is no such row."""
    valid = None
    for operand in operands:
        rows = rows_of(operand)
        if rows is not None and rows.valid is not None:
            valid = (np.ones(count, bool) if valid is None else valid) & rows.valid
    return None if valid is None or valid.all() else valid


def in_type(array: Array, dtype: Any) -> Array:
    """A contiguous array of positions or counts in `dtype`: itself, where it is one."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    with on_device_of(array):
        return namespace(array).ascontiguousarray(array, dtype)
