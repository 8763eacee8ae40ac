"""cuDF frames and series. Hot paths go beneath cuDF's Python layer, whose calls cost as much as a search."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import cudf
import cupy
import numpy as np
from cudf.core.column import ColumnBase
from cudf.core.column_accessor import ColumnAccessor

from arrowgpu.backends.cuda.runtime.memory import allocating_on
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import InvalidTypeError, about
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.frames.adapter import COMPARISONS, Adapter, Shape, as_array
from arrowgpu.frames.arrow_columns import holds_vectors
from arrowgpu.frames.cudf import buffers, dense, limits, sparse
from arrowgpu.frames.cudf.buffers import Window
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.pandas_adapter import comparable
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


class CudfAdapter(Adapter):
    library = "cudf"
    holds = frozenset({"cuda"})

    def __init__(self, data: Any, is_series: bool) -> None:
        super().__init__(data, is_series)
        self._columns: Sequence[ColumnBase] = data._columns
        self._already_read: dict[int, Dense] = {}

    @property
    def device(self) -> str:
        return f"cuda:{cupy.cuda.runtime.getDevice()}"

    def labels(self) -> Any:
        return self.data.index

    def names(self) -> Sequence[Hashable]:
        return self.data._column_names

    def type_name(self, at: int) -> str:
        return repr(self._columns[at].dtype) if self._is_nested(at) else str(self._columns[at].dtype)

    def vector_columns(self) -> list[int]:
        return [at for at in range(len(self._columns)) if self.is_typed(at) or self._is_list_of_numbers(at)]

    def blank_columns(self) -> list[int]:
        return [at for at in self.vector_columns() if self._columns[at].null_count == len(self)]

    def is_typed(self, at: int) -> bool:
        return sparse.is_sparse(self._columns[at].dtype)

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        window = self._window(at)
        window = window if first is None else window._replace(size=min(first, window.size))
        with allocating_on(self.device):
            if self.is_typed(at):
                return sparse.read(window)
            if not self._is_list_of_numbers(at):
                raise InvalidTypeError(
                    f"expected lists of numbers and found {self.type_name(at)}; "
                    "name another column, or build this one with ag.tensor and ag.to_cudf"
                )
            rows = dense.read(window, fallback_shape)
        # `take` moves these rows without their nulls.
        if first is None and not rows.has_nulls:
            self._already_read[at] = rows
        return rows

    def numbers(self, at: int) -> Array | None:
        if self._kind(at) not in ("i", "u", "f"):
            return None
        window = self._window(at)
        valid = window.valid()
        return window.values() if valid is None else np.ma.array(window.values().get(), mask=~valid)

    def flags(self, at: int) -> cupy.ndarray | None:
        if self._kind(at) != "b":
            return None
        window = self._window(at)
        valid = window.valid()
        return window.values() if valid is None else cupy.where(cupy.asarray(valid), window.values(), False)

    def passes(self, at: int, op: str, value: Any) -> cupy.ndarray:
        column = cudf.Series._from_column(self._columns[at])
        value = comparable(column.dtype, value)
        passed = COMPARISONS[op](column, value) if op in COMPARISONS else column.isin(value)
        mask: cupy.ndarray = CudfAdapter(passed, is_series=True).flags(0)
        mask = ~mask if op == "not in" else mask
        window = self._window(at)
        valid = window.valid()
        if valid is not None:
            mask = mask & cupy.asarray(valid)
        return mask & ~cupy.isnan(window.values()) if self._kind(at) == "f" else mask

    def take(self, positions: cupy.ndarray, columns: Sequence[int], added: Mapping[str, cupy.ndarray]) -> Any:
        names, table = self.names(), self.data._data
        with allocating_on(self.device):
            read = self._already_read if len(positions) else {}
            taken = {at: self._take_vectors(at, positions) for at in columns if at in read}
            rest = [at for at in columns if at not in taken]
            if rest:
                gathered = buffers.gather([self._columns[at].plc_column for at in rest], positions)
                taken.update(zip(rest, gathered, strict=True))
            made = {names[at]: ColumnBase.create(taken[at], self._columns[at].dtype) for at in columns}
            made.update((table._pad_key(name), _as_column(values)) for name, values in added.items())
            index = self._take_labels(positions)
            buffers.let_cudf_read()
        hits = ColumnAccessor(made, multiindex=table.multiindex, level_names=table.level_names, verify=False)
        return cudf.DataFrame._from_data(hits, index=index, attrs=deepcopy(self.data.attrs))

    def without(self, columns: Collection[int]) -> Any:
        return self._with({at: _as_column(cupy.zeros(len(self), np.int8)) for at in columns})

    def replace(self, columns: Mapping[int, Vectors]) -> Any:
        made = {}
        for at, rows in columns.items():
            with about(self.describe(at)):
                made[at] = self._column_of(rows)
        return self._with(made)

    def series_of(self, rows: Vectors, name: Hashable, labels: Any) -> cudf.Series:
        """A series of vectors, or of numbers if the cells have no axes."""
        if rows.cell_shape:
            column = self._column_of(rows)
        else:
            values = move_array(rows.values, self.device)
            with allocating_on(self.device):
                numbers = buffers.with_nulls(buffers.flat_column(values), rows.valid)
                column = ColumnBase.create(numbers, values.dtype)
        buffers.let_cudf_read()
        return cudf.Series._from_column(column, name=name, index=labels)

    def _with(self, columns: Mapping[int, ColumnBase]) -> Any:
        buffers.let_cudf_read()
        made = [
            columns[at] if at in columns else old.copy(deep=False) for at, old in enumerate(self._columns)
        ]
        table = self.data._data._from_columns_like_self(made, verify=False)
        return type(self.data)._from_data(table, index=self.data.index, attrs=deepcopy(self.data.attrs))

    def _column_of(self, rows: Vectors) -> ColumnBase:
        limits.check_fits(rows)
        rows = as_array(rows).to_device(self.device)._vectors
        with allocating_on(self.device):
            if isinstance(rows, Dense) and rows.has_nulls:
                return ColumnBase.from_pylibcudf(dense.write(rows.values, rows.valid))
            # What is shared is lent: cuDF hands out writable views, so `rows` must not cache meanwhile.
            if isinstance(rows, Dense):
                return ColumnBase.from_pylibcudf(dense.write(TensorArray(rows).to_cupy(copy=False), None))
            csr = rows.lend()
            return ColumnBase.create(sparse.write(csr, rows.dim, rows.valid), sparse.dtype_for(csr))

    def _take_vectors(self, at: int, positions: cupy.ndarray) -> Any:
        # libcudf gathers lists value by value, through a map as large as the result.
        rows = self._already_read[at]
        with about(self.describe(at)):
            limits.check_hits_fit(len(positions), rows.width)
        return dense.write(buffers.take(rows.values, positions), None)

    def _take_labels(self, positions: cupy.ndarray) -> Any:
        index = self.data.index
        if not isinstance(index, cudf.RangeIndex):
            wanted = _as_column(positions)
            buffers.let_cudf_read()
            return index.take(wanted)
        labels = positions if (index.start, index.step) == (0, 1) else positions * index.step + index.start
        return cudf.Index._from_column(_as_column(labels), name=index.name)

    def _window(self, at: int) -> Window:
        buffers.wait_for_cudf()
        return Window.of(self._columns[at].plc_column)

    def _kind(self, at: int) -> str | None:
        return getattr(self._columns[at].dtype, "kind", None)

    def _is_nested(self, at: int) -> bool:
        return isinstance(self._columns[at].dtype, cudf.ListDtype | cudf.StructDtype)

    def _is_list_of_numbers(self, at: int) -> bool:
        dtype = self._columns[at].dtype
        if isinstance(dtype, cudf.ListDtype):
            return getattr(dtype.leaf_type, "kind", None) in ("i", "u", "f")
        return isinstance(dtype, pd.ArrowDtype) and holds_vectors(dtype.pyarrow_dtype)


def _as_column(values: cupy.ndarray) -> ColumnBase:
    return ColumnBase.create(buffers.flat_column(values), values.dtype)
