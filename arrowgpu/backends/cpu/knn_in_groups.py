"""Each query against its own group of rows."""

import numpy as np

from arrowgpu.backends.cpu.distances import as_computed
from arrowgpu.backends.cpu.knn import knn
from arrowgpu.backends.cpu.shortlist import Shortlist, no_hits
from arrowgpu.backends.cpu.usable import usable
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.protocol import Allowance, Eligible, Neighbours, Question
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense

_MOST_PAIRS = 1 << 18
_BYTES_PER_PAIR = 128
# From this many pairs of values, a group repays a matrix product of its own.
_LARGE_VALUES = 2e6
# Ranking a pair costs as much as measuring this many more values.
_VALUES_PER_PAIR = 64
# Reading a group costs as much as comparing it with several queries.
_FEWEST_QUERIES_COUNTED = 8


def knn_in_groups(
    rows: Dense,
    groups: Groups,
    queries: Array,
    query_groups: np.ndarray,
    question: Question,
    allowance: Allowance,
) -> Neighbours:
    assert groups.order is not None and groups.offsets is not None
    asked = np.bincount(query_groups + 1, minlength=groups.count + 1)[1:]
    work = groups.sizes * np.maximum(asked, _FEWEST_QUERIES_COUNTED) * float(rows.width + _VALUES_PER_PAIR)
    is_large = np.append((work > _LARGE_VALUES) & (asked > 0), False)
    together = np.where(is_large[query_groups], -1, query_groups)
    found = _pair_by_pair(rows, groups, queries, together, question, allowance)
    for group in np.flatnonzero(is_large):
        members = groups.order[groups.offsets[group] : groups.offsets[group + 1]]
        lines, k = np.flatnonzero(query_groups == group), min(question.k, len(members))
        allowed = np.zeros(len(rows), bool)
        allowed[members] = True
        own, batch = Eligible(len(members), members, allowed), Dense(queries).take(lines).matrix
        hits = knn(rows, batch, question._replace(k=k), own, allowance)
        found.distances[lines, :k], found.positions[lines, :k] = hits
    return found


def _pair_by_pair(
    rows: Dense,
    groups: Groups,
    queries: Array,
    query_groups: np.ndarray,
    question: Question,
    allowance: Allowance,
) -> Neighbours:
    """All small groups at once."""
    assert groups.order is not None and groups.offsets is not None
    found, metric = no_hits(len(queries), question.k), question.metric
    sizes = np.append(groups.sizes, 0)[query_groups]
    # A query costs its own values too, however few rows it meets.
    costs = np.cumsum(sizes + rows.width // 16 + 1) // min(
        _MOST_PAIRS, allowance.work_bytes // _BYTES_PER_PAIR
    )
    ends = [*(np.flatnonzero(np.diff(costs)) + 1), len(queries)]
    for start, end in zip([0, *ends], ends, strict=False):
        batch = as_computed(to_host(queries[start:end]), metric)
        met = sizes[start:end] * usable(batch, metric)
        asked_by = np.repeat(np.arange(len(batch)), met)
        firsts = groups.offsets[query_groups[start:end]] - (np.cumsum(met) - met)
        members = groups.order[firsts[asked_by] + np.arange(len(asked_by))].astype(np.int64)
        shortlist = Shortlist(rows.matrix, batch, question, np.zeros(len(batch)), np.zeros(len(batch)))
        shortlist.add(asked_by, members, np.zeros(len(members)))
        shortlist.write_to(found, np.arange(start, end))
    return found
