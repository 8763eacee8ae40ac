"""DBSCAN as a scikit-learn estimator."""

from math import inf
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.placement import move
from arrowgpu.cluster.dbscan import Clusters, dbscan
from arrowgpu.estimators.base import VectorEstimator
from arrowgpu.estimators.inputs import read_weights
from arrowgpu.estimators.parameters import check_algorithm, metric_with, real_number, whole_number
from arrowgpu.estimators.samples import Samples
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse


class DBSCAN(ClusterMixin, VectorEstimator):
    """Clusters of rows that lie densely together, and noise. Exact, in memory linear in the rows.

    A core row has at least `min_samples` rows within `eps`, and core rows within `eps` of each other share a
    cluster. Any other row joins the lowest-numbered cluster that has a core row within `eps`, or is noise.

    Parameters
    ----------
    eps : float
        The largest distance between neighbours, inclusive. Above 0, or any number under "dot".
    min_samples : int
        The rows, or their total weight, that make a core row. It counts the row itself.
    metric : str
        Any metric of `search`; also "l1", "l2", "cityblock", and "minkowski" with a `p` of 1, 2 or inf.
    metric_params : dict, optional
        It may hold only "p", which then replaces `p`.
    p : float, optional
        The power of "minkowski"; by default 2.
    algorithm, leaf_size, n_jobs
        Accepted as in scikit-learn, where they change only the speed. Here they have no effect.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Clusters are numbered in the order of their first core rows. Noise and missing rows are -1.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
    components_ : ndarray or sparse array of shape (n_core_samples, n_features)
        A copy of the core rows, on the host.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> ag.DBSCAN(1.5, min_samples=2).fit_predict([[0, 0], [0, 1], [9, 9], [5, 0], [6, 0]]).tolist()
    [0, 0, -1, 1, 1]
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. A row counts as `sample_weight` rows, which may be negative.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.DBSCAN(1, min_samples=5).fit([[0], [1], [9]], sample_weight=[1, 3, 5]).core_sample_indices_
        array([2])
        """
        samples = self._training_samples(X)
        labels, is_core = self._clusters(samples, sample_weight)
        indices = np.flatnonzero(is_core)
        self.components_ = _copy_on_host(samples.rows, indices)
        self.labels_, self.core_sample_indices_ = labels, indices
        self._fitted_on(samples.rows.width, samples.feature_names)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """`fit`, and then `labels_`.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.DBSCAN(0.1, min_samples=2, metric="cosine").fit_predict([[1, 0], [5, 0], [0, 1]]).tolist()
        [0, 0, -1]
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def _labels(self, samples: Samples, sample_weight: Any = None) -> np.ndarray:
        """A fit's labels alone, without its copy of the core rows."""
        return self._clusters(samples, sample_weight).labels

    def _clusters(self, samples: Samples, sample_weight: Any) -> Clusters:
        metric = metric_with(self.metric, self.metric_params, self.p)
        eps = real_number("eps", self.eps, -inf if metric is Metric.DOT else 0, above=True, finite=False)
        min_samples = whole_number("min_samples", self.min_samples)
        check_algorithm(self.algorithm)
        weights = read_weights(sample_weight, len(samples), signed=True)
        rows = samples.present(metric)
        self._require_rows(len(rows), 1, samples)
        if weights is not None and samples.live is not None:
            weights = weights[samples.live]
        labels, is_core = dbscan(rows, eps, min_samples, metric, weights)
        return Clusters(samples.spread(labels, -1), samples.spread(is_core, False))


def _copy_on_host(rows: Dense | Sparse, positions: np.ndarray) -> Any:
    if isinstance(rows, Sparse):
        return move(rows.take(positions), "cpu").to_scipy().copy()
    # In pieces, so that the rows' device never holds a second copy of them all.
    step = max(1, Budget.on(rows.device).work_bytes // (2 * (rows.width * rows.dtype.itemsize + 8)))
    if 0 < len(positions) <= step:
        return move(rows.take(positions), "cpu").matrix
    copy = np.empty((len(positions), rows.width), rows.dtype)
    for start in range(0, len(positions), step):
        copy[start : start + step] = move(rows.take(positions[start : start + step]), "cpu").matrix
    return copy
