"""A column that lies in several segments, some of whose rows are removed, searched as one.

Each segment keeps its own quantized copy, so a new one costs only its own rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from arrowgpu.backends.placement import move, move_array
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.index import originals
from arrowgpu.index.body import Body
from arrowgpu.index.flat import Flat
from arrowgpu.index.lookup import Lookup
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.metrics import Metric
from arrowgpu.search.choice import Rows, Search, search_of
from arrowgpu.search.outcome import Outcome, merge
from arrowgpu.vectors.arrays import Array, device_of, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

_FEW_QUERIES, _SPARE_HITS = 64, 8
_NONE = np.empty(0, np.int64)


class Part(NamedTuple):
    rows: Rows
    live: Array | None
    """False at removed rows, on the device that searches them. None if there are none."""


@dataclass(slots=True)
class SegmentedLookup(Lookup):
    """Positions count the removed rows too. Whoever makes one vouches that it has the frame's rows.

    `snapshot` is the index of the first segment, or else only tells the metric and the rows' type.
    """

    parts: Sequence[Part] = ()
    is_indexed: bool = False
    numbered: Callable[[np.ndarray], np.ndarray] | None = None
    """The numbers by which a warning calls these positions, less the removed ones. None for no warning."""

    @classmethod
    def exact(
        cls, parts: Sequence[Part], metric: Metric, numbered: Callable[[np.ndarray], np.ndarray]
    ) -> Self:
        rows = parts[0].rows
        body = Body(Flat(), rows, metric, rows.device, None)
        return cls(Snapshot(body, rows.device, len(rows), len(rows)), None, parts, False, numbered)

    def __len__(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    @property
    def template(self) -> Vectors:
        return originals.nulls_like(self.parts[0].rows, 1) if len(self) else self.snapshot.template

    @property
    def starts(self) -> list[int]:
        return list(accumulate((len(part.rows) for part in self.parts[:-1]), initial=0))

    def take(self, positions: np.ndarray) -> Vectors:
        starts = self.starts
        wanted = np.split(positions, np.searchsorted(positions, starts[1:]))
        return originals.joined(
            [part.rows.take(own - start) for part, own, start in zip(self.parts, wanted, starts, strict=True)]
        )

    def search(self, allowed: Array | None, groups: np.ndarray | None) -> Search:
        searches, metric = [], self.snapshot.body.metric
        for at, ((rows, live), start) in enumerate(zip(self.parts, self.starts, strict=True)):
            if at and not len(rows):
                continue
            own = slice(start, start + len(rows))
            passing = live if allowed is None else _both(allowed[own], live)
            searched = Lookup(self.snapshot, self.effort) if self.is_indexed and not at else rows
            codes = None if groups is None else groups[own]
            search = search_of(searched, metric, passing, codes)
            if (
                allowed is None
                and groups is None
                and isinstance(searched, Dense)
                and isinstance(live, np.ndarray)
            ):
                search = _PastRemoved(search_of(searched, metric), search, live, originals.present(searched))
            searches.append((start, search))
        return _SegmentedSearch(searches, self.numbered)


def _both(allowed: Array, live: Array | None) -> Array:
    if live is None:
        return allowed
    with on_device_of(live):
        return move_array(allowed, device_of(live)) & live


class _PastRemoved:
    """Fetches spare hits and drops the removed ones.

    Under a mask the CPU copies the rows that pass, which takes as long as a few queries do.
    """

    def __init__(self, plain: Search, masked: Search, live: np.ndarray, present: np.ndarray) -> None:
        self._plain, self._masked, self._live, self._present = plain, masked, live, present
        self.backend = plain.backend

    def run(
        self, queries: Any, k: int, radius: float = np.inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        if len(queries) <= _FEW_QUERIES:
            found, fetchable, unusable = self._plain.run(queries, k + k // 2 + _SPARE_HITS, radius)
            is_filled = found.positions >= 0
            is_hit = is_filled & self._live[found.positions]
            has_more = is_filled.all(axis=1) & (is_filled.shape[1] < fetchable)
            if not (has_more & (is_hit.sum(axis=1) < k)).any():
                eligible = int(np.count_nonzero(self._live & self._present) - self._live[unusable].sum())
                order = np.argsort(~is_hit, axis=1, kind="stable")[:, : min(k, eligible)]
                distances, positions = (
                    np.where(is_hit, found.distances, np.nan),
                    np.where(is_hit, found.positions, -1),
                )
                hits = Neighbours(
                    *(np.take_along_axis(column, order, 1) for column in (distances, positions))
                )
                return Outcome(hits, eligible, unusable)
        return self._masked.run(queries, k, radius)


class _SegmentedSearch:
    def __init__(
        self, searches: list[tuple[int, Search]], numbered: Callable[[np.ndarray], np.ndarray] | None
    ) -> None:
        self._searches, self._numbered, self.backend = searches, numbered, searches[0][1].backend

    def run(
        self, queries: Any, k: int, radius: float = np.inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        if len(self._searches) > 1 and isinstance(queries, Dense):
            # Or each segment would upload them.
            with self.backend.activate():
                queries = move(queries, self.backend.device)
        found, eligible, unusable = self._searches[0][1].run(queries, k, radius, query_groups)
        for start, search in self._searches[1:]:
            later = search.run(queries, k, radius, query_groups)
            with self.backend.activate():
                # Ties go to the earlier segment.
                found = merge(found, later.found, start, k)
            eligible, unusable = eligible + later.eligible, np.append(unusable, later.unusable + start)
        if len(unusable):
            unusable = _NONE if self._numbered is None else self._numbered(unusable)
        return Outcome(found, eligible, unusable)
