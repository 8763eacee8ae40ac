"""Arrow data within a server's limits, as a frame that the accessor's functions take."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from arrowgpu.flight.protocol import arrow_types
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.protocol.messages import own_bytes
from arrowgpu.flight.tables import validation
from arrowgpu.frames.adapter import Shape
from arrowgpu.frames.arrow_adapter import ArrowAdapter
from arrowgpu.vectors.kinds import Vectors

T = TypeVar("T")

_ADDED_BYTES = 8


class Memo:
    """The last few things made. Threads that want the same one wait for the first to make it."""

    def __init__(self, most: int = 16) -> None:
        self._most, self._finding = most, threading.Lock()
        self._entries: dict[Hashable, tuple[threading.Lock, list[Any]]] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._finding:
            making, made = self._entries[key] = self._entries.pop(key, (threading.Lock(), []))
            if len(self._entries) > self._most:
                del self._entries[next(iter(self._entries))]
        with making:
            if not made:
                made.append(make())
        return made[0]


class Bounded(ArrowAdapter):
    """An Arrow table that refuses to give more rows or vectors than the limits allow."""

    def __init__(self, data: pa.Table, limits: Limits) -> None:
        super().__init__(data, is_series=False)
        self.limits, self._names = limits, data.schema.names
        self._schemas = Memo()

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

        def schema_of_none() -> pa.Schema:
            nothing = {name: values[:0] for name, values in added.items()}
            return ArrowAdapter.take(self, positions[:0], columns, nothing).schema

        schema = self._schemas.get((*columns, *added), schema_of_none)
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
