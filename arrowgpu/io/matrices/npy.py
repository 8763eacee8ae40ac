"""NumPy's .npy files. Nothing is unpickled, and nothing is allocated until the file is known to fill it."""

import io
from math import prod
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.io.paths import cut_short
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.source import Source, size_of
from arrowgpu.vectors.arrays import aligned_empty
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_rows
from arrowgpu.vectors.value_types import as_value_type

_LONGEST_HEADER = 1 << 16
_READ_BYTES = 16 << 20


def read_npy(source: Source, request: Request) -> dict[str, Any]:
    with source.open() as file:
        array = read_array(file, size_of(file), request.memory_map)
    return {MATRIX_COLUMN: as_rows(array, mapped=request.memory_map)}


def read_array(file: IO[bytes], size: int, mapped: bool = False) -> np.ndarray:
    """The array in `file`, which is at its start and holds `size` bytes."""
    head = io.BytesIO(file.read(_LONGEST_HEADER))
    try:
        first_version = np.lib.format.read_magic(head) == (1, 0)
        read_header = (
            np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        )
        shape, by_column, dtype = read_header(head)
    except (ValueError, SyntaxError, TokenError, TypeError) as error:
        raise InvalidValueError(f"it is not a valid .npy file ({error}); write it with np.save") from None
    if dtype.hasobject:
        raise InvalidTypeError(
            "it holds pickled Python objects, which are never loaded, since they can run code; "
            "save one numeric array instead: np.save(path, np.stack(rows))"
        )
    if min(shape, default=0) < 0 or dtype.itemsize == 0:
        raise InvalidValueError(
            f"its header claims the shape {shape} of {dtype}; write it again with np.save"
        )
    needed, held = prod(shape) * dtype.itemsize, size - head.tell()
    claim = f"{dtype} values of shape {shape}"
    if needed > held:
        raise cut_short(claim, needed, held, held * shape[0] // needed if shape and not by_column else None)
    if needed < held:
        raise InvalidValueError(
            f"its header claims {claim}, and {held - needed:,} more bytes follow them; "
            "if several arrays were saved to it, join them with np.concatenate and save once"
        )
    file.seek(head.tell())
    array = next_array(file, shape[::-1] if by_column else shape, dtype, mapped)
    return array.T if by_column else array


def next_array(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, mapped: bool) -> np.ndarray:
    """The values that `file` is known to hold from here on."""
    if mapped and all(shape):
        return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape))
    array = aligned_empty(shape, dtype)
    fill(array, file)
    return array


def fill(array: np.ndarray, file: Any) -> None:
    """Read over a C-contiguous array, in pieces: a zip member would otherwise be held twice."""
    raw = array.reshape(-1).view(np.uint8)
    for start in range(0, len(raw), _READ_BYTES):
        piece = raw[start : start + _READ_BYTES]
        if (got := file.readinto(piece)) != len(piece):
            raise cut_short(f"{array.size:,} values", len(raw), start + got)


def as_rows(array: np.ndarray, *, mapped: bool = False) -> Dense:
    if array.ndim < 2 or not prod(array.shape[1:]):
        raise InvalidValueError(
            f"expected an array of shape (rows, values), found shape {array.shape}; "
            "save array[None] for one vector, or array[:, None] for one value a row"
        )
    if array.dtype.kind == "V":
        raise InvalidTypeError(
            f"its values are {array.dtype}, not numbers: .npy cannot name bfloat16, nor are records vectors; "
            "save them as float32, or use ag.write"
        )
    array = array.view(np.uint8) if array.dtype == bool else array
    plain = array.dtype == as_value_type(array.dtype) and array.flags.c_contiguous and array.flags.aligned
    if mapped and not plain:
        raise InvalidValueError(
            "memory_map=True needs aligned rows in C order and this machine's byte order; leave it out, or "
            "save np.ascontiguousarray(array, array.dtype.newbyteorder('='))"
        )
    # Another program can write to a mapped file.
    return Dense(array if plain else copy_rows(array), borrowed=mapped)
