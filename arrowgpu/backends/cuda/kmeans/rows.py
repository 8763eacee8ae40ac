"""What dense and sparse rows share when they are assigned to centres on a GPU."""

from fractions import Fraction
from math import inf
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime import transfer
from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import Kernel, Launch, Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch, zeroed_scratch
from arrowgpu.backends.cuda.topk.eligible import device_rows
from arrowgpu.backends.fixed_point import LEAST_EXPONENT, Grid, Sizes, precision_of
from arrowgpu.backends.kmeans import Lottery
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sorting import sort
from arrowgpu.vectors.sparse import Sparse

# kmeans/cluster_rows.cu
_COST_BINS = 66

_COUNTERS = 4096


class _Surveyed(NamedTuple):
    units: cupy.ndarray
    sizes: Sizes
    missing: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.units.nbytes


def rows_source(file: str, value_type: Any = np.float32, index_type: Any = None) -> Variant:
    """For kmeans/cluster_rows.cuh. Dense rows have no `index_type`."""
    sparse = index_type is not None
    return variant(
        file, np.dtype(value_type), SPARSE=int(sparse), INDEX=np.dtype(index_type if sparse else "i4")
    )


def unlabelled(count: int) -> cupy.ndarray:
    return fill_bytes(scratch(count, np.int32), 0xFF)


class ClusterRows:
    """An `Assignment` but for `assign` and `distances`. `arguments` are those of `ClusterRowsArgs`."""

    def __init__(self, rows: Dense | Sparse, metric: Metric, weights: np.ndarray | None) -> None:
        self.card, self.metric, self.count, self.width = current_card(), metric, len(rows), rows.width
        self._device = rows.device
        if isinstance(rows, Dense):
            offsets, indices, values = None, None, device_rows(rows).matrix
        else:
            offsets, indices, values = rows.csr
            indices, values = (array if len(array) else None for array in (indices, values))
        self._types = rows.dtype, None if offsets is None else offsets.dtype
        self.labels = unlabelled(len(rows))
        self.arguments: dict[str, Any] = {
            "values": values,
            "offsets": offsets,
            "indices": indices,
            "weights": None if weights is None else transfer.upload(weights, rows.device),
            "labels": self.labels,
            "count": len(rows),
            "width": rows.width,
        }
        key = "cluster sizes", metric is Metric.COSINE
        self.arguments["units"], self.sizes, self.missing = rows.derived(
            key, rows.device, lambda: self._survey(rows)
        )
        self.own_distances = scratch(len(rows), np.float64)
        self._grid: Grid | None = None
        self._sums: cupy.ndarray = None
        self._summing: list[Launch] = []
        self._cost: cupy.ndarray | None = None

    def kernel(self, file: str, name: str | None = None) -> Kernel:
        return kernel(rows_source(file, *self._types), name)

    def filling_blocks(self, threads: int) -> int:
        """For a kernel whose warps take rows by turns."""
        return min(blocks_for(32 * self.count, threads), self.card.multiprocessors * 2048 // threads)

    def now_about(self, centres: cupy.ndarray) -> None:
        self.centres, self._cost = centres, None

    def sums(self, grid: Grid) -> cupy.ndarray:
        if grid is not self._grid or self._sums.shape[1] != len(self.centres):
            self._grid, self._sums, self._summing = None, None, []
            self._sums = zeroed_scratch((grid.limbs, len(self.centres), self.width + 1), np.int64)
            self._grid, self._summing = grid, self._sum_launches(grid)
        for launch in self._summing:
            launch()
        return self._sums

    def cost(self) -> Fraction:
        bins = transfer.download(self._measured()).tolist()
        return Fraction(sum(count << 32 * at for at, count in enumerate(bins)), 1 << 1075)

    def draw(self, lottery: Lottery, start: int) -> np.ndarray:
        size, seed, per_distance, per_cluster = lottery
        if seed is None or per_cluster is not None:
            self._measured()
        tickets = scratch(self.count, np.uint64)
        self.kernel("kmeans/cluster_rows.cu", "draw_tickets")(
            blocks_for(self.count, 256),
            256,
            distances=self.own_distances,
            per_cluster=None if per_cluster is None else transfer.upload(per_cluster, self._device),
            tickets=tickets,
            per_distance=per_distance,
            seed=seed or 0,
            start=start,
            seeded=seed is not None,
            **self.arguments,
        )
        if size < self.count:
            sort(tickets)
        return transfer.download(tickets[max(0, self.count - size) :])

    def _measured(self) -> cupy.ndarray:
        if self._cost is None:
            self._cost = zeroed_scratch(_COST_BINS, np.uint64)
            self.kernel("kmeans/cluster_rows.cu", "cost_rows")(
                self.filling_blocks(256),
                256,
                centres=self.centres,
                distances=self.own_distances,
                bins=self._cost,
                **self.arguments,
            )
        return self._cost

    def _survey(self, rows: Dense | Sparse) -> _Surveyed:
        units, found = scratch(len(rows), np.float64), zeroed_scratch(self.width + 2, np.int32)
        self.kernel("kmeans/cluster_rows.cu", "size_rows")(
            self.filling_blocks(256),
            256,
            units=units,
            valid=None if rows.valid is None else transfer.upload(rows.valid, rows.device),
            peaks=found[2:],
            report=found,
            metric=METRIC_CODES[self.metric],
            **self.arguments,
        )
        words = transfer.download(found)
        present, any_peak = int(words[0]), bool(words[1])
        words[1] = 0x7FFFFFFF - words[1]
        exponents = np.maximum((words[1:] >> 20) - 1022, LEAST_EXPONENT)
        sizes = Sizes(
            present, exponents[1:], int(exponents[0]) if any_peak else inf, precision_of(rows.dtype)
        )
        missing = (
            np.flatnonzero(transfer.download(units) == 0) if present < len(rows) else np.empty(0, np.int64)
        )
        return _Surveyed(units, sizes, missing)

    def _sum_launches(self, grid: Grid) -> list[Launch]:
        clusters, dense = len(self.centres), self.arguments["offsets"] is None
        copies = max(1, _COUNTERS // clusters)
        arguments = self.arguments | {
            "factors": grid.factors,
            "sums": self._sums,
            "summed": unlabelled(self.count),
            "counts": zeroed_scratch(clusters * copies + 1, np.uint32) if dense else None,
            "places": scratch(clusters * copies + 1, np.uint32) if dense else None,
            "moves": scratch(4 * self.count, np.int32) if dense else None,
            "radix": 2.0**grid.bits,
            "clusters": clusters,
            "copies": copies,
            "limbs": grid.limbs,
        }
        shapes = {"add_sparse_moves": (blocks_for(self.count, 4), 128)}
        if dense:
            shapes = {
                "count_moves": (min(blocks_for(self.count, 1024), 2 * self.card.multiprocessors), 1024),
                "place_moves": (blocks_for(self.count, 256), 256),
                "add_moves": (min(blocks_for(self.count, 4), 20 * self.card.multiprocessors), 128),
            }
        return [
            self.kernel("kmeans/cluster_sums.cu", name).bind(*shape, **arguments)
            for name, shape in shapes.items()
        ]
