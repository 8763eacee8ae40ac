"""Reading the offsets of a list column in one pass, with one wait."""

import cupy
import numpy as np

from arrowgpu.backends.cuda.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.memory import zeroed_scratch
from arrowgpu.backends.cuda.transfer import read_into


def even_span(offsets: cupy.ndarray) -> tuple[int, int] | None:
    """The first and last of these int32 offsets, or None unless they are evenly spaced."""
    lists, report = len(offsets) - 1, zeroed_scratch(3, np.int32)
    kernel(variant("even_spacing.cu"))(
        blocks_for(lists, 256), 256, offsets=offsets, report=report, lists=lists
    )
    first, last, uneven = read_into(np.empty(3, np.int32), report).tolist()
    return None if uneven else (first, last)
