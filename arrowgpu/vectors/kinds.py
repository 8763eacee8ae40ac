"""Rows of either kind, dense or sparse."""

from typing import TypeAlias

from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

Vectors: TypeAlias = Dense | Sparse


def densified(rows: Vectors) -> Dense:
    return rows if isinstance(rows, Dense) else rows.to_dense()


def sparsified(rows: Vectors) -> Sparse:
    return rows if isinstance(rows, Sparse) else Sparse.from_dense(rows)
