"""Rolling windows on a GPU: a launch for each level of a tree of totals, and one for the windows."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.ops.thread_layout import PACK_BYTES, pack_for
from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.runtime.status_flag import status_flag
from arrowgpu.backends.program import carrier
from arrowgpu.backends.windows import Windows

# As in ops/windows.cu.
_THREADS, _LEAF, _FAN = 128, 32, 4
_FLOAT64 = np.dtype(np.float64)


class _Shape(NamedTuple):
    """A thread's share. Its `stash` of `pack` totals each must fit the oldest card's shared memory."""

    stash: int
    pack: int
    tile: int
    longest_without_tree: int
    """Up to here, reading a window's rows again costs less than the pass that builds the tree."""


_GROWING, _SHORT, _LONG = _Shape(1, 4, 128, 256), _Shape(8, 4, 8, 64), _Shape(16, 2, 16, 64)


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    for value_type in value_types:
        result = value_type if carrier(value_type).kind == "f" else _FLOAT64
        yield _source((value_type, _FLOAT64, result), _SHORT, False)
    single, whole = np.dtype(np.float32), np.dtype(np.int64)
    yield _source((single, _FLOAT64, single), _GROWING, True)
    yield _source((np.dtype(np.int8), whole, whole), _GROWING._replace(pack=1), False)


def total_windows(
    matrix: cupy.ndarray, windows: Windows, total_type: np.dtype, divide: bool, out: cupy.ndarray
) -> bool:
    width, count = matrix.shape[1], len(windows.starts)
    longest = int((windows.stops - windows.starts).max())
    shape = _GROWING if not windows.slides else _SHORT if longest < _SHORT.stash else _LONG
    pack = min(shape.pack, pack_for(width, matrix.dtype.itemsize))
    if any(array.data.ptr % min(PACK_BYTES, pack * array.dtype.itemsize) for array in (matrix, out)):
        pack = 1
    source = _source(
        (matrix.dtype, total_type, out.dtype), shape._replace(pack=pack), windows.fades is not None
    )
    packs = width // pack
    # A warp that straddles two tiles takes both their branches.
    lanes = packs if packs <= 16 else 32 * blocks_for(packs, 32)
    tree = {
        "rows": matrix,
        "members": windows.members,
        "fades": windows.fades,
        "width": width,
        "lanes": lanes,
    }
    if longest > shape.longest_without_tree:
        tree = _with_nodes(source, tree, total_type, longest)
    else:
        tree |= {"nodes": None, "node_weights": None, "leaves": 0}
    flag = status_flag()
    kernel(source, "window_totals")(
        blocks_for(blocks_for(count, shape.tile) * lanes, _THREADS),
        _THREADS,
        starts=windows.starts,
        stops=windows.stops,
        targets=windows.targets,
        results=out,
        not_finite=flag.on_device,
        count=count,
        tile=shape.tile,
        divide=divide,
        **tree,
    )
    return not flag.take()


def _with_nodes(source: Variant, tree: dict[str, Any], total_type: np.dtype, longest: int) -> dict[str, Any]:
    """The arguments with the levels built whose nodes can lie within a window."""
    leaves = len(tree["members"]) // _LEAF
    counts: list[int] = []
    while _LEAF * _FAN ** len(counts) <= longest:
        counts.append(leaves // _FAN ** len(counts))
    tree = tree | {
        "nodes": scratch((sum(counts), tree["width"]), total_type),
        "node_weights": None if tree["fades"] is None else scratch((sum(counts), 2), _FLOAT64),
        "leaves": leaves,
    }
    launch = kernel(source, "window_level").bind(0, _THREADS, first=0, first_below=0, count=0, **tree)
    first, below = 0, -1
    for count in counts:
        launch(blocks_for(count * tree["lanes"], _THREADS), first=first, first_below=below, count=count)
        first, below = first + count, first
    return tree


@cache
def _source(types: tuple[np.dtype, ...], shape: _Shape, fading: bool) -> Variant:
    value, total, result = types
    return variant(
        "ops/windows.cu",
        value,
        TOTAL=total,
        RESULT=result,
        PACK=shape.pack,
        STASH=shape.stash,
        FADING=int(fading),
    )
