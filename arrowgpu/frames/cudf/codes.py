"""Codes for a cuDF column of text, made on the GPU by cuDF's public calls."""

from typing import Any

import cupy
import numpy as np
from cudf.api.types import is_string_dtype

from arrowgpu.frames.cudf import buffers


def text_codes(column: Any) -> np.ndarray | None:
    """From 0, or -1 for null. None unless the series holds text: numbers are no larger than their codes."""
    if not is_string_dtype(column.dtype) or column.null_count == len(column):
        return None
    codes, _ = column.factorize()
    buffers.wait_for_cudf()
    return np.asarray(cupy.asnumpy(codes))
