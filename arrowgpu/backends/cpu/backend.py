"""The CPU's implementation of the back-end protocol."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from arrowgpu.backends.cpu.knn import knn
from arrowgpu.backends.cpu.usable import eligible, unusable
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.vectors.dense import Dense


class CpuBackend:
    device = "cpu"
    eligible = staticmethod(eligible)
    knn = staticmethod(knn)
    unusable = staticmethod(unusable)

    @contextmanager
    def activate(self) -> Iterator[None]:
        try:
            # Overflow and NaN are part of the arithmetic here, and each use accounts for them.
            with np.errstate(all="ignore"):
                yield
        except OutOfMemoryError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"the host is out of memory ({error}); ask for fewer hits") from None

    def copy_bytes_per_row(self, rows: Dense) -> int:
        download = 0 if rows.device == "cpu" else rows.dtype.itemsize * rows.width
        return download + 4 * (rows.width + 2)
