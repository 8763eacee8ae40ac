"""A GPU's `DensityOperations`."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.cuda.density.boruvka import LINKED_SETS, knn_boruvka
from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, pooled, scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.memory import free_bytes as spare_bytes
from arrowgpu.backends.cuda.scan.plan import scan_source
from arrowgpu.backends.density import Forest, SelfHits

__all__ = [
    "choose_edges",
    "knn_boruvka",
    "link",
    "lowest_roots",
    "offer_edges",
    "pooled",
    "spare_bytes",
    "variants",
    "weigh",
]

_SPANNING_EDGES = variant("density/spanning_edges.cu")
_THREADS = 128


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield from (_SPANNING_EDGES, LINKED_SETS)
    for path, half, epilogue in product(card.paths[:-1], (False, True), ("SeedEpilogue", "CollectEpilogue")):
        yield scan_source(path, half, epilogue, "knn/scan_boruvka.cu")


def offer_edges(forest: Forest, results: SelfHits, ceilings: cupy.ndarray | None) -> None:
    count, width = results.positions.shape
    listed = {**results._asdict(), **forest._asdict()}
    _for_each(count, _SPANNING_EDGES, "offer_edges", width=width, ceilings=ceilings, **listed)


def choose_edges(forest: Forest, count: int) -> tuple[cupy.ndarray, cupy.ndarray, cupy.ndarray]:
    rows = len(forest.components)
    lightest, in_doubt = scratch((count, 3), np.uint64), scratch(rows, bool)
    fill_bytes(lightest, 0xFF)
    shared = {"components": forest.components, "lightest": lightest}
    for word in range(3):
        _for_each(rows, _SPANNING_EDGES, "lower_edges", edges=forest.edges, word=word, **shared)
    marks = {"in_doubt": in_doubt, "doubts": zeroed_scratch(count, np.int32)}
    _for_each(rows, _SPANNING_EDGES, "mark_doubts", floors=forest.floors, **marks, **shared)
    return lightest, in_doubt, marks["doubts"]


def weigh(results: SelfHits, weights: cupy.ndarray | None) -> tuple[cupy.ndarray, cupy.ndarray]:
    count, width = results.positions.shape
    hits, totals = scratch(count, np.int32), scratch(count, np.float64)
    listed = {"askers": results.askers, "positions": results.positions, "width": width}
    _for_each(count, LINKED_SETS, "weigh_hits", weights=weights, hits=hits, totals=totals, **listed)
    return hits, totals


def link(roots: cupy.ndarray, results: SelfHits) -> None:
    count, width = results.positions.shape
    listed = {"askers": results.askers, "positions": results.positions, "width": width}
    _for_each(count, LINKED_SETS, "join_sets", parents=roots, **listed)
    _for_each(len(roots), LINKED_SETS, "flatten_sets", parents=roots)


def lowest_roots(roots: cupy.ndarray, results: SelfHits) -> cupy.ndarray:
    count, width = results.positions.shape
    lowest = scratch(count, np.int32)
    _for_each(
        count,
        LINKED_SETS,
        "lowest_roots",
        positions=results.positions,
        roots=roots,
        lowest=lowest,
        width=width,
    )
    return lowest


def _for_each(count: int, source: Variant, name: str, /, **arguments: Any) -> None:
    kernel(source, name)(blocks_for(count, _THREADS), _THREADS, count=count, **arguments)
