"""Reciprocal-rank fusion: several rankings of the same rows made into one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.protocol import Matches
from arrowgpu.search.conditions import ranks_in, within_quota

_RANK_OFFSET = 60


class Fused(NamedTuple):
    """One item a hit, ordered by query and then by rank."""

    queries: np.ndarray
    ranks: np.ndarray
    positions: np.ndarray
    scores: np.ndarray


def fuse(
    rankings: Sequence[Matches],
    weights: Sequence[float],
    rows: int,
    k: int,
    groups: Sequence[np.ndarray] | None = None,
    per_group: int = 1,
) -> Fused:
    """Each query's k best rows by the sum of weight / (60 + rank from 1). Ties go to the earlier row.

    With `groups`, a code for each hit of the rankings in turn, a query gets at most `per_group` of a group.
    """
    pairs = np.concatenate([ranking.queries * rows + ranking.positions for ranking in rankings])
    # Extra precision and a fixed order of terms, so that rounding does not part sums that are equal.
    terms = np.concatenate(
        [
            np.longdouble(weight) / (_RANK_OFFSET + 1 + ranking.ranks)
            for ranking, weight in zip(rankings, weights, strict=True)
        ]
    )
    order = np.lexsort((terms.astype(np.float64), pairs))
    pairs = pairs[order]
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    scores = np.add.reduceat(terms[order], starts).astype(np.float64)
    queries, positions = np.divmod(pairs[starts], max(rows, 1))
    # The sort is stable, and each query's rows ascend before it.
    best = np.lexsort((-scores, queries))
    if groups is not None:
        is_within = within_quota(queries, np.concatenate(groups)[order[starts[best]]], per_group)
        queries, best = queries[is_within], best[is_within]
    ranks = ranks_in(queries)
    kept = ranks < k
    return Fused(queries[kept], ranks[kept], positions[best[kept]], scores[best[kept]])
