"""A column's cells: centres from a sample, each row's nearest one, and bounds on where a cell's rows lie."""

from math import isqrt
from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.transfer import download, upload
from arrowgpu.backends.cuda.scan import split
from arrowgpu.backends.cuda.topk.eligible import device_rows, settled, unusable
from arrowgpu.backends.placement import move
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import device_of
from arrowgpu.vectors.dense import Dense

# scan/cell_bounds.cuh
_MOST_CELLS = 512
# A cell fills whole tiles, so smaller ones would be mostly padding.
_ROWS_PER_CELL = 1024
_SAMPLE_ROWS, _MEDIAN_ROWS = 4096, 64
# What a cell must take off the sample's logarithms, in sixteenths of a bit: as much as one row can give.
_LEAST_GAIN = 128
_STEPS_BETWEEN_LOOKS = 64
_FEWEST_TO_OUTLINE = 8
_DISTANCE_BYTES = 256 << 20


class Cells(NamedTuple):
    """See scan/cell_bounds.cuh."""

    centres: cupy.ndarray
    labels: cupy.ndarray
    """Each row's cell."""
    squared_radii: cupy.ndarray
    margins: cupy.ndarray
    squared_gaps: cupy.ndarray
    """Between each two centres."""
    squared_lengths: cupy.ndarray
    """Of the centres."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def cells_of(rows: Dense, metric: Metric, work_bytes: int) -> Cells:
    metric = metric if metric is Metric.COSINE else Metric.EUCLIDEAN
    return rows.derived(("cells", metric), rows.device, lambda: _build(rows, metric, work_bytes))


def centre_distances(matrix: cupy.ndarray, centres: cupy.ndarray, metric: Metric) -> cupy.ndarray:
    """Squared distances, under cosine from the rows at length 1; under `dot`, products."""
    distances = scratch((len(matrix), len(centres)), np.float64)
    if split.serves(matrix.shape[1], work_bytes := Budget.on(device_of(matrix)).work_bytes // 4):
        split.distances(matrix, centres, metric, distances, work_bytes, to_centres=True)
        return distances
    kernel(variant("scan/measure_cells.cu", matrix.dtype), "centre_distances")(
        blocks_for(len(matrix), 128) * blocks_for(len(centres), 64),
        256,
        rows=matrix,
        centres=centres,
        distances=distances,
        count=len(matrix),
        width=matrix.shape[1],
        cells=len(centres),
        metric=METRIC_CODES[metric],
    )
    return distances


def cells_of_streamed(
    rows: Dense, metric: Metric, budget: Budget
) -> tuple[Cells, np.ndarray, np.ndarray] | None:
    """For host rows: cells with no labels, the labels, and the unusable rows. None without groups."""
    own, device = metric if metric is Metric.COSINE else Metric.EUCLIDEAN, budget.device
    size = min(len(rows), _SAMPLE_ROWS, max(1, budget.work_bytes // (32 * rows.width)))
    sample = move(rows.take(np.linspace(0, len(rows) - 1, size).astype(np.int64)), device)
    centres = _Sample(sample, own, budget.work_bytes // 2, len(rows)).centres()
    if len(centres) < _FEWEST_TO_OUTLINE:
        return None
    bounds, labels, not_usable = _no_bounds(len(centres)), [], []
    for start, block in Blocks(rows.apart(borrowed=True), budget, extra_per_row=4):
        labels.append(download(_measured(block, centres, own, bounds, budget.work_bytes // 2)))
        not_usable.append(start + unusable(block, metric))
    return _cells(centres, scratch(0, np.int16), bounds), np.concatenate(labels), np.concatenate(not_usable)


def _build(rows: Dense, metric: Metric, work_bytes: int) -> Cells:
    centres = _Sample(rows, metric, work_bytes, len(rows)).centres()
    bounds = _no_bounds(len(centres))
    return _cells(centres, _measured(rows, centres, metric, bounds, work_bytes), bounds)


def _no_bounds(cells: int) -> dict[str, cupy.ndarray]:
    return {
        "squared_radii": zeroed_scratch(cells, np.float64),
        "margins": fill_bytes(scratch((cells, cells), np.int64), 0x7F),
    }


def _measured(
    rows: Dense, centres: cupy.ndarray, metric: Metric, bounds: dict[str, cupy.ndarray], work_bytes: int
) -> cupy.ndarray:
    """Widens `bounds` to hold for these rows, and gives their labels."""
    (matrix, valid), labels = device_rows(rows), scratch(len(rows), np.int16)
    step = max(1, min(work_bytes // 2, _DISTANCE_BYTES) // (8 * len(centres)))
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        kernel(variant("scan/measure_cells.cu", rows.dtype), "assign_cells")(
            blocks_for(len(labels[part]), 8),
            256,
            distances=centre_distances(matrix[part], centres, metric),
            valid=None if valid is None else valid[part],
            labels=labels[part],
            count=len(labels[part]),
            width=rows.width,
            cells=len(centres),
            metric=METRIC_CODES[metric],
            **bounds,
        )
    return labels


def _cells(centres: cupy.ndarray, labels: cupy.ndarray, bounds: dict[str, cupy.ndarray]) -> Cells:
    gaps = centre_distances(centres, centres, Metric.EUCLIDEAN)
    lengths = centre_distances(centres, zeroed_scratch(centres[:1].shape, np.float64), Metric.EUCLIDEAN)
    return Cells(centres, labels, squared_gaps=gaps, squared_lengths=settled(lengths), **bounds)


class _Sample:
    def __init__(self, rows: Dense, metric: Metric, work_bytes: int, count: int) -> None:
        """`rows` stand for a column of `count`."""
        size = min(len(rows), _SAMPLE_ROWS, isqrt(work_bytes // 20), max(1, work_bytes // (32 * rows.width)))
        self._most_cells = max(1, min(_MOST_CELLS, count // _ROWS_PER_CELL, size // 4))
        # Where there are fewer rows than this, some are taken twice.
        size = max(8, size - size % 8)
        self._source, self._device = variant("scan/choose_cells.cu", rows.dtype), rows.device
        self._rows = scratch((size, rows.width), np.float64)
        matrix, valid = device_rows(rows)
        kernel(self._source, "widen_sample")(
            blocks_for(size, 4),
            128,
            rows=matrix,
            valid=valid,
            sample=self._rows,
            count=len(rows),
            size=size,
            width=rows.width,
            metric=METRIC_CODES[metric],
        )

    def centres(self) -> cupy.ndarray:
        """The first is for the rows that no other is nearer to than the middle of the column is."""
        lengths = centre_distances(self._rows, zeroed_scratch(self._rows[:1].shape, np.float64), Metric.DOT)
        # Shuffled, so that the first few of a cell's rows stand for it whatever the column's order.
        usable = np.random.default_rng(0).permutation(np.flatnonzero(download(lengths) == 0))
        middle = self._medians(usable, np.zeros(len(usable), np.int32))
        return self._medians(usable, self._labels(middle)[usable])

    def _labels(self, middle: cupy.ndarray) -> np.ndarray:
        size, won = len(self._rows), zeroed_scratch(self._most_cells, np.uint64)
        labels = zeroed_scratch(size, np.int32)
        pick = kernel(self._source, "pick_centre").bind(
            blocks_for(size, 8),
            256,
            logs=self._logs_to(self._rows),
            nearest=self._logs_to(middle),
            labels=labels,
            gains=scratch(size, np.int32),
            won=won,
            size=size,
            least_gain=_LEAST_GAIN,
            step=0,
        )
        for step in range(self._most_cells):
            if step and step % _STEPS_BETWEEN_LOOKS == 0 and not download(won)[step - 1]:
                break
            pick(step=step)
        return download(labels)

    def _logs_to(self, centres: cupy.ndarray) -> cupy.ndarray:
        squared = centre_distances(self._rows, centres, Metric.EUCLIDEAN)
        logs = scratch(squared.shape, np.int16)
        kernel(self._source, "take_logs")(
            blocks_for(logs.size, 256), 256, squared=squared, logs=logs, count=logs.size
        )
        return logs

    def _medians(self, which: np.ndarray, labels: np.ndarray) -> cupy.ndarray:
        """A centre for each label that some of the sampled rows `which` have, or else one at the origin."""
        order = np.argsort(labels, kind="stable")
        _, starts, cells = np.unique(labels[order], return_index=True, return_inverse=True)
        ranks = np.arange(len(order)) - starts[cells]
        members, kept = np.full((max(1, len(starts)), _MEDIAN_ROWS), -1, np.int32), ranks < _MEDIAN_ROWS
        members[cells[kept], ranks[kept]] = which[order[kept]]
        width = self._rows.shape[1]
        centres = scratch((len(members), width), np.float64)
        kernel(self._source, "cell_medians")(
            (blocks_for(width, 4), len(members)),
            128,
            sample=self._rows,
            members=upload(members, self._device),
            centres=centres,
            most=_MEDIAN_ROWS,
            width=width,
        )
        return centres
