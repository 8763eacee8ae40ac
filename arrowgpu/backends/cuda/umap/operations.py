"""A GPU's `UmapOperations`."""

from collections.abc import Callable, Iterable, Iterator

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.launch import Launch, Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch, zeroed_scratch
from arrowgpu.backends.umap import DRAWS, USES, Forces
from arrowgpu.vectors.arrays import wait_for
from arrowgpu.vectors.sparse_csr import Csr

_MEMBERSHIPS, _DRAW = variant("umap/memberships.cu"), variant("umap/draw.cu")
_THREADS = 128
# umap/draw.cu
_ROWS_PER_BLOCK = 8
# Pulls and pushes of one coordinate between waits, which let progress show and Ctrl-C stop the work.
_MOVES_PER_WAIT = 1 << 33


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield from (_MEMBERSHIPS, _DRAW, *map(_descent, (2, 4, 8)))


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
    if not len(graph.values):
        return start.copy()
    count, width = start.shape
    lane_bits = min(5, (blocks_for(width, 8) - 1).bit_length())
    each = 2 if width <= 2 else 4 if width <= 4 else 8 * blocks_for(width, 8 << lane_bits)
    before, drawn = _padded(start, each << lane_bits), scratch((DRAWS, count), np.int32)
    after, draw = scratch(before.shape, np.float32), _drawing(graph, drawn, seed, by_row=anchors is None)
    launch = kernel(_descent(each)).bind(
        blocks_for(count << lane_bits, _THREADS),
        _THREADS,
        drawn=drawn,
        before=before,
        anchors=None if anchors is None else _padded(anchors, each << lane_bits),
        after=after,
        count=count,
        other_count=count if anchors is None else len(anchors),
        seed=0,
        draws=DRAWS,
        first_draw=0,
        lane_bits=lane_bits,
        rate=0.0,
        **forces._asdict(),
    )
    seeds = np.random.default_rng(seed).integers(2**32, size=len(rates)).tolist()
    epochs_per_batch = max(1, DRAWS * USES // forces.pulls)
    epochs_per_wait = max(1, _MOVES_PER_WAIT // (before.size * (forces.pulls + forces.pushes)))
    for epoch, rate in enumerate(rates.tolist()):
        batch, within = divmod(epoch, epochs_per_batch)
        if not within:
            draw(first_draw=batch * DRAWS % 2**32)
        launch(
            before=before, after=after, seed=seeds[epoch], first_draw=within * forces.pulls % DRAWS, rate=rate
        )
        before, after = after, before
        if (epoch + 1) % epochs_per_wait == 0:
            wait_for(before)
        advance(1)
    return cupy.ascontiguousarray(before[:, :width])


def _drawing(graph: Csr, drawn: cupy.ndarray, seed: int, by_row: bool) -> Launch:
    """A launch that fills `drawn`, from the draw that it is told."""
    count, shares = drawn.shape[1], scratch(len(graph.values), np.uint32)
    edges = {"offsets": graph.offsets.astype(np.int64, copy=False), "shares": shares, "count": count}
    kernel(_DRAW, "share_out")(blocks_for(32 * count, _THREADS), _THREADS, weights=graph.values, **edges)
    return kernel(_DRAW).bind(
        blocks_for(count, _ROWS_PER_BLOCK),
        _THREADS // 2,
        neighbours=graph.indices.astype(np.int32, copy=False),
        drawn=drawn,
        seed=seed,
        first_draw=0,
        draws=DRAWS,
        by_row=by_row,
        **edges,
    )


def _descent(each: int) -> Variant:
    return variant("umap/descend.cu", EACH=each)


def _padded(places: cupy.ndarray, width: int) -> cupy.ndarray:
    """Coordinates that are 0 in every row stay so, and add nothing to a distance."""
    padded = zeroed_scratch((len(places), width), np.float32)
    padded[:, : places.shape[1]] = places
    return padded
