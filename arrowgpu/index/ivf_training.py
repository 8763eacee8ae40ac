"""From rows to the layout of their inverted lists: a frame, k-means on a sample, and a label for each row."""

from collections.abc import Iterator

import numpy as np

from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.ivf import IvfFrame
from arrowgpu.backends.placement import move, move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.cluster.kmeans import Lloyd
from arrowgpu.cluster.kmeans_rows import ClusteredColumn
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress, tracked
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_into, new_rows_on

_FRAME_SAMPLE = 1024
_MOST_BLOCK_BYTES = 2 << 30
_BLOCK_BYTES_PER_VALUE, _BLOCK_BYTES_PER_ROW = 8, 256
_CENTRE_BITS = 11
# Sampled rows for each list, and rounds. A CPU would take minutes over what a GPU does unnoticed.
_ON_CPU, _ON_GPU = (40, 6), (128, 10)


def in_blocks(rows: Dense, budget: Budget, label: str, reserved: int = 0) -> Iterator[tuple[int, Dense]]:
    """Blocks on the work device, with room to frame and label them, of which no copy stays behind."""
    most = _MOST_BLOCK_BYTES + reserved
    budget = budget._replace(row_bytes=min(budget.row_bytes or most, most))
    extra = _BLOCK_BYTES_PER_VALUE * rows.width + _BLOCK_BYTES_PER_ROW
    with Progress(label, len(rows)) as task:
        for start, block in Blocks(rows.apart(borrowed=True), budget, extra, reserved=reserved):
            yield start, block
            task.advance(len(block))
            del block


def frame_for(rows: Dense, metric: Metric, random: np.random.Generator) -> IvfFrame:
    """Medians, which a few wild rows cannot move, bring the usual row to the origin and a size near 1."""
    sample = move_array(rows.take(_sampled(rows, _FRAME_SAMPLE, random)).matrix, "cpu").astype(np.float64)
    if not len(sample):
        return IvfFrame(metric, np.zeros(rows.width), 1.0)
    if metric is Metric.COSINE:
        sample /= np.linalg.norm(sample, axis=1, keepdims=True)
    origin = np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2].copy()
    peaks = np.abs(sample / 2 - origin / 2).max(axis=1)
    peaks = np.sort(peaks[peaks > 0]) if peaks.any() else np.abs(origin).max(keepdims=True)
    exponent = int(np.frexp(peaks[len(peaks) // 2])[1]) + 1
    return IvfFrame(metric, origin, 2.0 ** max(-1000, min(-exponent, 1000)))


def centres_for(
    rows: Dense, frame: IvfFrame, lists: int, backend: Backend, random: np.random.Generator
) -> np.ndarray:
    """There are at least as many usable rows as lists."""
    per_list, rounds = _ON_CPU if backend.device == "cpu" else _ON_GPU
    positions = _sampled(rows, per_list * lists, random)

    def frame_sample(budget: Budget) -> Dense:
        # k-means streams a sample that is too large to stay on the device.
        fits = budget.row_bytes is None or 16 * len(positions) * rows.width <= budget.row_bytes
        out = new_rows_on(backend.device if fits else "cpu", (len(positions), rows.width), np.float32)
        step = max(1, budget.work_bytes // (rows.width * (rows.dtype.itemsize + 4) + 16))
        for start in tracked(range(0, len(positions), step), "sampling"):
            part = move(rows.take(positions[start : start + step]), backend.device).matrix
            part = backend.ivf.framed(part, frame)
            copy_into(out[start : start + step], part if fits else move_array(part, "cpu"))
            del part
        return Dense(out)

    sample = within_memory(backend, frame_sample)
    seeds = sample.take(np.sort(random.choice(len(sample), lists, replace=False)))
    column = ClusteredColumn(sample, Metric.EUCLIDEAN, lists)
    start = move_array(seeds.matrix, "cpu").astype(np.float64)
    return rounded(move_array(Lloyd(column, column.survey().sizes).run(start, rounds).centres, "cpu"))


def rounded(centres: np.ndarray) -> np.ndarray:
    fractions, exponents = np.frexp(centres.astype(np.float32))
    return np.ldexp(np.rint(fractions * 2**_CENTRE_BITS), exponents - _CENTRE_BITS)


def labels_for(rows: Dense, frame: IvfFrame, centres: np.ndarray, backend: Backend) -> np.ndarray:
    def attempt(budget: Budget) -> np.ndarray:
        labels, wide = np.empty(len(rows), np.int32), move_array(centres.astype(np.float64), backend.device)
        for start, block in in_blocks(rows, budget, "sorting into lists", 2 * wide.nbytes):
            column = ClusteredColumn(
                Dense(backend.ivf.framed(block.matrix, frame)), Metric.EUCLIDEAN, len(centres)
            )
            labels[start : start + len(block)] = column.labels(wide, "cpu")
            del block, column
        return labels

    labels = within_memory(backend, attempt)
    if rows.valid is not None:
        labels[~rows.valid] = -1
    return labels


def _sampled(rows: Dense, size: int, random: np.random.Generator) -> np.ndarray:
    """The ascending positions of up to `size` rows that are not null."""
    usable = None if rows.valid is None else np.flatnonzero(rows.valid)
    count = len(rows) if usable is None else len(usable)
    drawn = np.sort(random.choice(count, min(size, count), replace=False, shuffle=False))
    return drawn if usable is None else usable[drawn]
