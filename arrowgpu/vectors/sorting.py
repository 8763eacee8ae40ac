"""Sorting one axis of a NumPy or CuPy array.

CuPy before 14.2 carries on when it cannot allocate a sort's workspace, and gives a wrong order with no error.
So there the workspace is allocated first.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from numpy.lib import NumpyVersion

from arrowgpu.vectors.arrays import Array, namespace

# Beside a second copy of what is sorted, a radix sort keeps counts.
_COUNT_BYTES_EACH, _COUNT_BYTES = 1, 64 << 10


def sort(array: Array) -> Array:
    """In place."""
    if len(array) > 1:
        with sorting(array, array.itemsize, array.itemsize):
            array.sort()
    return array


def argsort(array: Array) -> Array:
    """Stable."""
    if len(array) < 2:
        return namespace(array).zeros_like(array, np.int64)
    with sorting(array, array.itemsize + 8):
        return array.argsort(kind="stable") if isinstance(array, np.ndarray) else array.argsort()


def sorting(array: Array, moved_bytes: int, widest_bytes: int = 8) -> AbstractContextManager[None]:
    """For a call that sorts `moved_bytes` an item, and makes arrays of up to `widest_bytes` an item."""
    if isinstance(array, np.ndarray) or _cupy_checks_its_workspace():
        return nullcontext()
    return _with_workspace(len(array) * widest_bytes, len(array) * (moved_bytes + _COUNT_BYTES_EACH))


@cache
def _cupy_checks_its_workspace() -> bool:
    import cupy

    return bool(NumpyVersion(cupy.__version__) >= "14.2.0")


@contextmanager
def _with_workspace(largest_array: int, nbytes: int) -> Iterator[None]:
    import cupy

    allocate, refusals, nbytes = cupy.cuda.get_allocator(), [], nbytes + _COUNT_BYTES
    workspaces = [allocate(nbytes)]

    def lend(size: int) -> Any:
        if workspaces and largest_array < size <= nbytes:
            return workspaces.pop()
        try:
            return allocate(size)
        except MemoryError as error:
            refusals.append(str(error))
            raise

    with cupy.cuda.using_allocator(lend):
        yield
    if refusals:
        raise MemoryError(refusals[0])
