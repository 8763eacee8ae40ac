"""What a back end must offer for rolling windows.

Nothing is ever subtracted from a total, so a window's result depends on no value outside it.
"""

from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.vectors.arrays import Array


class Windows(NamedTuple):
    """Window i holds the rows `members[starts[i]:stops[i]]`. The arrays lie on the current device."""

    members: Array
    """int64 positions."""
    starts: Array
    """int64, never falling."""
    stops: Array
    """Likewise."""
    targets: Array
    """int64: the row of the result that each window fills."""
    slides: bool
    """False promises that windows which overlap start together. That can only change the time."""
    fades: Array | None = None
    """For each member, the float64 by which it scales the weights of all before it. Not with `slides`."""


class WindowOperations(Protocol):
    def total_windows(
        self, matrix: Array, windows: Windows, total_type: np.dtype, divide: bool, out: Array
    ) -> bool:
        """Fill `out` with each window's sum, or its mean, and say whether all those are finite.

        There is at least one member. An empty window gives 0, and the bits are the same at every call.
        """
