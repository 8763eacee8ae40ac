"""UMAP as a scikit-learn transformer."""

from copy import copy
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse

from arrowgpu.backends.placement import move_array
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about, warn
from arrowgpu.estimators.base import VectorTransformer
from arrowgpu.estimators.inputs import read_numbers
from arrowgpu.estimators.parameters import (
    LENGTHS,
    InvalidParameterError,
    flag,
    generator_from,
    metric_with,
    one_of,
    real_number,
    whole_number,
)
from arrowgpu.estimators.samples import Samples
from arrowgpu.extensions.interchange.foreign_arrays import view_of
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.frames.partitioned import partitioned
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.manifold.graph import Neighbourhood, first_equals
from arrowgpu.manifold.layout import Descent, Plan, curve_for, laid_out, placed
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse_csr import Csr

# Rows at these distances have nothing in common.
_UNRELATED = {Metric.COSINE: 2.0, Metric.BIT_JACCARD: 1.0}
_MOST_NEGATIVES, _LARGEST = 10_000, 1e30


class _Map(NamedTuple):
    rows: Vectors
    """Those in the graph: a copy, unless they are all."""
    fitted: np.ndarray
    """Whether each row of `X` is one of them."""
    plan: Plan
    graph: Csr
    places: Array
    """For every row of `X`."""


class UMAP(VectorTransformer):
    """A map of the rows in few dimensions, on which neighbours stay together. It repeats to the bit.

    The method is that of McInnes, Healy and Melville, on the exact nearest neighbours. The arguments are
    umap-learn's. Rows with NaN or inf are missing in a column, and an error in an array.

    Parameters
    ----------
    n_neighbors : int
        The size of a row's neighbourhood, itself included; at least 2. With fewer rows, it is all of them.
    n_components : int
        The map's dimensions: 2 to look at, or 5 to 10 to cluster.
    metric : str
        Any metric of `search` but "dot" and "maxsim"; also "l1", "l2", "cityblock" and "minkowski".
    metric_kwds : dict, optional
        It may hold only the "p" of "minkowski": 1, 2 (the default) or inf.
    n_epochs : int, optional
        More take longer and keep more neighbours. The default depends on the rows and the device.
    learning_rate : float
        That of the first epoch. It falls evenly to 0.
    init : {"spectral", "pca", "random"} or array of shape (n_samples, n_components)
        Where the rows start. "tswspectral" means "spectral".
    min_dist, spread : float
        How tightly rows may pack on the map, and its scale. A `min_dist` of 0 suits clustering.
    set_op_mix_ratio : float
        With 1, two rows are linked if either is a neighbour of the other. With 0, only if both are.
    local_connectivity : float
        How many of a row's neighbours, copies aside, are linked at full weight.
    repulsion_strength : float
    negative_sample_rate : int
        How hard random rows push a row away, and how many do for each neighbour that pulls it.
    a, b : float, optional
        The similarity on the map is ``1 / (1 + a * d ** (2 * b))``. They replace `min_dist` and `spread`.
    random_state : int, RandomState, Generator or None
        None is a fixed seed. A seed costs no time.
    target_metric : "categorical"
    target_weight : float
        From 0 to 1: how far the labels `y` weaken the links between unlike rows. 1 cuts them.
    transform_seed : int
        Seeds `transform`.
    unique : bool
        Whether only the first of equal rows is mapped, and gives its place to the others. Otherwise a row
        with many copies makes an island of its own.
    disconnection_distance : float, optional
        Rows this far apart are never linked. By default 2 under "cosine", and 1 under "bit_jaccard".
    low_memory, n_jobs, verbose, angular_rp_forest, transform_queue_size, force_approximation_algorithm
        Accepted as in umap-learn. Here they have no effect.

    Attributes
    ----------
    embedding_ : float32 ndarray of shape (n_samples, n_components)
        Missing rows are NaN.
    graph_ : scipy.sparse.csr_matrix of shape (n_samples, n_samples)
        The symmetric weights of the links, up to 1.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> from sklearn.datasets import make_blobs
    >>> rows, kinds = make_blobs(150, 20, centers=3, random_state=0)
    >>> places = ag.UMAP(n_epochs=50).fit_transform(rows)
    >>> places.shape, int(ag.HDBSCAN(25).fit(places).labels_.max()) + 1
    ((150, 2), 3)
    """

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        metric: str = "euclidean",
        *,
        metric_kwds: dict[str, Any] | None = None,
        n_epochs: int | None = None,
        learning_rate: float = 1.0,
        init: Any = "spectral",
        min_dist: float = 0.1,
        spread: float = 1.0,
        low_memory: bool = True,
        n_jobs: int | None = -1,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        repulsion_strength: float = 1.0,
        negative_sample_rate: int = 5,
        transform_queue_size: float = 4.0,
        a: float | None = None,
        b: float | None = None,
        random_state: Any = None,
        angular_rp_forest: bool = False,
        target_metric: str = "categorical",
        target_weight: float = 0.5,
        transform_seed: int = 42,
        force_approximation_algorithm: bool = False,
        verbose: bool = False,
        unique: bool = False,
        disconnection_distance: float | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.metric = metric
        self.metric_kwds = metric_kwds
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.init = init
        self.min_dist = min_dist
        self.spread = spread
        self.low_memory = low_memory
        self.n_jobs = n_jobs
        self.set_op_mix_ratio = set_op_mix_ratio
        self.local_connectivity = local_connectivity
        self.repulsion_strength = repulsion_strength
        self.negative_sample_rate = negative_sample_rate
        self.transform_queue_size = transform_queue_size
        self.a = a
        self.b = b
        self.random_state = random_state
        self.angular_rp_forest = angular_rp_forest
        self.target_metric = target_metric
        self.target_weight = target_weight
        self.transform_seed = transform_seed
        self.force_approximation_algorithm = force_approximation_algorithm
        self.verbose = verbose
        self.unique = unique
        self.disconnection_distance = disconnection_distance

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Map the rows of `X`. With `y`, a category for each row, unlike rows are drawn apart.

        A row whose category is -1 or null is unlabelled.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> model = ag.UMAP(3, n_epochs=20).fit([[0], [1], [2], [3]], y=["a", "a", "b", None])
        >>> model.embedding_.shape, model.graph_.shape
        ((4, 2), (4, 4))
        """
        self._fit_to(self._training_samples(X), y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit`, and then the map, in NumPy or CuPy as `X` lives.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.UMAP(3, n_components=1, n_epochs=20).fit_transform([[0, 0], [1, 0], [2, 1], [3, 1]]).shape
        (4, 1)
        """
        samples = self._training_samples(X)
        return samples.result(self._fit_to(samples, y))

    def transform(self, X: Any) -> Array:
        """Places for new rows on the fitted map, in NumPy or CuPy as `X` lives. A missing row gives NaN.

        A row's place does not depend on the others in `X`. One that equals a fitted row takes its place.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> model = ag.UMAP(3, n_epochs=20).fit([[0], [1], [2], [3]])
        >>> (model.transform([[2], [2.5]]) == model.embedding_[2]).all(axis=1).tolist()
        [True, False]
        """
        self._require_fitted()
        if (spread := partitioned(X)) is not None:
            # A copy, since a later `fit` must not change lazy work.
            return spread.map(copy(self)._new_places)
        return self._new_places(X)

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    def _new_places(self, X: Any) -> Array:
        samples, seed = self._later_samples(X), whole_number("transform_seed", self.transform_seed, 0) % 2**32
        around, descent = Neighbourhood(**self._around), Descent(**self._descent)
        anchors = self.embedding_ if self._fitted.all() else self.embedding_[self._fitted]
        places = placed(self._rows, anchors, samples.present(around.metric), around, descent, seed)
        return samples.result(samples.spread(places, np.nan))

    def _places(self, samples: Samples, y: Any) -> Array:
        """The map alone, without all else that a fit keeps."""
        return samples.result(self._mapped(samples, y).places)

    def _fit_to(self, samples: Samples, y: Any) -> Array:
        rows, fitted, plan, graph, places = self._mapped(samples, y)
        embedding, matrix = move_array(places, "cpu"), _as_matrix(graph, fitted)
        kept = samples.kept(rows) if fitted.all() else rows

        self._rows, self._fitted, self.graph_ = kept, fitted, matrix
        self.embedding_ = embedding.copy() if embedding is places else embedding
        # Plain dicts, so that a pickle names no more of our modules.
        self._around, self._descent = plan.around._asdict(), plan.descent._asdict()
        self._fitted_on(rows.width, samples.feature_names)
        return places

    def _mapped(self, samples: Samples, y: Any) -> _Map:
        plan, is_unique = self._plan(), flag("unique", self.unique)
        one_of("target_metric", self.target_metric, ("categorical",))
        label_weight = _share("target_weight", self.target_weight)
        random = generator_from(0 if self.random_state is None else self.random_state)
        self._require_rows(len(samples), 2, samples)
        codes = None if y is None else _codes_of(y, len(samples))
        rows, stand_ins = samples.present(plan.around.metric), None
        self._require_rows(len(rows), 2, samples)
        fitted = np.ones(len(samples), bool) if samples.live is None else samples.live.copy()
        if is_unique:
            rows, stand_ins = _distinct(rows, plan.around.metric, fitted, samples.name)
        if len(rows) < plan.around.size:
            warn(
                f"{samples.name}: n_neighbors={plan.around.size} is lowered to the {len(rows)} rows there are"
            )
            plan = plan._replace(around=plan.around._replace(size=len(rows)))
        if not isinstance(plan.init, str):
            plan = plan._replace(init=_given_start(plan.init, fitted, plan.width))
        with about(samples.name):
            places, graph = laid_out(
                rows, plan, None if codes is None else (codes[fitted], label_weight), random
            )
        with on_device_of(places):
            is_finite = bool(namespace(places).isfinite(places).all())
            unlinked = int((graph.offsets[1:] == graph.offsets[:-1]).sum())
            if stand_ins is not None:
                places = places[move_array(stand_ins, device_of(places))]
        if not is_finite:
            raise _too_large()
        if unlinked:
            warn(
                f"{samples.name}: {unlinked:,} row(s) are linked to no other, and their places mean nothing; "
                "raise disconnection_distance or set_op_mix_ratio, or lower target_weight"
            )
        return _Map(rows, fitted, plan, graph, samples.spread(places, np.nan))

    def _plan(self) -> Plan:
        metric = metric_with(self.metric, self.metric_kwds, None, LENGTHS, "metric_kwds")
        limit = self.disconnection_distance
        around = Neighbourhood(
            whole_number("n_neighbors", self.n_neighbors, 2),
            metric,
            real_number("local_connectivity", self.local_connectivity),
            _UNRELATED.get(metric, inf)
            if limit is None
            else real_number("disconnection_distance", limit, above=True, finite=False),
        )
        negatives = whole_number("negative_sample_rate", self.negative_sample_rate, 0)
        if negatives > _MOST_NEGATIVES:
            raise InvalidParameterError(
                f"negative_sample_rate must be at most {_MOST_NEGATIVES:,}, not {negatives}; "
                "raise repulsion_strength instead"
            )
        descent = Descent(
            *self._curve(),
            real_number("repulsion_strength", self.repulsion_strength),
            negatives,
            real_number("learning_rate", self.learning_rate, above=True),
            None if self.n_epochs is None else whole_number("n_epochs", self.n_epochs, 0),
        )
        if max(descent.a, descent.b, descent.repulsion, descent.learning_rate) > _LARGEST:
            raise _too_large()
        whole_number("transform_seed", self.transform_seed, 0)
        init = self.init
        if init is None or isinstance(init, str):
            init = one_of("init, unless it is an array,", init, ("spectral", "tswspectral", "pca", "random"))
        width = whole_number("n_components", self.n_components)
        return Plan(width, around, _share("set_op_mix_ratio", self.set_op_mix_ratio), init, descent)

    def _curve(self) -> tuple[float, float]:
        spread, min_dist = (
            real_number("spread", self.spread, above=True),
            real_number("min_dist", self.min_dist),
        )
        if (self.a is None) != (self.b is None):
            raise InvalidParameterError(
                "a and b must be given together; or leave both to min_dist and spread"
            )
        if self.a is not None:
            return real_number("a", self.a, above=True), real_number("b", self.b, above=True)
        if min_dist > spread:
            raise InvalidParameterError(
                f"min_dist must be at most spread, which is {spread:g}, not {min_dist:g}"
            )
        return curve_for(min_dist, spread)


def _too_large() -> InvalidValueError:
    return InvalidValueError(
        "the map's forces are too large for float32; bring learning_rate, repulsion_strength, spread, "
        "a and b nearer to 1"
    )


def _share(name: str, value: Any) -> float:
    if real_number(name, value) > 1:
        raise InvalidParameterError(f"{name} must be a number from 0 to 1, not {value!r:.60}")
    return float(value)


def _distinct(rows: Vectors, metric: Metric, fitted: np.ndarray, name: str) -> tuple[Vectors, np.ndarray]:
    """The first of each set of equal rows, and which of those stands for each row. It narrows `fitted`."""
    with about(name):
        firsts = first_equals(rows, metric)
        is_first = firsts == np.arange(len(rows))
        if is_first.sum() < 2:
            raise InvalidValueError(
                "all the rows are equal, and unique=True needs two that differ; leave it out"
            )
    fitted[np.flatnonzero(fitted)] = is_first
    return rows if is_first.all() else rows.take(np.flatnonzero(is_first)), (is_first.cumsum() - 1)[firsts]


def _given_start(init: Any, fitted: np.ndarray, width: int) -> np.ndarray:
    with about("init"):
        places, shape = move_array(read_numbers(init), "cpu").astype(np.float64), (len(fitted), width)
        if places.shape != shape:
            raise InvalidValueError(
                f"expected a place for each row, of shape {shape}, and found {places.shape}"
            )
        if len(faulty := np.flatnonzero(fitted & ~np.isfinite(places).all(axis=1))):
            raise InvalidValueError(f"expected finite numbers and found NaN or inf in row {faulty[0]}")
    return places[fitted]


def _codes_of(y: Any, count: int) -> np.ndarray:
    """An int32 for each row's category, and -1 for none."""
    with about("y"):
        y = unwrap(y)
        if (frame := try_adapt(y)) is not None and len(frame.names()) == 1 and not frame.vector_columns():
            y = scalars_of(frame, 0)
        elif hasattr(y, "__dlpack__") and not isinstance(y, np.ndarray):
            y = move_array(view_of(y)[0], "cpu")
        elif not isinstance(y, pd.api.extensions.ExtensionArray):
            # As objects, or NumPy would turn -1 beside text into text, and large integers into floats.
            y = np.asarray(y, object if isinstance(y, list | tuple) else None)
        if y.shape not in ((count,), (count, 1)):
            raise InvalidValueError(
                f"expected a category for each of {count:,} rows and found shape {y.shape}"
            )
        try:
            codes, names = pd.factorize(y.ravel())
        except (TypeError, NotImplementedError):
            raise InvalidTypeError("expected one number or text for each row, as a category") from None
        names = np.asarray(names, object)
        for name in names:
            if isinstance(name, float | np.floating) and not name.is_integer():
                raise InvalidValueError(
                    f"expected categories and found the number {name}; bin the values, as pd.qcut does, "
                    "or leave y out"
                )
    return np.where(np.append(names == -1, True)[codes], -1, codes).astype(np.int32)


def _as_matrix(graph: Csr, fitted: np.ndarray) -> Any:
    """Of all the rows. Those that were not fitted have no edges."""
    offsets, indices, weights = (move_array(array, "cpu") for array in graph)
    if not fitted.all():
        offsets, indices = offsets[np.append(0, fitted.cumsum())], np.flatnonzero(fitted)[indices]
    return scipy.sparse.csr_matrix((weights, indices, offsets), (len(offsets) - 1,) * 2)
