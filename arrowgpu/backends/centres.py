"""What a back end must offer for assigning rows to their nearest centres."""

from typing import Protocol


class CentreOperations(Protocol):
    pass
