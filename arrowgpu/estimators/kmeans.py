"""k-means as a scikit-learn estimator."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from arrowgpu.backends.fixed_point import Sizes
from arrowgpu.backends.placement import move_array
from arrowgpu.cluster.kmeans import Clustering, Lloyd
from arrowgpu.cluster.kmeans_rows import ClusteredColumn, Dataset
from arrowgpu.cluster.kmeans_shards import Sharded
from arrowgpu.errors import InvalidValueError, about, warn
from arrowgpu.estimators.base import VectorTransformer
from arrowgpu.estimators.inputs import read_weights
from arrowgpu.estimators.kmeans_centres import read_centres
from arrowgpu.estimators.parameters import (
    flag,
    generator_from,
    metric_among,
    one_of,
    real_number,
    whole_number,
)
from arrowgpu.estimators.samples import Samples
from arrowgpu.estimators.sources import SpreadSource
from arrowgpu.frames.partitioned import Partitioned, is_partitioned, partitioned
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense

_RANDOM_STARTS = 10
_LEAST_HEAVIEST = 1e-150


class _Settings(NamedTuple):
    clusters: int
    metric: Metric
    starts: int
    max_iter: int
    tol: float
    random: np.random.Generator


class KMeans(ClusterMixin, VectorTransformer):
    """k-means clustering of dense or sparse rows, in which every label is the exact nearest centre.

    A seed repeats to the bit on one device, whether or not the rows fit its memory. Missing rows of a
    column are left out and labelled -1.

    Parameters
    ----------
    n_clusters : int
    init : {"k-means++", "random"}, array of shape (n_clusters, width), or callable
        The first centres. A callable is given ``(X, n_clusters, random_state)`` and returns them.
    n_init : int or "auto"
        How many starts to try; the lowest inertia is kept. "auto" is 10 for "random" or a callable, else 1.
        Given centres are tried once.
    max_iter : int
        The most rounds of a start.
    tol : float
        Stop once the centres' squared moves add up to no more than this times the dimensions' mean variance.
    metric : {"euclidean", "cosine"}
        Under cosine the rows count as having length 1, and the centres have it: spherical k-means.
    random_state : int, Generator, RandomState or None
    verbose : int
        If not 0, print each start's rounds and inertia.
    copy_x, algorithm
        scikit-learn's, with no effect: the rows are never changed, and "lloyd" and "elkan" agree.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, width)
    labels_ : int32 array of shape (rows,)
        After a fit on Dask, a lazy series that is null at missing rows, and is not pickled.
    inertia_ : float
        The weighted sum of each row's squared distance to its centre; under cosine, of its cosine distance.
    n_iter_ : int

    Examples
    --------
    >>> import arrowgpu as ag
    >>> model = ag.KMeans(2, init=[[0, 0], [9, 9]]).fit([[0, 0], [0, 2], [8, 8], [10, 8]])
    >>> model.labels_.tolist(), model.cluster_centers_.tolist(), model.inertia_
    ([0, 0, 1, 1], [[0.0, 1.0], [9.0, 8.0]], 4.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        random_state: Any = None,
        verbose: int = 0,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.metric, self.random_state = max_iter, tol, metric, random_state
        self.verbose, self.copy_x, self.algorithm = verbose, copy_x, algorithm

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. `y` is ignored.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.KMeans(1).fit([[0], [4]], sample_weight=[3, 1]).cluster_centers_.tolist()
        [[1.0]]
        """
        if (spread := partitioned(X)) is not None:
            return self._fit_to_shards(spread, X, sample_weight)
        settings, samples = self._settings(), self._training_samples(X)
        column, sizes = _surveyed(samples, settings.metric, settings.clusters, sample_weight)
        self._require_rows(sizes.rows, settings.clusters, samples, f"n_clusters={settings.clusters}")
        best, inertia = self._best_start(column, sizes, settings, X)
        labels = column.labels(best.centres, "cpu")
        self._keep(best, inertia, settings.metric, samples.feature_names)
        self.labels_ = labels
        return self

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, the earlier of equals, in NumPy or CuPy as `X` lives.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.KMeans(2, init=[[0], [4]]).fit([[0], [4]]).predict([[1], [2], [3]]).tolist()
        [0, 0, 1]
        """
        if (spread := partitioned(X)) is not None:
            return spread.map(self._without_labels().predict)
        samples, column, centres = self._against_centres(X)
        return column.labels(centres, samples.rows.device)

    def transform(self, X: Any) -> Array:
        """Each row's distance to each centre: float32 for float32 rows, else float64. NaN if it is missing.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.KMeans(2, init=[[0], [4]]).fit([[0], [4]]).transform([[1]]).tolist()
        [[1.0, 3.0]]
        """
        return self._distances(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit` and `transform`, reading and moving the rows once.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.KMeans(1).fit_transform([[0], [4]]).tolist()
        [[2.0], [2.0]]
        """
        if (spread := partitioned(X)) is not None:
            model = self.fit(X, sample_weight=sample_weight)._without_labels()
            return spread.map(model._distances, quiet=True)
        rows = self._samples(X, to_fit=True)
        return self.fit(rows, sample_weight=sample_weight)._distances(rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` about the centres.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.KMeans(1).fit([[0], [4]]).score([[5]])
        -9.0
        """
        if (spread := partitioned(X)) is not None:
            centres, source = self._own_centres(), SpreadSource(spread, weights=sample_weight)
            if source.width != self.n_features_in_:
                raise self._other_width(source.width, source.name)
            return -_inertia(_surveyed_shards(source, Metric(self._metric), len(centres))[0], centres)
        _, column, centres = self._against_centres(X, sample_weight)
        return -_inertia(column, centres)

    def __getstate__(self) -> dict[str, Any]:
        # Lazy labels are a graph on one cluster, which a pickle cannot take along.
        return {name: value for name, value in super().__getstate__().items() if not is_partitioned(value)}

    def _distances(self, X: Any) -> Array:
        """`transform`, without the wrapping that `set_output` asks for."""
        if (spread := partitioned(X)) is not None:
            return spread.map(self._without_labels()._distances)
        samples, column, centres = self._against_centres(X)
        dtype = np.dtype(np.float32 if samples.rows.dtype == np.float32 else np.float64)
        return samples.result(column.distances(centres, dtype, samples.rows.device))

    def _fit_to_shards(self, spread: Partitioned, X: Any, sample_weight: Any) -> Self:
        settings, source = self._settings(), SpreadSource(spread, weights=sample_weight)
        shards, sizes = _surveyed_shards(source, settings.metric, settings.clusters)
        self._require_rows(sizes.rows, settings.clusters, source, f"n_clusters={settings.clusters}")
        self._keep(*self._best_start(shards, sizes, settings, X), settings.metric, None)
        self.labels_ = spread.map(self._without_labels().predict, quiet=True)
        return self

    def _without_labels(self) -> Self:
        """All that a worker needs."""
        self._require_fitted()
        model: Any = copy(self)
        vars(model).pop("labels_", None)
        return model

    def _settings(self) -> _Settings:
        one_of("algorithm", self.algorithm, ("lloyd", "elkan"))
        flag("copy_x", self.copy_x)
        if not isinstance(self.verbose, bool | np.bool_):
            whole_number("verbose", self.verbose, 0)
        how = one_of("init", self.init, ("k-means++", "random")) if isinstance(self.init, str) else None
        if isinstance(self.n_init, str):
            one_of("n_init", self.n_init, ("auto",))
            starts = 1 if how == "k-means++" else _RANDOM_STARTS
        else:
            starts = whole_number("n_init", self.n_init)
        return _Settings(
            whole_number("n_clusters", self.n_clusters),
            metric_among(self.metric, (Metric.EUCLIDEAN, Metric.COSINE)),
            starts if how or callable(self.init) else 1,
            whole_number("max_iter", self.max_iter),
            real_number("tol", self.tol),
            generator_from(self.random_state),
        )

    def _best_start(
        self, dataset: Dataset, sizes: Sizes, settings: _Settings, X: Any
    ) -> tuple[Clustering, float]:
        if sizes.heaviest < _LEAST_HEAVIEST:
            raise InvalidValueError(
                f"sample_weight: expected a weight of at least {_LEAST_HEAVIEST:g} on some row that is not "
                f"missing, and the largest is {sizes.heaviest:g}; weigh other rows, or scale the weights up"
            )
        lloyd = Lloyd(dataset, sizes)
        first_centres = self._first_centres(lloyd, settings, len(sizes.exponents), X)

        def start() -> tuple[Clustering, float]:
            found = lloyd.run(first_centres(), settings.max_iter, settings.tol)
            inertia = _inertia(dataset, found.centres)
            if self.verbose:
                print(f"k-means: inertia {inertia:.9g} after {found.rounds} round(s)")
            return found, inertia

        if settings.starts == 1:
            return start()
        return min(
            (start() for _ in tracked(range(settings.starts), "k-means", "start")), key=lambda run: run[1]
        )

    def _first_centres(self, lloyd: Lloyd, settings: _Settings, width: int, X: Any) -> Callable[[], Array]:
        init: Any = self.init
        if isinstance(init, str):
            return lambda: lloyd.seeds(init, settings.clusters, settings.random)
        read = partial(
            read_centres, name="init", clusters=settings.clusters, width=width, metric=settings.metric
        )
        if not callable(init):
            return lambda: read(init)
        if isinstance(X, Samples):
            X = X.rows.matrix if isinstance(X.rows, Dense) else X.rows.to_scipy()
        state = np.random.RandomState(settings.random.integers(1 << 32))
        return lambda: read(init(X, settings.clusters, random_state=state))

    def _keep(self, best: Clustering, inertia: float, metric: Metric, names: np.ndarray | None) -> None:
        centres, filled = move_array(best.centres, "cpu"), np.count_nonzero(best.weights)
        if filled < len(centres):
            warn(
                f"Number of distinct clusters ({filled}) found smaller than n_clusters ({len(centres)}): "
                "too few rows differ, so the other centres have none. Lower n_clusters",
                ConvergenceWarning,
            )
        self.cluster_centers_, self.inertia_, self.n_iter_ = centres, inertia, best.rounds
        self._metric, self._n_features_out = metric.value, len(centres)
        self._fitted_on(centres.shape[1], names)

    def _against_centres(self, X: Any, sample_weight: Any = None) -> tuple[Samples, ClusteredColumn, Array]:
        samples = self._later_samples(X)
        centres = self._own_centres()
        column, _ = _surveyed(samples, Metric(self._metric), len(centres), sample_weight)
        return samples, column, move_array(centres, column.backend.device)

    def _own_centres(self) -> np.ndarray:
        self._require_fitted()
        metric = Metric(self._metric)
        return read_centres(self.cluster_centers_, "cluster_centers_", None, self.n_features_in_, metric)


def _surveyed(
    samples: Samples, metric: Metric, clusters: int, sample_weight: Any
) -> tuple[ClusteredColumn, Sizes]:
    column = ClusteredColumn(samples.rows, metric, clusters, read_weights(sample_weight, len(samples)))
    with about(samples.name):
        sizes, unusable = column.survey()
    samples.report(unusable, metric)
    return column, sizes


def _surveyed_shards(source: SpreadSource, metric: Metric, clusters: int) -> tuple[Sharded, Sizes]:
    shards = Sharded(source.each, metric, clusters, source.device)
    with about(source.name):
        sizes, unusable = shards.survey()
    source.report(unusable, metric)
    return shards, sizes


def _inertia(dataset: Dataset, centres: Array) -> float:
    # Between unit vectors, 1 - cos is half the squared distance.
    return float(dataset.cost(centres)) / (2 if dataset.metric is Metric.COSINE else 1)
