"""Rows of either kind, dense or sparse."""

from typing import TypeAlias

from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

Vectors: TypeAlias = Dense | Sparse


def densified(rows: Vectors) -> Dense:
    return rows if isinstance(rows, Dense) else rows.to_dense()


def sparsified(rows: Vectors) -> Sparse:
    return rows if isinstance(rows, Sparse) else Sparse.from_dense(rows)


def are_same_rows(first: Vectors, second: Vectors) -> bool:
    """Whether they are one window on one storage."""
    return first._storage is second._storage and first._window == second._window
