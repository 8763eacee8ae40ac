"""Device memory: how much work may take, and what happens when there is none."""

from collections.abc import Iterator
from contextlib import contextmanager

import cupy

from arrowgpu.errors import OutOfMemoryError


def index_of(device: str) -> int:
    return int(device.removeprefix("cuda:"))


@contextmanager
def allocating_on(device: str) -> Iterator[None]:
    """Make `device` current, and turn an allocator's refusal (CuPy's or RMM's) into our error."""
    try:
        with cupy.cuda.Device(index_of(device)):
            yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(
            f"{device} is out of memory ({error}); free other arrays, or keep the column on the host"
        ) from None
