"""HDBSCAN as a scikit-learn estimator."""

from math import inf
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from arrowgpu.cluster import representatives
from arrowgpu.cluster.hdbscan import Selection, clusters_of, cut
from arrowgpu.cluster.spanning_tree import Tree, spanning_tree
from arrowgpu.errors import InvalidTypeError
from arrowgpu.estimators.base import VectorEstimator
from arrowgpu.estimators.parameters import (
    check_algorithm,
    flag,
    metric_with,
    one_of,
    real_number,
    whole_number,
)
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

# A level of density is one over a distance, which must therefore not be negative.
_METRICS = [metric for metric in Metric if metric is not Metric.DOT]


class HDBSCAN(ClusterMixin, VectorEstimator):
    """Clusters of differing density, and noise, from the exact spanning tree of mutual reachability.

    A row's core distance is that to its `min_samples`-th nearest row, itself included. The edge between two
    rows weighs the most of their core distances and their distance over `alpha`. Of edges that weigh the
    same, the shorter merges first, and then that of the earlier rows. A row with NaN or inf is missing, in an
    array as in a column.

    Parameters
    ----------
    min_cluster_size : int
        The fewest rows in a cluster; at least 2.
    min_samples : int, optional
        By default, `min_cluster_size`.
    cluster_selection_epsilon : float
        Clusters that part at a lower weight than this are merged.
    max_cluster_size : int, optional
        The most rows in a cluster that "eom" may select.
    metric : str
        Any metric of `search` but "dot"; also "l1", "l2", "cityblock" and "minkowski".
    metric_params : dict, optional
        It may hold only the "p" of "minkowski": 1, 2 (the default) or inf.
    alpha : float
        Divides the distances, but not the core distances.
    cluster_selection_method : {"eom", "leaf"}
        The most stable clusters (excess of mass), or the smallest.
    allow_single_cluster : bool
        Whether the root of the hierarchy may be selected.
    store_centers : {"centroid", "medoid", "both"}, optional
        For dense rows. A medoid costs the square of its cluster's size.
    algorithm, leaf_size, n_jobs, copy
        Accepted as in scikit-learn. Here they have no effect, and `X` is never changed.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Clusters are numbered in the order of their first rows. Noise and missing rows are -1.
    probabilities_ : ndarray of shape (n_samples,)
        How firmly each row belongs to its cluster, from 0 to 1. Noise and missing rows have 0.
    minimum_spanning_tree_ : ndarray of shape (n_edges, 3)
        Each edge's earlier row, later row and weight, in the order in which they merge.
    centroids_, medoids_ : ndarray of shape (n_clusters, n_features)
        If `store_centers` asks for them. Rows are weighted by their probabilities.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> model = ag.HDBSCAN(3, min_samples=2).fit([[0], [1], [3], [20], [21], [22], [90]])
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1, 1, -1]
    """

    _takes_missing = True

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: str = "euclidean",
        *,
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = False,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.HDBSCAN(2, min_samples=1).fit([[0], [1], [5]]).minimum_spanning_tree_.tolist()
        [[0.0, 1.0, 1.0], [1.0, 2.0, 4.0]]
        """
        min_cluster_size = whole_number("min_cluster_size", self.min_cluster_size, 2)
        named = "min_cluster_size" if self.min_samples is None else "min_samples"
        min_samples = whole_number(named, getattr(self, named))
        metric = metric_with(self.metric, self.metric_params, None, _METRICS)
        alpha = real_number("alpha", self.alpha, above=True)
        stored = one_of("store_centers", self.store_centers, (None, "centroid", "medoid", "both"))
        check_algorithm(self.algorithm)
        selection, samples = self._selection(), self._training_samples(X)
        if stored and not isinstance(samples.rows, Dense):
            raise InvalidTypeError(
                f"{samples.name}: store_centers needs dense vectors and found sparse ones; "
                "leave it out, and average the rows by label with .gpuvec.aggregate"
            )
        rows = samples.present(metric)
        self._require_rows(len(rows), 2, samples)
        self._require_rows(len(rows), min_samples, samples, f"{named}={min_samples}")

        tree = spanning_tree(rows, min_samples, alpha, metric)
        labels, probabilities = clusters_of(tree, min_cluster_size, selection)
        centres = {}
        if stored in ("centroid", "both") and isinstance(rows, Dense):
            centres["centroids_"] = representatives.centroids(rows, labels, probabilities)
        if stored in ("medoid", "both") and isinstance(rows, Dense):
            centres["medoids_"] = representatives.medoids(rows, labels, probabilities, metric)

        self.minimum_spanning_tree_ = tree.as_table(samples.live)
        self.labels_, self.probabilities_ = samples.spread(labels, -1), samples.spread(probabilities, 0)
        for name in ("centroids_", "medoids_"):
            self.__dict__.pop(name, None)
        self.__dict__.update(centres)
        self._fitted_on(rows.width, samples.feature_names)
        return self

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> np.ndarray:
        """The labels that edges lighter than `cut_distance` give: DBSCAN without border rows, and no search.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.HDBSCAN(2).fit([[0], [1], [5], [7], [20]]).dbscan_clustering(3, min_cluster_size=2).tolist()
        [0, 0, 1, 1, -1]
        """
        self._require_fitted()
        weight = real_number("cut_distance", cut_distance, finite=False)
        size, edges = whole_number("min_cluster_size", min_cluster_size), self.minimum_spanning_tree_
        present, ends = np.unique(edges[:, :2].T.astype(np.int64), return_inverse=True)
        labels = np.full(len(self.labels_), -1)
        labels[present] = cut(Tree(ends[0], ends[1], edges[:, 2]), weight, size)
        return labels

    def _selection(self) -> Selection:
        largest = self.max_cluster_size
        return Selection(
            one_of("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf")),
            real_number("cluster_selection_epsilon", self.cluster_selection_epsilon),
            flag("allow_single_cluster", self.allow_single_cluster),
            inf if largest is None else whole_number("max_cluster_size", largest),
        )
