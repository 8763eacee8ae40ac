"""Exact search in rounds, which passes over the cells that are too far (docs/internals/exactness.md).

Each round scans more rows than the last, nearest cells first, for those that could beat the k-th hit so far.
Nothing is guessed, so the only way to fail is to have more candidates than there is room for.
"""

from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.budget import spans_within
from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES, SEGMENT_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.transfer import download, upload
from arrowgpu.backends.cuda.scan.cells import Cells, centre_distances
from arrowgpu.backends.cuda.scan.plan import VisitGroups, items_of, plan_blocks, scan_source
from arrowgpu.backends.cuda.scan.quantize import QuantizedCopy
from arrowgpu.backends.cuda.topk.batch import Batch, Leftovers, leftovers_of
from arrowgpu.backends.cuda.topk.ranking import first_ranked, plan_ranking
from arrowgpu.backends.cuda.topk.results import Results
from arrowgpu.backends.protocol import Question
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import device_of

PLANNING = variant("knn/plan_visits.cu")

_FEWEST_CANDIDATES, _CANDIDATES_PER_HIT = 4096, 48
# Every row of the first round is a candidate. After it, a round finds about k times its growth.
_FEWEST_FIRST_ROWS, _FIRST_ROWS_PER_HIT = 256, 4
_USUAL_CANDIDATES, _LEAST_GROWTH, _MOST_GROWTH = 160, 8, 64
# For few queries a round's launches cost more than its candidates, so it takes up to this many times more.
_MOST_HASTE, _UNHURRIED_QUERIES = 32, 4096
# Each query's distance, floor, level and ticket for a cell; a visit's owner, bounds and score map.
_BYTES_PER_CELL = 21 + 44


def visit_scan(path: str, half: bool) -> Variant:
    return scan_source(path, half, "CollectEpilogue", "knn/scan_visits.cu")


class _LiveRows(NamedTuple):
    """What a search may find in each cell."""

    bits: cupy.ndarray
    counts: cupy.ndarray
    """For each cell, up to the end of each level."""
    end_tiles: np.ndarray
    slot_components: cupy.ndarray | None
    cell_components: cupy.ndarray | None


class PrunedSearch:
    """Searches of one quantized copy for one question and filter, with `room` times the usual candidates."""

    def __init__(
        self,
        card: Card,
        copy: QuantizedCopy,
        matrix: cupy.ndarray,
        question: Question,
        allowed: cupy.ndarray | None,
        components: cupy.ndarray | None,
        work_bytes: int,
        room: int = 1,
    ) -> None:
        self.card, self.copy, self.matrix, self.question = card, copy, matrix, question
        self.levels = max(1, (int(np.diff(copy.first_tiles).max() - 1).bit_length() + 1) // 2)
        self._usual = usual = max(_FEWEST_CANDIDATES, _CANDIDATES_PER_HIT * question.k)
        self._work_bytes = work_bytes
        self.capacity = min(copy.tiles * TILE, max(usual, min(room * usual, work_bytes // 16)))
        self.visits_at_once = work_bytes // 4 // (copy.slabs * SEGMENT_BYTES)
        own_bytes = 8 * (self.capacity + matrix.shape[1]) + plan_ranking(card, question.k, 1).spill_bytes
        own_bytes += _BYTES_PER_CELL * len(copy.centres) + copy.slabs * SEGMENT_BYTES
        self.bytes_per_query = own_bytes * 4 // 3
        if allowed is None and components is None:
            key = copy.workspaces.key("live rows", question.k)
            self.live = copy.workspaces.take(key) or self._live_rows(None, None)
            copy.workspaces.keep(key, self.live, self.live.bits.nbytes)
        else:
            self.live = self._live_rows(allowed, components)

    def run(self, batch: Batch, found: Results) -> Leftovers:
        return _Rounds(self, batch).run(found)

    def capacity_for(self, count: int) -> int:
        """The candidates that each of `count` queries has room for, with what memory they leave."""
        spare = max(0, self._work_bytes // count - self.bytes_per_query - 8 * self.matrix.shape[1]) * 3 // 32
        wanted = max(self.capacity, self._usual * max(2, _haste(count)))
        return min(self.copy.tiles * TILE, self.capacity + spare, wanted)

    def _live_rows(self, allowed: cupy.ndarray | None, components: cupy.ndarray | None) -> _LiveRows:
        copy, device = self.copy, device_of(self.matrix)
        # A row's first k repeats may all be in the query's own component.
        if copy.repeats is not None and components is None:
            allowed = copy.repeats.thinned(len(self.matrix), self.question.k, allowed)
        bits, by_slot = copy.live_among(allowed), None if components is None else components[copy.positions]
        summaries = zeroed_scratch((len(copy.centres), self.levels + 3), np.int32)
        kernel(PLANNING, "count_live")(
            blocks_for(copy.tiles, 8),
            256,
            live=bits,
            tile_cells=copy.tile_cells,
            first_tiles=upload(copy.first_tiles.astype(np.int32), device),
            slot_components=by_slot,
            summaries=summaries,
            tiles=copy.tiles,
            levels=self.levels,
        )
        summaries = download(summaries)
        highest, lowest = summaries[:, 1] - 1, 0x7FFFFFFF - summaries[:, 2]
        by_cell = None if components is None else upload(np.where(highest == lowest, highest, -1), device)
        summaries[:, 2] = 0
        counts = upload(summaries[:, 2:].cumsum(axis=1, dtype=np.int32), device)
        return _LiveRows(bits, counts, summaries[:, 0], by_slot, by_cell)


class _Rounds:
    """The working memory and the launches of one batch."""

    def __init__(self, search: PrunedSearch, batch: Batch) -> None:
        copy, (count, width), (_, metric, radius) = search.copy, batch.queries.shape, search.question
        self._search, self._own, self._count, self._device = (
            search,
            batch.own,
            count,
            device_of(batch.queries),
        )
        self._shape = {"count": count, "cells": len(copy.centres)}
        self._metric = {"width": width, "metric": METRIC_CODES[metric]}
        self._queries, self._limits = scratch((count, width), np.float64), scratch(count, np.float64)
        self._states, self._measured = zeroed_scratch(count, np.uint8), zeroed_scratch(count, np.int32)
        self._hit_counts, self._tickets = (
            scratch(count, np.int32),
            scratch((count, len(copy.centres)), np.int32),
        )
        self._capacity = search.capacity_for(count)
        self._lists = {
            "candidates": scratch((count, self._capacity), np.uint64),
            "candidate_counts": scratch(count, np.int32),
            "capacity": self._capacity,
        }
        kernel(variant("knn/widen_queries.cu", batch.queries.dtype))(
            blocks_for(count, 4),
            128,
            queries=batch.queries,
            exact=self._queries,
            limits=self._limits,
            limit_positions=scratch(count, np.int32),
            listed_counts=self._lists["candidate_counts"],
            hit_counts=self._hit_counts,
            saw_unusable=scratch(1, np.int32),
            radius=radius,
            count=count,
            **self._metric,
        )
        if batch.limits is not None:
            cupy.minimum(self._limits, batch.limits, out=self._limits)

    def run(self, found: Results) -> Leftovers:
        search, k = self._search, self._search.question.k
        sizes = scratch(len(search.copy.centres) * search.levels**2 + 1, np.int32)
        plan = kernel(PLANNING, "plan_visits").bind(
            blocks_for(self._count, 4),
            128,
            limits=self._limits,
            states=self._states,
            own=self._own,
            cell_components=search.live.cell_components,
            live_counts=search.live.counts,
            done=zeroed_scratch(self._tickets.shape, np.uint8),
            tickets=self._tickets,
            group_sizes=sizes,
            levels=search.levels,
            budget=0,
            **self._cell_bounds(),
            **self._shape,
        )
        budget, haste = max(_FEWEST_FIRST_ROWS, _FIRST_ROWS_PER_HIT * k), _haste(self._count)
        budget, pairs, resumes = max(budget, min(budget * haste, self._capacity // 8)), 0, False
        growth = max(_LEAST_GROWTH, min(_USUAL_CANDIDATES * min(haste, 4) // k, _MOST_GROWTH))
        growth *= 1 + (haste >= 16)
        while True:
            fill_bytes(sizes, 0)
            plan(budget=min(budget, 1 << 30))
            on_host = download(sizes)
            groups, owners = self._numbered(on_host[:-1])
            if len(owners) or not resumes:
                self._rerank(self._scan(groups, owners), found, resumes)
            pairs += TILE * int(groups.sizes @ (groups.end_tiles - groups.first_tiles))
            if not on_host[-1]:
                return leftovers_of(self._states, self._measured, k, pairs)._replace(limits=self._limits)
            budget, resumes = budget * growth, True

    def _cell_bounds(self) -> dict[str, cupy.ndarray | None]:
        cells = self._search.copy.cells
        if cells is None:
            return {"distances": None, "floors": None}
        return {**cell_bounds(cells, self._queries, self._search.question.metric)}

    def _numbered(self, all_sizes: np.ndarray) -> tuple[VisitGroups, cupy.ndarray]:
        """The groups that have visits, and each visit's query. The tickets become the visits' numbers."""
        search, (which,) = self._search, all_sizes.nonzero()
        cells, before, reached = np.unravel_index(which, (self._shape["cells"], search.levels, search.levels))
        sizes, starts = all_sizes[which].astype(np.int64), search.copy.first_tiles[cells]
        offsets = np.concatenate([[0], np.cumsum(-(-sizes // TILE) * TILE)])
        ends = np.minimum(starts + (4 << 2 * reached), search.live.end_tiles[cells])
        groups = VisitGroups(cells, sizes, offsets, starts + (before > 0) * (1 << 2 * before), ends)
        owners = scratch(int(offsets[-1]), np.int32)
        if len(which):
            all_sizes[which] = offsets[:-1]
            kernel(PLANNING, "number_visits")(
                blocks_for(self._tickets.size, 256),
                256,
                group_starts=upload(all_sizes, self._device),
                tickets=self._tickets,
                owners=fill_bytes(owners, 0xFF),
                levels=search.levels,
                **self._shape,
            )
        return groups, owners

    def _scan(self, groups: VisitGroups, owners: cupy.ndarray) -> cupy.ndarray | None:
        """Lists each query's candidates, and gives each visit's score map."""
        if not len(owners):
            return None
        search, copy, path = self._search, self._search.copy, self._search.card.path()
        maps = scratch((len(owners), 3), np.float64)
        for part in spans_within(groups.offsets, search.visits_at_once):
            offsets = groups.offsets[part.start : part.stop + 1]
            visits, count = slice(offsets[0], offsets[-1]), int(offsets[-1] - offsets[0])
            blocks = plan_blocks(search.card, path, copy.slabs, count)
            items = items_of(groups, part, blocks)
            visit_cells = np.repeat(groups.cells[part], np.diff(offsets) // TILE)
            tables = upload(np.concatenate([items.ravel(), visit_cells], dtype=np.int32), self._device)
            codes = scratch(count * copy.slabs * SEGMENT_BYTES, np.uint8)
            shared: dict[str, Any] = {
                "owners": owners[visits],
                "query_bounds": scratch((count, 4), np.float32),
            }
            kernel(variant("knn/quantize_visits.cu", self._queries.dtype, HALF=int(copy.half)))(
                count // 4,
                128,
                queries=self._queries,
                centres=copy.centres,
                visit_cells=tables[items.size :],
                limits=self._limits,
                codes=codes,
                score_maps=maps[visits],
                states=self._states,
                gain=copy.gain,
                slabs=copy.slabs,
                **shared,
                **self._metric,
            )
            kernel(visit_scan(path, copy.half), "scan" if self._own is None else "scan_boruvka")(
                len(items),
                blocks.threads,
                blocks.shared_bytes,
                row_codes=copy.codes,
                tile_bounds=copy.tile_bounds,
                biases=copy.biases,
                live=search.live.bits,
                query_codes=codes,
                items=tables,
                slot_components=search.live.slot_components,
                query_components=self._own,
                queries=count,
                tiles=copy.tiles,
                seeds=None,
                caution=0,
                **blocks.sizes,
                **shared,
                **self._lists,
            )
            del codes
        return maps

    def _rerank(self, maps: cupy.ndarray | None, found: Results, resumes: bool) -> None:
        search, k = self._search, self._search.question.k
        plan = plan_ranking(search.card, k, self._count)
        kernel(variant("knn/rerank_visits.cu", search.matrix.dtype))(
            self._count,
            plan.threads,
            plan.shared_bytes,
            rows=search.matrix,
            row_positions=search.copy.positions,
            tile_cells=search.copy.tile_cells,
            queries=self._queries,
            visits=self._tickets,
            score_maps=maps,
            hit_counts=self._hit_counts,
            measured=self._measured,
            limits=self._limits,
            states=self._states,
            spill=plan.spill(self._count),
            distances=found.distances,
            positions=found.positions,
            cells=self._shape["cells"],
            k=k,
            first_round=first_ranked(search.card, k, self._count),
            room=plan.room,
            resumes=resumes,
            **self._lists,
            **self._metric,
        )


def cell_bounds(cells: Cells, queries: cupy.ndarray, metric: Metric) -> dict[str, cupy.ndarray]:
    """For each float64 query and each cell: see BoundCellsArgs."""
    distances = centre_distances(queries, cells.centres, metric)
    bounds = {"distances": distances, "floors": scratch(distances.shape, np.float64)}
    kernel(PLANNING, "bound_cells")(
        blocks_for(len(queries), 4),
        128,
        queries=queries,
        squared_radii=cells.squared_radii,
        margins=cells.margins,
        squared_gaps=cells.squared_gaps,
        squared_lengths=cells.squared_lengths,
        count=len(queries),
        cells=len(cells.centres),
        width=queries.shape[1],
        metric=METRIC_CODES[metric],
        **bounds,
    )
    return bounds


def _haste(queries: int) -> int:
    return max(1, min(_MOST_HASTE, _UNHURRIED_QUERIES // queries))
