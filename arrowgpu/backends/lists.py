"""What a back end must offer for inverted lists."""

from typing import Protocol


class ListOperations(Protocol):
    pass
