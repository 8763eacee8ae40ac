"""A narrow column's k-d tree, as kdtree/tree_layout.cuh lays it out, and searches of it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import pooled, scratch
from arrowgpu.backends.cuda.topk.batch import ALL_PROVEN, Batch, Leftovers
from arrowgpu.backends.cuda.topk.eligible import device_rows, settled
from arrowgpu.backends.cuda.topk.metrics import for_metric
from arrowgpu.backends.cuda.topk.results import Results
from arrowgpu.backends.protocol import Question
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sorting import sort

WIDEST = 8
"""Past this, boxes rule out too little of well-spread rows, and the tensor cores are quicker."""

_METRICS = Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.MANHATTAN, Metric.CHEBYSHEV
# A warp keeps its hits in shared memory.
_LARGEST_K = 1024
_LEAF_ROWS, _HALVINGS_A_LEVEL, _WARPS = 32, 5, 4
_KEY = "k-d tree"
# From here, sorting the queries by their leaves takes less time than it saves.
_FEWEST_TO_SORT = 1 << 18


class KdTree(NamedTuple):
    depth: int
    points: cupy.ndarray
    positions: cupy.ndarray
    boxes: cupy.ndarray
    firsts: cupy.ndarray
    dimensions: cupy.ndarray
    pivots: cupy.ndarray

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self[1:])


def variants(value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    for value_type in value_types:
        yield _building(value_type)
        yield _searching(value_type, _point_type(value_type), Metric.EUCLIDEAN)
    yield _searching(np.dtype(np.float32), np.dtype(np.float64), Metric.MANHATTAN)


def serves(width: int, question: Question) -> bool:
    return width <= WIDEST and question.metric in _METRICS and question.k <= _LARGEST_K


def is_built(rows: Dense) -> bool:
    return rows.already_derived(_KEY) is not None


def tree_of(rows: Dense) -> KdTree:
    return rows.derived(_KEY, rows.device, lambda: _build(rows))


class TreeSearch:
    """Searches of one tree for one question. `components` go with the `own` of each batch."""

    # The keys that put the queries in order, and the sort's copy of them.
    bytes_per_query = 24

    def __init__(
        self, tree: KdTree, question: Question, allowed: cupy.ndarray | None, components: cupy.ndarray | None
    ) -> None:
        self._tree, self._question = tree, question
        self._tags = {"row_tags": None, "node_tags": None}
        if allowed is None and components is None:
            return
        self._tags = {
            "row_tags": scratch(tree.positions.size, np.int32),
            "node_tags": scratch(tree.firsts.size, np.int32),
        }
        for level, nodes in enumerate(_nodes_by_level(tree.depth)):
            kernel(_building(tree.points.dtype), "tag_nodes")(
                *_a_warp_each(nodes),
                positions=tree.positions,
                allowed=allowed,
                components=components,
                depth=tree.depth,
                level=level,
                **self._tags,
            )

    def run(self, batch: Batch, found: Results) -> Leftovers:
        tree, (k, metric, radius), (count, width) = self._tree, self._question, batch.queries.shape
        source, order = _searching(batch.queries.dtype, tree.points.dtype, metric), None
        if count >= _FEWEST_TO_SORT:
            order = scratch(count, np.uint64)
            kernel(source, "place_queries")(
                blocks_for(count, 256),
                256,
                queries=batch.queries,
                dimensions=tree.dimensions,
                pivots=tree.pivots,
                keys=order,
                count=count,
                width=width,
                depth=tree.depth,
            )
            with pooled():
                sort(order)
        kernel(source)(
            *_a_warp_each(count),
            12 * k * _WARPS,
            points=tree.points,
            row_positions=tree.positions,
            boxes=tree.boxes,
            firsts=tree.firsts,
            order=order,
            distances=found.distances,
            positions=found.positions,
            radius=radius,
            count=count,
            width=width,
            depth=tree.depth,
            metric=METRIC_CODES[metric],
            k=k,
            **batch._asdict(),
            **self._tags,
        )
        return ALL_PROVEN


def _build(rows: Dense) -> KdTree:
    matrix, valid = device_rows(rows)
    (count, width), source, point = matrix.shape, _building(rows.dtype), _point_type(rows.dtype)
    depth, keys = (blocks_for(count, _LEAF_ROWS) - 1).bit_length(), scratch(count, np.uint64)
    column = {
        "rows": matrix,
        "keys": keys,
        "count": count,
        "width": width,
        "position_bits": count.bit_length(),
    }
    splits = {"dimensions": scratch(1 << depth, np.int32), "pivots": scratch(1 << depth, np.float64)}
    for made in range(depth):
        halving = {name: array[1 << made :] for name, array in splits.items()} | column
        kernel(source, "choose_splits")(*_a_warp_each(1 << made), depth=made, **halving)
        kernel(source, "key_rows")(blocks_for(count, 256), 256, depth=made, **halving)
        with pooled():
            sort(keys)

    levels = _nodes_by_level(depth)
    groups = sum(blocks_for(nodes, 32) for nodes in levels)
    leaves = {
        "points": scratch((1 << depth, width, _LEAF_ROWS), point),
        "positions": scratch((1 << depth, _LEAF_ROWS), np.int32),
    }
    nodes = {"boxes": scratch((groups, width, 2, 32), point), "firsts": scratch((groups, 32), np.int32)}
    kernel(source, "fill_leaves")(
        *_a_warp_each(1 << depth), valid=valid, depth=depth, **leaves, **nodes, **column
    )
    for level in range(1, len(levels)):
        kernel(source, "enclose_nodes")(
            *_a_warp_each(levels[level]), width=width, depth=depth, level=level, **nodes
        )
    settled(nodes["firsts"])
    return KdTree(depth, **leaves, **nodes, **splits)


def _nodes_by_level(depth: int) -> list[int]:
    return [1 << halvings for halvings in range(depth, 0, -_HALVINGS_A_LEVEL)] or [1]


def _a_warp_each(count: int) -> tuple[int, int]:
    return blocks_for(count, _WARPS), 32 * _WARPS


def _point_type(value_type: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if value_type.itemsize <= 2 or value_type == np.float32 else np.float64)


def _building(value_type: np.dtype) -> Variant:
    return variant("kdtree/build_tree.cu", value_type, POINT=_point_type(value_type))


def _searching(query_type: np.dtype, point_type: np.dtype, metric: Metric) -> Variant:
    return for_metric("kdtree/search_tree.cu", query_type, metric, POINT=point_type)
