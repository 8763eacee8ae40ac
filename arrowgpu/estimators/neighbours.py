"""Exact search behind scikit-learn's `NearestNeighbors`."""

from math import inf
from typing import Any, Self

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.estimators.base import VectorEstimator
from arrowgpu.estimators.graphs import Edges, both_ways, graph_of, ragged
from arrowgpu.estimators.parameters import (
    check_algorithm,
    flag,
    metric_with,
    one_of,
    real_number,
    whole_number,
)
from arrowgpu.estimators.samples import Samples
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.search.matches import find_matches
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors, densified, sparsified
from arrowgpu.vectors.sparse import Sparse

_MODES = "connectivity", "distance"


class NearestNeighbors(VectorEstimator):
    """The nearest rows by a direct float64 computation, with equal distances going to the earlier row.

    Later writes to the column do not reach the fitted estimator. Missing rows keep their positions and never
    match. In each method, leaving out `X` asks for each fitted row's neighbours but itself.

    Parameters
    ----------
    n_neighbors : int
        The default for `kneighbors` and its graph.
    radius : float
        The default for `radius_neighbors` and its graph. A row at exactly this distance is within it.
    metric : str
        Any metric of ``search``; also "l1", "l2", "cityblock", and "minkowski" with a `p` of 1, 2 or inf.
    metric_params : dict, optional
        It may hold only "p", which then replaces `p`.
    algorithm, leaf_size, n_jobs
        Ignored: the search is always exact.

    Attributes
    ----------
    n_samples_fit_ : int
    effective_metric_ : str

    Examples
    --------
    >>> import arrowgpu as ag
    >>> nearest = ag.NearestNeighbors(n_neighbors=2).fit(ag.tensor([[0, 0], [3, 4], [9, 12]]))
    >>> nearest.kneighbors([[3, 4]])
    (array([[0., 5.]]), array([[1, 0]]))
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        metric: str = "euclidean",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the rows, where they live. `y` is ignored.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.NearestNeighbors().fit([[0, 0], [3, 4]]).n_samples_fit_
        2
        """
        metric = self._checked_metric()
        samples = self._training_samples(X)
        with about(samples.name):
            comparable_queries(samples.rows, samples.rows[:0], metric)
        samples.find_missing(metric)
        self._rows = _kept(samples)
        self.n_samples_fit_, self.effective_metric_ = len(samples), metric.value
        self._fitted_on(samples.rows.width, samples.feature_names)
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """`(distances, positions)`, min(n_neighbors, rows) wide, in NumPy or CuPy as the queries live.

        NaN and -1 fill the row of a query with fewer hits: a missing one, or a sparse one that shares a term
        with few rows.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.NearestNeighbors(1).fit([[0], [1], [5]]).kneighbors(return_distance=False).ravel()
        array([1, 0, 1])
        """
        found, device = self._nearest(X, n_neighbors)
        positions = move_array(found.positions, device)
        return (move_array(found.distances, device), positions) if return_distance else positions

    def kneighbors_graph(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
        *,
        symmetric: bool = False,
    ) -> Any:
        """A SciPy CSR matrix with a row for each query: ones at its neighbours, or with "distance", those.

        `symmetric` adds the reverse of each edge between the fitted rows, as UMAP requires.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> nearest = ag.NearestNeighbors(1).fit([[0], [1], [5]])
        >>> nearest.kneighbors_graph(mode="distance", symmetric=True).toarray()
        array([[0., 1., 0.],
               [1., 0., 4.],
               [0., 4., 0.]])
        """
        weighted = one_of("mode", mode, _MODES) == "distance"
        if flag("symmetric", symmetric) and X is not None:
            raise InvalidValueError("a symmetric graph joins the fitted rows to each other; leave out X")
        distances, positions = (move_array(column, "cpu") for column in self._nearest(X, n_neighbors)[0])
        is_hit = positions >= 0
        edges = Edges(is_hit.nonzero()[0], positions[is_hit], distances[is_hit])
        edges = both_ways(edges, len(positions)) if symmetric else edges
        return graph_of(edges, (len(positions), self.n_samples_fit_), weighted)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """`(distances, positions)` of every row within the radius: NumPy arrays of an array for each query.

        Hits are always nearest first, whatever `sort_results` says.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> distances, positions = ag.NearestNeighbors().fit([[0], [1], [5]]).radius_neighbors([[2]], 2)
        >>> distances[0], positions[0]
        (array([1., 2.]), array([1, 0]))
        """
        edges, count = self._within(X, radius)
        offsets = edges.offsets(count)
        positions = ragged(edges.positions, offsets)
        return (ragged(edges.distances, offsets), positions) if return_distance else positions

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """As `kneighbors_graph`, of every row within the radius.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.NearestNeighbors().fit([[0], [1], [5]]).radius_neighbors_graph([[2]], 2).toarray()
        array([[1., 1., 0.]])
        """
        weighted = one_of("mode", mode, _MODES) == "distance"
        edges, count = self._within(X, radius)
        return graph_of(edges, (count, self.n_samples_fit_), weighted)

    def _nearest(self, X: Any, n_neighbors: Any) -> tuple[Neighbours, str]:
        self._require_fitted()
        k = whole_number("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        queries = None if X is None else self._queries(X)
        found = kneighbors(self._rows, queries, k, Metric(self.effective_metric_))
        return found, (self._rows if queries is None else queries).device

    def _within(self, X: Any, radius: Any) -> tuple[Edges, int]:
        self._require_fitted()
        metric = Metric(self.effective_metric_)
        radius = _checked_radius(self.radius if radius is None else radius, metric)
        queries = self._rows if X is None else self._queries(X)
        hits = find_matches(self._rows, queries, None, metric, max_distance=radius, exclusive=X is None)
        return Edges(hits.queries, hits.positions, hits.distances), len(queries)

    def _queries(self, X: Any) -> Vectors:
        samples = self._later_samples(X)
        samples.find_missing(Metric(self.effective_metric_))
        return densified(samples.rows) if isinstance(self._rows, Dense) else sparsified(samples.rows)

    def _checked_metric(self) -> Metric:
        metric = metric_with(self.metric, self.metric_params, self.p)
        check_algorithm(self.algorithm)
        if self.n_neighbors is not None:
            whole_number("n_neighbors", self.n_neighbors)
        if self.radius is not None:
            _checked_radius(self.radius, metric)
        return metric


def _checked_radius(radius: Any, metric: Metric) -> float:
    return real_number("radius", radius, -inf if metric is Metric.DOT else 0, finite=False)


def _kept(samples: Samples) -> Vectors:
    """Rows that no one else can change, in which the unusable ones are null, so that only `fit` warns."""
    rows, live = samples.rows, samples.live
    if isinstance(rows, Sparse):
        return rows.copy() if live is None else rows.take(np.where(live, np.arange(len(rows)), -1))
    values = rows.copy().values if samples.borrowed else rows.snapshot()
    return Dense(values, None if live is None else live.copy())
