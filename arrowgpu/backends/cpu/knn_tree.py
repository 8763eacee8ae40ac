"""Exact nearest neighbours of many queries in a narrow column, through SciPy's k-d tree.

The tree only proposes rows. They are ranked by the direct distances, and a query is settled once its
farthest proposal is too far for any other row to count.
"""

from math import inf

import numpy as np

from arrowgpu.backends.cpu.distances import as_computed, pair_distances
from arrowgpu.backends.cpu.shortlist import among_first_copies, no_hits
from arrowgpu.backends.cpu.threads import thread_count
from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked

_ORDERS = {Metric.EUCLIDEAN: 2, Metric.SQEUCLIDEAN: 2, Metric.MANHATTAN: 1, Metric.CHEBYSHEV: inf}
# Building takes one thread as long as scanning for this many queries.
_FEWEST_QUERIES = 256
# A walk costs as much as scanning this many rows, times four for each dimension.
_ROWS_WALKED = 16
_ROWS_PER_HIT = 16
_BYTES_PER_ROW, _BYTES_PER_VALUE, _BYTES_PER_PAIR = 48, 16, 96
_MOST_PAIRS = 1 << 18
_LEAF_ROWS = 32
# Squares of values below the first do not overflow. The margins cover the tree's rounding and underflow.
_LARGEST, _RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 1e150, 1e-9, 1e-150


def repays(rows: int, width: int, queries: int, question: Question, work_bytes: int) -> bool:
    return (
        queries >= _FEWEST_QUERIES
        and question.metric in _ORDERS
        and rows >> 2 * width >= _ROWS_WALKED
        and queries >= _FEWEST_QUERIES * thread_count()
        and rows >= _ROWS_PER_HIT * question.k
        and rows * (_BYTES_PER_ROW + _BYTES_PER_VALUE * width) <= work_bytes // 2
    )


def settle(
    matrix: np.ndarray, visited: np.ndarray, queries: np.ndarray, question: Question, work_bytes: int
) -> tuple[Neighbours, np.ndarray]:
    """The hits that the tree can prove, and the queries whose lines it has left empty."""
    from scipy.spatial import KDTree

    found, points = no_hits(len(queries), question.k), as_computed(matrix[visited], question.metric)
    if not max(points.max(), -points.min()) < _LARGEST:
        return found, np.arange(len(queries))
    k, metric, radius = question
    # A tree cannot divide equal rows. Their sums show cheaply whether there may be too many.
    sums = np.sort(sum(np.sqrt(axis + 2) * values for axis, values in enumerate(points.T)))
    if (sums[k:] == sums[:-k]).any():
        needed = among_first_copies(points, k)
        points, visited = points[needed], visited[needed]
    # Cells cut at their middle follow the gaps between clusters, and those cut at the median do not.
    tree = KDTree(points, _LEAF_ROWS, balanced_tree=False)

    def reach(distances: np.ndarray) -> np.ndarray:
        """A length in the tree beyond which a row is surely farther than each distance."""
        lengths = np.sqrt(distances) if metric is Metric.SQEUCLIDEAN else distances
        return lengths * (1 + _RELATIVE_MARGIN) + _ABSOLUTE_MARGIN

    def unsettled_of(lines: np.ndarray, asked: int) -> np.ndarray:
        batch = as_computed(queries[lines], metric)
        in_range = np.abs(batch).max(axis=1) < _LARGEST
        batch[~in_range] = 0
        bound = float(reach(np.array(max(radius, 0.0))))
        lengths, places = tree.query(
            batch, asked, p=_ORDERS[metric], distance_upper_bound=bound, workers=thread_count()
        )
        is_proposed = places < len(visited)
        positions, distances = visited.take(places, mode="clip"), np.full(places.shape, inf)
        asked_by = np.nonzero(is_proposed)[0]
        distances[is_proposed] = pair_distances(matrix, positions[is_proposed], batch, asked_by, metric)
        best = np.lexsort((positions, distances))[:, :k]
        distances, positions = (np.take_along_axis(both, best, axis=1) for both in (distances, positions))
        is_settled = in_range & (~is_proposed[:, -1] | (lengths[:, -1] > reach(distances[:, -1])))
        is_hit = is_settled[:, None] & (distances <= radius)
        found.distances[lines] = np.where(is_hit, distances, np.nan)
        found.positions[lines] = np.where(is_hit, positions, -1)
        return lines[~is_settled]

    left, pairs = np.arange(len(queries)), min(_MOST_PAIRS, work_bytes // 2 // _BYTES_PER_PAIR)
    # Only ties need the second try.
    for asked in (k + 1, 4 * k + 32):
        step = max(1, pairs // (asked + matrix.shape[1] // 4))
        starts = tracked(range(0, len(left), step), "search", "batch")
        left = np.concatenate([left[:0], *(unsettled_of(left[at : at + step], asked) for at in starts)])
    return found, left
