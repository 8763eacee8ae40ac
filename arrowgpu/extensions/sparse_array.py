"""Sparse vector columns in pandas: the dtype and the array."""

import re
from functools import lru_cache
from numbers import Number
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import register_extension_dtype

from arrowgpu.errors import ArrowGpuError, InvalidTypeError
from arrowgpu.extensions.arrow.sparse import sparse_to_arrow
from arrowgpu.extensions.raw_csr import check_dim
from arrowgpu.extensions.readers.dense_objects import is_null
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.extensions.readers.sparse_objects import is_sparse_row
from arrowgpu.extensions.sparse_row import SparseRow
from arrowgpu.extensions.sparse_type import SparseVectorType
from arrowgpu.extensions.tensor_type import value_type_from
from arrowgpu.extensions.vector_array import VectorArray, VectorDtype
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.value_types import type_holding

_NAME = re.compile(r"sparse_vector\[(\w+), ?(\d+)\]")


@register_extension_dtype
class SparseVectorDtype(VectorDtype):
    """``sparse_vector[float32, 50000]``. Neither the device nor the width of the indices is part of it."""

    type = SparseRow
    _metadata = ("value_type", "dim")

    def __init__(self, value_type: Any, dim: int) -> None:
        self.value_type = value_type_from(value_type)
        self.dim = check_dim(dim)

    @property
    def name(self) -> str:
        return f"sparse_vector[{self.value_type.name}, {self.dim}]"

    @classmethod
    def construct_array_type(cls) -> Any:
        return SparseVectorArray

    @classmethod
    def _parse(cls, name: str) -> Self | None:
        match = _NAME.fullmatch(name)
        try:
            return cls(match[1], int(match[2])) if match else None
        except ArrowGpuError:
            return None

    def _get_common_dtype(self, dtypes: list[Any]) -> Self | None:
        if not all(isinstance(dtype, SparseVectorDtype) and dtype.dim == self.dim for dtype in dtypes):
            return None
        return type(self)(type_holding(dtype.value_type for dtype in dtypes), self.dim)


SparseVectorType.pandas_dtype = SparseVectorDtype
_dtype_of = lru_cache(maxsize=256)(SparseVectorDtype)


class SparseVectorArray(VectorArray):
    """A pandas column of sparse rows, on the host or a GPU. `ag.sparse` makes one."""

    _vectors: Sparse

    @property
    def dtype(self) -> SparseVectorDtype:
        return _dtype_of(self._vectors.dtype, self._vectors.dim)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return self._to_arrow(type)

    def __arrow_c_schema__(self) -> Any:
        return SparseVectorType(self._vectors.dtype, self._vectors.dim).__arrow_c_schema__()

    def _to_arrow(self, arrow_type: pa.DataType | None) -> pa.Array:
        if arrow_type is None:
            return sparse_to_arrow(self._vectors)
        if isinstance(arrow_type, SparseVectorType):
            own = sparse_to_arrow(as_sparse(self._vectors, arrow_type.dim, dtype=arrow_type.value_dtype))
            return pa.ExtensionArray.from_storage(arrow_type, own.storage.cast(arrow_type.storage_type))
        try:
            return sparse_to_arrow(self._vectors).storage.cast(arrow_type)
        except pa.ArrowException:
            raise InvalidTypeError(
                f"a {self.dtype} column cannot become Arrow's {arrow_type}; "
                "use ag.sparse_type, or its storage type"
            ) from None

    @classmethod
    def _read(cls, rows: Any, dtype: SparseVectorDtype | None) -> Sparse:
        return as_sparse(rows) if dtype is None else as_sparse(rows, dtype.dim, dtype=dtype.value_type)

    def _row(self, on_host: Sparse, position: int) -> SparseRow:
        return SparseRow(*on_host.host_row(position), on_host.dim)

    def _is_one_row(self, value: Any) -> bool:
        if isinstance(value, dict) and not {"values", "entries"} & set(value):
            return all(isinstance(number, Number) for number in value.values())
        if isinstance(value, str) or is_sparse_row(value):
            return True
        if isinstance(value, list | tuple):
            return len(value) > 0 and isinstance(value[0], Number) and not is_null(value[0])
        return (
            len(getattr(value, "shape", ())) == 1
            and getattr(getattr(value, "dtype", None), "kind", "O") != "O"
        )

    def _keys(self) -> np.ndarray:
        return np.fromiter((None if row is pd.NA else row._key() for row in self), object, len(self))

    def _equal_rows(self, other: Self) -> np.ndarray:
        # A row equals itself even if it holds NaN, as a key must.
        rows = self._as_objects(None)
        holds_nan = np.array([row is not None and np.isnan(row.values).any() for row in rows], bool)
        return (rows == other._as_objects(None)) & ~holds_nan

    def _values_for_argsort(self) -> np.ndarray:
        keys = [() if row is pd.NA else row._sort_key() for row in self]
        rank_of = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        return np.array([rank_of[key] for key in keys], np.int64)

    def _values_for_json(self) -> np.ndarray:
        rows = (None if row is None else row.to_dict() for row in self._as_objects(None))
        return np.fromiter(rows, object, len(self))
