"""Taking a frame apart into its library's own columns, and making frames and series of such columns."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from arrowgpu.frames import arrow_columns
from arrowgpu.frames.arrow_adapter import ArrowAdapter
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.pandas import private as pandas_private
from arrowgpu.frames.pandas.adapter import is_plain, plain_frame


class Assembler(ABC):
    """What it makes has the index and the metadata of the frame `data`."""

    repeats_names: ClassVar[bool] = False

    def __init__(self, data: Any) -> None:
        self.data = data

    def spelled(self, name: Hashable) -> Hashable:
        """What a column of any library's frame would be called in this one."""
        return str(name)

    def labels(self, portable: bool) -> Any:
        """The index as one column, or None if there is none. Other libraries can take a `portable` one."""
        return None

    def frame_in_order(self, names: Sequence[Hashable], columns: Sequence[Any], order: Sequence[int]) -> Any:
        """As `frame`, with the columns then put in `order`."""
        return self.frame([names[at] for at in order], [columns[at] for at in order])

    def detached(self, column: Any) -> Any:
        """One of `columns` for another frame, whose writes must not reach this one."""
        return column

    @abstractmethod
    def columns(self) -> list[Any]: ...

    @abstractmethod
    def column_of(self, series: Any) -> Any: ...

    @abstractmethod
    def numbers(self, values: np.ndarray) -> Any:
        """A column of host int64 or float64 values."""

    @abstractmethod
    def spread(self, column: Any, slots: np.ndarray) -> Any:
        """The values at `slots`, with null for -1. Integers and booleans stay what they are."""

    @abstractmethod
    def frame(self, names: Sequence[Hashable], columns: Sequence[Any]) -> Any:
        """A frame whose first columns stand for those of `data`. It may take over their memory."""

    @abstractmethod
    def bare_frame(self, names: Sequence[str], columns: Sequence[Any]) -> Any:
        """A frame with no labels or metadata, which every library can take."""

    @abstractmethod
    def series(self, name: Hashable, column: Any) -> Any: ...


def padded(name: Hashable, levels: int) -> Hashable:
    """A name among columns that have several levels, as pandas and cuDF complete it."""
    if levels == 1:
        return name
    parts = name if isinstance(name, tuple) else (name,)
    return parts + ("",) * (levels - len(parts))


def numbered(count: int) -> list[str]:
    return list(map(str, range(count)))


class PandasAssembler(Assembler):
    repeats_names = True

    def spelled(self, name: Hashable) -> Hashable:
        return padded(name, self.data.columns.nlevels)

    def labels(self, portable: bool) -> Any:
        index = self.data.index
        if index.nlevels == 1 or not portable:
            return pandas_private.array_of(index.to_flat_index()).copy()
        fields = numbered(index.nlevels)
        return np.fromiter((dict(zip(fields, label, strict=True)) for label in index), object, len(index))

    def columns(self) -> list[Any]:
        return pandas_private.arrays_of(self.data)

    def detached(self, column: Any) -> Any:
        return column.copy()

    def column_of(self, series: Any) -> Any:
        return pandas_private.array_of(series)

    def numbers(self, values: np.ndarray) -> Any:
        return values

    def spread(self, column: Any, slots: np.ndarray) -> Any:
        if not isinstance(column, np.ndarray):
            return column.take(slots, allow_fill=True)
        missing = slots < 0
        values = np.zeros(len(slots), column.dtype)
        values[~missing] = column[slots[~missing]]
        if column.dtype.kind in "iub":
            make = pd.arrays.BooleanArray if column.dtype.kind == "b" else pd.arrays.IntegerArray
            return make(values, missing)
        values[missing] = None if column.dtype == object else np.nan
        return values

    def frame(self, names: Sequence[Hashable], columns: Sequence[Any]) -> Any:
        data = self.data
        if is_plain(data, len(columns)) and all(type(name) is str for name in names):
            return plain_frame(tuple(names), columns, data.index.view())
        levels = data.columns.nlevels
        if levels > 1 and all(isinstance(name, tuple) and len(name) == levels for name in names):
            header = pd.MultiIndex.from_tuples(names, names=data.columns.names)
        else:
            header = pd.Index(names, name=data.columns.name, tupleize_cols=False)
        return self._of(columns, header, data.index).__finalize__(data)

    def bare_frame(self, names: Sequence[str], columns: Sequence[Any]) -> Any:
        return self._of(columns, pd.Index(names), pd.RangeIndex(len(self.data)))

    def series(self, name: Hashable, column: Any) -> Any:
        data = self.data
        made = data._constructor_sliced(column, index=data.index, dtype=column.dtype, name=name, copy=False)
        return made.__finalize__(data)

    def _of(self, columns: Sequence[Any], header: pd.Index, index: pd.Index) -> Any:
        # The checks would infer a new type for each column of objects.
        return pandas_private.frame_like(self.data, columns, header, index, verify=False)


class ArrowAssembler(Assembler):
    """A column is a field and its values, because the field's metadata may say what the vectors are."""

    repeats_names = True

    def columns(self) -> list[Any]:
        return list(zip(self.data.schema, self.data.columns, strict=True))

    def numbers(self, values: np.ndarray) -> Any:
        return self.column_of(pa.array(values))

    def column_of(self, series: Any) -> Any:
        return pa.field("", series.type), series

    def spread(self, column: Any, slots: np.ndarray) -> Any:
        field, values = column
        try:
            taken = values.take(pa.array(slots, mask=slots < 0))
        except pa.ArrowNotImplementedError:
            # The adapter can take string views, for which Arrow has no kernel.
            table = pa.concat_tables(pa.table([part], [""]) for part in (values, pa.nulls(1, values.type)))
            wanted = np.where(slots < 0, len(values), slots)
            taken = ArrowAdapter(table, is_series=False).take(wanted, [0], {}).column(0)
        return field.with_nullable(True), taken

    def frame(self, names: Sequence[Hashable], columns: Sequence[Any]) -> Any:
        schema = self.data.schema
        renamed = [old for old, new in zip(schema.names, names, strict=False) if old != new]
        return self._of(names, columns, arrow_columns.without_range_index(schema, renamed))

    def frame_in_order(self, names: Sequence[Hashable], columns: Sequence[Any], order: Sequence[int]) -> Any:
        return self.frame(names, columns).select(list(order))

    def bare_frame(self, names: Sequence[str], columns: Sequence[Any]) -> Any:
        return self._of(names, columns, None)

    def series(self, name: Hashable, column: Any) -> Any:
        return self._of([""], [column], None).column(0)

    def _of(self, names: Sequence[Hashable], columns: Sequence[Any], metadata: Any) -> Any:
        fields = [field.with_name(name) for name, (field, _) in zip(names, columns, strict=True)]
        arrays = [values for _, values in columns]
        if isinstance(self.data, pa.RecordBatch):
            arrays = [array if isinstance(array, pa.Array) else array.combine_chunks() for array in arrays]
        return type(self.data).from_arrays(arrays, schema=pa.schema(fields, metadata))


class PolarsAssembler(Assembler):
    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._polars = import_module("polars")

    def columns(self) -> list[Any]:
        return self.data.get_columns()

    def column_of(self, series: Any) -> Any:
        return series

    def numbers(self, values: np.ndarray) -> Any:
        return self._polars.Series(values)

    def spread(self, column: Any, slots: np.ndarray) -> Any:
        if not len(column):
            return column.clear(len(slots))
        return column.gather(self._polars.Series(pa.array(slots, mask=slots < 0)))

    def frame(self, names: Sequence[Hashable], columns: Sequence[Any]) -> Any:
        return self._polars.DataFrame(list(map(self.series, names, columns)))

    def bare_frame(self, names: Sequence[str], columns: Sequence[Any]) -> Any:
        return self.frame(names, columns)

    def series(self, name: Hashable, column: Any) -> Any:
        return column.alias(name)
