"""How the layers beneath Dask's see a column that is spread over partitions."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

HOOK = "_gpuvec_partitioned"
"""The method of a frame or a series that gives its `Partitioned`."""


class Shards(Protocol):
    """The rows of every shard have one dtype, whether or not it has any that are not null."""

    name: str
    """The column as messages name it."""
    width: int
    is_sparse: bool

    @property
    def sizes(self) -> Sequence[int]:
        """The number of rows in each shard."""

    def map(
        self, function: Callable[..., Any], *arguments: Any, shorten: Callable[[list[Any]], list[Any]] = list
    ) -> list[Any]:
        """`function(rows, start, *beside, *arguments)` of each shard, where it lives, in row order.

        `shorten` may combine the results of consecutive shards before they are sent on.
        """


class Partitioned(Protocol):
    def shards(self, *beside: Any) -> Shards:
        """The vectors, held for several passes. `beside` are series with the same partitions."""

    def map(self, function: Callable[[Any], Any], quiet: bool = False) -> Any:
        """A lazy series of the array `function(samples)` of each partition, null at its missing rows.

        `quiet` is for rows that have been warned of already.
        """

    def joined_to(self, left: Any, k: Any, **options: Any) -> Any:
        """`left.gpuvec.join_nearest` with this frame on the right, for a local `left`."""


def is_partitioned(data: Any) -> bool:
    return hasattr(type(data), HOOK)


def partitioned(data: Any) -> Partitioned | None:
    """None unless `data` is a Dask frame or series."""
    return getattr(data, HOOK)() if is_partitioned(data) else None
