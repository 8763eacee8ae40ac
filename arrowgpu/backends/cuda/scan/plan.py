"""Launching a scan of a quantized copy: which kernel, how its work is dealt out, and its shared memory."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES, SLAB_BYTES
from arrowgpu.backends.cuda.runtime.launch import Launch, Variant, blocks_for, kernel, variant

_QUEUE_BYTES = 32 * 36
_BARRIER_BYTES = 256
_GROUP_QUERIES = 64
_MOST_STAGES = 12
_FEWEST_STAGES_BESIDE_QUERIES = 4
# Starting a block costs about as much as this many slabs.
_BLOCK_START_SLABS = 6
# Enough blocks to even out the card's work, but none so short that starting it costs more than it does.
_WAVES, _FEWEST_TILES_A_BLOCK = 12, 4


class BlockPlan(NamedTuple):
    threads: int
    queries: int
    concurrent: int
    """How many blocks the card runs at once."""
    shared_bytes: int
    sizes: dict[str, int]


class ScanPlan(NamedTuple):
    source: Variant
    query_blocks: int
    ranges: int
    """The number of blocks among which each query block's tiles are dealt."""
    threads: int
    shared_bytes: int
    sizes: dict[str, int]

    def bind(self, **arguments: Any) -> Launch:
        grid = self.query_blocks, self.ranges
        return kernel(self.source, "scan").bind(
            grid, self.threads, self.shared_bytes, **self.sizes, **arguments
        )


class VisitGroups(NamedTuple):
    """Groups of queries that each visit some tiles of one cell. Each is padded to whole tiles of queries."""

    cells: np.ndarray
    sizes: np.ndarray
    offsets: np.ndarray
    first_tiles: np.ndarray
    end_tiles: np.ndarray


def scan_source(path: str, half: bool, epilogue: str, file: str = "knn/scan.cu") -> Variant:
    """`file` includes scan/scan.cuh and defines the kernel `scan`."""
    hopper, tensor_cores = int(path == "hopper"), int(path != "plain")
    return variant(file, HALF=int(half), EPILOGUE=epilogue, HOPPER=hopper, TENSOR_CORES=tensor_cores)


@lru_cache(maxsize=256)
def plan_scan(
    card: Card,
    path: str,
    epilogue: str,
    half: bool,
    slabs: int,
    tiles: int,
    queries: int,
    fewest_ranges: int = 1,
    file: str = "knn/scan.cu",
) -> ScanPlan:
    blocks = plan_blocks(card, path, slabs, queries)
    query_blocks, concurrent = blocks_for(queries, blocks.queries), blocks.concurrent

    def duration(ranges: int) -> int:
        waves = blocks_for(query_blocks * ranges, concurrent)
        return waves * (blocks_for(tiles, ranges) * slabs + _BLOCK_START_SLABS)

    fewest = min(fewest_ranges, tiles)
    ranges = min(range(fewest, min(tiles, fewest + concurrent) + 1), key=duration)
    source, sizes = (
        scan_source(path, half, epilogue, file),
        {"queries": queries, "tiles": tiles, **blocks.sizes},
    )
    return ScanPlan(source, query_blocks, ranges, blocks.threads, blocks.shared_bytes, sizes)


def plan_blocks(card: Card, path: str, slabs: int, queries: int) -> BlockPlan:
    if path == "hopper":
        threads, block_queries, concurrent = 640, 256, card.multiprocessors
        stages, resident, shared = _hopper_memory(card, slabs, queries)
    else:
        threads, block_queries = 256, 128
        stages, resident = stages_of(card, path), False
        shared = stages * 2 * SLAB_BYTES + 8 * _QUEUE_BYTES
        concurrent = card.multiprocessors * min(stages, card.shared_bytes // shared)
    sizes = {"slabs": slabs, "stages": stages, "queries_resident": resident}
    return BlockPlan(threads, block_queries, concurrent, shared, sizes)


def items_of(groups: VisitGroups, part: slice, blocks: BlockPlan) -> np.ndarray:
    """Cuts some groups into blocks' work: the start and end of each one's queries, and of its tiles.

    Blocks that read the same tiles are neighbours, so that they share them in the cache.
    """
    block_queries, wanted = blocks.queries, _WAVES * blocks.concurrent
    sizes, first_tiles, end_tiles = groups.sizes[part], groups.first_tiles[part], groups.end_tiles[part]
    offsets, tiles = groups.offsets[part] - groups.offsets[part.start], end_tiles - first_tiles
    query_blocks = -(-sizes // block_queries)
    runs = -(-tiles // max(_FEWEST_TILES_A_BLOCK, int(query_blocks @ tiles) // wanted))
    counts = query_blocks * runs
    group = np.repeat(np.arange(len(counts)), counts)
    run, block = np.divmod(np.arange(len(group)) - (np.cumsum(counts) - counts)[group], query_blocks[group])
    items, length = np.empty((len(group), 4), np.int32), -(-tiles // runs)[group]
    items[:, 0] = offsets[group] + block * block_queries
    items[:, 1] = np.minimum(items[:, 0] + block_queries, (offsets + sizes)[group])
    items[:, 2] = first_tiles[group] + run * length
    items[:, 3] = np.minimum(items[:, 2] + length, end_tiles[group])
    return items


def stages_of(card: Card, path: str) -> int:
    """The pairs of slabs that a block of scan_portable.cuh holds. As many blocks may run together."""
    return 2 if path != "plain" and card.capability >= 80 else 1


def _hopper_memory(card: Card, slabs: int, queries: int) -> tuple[int, bool, int]:
    """(stages, whether the queries are resident, bytes), as scan_hopper.cuh lays them out."""
    groups = min(4, blocks_for(queries, _GROUP_QUERIES))
    query_slab = groups * _GROUP_QUERIES * SEGMENT_BYTES
    fixed = 4 * groups * _QUEUE_BYTES + _BARRIER_BYTES
    resident = fixed + slabs * query_slab + _FEWEST_STAGES_BESIDE_QUERIES * SLAB_BYTES <= card.shared_bytes
    fixed += slabs * query_slab if resident else 0
    stage = SLAB_BYTES if resident else SLAB_BYTES + query_slab
    stages = min(_MOST_STAGES, (card.shared_bytes - fixed) // stage)
    return stages, resident, fixed + stages * stage
