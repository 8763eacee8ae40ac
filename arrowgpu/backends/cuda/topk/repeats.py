"""Rows that equal each other. Ties go to the earlier row, so only the first k of a set can be hits."""

from collections.abc import Callable
from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch, zeroed_scratch
from arrowgpu.backends.cuda.topk.eligible import device_rows
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sorting import sort

# A smaller set is not worth the memory that lists it.
_FEWEST_IN_A_SET = 8


class Repeats(NamedTuple):
    """The larger sets of equal rows, one after another."""

    members: cupy.ndarray
    """Their positions, ascending within each set."""
    starts: cupy.ndarray
    """For each member, where its set starts."""

    @property
    def nbytes(self) -> int:
        return self.members.nbytes + self.starts.nbytes

    def thinned(self, count: int, k: int, allowed: cupy.ndarray | None) -> cupy.ndarray:
        """A mask of the `count` rows: the allowed ones, less any that k allowed rows before it equal."""
        kept = fill_bytes(scratch(count, bool), 1) if allowed is None else allowed.copy()
        passing = kept[self.members]
        before = passing.cumsum(dtype=np.int32) - passing
        kept[self.members] = passing & (before - before[self.starts] < k)
        return kept


def first_copies(rows: Dense) -> cupy.ndarray:
    matrix, valid = device_rows(rows)
    source, shape = variant("topk/repeats.cu", rows.dtype), (blocks_for(len(rows), 8), 256)
    keys, firsts = scratch(len(rows), np.uint64), scratch(len(rows), np.int32)
    column = {"rows": matrix, "valid": valid, "count": len(rows), "width": rows.width}
    kernel(source, "hash_rows")(*shape, keys=keys, firsts=firsts, **column)
    sort(keys)
    kernel(source, "match_rows")(*shape, keys=keys, firsts=firsts, **column)
    return firsts


def matching_few(firsts: cupy.ndarray, width: int) -> Callable[[cupy.ndarray], None]:
    """Fills `firsts` as `first_copies` would for a small float64 matrix, without waiting for the GPU."""
    source, count = variant("topk/repeats.cu", np.dtype(np.float64)), len(firsts)
    arguments = {"rows": None, "valid": None, "keys": scratch(count, np.uint64), "firsts": firsts}
    launches = [
        kernel(source, name).bind(blocks_for(count, 4), 128, count=count, width=width, **arguments)
        for name in ("hash_rows", "match_unsorted_rows")
    ]

    def match(matrix: cupy.ndarray) -> None:
        for launch in launches:
            launch(rows=matrix)

    return match


def repeats_of(rows: Dense) -> Repeats | None:
    """None where there is no large set."""
    firsts = first_copies(rows)
    # Not `bincount`, which takes a histogram of this size for every block.
    sizes = zeroed_scratch(len(firsts), np.int32)
    cupy.add.at(sizes, firsts, 1)
    members = cupy.flatnonzero(sizes[firsts] >= _FEWEST_IN_A_SET)
    if not len(members):
        return None
    keys = firsts[members].astype(np.int64) << 32 | members
    sort(keys)
    starts = cupy.searchsorted(keys, keys >> 32 << 32)
    return Repeats((keys & 0xFFFFFFFF).astype(np.int32), starts.astype(np.int32))
