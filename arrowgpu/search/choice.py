"""The exact search that suits a column."""

from typing import Any, Protocol, TypeAlias

import numpy as np

from arrowgpu.backends.protocol import Backend
from arrowgpu.metrics import Metric
from arrowgpu.search.exact import ExactSearch
from arrowgpu.search.maxsim import MaxSimSearch
from arrowgpu.search.outcome import Outcome
from arrowgpu.search.sparse import SparseSearch
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.tokens import Tokens

Rows: TypeAlias = Dense | Sparse | Tokens


class Search(Protocol):
    backend: Backend

    def run(
        self, queries: Any, k: int, radius: float = np.inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        """Each query's neighbours within `radius`. The queries are of the rows' kind."""


class Indexed(Protocol):
    """An index, where it takes the place of a column's rows."""

    @property
    def device(self) -> str:
        """Where results belong."""

    @property
    def template(self) -> Rows:
        """Rows of its type, against which to check queries."""

    def __len__(self) -> int: ...

    def take(self, positions: np.ndarray) -> Rows:
        """The rows at ascending `positions`, null where they cannot match."""

    def search(self, allowed: Array | None, groups: np.ndarray | None) -> Search: ...


def template_of(rows: Rows | Indexed) -> Rows:
    return rows if isinstance(rows, Rows) else rows.template


def search_of(
    rows: Rows | Indexed,
    metric: Metric,
    allowed: Array | None = None,
    groups: np.ndarray | None = None,
) -> Search:
    if isinstance(rows, Dense):
        return ExactSearch(rows, metric, allowed, groups)
    if isinstance(rows, Sparse):
        return SparseSearch(rows, metric, allowed, groups)
    if isinstance(rows, Tokens):
        return MaxSimSearch(rows, allowed, groups)
    return rows.search(allowed, groups)
