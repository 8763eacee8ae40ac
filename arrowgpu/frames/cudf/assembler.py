"""Frames and series of cuDF from its own columns, which stay on the GPU."""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from typing import Any

import cudf
import numpy as np

from arrowgpu.frames.assemblers import Assembler, numbered, padded
from arrowgpu.frames.cudf import private
from arrowgpu.frames.cudf.adapter import CudfAdapter
from arrowgpu.vectors.dense import Dense


class CudfAssembler(Assembler):
    def spelled(self, name: Hashable) -> Hashable:
        return padded(name, private.name_levels(self.data))

    def labels(self, portable: bool) -> Any:
        index = self.data.index
        if index.nlevels == 1:
            return private.columns_of(index)[0]
        # cuDF has no tuples.
        levels = self.bare_frame(numbered(index.nlevels), private.columns_of(index))
        return private.column_of(levels.to_struct())

    def columns(self) -> list[Any]:
        return list(private.columns_of(self.data))

    def detached(self, column: Any) -> Any:
        return private.unlinked(column)

    def column_of(self, series: Any) -> Any:
        return private.column_of(series)

    def numbers(self, values: np.ndarray) -> Any:
        return private.column_of(CudfAdapter(self.data, is_series=False).series_of(Dense(values), None, None))

    def spread(self, column: Any, slots: np.ndarray) -> Any:
        if not len(column):
            return private.column_empty(len(slots), column.dtype)
        # To libcudf, -1 is the last row; it gives null for a position past the end.
        return column.take(self.numbers(np.where(slots < 0, len(column), slots)), nullify=True)

    def frame(self, names: Sequence[Hashable], columns: Sequence[Any]) -> Any:
        data, made = self.data, dict(zip(names, columns, strict=True))
        return private.frame_like(data, made, data.index, deepcopy(data.attrs))

    def bare_frame(self, names: Sequence[str], columns: Sequence[Any]) -> Any:
        return private.frame_of(dict(zip(names, columns, strict=True)), cudf.RangeIndex(len(self.data)))

    def series(self, name: Hashable, column: Any) -> Any:
        return private.series_of(column, name=name, index=self.data.index)
