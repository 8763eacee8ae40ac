"""How a metric's terms reach the kernels of topk/distance.cuh."""

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.launch import Variant, variant
from arrowgpu.metrics import Metric

_WORD = np.dtype(np.uint64)


def for_metric(file: str, value_type: np.dtype, metric: Metric, **macros: object) -> Variant:
    """Each family of metrics is compiled apart, so that none pays for another's registers."""
    if metric.is_product:
        return variant(file, value_type, **macros)
    return variant(file, value_type, FAMILY="BIT_TERMS" if metric.reads_bits else "ABSOLUTE_TERMS", **macros)


def as_terms(rows: cupy.ndarray, queries: cupy.ndarray, metric: Metric) -> tuple[cupy.ndarray, cupy.ndarray]:
    """Contiguous rows and queries. Packed bits are read eight bytes at a time where both allow it."""
    if not metric.reads_bits or (rows.shape[1] | rows.data.ptr | queries.data.ptr) % _WORD.itemsize:
        return rows, queries
    return rows.view(_WORD), queries.view(_WORD)
