"""What `exclude`, `min_distance` and `distinct` mean: which of a query's rows, going outwards, are hits.

`constrained.py` finds enough rows to put to these tests.
"""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Matches
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.sorting import argsort, sort


class Exclusion(NamedTuple):
    """Query q matches no row whose key is among `codes[offsets[q] : offsets[q + 1]]`. All is on the host."""

    keys: np.ndarray | None
    """A code for each row. None where that is the row's position."""
    offsets: np.ndarray
    codes: np.ndarray
    """In any order, and they may repeat."""
    levels: int
    """A number above every key and code."""

    @classmethod
    def of_self(cls, queries: int, rows: int, first: int = 0) -> "Exclusion":
        """Query q does not match row `first` + q."""
        return cls(None, np.arange(queries + 1), np.arange(first, first + queries), 0).among(0, rows)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        """The query of each code."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.lengths)

    def of_queries(self, ids: np.ndarray) -> "Exclusion":
        starts = self.offsets[ids]
        lengths = self.offsets[ids + 1] - starts
        offsets = offsets_of(lengths)
        places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        return self._replace(offsets=offsets, codes=self.codes[places])

    def among(self, start: int, rows: int) -> "Exclusion":
        """Of positions: the same for a search of so many `rows` from `start`."""
        is_inside = (self.codes >= start) & (self.codes < start + rows)
        offsets = offsets_of(is_inside)[self.offsets]
        return Exclusion(None, offsets, self.codes[is_inside] - start, max(rows, 1))

    def turned(self) -> "Exclusion | None":
        """The same pairs with rows as the queries. None unless each query excludes one key."""
        if self.keys is None or (self.lengths != 1).any():
            return None
        return Exclusion(self.codes, np.arange(len(self.keys) + 1), self.keys, self.levels)


class Conditions(NamedTuple):
    """A row is eligible if it is neither excluded nor too near. `distinct` counts eligible rows alone."""

    exclusions: tuple[Exclusion, ...] = ()
    min_distance: float = -inf
    distinct: np.ndarray | None = None
    """A code for each row's group, from 0 to at most one more than the number of rows."""
    per_group: int = 1

    def limits_groups(self, k: int | None) -> bool:
        return self.distinct is not None and (k is None or k > self.per_group)

    def bind(self, k: int | None) -> bool:
        """Whether they can change a query's k nearest rows."""
        if self is NO_CONDITIONS:
            return False
        excludes = any(len(exclusion.codes) for exclusion in self.exclusions)
        return excludes or self.min_distance > -inf or self.limits_groups(k)

    def excluding(self, exclusion: Exclusion) -> "Conditions":
        return self._replace(exclusions=(*self.exclusions, exclusion))

    def of_queries(self, ids: np.ndarray) -> "Conditions":
        return self._replace(exclusions=tuple(exclusion.of_queries(ids) for exclusion in self.exclusions))


NO_CONDITIONS = Conditions()


class Barred(NamedTuple):
    """An `Exclusion` on a device."""

    keys: Array | None
    offsets: Array
    pairs: Array
    """Each query's number times `levels`, plus each of its codes, ascending."""
    levels: int

    @classmethod
    def on(cls, device: str, exclusion: Exclusion) -> "Barred":
        levels, offsets = exclusion.levels, move_array(exclusion.offsets, device)
        keys = None if exclusion.keys is None else move_array(exclusion.keys, device)
        xp, codes = namespace(offsets), move_array(exclusion.codes, device)
        owners = xp.searchsorted(offsets[1:], xp.arange(len(exclusion.codes)), "right")
        return cls(keys, offsets, sort(owners * levels + codes), levels)


class Sieve:
    """Conditions on the device that holds the hits, which must be the current one."""

    def __init__(self, conditions: Conditions, device: str) -> None:
        self._conditions, groups = conditions, conditions.distinct
        self.groups: Any = None if groups is None else move_array(groups, device)
        self.barred = [Barred.on(device, each) for each in conditions.exclusions if len(each.codes)]

    def hits(self, near: Matches, k: int | None) -> Matches:
        """Each query's first k hits among its `near` rows, whose own ranks are not read. NaN is no hit."""
        queries, _, positions, distances = near
        xp, conditions = namespace(positions), self._conditions
        if not len(positions):
            return Matches(queries, queries, positions, distances)
        is_eligible = distances >= conditions.min_distance
        for keys, _, barred, levels in self.barred:
            pairs = queries * levels + (positions if keys is None else keys[positions])
            is_eligible &= barred[xp.minimum(xp.searchsorted(barred, pairs), len(barred) - 1)] != pairs
        (kept,) = is_eligible.nonzero()
        if conditions.limits_groups(k) and len(kept):
            kept = kept[within_quota(queries[kept], self.groups[positions[kept]], conditions.per_group)]
        ranks = ranks_in(queries[kept])
        if k is not None and k < len(kept):
            (first,) = (ranks < k).nonzero()
            kept, ranks = kept[first], ranks[first]
        return Matches(queries[kept], ranks, positions[kept], distances[kept])


def within_quota(queries: Array, groups: Array, per_group: int) -> Array:
    """Whether each hit is among the first `per_group` that its query has in its group."""
    xp = namespace(queries)
    is_within = xp.ones(len(queries), bool)
    if per_group < len(queries):
        pairs = queries * (groups.max() + 1) + groups
        order = argsort(pairs)
        pairs = pairs[order]
        is_within[order[per_group:]] = pairs[per_group:] != pairs[:-per_group]
    return is_within


def ranks_in(queries: Array) -> Array:
    """Each hit's place among those of its query. `queries` ascend."""
    xp = namespace(queries)
    return xp.arange(len(queries)) - xp.searchsorted(queries, queries) if len(queries) else queries


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])
