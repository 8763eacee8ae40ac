"""Near-duplicates, greedily in row order: a row is one if a row kept before it is within the radius.

Rows are compared with the kept ones alone, so many copies of a row cost no more than as many others.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.errors import InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search.arguments import checked_radius, comparable_queries, warn_of_unusable
from arrowgpu.search.choice import search_of
from arrowgpu.search.exact import ExactSearch
from arrowgpu.search.grouped import codes_at
from arrowgpu.search.outcome import Outcome
from arrowgpu.search.rounds import run_in_rounds
from arrowgpu.search.sparse import SparseSearch
from arrowgpu.vectors.arrays import on_device_of, to_host
from arrowgpu.vectors.dense import Dense

_BLOCK_ROWS = 16384
# The neighbours asked for within a block. A row with this many is in a crowd, whose list may be incomplete.
_CROWD = 64


def duplicated(
    rows: Any,
    max_distance: float,
    metric: Metric,
    *,
    groups: np.ndarray | None = None,
    keep: str = "first",
    name: str = "the column",
) -> np.ndarray:
    """True for each duplicate. With `groups`, rows of different codes are never duplicates of each other."""
    radius = checked_radius(max_distance)
    if not isinstance(keep, str) or keep not in ("first", "last"):
        raise InvalidValueError(f"keep must be 'first' or 'last', not {keep!r}")
    comparable_queries(rows, rows, metric)
    order = slice(None, None, 1 if keep == "first" else -1)
    rows, groups = rows[order], None if groups is None else np.ascontiguousarray(groups[order])
    kept, unusable = np.zeros(len(rows), bool), [np.empty(0, np.int64)]
    step = _rows_that_fit(rows, metric, groups)
    with Progress("duplicates", len(rows)) as task:
        # Each part stays on the device while it is sifted, and the rows before it stream past it once.
        for start in range(0, len(rows), step):
            part, before = slice(start, start + step), slice(0, start)
            own, own_groups = rows[part], codes_at(groups, part)
            if step < len(rows) or not rows.keeps_copies:
                # A storage of its own, so that all its blocks share one screen.
                own = own.apart()
            undecided = np.ones(len(own), bool)
            if start:
                search = search_of(rows[before], metric, kept[before], codes_at(groups, before))
                undecided = _unmatched(run_in_rounds(search, "cpu", own, 1, radius, own_groups))
            kept[part], own_unusable = _Sieve(own, own_groups, radius, metric).sift(undecided, task)
            unusable.append(start + own_unusable)
    missed = np.concatenate(unusable)
    warn_of_unusable(missed if keep == "first" else len(rows) - 1 - missed[::-1], metric, name)
    return ~kept[order]


def _rows_that_fit(rows: Any, metric: Metric, groups: np.ndarray | None) -> int:
    search = (ExactSearch if isinstance(rows, Dense) else SparseSearch)(rows, metric, None, groups)
    with search.backend.activate():
        return max(1, search.blocks(Budget.on(search.backend.device), _BLOCK_ROWS).longest)


def _unmatched(outcome: Outcome) -> np.ndarray:
    return np.asarray((to_host(outcome.found.positions) < 0).all(axis=1))


@dataclass(frozen=True)
class _Sieve:
    rows: Any
    groups: np.ndarray | None
    radius: float
    metric: Metric

    def sift(self, undecided: np.ndarray, task: Progress) -> tuple[np.ndarray, np.ndarray]:
        """Which of the `undecided` rows to keep, and the positions of the unusable rows."""
        kept = np.zeros(len(self.rows), bool)
        for start in range(0, len(self.rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            search = search_of(self.rows, self.metric, kept, self.groups)
            outcome = search.run(self.rows[block], 1, self.radius, codes_at(self.groups, block))
            kept[self.kept_among(start + np.flatnonzero(_unmatched(outcome) & undecided[block]))] = True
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


def _greedy(near: np.ndarray) -> np.ndarray:
    """False for each row that names an earlier row that is kept."""
    query_ids, ranks = np.nonzero((near >= 0) & (near < np.arange(len(near))[:, None]))
    kept = [True] * len(near)
    # In row order, so each earlier row's fate is settled before it is read.
    for query_id, earlier in zip(query_ids.tolist(), near[query_ids, ranks].tolist(), strict=True):
        if kept[earlier]:
            kept[query_id] = False
    return np.array(kept, bool)
