"""First centres for k-means: random rows, or greedy k-means++ on a sample that stands for all the rows."""

import numpy as np

from arrowgpu.backends.fixed_point import Grid
from arrowgpu.backends.kmeans import TRIALS, Lottery, luck
from arrowgpu.backends.placement import move_array
from arrowgpu.cluster.kmeans_rows import Dataset
from arrowgpu.metrics import Metric
from arrowgpu.vectors import sparse_scipy
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.casting import widened
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import densified
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr

_SMALLEST_SAMPLE = 2048
_FEWEST_LANDMARKS = 32


def sample_size(clusters: int) -> int:
    """Picking the centres costs this many rows for each, so it grows slowly where they are many."""
    return max(_SMALLEST_SAMPLE, min(16 * clusters, 8192), min(8 * clusters, 16_384), 2 * clusters)


def as_centres(rows: Dense | Sparse, metric: Metric) -> Array:
    """The rows in float64, on their device, and under cosine of length 1."""
    matrix = widened(densified(rows).matrix)
    centres, xp = matrix.astype(np.float64, order="C"), namespace(matrix)
    if metric is Metric.COSINE:
        centres /= xp.sqrt((centres * centres).sum(axis=1, keepdims=True))
    return centres


def random_rows(dataset: Dataset, clusters: int, random: np.random.Generator) -> Array:
    """Drawn by weight, and repeated only if too few have any."""
    rows = dataset.draw(None, Lottery(clusters, _seed(random))).rows
    return as_centres(rows.take(np.arange(clusters) % len(rows)), dataset.metric)


def kmeans_plus_plus(
    dataset: Dataset, clusters: int, random: np.random.Generator, grid: Grid, count: int
) -> Array:
    """`count` rows are not missing."""
    dice, size = random.random((clusters, TRIALS)), sample_size(clusters)
    if count > size:
        rows, weights = _importance_sample(dataset, max(clusters, _FEWEST_LANDMARKS), size, random, grid)
    else:
        _, positions, weights, rows = dataset.draw(None, Lottery(size, 0))
        order = _order_by_content(rows) if count <= _SMALLEST_SAMPLE else np.argsort(positions)
        rows, weights = rows.take(order), weights[order]
    chosen = dataset.backend.kmeans.spread(rows, dataset.metric, weights / weights.max(), dice)
    return as_centres(rows.take(chosen), dataset.metric)


def _importance_sample(
    dataset: Dataset, landmarks: int, size: int, random: np.random.Generator, grid: Grid
) -> tuple[Dense | Sparse, np.ndarray]:
    """Rows, and weights under which their cost estimates that of all the rows, for any centres.

    A uniform sample would miss small groups that lie far away. So landmarks are drawn first, uniformly and
    then by distance, and a row's chance is its share of their cost plus its share of its own landmark.
    """
    marks = as_centres(dataset.draw(None, Lottery(landmarks, _seed(random))).rows, dataset.metric)
    far = dataset.draw(marks, Lottery(landmarks, _seed(random), 1.0, np.zeros(len(marks)))).rows
    if len(far):
        marks = namespace(marks).concatenate([marks, as_centres(far, dataset.metric)])
    held = dataset.backend.kmeans.move(marks, dataset.sums(marks, grid), grid, False).outcome().weights
    cost, seed = float(dataset.cost(marks)), _seed(random)
    per_cluster = np.divide(1 / len(marks), held, out=np.zeros(len(marks)), where=held > 1e-300)
    keys, positions, weights, rows = dataset.draw(
        marks, Lottery(size + 1, seed, 1 / cost if cost > 1e-300 else 0.0, per_cluster)
    )
    if len(keys) <= size:
        return rows, weights
    # Given the first loser's key, a row's chance was its score over that key.
    chances = np.minimum(1, keys * luck(seed, positions) / keys[size])
    return rows[:size], (weights / chances)[:size]


def _order_by_content(rows: Dense | Sparse) -> np.ndarray:
    """Then neither shuffling the rows, nor repeating one in place of a weight, changes the seeds."""
    direction = luck(0, np.arange(rows.width))
    if isinstance(rows, Dense):
        return np.argsort((move_array(rows.matrix, "cpu") * direction).sum(axis=1), kind="stable")
    csr = Csr(*(move_array(array, "cpu") for array in rows.csr))
    return np.argsort(sparse_scipy.host_matrix(csr, rows.dim) @ direction, kind="stable")


def _seed(random: np.random.Generator) -> int:
    return int(random.integers(1 << 63))
