"""New series and columns in the library of the caller's frame."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.backends import placement
from arrowgpu.errors import InvalidTypeError
from arrowgpu.extensions.arrow.polars_columns import to_polars
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.libraries import adapt
from arrowgpu.vectors.kinds import Vectors


def series_like(source: Adapter, rows: Vectors, name: Hashable, *, aligned: bool = True) -> Any:
    """A series of vectors, or of numbers if the cells have no axes. `aligned` keeps the source's index."""
    labels = source.labels() if aligned else None
    if source.library == "cudf":
        return _cudf_series(source, rows, name, labels)
    if source.library == "pandas":
        return _pandas_series(source, rows, name, labels)
    array = arrow_columns.write(rows) if rows.cell_shape else _arrow_numbers(source, rows)
    if source.library == "polars":
        return to_polars(name, array)
    return array if isinstance(source.data, pa.Array | pa.RecordBatch) else pa.chunked_array([array])


def with_column(frame: Any, name: Hashable, rows: Vectors) -> Any:
    """`frame`, which is of our own making, with one more column, and with its rows numbered afresh."""
    source = adapt(frame)
    column = series_like(source, rows, name, aligned=False)
    if source.library == "pyarrow":
        return frame.append_column(name, column)
    if source.library == "polars":
        return frame.with_columns(column)
    frame = frame.reset_index(drop=True)
    frame[name] = column
    return frame


def _pandas_series(source: Adapter, rows: Vectors, name: Hashable, labels: Any) -> Any:
    if rows.cell_shape:
        array = as_array(rows)
    else:
        array = placement.move_array(rows.values, "cpu")
        if rows.valid is not None and array.dtype.kind in "iu":
            array = pd.arrays.IntegerArray(array, ~rows.valid)
        elif rows.valid is not None:
            array[~rows.valid] = np.nan
    data = source.data
    make = data._constructor if source.is_series else data._constructor_sliced
    return make(array, index=labels, name=name, copy=False).__finalize__(data)


def _arrow_numbers(source: Adapter, rows: Vectors) -> pa.Array:
    _refuse_complex(source, rows)
    return pa.array(
        placement.move_array(rows.values, "cpu"), mask=None if rows.valid is None else ~rows.valid
    )


def _cudf_series(source: Any, rows: Vectors, name: Hashable, labels: Any) -> Any:
    if not rows.cell_shape:
        _refuse_complex(source, rows)
    return source.series_of(rows, name, labels)


def _refuse_complex(source: Adapter, rows: Vectors) -> None:
    if rows.dtype.kind == "c":
        raise InvalidTypeError(
            f"the result is a complex number for each row, which {source.library} cannot hold; "
            "pass out=, or take real() and imag() in eval"
        )
