"""The exact search that suits a column."""

from typing import Any, Protocol

import numpy as np

from arrowgpu.backends.protocol import Backend
from arrowgpu.metrics import Metric
from arrowgpu.search.exact import ExactSearch, Outcome
from arrowgpu.search.sparse import SparseSearch
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse


class Search(Protocol):
    backend: Backend

    def run(
        self, queries: Any, k: int, radius: float = np.inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        """Each query's neighbours within `radius`. The queries are dense or sparse as the rows are."""


def search_of(
    rows: Dense | Sparse, metric: Metric, allowed: Array | None = None, groups: np.ndarray | None = None
) -> Search:
    if isinstance(rows, Dense):
        return ExactSearch(rows, metric, allowed, groups)
    return SparseSearch(rows, metric, allowed, groups)
