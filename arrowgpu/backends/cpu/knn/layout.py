"""A column as the scan reads it: in cells, with repeated rows first, and perhaps with a float32 copy."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from arrowgpu.backends.cpu.cells import Cells, middle_of, pieces, sampled
from arrowgpu.backends.cpu.knn.pairing import Pairing
from arrowgpu.backends.cpu.knn.screen import ScreenFrame, directions, power_of_two_below
from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.cpu.topk.repeats import copy_ranks, first_equals
from arrowgpu.metrics import Metric

BYTES_PER_ROW = 13
"""Beside the float32 copy."""

_REPEATS_SAMPLE_ROWS = 4096
_HIGHEST_RANK = 255
_RING_ROWS = 1024
# With fewer rows than this to read in each cell, starting on a cell takes longer than reading it.
_FEWEST_ROWS_PER_CELL = 32


class Route(NamedTuple):
    """The rows that a batch of queries reads. Cell c has those from `offsets[c]` to `offsets[c + 1]`."""

    cells: Cells
    offsets: np.ndarray
    positions: np.ndarray
    codes: np.ndarray | None
    """Each row's group, where there are several."""
    slots: np.ndarray | None
    """Each row's place in the float32 copy, where that serves. They ascend."""


@dataclass(frozen=True)
class Layout:
    """Slot s holds row `order[s]`, and row p lies in `slots[p]`."""

    origin: np.ndarray
    gain: float
    cells: Cells
    offsets: np.ndarray
    order: np.ndarray
    slots: np.ndarray
    repeats: tuple[np.ndarray, np.ndarray] | None
    """For each slot, a number that equal rows share, and how many of them come earlier, up to 255."""
    coded: np.ndarray | None = None

    @classmethod
    def fit(
        cls, matrix: np.ndarray, positions: np.ndarray, metric: Metric, most_centres: int, values_at_once: int
    ) -> Self:
        """Of the rows at `positions`, among which equal rows of one group ascend."""
        sample = sampled(positions, min(_REPEATS_SAMPLE_ROWS, len(positions) // 8))
        if (first_equals(matrix, sample) == np.arange(len(sample))).all():
            origin, spread, cells, labels = _divide(matrix, positions, metric, most_centres, values_at_once)
            repeats, places = None, np.argsort(labels, kind="stable")
        else:
            firsts = first_equals(matrix, positions).astype(np.int32)
            # Copies follow their first row into its cell.
            is_first = firsts == np.arange(len(firsts))
            origin, spread, cells, labels = _divide(
                matrix, positions[is_first], metric, most_centres, values_at_once
            )
            labels = labels[np.cumsum(is_first)[firsts] - 1]
            ranks = np.minimum(copy_ranks(firsts), _HIGHEST_RANK).astype(np.uint8)
            # The rows that a search needs then lie together, and a query meets a row's copies all at once.
            is_alone = np.bincount(firsts, minlength=len(firsts)) == 1
            places = np.lexsort((is_alone, ~ranks, labels))
            repeats = firsts[places], ranks[places]
        order, slots = positions[places].astype(np.int32), np.empty(len(matrix), np.int32)
        slots[order] = np.arange(len(order), dtype=np.int32)
        offsets = np.searchsorted(labels[places], np.arange(len(cells) + 1))
        return cls(origin, float(power_of_two_below(spread)), cells, offsets, order, slots, repeats)

    def with_copy(self, matrix: np.ndarray, metric: Metric, values_at_once: int) -> Self:
        frame, coded = (
            ScreenFrame(metric, self.gain),
            np.empty((len(self.order), matrix.shape[1] + 2), np.float32),
        )

        def encode(piece: tuple[int, slice]) -> None:
            cell, part = piece
            frame.encode_rows(
                directions(matrix, self.order[part], metric), self.cells.centres[cell], coded[part]
            )

        for_each(encode, pieces(self.offsets, max(1, values_at_once // matrix.shape[1])), 8 * coded.size)
        return replace(self, coded=coded)

    @property
    def nbytes(self) -> int:
        arrays = self.cells.centres, self.order, self.slots, *(self.repeats or ()), self.coded
        return sum(array.nbytes for array in arrays if array is not None)

    def route(self, pairing: Pairing, k: int) -> Route:
        """Through the rows of `pairing`, less those after k equal rows of their group, which win the tie."""
        codes = pairing.row_codes
        if codes is None and len(pairing.positions) == len(self.order) and k <= _HIGHEST_RANK:
            slots = (
                np.arange(len(self.order)) if self.repeats is None else np.flatnonzero(self.repeats[1] < k)
            )
        else:
            slots = self.slots[pairing.positions]
            needed = np.arange(len(slots))
            if self.repeats is not None:
                sets = self.repeats[0][slots]
                needed = needed[copy_ranks(sets if codes is None else codes * len(self.order) + sets) < k]
            needed = needed[np.argsort(slots[needed])]
            slots, codes = slots[needed], None if codes is None else codes[needed]
        positions = self.order[slots]
        if len(self.cells) > 1 and len(slots) < _FEWEST_ROWS_PER_CELL * len(self.cells):
            return Route(Cells.around(self.origin), np.array([0, len(slots)]), positions, codes, None)
        offsets = np.searchsorted(slots, self.offsets)
        return Route(self.cells, offsets, positions, codes, None if self.coded is None else slots)


def _divide(
    matrix: np.ndarray, positions: np.ndarray, metric: Metric, most_centres: int, values_at_once: int
) -> tuple[np.ndarray, float, Cells, np.ndarray]:
    """The origin, the rows' spread about it, the cells, and the cell of each of `positions`."""
    if not metric.is_product:
        return np.empty(0), 1.0, Cells.around(np.empty(0)), np.zeros(len(positions), np.uint16)
    read = partial(directions, matrix, metric=metric)
    origin, spread = middle_of(read, positions)
    cells, labels = Cells.fit(read, positions, origin, most_centres, values_at_once)
    if metric is Metric.DOT and len(cells) == 1 and min(most_centres, len(positions) // _RING_ROWS) > 1:
        cells, labels = Cells.rings(read, positions, origin, values_at_once)
    return origin, spread, cells, labels
