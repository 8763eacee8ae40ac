"""Every private cuDF call. Those of `cudf.pandas` are in `proxies`, which must load without cuDF."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import cudf
from cudf.core.column import ColumnBase, column_empty
from cudf.core.column_accessor import ColumnAccessor

__all__ = ["ColumnBase", "column_empty"]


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
    return ColumnBase.create(column, dtype)


def from_buffers_untyped(column: Any) -> ColumnBase:
    return ColumnBase.from_pylibcudf(column)


def buffers_of(column: ColumnBase) -> Any:
    """The pylibcudf column."""
    return column.plc_column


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
