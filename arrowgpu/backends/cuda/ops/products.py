"""Products of whole matrices: every distance between two sets of rows, and sparse rows times a matrix."""

import cupy
import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel
from arrowgpu.backends.cuda.scan import split
from arrowgpu.backends.cuda.topk.metrics import for_metric
from arrowgpu.metrics import Metric
from arrowgpu.vectors import sparse_scipy
from arrowgpu.vectors.arrays import device_of
from arrowgpu.vectors.sparse_csr import Csr

# topk/distance_tile.cuh
_TILE_ROWS, _TILE_OTHERS, _THREADS = 128, 64, 256


def pairwise(matrix: cupy.ndarray, others: cupy.ndarray, metric: Metric, out: cupy.ndarray) -> None:
    if metric.is_product and split.serves(
        matrix.shape[1], work_bytes := Budget.on(device_of(out)).work_bytes
    ):
        return split.distances(matrix, others, metric, out, work_bytes)
    if metric.reads_bits:
        # The kernel takes packed bits as the bits of doubles.
        others = others.astype(np.uint64).view(np.float64)
    kernel(for_metric("ops/pairwise.cu", matrix.dtype, metric))(
        blocks_for(len(matrix), _TILE_ROWS) * blocks_for(len(others), _TILE_OTHERS),
        _THREADS,
        rows=matrix,
        others=others,
        distances=out,
        width=matrix.shape[1],
        count=len(matrix),
        other_count=len(others),
        metric=METRIC_CODES[metric],
    )


def sparse_matmul(csr: Csr, matrix: cupy.ndarray) -> cupy.ndarray:
    from cupyx import cusparse

    product = cusparse.spmm(sparse_scipy.device_matrix(csr, len(matrix)), cupy.asfortranarray(matrix))
    return cupy.ascontiguousarray(product)
