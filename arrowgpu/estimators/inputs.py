"""Whatever holds an estimator's rows, weights or targets, in the forms that algorithms take.

Parts of the messages are scikit-learn's own words, which its checks of estimators look for.
"""

from math import prod
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.backends.placement import move_array
from arrowgpu.errors import Advice, InvalidTypeError, InvalidValueError, about, warn
from arrowgpu.estimators.samples import Samples
from arrowgpu.extensions.interchange.foreign_arrays import is_array, view_of
from arrowgpu.extensions.operands import column_of
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.extensions.sparse_row import SparseRow
from arrowgpu.extensions.tensor_row import TensorRow
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import vector_columns, vectors_in
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.frames.range_labels import label_columns
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.casting import widened
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors, densified
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_scipy import is_sparse_matrix


def read_samples(data: Any, name: str = "X", *, to_fit: bool = False) -> Samples:
    """A column or its cell, a frame, an array, a sparse matrix or a list of rows: in place if it can be."""
    if isinstance(data, Samples):
        return data
    data = unwrap(data)
    if isinstance(data, TensorRow | SparseRow):
        data = as_dense([data]) if isinstance(data, TensorRow) else as_sparse([data])
    if (rows := data if isinstance(data, Dense | Sparse) else column_of(data)) is not None:
        return _samples(rows, name, is_column=True)
    frame = try_adapt(data)
    if frame is None:
        with about(name):
            rows = _matrix(data)
        return _samples(rows, name, is_column=False)
    if frame.is_series and len(frame) and not frame.is_typed(0) and frame.numbers(0) is not None:
        with about(name):
            raise _not_rows((len(frame),))
    found = [0] if frame.is_series else vector_columns(frame)
    if len(found) > 1:
        names = [frame.names()[at] for at in found]
        raise InvalidValueError(f"{name}: expected one vector column and found {names}; pass one of them")
    if found:
        if to_fit:
            warn_of_other_columns(frame, found[0])
        return samples_in(frame, found[0])
    with about(name):
        rows, feature_names = _wide_frame(frame), _feature_names(frame)
    samples = _samples(rows, name, is_column=False)
    samples.feature_names = feature_names
    return samples


def warn_of_other_columns(frame: Adapter, at: int) -> None:
    """For a model that is fitted to the vector column at `at` of a whole frame."""
    if frame.is_series:
        return
    names = frame.names()
    labels = label_columns(frame.data.schema) if frame.library == "pyarrow" else []
    others = [name for name in names if name != names[at] and name not in labels]
    if others:
        own = f"X[{names[at]!r}]"
        warn(
            Advice(
                f"X: only {frame.describe(at)} is used, and {others!r:.300} left out. To use columns of "
                f"numbers too, fit ag.Flatten().fit_transform(X), or put ag.Flatten() before the model in a "
                f"pipeline; passing {own} silences this"
            )
        )


def samples_in(frame: Adapter, at: int) -> Samples:
    """The vector column at that position."""
    name = frame.describe(at)
    with about(name):
        rows = vectors_in(frame, at)
    return _samples(rows, name, is_column=True)


def read_weights(
    sample_weight: Any, count: int, signed: bool = False, *, is_part: bool = False
) -> np.ndarray | None:
    """A finite float64 weight for each row, on the host and for reading only.

    They may be negative if `signed`, and all zero if the rows are only part of a column.
    """
    if sample_weight is None:
        return None
    with about("sample_weight"):
        weights = read_numbers(sample_weight)
        weights = move_array(weights, "cpu") if weights.ndim else np.full(count, float(weights))
        if weights.shape != (count,):
            raise InvalidValueError(
                f"expected one weight for each of {count:,} rows and found shape {weights.shape}"
            )
        weights = weights.astype(np.float64, copy=False)
        faulty = ~np.isfinite(weights) if signed else ~((weights >= 0) & (weights < np.inf))
        if faulty.any():
            row = int(faulty.argmax())
            raise InvalidValueError(
                f"expected finite weights{'' if signed else ' of 0 or more'} and found {weights[row]} at "
                f"row {row}; a weight of 0 leaves a row out"
            )
        if count and not is_part and not weights.any():
            raise InvalidValueError("every weight is zero; give at least one row a positive weight")
    return weights


def read_numbers(data: Any) -> Array:
    """A series, a frame, a list or an array of real numbers, as a NumPy or CuPy array. Nulls are NaN."""
    data = unwrap(data)
    frame = try_adapt(data)
    if column_of(data) is not None or (frame is not None and (not frame.is_series or frame.vector_columns())):
        rows = read_samples(data, "the values").rows
        data = _with_nan(densified(rows))
    elif frame is not None:
        data = frame.numbers(0)
        if data is None:
            scalars = np.asarray(scalars_of(frame, 0), object)
            data = np.where(pd.isna(scalars), np.nan, scalars)
    if is_sparse_matrix(data):
        raise InvalidTypeError("expected dense numbers and found a sparse matrix; pass its .toarray()")
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data.astype(np.float64), np.nan)
    return widened(_real(view_of(data)[0] if is_array(data) else _as_floats(data)))


def _with_nan(rows: Dense) -> Array:
    if not rows.has_nulls:
        return rows.matrix
    values = widened(move_array(rows.matrix, "cpu")).astype(np.float64)
    values[~np.asarray(rows.valid)] = np.nan
    return values


def _samples(rows: Vectors, name: str, *, is_column: bool) -> Samples:
    if rows.dtype.kind == "c":
        with about(name):
            raise _complex(rows.dtype)
    borrowed = not rows.keeps_copies
    return Samples(rows.apart() if borrowed else rows, name, is_column, borrowed)


def _matrix(data: Any) -> Vectors:
    if is_sparse_matrix(data) or "sparse" in str(getattr(data, "layout", "")):
        if data.ndim == 1:
            raise _not_rows(data.shape)
        _require_width(data.shape)
        return as_sparse(data.astype(np.float32) if data.dtype == bool else data)
    if isinstance(data, list | tuple):
        if not data or isinstance(data[0], Number):
            raise _not_rows((len(data),))
        return as_dense(data)
    if np.ma.isMaskedArray(data) or not is_array(data):
        return as_dense(data)
    values = view_of(data)[0]
    if values.dtype == object and values.ndim == 1 and len(values) and not isinstance(values[0], Number):
        return as_dense(values)
    if values.ndim < 2:
        raise _not_rows(values.shape)
    _require_width(values.shape)
    return as_dense(_real(values))


def _wide_frame(frame: Adapter) -> Vectors:
    data = frame.data
    _require_width((len(frame), len(frame.names())))
    if frame.library == "pandas":
        if all(isinstance(dtype, pd.SparseDtype) for dtype in data.dtypes):
            return as_sparse(data)
        # A frame made from rows of mixed types holds objects.
        data = data.infer_objects()
    return as_dense(_flags_as_bytes(data, frame.library))


def _flags_as_bytes(data: Any, library: str) -> Any:
    """Dummy columns are booleans, and count as 0 and 1."""
    if library in ("pandas", "cudf"):
        kinds = ((name, getattr(dtype, "kind", "O")) for name, dtype in data.dtypes.items())
        flags = {name: "UInt8" if library == "pandas" else "uint8" for name, kind in kinds if kind == "b"}
        return data.astype(flags) if flags else data
    table = data.to_arrow() if library == "polars" else data
    fields = [field.with_type(pa.uint8()) if field.type == pa.bool_() else field for field in table.schema]
    return table.cast(pa.schema(fields))


def _feature_names(frame: Adapter) -> np.ndarray | None:
    names = frame.names()
    return np.array(names, object) if all(isinstance(name, str) for name in names) else None


def _real(values: Array) -> Array:
    if values.dtype.kind == "c":
        raise _complex(values.dtype)
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.kind in "USTMm":
        raise InvalidValueError(
            f"expected numbers and found values of type {values.dtype}; convert them first"
        )
    return _as_floats(values) if values.dtype.kind == "O" or values.dtype.itemsize > 8 else values


def _as_floats(data: Any) -> np.ndarray:
    try:
        values = np.asarray(data)
        return values if values.dtype.kind in "cUST" else values.astype(np.float64)
    except TypeError as error:
        raise InvalidTypeError(f"expected numbers: {error}") from None
    except (ValueError, OverflowError) as error:
        raise InvalidValueError(f"expected numbers: {error}") from None


def _require_width(shape: tuple[int, ...]) -> None:
    if not prod(shape[1:]):
        raise InvalidValueError(
            f"found 0 feature(s) (shape={tuple(shape)}) while a minimum of 1 is required; "
            "give each row at least one value"
        )


def _not_rows(shape: tuple[int, ...]) -> InvalidValueError:
    return InvalidValueError(
        f"expected rows of vectors and found numbers of shape {tuple(shape)}. Reshape your data with "
        "array[None] for one row, or array[:, None] for rows of one value"
    )


def _complex(dtype: np.dtype) -> InvalidValueError:
    return InvalidValueError(
        f"Complex data not supported: found {dtype}; store the real and imaginary parts as separate values"
    )
