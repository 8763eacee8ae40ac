"""Products of whole matrices: every distance between two sets of rows, and sparse rows times a matrix."""

import numpy as np

from arrowgpu.backends.cpu.topk.distances import all_distances
from arrowgpu.metrics import Metric
from arrowgpu.vectors import sparse_scipy
from arrowgpu.vectors.sparse_csr import Csr

_VALUES_AT_ONCE = 1 << 20


def pairwise(matrix: np.ndarray, others: np.ndarray, metric: Metric, out: np.ndarray) -> None:
    from scipy.spatial.distance import cdist

    if not metric.is_product:
        all_distances(matrix, others.astype(np.uint8) if metric.reads_bits else others, metric, out)
        return
    others = _unit(others) if metric is Metric.COSINE else others
    step = max(1, _VALUES_AT_ONCE // matrix.shape[1])
    for start in range(0, len(matrix), step):
        rows, found = matrix[start : start + step].astype(np.float64), out[start : start + step]
        if metric is Metric.DOT:
            np.subtract(0.0, np.matmul(rows, others.T, out=found), out=found)
        elif metric is Metric.COSINE:
            # Half the squared chord is 1 - cos, never negative, and exactly 0 between equal rows.
            cdist(_unit(rows), others, "sqeuclidean", out=found)
            found /= 2
        else:
            cdist(rows, others, metric.value, out=found)


def sparse_matmul(csr: Csr, matrix: np.ndarray) -> np.ndarray:
    return sparse_scipy.host_matrix(csr, len(matrix)) @ matrix


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
