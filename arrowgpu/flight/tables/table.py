"""A served table at one moment, and a client's batch, as frames that the accessor's functions take."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.index import Index
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import about
from arrowgpu.flight.protocol import arrow_types
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.protocol.messages import own_bytes
from arrowgpu.flight.tables import validation
from arrowgpu.flight.tables.columns import ServedColumn
from arrowgpu.frames.adapter import Shape, as_array
from arrowgpu.frames.arrow_adapter import ArrowAdapter
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

_REMEMBERED = 16
_ADDED_BYTES = 8


class Bounded(ArrowAdapter):
    """An Arrow table that refuses to give more rows or vectors than the limits allow."""

    def __init__(self, data: pa.Table, limits: Limits) -> None:
        super().__init__(data, is_series=False)
        self.limits, self._names = limits, data.schema.names
        self._schemas: dict[Hashable, pa.Schema] = {}

    def names(self) -> Sequence[Hashable]:
        return self._names

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        column = self.column(at) if first is None else self.column(at).slice(0, first)
        return validation.read_vectors(column, self.data.schema.field(at), self.limits, fallback_shape)

    def widest_row(self, at: int) -> int:
        return max(map(arrow_types.widest_row, self.column(at).chunks), default=0)

    def take(self, positions: np.ndarray, columns: Sequence[int], added: Mapping[str, np.ndarray]) -> Any:
        row_bytes = sum(map(self.widest_row, columns)) + _ADDED_BYTES * len(added)
        if row_bytes * len(positions) > self.limits.result_bytes:
            self._measure(positions, columns, _ADDED_BYTES * len(added) * len(positions))
        key = *columns, *added
        schema = self._schemas.get(key)
        if schema is None:
            nothing = {name: values[:0] for name, values in added.items()}
            schema = _remember(self._schemas, key, super().take(positions[:0], columns, nothing).schema)
        arrays = [self.taken(at, positions) for at in columns] + list(map(pa.array, added.values()))
        return pa.Table.from_arrays(arrays, schema=schema)

    def _measure(self, positions: np.ndarray, columns: Sequence[int], total: int) -> None:
        """Rows may be far smaller than the widest. Take them a few at a time, to see."""
        for at in columns:
            step = max(1, self.limits.result_bytes // 16 // max(self.widest_row(at), 1))
            for start in range(0, len(positions), step):
                total += own_bytes(self.taken(at, positions[start : start + step]))
                self.limits.check_result(total)
        self.limits.check_result(total)


class Table(Bounded):
    """Never changed: a put makes a new one, so a search sees the table before it or after it."""

    def __init__(
        self,
        schema: pa.Schema,
        columns: Sequence[ServedColumn],
        nbytes: int,
        limits: Limits,
        device: str,
        indexes: Mapping[int, Index] | None = None,
    ) -> None:
        # A column widens its codes when its categories outgrow them.
        schema = pa.schema([column.field for column in columns], schema.metadata)
        super().__init__(pa.Table.from_arrays([column.array for column in columns], schema=schema), limits)
        self.columns, self.nbytes, self.work_device, self.indexes = columns, nbytes, device, indexes or {}
        self._masks: dict[Hashable, Array] = {}

    def vector_columns(self) -> list[int]:
        return self._vector_columns

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        held = self.columns[at].vectors
        if held is None:
            return super().vectors(at, first, fallback_shape)
        return held.rows if first is None else held.rows[:first]

    def widest_row(self, at: int) -> int:
        return self.columns[at].widest_row

    def taken(self, at: int, positions: np.ndarray) -> pa.Array | pa.ChunkedArray:
        column = self.columns[at]
        if len(column.chunks) == 1:
            return column.chunks[0].take(positions)
        return column.take_from_rows(positions) if column.is_in_rows else super().taken(at, positions)

    def mean_row(self, columns: Sequence[int]) -> float:
        return sum(sum(self.columns[at].sizes) for at in columns) / max(len(self), 1)

    def allowed(self, where: Any, key: str | None) -> Array | None:
        """The rows that pass `where`, on the device. `key` is the same for the same filter."""
        if where is None:
            return None
        mask = self._masks.get(key)
        if mask is None:
            mask = _remember(self._masks, key, move_array(allowed_rows(self, where), self.work_device))
        return mask

    def with_indexes(self, indexes: Mapping[int, Index]) -> Self:
        table = copy(self)
        table.indexes = indexes
        return table

    def followed_by(self, later: "Table") -> "Table":
        """Both have the same schema, but for the width of their codes."""
        columns, indexes = [], {}
        for at, (own, added) in enumerate(zip(self.columns, later.columns, strict=True)):
            held = own.vectors or added.vectors
            if held is not None and isinstance(rows := held.rows, Dense):
                # Null lists take no room in Arrow, and a whole row each here.
                self.limits.check_table((len(self) + len(later)) * rows.width * rows.dtype.itemsize)
            with about(self.describe(at)):
                columns.append(own.followed_by(added, self.work_device, self._may_be_ragged(at)))
        table = Table(self.data.schema, columns, self.nbytes + later.nbytes, self.limits, self.work_device)
        for at, index in self.indexes.items():
            indexes[at] = table.caught_up(index, at, len(self))
        return table.with_indexes(indexes)

    def caught_up(self, index: Index, at: int, covered: int) -> Index:
        """A copy of `index`, which has the first `covered` rows of a column, with the rest added."""
        index = copy(index)
        if covered < len(self):
            # A copy, or the index would keep alive a buffer that the table has outgrown.
            index.add(as_array(self.vectors(at)[covered:].copy()))
        return index

    @cached_property
    def _vector_columns(self) -> list[int]:
        held = [at for at, column in enumerate(self.columns) if column.vectors is not None]
        return held or super().vector_columns()

    def _may_be_ragged(self, at: int) -> bool:
        """Plain lists of integers beside other vectors, such as tags, may be equally long by chance."""
        if self.is_typed(at) or at in self.indexes or self._vector_columns == [at]:
            return False
        return any(map(pa.types.is_integer, arrow_types.within(self.columns[at].field.type)))


def _remember(remembered: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(remembered) >= _REMEMBERED:
        remembered.clear()
    remembered[key] = value
    return value
