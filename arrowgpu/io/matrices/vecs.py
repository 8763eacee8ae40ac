"""The .fvecs, .ivecs and .bvecs files of FAISS and TEXMEX: each row is its int32 length, then its values."""

from typing import Any

import numpy as np

from arrowgpu.errors import InvalidValueError
from arrowgpu.io.matrices.npy import fill
from arrowgpu.io.paths import cut_short
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.source import Source, size_of
from arrowgpu.vectors.arrays import aligned_empty
from arrowgpu.vectors.dense import Dense

_BLOCK_BYTES = 8 << 20


def read_vecs(source: Source, request: Request, dtype: np.dtype) -> dict[str, Any]:
    with source.open() as file:
        size = size_of(file)
        if size < 4:
            raise cut_short("the first row's length", 4, size, 0)
        width = int.from_bytes(file.read(4), "little", signed=True)
        if width < 1:
            raise InvalidValueError(
                f"row 0 claims {width} values, expected 1 or more; check the file's format"
            )
        row_bytes = 4 + width * dtype.itemsize
        count, left_over = divmod(size, row_bytes)
        rows = aligned_empty((count, width), dtype)
        file.seek(0)
        step = max(1, _BLOCK_BYTES // row_bytes)
        for start in range(0, count, step):
            block = np.empty((min(step, count - start), row_bytes), np.uint8)
            fill(block, file)
            _check_widths(block[:, :4].view("<i4").ravel(), width, start)
            rows[start : start + step] = block[:, 4:].view(dtype.newbyteorder("<"))
        if left_over >= 4:
            _check_widths(np.frombuffer(file.read(4), "<i4"), width, count)
        if left_over:
            raise cut_short(f"rows of {width:,} {dtype} values", (count + 1) * row_bytes, size, count)
    return {MATRIX_COLUMN: Dense(rows)}


def _check_widths(widths: np.ndarray, expected: int, start: int) -> None:
    if (odd := widths != expected).any():
        raise InvalidValueError(
            f"the rows are ragged: row {start + odd.argmax()} claims {widths[odd.argmax()]} values, expected "
            f"{expected} as in row 0; export the file again, or check that its suffix names its value type"
        )
