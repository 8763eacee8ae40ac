"""How many hits a search or a join keeps, with one meaning on local frames, Dask and Flight.

The verbs pass `k` and `max_distance` on unread, as `**cutoff`. `conditions.py` says which rows count.
"""

from math import inf
from numbers import Real
from typing import Any, NamedTuple

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.search.arguments import checked_k, checked_radius
from arrowgpu.vectors.value_types import nearest_float

DEFAULT_K, DEFAULT_JOIN_K = 10, 1
_CANDIDATES_PER_HIT, _FEWEST_CANDIDATES = 10, 100


class Cutoff(NamedTuple):
    """Each field is the public argument of that name, checked, and an argument of `find_matches`."""

    k: int | None
    """None for every row within `max_distance`."""
    max_distance: float | None = None

    @property
    def radius(self) -> float:
        return inf if self.max_distance is None else self.max_distance


class Diversity(NamedTuple):
    weight: float
    """From 0, for the nearest rows, to 1."""
    candidates: int


def read_diversity(diversity: Any, candidates: Any, k: int | None) -> Diversity | None:
    """With it, `k` defaults to `DEFAULT_K` whatever `max_distance` is."""
    if diversity is None:
        if candidates is not None:
            raise InvalidValueError("candidates are the rows that diversity picks from; give diversity= too")
        return None
    if not isinstance(diversity, Real) or isinstance(diversity, bool):
        raise InvalidTypeError(f"diversity must be a number from 0 to 1, not {diversity!r}")
    if not 0 <= nearest_float(diversity) <= 1:
        raise InvalidValueError(
            f"diversity must be from 0 to 1, not {diversity}; 0 gives the nearest rows, and 1 the most varied"
        )
    k = k or DEFAULT_K
    if candidates is None:
        candidates = max(_CANDIDATES_PER_HIT * k, _FEWEST_CANDIDATES)
    elif checked_k(candidates, "candidates") < k:
        raise InvalidValueError(f"candidates must be at least k, which is {k}, not {candidates}; lower k")
    return Diversity(float(diversity), int(candidates))


def read_cutoff(default_k: int, *, k: Any, max_distance: Any) -> Cutoff:
    """`default_k` applies only where neither a count nor a distance limits the hits."""
    if max_distance is None:
        return Cutoff(default_k if k is None else checked_k(k))
    radius = checked_radius(max_distance)
    return Cutoff(None if k is None else checked_k(k), radius)
