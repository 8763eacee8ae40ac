"""UMAP's graph: each row's exact nearest rows, weighted on that row's own scale, and made symmetric."""

from math import exp, log2
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.protocol import Backend
from arrowgpu.cluster.pointers import tops
from arrowgpu.cluster.self_search import SelfSearch, nearest_to
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sorting import argsort
from arrowgpu.vectors.sparse_csr import Csr

# With the temporaries of sorting and merging them.
_BYTES_PER_ENTRY = 96
# An edge's weight is multiplied by e to minus these: if a row has no label, and at least if the two differ.
_UNLABELLED, _UNLIKE = 1.0, 2.5


class Neighbourhood(NamedTuple):
    size: int
    """In a fit, a row counts as one of its own neighbours."""
    metric: Metric
    connectivity: float
    limit: float
    """Rows this far apart are not linked."""

    def weights(self, backend: Backend, distances: Array) -> Array:
        return backend.umap.memberships(distances, self.connectivity, log2(self.size), self.limit)


def first_equals(rows: Vectors, metric: Metric) -> np.ndarray:
    """For each row, the position of the first that is at no distance from it."""
    firsts = np.arange(len(rows))

    def note(_: Backend, part: slice, distances: Array, positions: Array) -> None:
        nearest = to_host(positions)[:, 0]
        firsts[part] = np.where(
            to_host(distances)[:, 0] <= 0, np.minimum(firsts[part], nearest), firsts[part]
        )

    nearest_to(rows, rows, metric, 1, "UMAP: copies", note)
    return tops(firsts)


def neighbour_lists(search: SelfSearch, around: Neighbourhood) -> tuple[Array, Array]:
    """For each row, the other rows that are nearest, and their weights."""
    xp, shape = search.xp, (search.count, around.size - 1)
    neighbours, weights, done = xp.empty(shape, np.int32), xp.empty(shape, np.float32), 0
    with Progress("UMAP: neighbours", search.count) as task:
        for askers, distances, positions, _ in search.nearest(xp.arange(search.count), around.size):
            # A row that follows many copies of itself is not among its own hits, and drops the last instead.
            is_past = (positions[:, :-1] == askers[:, None]).cumsum(axis=1, dtype=np.int32) > 0
            distances, positions = (
                xp.where(is_past, hits[:, 1:], hits[:, :-1]) for hits in (distances, positions)
            )
            part, done = slice(done, done + len(askers)), done + len(askers)
            neighbours[part], weights[part] = positions, around.weights(search.keeper, distances)
            task.advance(len(askers))
    return neighbours, weights


def fuzzy_graph(lists: tuple[Array, Array], mix: float, work_bytes: int) -> Csr:
    """With ascending indices and no zero. `mix` runs from the edges' fuzzy intersection to their union."""
    neighbours, weights = lists
    count, width = neighbours.shape
    step = max(1, work_bytes // (2 * width * _BYTES_PER_ENTRY))
    parts = [_merged(neighbours, weights, at, min(at + step, count), mix) for at in range(0, count, step)]
    return parts[0] if len(parts) == 1 else sparse_csr.concat(parts, count)


def with_labels(graph: Csr, codes: Array, label_weight: float) -> Csr:
    """Edges between unlike labels are weakened, and each row's strongest is then made whole. -1 is none."""
    offsets, indices, weights = graph
    xp, rows = namespace(weights), sparse_csr.entry_rows(offsets, len(indices))
    own, theirs = codes.take(rows), codes.take(indices)
    unlike = exp(-_UNLIKE / (1 - label_weight)) if label_weight < 1 else 0.0
    factors = xp.where(own == theirs, np.float32(1), np.float32(unlike))
    weights = weights * xp.where(xp.minimum(own, theirs) < 0, np.float32(exp(-_UNLABELLED)), factors)
    strongest = xp.full(len(codes), np.finfo(np.float32).tiny, np.float32)
    xp.maximum.at(strongest, rows, weights)
    weights = _combined(weights / strongest.take(rows), weights / strongest.take(indices), 1.0)
    return _without_zeros(rows, indices, weights, len(codes), len(codes))


def _merged(neighbours: Array, weights: Array, first: int, stop: int, mix: float) -> Csr:
    """The graph's rows from `first` to `stop`: their own lists, and their places in the lists of others."""
    xp, (count, width) = namespace(weights), neighbours.shape
    neighbours, weights = neighbours.ravel(), weights.ravel()
    inward = xp.flatnonzero((neighbours >= first) & (neighbours < stop))
    outward = slice(first * width, stop * width)
    keys = xp.concatenate(
        [
            xp.arange((stop - first) * width) // width * count + xp.maximum(neighbours[outward], 0),
            (neighbours.take(inward) - first).astype(np.int64) * count + inward // width,
        ]
    )
    order = argsort(keys)
    keys, weights = keys.take(order), xp.concatenate([weights[outward], weights.take(inward)]).take(order)
    del order, inward
    # An edge that both its rows list comes twice in a row. The first takes the weight of the two.
    is_twin, reverse = keys[1:] == keys[:-1], xp.zeros_like(weights)
    reverse[:-1] = weights[1:] * is_twin
    weights = _combined(weights, reverse, mix)
    weights[1:] *= ~is_twin
    return _without_zeros(keys // count, keys % count, weights, stop - first, count)


def _combined(one: Array, other: Array, mix: float) -> Array:
    both = one * other
    return mix * (one + other - both) + (1 - mix) * both


def _without_zeros(rows: Array, indices: Array, weights: Array, count: int, dim: int) -> Csr:
    xp = namespace(weights)
    kept = xp.flatnonzero(weights)
    offsets = xp.searchsorted(rows.take(kept), xp.arange(count + 1))
    return sparse_csr.packed(Csr(offsets, indices.take(kept), weights.take(kept)), dim)
