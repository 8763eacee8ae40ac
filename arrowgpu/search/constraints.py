"""Which hits a search or a join keeps, with one meaning on local frames, Dask and Flight.

The verbs pass these arguments on unread, as `**constraints`, so a new one is defined and checked here alone.
"""

from math import inf
from typing import Any, NamedTuple

from arrowgpu.search.arguments import checked_k, checked_radius

DEFAULT_K, DEFAULT_JOIN_K = 10, 1


class Constraints(NamedTuple):
    """Each field is the public argument of that name, checked, and an argument of `find_matches`."""

    k: int | None
    """None for every row within `max_distance`."""
    max_distance: float | None = None

    @property
    def radius(self) -> float:
        return inf if self.max_distance is None else self.max_distance


def read_constraints(default_k: int, *, k: Any, max_distance: Any) -> Constraints:
    """`default_k` applies only where neither a count nor a distance limits the hits."""
    if max_distance is None:
        return Constraints(default_k if k is None else checked_k(k))
    radius = checked_radius(max_distance)
    return Constraints(None if k is None else checked_k(k), radius)
