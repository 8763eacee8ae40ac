"""Tensor columns in pandas: the dtype and the array."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pandas.api.extensions import no_default, register_extension_dtype

from arrowgpu.backends import placement
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import ArrowGpuError
from arrowgpu.extensions import tensor_export
from arrowgpu.extensions.arrow.tensor import PARQUET_KEEPS_NULL_TENSORS, dense_to_arrow, dense_to_lists
from arrowgpu.extensions.interchange import dlpack
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.tensor_row import TensorRow, canonical
from arrowgpu.extensions.tensor_type import (
    TensorType,
    as_cell_shape,
    shape_text,
    tensor_type,
    value_type_from,
)
from arrowgpu.extensions.vector_array import VectorArray, VectorDtype
from arrowgpu.ops import gathering
from arrowgpu.vectors.arrays import Array, on_device_of, to_host
from arrowgpu.vectors.casting import widened
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.value_types import type_holding

_NAME = re.compile(r"tensor\[(\w+), ?(\d+(?:x\d+)*)\]")
_COMPARED_TOGETHER = 1 << 24
_FEW_ROWS = 128


@register_extension_dtype
class TensorDtype(VectorDtype):
    """``tensor[float32, 384]`` or ``tensor[uint8, 28x28]``. Where the rows live is no part of it."""

    type = TensorRow
    # Not `shape`: NumPy and pandas take whatever has one for an array.
    _metadata = ("value_type", "cell_shape")

    def __init__(self, value_type: Any, cell_shape: Any) -> None:
        self.value_type = value_type_from(value_type)
        self.cell_shape = as_cell_shape(cell_shape)

    @property
    def name(self) -> str:
        return f"tensor[{self.value_type.name}, {shape_text(self.cell_shape)}]"

    @classmethod
    def construct_array_type(cls) -> Any:
        return TensorArray

    @classmethod
    def _parse(cls, name: str) -> Self | None:
        match = _NAME.fullmatch(name)
        try:
            return cls(match[1], [int(axis) for axis in match[2].split("x")]) if match else None
        except ArrowGpuError:
            return None

    def _get_common_dtype(self, dtypes: list[Any]) -> Self | None:
        if not all(
            isinstance(dtype, TensorDtype) and dtype.cell_shape == self.cell_shape for dtype in dtypes
        ):
            return None
        return type(self)(type_holding(dtype.value_type for dtype in dtypes), self.cell_shape)


TensorType.pandas_dtype = TensorDtype
_dtype_of = lru_cache(maxsize=256)(TensorDtype)


class TensorArray(VectorArray):
    """A pandas column of rows of one shape and value type, on the host or a GPU. `ag.tensor` makes one."""

    _vectors: Dense
    _dtype: TensorDtype | None = None
    _interface_loan: Array | None = None

    @property
    def dtype(self) -> TensorDtype:
        if self._dtype is None:
            self._dtype = _dtype_of(self._vectors.dtype, self._vectors.cell_shape)
        return self._dtype

    def stacked(self, na_value: Any = no_default) -> np.ndarray:
        """The rows as one NumPy array: a read-only view of a host column, else a copy.

        Null rows need `na_value`, a number or a row.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.tensor([[3, 4], None]).stacked(na_value=0)
        array([[3, 4],
               [0, 0]])
        """
        return tensor_export.to_numpy(self._vectors, na_value)

    def to_cupy(self, copy: bool = True, *, na_value: Any = no_default) -> Array:
        """The rows as one CuPy array. Null rows need `na_value`.

        With `copy=False` a device column lends its memory, and caches nothing until the loan is dropped.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.tensor([[3, 4]]).to_cupy().shape  # doctest: +GPU
        (1, 2)
        """
        return tensor_export.to_cupy(self._vectors, copy, na_value)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        return tensor_export.to_dlpack(self._vectors, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.device)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """This protocol never says when its consumer is done, so the loan lasts as long as this array."""
        if self.device == "cpu":
            raise AttributeError(
                "a host column has no __cuda_array_interface__; move it with .gpuvec.to_gpu()"
            )
        self._interface_loan = self.to_cupy(copy=False)
        with on_device_of(self._interface_loan):
            return self._interface_loan.__cuda_array_interface__

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        # `to_parquet` comes through here, and pandas' metadata brings the dtype back.
        if type is None and self._vectors.has_nulls and not PARQUET_KEEPS_NULL_TENSORS:
            return dense_to_lists(self._vectors)
        return self._to_arrow(type)

    def __arrow_c_schema__(self) -> Any:
        return tensor_type(self._vectors.dtype, self._vectors.cell_shape).__arrow_c_schema__()

    def __arrow_c_device_array__(self, requested_schema: Any = None, **options: Any) -> tuple[Any, Any]:
        """A device column goes out in place as (nested) lists, the one vector layout that cuDF takes."""
        if unknown := [name for name, value in options.items() if value is not None]:
            raise NotImplementedError(f"Received unsupported keyword argument(s): {unknown}")
        if self.device == "cpu":
            return dense_to_arrow(self._vectors).__arrow_c_device_array__(requested_schema)
        from arrowgpu.extensions.arrow.c_device import export_device_array

        return export_device_array(self._vectors)

    def _to_arrow(self, arrow_type: pa.DataType | None) -> pa.Array:
        if arrow_type is None or arrow_type == tensor_type(self._vectors.dtype, self._vectors.cell_shape):
            return dense_to_arrow(self._vectors)
        return tensor_export.to_arrow_type(self._vectors, arrow_type)

    @classmethod
    def _read(cls, rows: Any, dtype: TensorDtype | None) -> Dense:
        if dtype is None:
            return as_dense(rows, narrow_floats=True)
        return as_dense(rows, dtype.cell_shape, dtype.value_type)

    def _read_for_comparison(self, rows: Any) -> Dense:
        """Rounded as this column's own values were, so that a row equals what it was made from."""
        other = as_dense(rows, fallback_shape=self._vectors.cell_shape)
        with suppress(ArrowGpuError):
            return other.astype(self._vectors.dtype)
        return other

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None, axis: int = 0) -> Self:
        # Every search ends by taking a few rows, for which Python's min and max are faster than NumPy's.
        if type(indices) is np.ndarray and indices.dtype == np.int64 and indices.ndim == 1:
            few = indices.tolist() if len(indices) <= _FEW_ROWS and self.device != "cpu" else None
            if few and min(few) >= 0 and max(few) < len(self):
                return type(self)(self._gathered(indices, has_gaps=False))
        return super().take(indices, allow_fill=allow_fill, fill_value=fill_value, axis=axis)

    def _taken(self, positions: np.ndarray) -> Dense:
        if self.device == "cpu":
            return self._vectors.take(positions)
        return self._gathered(positions, has_gaps=bool(positions.min(initial=0) < 0))

    def _gathered(self, positions: np.ndarray, has_gaps: bool) -> Dense:
        with backend_for(self.device).activate():
            return gathering.take(self._vectors, positions, has_gaps)

    def _row(self, on_host: Dense, position: int) -> TensorRow:
        return TensorRow(on_host.values[position])

    def _is_one_row(self, value: Any) -> bool:
        if isinstance(value, TensorRow | str):
            return True
        axes = 0
        while isinstance(value, list | tuple) and len(value):
            axes, value = axes + 1, value[0]
        if (
            value is None
            or isinstance(value, str)
            or getattr(getattr(value, "dtype", None), "kind", "") == "O"
        ):
            return False
        numbers = hasattr(value, "shape") or (isinstance(value, int | float | complex) and value == value)
        return numbers and axes + len(getattr(value, "shape", ())) == len(self._vectors.cell_shape)

    def _keys(self) -> np.ndarray:
        matrix = np.ascontiguousarray(canonical(placement.move(self._vectors, "cpu").matrix))
        keys = matrix.view(f"V{matrix.shape[1] * matrix.itemsize}").ravel().astype(object)
        keys[self.isna()] = None
        return keys

    def _equal_rows(self, other: Self) -> np.ndarray:
        equal = np.zeros(len(self), bool)
        if other._vectors.cell_shape != self._vectors.cell_shape:
            return equal
        ours, theirs = self._vectors, placement.move(other._vectors, self.device)
        step = max(1, _COMPARED_TOGETHER // ours.width)
        with on_device_of(ours.values):
            for start in range(0, len(self), step):
                part = slice(start, start + step)
                right = theirs if len(theirs) == 1 else theirs[part]
                equal[part] = to_host((widened(ours[part].matrix) == widened(right.matrix)).all(axis=1))
        return equal

    def _values_for_argsort(self) -> np.ndarray:
        matrix = canonical(placement.move(self._vectors, "cpu").matrix)
        return np.unique(matrix, axis=0, return_inverse=True)[1].ravel()

    def _values_for_json(self) -> np.ndarray:
        rows = (None if row is None else row.tolist() for row in self._as_objects(None))
        return np.fromiter(rows, object, len(self))
