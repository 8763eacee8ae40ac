"""Each query against its own group of rows: small groups pair by pair, and the others as one search."""

import numpy as np

from arrowgpu.backends.cpu.knn.pairing import Pairing
from arrowgpu.backends.cpu.knn.search import fill_hits
from arrowgpu.backends.cpu.topk.distances import as_computed
from arrowgpu.backends.cpu.topk.eligible import usable
from arrowgpu.backends.cpu.topk.results import no_hits
from arrowgpu.backends.cpu.topk.shortlist import Shortlist
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.protocol import Allowance, Neighbours, Question
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense

_MOST_PAIRS = 1 << 18
_BYTES_PER_PAIR = 128
# From this many pairs of values in all, groups repay a scan.
_LARGE_VALUES = 2e6
# Ranking a pair costs as much as measuring this many more values.
_VALUES_PER_PAIR = 64
# A scan costs as much as this many pairs for each query, and for each hit.
_PAIRS_PER_QUERY, _PAIRS_PER_HIT = 20, 2
# A float32 copy of the whole column is not built for less than one row in so many.
_SPARSEST_KEPT = 64


def knn_in_groups(
    rows: Dense,
    groups: Groups,
    queries: Array,
    query_groups: np.ndarray,
    question: Question,
    allowance: Allowance,
) -> Neighbours:
    assert groups.order is not None and groups.offsets is not None
    sizes = np.append(groups.sizes, 0)[query_groups]
    is_scanned = sizes > _PAIRS_PER_QUERY + _PAIRS_PER_HIT * question.k
    is_scanned &= float(sizes[is_scanned].sum()) * (rows.width + _VALUES_PER_PAIR) > _LARGE_VALUES
    found = _pair_by_pair(rows, groups, queries, np.where(is_scanned, -1, query_groups), question, allowance)
    query_ids = np.flatnonzero(is_scanned)
    if len(query_ids):
        query_ids = query_ids[np.argsort(query_groups[query_ids], kind="stable")]
        pairing = Pairing.of_groups(groups.order, groups.offsets, query_ids, query_groups[query_ids])
        if len(pairing.positions) * _SPARSEST_KEPT < len(rows):
            allowance = allowance._replace(keep_copies=False)
        fill_hits(found, rows, queries, pairing, question, allowance)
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
        shortlist = Shortlist(rows.matrix, batch, question, np.zeros(len(batch)))
        shortlist.add(asked_by, members, np.zeros(len(members)))
        shortlist.write_to(found, np.arange(start, end))
    return found
