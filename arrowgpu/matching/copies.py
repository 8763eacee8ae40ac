"""Which rows are copies of an earlier one, so that one search can serve them all."""

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.selection import backend_for
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)


def first_copies(rows: Dense | Sparse) -> np.ndarray:
    """For each of some rows, the position of the first row equal to it. Rarely it is its own instead."""
    if isinstance(rows, Sparse):
        return _in_sparse(placement.move(rows, "cpu"))
    backend = backend_for(rows.device)
    with backend.activate():
        return to_host(backend.first_copies(rows)).astype(np.int64)


def _in_sparse(rows: Sparse) -> np.ndarray:
    offsets, indices, values = rows.csr
    bits, lengths = np.ascontiguousarray(values).view(f"u{values.itemsize}"), np.diff(offsets)
    mixed = indices.astype(np.uint64) * _MIXERS[0] + bits + np.uint64(1)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _MIXERS[1]
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed ^ (mixed >> np.uint64(29)))])
    _, firsts, sets = np.unique(np.diff(sums[offsets]), return_index=True, return_inverse=True)
    firsts, own = firsts[sets], np.arange(len(rows))
    # Equal hashes prove nothing, so the entries are compared too.
    is_alike = lengths[firsts] == lengths
    if rows.valid is not None:
        is_alike &= rows.valid & rows.valid[firsts]
    firsts = np.where(is_alike, firsts, own)
    twins = np.arange(len(indices)) + np.repeat(offsets[firsts] - offsets[:-1], lengths)
    differing = np.repeat(own, lengths)[(indices[twins] != indices) | (bits[twins] != bits)]
    firsts[differing] = differing
    return firsts
