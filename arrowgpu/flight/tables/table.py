"""A served table at one moment: segments end to end, in the order in which their rows were written."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.index import Index
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import about
from arrowgpu.filters.triples import columns_tested
from arrowgpu.flight.protocol import arrow_types
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.tables.bounded import Bounded, Memo
from arrowgpu.flight.tables.columns import agreed
from arrowgpu.flight.tables.segment import Segment
from arrowgpu.frames import arrow_columns, range_labels
from arrowgpu.frames.adapter import Shape
from arrowgpu.index import originals
from arrowgpu.index.segmented import Part, SegmentedLookup
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import warn_of_unusable
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


class Table(Bounded):
    """Never changed: a change makes a new one, so a search sees the table before it or after it.

    As a frame it has the removed rows too, which are null among its `vectors`.
    Its indexes cover the first segment, and the others are searched exactly.
    """

    def __init__(
        self, segments: Sequence[Segment], limits: Limits, indexes: Mapping[int, Index] | None = None
    ) -> None:
        super().__init__(pa.concat_tables(segment.data for segment in segments), limits)
        self.segments, self.indexes, self.work_device = segments, indexes or {}, segments[0].work_device
        self.live_rows = sum(segment.live_rows for segment in segments)
        self.nbytes = sum(segment.live_bytes for segment in segments)
        self._starts = list(accumulate(map(len, segments[:-1]), initial=0))
        self._masks = Memo()

    @property
    def is_compact(self) -> bool:
        return len(self.segments) == 1 and self.segments[0].marks is None

    def form(self, at: int) -> Vectors | None:
        """Rows of the column's kind, shape and value type. None unless it is held as vectors."""
        held = self.segments[0].columns[at].vectors
        return None if held is None else held.rows

    def vector_columns(self) -> list[int]:
        return self._vector_columns

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        """Of several segments, this is a copy."""
        if self.form(at) is None:
            rows = super().vectors(at, first, fallback_shape)
        else:
            segments = self.segments if first is None else self.segments[:1]
            rows = originals.joined([segment.vectors(at, first) for segment in segments])
        if first is not None or self.live_rows == len(self):
            return rows
        return originals.with_nulls_at(rows, np.flatnonzero(~self._are_live(np.arange(len(self)))))

    def widest_row(self, at: int) -> int:
        return max(segment.columns[at].widest_row for segment in self.segments)

    def mean_row(self, columns: Sequence[int]) -> float:
        total = sum(sum(segment.columns[at].sizes) for segment in self.segments for at in columns)
        return total / max(len(self), 1)

    def taken(self, at: int, positions: np.ndarray) -> pa.Array:
        if len(self.segments) == 1 or positions.max(initial=-1) < len(self.segments[0]):
            return self.segments[0].taken(at, positions)
        order = np.argsort(positions)
        parts = [segment.taken(at, own) for segment, own in self._split(positions[order]) if len(own)]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return pa.concat_arrays(parts).take(places)

    def allowed(self, where: Any, key: str | None) -> Array | None:
        """The rows that pass `where`, removed or not, on the device. `key` stands for the filter."""
        if where is None:
            return None

        def passing() -> Array:
            if any(name in self._ordered_columns for name in columns_tested(where)):
                # One segment's categories may not tell the order.
                return move_array(allowed_rows(self, where), self.work_device)
            return self._joined([segment.passing(where, key) for segment in self.segments])

        return self._masks.get(key, passing)

    def lookup(
        self, at: int, metric: Metric, index: Index | None, effort: int | None
    ) -> SegmentedLookup | None:
        """The live rows, to search in the column's place. None where `vectors` will do."""
        if self.form(at) is None or (index is None and self.is_compact):
            return None
        parts = [Part(segment.vectors(at), segment.live_mask(self.work_device)) for segment in self.segments]
        if index is None:
            return SegmentedLookup.exact(parts, metric, self._row_numbers_of_live)
        return SegmentedLookup(index._snapshot, effort, parts, is_indexed=True)

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """Where `get` has the live rows at these positions."""
        numbers, removed = positions.copy(), 0
        for segment, start in zip(self.segments, self._starts, strict=True):
            (own,) = np.nonzero((positions >= start) & (positions < start + len(segment)))
            numbers[own] -= removed
            if segment.marks is not None:
                numbers[own] -= segment.marks.removed_before(positions[own] - start)
                removed += segment.marks.removed
        return numbers

    def selected(self, columns: Sequence[int] | None = None, where: Any = None) -> pa.Table:
        """The live rows that pass `where`."""
        columns = range(len(self.names())) if columns is None else columns
        passing = None if where is None else allowed_rows(self, where)
        return pa.concat_tables(
            segment.selected(columns, None if passing is None else passing[start : start + len(segment)])
            for segment, start in zip(self.segments, self._starts, strict=True)
        )

    def matching(self, where: Any) -> np.ndarray:
        """The ascending positions of the live rows that pass `where`."""
        passing = np.flatnonzero(to_host(allowed_rows(self, where)))
        return passing[self._are_live(passing)]

    def with_keys_of(self, other: Segment, key: tuple[int, ...]) -> np.ndarray:
        """The ascending positions of the live rows whose key is one of `other`'s."""
        found = zip(self.segments, self._starts, strict=True)
        return np.concatenate([segment.with_keys_of(other, key) + start for segment, start in found])

    def places_in_file(self, positions: np.ndarray) -> np.ndarray:
        return np.concatenate([segment.numbers_of(own) for segment, own in self._split(positions)])

    def less(self, positions: np.ndarray) -> "Table":
        """`positions` are live, and ascend."""
        if not len(positions):
            return self
        segments = [segment.less(own) for segment, own in self._split(positions)]
        schema = self.data.schema
        noted = range_labels.noted_range(schema)
        if noted is not None and (noted.name is not None or noted.labels != range(len(noted.labels))):
            # Once as many rows had been added, the labels would seem to be theirs.
            metadata = arrow_columns.without_range_index(schema, ())
            segments = [segment.with_metadata(metadata) for segment in segments]
        return Table(segments, self.limits, self.indexes)

    def with_indexes(self, indexes: Mapping[int, Index]) -> "Table":
        return Table(self.segments, self.limits, indexes)

    def followed_by(self, later: Segment, *, is_accepted: bool = False) -> "Table":
        """Both have the same schema, but for the width of their codes. Rows accepted before may be ragged."""
        segments, columns = [*self.segments, later], []
        for at, added in enumerate(later.columns):
            held = self.segments[0].columns[at].vectors or added.vectors
            if held is not None and isinstance(rows := held.rows, Dense):
                # Null lists take no room in Arrow, and a whole row each here.
                self.limits.check_table((self.live_rows + len(later)) * rows.width * rows.dtype.itemsize)
            with about(self.describe(at)):
                parts = [segment.columns[at] for segment in segments]
                columns.append(agreed(parts, self.work_device, is_accepted or self._may_be_ragged(at)))
        segments = [
            segment.with_columns(own)
            for segment, own in zip(segments, zip(*columns, strict=True), strict=True)
        ]
        for at, index in self.indexes.items():
            # Searches of an index do not warn of them.
            metric = index._snapshot.body.metric
            unusable = originals.find_unusable(segments[-1].vectors(at), metric, self.work_device)
            warn_of_unusable(unusable, metric, "the added vectors")
        return Table(segments, self.limits, self.indexes)

    def _split(self, positions: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        """Each segment, with its share of ascending `positions` as its own."""
        shares = np.split(positions, np.searchsorted(positions, self._starts[1:]))
        for segment, own, start in zip(self.segments, shares, self._starts, strict=True):
            yield segment, own - start

    def _are_live(self, positions: np.ndarray) -> np.ndarray:
        return np.concatenate([segment.are_live(own) for segment, own in self._split(positions)])

    def _row_numbers_of_live(self, positions: np.ndarray) -> np.ndarray:
        return self.row_numbers(positions[self._are_live(positions)])

    def _joined(self, masks: list[Array]) -> Array:
        if len(masks) == 1:
            return masks[0]
        with originals.working_on(self.work_device):
            return namespace(masks[0]).concatenate(masks)

    @cached_property
    def _ordered_columns(self) -> list[str]:
        return [
            field.name
            for field in self.data.schema
            if any(getattr(kind, "ordered", False) for kind in arrow_types.within(field.type))
        ]

    @cached_property
    def _vector_columns(self) -> list[int]:
        held = [at for at in range(len(self.names())) if self.form(at) is not None]
        return held or super().vector_columns()

    def _may_be_ragged(self, at: int) -> bool:
        """Plain lists of integers beside other vectors, such as tags, may be equally long by chance."""
        if self.is_typed(at) or at in self.indexes or self._vector_columns == [at]:
            return False
        return any(map(pa.types.is_integer, arrow_types.within(self.data.schema.field(at).type)))
