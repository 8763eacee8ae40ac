"""Pairs of a left and a right row, taken nearest first and each row at most once.

Both sides rank by the same distances, so those pairs are the only stable matching, which deferred acceptance
finds. In a round, some rows of one side propose down short lists of their nearest free
rows, and each of those holds its best offer. More rivals could only push a row further down, so where it
stops is a *floor* under its final distance. A held pair is final if it is nearer than the floor of every row
that is not held. The next round is for the rows with the lowest floors.

Either side may propose. Where one side's rows all want the same few, the other's usually do not.
"""

from collections.abc import Iterator
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.matching.acceptance import Lists, accepted
from arrowgpu.matching.copies import first_copies
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search.arguments import comparable_queries, warn_of_unusable
from arrowgpu.search.choice import search_of
from arrowgpu.search.conditions import NO_CONDITIONS, Conditions
from arrowgpu.search.constrained import ConstrainedSearch
from arrowgpu.search.grouped import codes_at
from arrowgpu.search.outcome import HIT_BYTES, side_by_side
from arrowgpu.search.rounds import queries_to_gather, run_in_rounds
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense

_SHORTEST_LIST = 8
_FEWEST_HITS_IN_A_ROUND = 1 << 17
# The side that waits is thought this much more of each round, so that it is tried again in time.
_HOPE = 1.2
# Past so many rows for each pair that is left, a list for each costs more than the other side's rounds do.
_MOST_ROWS_PER_PAIR = 100


class _Rule(NamedTuple):
    metric: Metric
    radius: float
    exclusive: bool


def find_pairs(
    rows: Any,
    queries: Any,
    metric: Metric,
    *,
    radius: float = np.inf,
    allowed: Array | None = None,
    groups: tuple[np.ndarray, np.ndarray] | None = None,
    exclusive: bool = False,
    conditions: Conditions = NO_CONDITIONS,
    name: str = "the column",
) -> Matches:
    """The pairs, on the host and in the queries' order. The arguments are those of `find_matches`."""
    queries, rule = comparable_queries(rows, queries, metric), _Rule(metric, radius, exclusive)
    row_groups, query_groups = (None, None) if groups is None else map(to_host, groups)
    # One match a row is within any group's share.
    conditions = conditions._replace(distinct=None)
    turned = [each for exclusion in conditions.exclusions if (each := exclusion.turned()) is not None]
    # Lists of excluded keys can only be followed from the left, and MaxSim is not symmetric.
    may_turn = len(turned) == len(conditions.exclusions) and metric is not Metric.MAXSIM
    left = _Side(queries, None, query_groups, conditions)
    right = _Side(rows, allowed, row_groups, conditions._replace(exclusions=tuple(turned)))
    unusable = search_of(right.rows, metric).run(left.rows[:0], 1).unusable
    asking, asked = (left, right) if left.count <= right.count or not may_turn else (right, left)
    asked.promise = asking.count / 16
    with Progress("one to one", asking.count, "pair") as task:
        while asking.count and asked.count:
            task.advance(asking.propose_to(asked, rule))
            asked.promise *= _HOPE
            is_better = asked.promise > asking.promise and asked.count <= _MOST_ROWS_PER_PAIR * asking.count
            if may_turn and is_better:
                asking, asked = asked, asking
    warn_of_unusable(unusable, metric, name)
    (matched,) = np.nonzero(left.partners >= 0)
    return Matches(matched, np.zeros(len(matched), np.int64), left.partners[matched], left.floors[matched])


class _Side:
    def __init__(
        self, rows: Any, allowed: Array | None, groups: np.ndarray | None, conditions: Conditions
    ) -> None:
        self._conditions = conditions
        # A storage of its own keeps its copies from one round to the next.
        self.rows, self.groups = rows if rows.keeps_copies else rows.apart(), groups
        self.free = np.ones(len(rows), bool) if allowed is None else to_host(allowed).copy()
        """False once a row has its partner, or is known to have none."""
        if rows.valid is not None:
            self.free &= rows.valid
        self.partners, self.floors = np.full(len(rows), -1), np.full(len(rows), -np.inf)
        self.promise = 0.0
        """How many pairs its next round may be expected to settle."""
        fewest = min(_FEWEST_HITS_IN_A_ROUND, Budget.on("cpu").work_bytes // (8 * HIT_BYTES))
        self._hits, self._length = max(self.count * _SHORTEST_LIST, fewest), _SHORTEST_LIST

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.free))

    def propose_to(self, other: "_Side", rule: _Rule) -> int:
        """One round. It gives the number of pairs that became final."""
        possible = min(self.count, other.count)
        askers = _lowest(np.flatnonzero(self.free), self.floors, self._hits // self._length)
        lists, barred = self._lists(askers, other, rule), askers if rule.exclusive else None
        holders, reached = accepted(lists, len(other.rows), self._length, barred)
        held, holders, distances = (column[holders >= 0] for column in (askers, holders, reached))
        self.free[askers[np.isnan(reached)]] = False
        self.floors[askers] = np.fmax(self.floors[askers], reached)

        is_rival = self.free.copy()
        is_rival[held] = False
        rivals = np.flatnonzero(is_rival)
        is_final = self._come_before(held, distances, rivals)
        ours, theirs = held[is_final], holders[is_final]
        for side, own, partners in ((self, ours, theirs), (other, theirs, ours)):
            side.free[own], side.partners[own], side.floors[own] = False, partners, distances[is_final]

        self.promise = max(len(ours) + 1, self.promise / 2)
        if len(rivals) and 2 * len(ours) < possible:
            self._adapt(_lowest(rivals, self.floors, 1)[0] in askers, len(ours) / len(askers))
        return len(ours)

    def _adapt(self, ran_out: bool, share_settled: float) -> None:
        """Longer lists for fewer rows if the end of a list stopped the round, and otherwise the reverse."""
        if ran_out:
            self._length = min(self._length * (4 if share_settled < 1 / 16 else 2), isqrt(self._hits))
        else:
            self._length = max(self._length // 2, _SHORTEST_LIST)

    def _come_before(self, held: np.ndarray, distances: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Whether each pair is nearer than any that its group's rivals could make, or as near and earlier."""
        if not len(rivals):
            return np.ones(len(held), bool)
        if self.groups is None:
            first = _lowest(rivals, self.floors, 1)
            lowest = self.floors[first]
        else:
            # A code of -1 has the last place.
            codes, floors, size = self.groups[rivals], self.floors[rivals], int(self.groups.max()) + 2
            lowest, first = np.full(size, np.inf), np.full(size, len(self.rows))
            np.minimum.at(lowest, codes, floors)
            is_lowest = floors == lowest[codes]
            np.minimum.at(first, codes[is_lowest], rivals[is_lowest])
            lowest, first = lowest[self.groups[held]], first[self.groups[held]]
        return np.asarray((distances < lowest) | ((distances == lowest) & (held < first)))

    def _lists(self, askers: np.ndarray, other: "_Side", rule: _Rule) -> Lists:
        """Equal rows share one search, for a list that is longer the more they are."""
        search, most = search_of(other.rows, rule.metric, other.free, other.groups), other.count
        shared, behind = np.zeros((2, len(askers)), np.int64)
        # Finding the copies among sparse rows takes several times their bytes.
        step = queries_to_gather(self.rows, self._length, 2 if isinstance(self.rows, Dense) else 16)
        lots, made = [], 0
        for start in range(0, len(askers), step):
            batch = askers[start : start + step]
            queries, groups = self.rows.take(batch), codes_at(self.groups, batch)
            conditions = self._conditions.of_queries(batch)
            copies = np.arange(len(batch)) if rule.metric is Metric.MAXSIM else first_copies(queries)
            for members, sizes in _sets_by_size(copies, _kinds_of(groups, conditions)):
                firsts, sets = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
                shared[start + members] = made + sets
                behind[start + members] = np.arange(len(members)) - firsts[sets]
                heads, k = members[firsts], min(self._length * (int(sizes.max()) + 3) // 4, most)
                own = queries if len(heads) == len(queries) else queries.take(heads)
                if conditions.bind(k):
                    theirs, codes = conditions.of_queries(heads), (other.groups, codes_at(groups, heads))
                    constrained = ConstrainedSearch(
                        other.rows, own, rule.metric, theirs, rule.radius, other.free, codes
                    )
                    found = side_by_side(constrained.run(k), len(heads), k)
                else:
                    found = run_in_rounds(search, "cpu", own, k, rule.radius, codes_at(groups, heads)).found
                lots.append(_entries_of(found, k < most and found.positions.shape[1] == k))
                made += len(heads)
        parts = lots[0] if len(lots) == 1 else map(np.concatenate, zip(*lots, strict=True))
        positions, distances, counts, horizons = parts
        return Lists(positions, distances, counts, horizons, shared, behind)


def _entries_of(found: Neighbours, may_be_cut: bool) -> tuple[np.ndarray, ...]:
    """The first four fields of `Lists`."""
    distances, positions = map(to_host, found)
    horizons = distances[:, -1].copy() if may_be_cut else np.full(len(distances), np.nan)
    if (is_hit := positions >= 0).all():
        return positions.ravel(), distances.ravel(), np.full(len(positions), positions.shape[1]), horizons
    return positions[is_hit], distances[is_hit], np.count_nonzero(is_hit, axis=1), horizons


def _kinds_of(groups: np.ndarray | None, conditions: Conditions) -> np.ndarray | None:
    """Codes that are equal only for queries that may match the same rows."""
    for exclusion in conditions.exclusions:
        lengths = exclusion.lengths
        own = np.where(lengths > 0, exclusion.levels + 1 + np.arange(len(lengths)), 0)
        own[lengths == 1] = exclusion.codes[exclusion.offsets[:-1][lengths == 1]] + 1
        both = own if groups is None else groups * (int(own.max()) + 1) + own
        groups = np.unique(both, return_inverse=True)[1]
    return groups


def _sets_by_size(firsts: np.ndarray, groups: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sets of equal queries, in a few lots of like size: a lot's members, set by set, and their sizes."""
    if groups is not None and (groups[firsts] != groups).any():
        _, leaders, sets = np.unique(groups * len(firsts) + firsts, return_index=True, return_inverse=True)
        firsts = leaders[sets]
    sizes = np.bincount(firsts, minlength=len(firsts))
    lots = np.ceil(np.log2(sizes[firsts]) / 2).astype(np.int64)
    for lot in np.flatnonzero(np.bincount(lots)):
        (members,) = np.nonzero(lots == lot)
        members = members[np.argsort(firsts[members], kind="stable")]
        yield members, sizes[members[firsts[members] == members]]


def _lowest(positions: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The `count` of ascending `positions` whose values are lowest, in order. Ties go to the earlier."""
    if len(positions) <= count:
        return positions
    values = values[positions]
    limit = values.min() if count == 1 else np.partition(values, count - 1)[count - 1]
    is_chosen = values < limit
    is_chosen[np.flatnonzero(values == limit)[: count - np.count_nonzero(is_chosen)]] = True
    return positions[is_chosen]
