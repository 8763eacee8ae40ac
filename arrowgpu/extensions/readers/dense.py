"""Telling what kind of thing holds the rows, and handing it to its reader."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions import row_errors
from arrowgpu.extensions.arrow.polars_columns import from_polars
from arrowgpu.extensions.arrow.spark import SPARK_FIELDS
from arrowgpu.extensions.arrow.tensor import dense_from_arrow
from arrowgpu.extensions.interchange.foreign_arrays import is_array, view_of
from arrowgpu.extensions.readers import wide_frames
from arrowgpu.extensions.readers.dense_objects import is_null, stack_rows
from arrowgpu.extensions.tensor_type import as_cell_shape, shape_text, value_type_from
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.casting import cast_rows
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of, copy_rows
from arrowgpu.vectors.value_types import as_value_type


def as_dense(
    data: Any,
    shape: Any = None,
    dtype: Any = None,
    *,
    field: pa.Field | None = None,
    fallback_shape: tuple[int, ...] | None = None,
    narrow_floats: bool = False,
) -> Dense:
    """The rows of anything that `tensor` takes, as stored: in place where possible, and then borrowed.

    A tensor column gives its own `Dense`. Python floats stay float64 unless `narrow_floats`.
    `field` is an Arrow column's, for its metadata. `fallback_shape` serves where no row tells the shape.
    """
    shape = None if shape is None else as_cell_shape(shape)
    dtype = None if dtype is None else value_type_from(dtype)
    rows = _Reader(shape, dtype, field, shape or fallback_shape, narrow_floats).read(data)
    if shape is not None and prod(shape) != rows.width:
        raise InvalidValueError(
            f"expected rows of {shape_text(shape)} values, found {shape_text(rows.cell_shape)}; "
            "give rows of that size, or another shape"
        )
    rows = rows if dtype is None else rows.astype(dtype)
    return rows if shape is None else rows.reshape(shape)


class _Reader:
    """Each method gives rows in the shape and type asked for if that costs nothing, else as they come."""

    def __init__(
        self,
        shape: tuple[int, ...] | None,
        dtype: np.dtype | None,
        field: pa.Field | None,
        fallback_shape: tuple[int, ...] | None,
        narrow_floats: bool,
    ) -> None:
        self.shape, self.dtype, self.field = shape, dtype, field
        self.fallback_shape, self.narrow_floats = fallback_shape, narrow_floats

    def read(self, data: Any) -> Dense:
        if isinstance(data, pd.Series | pd.Index):
            data = list(data) if isinstance(data, pd.MultiIndex) else data.array
        rows = getattr(data, "_vectors", data)
        if isinstance(rows, Dense):
            return rows
        if isinstance(data, pd.DataFrame):
            return wide_frames.from_pandas_frame(data, self.dtype)
        if isinstance(data, pd.arrays.ArrowExtensionArray):
            return self._arrow(data.__arrow_array__())
        if isinstance(data, pd.api.extensions.ExtensionArray):
            return self._array(np.asarray(data))
        if isinstance(data, pa.Table | pa.RecordBatch):
            return wide_frames.from_arrow_table(data, self.dtype)
        if isinstance(data, pa.Array | pa.ChunkedArray):
            return self._arrow(data)
        if isinstance(data, list | tuple):
            return self._sequence(list(data))
        return self._foreign(data)

    def _foreign(self, data: Any) -> Dense:
        library = type(data).__module__.partition(".")[0]
        if library == "cudf":
            if data.ndim == 2:
                return wide_frames.from_cudf_frame(data, self.dtype)
            data = data.to_pylibcudf()[0]
        elif library == "polars":
            return self.read(from_polars(data))
        if hasattr(data, "__arrow_c_device_array__"):
            from arrowgpu.extensions.arrow.c_device import import_device_array

            imported = import_device_array(data, self.fallback_shape)
            return imported if isinstance(imported, Dense) else self._arrow(*imported)
        if hasattr(data, "__arrow_c_array__"):
            schema, array = data.__arrow_c_array__()
            field = pa.Field._import_from_c_capsule(schema)
            return self._arrow(pa.Array._import_from_c_capsule(field.__arrow_c_schema__(), array), field)
        if hasattr(data, "__arrow_c_stream__"):
            return self._arrow(pa.chunked_array(data))
        if hasattr(data, "tocsr"):
            raise InvalidTypeError(
                f"expected dense rows, found a sparse {type(data).__name__}; use ag.sparse, or its .toarray()"
            )
        if is_array(data):
            return self._array(data)
        if isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping | set | frozenset):
            return self._sequence(list(data))
        raise InvalidTypeError(
            "expected an array, a sequence of rows, an Arrow array or a frame, "
            f"found data of type {type(data).__name__}"
        )

    def _arrow(self, array: pa.Array | pa.ChunkedArray, field: pa.Field | None = None) -> Dense:
        kind = array.type
        if pa.types.is_dictionary(kind):
            return self._arrow(array.cast(kind.value_type))
        if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
            if array.null_count == len(array):
                return self._sequence([None] * len(array))
            from arrowgpu.extensions.text.dense import parse_dense

            return parse_dense(array.cast(pa.large_string()), self.dtype or np.dtype("float32"))
        if pa.types.is_struct(kind) and kind.num_fields and all(pa.types.is_primitive(f.type) for f in kind):
            return self.read(pa.table({"": array}).flatten().rename_columns(kind.names))
        return dense_from_arrow(array, field or self.field, borrowed=True, fallback_shape=self.fallback_shape)

    def _sequence(self, rows: list[Any]) -> Dense:
        first = next((row for row in rows if not is_null(row)), None)
        kind = str if isinstance(first, str) else dict if isinstance(first, dict) else None
        if kind is None or (isinstance(first, dict) and set(first) != SPARK_FIELDS):
            return stack_rows(rows, self.dtype, self.narrow_floats, self.fallback_shape)
        for position, row in enumerate(rows):
            if not isinstance(row, kind) and not is_null(row):
                raise InvalidTypeError(
                    f"row {position} is a {type(row).__name__}, expected a {kind.__name__} "
                    "like the rows before it; give all rows in one form"
                )
        try:
            return self._arrow(pa.array([None if is_null(row) else row for row in rows]))
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise InvalidTypeError(
                f"the rows' fields must hold numbers or lists of them ({error}); correct or drop such rows"
            ) from None

    def _array(self, data: Any) -> Dense:
        values, read_only = view_of(data)
        if values.dtype.kind in "OUT" and values.ndim:
            return self._sequence(values.tolist())
        if values.ndim == 1 and isinstance(values, np.ndarray) and pd.isna(values).all():
            # pandas gives a column with no rows, or only missing ones, a float type.
            return self._sequence([None] * len(values))
        if values.ndim < 2:
            raise InvalidValueError(
                f"expected an array of shape (rows, ...), with two axes or more, found shape {values.shape}; "
                "use array[None] for one row, or array[:, None] for rows of one value"
            )
        if not prod(values.shape[1:]):
            raise row_errors.empty_cells()
        valid = _unmasked_rows(data) if np.ma.isMaskedArray(data) else None
        if values.dtype.kind == "b" and self.dtype is not None:
            values = values.astype(np.uint8)
        stored = as_value_type(values.dtype)
        if self.dtype is not None and self.dtype != stored:
            return Dense(self._reshaped(cast_rows(values, self.dtype, valid)), valid)
        if values.flags.c_contiguous and values.dtype == stored and not address_of(values) % stored.itemsize:
            # A view of our own: the caller may reshape theirs in place.
            return Dense(self._reshaped(values.view()), valid, borrowed=True, frozen=read_only)
        return Dense(self._reshaped(copy_rows(values)), valid)

    def _reshaped(self, values: Array) -> Array:
        fits = self.shape is not None and prod(self.shape) == prod(values.shape[1:])
        return values.reshape(len(values), *self.shape) if fits and self.shape else values


def _unmasked_rows(data: np.ma.MaskedArray) -> np.ndarray | None:
    masked = np.ma.getmaskarray(data).reshape(len(data), prod(data.shape[1:]))
    valid = ~np.asarray(masked.all(axis=1))
    if (faulty := valid & masked.any(axis=1)).any():
        raise row_errors.null_inside(int(faulty.argmax()))
    return None if valid.all() else valid
