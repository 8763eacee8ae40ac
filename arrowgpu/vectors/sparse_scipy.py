"""SciPy's and cupyx's sparse matrices, in and out, sharing their memory."""

import sys
from typing import Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, on_device_of
from arrowgpu.vectors.casting import widened
from arrowgpu.vectors.sorting import sorting
from arrowgpu.vectors.sparse_csr import Csr
from arrowgpu.vectors.value_types import BFLOAT16

_HALVES = (np.dtype(np.float16), BFLOAT16)


def is_sparse_matrix(data: Any) -> bool:
    # A matrix cannot exist unless its library is loaded, so there is no need to import either.
    # Another thread may be half way through loading one.
    tests = (
        getattr(sys.modules.get(name), "issparse", None) for name in ("scipy.sparse", "cupyx.scipy.sparse")
    )
    return any(is_sparse is not None and is_sparse(data) for is_sparse in tests)


def read_matrix(matrix: Any) -> tuple[Csr, int]:
    """The arrays and width of a matrix of any format: its own arrays if it is CSR. 1-D is one row."""
    if matrix.ndim > 2:
        raise InvalidValueError(
            f"expected a sparse matrix of rows, found {matrix.ndim} axes; reshape it to (rows, dim)"
        )
    if matrix.format != "csr":
        if type(matrix).__module__.startswith("cupyx"):
            with on_device_of(matrix.data), sorting(matrix.data, 8):
                matrix = matrix.tocsr()
        elif matrix.format == "coo":
            return _from_host_coordinates(matrix), int(matrix.shape[-1])
        else:
            matrix = matrix.tocsr()
    return Csr(matrix.indptr, matrix.indices, matrix.data), int(matrix.shape[-1])


def _from_host_coordinates(matrix: Any) -> Csr:
    # SciPy's own conversion sums repeats in their type, where small integers wrap unnoticed.
    rows = matrix.shape[0] if matrix.ndim == 2 else 1
    order = np.argsort(matrix.row, kind="stable")
    offsets = sparse_csr.offsets_from(np.bincount(matrix.row, minlength=rows))
    return Csr(offsets, matrix.col[order], matrix.data[order])


def host_matrix(csr: Csr, dim: int) -> Any:
    import scipy.sparse

    if csr.values.dtype in _HALVES:
        csr = csr._replace(values=csr.values.astype(np.float32))
    views = Csr(*(array.view() for array in csr))
    for view in views:
        view.flags.writeable = False
    return _adopt(scipy.sparse.csr_array, views, dim)


def device_matrix(lent: Csr, dim: int) -> Any:
    import cupyx.scipy.sparse

    with on_device_of(lent.values):
        container = getattr(cupyx.scipy.sparse, "csr_array", cupyx.scipy.sparse.csr_matrix)
        return _adopt(container, lent._replace(values=_for_cusparse(lent.values)), dim)


def _for_cusparse(values: Array) -> Array:
    if values.dtype in _HALVES:
        return widened(values).astype(np.float32, copy=False)
    if values.dtype.kind not in "iu":
        return values
    if values.dtype.itemsize == 8 and len(values) and max(-int(values.min()), int(values.max())) > 2**53:
        raise InvalidTypeError(
            f"cupyx matrices hold only floats, and these {values.dtype} values are too large for float64 "
            "to keep exactly; round them with astype('float64'), or use to_cpu() first"
        )
    return values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)


def _adopt(container: Any, csr: Csr, dim: int) -> Any:
    # The constructors copy: to narrow 64-bit indices, and to free the rest of a sliced array.
    matrix = container((len(csr.offsets) - 1, dim), dtype=csr.values.dtype)
    matrix.indptr, matrix.indices, matrix.data = csr
    matrix.has_canonical_format = True
    return matrix
