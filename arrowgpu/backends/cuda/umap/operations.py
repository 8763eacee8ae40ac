"""A GPU's `UmapOperations`."""

from collections.abc import Callable, Iterable, Iterator

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch, zeroed_scratch
from arrowgpu.backends.umap import Forces
from arrowgpu.vectors.arrays import wait_for
from arrowgpu.vectors.sparse_csr import Csr

_MEMBERSHIPS = variant("umap/memberships.cu")
_THREADS = 128
_SHARING_BITS = 5
# Pulls and pushes of one coordinate between waits, which let progress show and Ctrl-C stop the work.
_MOVES_PER_WAIT = 1 << 33


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield from (_MEMBERSHIPS, *map(_descent, (2, 4, 8)))


def memberships(distances: cupy.ndarray, connectivity: float, total: float, limit: float) -> cupy.ndarray:
    (count, width), weights = distances.shape, scratch(distances.shape, np.float32)
    kernel(_MEMBERSHIPS)(
        blocks_for(count, _THREADS),
        _THREADS,
        distances=cupy.ascontiguousarray(distances),
        weights=weights,
        count=count,
        connectivity=connectivity,
        limit=limit,
        total=total,
        width=width,
    )
    return weights


def descend(
    graph: Csr,
    start: cupy.ndarray,
    anchors: cupy.ndarray | None,
    forces: Forces,
    rates: np.ndarray,
    seed: int,
    advance: Callable[[int], None],
) -> cupy.ndarray:
    count, width = start.shape
    lane_bits = min(5, (blocks_for(width, 8) - 1).bit_length())
    each = 2 if width <= 2 else 4 if width <= 4 else 8 * blocks_for(width, 8 << lane_bits)
    source, before = _descent(each), _padded(start, each << lane_bits)
    after, shares = scratch(before.shape, np.float32), scratch(max(1, len(graph.values)), np.uint32)
    edges = {"offsets": graph.offsets.astype(np.int64, copy=False), "shares": shares, "count": count}
    if not len(graph.values):
        return start.copy()
    kernel(source, "share_out")(blocks_for(count, _THREADS), _THREADS, weights=graph.values, **edges)
    launch = kernel(source).bind(
        blocks_for(count << lane_bits, _THREADS),
        _THREADS,
        neighbours=graph.indices.astype(np.int32, copy=False),
        before=before,
        anchors=None if anchors is None else _padded(anchors, each << lane_bits),
        after=after,
        other_count=count if anchors is None else len(anchors),
        seed=seed,
        epoch=0,
        lane_bits=lane_bits,
        sharing_bits=_SHARING_BITS,
        rate=0.0,
        **edges,
        **forces._asdict(),
    )
    epochs_per_wait = max(1, _MOVES_PER_WAIT // (before.size * (forces.pulls + forces.pushes)))
    for epoch, rate in enumerate(rates.tolist()):
        launch(before=before, after=after, epoch=epoch, rate=rate)
        before, after = after, before
        if (epoch + 1) % epochs_per_wait == 0:
            wait_for(before)
        advance(1)
    return cupy.ascontiguousarray(before[:, :width])


def _descent(each: int) -> Variant:
    return variant("umap/descend.cu", EACH=each)


def _padded(places: cupy.ndarray, width: int) -> cupy.ndarray:
    """Coordinates that are 0 in every row stay so, and add nothing to a distance."""
    padded = zeroed_scratch((len(places), width), np.float32)
    padded[:, : places.shape[1]] = places
    return padded
