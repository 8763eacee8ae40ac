"""cuDF's lists of lists as rows of tokens. The values stay on the GPU."""

import numpy as np

from arrowgpu.backends.cuda.runtime.memory import allocating_on
from arrowgpu.errors import about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.cudf import buffers, dense, private
from arrowgpu.frames.cudf.buffers import ColumnSlice
from arrowgpu.vectors.dense import Dense


def read(frame: Adapter, at: int) -> tuple[Dense, np.ndarray, np.ndarray | None] | None:
    """Every token as a row, each list's length, and which lists are not null. None for other columns."""
    buffers.wait_for_cudf()
    lists = ColumnSlice.of(private.buffers_of(private.columns_of(frame.data)[at]))
    if not lists.is_list or not lists.size or not lists.items(0, 0).is_list:
        return None
    with allocating_on(frame.device), about("its tokens, read as rows"):
        offsets = lists.offsets().get()
        return (
            dense.read(lists.items(int(offsets[0]), int(offsets[-1])), (0,)),
            np.diff(offsets),
            lists.valid(),
        )
