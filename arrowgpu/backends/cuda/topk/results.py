"""Room for a search's hits."""

from typing import TypeAlias

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.memory import new_array
from arrowgpu.backends.protocol import Neighbours


def unwritten(queries: int, k: int) -> Neighbours:
    return Neighbours(new_array((queries, k), np.float64), new_array((queries, k), np.int64))


class Pending:
    """Lines allocated at first use. Only a search's last kernel needs them, and the GPU is busy by then."""

    __slots__ = ("_lines", "_shape")

    def __init__(self, queries: int, k: int) -> None:
        self._shape = queries, k
        self._lines: Neighbours | None = None

    def allocated(self) -> Neighbours:
        if self._lines is None:
            self._lines = unwritten(*self._shape)
        return self._lines

    @property
    def distances(self) -> cupy.ndarray:
        return self.allocated().distances

    @property
    def positions(self) -> cupy.ndarray:
        return self.allocated().positions


Lines: TypeAlias = Neighbours | Pending
