"""cuSPARSE's gather and scatter, called directly: CuPy binds only a part of them."""

import ctypes
from functools import cache

import cupy
import numpy as np

# cudaDataType and cusparseIndexType_t.
_VALUE_TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "int8": 3,
    "complex64": 4,
    "complex128": 5,
    "bfloat16": 14,
}
_INDEX_TYPES = {"int32": 2, "int64": 3}


@cache
def _library() -> ctypes.CDLL:
    # Asking for a handle makes CuPy find and load the library.
    cupy.cuda.device.get_cusparse_handle()
    return ctypes.CDLL("libcusparse.so.12")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")


class SparseVector:
    """`values` at `indices` of the flat array `dense`. Calls are queued on the default stream."""

    def __init__(self, dense: cupy.ndarray, indices: cupy.ndarray, values: cupy.ndarray) -> None:
        self._arrays = dense, indices, values
        self._handle = ctypes.c_void_p(cupy.cuda.device.get_cusparse_handle())
        self._dense, self._sparse = ctypes.c_void_p(), ctypes.c_void_p()
        dense_at, indices_at, values_at = (ctypes.c_void_p(array.data.ptr) for array in self._arrays)
        size, value_type = ctypes.c_int64(dense.size), _VALUE_TYPES[np.dtype(dense.dtype).name]
        _call("cusparseCreateDnVec", ctypes.byref(self._dense), size, dense_at, value_type)
        entries = ctypes.c_int64(indices.size), indices_at, values_at, _INDEX_TYPES[indices.dtype.name]
        _call("cusparseCreateSpVec", ctypes.byref(self._sparse), size, *entries, 0, value_type)

    def gather(self) -> None:
        _call("cusparseGather", self._handle, self._dense, self._sparse)

    def scatter(self) -> None:
        _call("cusparseScatter", self._handle, self._sparse, self._dense)

    def __enter__(self) -> "SparseVector":
        return self

    def __exit__(self, *error: object) -> None:
        _call("cusparseDestroySpVec", self._sparse)
        _call("cusparseDestroyDnVec", self._dense)
