"""Frames and series of cuDF from its own columns, which stay on the GPU."""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from typing import Any

import cudf
import numpy as np
from cudf.core.column import column_empty
from cudf.core.column_accessor import ColumnAccessor

from arrowgpu.frames.assemblers import Assembler, numbered, padded
from arrowgpu.frames.cudf.adapter import CudfAdapter
from arrowgpu.vectors.dense import Dense


class CudfAssembler(Assembler):
    def spelled(self, name: Hashable) -> Hashable:
        table = self.data._data
        return padded(name, table.nlevels if table.multiindex else 1)

    def labels(self, portable: bool) -> Any:
        index = self.data.index
        if index.nlevels == 1:
            return index._columns[0]
        # cuDF has no tuples.
        return self.bare_frame(numbered(index.nlevels), index._columns).to_struct()._column

    def columns(self) -> list[Any]:
        return list(self.data._columns)

    def numbers(self, values: np.ndarray) -> Any:
        return CudfAdapter(self.data, is_series=False).series_of(Dense(values), None, None)._column

    def spread(self, column: Any, slots: np.ndarray) -> Any:
        if not len(column):
            return column_empty(len(slots), column.dtype)
        # To libcudf, -1 is the last row; it gives null for a position past the end.
        return column.take(self.numbers(np.where(slots < 0, len(column), slots)), nullify=True)

    def frame(self, names: Sequence[Hashable], columns: Sequence[Any]) -> Any:
        data, table = self.data, self.data._data
        made = dict(zip(names, columns, strict=True))
        accessor = ColumnAccessor(made, multiindex=table.multiindex, level_names=table.level_names)
        return cudf.DataFrame._from_data(accessor, index=data.index, attrs=deepcopy(data.attrs))

    def bare_frame(self, names: Sequence[str], columns: Sequence[Any]) -> Any:
        accessor = ColumnAccessor(dict(zip(names, columns, strict=True)))
        return cudf.DataFrame._from_data(accessor, index=cudf.RangeIndex(len(self.data)))

    def series(self, name: Hashable, column: Any) -> Any:
        return cudf.Series._from_column(column, name=name, index=self.data.index)
