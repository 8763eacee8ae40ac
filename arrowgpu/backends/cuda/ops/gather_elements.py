"""Gathering and scattering the elements of dense rows at the indices of sparse ones."""

from functools import cache
from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.program import carrier
from arrowgpu.vectors.sparse_csr import Csr


class _Plan(NamedTuple):
    from_bytes_apart: int
    """It serves entries that lie at least this far apart, on average."""
    threads: int
    entries_each: int
    resident_blocks: int | None = None
    """The most that a multiprocessor should hold at once."""


# Close entries share memory sectors, so more must be in flight. Far ones go faster with fewer.
_GATHERS = _Plan(65, 512, 1), _Plan(33, 128, 2), _Plan(17, 128, 4), _Plan(0, 128, 16)
# Stores that queue up reach the memory out of order, and open each of its pages several times.
_SCATTERS = (
    _Plan(192, 256, 1, 2),
    _Plan(96, 256, 1, 3),
    _Plan(24, 128, 2, 6),
    _Plan(12, 128, 4, 6),
    _Plan(0, 128, 4),
)
# Order matters little to rows that the cache holds much of.
_BEYOND_CACHE_BYTES = 128 << 20
_RESERVED_SHARED_BYTES = 1024


def gather_elements(matrix: cupy.ndarray, entries: Csr) -> None:
    _move("gather_elements", _GATHERS, matrix, entries)


def scatter_elements(matrix: cupy.ndarray, entries: Csr, add: bool) -> None:
    _move("add_elements" if add else "set_elements", _SCATTERS, matrix, entries)


@cache
def elements_source(dtype: np.dtype, index_type: np.dtype, threads: int, entries_each: int) -> Variant:
    types = {"CARRIER": carrier(dtype), "INDEX": index_type}
    return variant("ops/move_elements.cu", dtype, **types, BLOCK_THREADS=threads, ENTRIES=entries_each)


def _move(name: str, plans: tuple[_Plan, ...], matrix: cupy.ndarray, entries: Csr) -> None:
    offsets, indices, values = entries
    rows = len(offsets) - 1
    nbytes = rows * matrix.shape[1] * matrix.itemsize
    plan = next(plan for plan in plans if nbytes >= plan.from_bytes_apart * len(indices))
    # Shared memory that nobody uses keeps further blocks out. Adding waits for loads, and needs them all.
    unused_bytes = 0
    if plan.resident_blocks and name == "set_elements" and nbytes >= _BEYOND_CACHE_BYTES:
        unused_bytes = current_card().shared_bytes // plan.resident_blocks - _RESERVED_SHARED_BYTES
    kernel(elements_source(matrix.dtype, indices.dtype, plan.threads, plan.entries_each), name)(
        blocks_for(len(indices), plan.threads * plan.entries_each),
        plan.threads,
        unused_bytes,
        dense=matrix,
        offsets=offsets,
        indices=indices,
        values=values,
        rows=rows,
        entries=len(indices),
    )
