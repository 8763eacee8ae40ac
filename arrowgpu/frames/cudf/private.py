"""Every private cuDF call, and all that differs between its releases.

Those of `cudf.pandas` are in `proxies`, which must load without cuDF.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import cudf
import pyarrow as pa
import pylibcudf as plc
from cudf.core.column import ColumnBase, column_empty
from cudf.core.column_accessor import ColumnAccessor

__all__ = ["ColumnBase", "column_empty"]

# Before 26.4, a column is made first and typed afterwards.
_TYPES_AFTERWARDS = not hasattr(ColumnBase, "create")
_NEEDED = {
    ColumnBase: ["from_pylibcudf", "plc_column", "_with_type_metadata" if _TYPES_AFTERWARDS else "create"],
    ColumnAccessor: ["_from_columns_like_self", "_pad_key", "level_names", "nlevels"],
    cudf.DataFrame: ["_column_names", "_columns", "_from_data", "attrs"],
    cudf.Series: ["_column", "_from_column", "_from_data", "to_pylibcudf"],
    cudf.Index: ["_columns", "_from_column"],
    plc.Column: ["from_arrow", "with_mask"],
    plc.Scalar: ["from_py"],
}


def _check_interfaces() -> None:
    """So that another release is refused when the adapter loads, not half-way through a verb."""
    for owner, names in _NEEDED.items():
        for name in names:
            if not hasattr(owner, name) and name not in getattr(owner, "__annotations__", ()):
                raise ImportError(f"it has no {owner.__name__}.{name}")


_check_interfaces()


def columns_of(data: Any) -> Sequence[ColumnBase]:
    """Of a frame, a series or an index."""
    return data._columns


def column_of(series: Any) -> ColumnBase:
    return series._column


def names_of(data: Any) -> Sequence[Hashable]:
    return data._column_names


def name_levels(data: Any) -> int:
    table = data._data
    return table.nlevels if table.multiindex else 1


def padded_name(data: Any, name: Hashable) -> Hashable:
    return data._data._pad_key(name)


def from_buffers(column: Any, dtype: Any) -> ColumnBase:
    """Over a pylibcudf column."""
    if _TYPES_AFTERWARDS:
        return ColumnBase.from_pylibcudf(column)._with_type_metadata(dtype)
    return ColumnBase.create(column, dtype)


def from_buffers_untyped(column: Any) -> ColumnBase:
    return ColumnBase.from_pylibcudf(column)


def buffers_of(column: ColumnBase) -> Any:
    """The pylibcudf column."""
    return column.plc_column


def unlinked(column: ColumnBase) -> ColumnBase:
    """A column that can be written to without changing `column`. It shares what memory it safely can."""
    # Only columns without children are written in place.
    return column.copy(deep=not _copies_on_write() and not buffers_of(column).num_children())


def _copies_on_write() -> bool:
    try:
        return bool(cudf.get_option("copy_on_write"))
    except KeyError:
        # From 26.8, it always does.
        return True


def to_arrow(data: Any) -> Any:
    """Of a frame or a series. 26.2 drops the type of a text column that has no value."""
    made = data.to_arrow()
    is_text = [buffers_of(column).type().id() == plc.TypeId.STRING for column in columns_of(data)]
    if not isinstance(made, pa.Table):
        return made.cast(pa.string()) if is_text[0] and made.type == pa.null() else made
    for at, field in enumerate(list(made.schema)[: len(is_text)]):
        if is_text[at] and field.type == pa.null():
            made = made.set_column(at, field.with_type(pa.string()), made.column(at).cast(pa.string()))
    return made


def series_of(column: ColumnBase, **options: Any) -> cudf.Series:
    return cudf.Series._from_column(column, **options)


def index_of(column: ColumnBase, name: Hashable) -> Any:
    return cudf.Index._from_column(column, name=name)


def frame_of(columns: Mapping[Any, ColumnBase], index: Any) -> cudf.DataFrame:
    return cudf.DataFrame._from_data(ColumnAccessor(columns), index=index)


def frame_like(data: Any, columns: Mapping[Any, ColumnBase], index: Any, attrs: Any, **options: Any) -> Any:
    """A frame whose names have the levels of `data`'s."""
    table = data._data
    accessor = ColumnAccessor(columns, multiindex=table.multiindex, level_names=table.level_names, **options)
    return cudf.DataFrame._from_data(accessor, index=index, attrs=attrs)


def with_columns(data: Any, columns: Sequence[ColumnBase], attrs: Any) -> Any:
    """A frame or a series with the names and the index of `data`."""
    table = data._data._from_columns_like_self(columns, verify=False)
    return type(data)._from_data(table, index=data.index, attrs=attrs)
