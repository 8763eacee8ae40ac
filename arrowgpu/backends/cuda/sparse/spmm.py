"""Sparse rows, or their transpose, times a dense matrix. cuSPARSE's sums would vary from call to call."""

from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.topk.eligible import settled
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.sorting import argsort
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr

_THREADS = 256
# A common term is held by most rows. Its sum is taken in runs of this many, each by threads of its own.
_RUN = 256


class _Transposed(NamedTuple):
    runs: Csr
    first_runs: cupy.ndarray
    """The offsets of each column's runs."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.runs, self.first_runs))


def sparse_times(rows: Sparse, factors: cupy.ndarray) -> cupy.ndarray:
    return _combined(rows.csr, factors)


def transposed_times(rows: Sparse, factors: cupy.ndarray) -> cupy.ndarray:
    if not len(rows.values):
        return cupy.zeros((rows.dim, factors.shape[1]))
    runs, first_runs = rows.derived("transposed", rows.device, lambda: _transposed(rows.csr, rows.dim))
    return _combined(Csr(first_runs, None, None), _combined(runs, factors))


def _transposed(csr: Csr, dim: int) -> _Transposed:
    offsets, indices, values = csr
    entries, index_type = len(indices), sparse_csr.index_type(len(offsets), len(indices))
    order = argsort(indices)
    starts = cupy.searchsorted(indices[order].astype(np.int64), cupy.arange(dim + 1))
    first_runs = sparse_csr.offsets_from((starts[1:] - starts[:-1] + (_RUN - 1)) // _RUN)
    count = int(first_runs[-1])
    columns = sparse_csr.entry_rows(first_runs, count)
    run_offsets = cupy.full(count + 1, entries, index_type)
    run_offsets[:count] = starts[columns] + (cupy.arange(count) - first_runs[columns]) * _RUN
    row_of_each = sparse_csr.entry_rows(offsets, entries)[order].astype(index_type)
    return _Transposed(Csr(run_offsets, row_of_each, values[order]), settled(first_runs.astype(index_type)))


def _combined(csr: Csr, factors: cupy.ndarray) -> cupy.ndarray:
    offsets, indices, values = csr
    out = scratch((len(offsets) - 1, factors.shape[1]), np.float64)
    kernel(variant("sparse/spmm.cu", INDEX=offsets.dtype))(
        blocks_for(out.size, _THREADS),
        _THREADS,
        offsets=offsets,
        indices=indices,
        values=values,
        factors=cupy.ascontiguousarray(factors),
        out=out,
        count=len(out),
        columns=factors.shape[1],
    )
    return out
