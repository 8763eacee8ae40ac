"""A served table at one moment: segments end to end, in the order in which their rows were written."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.index import Index
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import ArrowGpuError, InvalidValueError, about
from arrowgpu.filters.triples import columns_tested
from arrowgpu.flight.protocol import arrow_types
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.tables.bounded import Bounded, Memo
from arrowgpu.flight.tables.columns import agreed
from arrowgpu.flight.tables.segment import Segment
from arrowgpu.frames import arrow_columns, range_labels
from arrowgpu.frames.adapter import Shape
from arrowgpu.frames.tokens import tokens_in
from arrowgpu.index import originals
from arrowgpu.index.segmented import Part, SegmentedLookup
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import warn_of_unusable
from arrowgpu.search.choice import Rows
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.tokens import Tokens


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
        self._masks, self._tokens = Memo(), Memo()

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
        is_whole = self.live_rows == len(self)
        if self.form(at) is None:
            if is_whole:
                return super().vectors(at, first, fallback_shape)
            # A removed row may be all that keeps these from being vectors.
            live, places = self._live_column(at)
            rows = live.vectors(0, first, fallback_shape)
            return rows.take(places) if first is None else rows
        if first is not None:
            return self.segments[0].vectors(at, first)
        rows = originals.joined([segment.vectors(at) for segment in self.segments])
        return rows if is_whole else originals.with_nulls_at(rows, np.flatnonzero(~self.live_mask()))

    def tokens(self, at: int) -> list[Tokens]:
        """Each segment's rows, as MaxSim reads them."""

        def read() -> list[Tokens]:
            try:
                return _of_one_width([segment.searched(at, Metric.MAXSIM) for segment in self.segments])
            except ArrowGpuError:
                if self.form(at) is not None:
                    raise
            # Either the rows to blame have been removed, or this names one by its place in the whole.
            live, places = self._live_column(at)
            rows = tokens_in(live, 0)
            return [rows.take(own) for own in np.split(places, self._starts[1:])]

        return self._tokens.get(at, read)

    def live_mask(self) -> np.ndarray:
        return self._are_live(np.arange(len(self)))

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
        rows: Sequence[Rows]
        if metric is Metric.MAXSIM:
            with about(self.describe(at)):
                rows = self.tokens(at)
        elif self.form(at) is None or (index is None and self.is_compact):
            return None
        else:
            rows = [segment.vectors(at) for segment in self.segments]
        parts = [
            Part(own, segment.live_mask(self.work_device))
            for own, segment in zip(rows, self.segments, strict=True)
        ]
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
                columns.append(agreed(parts, self.work_device, is_accepted or self._may_be_ragged(at, later)))
        segments = [
            segment.with_columns(own)
            for segment, own in zip(segments, zip(*columns, strict=True), strict=True)
        ]
        table = Table(segments, self.limits, self.indexes)
        for at, index in self.indexes.items():
            snapshot = index._snapshot
            with about(self.describe(at)):
                rows = segments[-1].searched(at, metric := snapshot.body.metric)
                if metric is Metric.MAXSIM:
                    _of_one_width([snapshot.body.rows, *table.tokens(at), rows])
            # Searches of an index do not warn of them.
            warn_of_unusable(
                originals.find_unusable(rows, metric, self.work_device), metric, "the added vectors"
            )
        return table

    def _live_column(self, at: int) -> tuple[Bounded, np.ndarray]:
        """A frame of one column's live rows; and each position's place in it, or -1."""
        live = self.live_mask()
        return Bounded(self.selected([at]), self.limits), np.where(live, np.cumsum(live) - 1, -1)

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

    def _may_be_ragged(self, at: int, later: Segment) -> bool:
        """Plain lists may be equally long by chance: tokens, or tags beside other vectors."""
        index, form = self.indexes.get(at), self.form(at)
        if self.is_typed(at) or (index is not None and index.metric != Metric.MAXSIM):
            return False
        if isinstance(form, Dense) and len(form.cell_shape) == 2:
            with suppress(ArrowGpuError):
                if later.searched(at, Metric.MAXSIM).width in (0, form.cell_shape[1]):
                    return True
        if index is not None or self._vector_columns == [at]:
            return False
        return any(map(pa.types.is_integer, arrow_types.within(self.data.schema.field(at).type)))


def _of_one_width(parts: list[Tokens]) -> list[Tokens]:
    """Those that have no token take the others' width."""
    first, *others = [part for part in parts if part.width] or parts[:1]
    for other in others:
        if other.width != first.width:
            raise InvalidValueError(
                f"expected tokens of {first.width} values, as the table has, and found {other.width}; "
                "embed all rows with the same model"
            )
    return [part if part.width else Tokens.nulls(len(part), first.width, first.dtype) for part in parts]
