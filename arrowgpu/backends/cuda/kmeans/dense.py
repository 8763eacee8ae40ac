"""Dense rows against centres: a float16 scan, then float64 for the rows that it leaves undecided."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cuda.kmeans.rows import ClusterRows
from arrowgpu.backends.cuda.ops.products import pairwise
from arrowgpu.backends.cuda.runtime.constants import SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Launch, Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, new_array, scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.transfer import download, upload
from arrowgpu.backends.cuda.scan import quantize
from arrowgpu.backends.cuda.scan.cells import centre_distances
from arrowgpu.backends.cuda.scan.plan import plan_scan
from arrowgpu.backends.cuda.topk import repeats
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

QUANTIZING = variant("kmeans/quantize_centres.cu", np.dtype(np.float64), HALF=1)
LISTING = variant("kmeans/list_centres.cu")

# kmeans/scan_centres_hopper.cu: six stages of 192 rows, five of 128 centres, and their barriers.
_HOPPER_ROWS, _HOPPER_THREADS, _HOPPER_SHARED_BYTES = 192, 512, 14 * SLAB_BYTES + 256
# kmeans/assign_directly.cu and kmeans/centre_layout.cuh
_BLOCK_ROWS, _BLOCK_CENTRES, _CANDIDATES = 32, 64, 8
# In float64 terms on a card where those are fast: about what building a small quantized copy takes.
_WORTH_QUANTIZING = 3e8
# Cells repay their building from this many pairs of a row and a centre, if the plain copy leaves this share
# of the rows open in each round, or this share undecided once the centres have spread.
_WORTH_CELLS, _MOST_OPEN, _MOST_UNDECIDED = 1e7, 1 / 128, 1 / 2
# A first round may be the only one, so it must save what building them takes: these float64 terms a row.
_CELL_TERMS = 50_000
# Looking waits for the GPU, so it is done seldom.
_ROUNDS_LOOKED_AT, _ROUNDS_TO_SPREAD = (0, 1, 3, 11, 47), 11
# Past this share of undecided rows, the bound is fitted to the centres of a sample of them.
_MANY_UNDECIDED, _SAMPLED_LABELS = 1 / 8, 1024
# The distances between the cells and the centres are at most a quarter of the working memory.
_WORK_BYTES_PER_CENTRE = 4 * 8 * 512

_Step = Callable[[cupy.ndarray], None]
"""Queues part of an assignment to these centres."""


def scanning(path: str) -> Variant:
    if path == "hopper":
        return variant("kmeans/scan_centres_hopper.cu", HALF=1)
    return variant("kmeans/scan_centres.cu", HALF=1, TENSOR_CORES=int(path == "portable"))


class DenseAssignment(ClusterRows):
    def __init__(self, rows: Dense, metric: Metric, weights: np.ndarray | None) -> None:
        super().__init__(rows, metric, weights)
        self._rows, self._clusters, self._rounds, self._balance = rows, 0, 0, {"shortness": 0.0}
        self.tallies = scratch(4, np.int32)
        """The first two count the rows that the last scan left undecided, and the open ones among them."""
        self._steps: list[_Step] = []
        self._copy: quantize.QuantizedCopy | None = None
        self._note = "k-means needs cells", metric is Metric.COSINE
        self._needs_cells = bool(rows.already_derived(self._note))

    def assign(self, centres: cupy.ndarray) -> None:
        self.now_about(centres)
        self._screen(centres)
        if self._is_too_coarse():
            self._needs_cells = self._rows.derived(self._note, self._rows.device, lambda: True)
            self._rows.forget(quantize.cache_key(self.metric, half=True, fitted=False))
            self._clusters = 0
            self._screen(centres)
        self._steps[-1](centres)
        self._rounds += 1

    def distances(self, centres: cupy.ndarray, part: slice) -> cupy.ndarray:
        matrix = self.arguments["values"][part]
        found = new_array((len(matrix), len(centres)), np.float64)
        pairwise(matrix, centres, self.metric, found)
        return found

    def _screen(self, centres: cupy.ndarray) -> None:
        """All the steps but the last, which settles the open rows."""
        if len(centres) != self._clusters:
            self._clusters, self._rounds, self._steps, self._balance["shortness"] = 0, 0, [], 0.0
            self._steps, self._clusters = self._plan(len(centres)), len(centres)
        fill_bytes(self.tallies, 0)
        for step in self._steps[:-1]:
            step(centres)

    def _is_too_coarse(self) -> bool:
        """Whether this round leaves too much to float64."""
        clusters, rounds = self._clusters, self._rounds
        if rounds not in _ROUNDS_LOOKED_AT or self._needs_cells or not self._can_use_cells(clusters):
            return False
        if self._copy is None:
            return self._is_worth_quantizing(clusters)
        most_open = _MOST_OPEN if rounds else max(_MOST_OPEN, _CELL_TERMS / (clusters * self.width))
        if most_open >= 1:
            return False
        undecided, still_open = download(self.tallies)[:2] / self.count
        if rounds and undecided > _MANY_UNDECIDED:
            self._balance["shortness"] = self._measured_shortness(self._copy)
        return bool(still_open > most_open or (rounds >= _ROUNDS_TO_SPREAD and undecided > _MOST_UNDECIDED))

    def _measured_shortness(self, copy: quantize.QuantizedCopy) -> float:
        """See kmeans/scan_centres.cuh. Rows with no clusters have centres far shorter than themselves."""
        labels = download(self.labels[:: blocks_for(self.count, _SAMPLED_LABELS)])
        squared = download(centre_distances(self.centres, copy.centres, Metric.EUCLIDEAN))[labels]
        return 1 / max(float(np.sqrt(np.median(squared))) * copy.gain, 2.0**-40)

    def _can_use_cells(self, clusters: int) -> bool:
        work_bytes = Budget.on(self._rows.device).work_bytes
        return self.count * clusters >= _WORTH_CELLS and clusters * _WORK_BYTES_PER_CENTRE <= work_bytes

    def _is_worth_quantizing(self, clusters: int) -> bool:
        forced = self.card.forced_path()
        terms = self.count * max(clusters, _BLOCK_CENTRES) * self.width * self.card.float64_cost
        return self.width <= quantize.WIDEST and (forced != "direct" if forced else terms > _WORTH_QUANTIZING)

    def _copy_for(self, clusters: int) -> quantize.QuantizedCopy | None:
        rows, work_bytes = self._rows, Budget.on(self._rows.device).work_bytes
        in_cells = self._needs_cells and clusters * _WORK_BYTES_PER_CENTRE <= work_bytes
        # One that is not cached is not built twice.
        if self._copy is not None and (self._copy.cells is not None) == in_cells:
            return self._copy
        self._copy = None
        if in_cells:
            return quantize.fitted_copy_of(rows, self.metric, True, work_bytes)
        return quantize.quantized_copy_of(rows, self.metric, half=True)

    def _plan(self, clusters: int) -> list[_Step]:
        if self._is_worth_quantizing(clusters):
            self._copy = self._copy_for(clusters)
        copy = self._copy
        if copy is None:
            return [_with_centres(self._settle_open(clusters, None))]

        tiles, cells, steps = blocks_for(clusters, TILE), len(copy.centres), []
        lists: dict[str, Any] = {"spans": None, "listed": None}
        if copy.cells is not None:
            # Most cells list few of the centres. One that finds no room leaves its rows open.
            tiles = min(cells * tiles, max(copy.tiles // 2, cells + tiles))
            lists = {"spans": scratch((cells, 2), np.int32), "listed": scratch(tiles * TILE, np.int32)}
            steps.append(self._listing(copy, clusters, lists))
        codes, facts = scratch(tiles * copy.slabs * SLAB_BYTES, np.uint8), scratch(tiles * TILE, np.uint32)
        firsts = scratch(clusters, np.int32)
        steps.append(repeats.matching_few(firsts, self.width))
        quantize_centres = kernel(QUANTIZING).bind(
            (min(blocks_for(clusters, TILE) * TILE // 4, max(4, 4096 // cells)), cells),
            128,
            centres=None,
            origins=copy.centres,
            firsts=firsts,
            codes=codes,
            facts=facts,
            tallies=self.tallies,
            gain=copy.gain,
            count=clusters,
            width=self.width,
            slabs=copy.slabs,
            **lists,
        )
        words, open_rows = copy.tiles * TILE // 16, scratch(self.count, np.int32)
        lists |= {
            "tallies": self.tallies,
            "positions": copy.positions,
            "tile_cells": copy.tile_cells,
            "undecided": scratch(words, np.uint32),
            "candidates": scratch(copy.tiles * TILE * _CANDIDATES, np.int32),
        }
        path = self.card.path()
        # Hopper's blocks share their centres among rows of any cell, and a short list needs no such speed.
        path = "portable" if path == "hopper" and copy.cells is not None else path
        scan = kernel(scanning(path), "scan_centres").bind(
            *self._scan_shape(path, copy),
            query_codes=copy.codes,
            tile_bounds=copy.tile_bounds,
            live=copy.live,
            row_codes=codes,
            centre_facts=facts,
            labels=self.labels,
            arithmetic=(self.width + 16) * 2.0**-22,
            shortness=0,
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
        # A step that held `self` would keep a streamed block alive until the next garbage collection.
        balance = self._balance
        settling = settle_close, self._settle_open(clusters, open_rows)
        return [
            *steps,
            _with_centres(quantize_centres),
            lambda _: scan(**balance),
            *map(_with_centres, settling),
        ]

    def _listing(self, copy: quantize.QuantizedCopy, clusters: int, lists: dict[str, Any]) -> _Step:
        assert copy.cells is not None
        launch = kernel(LISTING).bind(
            len(copy.centres),
            256,
            distances=None,
            squared_radii=copy.cells.squared_radii,
            first_tiles=upload(copy.first_tiles.astype(np.int32), self._rows.device),
            tallies=self.tallies,
            room=len(lists["listed"]),
            clusters=clusters,
            width=self.width,
            **lists,
        )
        return lambda centres: launch(distances=centre_distances(copy.centres, centres, Metric.EUCLIDEAN))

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


def _with_centres(launch: Launch) -> _Step:
    return lambda centres: launch(centres=centres)
