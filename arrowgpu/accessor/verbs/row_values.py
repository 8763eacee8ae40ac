"""An argument that gives a label or a number for each row: a column's name, a series, an array or a list."""

from typing import Any

from pandas.api.types import is_hashable, is_list_like

from arrowgpu.accessor.arguments.operands import series_beside
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.interchange.foreign_arrays import view_of
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.scalars import scalars_of


def row_values(frame: Adapter, given: Any, argument: str, for_vectors: str) -> tuple[pd.Series, Any]:
    """The values on the host, and their column's name or None. `for_vectors` is the way out for those."""
    with about(argument):
        source, at = series_beside(frame, given), 0
    if source is None and is_hashable(given) and (not is_list_like(given) or given in frame.names()):
        source, at = frame, column_named(frame, given, argument)
    name = None if source is None else source.names()[at]
    with about(argument):
        if source is not None:
            given = None if at in source.vector_columns() else scalars_of(source, at)
        elif hasattr(given, "__dlpack__"):
            given = move_array(view_of(given)[0], "cpu")
        is_flat = is_list_like(given, allow_sets=False) and getattr(given, "ndim", 1) == 1
        values = _as_series(given) if is_flat else None
        if values is None or not all(map(is_hashable, values if values.dtype == object else values.iloc[:1])):
            raise InvalidTypeError(f"expected one number or category for each row; {for_vectors}")
        if len(values) != len(frame):
            raise InvalidValueError(
                f"expected a value for each of {len(frame):,} rows and found {len(values):,}"
            )
    return values, name


def _as_series(values: Any) -> pd.Series:
    try:
        return pd.Series(values)
    except (OverflowError, UnicodeError):
        # No type of pandas' holds them.
        return pd.Series(list(values), dtype=object)
