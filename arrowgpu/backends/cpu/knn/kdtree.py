"""Exact nearest neighbours of many queries in a narrow column, through SciPy's k-d tree.

The tree only proposes rows. They are ranked by the direct distances, and a query is settled once its
farthest proposal is too far for any other row to count.
"""

from math import inf

import numpy as np

from arrowgpu.backends.cpu.knn.pairing import Pairing
from arrowgpu.backends.cpu.threads import thread_count
from arrowgpu.backends.cpu.topk.distances import as_computed, pair_distances
from arrowgpu.backends.cpu.topk.repeats import copy_ranks, first_equals
from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.arrays import Array, to_host

_ORDERS = {Metric.EUCLIDEAN: 2, Metric.SQEUCLIDEAN: 2, Metric.MANHATTAN: 1, Metric.CHEBYSHEV: inf}
# Building takes as long as scanning for this many queries. Threads do little for either at these widths.
_FEWEST_QUERIES = 256
# A walk costs as much as scanning this many rows, times four for each dimension.
_ROWS_WALKED = 16
_ROWS_PER_HIT = 16
_BYTES_PER_ROW, _BYTES_PER_VALUE, _BYTES_PER_PAIR = 48, 16, 96
_MOST_PAIRS = 1 << 18
_LEAF_ROWS = 32
# Groups share a tree while it stays in the processor's cache.
_MOST_SHARED_ROWS = 1 << 16
# Between groups, as a multiple of the largest value.
_GAP = 1024
# Squares of values below the first do not overflow. The margins cover the tree's rounding and underflow.
_LARGEST, _RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 1e150, 1e-9, 1e-150


def settle(
    found: Neighbours,
    matrix: np.ndarray,
    queries: Array,
    pairing: Pairing,
    question: Question,
    work_bytes: int,
) -> np.ndarray:
    """Write the hits that a tree repays and proves. Return a mask of the queries left in `pairing`."""
    left, width = np.ones(len(pairing.query_ids), bool), matrix.shape[1]
    if len(left) < _FEWEST_QUERIES or question.metric not in _ORDERS:
        return left
    most_rows = work_bytes // 2 // (_BYTES_PER_ROW + _BYTES_PER_VALUE * (width + 1))
    fewest_rows = max(_ROWS_WALKED * 4.0 ** min(width, 32), _ROWS_PER_HIT * question.k)
    sizes, asked = pairing.sizes, np.bincount(pairing.codes)
    repays = (fewest_rows <= sizes) & (sizes <= most_rows) & (asked >= _FEWEST_QUERIES)
    chosen = np.flatnonzero(repays[pairing.codes])
    if len(chosen):
        pairing = pairing.only(chosen)
        for run in pairing.runs(min(most_rows, _MOST_SHARED_ROWS)):
            unsettled = _by_one_tree(found, matrix, queries, pairing.only(run), question, work_bytes)
            left[np.delete(chosen[run], unsettled)] = False
    return left


def _by_one_tree(
    found: Neighbours,
    matrix: np.ndarray,
    queries: Array,
    pairing: Pairing,
    question: Question,
    work_bytes: int,
) -> np.ndarray:
    """Return the places in `pairing` of the queries that are not settled."""
    from scipy.spatial import KDTree

    k, metric, radius = question
    visited, row_codes, left = pairing.positions, pairing.row_codes, np.arange(len(pairing.query_ids))
    points = as_computed(matrix[visited], metric)
    largest = max(points.max(), -points.min())
    # Groups lie apart along one more axis. A gap that proves too narrow only leaves queries unsettled.
    gap = 0.0 if row_codes is None else _GAP * largest or 1.0
    if not max(largest, gap * len(pairing.offsets)) < _LARGEST:
        return left
    if row_codes is not None:
        points = np.column_stack([points, gap * row_codes])
    # A tree cannot divide equal rows. Their sums show cheaply whether there may be too many.
    sums = np.sort(sum(np.sqrt(axis + 2) * values for axis, values in enumerate(points.T)))
    if (sums[k:] == sums[:-k]).any():
        needed = copy_ranks(first_equals(points, np.arange(len(points)))) < k
        points, visited = points[needed], visited[needed]
    # Cells cut at their middle follow the gaps between clusters, and those cut at the median do not.
    tree = KDTree(points, _LEAF_ROWS, balanced_tree=False)

    def reach(distances: np.ndarray) -> np.ndarray:
        """A length in the tree beyond which a row is surely farther than each distance."""
        lengths = np.sqrt(distances) if metric is Metric.SQEUCLIDEAN else distances
        return lengths * (1 + _RELATIVE_MARGIN) + _ABSOLUTE_MARGIN

    def unsettled_of(which: np.ndarray, asked: int) -> np.ndarray:
        query_ids, heights = pairing.query_ids[which], gap * pairing.codes[which, None]
        batch = as_computed(to_host(queries[query_ids]), metric)
        in_range = np.abs(batch).max(axis=1) < _LARGEST
        batch[~in_range] = 0
        lengths, places = tree.query(
            np.hstack([batch, heights]) if gap else batch,
            asked,
            p=_ORDERS[metric],
            distance_upper_bound=float(reach(np.array(max(radius, 0.0)))),
            workers=thread_count(),
        )
        is_proposed = places < len(visited)
        places[~is_proposed] = 0
        is_own = is_proposed & (points[places, -1] == heights) if gap else is_proposed
        positions, distances = visited[places], np.full(places.shape, inf)
        distances[is_own] = pair_distances(matrix, positions[is_own], batch, np.nonzero(is_own)[0], metric)
        best = np.lexsort((positions, distances))[:, :k]
        distances, positions = (np.take_along_axis(both, best, axis=1) for both in (distances, positions))
        is_settled = in_range & (~is_proposed[:, -1] | (lengths[:, -1] > reach(distances[:, -1])))
        is_hit = is_settled[:, None] & (distances <= radius)
        found.distances[query_ids] = np.where(is_hit, distances, np.nan)
        found.positions[query_ids] = np.where(is_hit, positions, -1)
        return which[~is_settled]

    pairs = min(_MOST_PAIRS, work_bytes // 2 // _BYTES_PER_PAIR)
    # Only ties need the second try.
    for asked in (k + 1, 4 * k + 32):
        step = max(1, pairs // (asked + matrix.shape[1] // 4))
        starts = tracked(range(0, len(left), step), "search", "batch")
        left = np.concatenate([left[:0], *(unsettled_of(left[at : at + step], asked) for at in starts)])
    return left
