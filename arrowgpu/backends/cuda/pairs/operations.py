"""A GPU's `PairOperations`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.budget import spans_within
from arrowgpu.backends.cuda.linalg.operations import written_out
from arrowgpu.backends.cuda.runtime.card import Card, current_card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES, SEGMENT_BYTES, SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.transfer import download, gathered, upload
from arrowgpu.backends.cuda.scan.plan import VisitGroups, items_of, plan_blocks, plan_scan, scan_source
from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.backends.pairs import CodedRows
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import device_of
from arrowgpu.vectors.dense import Dense

FEWEST_PAIRS = 6e10
PAIRS_PER_DISTANCE = 1e4

_LAYING_OUT, _CELLS, _PAIRS = variant("pairs/lay_out_codes.cu"), "pairs/scan_cells.cu", "pairs/scan_pairs.cu"
# The most in one launch, so that Ctrl-C is soon seen on any card.
_PAIRS_AT_ONCE = 2e11
_MOST_SEGMENT_TILES, _MOST_FETCHED_BYTES = 4096, 512 << 20
# A visit's codes aside: its slot and its bounds.
_BYTES_PER_VISIT = 20


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield _LAYING_OUT
    for path in card.paths[:-1]:
        yield scan_source(path, False, "VisitEpilogue", _CELLS)
        yield scan_source(path, False, "CollectEpilogue", _PAIRS)
    yield from (variant("pairs/pair_distances.cu", value_type) for value_type in value_types)


def candidates(
    coded: CodedRows, most_each: int, most_pairs: int, work_bytes: int
) -> tuple[cupy.ndarray, cupy.ndarray]:
    return _Join(coded, most_each, most_pairs, work_bytes).run()


def distances(
    sides: tuple[Dense, Dense], positions: tuple[cupy.ndarray, cupy.ndarray], metric: Metric, work_bytes: int
) -> cupy.ndarray:
    width, device = sides[0].width, device_of(positions[0])
    found, origin = scratch(len(positions[0]), np.float64), zeroed_scratch(width, np.float64)
    step = max(1, min(work_bytes, _MOST_FETCHED_BYTES) // (24 * width))
    for start in range(0, len(found), step):
        part = slice(start, start + step)
        queries = written_out(ShiftedRows(gathered(sides[0], positions[0][part], device), origin))
        kernel(variant("pairs/pair_distances.cu", sides[1].dtype))(
            blocks_for(len(queries), 128),
            128,
            rows=gathered(sides[1], positions[1][part], device),
            queries=queries,
            distances=found[part],
            count=len(queries),
            width=width,
            metric=METRIC_CODES[metric],
        )
        del queries
    return found


class _Join:
    """A part is one side's rows of one cell. Each has whole tiles, and a row's slot is its place in them."""

    def __init__(self, coded: CodedRows, most_each: int, most_pairs: int, work_bytes: int) -> None:
        self._coded, self._device, self._card = coded, device_of(coded.codes), current_card()
        self._path, self._slabs = self._card.scan_path(), coded.codes.shape[1] // SEGMENT_BYTES
        self._first_tiles = np.append(0, np.cumsum(-(-np.diff(coded.starts) // TILE)))
        self._tiles = int(self._first_tiles[-1])
        visit_bytes = self._slabs * SEGMENT_BYTES + _BYTES_PER_VISIT
        self._visits_at_once = max(2, work_bytes // 2 // visit_bytes // TILE) * TILE
        # With fewer cells than a tile of queries, the tensor cores would idle.
        self._cells_at_once = TILE * (1 + (2 * TILE * self._tiles * 16 <= work_bytes // 4))
        self._lay_out_rows()
        counts = zeroed_scratch(len(coded.codes), np.int32)
        counts[coded.askers :] = most_each + 1
        self._lists: dict[str, Any] = {
            "counts": counts,
            "pairs": scratch(most_pairs, np.int64),
            "pair_count": zeroed_scratch(1, np.uint64),
            "most_pairs": most_pairs,
            "most_each": most_each,
        }

    def run(self) -> tuple[cupy.ndarray, cupy.ndarray]:
        cells, lists = len(self._coded.centres), self._lists
        if self._coded.sides == 1:
            self._at_home()
        if self._coded.sides > 1 or cells > 1:
            centres = self._laid_out_centres()
            with Progress("close pairs", cells, "cell") as task:
                for first in range(0, cells, self._cells_at_once):
                    few = slice(first, min(first + self._cells_at_once, cells))
                    self._visiting(few, centres[first // TILE :])
                    task.advance(few.stop - first)
        return lists["pairs"][: int(download(lists["pair_count"])[0])], lists["counts"] > lists["most_each"]

    def _lay_out_rows(self) -> None:
        coded, tiles = self._coded, self._tiles
        parts = np.repeat(np.arange(len(coded.starts) - 1, dtype=np.int32), np.diff(self._first_tiles))
        starts = coded.starts[parts] + TILE * (np.arange(tiles) - self._first_tiles[parts])
        sources = np.column_stack([starts, np.minimum(starts + TILE, coded.starts[parts + 1])])
        self._tile_parts, self._own_scores = upload(parts, self._device), scratch(tiles * TILE, np.int32)
        self._biases, self._positions = scratch(tiles * TILE, np.float32), scratch(tiles * TILE, np.int32)
        self._copy = {
            "row_codes": scratch(tiles * self._slabs * SLAB_BYTES, np.uint8),
            "tile_bounds": scratch((tiles, 4), np.float32),
            "live": scratch(4 * tiles, np.uint32),
        }
        kernel(_LAYING_OUT, "lay_out_rows")(
            tiles,
            TILE,
            codes=coded.codes,
            centres=coded.centres,
            order=coded.order,
            sources=upload(sources.astype(np.int32), self._device),
            tile_parts=self._tile_parts,
            biases=self._biases,
            own_scores=self._own_scores,
            positions=self._positions,
            cells=len(coded.centres),
            slabs=self._slabs,
            **self._copy,
        )

    def _laid_out_centres(self) -> cupy.ndarray:
        """As a scan's queries: see scan/quantized_layout.cuh."""
        centres = download(self._coded.centres).view(np.uint8)
        chunks = np.pad(centres, ((0, -len(centres) % TILE), (0, 0))).reshape(-1, TILE, self._slabs, 8, 16)
        rows = np.arange(TILE)[:, None]
        return upload(chunks.swapaxes(1, 2)[:, :, rows, np.arange(8) ^ (rows & 7)], self._device)

    def _at_home(self) -> None:
        """Each two tiles of a cell meet its tiles from those on."""
        first_tiles = self._first_tiles
        parts = np.repeat(np.arange(len(first_tiles) - 1), np.diff(first_tiles))
        firsts = np.flatnonzero((np.arange(self._tiles) - first_tiles[parts]) % 2 == 0)
        offsets = TILE * np.append(firsts, self._tiles)
        groups = VisitGroups(parts[firsts], np.diff(offsets), offsets, firsts, first_tiles[parts[firsts] + 1])
        self._scan(
            groups, lambda few: cupy.arange(offsets[few.start], offsets[few.stop], dtype=np.int32), True
        )

    def _visiting(self, cells: slice, centres: cupy.ndarray) -> None:
        coded, count, first_tiles = self._coded, cells.stop - cells.start, self._first_tiles
        visits = scratch((count, 4 * self._tiles), np.uint32)
        plan_scan(
            self._card, self._path, "VisitEpilogue", False, self._slabs, self._tiles, count, 1, _CELLS
        ).bind(
            query_codes=centres,
            own_scores=self._own_scores,
            tile_parts=self._tile_parts,
            levels=coded.levels(cells),
            visits=visits,
            parts=len(first_tiles) - 1,
            **self._copy,
        )()

        def launch(name: str, table: np.ndarray, out: cupy.ndarray) -> cupy.ndarray:
            groups = upload(table.astype(np.int32), self._device)
            kernel(_LAYING_OUT, name)(
                len(table), 1024, visits=visits, groups=groups, out=out, tiles=self._tiles
            )
            return out

        table, parts = self._segments(cells)
        if not len(table):
            return
        sizes = download(launch("count_visitors", table, zeroed_scratch(len(table), np.int32)))
        table, parts, sizes = table[sizes > 0], parts[sizes > 0], sizes[sizes > 0].astype(np.int64)
        offsets = np.append(0, np.cumsum(-(-sizes // TILE) * TILE))

        def visitors(few: slice) -> cupy.ndarray:
            table[few, 3] = offsets[few] - offsets[few.start]
            out = fill_bytes(scratch(int(offsets[few.stop] - offsets[few.start]), np.int32), 0xFF)
            return launch("list_visitors", table[few], out)

        self._scan(
            VisitGroups(parts, sizes, offsets, first_tiles[parts], first_tiles[parts + 1]), visitors, False
        )

    def _segments(self, cells: slice) -> tuple[np.ndarray, np.ndarray]:
        """For each cell and each run of one side's tiles: a group of VisitorsArgs, and the part visited."""
        coded, first_tiles, count = self._coded, self._first_tiles, len(self._coded.centres)
        in_time = int(_PAIRS_AT_ONCE / TILE**2 / np.diff(first_tiles).max())
        step = max(2, min(_MOST_SEGMENT_TILES, self._visits_at_once // TILE, in_time))
        runs = [
            (start, min(start + step, end), (coded.sides - 1 - side) * count)
            for side, (first, end) in enumerate(pairwise(first_tiles[::count].tolist()))
            for start in range(first, end, step)
        ]
        starts, ends, parts = np.tile(np.array(runs).T, cells.stop - cells.start)
        which = np.arange(len(starts)) // len(runs)
        parts = parts + cells.start + which
        has_rows = first_tiles[parts + 1] > first_tiles[parts]
        return np.column_stack([which, starts, ends, 0 * ends])[has_rows], parts[has_rows]

    def _scan(self, groups: VisitGroups, visitors_of: Callable[[slice], cupy.ndarray], at_home: bool) -> None:
        rows = TILE * (groups.end_tiles - groups.first_tiles)
        weights = np.maximum(1, rows * (self._visits_at_once / _PAIRS_AT_ONCE))
        costs = np.append(0, np.cumsum(np.diff(groups.offsets) * weights))
        spans = spans_within(costs, self._visits_at_once)
        with Progress("close pairs", len(spans), "batch") as task:
            for few in spans:
                self._scan_some(groups, few, visitors_of(few), at_home)
                task.advance()

    def _scan_some(self, groups: VisitGroups, few: slice, visitors: cupy.ndarray, at_home: bool) -> None:
        blocks = plan_blocks(self._card, self._path, self._slabs, len(visitors))
        items = upload(items_of(groups, few, blocks), self._device)
        asked = {
            "visitors": visitors,
            "query_codes": scratch(len(visitors) * self._slabs * SEGMENT_BYTES, np.uint8),
            "query_bounds": scratch((len(visitors), 4), np.float32),
            "biases": self._biases,
        }
        kernel(_LAYING_OUT, "lay_out_visitors")(
            len(visitors) // 32,
            256,
            row_codes=self._copy["row_codes"],
            live=self._copy["live"],
            half_squared_reach=self._coded.reach**2 / 2 * (1 + 1e-6),
            slabs=self._slabs,
            **asked,
        )
        kernel(scan_source(self._path, False, "CollectEpilogue", _PAIRS), "scan")(
            len(items),
            blocks.threads,
            blocks.shared_bytes,
            items=items,
            positions=self._positions,
            groups=self._coded.groups,
            at_home=at_home,
            queries=len(visitors),
            tiles=self._tiles,
            **dict.fromkeys(["seeds", "candidates", "candidate_counts", "caution", "capacity"]),
            **asked,
            **self._copy,
            **self._lists,
            **blocks.sizes,
        )
