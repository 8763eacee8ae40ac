"""Near-duplicates, greedily: a row is one if a row kept before it is within the radius.

A large column is mostly settled from its close pairs. Other rows are compared with the kept ones alone,
so many copies of a row cost no more than as many others.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from arrowgpu import options
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.errors import InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress, tracked
from arrowgpu.search.arguments import checked_radius, comparable_queries, warn_of_unusable
from arrowgpu.search.choice import search_of
from arrowgpu.search.exact import ExactSearch
from arrowgpu.search.grouped import codes_at
from arrowgpu.search.matches import joined_matches
from arrowgpu.search.pairs import ClosePairs, Side, close_pairs
from arrowgpu.search.rounds import queries_to_gather, run_in_rounds
from arrowgpu.search.sparse import SparseSearch
from arrowgpu.vectors.arrays import device_of, namespace, on_device_of, to_host
from arrowgpu.vectors.dense import Dense

_BLOCK_ROWS = 16384
# The neighbours asked for within a block. A row with this many is in a crowd, whose list may be incomplete.
_CROWD = 64
_FIRST_K, _K_GROWTH = 2, 8
# Each settles one more link of every chain of near rows.
_MOST_ROUNDS = 32


class Rule(NamedTuple):
    """What makes a row a duplicate, and from which end the rows are gone through."""

    radius: float
    metric: Metric
    from_end: bool


def read_rule(max_distance: Any, metric: Metric, keep: Any) -> Rule:
    radius = checked_radius(max_distance)
    if not isinstance(keep, str) or keep not in ("first", "last"):
        raise InvalidValueError(f"keep must be 'first' or 'last', not {keep!r}")
    return Rule(radius, metric, keep == "last")


def duplicated(
    rows: Any,
    max_distance: float,
    metric: Metric,
    *,
    groups: np.ndarray | None = None,
    keep: str = "first",
    worth: np.ndarray | None = None,
    name: str = "the column",
) -> np.ndarray:
    """True for each duplicate. See `Sifting` for `groups` and `worth`."""
    return ~Sifting(rows, read_rule(max_distance, metric, keep), groups, worth).warned(name)


def duplicate_of(
    rows: Any,
    max_distance: float,
    metric: Metric,
    *,
    groups: np.ndarray | None = None,
    keep: str = "first",
    worth: np.ndarray | None = None,
    name: str = "the column",
) -> np.ndarray:
    """Each row's own position if it is kept, and else that of the nearest row kept before it."""
    sifting = Sifting(rows, read_rule(max_distance, metric, keep), groups, worth)
    return sifting.stand_ins(sifting.warned(name)).positions


def nearest_kept(
    rows: Any, kept: np.ndarray | None, queries: Any, groups: tuple[Any, Any], rule: Rule
) -> Neighbours:
    """One host item a query: the nearest kept row within the radius. `groups` are the rows' and its own."""
    sides = Side(queries, None, groups[1]), Side(rows, kept, groups[0])
    if joined := joined_matches(sides, 1, rule.radius, rule.metric, "cpu"):
        nearest, matches = none_near(len(queries)), joined[0]
        nearest.distances[matches.queries], nearest.positions[matches.queries] = (
            matches.distances,
            matches.positions,
        )
        return nearest
    search = search_of(rows, rule.metric, kept, groups[0])
    found = run_in_rounds(search, "cpu", queries, 1, rule.radius, groups[1]).found
    if not found.positions.shape[1]:
        return none_near(len(queries))
    return Neighbours(*(to_host(column)[:, 0] for column in found))


def none_near(count: int) -> Neighbours:
    return Neighbours(np.full(count, np.nan), np.full(count, -1, np.int64))


class Sifting:
    """One column's rows, gone through in order. Masks and positions are those of the column as it lies.

    With `groups`, rows of different codes are never duplicates of each other. With `worth`, a number for each
    row, the largest go first, and the rule's order settles ties.
    """

    def __init__(
        self, rows: Any, rule: Rule, groups: np.ndarray | None = None, worth: np.ndarray | None = None
    ) -> None:
        comparable_queries(rows, rows, rule.metric)
        self._rows, self._rule, self._groups, self._worth = rows, rule, groups, worth
        self._order = np.arange(len(rows))[:: -1 if rule.from_end else 1]
        if worth is not None:
            backwards = self._order[::-1]
            self._order = backwards[np.argsort(worth[backwards], kind="stable")][::-1]

    def warned(self, name: str) -> np.ndarray:
        """Which rows are kept, after a warning of any that are unusable."""
        kept, unusable = self.run()
        warn_of_unusable(unusable, self._rule.metric, name)
        return kept

    def run(self, undecided: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Which rows to keep, of all or of the `undecided`; and the ascending positions of the unusable."""
        return self._by_pairs(undecided) or self._by_parts(undecided)

    def _by_pairs(self, undecided: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
        rows, rule, groups = self._rows, self._rule, self._groups
        pairs = close_pairs((Side(rows, undecided, groups),), rule.radius, rule.metric)
        if pairs is None:
            return None
        turns = None
        if self._worth is not None:
            turns = np.empty(len(rows), np.int32)
            turns[self._order] = np.arange(len(rows))
        kept, is_left = _greedy_in_rounds(pairs, undecided, turns, rule.from_end)
        unusable, left = pairs.unusable, np.flatnonzero(is_left)
        del pairs
        if options.memory_limit() is not None and len(left) > queries_to_gather(rows, 0, 1):
            kept |= self._by_parts(is_left, with_pairs=False)[0]
        elif len(left):
            worth = None if self._worth is None else self._worth[left]
            rest = Sifting(rows.take(left), rule, codes_at(groups, left), worth)
            kept[left] = rest._by_parts(None, with_pairs=False)[0]
        return kept, unusable

    def _by_parts(
        self, undecided: np.ndarray | None, with_pairs: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, rule, groups = self._rows, self._rule, self._groups
        kept, unusable = np.zeros(len(rows), bool), [np.empty(0, np.int64)]
        step = self._rows_in_a_part()
        with Progress("duplicates", len(rows)) as task:
            # Each part stays on the device while it is sifted, and the rows before it stream past it once.
            for start in range(0, len(rows), step):
                positions = self._order[start : start + step]
                own, own_groups = self._part(start, step), codes_at(groups, positions)
                candidates = np.ones(len(own), bool) if undecided is None else undecided[positions]
                if start:
                    before = self._around_first(start)
                    both = codes_at(groups, before), own_groups
                    candidates &= nearest_kept(rows[before], kept[before], own, both, rule).positions < 0
                found = None
                if with_pairs and step < len(rows):
                    found = Sifting(own, rule._replace(from_end=False), own_groups)._by_pairs(candidates)
                    task.advance(0 if found is None else len(own))
                sieve = _Sieve(own, own_groups, rule.radius, rule.metric)
                kept[positions], own_unusable = found or sieve.sift(candidates, task)
                unusable.append(positions[own_unusable])
        return kept, np.sort(np.concatenate(unusable))

    def stand_ins(self, kept: np.ndarray) -> Neighbours:
        """For each row: itself if it is kept, else the nearest kept before it within the radius, or -1."""
        rows, rule, groups = self._rows, self._rule, self._groups
        found, turns = none_near(len(rows)), np.empty(len(rows), np.int64)
        turns[self._order] = np.arange(len(rows))
        found.distances[kept], found.positions[kept] = 0, np.flatnonzero(kept)
        # A nearer kept row may have come later. Where a whole list is of such rows, a longer one follows.
        pending, k = self._order[~kept[self._order]], _FIRST_K
        if len(pending) and not rows.keeps_copies:
            rows = rows.apart()
        while len(pending):
            unfinished, step = [], queries_to_gather(rows, k)
            for start in tracked(range(0, len(pending), step), "duplicates", "batch"):
                batch = pending[start : start + step]
                search = search_of(rows, rule.metric, kept & (turns < turns[batch[-1]]), groups)
                hits = search.run(rows.take(batch), k, rule.radius, codes_at(groups, batch)).found
                distances, positions = map(to_host, hits)
                if not positions.shape[1]:
                    continue
                is_earlier = (positions >= 0) & (turns[positions] < turns[batch, None])
                has_one = is_earlier.any(axis=1)
                cells = has_one, is_earlier.argmax(axis=1)[has_one]
                found.distances[batch[has_one]] = distances[cells]
                found.positions[batch[has_one]] = positions[cells]
                unfinished.append(batch[~has_one & (positions[:, k - 1 :] >= 0).any(axis=1)])
            pending, k = np.concatenate([pending[:0], *unfinished]), k * _K_GROWTH
        return found

    def _rows_in_a_part(self) -> int:
        rows = self._rows
        kind = ExactSearch if isinstance(rows, Dense) else SparseSearch
        search = kind(rows, self._rule.metric, None, self._groups)
        with search.backend.activate():
            budget = Budget.on(search.backend.device)
            fitting = search.blocks(budget, _BLOCK_ROWS).longest
        if self._worth is not None and len(rows):
            # The part is then a copy, which shares the room.
            fitting = min(fitting // (1 + (budget.row_bytes is not None)), queries_to_gather(rows, 0, 1))
        return max(1, fitting)

    def _part(self, start: int, step: int) -> Any:
        rows = self._rows
        if self._worth is not None:
            return rows.take(np.ascontiguousarray(self._order[start : start + step]))
        own = rows[:: -1 if self._rule.from_end else 1][start : start + step]
        # A storage of its own, so that all its blocks share one screen.
        return own.apart() if step < len(rows) or not rows.keeps_copies else own

    def _around_first(self, count: int) -> slice:
        """Rows among which are the first `count` to be gone through."""
        if self._worth is not None:
            return slice(None)
        return slice(len(self._rows) - count, None) if self._rule.from_end else slice(count)


@dataclass(frozen=True)
class _Sieve:
    rows: Any
    groups: np.ndarray | None
    radius: float
    metric: Metric

    def sift(self, undecided: np.ndarray, task: Progress) -> tuple[np.ndarray, np.ndarray]:
        """Which of the `undecided` rows to keep, and the positions of the unusable rows."""
        kept = np.zeros(len(self.rows), bool)
        step = min(_BLOCK_ROWS, max(_CROWD, queries_to_gather(self.rows, _CROWD, 2)))
        for start in range(0, len(self.rows), step):
            block = slice(start, start + step)
            search = search_of(self.rows, self.metric, kept, self.groups)
            outcome = search.run(self.rows[block], 1, self.radius, codes_at(self.groups, block))
            unmatched = (to_host(outcome.found.positions) < 0).all(axis=1)
            kept[self.kept_among(start + np.flatnonzero(unmatched & undecided[block]))] = True
            task.advance(len(kept[block]))
        return kept, outcome.unusable

    def kept_among(self, undecided: np.ndarray) -> np.ndarray:
        """Those to keep of these ascending positions, which are near no row that is kept already."""
        kept, cautious = [undecided[:0]], True
        while len(undecided):
            # Among so few rows no list can be incomplete.
            tried = undecided[: _CROWD - 1] if cautious else undecided
            near = self._near(tried, tried, _CROWD)
            crowded = np.flatnonzero(near[:, _CROWD - 1 :] >= 0)
            decided = crowded[0] if len(crowded) else len(tried)
            kept.append(tried[:decided][_greedy(near[:decided])])
            undecided = rest = undecided[decided:]
            if len(rest) and len(kept[-1]):
                undecided = rest[(self._near(kept[-1], rest, 1) < 0).all(axis=1)]
            cautious = len(crowded) > 0 or len(rest) - len(undecided) >= _CROWD
        return np.concatenate(kept)

    def _near(self, searched: np.ndarray, asked: np.ndarray, k: int) -> np.ndarray:
        """For each of `asked`, up to k places in `searched` of rows within the radius, and then -1."""
        rows = self.rows.take(searched)
        queries = rows if asked is searched else self.rows.take(asked)
        search = search_of(rows, self.metric, None, codes_at(self.groups, searched))
        outcome = run_in_rounds(search, "cpu", queries, k, self.radius, codes_at(self.groups, asked))
        return _trimmed(outcome.found.positions, k)


def _trimmed(positions: Any, k: int) -> np.ndarray:
    """On the host, less the columns that no row reaches, which are usually nearly all."""
    if positions.shape[1] < k or not positions.size:
        return to_host(positions)
    with on_device_of(positions):
        reached = int((positions >= 0).sum(axis=1).max())
        return to_host(positions[:, :reached])


def _greedy_in_rounds(
    pairs: ClosePairs, undecided: np.ndarray | None, turns: np.ndarray | None, from_end: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows the pairs show to be kept, and which they leave open. None of those is near a kept row."""
    xp, device = namespace(pairs.firsts), device_of(pairs.firsts)
    with on_device_of(pairs.firsts):
        early, late = (pairs.seconds, pairs.firsts) if from_end else (pairs.firsts, pairs.seconds)
        if turns is not None:
            here = move_array(turns, device)
            in_turn = here[early] < here[late]
            early, late = xp.where(in_turn, early, late), xp.where(in_turn, late, early)
        kept = xp.zeros(len(pairs.is_cut), bool)
        is_open = ~kept if undecided is None else move_array(undecided, device).copy()
        for _ in range(_MOST_ROUNDS):
            # A row is kept once no earlier neighbour can be, and then its later neighbours go.
            is_ready = is_open & ~pairs.is_cut
            is_ready[late] = False
            if not is_ready.any():
                break
            kept |= is_ready
            is_open &= ~is_ready
            is_open[late[is_ready[early]]] = False
            both_open = is_open[early] & is_open[late]
            early, late = early[both_open], late[both_open]
        return to_host(kept), to_host(is_open)


def _greedy(near: np.ndarray) -> np.ndarray:
    """False for each row that names an earlier row that is kept."""
    query_ids, ranks = np.nonzero((near >= 0) & (near < np.arange(len(near))[:, None]))
    kept = [True] * len(near)
    # In row order, so each earlier row's fate is settled before it is read.
    for query_id, earlier in zip(query_ids.tolist(), near[query_ids, ranks].tolist(), strict=True):
        if kept[earlier]:
            kept[query_id] = False
    return np.array(kept, bool)
