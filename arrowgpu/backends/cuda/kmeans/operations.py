"""A GPU's `KMeansOperations`."""

from collections.abc import Iterable, Iterator
from functools import cache
from math import ldexp

import cupy
import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.cpu.kmeans import operations as on_the_host
from arrowgpu.backends.cuda.kmeans.dense import LISTING, QUANTIZING, DenseAssignment, scanning
from arrowgpu.backends.cuda.kmeans.rows import ClusterRows, rows_source
from arrowgpu.backends.cuda.kmeans.sparse import SparseAssignment
from arrowgpu.backends.cuda.runtime import transfer
from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.scan.quantize import slabs_for
from arrowgpu.backends.fixed_point import Grid
from arrowgpu.backends.kmeans import TRIALS, Assignment, Move, MoveSummary
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_MOVING = rows_source("kmeans/move_centres.cu")
# kmeans/spread_seeds.cu
_SPREAD_ROWS = 64


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield from (LISTING, QUANTIZING, _MOVING, *map(scanning, card.paths[:-1]))
    for value_type in value_types:
        for file in (
            "kmeans/assign_directly.cu",
            "kmeans/cluster_rows.cu",
            "kmeans/cluster_sums.cu",
            "kmeans/spread_seeds.cu",
        ):
            yield rows_source(file, value_type)
    # Sparse rows load their values as dense ones do.
    for index_type in (np.int32, np.int64):
        for file in ("kmeans/assign_sparse.cu", "kmeans/cluster_rows.cu", "kmeans/cluster_sums.cu"):
            yield rows_source(file, np.float32, index_type)


def working_bytes(rows: Dense | Sparse) -> tuple[int, int]:
    """Labels, distances, weights, tickets; for dense rows also making a quantized copy, and the lists."""
    if isinstance(rows, Sparse):
        return 56, 0
    strided = not rows[:2].values.flags.c_contiguous
    return 160 + slabs_for(
        rows.width, True
    ) * SEGMENT_BYTES * 7 // 4 + strided * rows.width * rows.dtype.itemsize, 0


def assignment(rows: Dense | Sparse, metric: Metric, weights: np.ndarray | None) -> Assignment:
    if isinstance(rows, Dense):
        return DenseAssignment(rows, metric, weights)
    return SparseAssignment(rows, metric, weights)


def move(centres: cupy.ndarray, sums: cupy.ndarray, grid: Grid, spherical: bool) -> Move:
    clusters, width = centres.shape
    moved, report = scratch(centres.shape, np.float64), scratch((2, clusters), np.float64)
    kernel(_MOVING)(
        clusters,
        128 if width <= 4096 else 1024,
        sums=sums,
        factors=grid.factors,
        centres=centres,
        moved=moved,
        outcome=report,
        radix=2.0**grid.bits,
        width=width,
        limbs=grid.limbs,
        spherical=spherical,
    )
    done = cupy.cuda.Event(disable_timing=True)
    done.record()

    @cache
    def outcome() -> MoveSummary:
        done.synchronize()
        with transfer.side_stream(report.device.id):
            shifts, weights = transfer.read_into(np.empty(report.shape), report)
        return MoveSummary(float(shifts.sum()), weights)

    return Move(moved, outcome)


def spread(rows: Dense | Sparse, metric: Metric, weights: np.ndarray, dice: np.ndarray) -> np.ndarray:
    if isinstance(rows, Sparse):
        # A step reads only the few rows that share a term with its trials.
        with np.errstate(all="ignore"):
            return on_the_host.spread(placement.move(rows, "cpu"), metric, weights, dice)
    wide, packs = ClusterRows(rows, metric, weights), blocks_for(rows.width, 4)
    sample, chosen = scratch((len(rows), 4 * packs), np.float32), scratch(len(dice), np.int64)
    # The largest value comes to 2^45, which leaves most of float32's range to the squares of the others.
    gain = ldexp(1.0, 45 - int(wide.sizes.exponents.max()))
    wide.kernel("kmeans/spread_seeds.cu", "narrow_sample")(
        blocks_for(len(rows), 4), 128, sample=sample, gain=gain, packs=packs, **wide.arguments
    )
    block_rows = _SPREAD_ROWS * blocks_for(len(rows), _SPREAD_ROWS * wide.card.multiprocessors)
    blocks = blocks_for(len(rows), block_rows)
    launch = wide.kernel("kmeans/spread_seeds.cu").bind(
        blocks,
        32 * TRIALS,
        sample=sample,
        weights=wide.arguments["weights"],
        dice=transfer.upload(dice, rows.device),
        chosen=chosen,
        nearest=scratch(2 * TRIALS * len(rows), np.float32),
        costs=scratch(2 * TRIALS * blocks, np.float64),
        tried=scratch(2 * TRIALS, np.int32),
        count=len(rows),
        packs=packs,
        block_rows=block_rows,
        step=0,
        clusters=len(dice),
    )
    for step in tracked(range(-1, len(dice) + 1), "k-means++", "centre"):
        launch(step=step)
    return transfer.download(chosen)
