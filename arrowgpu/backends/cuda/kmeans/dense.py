"""Dense rows against centres: a float16 scan, then float64 for the rows that it leaves undecided."""

from functools import cached_property

import cupy
import numpy as np

from arrowgpu.backends.cuda.kmeans.rows import ClusterRows
from arrowgpu.backends.cuda.ops.products import pairwise
from arrowgpu.backends.cuda.runtime.constants import SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Launch, Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, new_array, scratch, zeroed_scratch
from arrowgpu.backends.cuda.scan import quantize
from arrowgpu.backends.cuda.scan.plan import plan_scan
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

QUANTIZING = variant("kmeans/quantize_centres.cu", np.dtype(np.float64), HALF=1)

# kmeans/scan_centres_hopper.cu: six stages of 192 rows, five of 128 centres, and their barriers.
_HOPPER_ROWS, _HOPPER_THREADS, _HOPPER_SHARED_BYTES = 192, 512, 14 * SLAB_BYTES + 256
# kmeans/assign_directly.cu and kmeans/centre_layout.cuh
_BLOCK_ROWS, _BLOCK_CENTRES, _CANDIDATES = 32, 64, 8
# In float64 terms on a card where those are fast: about what building a small quantized copy takes.
_WORTH_QUANTIZING = 3e8


def scanning(path: str) -> Variant:
    if path == "hopper":
        return variant("kmeans/scan_centres_hopper.cu", HALF=1)
    return variant("kmeans/scan_centres.cu", HALF=1, TENSOR_CORES=int(path == "portable"))


class DenseAssignment(ClusterRows):
    def __init__(self, rows: Dense, metric: Metric, weights: np.ndarray | None) -> None:
        super().__init__(rows, metric, weights)
        self._rows, self._clusters = rows, 0
        self.tallies = scratch(3, np.int32)
        """The first two count the rows that the last scan left undecided, and the open ones among them."""
        self._launches: list[tuple[Launch, bool]] = []

    def assign(self, centres: cupy.ndarray) -> None:
        if len(centres) != self._clusters:
            self._clusters, self._launches = 0, []
            self._launches, self._clusters = self._plan(len(centres)), len(centres)
        self.now_about(centres)
        fill_bytes(self.tallies, 0)
        for launch, reads_centres in self._launches:
            launch(**{"centres": centres} if reads_centres else {})

    def distances(self, centres: cupy.ndarray, part: slice) -> cupy.ndarray:
        matrix = self.arguments["values"][part]
        found = new_array((len(matrix), len(centres)), np.float64)
        pairwise(matrix, centres, self.metric, found)
        return found

    def _plan(self, clusters: int) -> list[tuple[Launch, bool]]:
        """The launches of an assignment, and whether each takes the centres."""
        forced = self.card.forced_path()
        terms = self.count * max(clusters, _BLOCK_CENTRES) * self.width * self.card.float64_slowdown // 2
        worthwhile = forced != "direct" if forced else terms > _WORTH_QUANTIZING
        copy = self._copy if worthwhile and self.width <= quantize.WIDEST else None
        if copy is None:
            return [(self._settle_open(clusters, None), True)]

        tiles = blocks_for(clusters, TILE)
        codes, facts = scratch(tiles * copy.slabs * SLAB_BYTES, np.uint8), scratch(tiles * TILE, np.uint32)
        quantize_centres = kernel(QUANTIZING).bind(
            tiles * TILE // 4,
            128,
            centres=None,
            origin=copy.centre,
            codes=codes,
            facts=facts,
            tallies=self.tallies,
            gain=copy.gain,
            count=clusters,
            width=self.width,
            slabs=copy.slabs,
        )
        words, open_rows = copy.tiles * TILE // 16, scratch(self.count, np.int32)
        lists = {
            "tallies": self.tallies,
            "positions": copy.positions,
            "undecided": scratch(words, np.uint32),
            "candidates": scratch(copy.tiles * TILE * _CANDIDATES, np.int32),
        }
        path = forced or self.card.paths[0]
        scan = kernel(scanning(path), "scan_centres").bind(
            *self._scan_shape(path, copy),
            query_codes=copy.codes,
            tile_bounds=copy.tile_bounds,
            live=copy.live,
            row_codes=codes,
            centre_facts=facts,
            labels=self.labels,
            arithmetic=(self.width + 16) * 2.0**-22,
            queries=copy.tiles * TILE,
            centre_tiles=tiles,
            slabs=copy.slabs,
            **lists,
        )
        settle_close = self.kernel("kmeans/assign_directly.cu", "settle_close").bind(
            min(blocks_for(words, 4), 32 * self.card.multiprocessors),
            128,
            centres=None,
            open_rows=open_rows,
            words=words,
            clusters=clusters,
            **lists,
            **self.arguments,
        )
        settle_open = self._settle_open(clusters, open_rows)
        return [(quantize_centres, True), (scan, False), (settle_close, True), (settle_open, True)]

    @cached_property
    def _copy(self) -> quantize.QuantizedCopy | None:
        return quantize.quantized_copy_of(self._rows, self.metric, half=True)

    def _scan_shape(self, path: str, copy: quantize.QuantizedCopy) -> tuple[int, int, int]:
        if path == "hopper":
            blocks = min(self.card.multiprocessors, blocks_for(copy.tiles * TILE, _HOPPER_ROWS))
            return blocks, _HOPPER_THREADS, _HOPPER_SHARED_BYTES
        plan = plan_scan(self.card, path, "LabelEpilogue", True, copy.slabs, 1, TILE)
        return copy.tiles, plan.threads, plan.shared_bytes

    def _settle_open(self, clusters: int, open_rows: cupy.ndarray | None) -> Launch:
        items = blocks_for(self.count, _BLOCK_ROWS) * blocks_for(clusters, _BLOCK_CENTRES)
        blocks = min(items, 4 * self.card.multiprocessors)
        return self.kernel("kmeans/assign_directly.cu", "settle_open").bind(
            blocks,
            128,
            centres=None,
            open_rows=open_rows,
            tallies=self.tallies,
            part_distances=scratch(blocks * _BLOCK_ROWS, np.float64),
            part_centres=scratch(blocks * _BLOCK_ROWS, np.int32),
            arrivals=zeroed_scratch(blocks, np.uint32),
            clusters=clusters,
            **self.arguments,
        )
