"""A structure together with the rows that it covers, on one device."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from arrowgpu import options
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import InvalidValueError, OutOfMemoryError
from arrowgpu.index import kinds, originals
from arrowgpu.index.originals import working_on
from arrowgpu.index.stored import Stored
from arrowgpu.index.structure import Structure
from arrowgpu.metrics import Metric
from arrowgpu.vectors import cache
from arrowgpu.vectors.kinds import Vectors

PLACES = (None, "device", "host")


def checked_place(place: Any) -> str | None:
    if not isinstance(place, str | None) or place not in PLACES:
        raise InvalidValueError(f"originals must be 'device', 'host' or None, not {place!r}")
    return place


@dataclass(frozen=True, eq=False)
class Body:
    structure: Structure
    rows: Any
    """Dense or sparse, on `device` or the host. Unusable rows are null here."""
    metric: Metric
    device: str
    place: str | None
    """Where the user asked for the rows to be."""
    _twins: dict[str, "Body"] = field(default_factory=dict, init=False)

    @classmethod
    def build(
        cls,
        kind: type[Structure],
        column: Vectors,
        metric: Metric,
        device: str,
        place: str | None,
        asked: Any,
    ) -> tuple[Self, np.ndarray]:
        """The body, and the positions of the unusable rows."""
        place = kinds.settled_place(kind, place)

        def built_from(rows: Any) -> tuple[Self, np.ndarray]:
            unusable = originals.find_unusable(rows, metric, device)
            rows = originals.with_nulls_at(rows, unusable)
            structure = kind.build(rows, metric, device, **asked)
            if rows.device != "cpu" and not (
                place == "device" or (not place and structure.wants_originals_near)
            ):
                rows = originals.with_nulls_at(originals.frozen(column, "cpu"), unusable)
            return cls(structure, rows, metric, device, place), unusable

        with working_on(device):
            if device == "cpu" or place == "device":
                return built_from(originals.frozen(column, device))
            if column.device == device or (place is None and _may_upload(column)):
                with suppress(OutOfMemoryError):
                    return built_from(originals.frozen(column, device))
                cache.evict(device)
            return built_from(originals.frozen(column, "cpu"))

    @classmethod
    def restored(
        cls, kind: type[Structure], stored: Stored, rows: Any, metric: Metric, device: str, place: str | None
    ) -> Self:
        """`rows` are on the host."""
        place = kinds.settled_place(kind, place)
        with working_on(device):
            if place == "device":
                rows = originals.moved(rows, device)
            structure = kind.restored(stored, rows, metric, device)
            if place is None and structure.wants_originals_near and _may_upload(rows):
                with suppress(OutOfMemoryError):
                    rows = originals.moved(rows, device)
        return cls(structure, rows, metric, device, place)

    def on_host(self) -> tuple[Stored, Vectors]:
        """The structure taken apart, and the rows."""
        with working_on(self.device):
            stored = self.structure.stored()
            arrays = {name: move_array(array, "cpu") for name, array in stored.arrays.items()}
            return Stored(stored.parameters, arrays), originals.moved(self.rows, "cpu")

    def on(self, device: str) -> "Body":
        """The same index on `device`. A copy is made once."""
        if device == self.device:
            return self
        if device not in self._twins:
            kind = type(self.structure)
            self._twins[device] = self.restored(kind, *self.on_host(), self.metric, device, self.place)
        return self._twins[device]

    def extended(self, more: Vectors) -> Self:
        """Call it while `working_on` the device. `more` lie beside the rows."""
        rows: Any = originals.joined([self.rows, more])
        structure = self.structure.extended(rows, len(self.rows))
        return type(self)(structure, rows, self.metric, self.device, self.place)

    def over(self, column: Vectors, kept: np.ndarray) -> Self:
        """For a `column` that begins with its rows at the ascending positions `kept`, and may go on."""
        with working_on(self.device):
            rows: Any = originals.frozen(column, self.rows.device)
            rows = originals.with_nulls_at(rows, originals.find_unusable(rows, self.metric, self.device))
            if len(kept) == len(self.rows):
                structure = self.structure.extended(rows, len(kept))
            else:
                structure = self.structure.thinned(rows, kept)
        return type(self)(structure, rows, self.metric, self.device, self.place)

    @cached_property
    def present(self) -> int:
        return originals.count_present(self.rows)

    @property
    def rows_are_far(self) -> bool:
        return self.rows.device != self.device


def _may_upload(rows: Vectors) -> bool:
    limit = options.memory_limit()
    return limit is None or rows.nbytes <= limit - cache.left_for_work(limit)
