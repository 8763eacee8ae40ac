"""A 64-bit hash of each row, by which a column and an index are compared without moving either's rows."""

from functools import lru_cache

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.vectors.arrays import namespace, on_device_of, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.tokens import Tokens

_HASHED_TOGETHER = 1 << 22


def fingerprints(rows: Vectors | Tokens) -> np.ndarray:
    """On the host. Rows of equal bits have equal ones, and those of null rows mean nothing."""
    if isinstance(rows, Tokens):
        terms = _mixed(fingerprints(Dense(rows.matrix))) if len(rows.matrix) else np.empty(0, np.uint64)
        return _summed(terms, rows.offsets)
    step = max(1, _HASHED_TOGETHER // rows.width) if isinstance(rows, Dense) else _HASHED_TOGETHER >> 6
    blocks = (rows[start : start + step] for start in range(0, len(rows), step))
    parts = [_of_dense(block) if isinstance(block, Dense) else _of_sparse(block) for block in blocks]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint64), *parts])


def _of_dense(rows: Dense) -> np.ndarray:
    """A sum of words times odd weights, so a change to one word always shows."""
    matrix = rows.matrix
    matrix = matrix if matrix.flags.c_contiguous else rows.copy().matrix
    words = matrix.view(np.uint8 if rows.width * rows.dtype.itemsize % 4 else np.uint32)
    weights = placement.move_array(_weights(words.shape[1]), rows.device)
    if rows.device == "cpu":
        return np.einsum("ij,j->i", words, weights)
    with on_device_of(words):
        return to_host(namespace(words).sum(words * weights, axis=1))


def _of_sparse(rows: Sparse) -> np.ndarray:
    offsets, indices, values = placement.move(rows, "cpu").csr
    terms = _mixed(_mixed(indices.astype(np.uint64)) ^ values.astype(np.float64).view(np.uint64))
    return _summed(terms, offsets)


def _summed(terms: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])[offsets])


@lru_cache(maxsize=16)
def _weights(count: int) -> np.ndarray:
    return _mixed(np.arange(count, dtype=np.uint64)) | np.uint64(1)


def _mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))
