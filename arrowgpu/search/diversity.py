"""Maximal marginal relevance (Carbonell and Goldstein): hits near the query and far from each other."""

from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.budget import Budget, spans_within
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.backends.selection import backend_for
from arrowgpu.metrics import Metric
from arrowgpu.ops.gathering import gather
from arrowgpu.ops.rowwise import distance
from arrowgpu.search.choice import Rows, template_of
from arrowgpu.search.maxsim import surveyed
from arrowgpu.vectors.arrays import Array, device_of, namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.packed_bits import unsigned
from arrowgpu.vectors.sparse_csr import INT32_MAX
from arrowgpu.vectors.tokens import Tokens

_BYTES_PER_CANDIDATE, _BYTES_PER_PICKED_VALUE = 128, 16
# The candidates and a pick beside each; sparse rows also take the union of their entries.
_DENSE_COPIES, _SPARSE_COPIES = 3, 24
_LARGEST = np.finfo(np.float64).max


def diversified(rows: Any, candidates: Matches, k: int, weight: float, metric: Metric) -> Matches:
    """Up to k of each query's candidates in the order picked, on their device. Ties go to the nearer."""
    device = placement.work_device(rows.device)
    with backend_for(device).activate():
        xp = namespace(candidates.positions)
        starts = to_host(xp.flatnonzero(candidates.ranks == 0)) if len(candidates.ranks) else np.empty(0)
        if not len(starts):
            return candidates
        counts = np.diff(starts, append=len(candidates.ranks))
        in_place = _read_in_place(rows, device)
        cost = int(counts.max()) * (_BYTES_PER_CANDIDATE + (_copied_bytes(rows) if in_place is None else 0))
        if isinstance(sample := template_of(rows), Dense):
            cost += _BYTES_PER_PICKED_VALUE * sample.width
        picks = [
            _picks(
                rows if in_place is None else in_place,
                candidates,
                starts[span],
                counts[span],
                k,
                weight,
                metric,
                device,
            )
            for span in spans_within(cost * np.arange(len(counts) + 1), Budget.on(device).work_bytes)
        ]
        picked, ranks = map(xp.concatenate, zip(*picks, strict=True))
        queries, _, positions, distances = candidates
        return Matches(queries[picked], ranks, positions[picked], distances[picked])


def _picks(
    rows: Any,
    candidates: Matches,
    starts: Array,
    counts: Array,
    k: int,
    weight: float,
    metric: Metric,
    device: str,
) -> tuple[Array, Array]:
    """For some queries, each pick's place among the candidates, and its rank. `device` measures them."""
    xp, home = namespace(candidates.positions), device_of(candidates.positions)
    width = int(counts.max())
    starts, counts = (placement.move_array(column, home)[:, None] for column in (starts, counts))
    # A query with fewer candidates repeats its last, in places that are never open.
    places, is_open = starts + xp.minimum(xp.arange(width), counts - 1), xp.arange(width) < counts
    distances, positions, is_open = (
        placement.move_array(column, device)
        for column in (candidates.distances[places], candidates.positions[places], is_open)
    )
    near, k = Neighbours(distances, positions), min(k, width)
    if _read_in_place(rows, device) is None:
        rows = _rows_at(rows, near.positions.ravel())
        near = near._replace(positions=namespace(positions).arange(places.size).reshape(places.shape))
    if isinstance(rows, Dense) and device != "cpu":
        from arrowgpu.backends.cuda.topk.diversity import diverse_picks

        order = diverse_picks(unsigned(rows, metric), near, is_open, k, weight, metric)
    else:
        order = _order_of(rows, near.distances, is_open, k, weight, metric)
    asked_by, ranks = (xp.arange(k) < counts).nonzero()
    return places[asked_by, placement.move_array(order, home)[asked_by, ranks]], ranks


def _order_of(vectors: Any, to_query: Array, is_open: Array, k: int, weight: float, metric: Metric) -> Array:
    """Each query's picks, as places among its candidates, whose `vectors` lie end to end."""
    xp, device, shape = namespace(to_query), device_of(to_query), to_query.shape
    each, to_picks, order = xp.arange(shape[0]), xp.full(shape, np.inf), xp.zeros((shape[0], k), np.int64)
    for rank in range(1, k):
        last = order[:, rank - 1]
        is_open[each, last] = False
        to_last = _from_picks(vectors, each * shape[1] + last, shape, metric)
        to_picks = xp.minimum(to_picks, placement.move_array(to_last, device).reshape(shape))
        with np.errstate(invalid="ignore", over="ignore"):
            # Finite, so that an open place always wins.
            scores = xp.fmin((1 - weight) * to_query - weight * to_picks, _LARGEST)
        order[:, rank] = xp.where(is_open, scores, np.inf).argmin(axis=1)
    return order


def _from_picks(vectors: Any, picks: Array, shape: tuple[int, ...], metric: Metric) -> Array:
    """The distance from each query's pick, as a query, to each of its candidates."""
    xp = namespace(picks)
    if not isinstance(vectors, Tokens):
        return distance(
            vectors, gather(vectors, xp.broadcast_to(picks[:, None], shape).ravel()), metric
        ).values
    backend = backend_for(vectors.device)
    asked = surveyed(vectors.take(to_host(picks)), backend)
    return backend.maxsim.distances(surveyed(vectors, backend), asked, xp.arange(len(vectors)).reshape(shape))


def _read_in_place(rows: Any, device: str) -> Dense | None:
    """The column, if a GPU's kernel can read the candidates from it."""
    is_readable = device != "cpu" and isinstance(rows, Dense) and len(rows) <= INT32_MAX
    return placement.already_on(rows, device) if is_readable else None


def _rows_at(rows: Any, positions: Array) -> Any:
    """On the device of `positions`."""
    device = device_of(positions)
    if isinstance(rows, Rows):
        near: Any = placement.already_on(rows, device) if isinstance(rows, Dense) else None
        taken: Any = rows.take(to_host(positions)) if near is None else gather(near, positions)
        return placement.move(taken, device)
    # An index gives its rows in order.
    distinct, places = np.unique(to_host(positions), return_inverse=True)
    return placement.move(rows.take(distinct), device).take(places)


def _copied_bytes(rows: Any) -> int:
    """For each candidate."""
    sample = template_of(rows)
    if isinstance(sample, Dense):
        return _DENSE_COPIES * sample.width * sample.dtype.itemsize
    if sample is not rows:
        sample = rows.take(np.arange(0, len(rows), max(1, len(rows) // 256)))
    copies = _DENSE_COPIES if isinstance(sample, Tokens) else _SPARSE_COPIES
    return copies * sample.nbytes // max(1, len(sample))
