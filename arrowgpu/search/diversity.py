"""Maximal marginal relevance (Carbonell and Goldstein): hits near the query and far from each other."""

from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.budget import Budget, spans_within
from arrowgpu.backends.protocol import Matches
from arrowgpu.metrics import Metric
from arrowgpu.ops.gathering import gather
from arrowgpu.ops.rowwise import distance
from arrowgpu.search.choice import template_of
from arrowgpu.search.conditions import offsets_of
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_BYTES_PER_CANDIDATE = 128
# The candidates and a pick beside each; sparse rows also take the union of their entries.
_DENSE_COPIES, _SPARSE_COPIES = 3, 24
_LARGEST = np.finfo(np.float64).max


def diversified(rows: Any, candidates: Matches, k: int, weight: float, metric: Metric) -> Matches:
    """Up to k of each query's candidates in the order picked, on their device. Ties go to the nearer."""
    device = device_of(candidates.positions)
    with on_device_of(candidates.positions):
        xp = namespace(candidates.positions)
        starts = to_host(xp.flatnonzero(candidates.ranks == 0)) if len(candidates.ranks) else np.empty(0)
        if not len(starts):
            return candidates
        counts = np.diff(starts, append=len(candidates.ranks))
        costs = offsets_of(np.full(len(counts), int(counts.max()) * _bytes_per_candidate(rows)))
        picks = [
            _picks(rows, candidates, starts[span], counts[span], k, weight, metric)
            for span in spans_within(costs, Budget.on(device).work_bytes)
        ]
        picked, ranks = map(xp.concatenate, zip(*picks, strict=True))
        queries, _, positions, distances = candidates
        return Matches(queries[picked], ranks, positions[picked], distances[picked])


def _picks(
    rows: Any, candidates: Matches, starts: Array, counts: Array, k: int, weight: float, metric: Metric
) -> tuple[Array, Array]:
    """For some queries, each pick's place among the candidates, and its rank."""
    xp, device = namespace(candidates.positions), device_of(candidates.positions)
    width, each = int(counts.max()), xp.arange(len(counts))
    starts, counts = (placement.move_array(column, device)[:, None] for column in (starts, counts))
    # A query with fewer candidates repeats its last, in places that are never open.
    places, is_open = starts + xp.minimum(xp.arange(width), counts - 1), xp.arange(width) < counts
    vectors = _rows_at(rows, candidates.positions[places.ravel()])
    to_query, to_picks = candidates.distances[places], xp.full(places.shape, np.inf)
    order = xp.zeros((len(each), min(k, width)), np.int64)
    for rank in range(1, order.shape[1]):
        last = order[:, rank - 1]
        is_open[each, last] = False
        beside = xp.broadcast_to((each * width + last)[:, None], places.shape).ravel()
        to_last = distance(vectors, gather(vectors, beside), metric).values
        to_picks = xp.minimum(to_picks, placement.move_array(to_last, device).reshape(places.shape))
        with np.errstate(invalid="ignore", over="ignore"):
            # Finite, so that an open place always wins.
            scores = xp.fmin((1 - weight) * to_query - weight * to_picks, _LARGEST)
        order[:, rank] = xp.where(is_open, scores, np.inf).argmin(axis=1)
    asked_by, ranks = (xp.arange(order.shape[1]) < counts).nonzero()
    return places[asked_by, order[asked_by, ranks]], ranks


def _rows_at(rows: Any, positions: Array) -> Any:
    """On the device of `positions`."""
    device = device_of(positions)
    if isinstance(rows, Dense | Sparse):
        near: Any = placement.already_on(rows, device) if isinstance(rows, Dense) else None
        taken: Any = rows.take(to_host(positions)) if near is None else gather(near, positions)
        return placement.move(taken, device)
    # An index gives its rows in order.
    distinct, places = np.unique(to_host(positions), return_inverse=True)
    return placement.move(rows.take(distinct), device).take(places)


def _bytes_per_candidate(rows: Any) -> int:
    sample = template_of(rows)
    if isinstance(sample, Dense):
        return _BYTES_PER_CANDIDATE + _DENSE_COPIES * sample.width * sample.dtype.itemsize
    if sample is not rows:
        sample = rows.take(np.arange(0, len(rows), max(1, len(rows) // 256)))
    return _BYTES_PER_CANDIDATE + _SPARSE_COPIES * sample.nbytes // max(1, len(sample))
