"""cuDF frames and series. Hot paths go beneath cuDF's Python layer, whose calls cost as much as a search."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import cudf
import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.memory import allocating_on
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import InvalidTypeError, about
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.filters.triples import Triple
from arrowgpu.frames.adapter import Adapter, Shape, as_array
from arrowgpu.frames.arrow_columns import holds_vectors
from arrowgpu.frames.cudf import buffers, dense, limits, masks, private, sparse
from arrowgpu.frames.cudf.buffers import ColumnSlice
from arrowgpu.frames.cudf.private import ColumnBase
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


class CudfAdapter(Adapter):
    library = "cudf"
    holds = frozenset({"cuda"})

    def __init__(self, data: Any, is_series: bool) -> None:
        super().__init__(data, is_series)
        self._columns: Sequence[ColumnBase] = private.columns_of(data)
        self._already_read: dict[int, Dense] = {}

    @property
    def device(self) -> str:
        return f"cuda:{cupy.cuda.runtime.getDevice()}"

    def labels(self) -> Any:
        return self.data.index

    def names(self) -> Sequence[Hashable]:
        return private.names_of(self.data)

    def type_name(self, at: int) -> str:
        return repr(self._columns[at].dtype) if self._is_nested(at) else str(self._columns[at].dtype)

    def vector_columns(self) -> list[int]:
        return [at for at in range(len(self._columns)) if self.is_typed(at) or self._is_list_of_numbers(at)]

    def blank_columns(self) -> list[int]:
        return [at for at in self.vector_columns() if self._columns[at].null_count == len(self)]

    def is_typed(self, at: int) -> bool:
        return sparse.is_sparse(self._columns[at].dtype)

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        part = self._slice(at)
        part = part if first is None else part._replace(size=min(first, part.size))
        with allocating_on(self.device):
            if self.is_typed(at):
                return sparse.read(part)
            if not self._is_list_of_numbers(at):
                raise InvalidTypeError(
                    f"expected lists of numbers and found {self.type_name(at)}; "
                    "name another column, or build this one with ag.tensor and ag.to_cudf"
                )
            rows = dense.read(part, fallback_shape)
        # `take` moves these rows without their nulls.
        if first is None and not rows.has_nulls:
            self._already_read[at] = rows
        return rows

    def numbers(self, at: int) -> Array | None:
        if self._kind(at) not in ("i", "u", "f"):
            return None
        part = self._slice(at)
        valid = part.valid()
        return part.values() if valid is None else np.ma.array(part.values().get(), mask=~valid)

    def flags(self, at: int) -> cupy.ndarray | None:
        if self._kind(at) != "b":
            return None
        part = self._slice(at)
        valid = part.valid()
        return part.values() if valid is None else cupy.where(cupy.asarray(valid), part.values(), False)

    def passes(self, at: int, triple: Triple) -> cupy.ndarray:
        return masks.device_mask(self._columns[at], triple)

    def take(self, positions: cupy.ndarray, columns: Sequence[int], added: Mapping[str, cupy.ndarray]) -> Any:
        names = self.names()
        with allocating_on(self.device):
            read = self._already_read if len(positions) else {}
            taken = {at: self._take_vectors(at, positions) for at in columns if at in read}
            rest = [at for at in columns if at not in taken]
            if rest:
                gathered = buffers.gather([private.buffers_of(self._columns[at]) for at in rest], positions)
                taken.update(zip(rest, gathered, strict=True))
            made = {names[at]: private.from_buffers(taken[at], self._columns[at].dtype) for at in columns}
            made.update(
                (private.padded_name(self.data, name), _as_column(values)) for name, values in added.items()
            )
            index = self._take_labels(positions)
            buffers.let_cudf_read()
        return private.frame_like(self.data, made, index, deepcopy(self.data.attrs), verify=False)

    def without(self, columns: Collection[int]) -> Any:
        zeros = {at: _as_column(cupy.zeros(len(self), np.int8)) for at in columns}
        return self._with([zeros.get(at, old).copy(deep=False) for at, old in enumerate(self._columns)])

    def replace(self, columns: Mapping[int, Vectors]) -> Any:
        made = {}
        for at, rows in columns.items():
            with about(self.describe(at)):
                made[at] = self._column_of(rows)
        return self._with(
            [made[at] if at in made else private.unlinked(old) for at, old in enumerate(self._columns)]
        )

    def to_plain(self) -> Any:
        """Dense vectors are plain lists already."""
        columns = enumerate(self._columns)
        return self._with(
            [self._plain(at) if self.is_typed(at) else private.unlinked(old) for at, old in columns]
        )

    def to_arrow(self) -> Any:
        return private.to_arrow(self.data)

    def series_of(self, rows: Vectors, name: Hashable, labels: Any) -> cudf.Series:
        """A series of vectors, or of numbers if the cells have no axes."""
        if rows.cell_shape:
            column = self._column_of(rows)
        else:
            values = move_array(rows.values, self.device)
            with allocating_on(self.device):
                numbers = buffers.with_nulls(buffers.flat_column(values), rows.valid)
                column = private.from_buffers(numbers, values.dtype)
        buffers.let_cudf_read()
        return private.series_of(column, name=name, index=labels)

    def _with(self, columns: Sequence[ColumnBase]) -> Any:
        buffers.let_cudf_read()
        return private.with_columns(self.data, columns, deepcopy(self.data.attrs))

    def _column_of(self, rows: Vectors) -> ColumnBase:
        limits.check_fits(rows)
        rows = as_array(rows).to_device(self.device)._vectors
        with allocating_on(self.device):
            if isinstance(rows, Dense) and rows.has_nulls:
                return private.from_buffers_untyped(dense.write(rows.values, rows.valid))
            # What is shared is lent: cuDF hands out writable views, so `rows` must not cache meanwhile.
            if isinstance(rows, Dense):
                return private.from_buffers_untyped(dense.write(TensorArray(rows).to_cupy(copy=False), None))
            csr = rows.lend()
            return private.from_buffers(sparse.write(csr, rows.dim, rows.valid), sparse.dtype_for(csr))

    def _plain(self, at: int) -> ColumnBase:
        column = self._columns[at]
        entry = column.dtype.fields["entries"].element_type.fields
        if column.null_count == len(self):
            return private.column_empty(len(self), sparse.plain_dtype(entry["index"], entry["value"]))
        with about(self.describe(at)), allocating_on(self.device):
            rows = sparse.read(self._slice(at)).copy()
            dtype = sparse.plain_dtype(rows.csr.indices.dtype, rows.dtype)
            return private.from_buffers(sparse.write_plain(rows.csr, rows.valid), dtype)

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
            if isinstance(index, cudf.DatetimeIndex):
                # cuDF 26.2 would keep a frequency that these labels no longer have.
                return private.index_of(private.columns_of(index)[0].take(wanted), index.name)
            return index.take(wanted)
        labels = positions if (index.start, index.step) == (0, 1) else positions * index.step + index.start
        return private.index_of(_as_column(labels), index.name)

    def _slice(self, at: int) -> ColumnSlice:
        buffers.wait_for_cudf()
        return ColumnSlice.of(private.buffers_of(self._columns[at]))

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
    return private.from_buffers(buffers.flat_column(values), values.dtype)
