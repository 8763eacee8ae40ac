"""HDBSCAN as a scikit-learn estimator."""

from copy import copy
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClusterMixin

from arrowgpu.backends.placement import move_array
from arrowgpu.cluster import prediction, representatives
from arrowgpu.cluster.hdbscan import Members, Selection, clusters_of, cut
from arrowgpu.cluster.spanning_tree import Tree, spanning_tree
from arrowgpu.errors import InvalidTypeError
from arrowgpu.estimators.base import NotFittedError, VectorEstimator
from arrowgpu.estimators.parameters import (
    LENGTHS,
    check_algorithm,
    flag,
    metric_with,
    one_of,
    real_number,
    whole_number,
)
from arrowgpu.estimators.samples import Samples
from arrowgpu.frames.partitioned import partitioned
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


class _Found(NamedTuple):
    """Of the rows that are not missing."""

    rows: Vectors
    tree: Tree
    members: Members
    fit: prediction.Fit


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
        Any metric of `search` but "dot" and "maxsim"; also "l1", "l2", "cityblock" and "minkowski".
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
    prediction_data : bool
        Accepted as in the hdbscan package. It has no effect: every fit keeps its rows, for `predict`.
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
        prediction_data: bool = False,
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
        self.prediction_data = prediction_data
        self.copy = copy

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.HDBSCAN(2, min_samples=1).fit([[0], [1], [5]]).minimum_spanning_tree_.tolist()
        [[0.0, 1.0, 1.0], [1.0, 2.0, 4.0]]
        """
        samples = self._training_samples(X)
        rows, tree, (labels, probabilities, *_), fit = self._found_in(samples)
        centres = {}
        if self.store_centers in ("centroid", "both") and isinstance(rows, Dense):
            centres["centroids_"] = representatives.centroids(rows, labels, probabilities)
        if self.store_centers in ("medoid", "both") and isinstance(rows, Dense):
            centres["medoids_"] = representatives.medoids(rows, labels, probabilities, fit.metric)
        kept, edges = samples.kept(rows), tree.as_table(samples.live)

        # A plain dict, so that a pickle names no more of our modules.
        self._rows, self._fit, self.minimum_spanning_tree_ = kept, fit._asdict(), edges
        self.labels_, self.probabilities_ = samples.spread(labels, -1), samples.spread(probabilities, 0)
        for name in ("centroids_", "medoids_"):
            self.__dict__.pop(name, None)
        self.__dict__.update(centres)
        self._fitted_on(rows.width, samples.feature_names)
        return self

    def predict(self, X: Any) -> Array:
        """The cluster that each new row would join, or -1, in NumPy or CuPy as `X` lives.

        The clusters stay as they are. The rule is that of the hdbscan package's ``approximate_predict``.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> model = ag.HDBSCAN(3, min_samples=2).fit([[0], [1], [3], [20], [21], [22]])
        >>> model.predict([[2], [26], [90]]).tolist()
        [0, 1, -1]
        """
        if (spread := partitioned(X)) is not None:
            return spread.map(self._as_it_stands().predict)
        samples = self._later_samples(X)
        return move_array(samples.spread(self._predicted(samples)[0], -1), samples.rows.device)

    def predict_strength(self, X: Any) -> Array:
        """How firmly each new row would belong to the cluster that `predict` gives, as in `probabilities_`.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> model = ag.HDBSCAN(3, min_samples=2).fit([[0], [1], [3], [20], [21], [22]])
        >>> model.predict_strength([[2], [26], [90]]).tolist()
        [1.0, 0.2, 0.0]
        """
        if (spread := partitioned(X)) is not None:
            return spread.map(self._as_it_stands().predict_strength)
        samples = self._later_samples(X)
        return move_array(samples.spread(self._predicted(samples)[1], 0), samples.rows.device)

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

    def _labels(self, samples: Samples) -> np.ndarray:
        """A fit's labels alone, without the rows that it keeps."""
        return samples.spread(self._found_in(samples).members.labels, -1)

    def _found_in(self, samples: Samples) -> _Found:
        min_cluster_size = whole_number("min_cluster_size", self.min_cluster_size, 2)
        named = "min_cluster_size" if self.min_samples is None else "min_samples"
        min_samples = whole_number(named, getattr(self, named))
        metric = metric_with(self.metric, self.metric_params, None, LENGTHS)
        alpha, selection = real_number("alpha", self.alpha, above=True), self._selection()
        stored = one_of("store_centers", self.store_centers, (None, "centroid", "medoid", "both"))
        flag("prediction_data", self.prediction_data)
        check_algorithm(self.algorithm)
        if stored and not isinstance(samples.rows, Dense):
            raise InvalidTypeError(
                f"{samples.name}: store_centers needs dense vectors and found sparse ones; "
                "leave it out, and average the rows by label with .gpuvec.aggregate"
            )
        rows = samples.present(metric)
        self._require_rows(len(rows), 2, samples)
        self._require_rows(len(rows), min_samples, samples, f"{named}={min_samples}")
        tree, cores = spanning_tree(rows, min_samples, alpha, metric)
        members = clusters_of(tree, min_cluster_size, selection)
        # The labels are copied, since users renumber `labels_` in place.
        fit = prediction.Fit(
            metric, min_samples, cores, members.labels.copy(), members.entry_levels, members.peak_levels
        )
        return _Found(rows, tree, members, fit)

    def _predicted(self, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        self._require_prediction_data()
        fit = prediction.Fit(**self._fit)
        return prediction.predict(self._rows, fit, samples.present(fit.metric))

    def _as_it_stands(self) -> Self:
        """For lazy work, which a later `fit` must not change."""
        self._require_prediction_data()
        return copy(self)

    def _require_prediction_data(self) -> None:
        self._require_fitted()
        if not hasattr(self, "_rows"):
            raise NotFittedError(
                "this HDBSCAN was pickled by a release that did not keep the fitted rows, which predict and "
                "predict_strength need; call fit again on the same rows, which gives the same clusters"
            )

    def _selection(self) -> Selection:
        largest = self.max_cluster_size
        return Selection(
            one_of("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf")),
            real_number("cluster_selection_epsilon", self.cluster_selection_epsilon),
            flag("allow_single_cluster", self.allow_single_cluster),
            inf if largest is None else whole_number("max_cluster_size", largest),
        )
