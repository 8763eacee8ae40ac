"""What a back end must offer for sums and products down the rows."""

from typing import Protocol


class MomentOperations(Protocol):
    pass
