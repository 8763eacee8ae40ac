"""The CPU's `LinalgOperations`, on BLAS and LAPACK."""

from collections.abc import Callable

import numpy as np

from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.vectors import sparse_scipy
from arrowgpu.vectors.sparse import Sparse

PRODUCTS_AT_ONCE = 4e9
SHIFTED_BYTES = 16 << 20


def written_out(rows: ShiftedRows) -> np.ndarray:
    matrix, shift, scales, targets = rows
    shifted = np.empty((len(matrix), len(shift)))
    shifted[:, : matrix.shape[1]] = matrix
    if targets is not None:
        shifted[:, matrix.shape[1] :] = targets
    shifted -= shift
    if scales is not None:
        shifted *= scales[:, None]
        shifted[scales == 0] = 0
    return shifted


def times(factors: np.ndarray, device: str, work_bytes: int) -> Callable[[ShiftedRows], np.ndarray]:
    return lambda rows: written_out(rows).dot(factors)


def products(rows: ShiftedRows, work_bytes: int) -> np.ndarray:
    width = len(rows.shift)
    totals = np.zeros((width + 1, width))
    # Fewer rows than columns would spend the time on adding up the products.
    step = max(width, min(SHIFTED_BYTES, work_bytes) // (8 * width))
    for start in range(0, len(rows.matrix), step):
        part = rows.part(slice(start, start + step))
        shifted = written_out(part)
        totals[:width] += shifted.T @ shifted
        totals[width] += shifted.sum(axis=0) if part.scales is None else part.scales @ shifted
    return totals


def sparse_times(rows: Sparse, factors: np.ndarray) -> np.ndarray:
    return sparse_scipy.host_matrix(rows.csr, rows.dim) @ factors


def transposed_times(rows: Sparse, factors: np.ndarray) -> np.ndarray:
    return sparse_scipy.host_matrix(rows.csr, rows.dim).T @ factors


def eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], np.ascontiguousarray(vectors.T[::-1])


def solve_definite(matrix: np.ndarray, right: np.ndarray, least_pivot: float) -> np.ndarray | None:
    from scipy.linalg import cho_factor, cho_solve

    try:
        factor = cho_factor(matrix, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return (
        cho_solve(factor, right, check_finite=False)
        if factor[0].diagonal().min() ** 2 >= least_pivot
        else None
    )
