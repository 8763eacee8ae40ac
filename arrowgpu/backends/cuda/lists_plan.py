"""The sizes of one search of inverted lists, and its working memory."""

from math import prod
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.card import Card
from arrowgpu.backends.cuda.codes import LINE_BYTES, TILE
from arrowgpu.backends.cuda.launch import blocks_for
from arrowgpu.backends.cuda.lists_codes import ListCodes
from arrowgpu.backends.cuda.memory import scratch
from arrowgpu.backends.cuda.ranking import plan_ranking
from arrowgpu.backends.lists import GROUP, SLAB_VALUES

TILE_GROUPS = TILE // GROUP

_QUARTER = GROUP // 4
_MOST_ITEM_TILES = 16
_ITEMS_PER_BLOCK = 8
_ALIGNMENT = 256

Shapes = dict[str, tuple[tuple[int, ...], Any]]


class Plan(NamedTuple):
    card: Card
    path: str
    k: int
    effort: int
    line_groups: int
    """The most groups that one query can visit."""
    most_opened: int
    """The quarters of groups that one query may open."""
    capacity: int
    """The candidates that one query may have."""

    @property
    def scan_blocks(self) -> int:
        return self.card.multiprocessors * (1 if self.path == "plain" else 2)

    def item_groups(self, codes: ListCodes, count: int) -> int:
        """Long items gather their queries less often; short ones spread a little work over the whole card."""
        visited = count * self.line_groups
        tiles = max(visited // TILE, min(visited, codes.groups)) // TILE_GROUPS
        return TILE_GROUPS * max(1, min(_MOST_ITEM_TILES, tiles // (self.scan_blocks * _ITEMS_PER_BLOCK)))

    def shapes(self, codes: ListCodes, count: int) -> Shapes:
        item_groups = self.item_groups(codes, count)
        # Each run of a list has an item for every 128 of its visitors, and one for those left over.
        runs_visited = count * (self.line_groups // item_groups + self.effort)
        most_items = min(runs_visited, runs_visited // TILE + codes.groups // item_groups + codes.lists)
        return {
            "exact": ((count, codes.width), np.float64),
            "half_codes": ((blocks_for(count, TILE) * TILE, codes.half_slabs * LINE_BYTES), np.uint8),
            "query_codes": ((count, codes.layout.slabs * SLAB_VALUES), np.uint8),
            "facts": ((count, 4), np.float32),
            # The centres' scores are done with before the groups' are written.
            "scores": ((count, max(self.line_groups, codes.centre_tiles * TILE)), np.float32),
            "visits": ((count, self.effort, 4), np.int32),
            "turns": ((count, self.effort), np.int32),
            "line_lengths": ((count,), np.int32),
            "visitor_counts": ((codes.lists,), np.int32),
            "starts": ((codes.lists, 2), np.int32),
            "tally": ((2,), np.int32),
            "visitors": ((count * self.effort,), np.int32),
            "items": ((most_items, 4), np.int32),
            "quarters": ((count, self.most_opened), np.int32),
            "opened": ((count, 2, self.most_opened, _QUARTER), np.float32),
            "candidates": ((count, self.capacity), np.int32),
            "counts": ((count,), np.int32),
            "spill": ((count, plan_ranking(self.card, self.k, count).spill_bytes), np.uint8),
        }

    def bytes_per_query(self, codes: ListCodes) -> int:
        return blocks_for(sum(map(_nbytes, self.shapes(codes, TILE).values())), TILE)


class Workspace:
    """Arrays that lie in one block, which can be handed back to the pool between searches.

    The pool mostly gives the same block again, and then launches that were packed for it still hold.
    """

    def __init__(self, shapes: Shapes) -> None:
        self.nbytes = sum(map(_nbytes, shapes.values()))
        self._block: cupy.ndarray | None = scratch(self.nbytes, np.uint8)
        self._address, device = self._block.data.ptr, self._block.data.device_id
        memory, offset = cupy.cuda.UnownedMemory(self._address, self.nbytes, None, device), 0
        self._arrays = {}
        for name, shape in shapes.items():
            self._arrays[name] = cupy.ndarray(*shape, cupy.cuda.MemoryPointer(memory, offset))
            offset += _nbytes(shape)

    def __getitem__(self, name: str) -> cupy.ndarray:
        return self._arrays[name]

    def named(self, *names: str) -> dict[str, cupy.ndarray]:
        return {name: self._arrays[name] for name in names}

    def release(self) -> None:
        """The arrays must not be used until `regained` is true."""
        self._block = None

    def regained(self) -> bool:
        if self._block is None and (block := scratch(self.nbytes, np.uint8)).data.ptr == self._address:
            self._block = block
        return self._block is not None


def _nbytes(shape_and_type: tuple[tuple[int, ...], Any]) -> int:
    shape, dtype = shape_and_type
    return blocks_for(prod(shape) * np.dtype(dtype).itemsize, _ALIGNMENT) * _ALIGNMENT
