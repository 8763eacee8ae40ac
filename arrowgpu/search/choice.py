"""The exact search that suits a column."""

import numpy as np

from arrowgpu.metrics import Metric
from arrowgpu.search.exact import ExactSearch
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse


def search_of(
    rows: Dense | Sparse, metric: Metric, allowed: Array | None = None, groups: np.ndarray | None = None
) -> ExactSearch:
    if isinstance(rows, Dense):
        return ExactSearch(rows, metric, allowed, groups)
    from arrowgpu.search.sparse import SparseSearch

    return SparseSearch(rows, metric, allowed, groups)
