"""Finding rows that repeat an earlier row."""

from math import gcd

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.vectors.dense import Dense

_VALUES_AT_ONCE = 1 << 16


def first_copies(rows: Dense) -> np.ndarray:
    firsts = np.arange(len(rows), dtype=np.int32)
    present = firsts if rows.valid is None else np.flatnonzero(rows.valid)
    firsts[present] = present[first_equals(rows.matrix, present)]
    return firsts


def first_equals(matrix: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """For each of `positions`, the first place among them of an equal row. A hash collision gives its own."""
    count, row_bytes = len(positions), matrix.shape[1] * matrix.itemsize
    step, word = max(1, _VALUES_AT_ONCE // matrix.shape[1]), gcd(row_bytes, 4)
    # Words of at most 32 bits, since a product keeps little of a word whose low bits are all zero.
    weights = np.random.default_rng(0).integers(0, 1 << 64, row_bytes // word, np.uint64) | np.uint64(1)
    hashes = np.empty(count, np.uint64)

    def hash_rows(start: int) -> None:
        block = np.ascontiguousarray(matrix[positions[start : start + step]])
        block += block.dtype.type(0)  # Turns -0.0 into 0.0.
        hashes[start : start + step] = np.einsum("ij,j->i", block.view(f"u{word}"), weights)

    for_each(hash_rows, range(0, count, step), count * matrix.shape[1])
    order = np.argsort(hashes)
    starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))
    firsts = np.empty(count, np.int64)
    firsts[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=count))
    later = np.flatnonzero(firsts != np.arange(count))

    def verify(start: int) -> None:
        places = later[start : start + step]
        differing = places[(matrix[positions[places]] != matrix[positions[firsts[places]]]).any(axis=1)]
        firsts[differing] = differing

    for_each(verify, range(0, len(later), step), len(later) * matrix.shape[1])
    return firsts


def copy_ranks(sets: np.ndarray) -> np.ndarray:
    """For each of some integers, how many equal ones come before it."""
    order = np.argsort(sets, kind="stable")
    starts = np.flatnonzero(np.diff(sets[order], prepend=-1))
    ranks = np.empty(len(sets), np.int64)
    ranks[order] = np.arange(len(sets)) - np.repeat(starts, np.diff(starts, append=len(sets)))
    return ranks
