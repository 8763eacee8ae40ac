"""cuDF's columns of keys, as they lie on the GPU or as codes made there."""

from typing import Any

import cupy
import numpy as np
import pylibcudf as plc
from cudf.api.types import is_string_dtype

from arrowgpu.backends.cuda.topk.text_codes import Text
from arrowgpu.frames.cudf import buffers, private
from arrowgpu.frames.cudf.buffers import ColumnSlice


def integers_in(frame: Any, at: int) -> cupy.ndarray | None:
    """None unless the column holds integers and no null."""
    column = private.columns_of(frame)[at]
    own = private.buffers_of(column)
    if column.dtype.name == "category" or not buffers.is_plain_numbers(own):
        return None
    buffers.wait_for_cudf()
    values = ColumnSlice.of(own).values()
    return values if values.dtype.kind in "iu" else None


def text_in(frame: Any, at: int) -> Text | None:
    """None unless the column holds some text."""
    own = private.buffers_of(private.columns_of(frame)[at])
    if own.type().id() != plc.TypeId.STRING or own.null_count() == own.size():
        return None
    buffers.wait_for_cudf()
    strings = ColumnSlice.of(own)
    offsets = strings.offsets()
    return Text([(offsets, strings.text(int(offsets[0]), int(offsets[-1])))], strings.valid())


def text_codes(column: Any) -> np.ndarray | None:
    """From 0, or -1 for null. None unless the series holds text: numbers are no larger than their codes."""
    if not is_string_dtype(column.dtype) or column.null_count == len(column):
        return None
    codes, _ = column.factorize()
    buffers.wait_for_cudf()
    return np.asarray(cupy.asnumpy(codes))
