"""An ordinary column of any library on the host, with its values and its nulls exact."""

from typing import Any, cast

import numpy as np
import pyarrow as pa

from arrowgpu.extensions.arrow.polars_columns import from_polars
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.cudf.real_pandas import pd

_UNVIEWED = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def scalars_of(frame: Adapter, at: int) -> Any:
    """A NumPy or a pandas array. Floats are NaN where null."""
    data = frame.data
    if frame.library == "polars" and (cells := cast(Any, frame).objects(at)) is not None:
        return cells
    if frame.library == "pandas":
        values = cast(Any, frame).array(at)
        # pandas cannot hash numbers of the other byte order.
        is_swapped = isinstance(values, np.ndarray) and not values.dtype.isnative
        return values.astype(values.dtype.newbyteorder()) if is_swapped else values
    if frame.library == "pyarrow":
        column = data if frame.is_series else data.column(at)
    else:
        if not frame.is_series:
            data = data.to_series(at) if frame.library == "polars" else data.iloc[:, at]
        column = from_polars(data) if frame.library == "polars" else data.to_arrow()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        return column.to_numpy(zero_copy_only=False)
    if pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type):
        column = column.cast(_UNVIEWED[column.type])
    return pd.arrays.ArrowExtensionArray(column)
