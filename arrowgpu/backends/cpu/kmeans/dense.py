"""Dense rows against centres: a float32 product in each cell, then float64 for its close calls."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.cpu.cells import VALUES_PER_SCORE, VISIT_COST, Cells, middle_of, pieces, tasks
from arrowgpu.backends.cpu.kmeans.choice import Add, at_once, biases, screen, settle, sizes_from
from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.cpu.topk.eligible import live_rows
from arrowgpu.backends.cpu.topk.repeats import first_equals
from arrowgpu.backends.fixed_point import Grid, Sizes, precision_of
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

_VALUES_AT_ONCE = 1 << 17
_SCORES_AT_ONCE = 1 << 18
# A block has at least as many rows as values in a row, up to this, or BLAS spends its time on the centres.
_MOST_ROWS_FOR_WIDTH = 1024
# Finding the cells costs no more than half a round.
_CENTRES_PER_CELL = 4
# Measuring a candidate directly costs as much as this many float64 scores.
_SCORES_PER_CANDIDATE = 32
# Trying the moved centres alone repays if they are no more than this share of a cell's rivals.
_MOST_MOVED = 0.6
# NumPy is slow to reduce short rows, so up to these sizes each centre's scores lie together.
_FEW_CENTRES, _FEW_VALUES, _ROWS_PER_CENTRE = 32, 128, 128


class _Copy(NamedTuple):
    """The rows that are present, cell by cell, about their cells' centres."""

    cells: Cells
    offsets: np.ndarray
    positions: np.ndarray
    values: np.ndarray
    """float32, with a last column of ones."""
    squared: np.ndarray


class _Rivals(NamedTuple):
    """The centres that could be nearest to a row of one cell, about that cell's centre."""

    labels: np.ndarray
    origin: np.ndarray
    values: np.ndarray
    """float32, with a last column of biases."""
    squared: np.ndarray


class _Round(NamedTuple):
    """An assignment. Its arrays follow the rows of the copy."""

    centres: np.ndarray
    labels: np.ndarray
    bars: np.ndarray
    """A centre whose float32 product with the row is lower is farther than the row's own."""


class DenseRows:
    def __init__(self, rows: Dense, metric: Metric) -> None:
        self._matrix, self.values_per_row = rows.matrix, rows.width
        self.live = live_rows(rows, metric)
        self._present = np.flatnonzero(self.live)
        self._step = max(1, at_once(_VALUES_AT_ONCE) // rows.width)
        self._units: np.ndarray | None = None
        if metric is Metric.COSINE:
            units = np.zeros(len(rows))

            def measure(part: slice) -> None:
                at = self._present[part]
                units[at] = 1 / np.sqrt(np.square(self._wide(at)).sum(axis=1))

            self._for_parts(measure, len(self._present))
            self._units = units
        self.sizes = self._survey(precision_of(rows.dtype))
        # The screen's largest value is then under 2^20.
        self._gain = np.ldexp(1.0, 19 - self.sizes.exponents.max())
        self._error = 2.0 * (rows.width + 8)
        self._copy: _Copy | None = None
        self._latest: _Round | None = None

    def _survey(self, precision: int) -> Sizes:
        peaks, row_peaks, lock = np.zeros(self.values_per_row), np.empty(len(self._present)), threading.Lock()

        def survey(part: slice) -> None:
            values = self._wide(self._present[part])
            row_peaks[part], highest = np.abs(values, out=values).max(axis=1), values.max(axis=0)
            with lock:
                np.maximum(peaks, highest, out=peaks)

        self._for_parts(survey, len(self._present))
        return sizes_from(peaks, row_peaks, precision)

    def nearest(self, centres: np.ndarray) -> np.ndarray:
        labels = np.full(len(self.live), -1, np.int32)
        if len(self._present):
            copy = self._copy = self._copy or self._coded(len(centres) // _CENTRES_PER_CELL)
            # Should memory run out, a half-made round is not kept.
            before, self._latest = self._latest, None
            self._latest = self._round(copy, centres, before)
            labels[copy.positions] = self._latest.labels
        return labels

    def _round(self, copy: _Copy, centres: np.ndarray, before: _Round | None) -> _Round:
        """A row whose centre is where it was `before` need only be tried against those that moved."""
        cells, width, every = copy.cells, self.values_per_row, np.arange(len(centres))
        if before is None or before.centres.shape != centres.shape:
            has_moved = np.ones(len(centres), bool)
            labels, bars = np.zeros(len(copy.values), np.int32), np.empty(len(copy.values))
        else:
            has_moved, labels, bars = (centres != before.centres).any(axis=1), before.labels, before.bars
        # A copy of an earlier centre never wins.
        distinct = every[first_equals(centres, every) == every]
        if len(cells) == 1:
            shared = self._rivals(centres, distinct, cells.centres[0])
            is_rival = np.ones((1, len(distinct)), bool)
        else:
            shared, distances = None, cells.distances_to(centres[distinct])
            is_rival = cells.least(distances) <= cells.most(distances).min(axis=1, keepdims=True)
        most_scores = at_once(_SCORES_AT_ONCE * max(2, min(width, _MOST_ROWS_FOR_WIDTH) // 128))

        def choose(piece: tuple[int, slice]) -> None:
            cell, part = piece
            which = distinct[is_rival[cell]]
            if len(which) == 1:
                labels[part], bars[part] = which[0], -np.inf
                return
            rivals, slots = shared or self._rivals(centres, which, cells.centres[cell]), None
            if np.count_nonzero(is_new := has_moved[which]) <= _MOST_MOVED * len(which):
                slots = _contested(
                    copy, part, has_moved[labels[part]], bars, rivals.values[is_new], most_scores
                )
            step = max(32, most_scores // max(len(which), width // 4))
            if slots is None:
                blocks: list[slice] | list[np.ndarray] = [
                    slice(start, min(start + step, part.stop)) for start in range(part.start, part.stop, step)
                ]
            else:
                blocks = [slots[start : start + step] for start in range(0, len(slots), step)]
            for block in blocks:
                labels[block], bars[block] = self._nearest_rivals(copy, block, rivals, centres)

        visitors = np.maximum(is_rival.sum(axis=1), width // 4)
        work = int(np.diff(copy.offsets) @ visitors) * (width + VALUES_PER_SCORE)
        for_each(choose, tasks(copy.offsets, visitors, most_scores), work, VISIT_COST // 2)
        return _Round(centres.copy(), labels, bars)

    def _rivals(self, centres: np.ndarray, labels: np.ndarray, origin: np.ndarray) -> _Rivals:
        placed, values = centres[labels], np.empty((len(labels), len(origin) + 1), np.float32)
        placed -= origin
        placed *= self._gain
        squared = np.einsum("ij,ij->i", placed, placed)
        values[:, :-1], values[:, -1] = placed, biases(squared, self._error * 2.0**-24)
        return _Rivals(labels, origin, values, squared)

    def _nearest_rivals(
        self, copy: _Copy, block: slice | np.ndarray, rivals: _Rivals, centres: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The labels and bars of some rows of the copy."""
        rows, labels = copy.values[block], rivals.labels
        is_few = len(labels) <= min(_FEW_CENTRES, len(rows) // _ROWS_PER_CENTRE)
        by_centre = is_few and self.values_per_row <= _FEW_VALUES
        products = (rivals.values @ rows.T).T if by_centre else rows @ rivals.values.T
        chosen, bars, close, candidates = screen(
            products, copy.squared[block], rivals.squared, self._error * 2.0**-24
        )
        found, at = labels[chosen], copy.positions[block]
        if len(close):
            is_wanted = candidates.any(axis=0)
            # A close call has two candidates at least, which no product repays.
            if np.count_nonzero(candidates) > len(close) * (2 + is_wanted.sum() / _SCORES_PER_CANDIDATE):
                labels, error = labels[is_wanted], self._error * 2.0**-51
                wide, others = self._wide(at[close]) - rivals.origin, centres[labels] - rivals.origin
                squared = np.einsum("ij,ij->i", others, others)
                products = wide @ others.T
                products += biases(squared, error)
                chosen, _, closer, candidates = screen(
                    products, np.einsum("ij,ij->i", wide, wide), squared, error
                )
                found[close], close = labels[chosen], close[closer]
        if len(close):
            chosen = settle(candidates, lambda ids, to: self.distances(at[close[ids]], centres, labels[to]))
            found[close] = labels[chosen]
        return found, bars

    def distances(self, at: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        found = np.empty(len(at))

        def measure(part: slice) -> None:
            gaps = self._wide(at[part])
            gaps -= centres[labels[part]]
            # Unlike BLAS and einsum, this sum's order depends on the width alone.
            found[part] = np.square(gaps, out=gaps).sum(axis=1)

        self._for_parts(measure, len(at))
        return found

    def all_distances(self, at: np.ndarray, centres: np.ndarray) -> np.ndarray:
        from scipy.spatial.distance import cdist

        found = np.empty((len(at), len(centres)))

        def measure(part: slice) -> None:
            cdist(self._wide(at[part]), centres, "sqeuclidean", out=found[part])

        for_each(measure, self._parts(len(at), self._step), len(at) * centres.size)
        return found

    def terms(
        self, at: np.ndarray, weights: np.ndarray, grid: Grid, joined: np.ndarray, left: np.ndarray
    ) -> tuple[np.ndarray, Add]:
        from scipy.sparse import csr_array

        terms = self._wide(at)
        terms *= weights[:, None]
        terms *= grid.factors[:-1]
        leavers = np.flatnonzero(left >= 0)
        touched, row_ids = np.unique(np.append(joined, left[leavers]), return_inverse=True)
        signs = np.repeat(np.array([1, -1], np.int64), [len(at), len(leavers)])
        changes = csr_array((signs, (row_ids, np.append(np.arange(len(at)), leavers))))

        def add(limb: np.ndarray, digits: np.ndarray, lock: AbstractContextManager) -> None:
            change = changes @ digits
            with lock:
                limb[touched, :-1] += change

        return terms, add

    def gram(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """The products of some rows with all, and each row's own, about an origin that suits them."""
        rows = self._wide(self._present) - self._origin
        return lambda some: (rows @ rows[some].T).T, np.square(rows).sum(axis=1)

    @cached_property
    def _origin(self) -> np.ndarray:
        return middle_of(self._wide, self._present)[0]

    def _coded(self, most_cells: int) -> _Copy:
        cells, labels = Cells.fit(
            self._wide, self._present, self._origin, most_cells, at_once(_VALUES_AT_ONCE)
        )
        order = np.argsort(labels, kind="stable")
        offsets, positions = np.searchsorted(labels[order], np.arange(len(cells) + 1)), self._present[order]
        values, squared = np.empty((len(order), self.values_per_row + 1), np.float32), np.empty(len(order))

        def encode(piece: tuple[int, slice]) -> None:
            cell, part = piece
            rows = self._wide(positions[part])
            rows -= cells.centres[cell]
            rows *= self._gain
            values[part, :-1], values[part, -1], squared[part] = rows, 1, np.einsum("ij,ij->i", rows, rows)

        for_each(encode, pieces(offsets, self._step), 4 * values.size)
        return _Copy(cells, offsets, positions, values, squared)

    def _wide(self, at: np.ndarray) -> np.ndarray:
        wide = self._matrix[at].astype(np.float64, order="C", copy=False)
        if self._units is not None:
            wide *= self._units[at, None]
        return wide

    def _for_parts(self, task: Callable[[slice], None], count: int) -> None:
        for_each(task, self._parts(count, self._step), 4 * count * self.values_per_row)

    @staticmethod
    def _parts(count: int, step: int) -> list[slice]:
        return [slice(start, start + step) for start in range(0, count, step)]


def _contested(
    copy: _Copy, part: slice, has_lost: np.ndarray, bars: np.ndarray, moved: np.ndarray, most_scores: int
) -> np.ndarray:
    """The rows of `part` that have lost their centre, or that one of the `moved` rivals might win."""
    is_contested, others = has_lost.copy(), np.flatnonzero(~has_lost)
    step = max(32, most_scores // max(len(moved), copy.values.shape[1]))
    for start in range(0, len(others) if len(moved) else 0, step):
        at = others[start : start + step]
        best = (moved @ copy.values[part][at].T).max(axis=0)
        is_contested[at] = ~(best < bars[part][at])
    return part.start + np.flatnonzero(is_contested)
