"""How the layers beneath Dask's see a column that is spread over partitions."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

HOOK = "_gpuvec_partitioned"
"""The method of a frame or a series that gives its `Partitioned`."""


class Shards(Protocol):
    @property
    def sizes(self) -> Sequence[int]:
        """The number of rows in each shard."""

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`function(rows, start, *beside, *arguments)` of each shard, where it lives, in row order."""


class Partitioned(Protocol):
    def shards(self, *beside: Any) -> Shards:
        """The vectors, held for several passes. `beside` are series with the same partitions."""

    def map(self, function: Callable[[Any], Any]) -> Any:
        """A lazy series of `function(partition)`. A partition is a series of pandas or cuDF."""


def partitioned(data: Any) -> Partitioned | None:
    """None unless `data` is a Dask frame or series."""
    hook = getattr(type(data), HOOK, None)
    return None if hook is None else hook(data)
