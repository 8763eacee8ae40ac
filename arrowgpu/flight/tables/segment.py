"""A run of a table's rows. They never change, so their quantized copies last. Removal only marks them."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.backends.placement import move_array
from arrowgpu.flight.protocol.limits import LEAST_ROW_BYTES, Limits
from arrowgpu.flight.tables import keys
from arrowgpu.flight.tables.bounded import Bounded, Memo
from arrowgpu.flight.tables.columns import ServedColumn, filtered
from arrowgpu.frames.adapter import Shape
from arrowgpu.frames.tokens import of_cells, tokens_in
from arrowgpu.index.originals import working_on
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.kinds import Vectors

_REMEMBERED_KEYS = 2


class Marks:
    """Which of so many rows are live: a bit each, so that a copy for each change costs next to nothing."""

    def __init__(self, bits: np.ndarray, rows: int, removed: int, removed_bytes: int) -> None:
        self._bits, self._rows, self.removed, self.removed_bytes = bits, rows, removed, removed_bytes
        self._masks = Memo()

    @classmethod
    def all_live(cls, rows: int) -> Self:
        # In whole words, which `removed_before` counts.
        return cls(np.full(rows // 64 * 8 + 8, 255, np.uint8), rows, 0, 0)

    def without(self, positions: np.ndarray, nbytes: int) -> Self:
        """`positions` are live and distinct."""
        bits = self._bits.copy()
        np.bitwise_xor.at(bits, positions >> 3, (128 >> (positions & 7)).astype(np.uint8))
        return type(self)(bits, self._rows, self.removed + len(positions), self.removed_bytes + nbytes)

    def are_live(self, positions: np.ndarray) -> np.ndarray:
        return self._bits[positions >> 3] & (128 >> (positions & 7)) > 0

    def mask(self, device: str) -> Array:
        def unpacked() -> Array:
            with working_on(device):
                bits = move_array(self._bits, device)
                return namespace(bits).unpackbits(bits)[: self._rows].view(bool)

        return self._masks.get(device, unpacked)

    def removed_before(self, positions: np.ndarray) -> np.ndarray:
        words, before = self._counts
        from_own = words[positions >> 6] << (positions & 63).astype(np.uint64)
        return before[positions >> 6] - np.bitwise_count(from_own)

    @cached_property
    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        """A bit for each removed row, 64 to a word, and how many there are up to the end of each word."""
        words = ~self._bits.view(">u8").astype(np.uint64)
        return words, np.cumsum(np.bitwise_count(words), dtype=np.int64)


class Segment(Bounded):
    """Its length and its positions count the removed rows too."""

    def __init__(
        self,
        schema: pa.Schema,
        columns: Sequence[ServedColumn],
        nbytes: int,
        limits: Limits,
        device: str,
        numbers: int | np.ndarray | None = None,
        marks: Marks | None = None,
    ) -> None:
        # A column widens its codes when its categories outgrow them.
        schema = pa.schema([column.field for column in columns], schema.metadata)
        super().__init__(pa.Table.from_arrays([column.array for column in columns], schema=schema), limits)
        self.columns, self.nbytes, self.work_device, self.marks = columns, nbytes, device, marks
        self._numbers = numbers
        """Each row's place in the file, or the first's if the others follow it. None without one."""
        self._masks, self._tokens, self._finders = Memo(), Memo(), Memo(_REMEMBERED_KEYS)

    @property
    def live_rows(self) -> int:
        return len(self) if self.marks is None else len(self) - self.marks.removed

    @property
    def live_bytes(self) -> int:
        nbytes = self.nbytes if self.marks is None else self.nbytes - self.marks.removed_bytes
        return max(nbytes, self.live_rows * LEAST_ROW_BYTES)

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        held = self.columns[at].vectors
        if held is None:
            return super().vectors(at, first, fallback_shape)
        return held.rows if first is None else held.rows[:first]

    def searched(self, at: int, metric: Metric) -> Any:
        """The column as `metric` reads it. Always the same object, on which searches keep their copies."""
        if metric is not Metric.MAXSIM:
            return self.vectors(at)
        if (held := self.columns[at].vectors) is not None:
            return of_cells(held.rows)
        return self._tokens.get(at, lambda: tokens_in(self, at).apart())

    def taken(self, at: int, positions: np.ndarray) -> pa.Array:
        column = self.columns[at]
        if len(column.chunks) == 1 or not len(positions):
            return column.chunks[0].take(positions)
        return column.take_from_rows(positions) if column.is_in_rows else super().taken(at, positions)

    def passing(self, where: Any, key: str | None) -> Array:
        """The rows that pass `where`, removed or not, on the device. `key` stands for the filter."""
        return self._masks.get(key, lambda: move_array(allowed_rows(self, where), self.work_device))

    def live_mask(self, device: str) -> Array | None:
        return None if self.marks is None else self.marks.mask(device)

    def are_live(self, positions: np.ndarray) -> np.ndarray:
        return np.ones(len(positions), bool) if self.marks is None else self.marks.are_live(positions)

    def numbers_of(self, positions: np.ndarray) -> np.ndarray:
        assert self._numbers is not None
        return self._numbers + positions if isinstance(self._numbers, int) else self._numbers[positions]

    def finder(self, key: tuple[int, ...]) -> keys.KeyFinder:
        return self._finders.get(key, lambda: keys.KeyFinder.of(self, key))

    def with_keys_of(self, other: "Segment", key: tuple[int, ...]) -> np.ndarray:
        """The ascending positions of the live rows whose key is one of `other`'s."""
        if any(pa.types.is_null(self.data.schema.field(at).type) for at in key):
            return np.empty(0, np.int64)
        ours, theirs = self.finder(key).candidates(other.finder(key))
        are_live = self.are_live(ours)
        ours, theirs = ours[are_live], theirs[are_live]
        return np.sort(ours[keys.are_equal(self, other, key, (ours, theirs))])

    def less(self, positions: np.ndarray) -> Self:
        """`positions` are live and distinct. What is known of the rows is shared."""
        if not len(positions):
            return self
        segment, nbytes = copy(self), sum(column.bytes_of(positions) for column in self.columns)
        nbytes = max(nbytes, len(positions) * LEAST_ROW_BYTES)
        segment.marks = (self.marks or Marks.all_live(len(self))).without(positions, nbytes)
        return segment

    def numbered_from(self, first: int) -> Self:
        segment = copy(self)
        segment._numbers = first
        return segment

    def with_metadata(self, metadata: Any) -> Self:
        segment = copy(self)
        Bounded.__init__(segment, self.data.replace_schema_metadata(metadata), self.limits)
        return segment

    def with_columns(self, columns: Sequence[ServedColumn]) -> "Segment":
        """The same rows, in another form."""
        if all(new is old for new, old in zip(columns, self.columns, strict=True)):
            return self
        return self._like(columns, self.nbytes, self._numbers, self.marks)

    def purged(self, capacity: int = 0) -> "Segment":
        """A copy without the removed rows, if there are any, with room on the device for `capacity`."""
        if self.marks is None:
            return self
        keep = self.marks.mask("cpu")
        columns = [column.filtered(keep, max(capacity, self.live_rows)) for column in self.columns]
        nbytes = max(sum(sum(column.sizes) for column in columns), self.live_rows * LEAST_ROW_BYTES)
        numbers = None if self._numbers is None else self.numbers_of(np.flatnonzero(keep))
        return self._like(columns, nbytes, numbers, None)

    def followed_by(self, later: "Segment") -> "Segment":
        """`later` has no removed row. Of each segment, one such extension at most may be kept."""
        if not len(later):
            return self
        columns = [own.followed_by(added) for own, added in zip(self.columns, later.columns, strict=True)]
        numbers, marks = self._numbers, self.marks
        follows_on = (
            isinstance(numbers, int)
            and isinstance(later._numbers, int)
            and numbers + len(self) == later._numbers
        )
        if numbers is not None and not follows_on:
            numbers = np.concatenate([part.numbers_of(np.arange(len(part))) for part in (self, later)])
        if marks is not None:
            removed = np.flatnonzero(~marks.mask("cpu"))
            marks = Marks.all_live(len(self) + len(later)).without(removed, marks.removed_bytes)
        return self._like(columns, self.nbytes + later.nbytes, numbers, marks)

    def selected(self, columns: Sequence[int], passing: np.ndarray | None) -> pa.Table:
        """These columns of the live rows that are `passing`."""
        keep, data = self.live_mask("cpu"), self.data.select(columns)
        if passing is not None:
            keep = passing if keep is None else passing & keep
        if keep is None or not len(columns):
            return data
        return pa.Table.from_arrays([filtered(column, keep) for column in data.columns], schema=data.schema)

    def _like(
        self,
        columns: Sequence[ServedColumn],
        nbytes: int,
        numbers: int | np.ndarray | None,
        marks: Marks | None,
    ) -> "Segment":
        return Segment(self.data.schema, columns, nbytes, self.limits, self.work_device, numbers, marks)
