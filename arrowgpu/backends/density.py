"""What a back end must offer for linking rows that lie close together."""

from typing import Protocol


class DensityOperations(Protocol):
    pass
