"""The .fbin family of the big-ann benchmarks: uint32 rows, uint32 width, then the matrix."""

import struct
from typing import Any

import numpy as np

from arrowgpu.errors import InvalidValueError
from arrowgpu.io.matrices.npy import as_rows, next_array
from arrowgpu.io.paths import cut_short
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.source import Source, size_of

_HEADER = struct.Struct("<II")


def read_bigann(source: Source, request: Request, dtype: np.dtype) -> dict[str, Any]:
    with source.open() as file:
        size = size_of(file)
        if size < _HEADER.size:
            raise cut_short("a row count and a width", _HEADER.size, size)
        count, width = _HEADER.unpack(file.read(_HEADER.size))
        row_bytes, held = width * dtype.itemsize, size - _HEADER.size
        claim = f"{count:,} rows of {width:,} {dtype} values"
        if count * row_bytes > held:
            raise cut_short(claim, count * row_bytes, held, held // row_bytes)
        if count * row_bytes < held:
            raise InvalidValueError(
                f"its header claims {claim}, and {held - count * row_bytes:,} more bytes follow them; "
                "check that its suffix names its value type, or export it again"
            )
        rows = next_array(file, (count, width), dtype.newbyteorder("<"), request.memory_map)
    return {MATRIX_COLUMN: as_rows(rows, mapped=request.memory_map)}
