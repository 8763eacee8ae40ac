"""Principal component analysis, and the truncated SVD of sparse columns."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from arrowgpu.errors import InvalidValueError, warn
from arrowgpu.estimators.base import VectorTransformer
from arrowgpu.estimators.inputs import read_samples
from arrowgpu.estimators.parameters import (
    InvalidParameterError,
    flag,
    generator_from,
    one_of,
    real_number,
    whole_number,
)
from arrowgpu.estimators.samples import Samples
from arrowgpu.estimators.sources import SpreadSource
from arrowgpu.frames.partitioned import partitioned
from arrowgpu.linalg.axes import Axes, Wanted, principal_axes
from arrowgpu.linalg.moments import Moments
from arrowgpu.linalg.projection import Affine, project
from arrowgpu.linalg.source import OneShard, Shard, Source
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.value_types import nearest_float

# Whether each of scikit-learn's solvers multiplies the columns by each other.
_SOLVERS = {"auto": None, "full": None, "covariance_eigh": True, "arpack": False, "randomized": False}


class PCA(VectorTransformer):
    """The axes along which the rows vary most, found in float64 however far the rows lie from the origin.

    Parameters
    ----------
    n_components : int, float or None
        How many axes to keep. A number between 0 and 1 keeps the fewest that explain more than that share of
        the variance. None keeps min(rows, width).
    whiten : bool
        Whether `transform` scales each axis to unit variance. An axis with no variance is left unscaled.
    center : bool or None
        Whether the mean is subtracted first. By default it is for dense rows and is not for sparse ones,
        which gives their truncated SVD. Sparse rows stay sparse either way.
    svd_solver : str
        "covariance_eigh" takes one pass and width x width memory. "arpack" and "randomized" both mean block
        Lanczos: several passes, and width x n_components memory. "auto" and "full" choose.
    tol : float
        Block Lanczos stops when each residual is this share of its eigenvalue. 0 means 1e-9.
    random_state : int, RandomState, Generator or None
        Seeds block Lanczos. None is a fixed seed: the answer depends on it only within `tol`.
    iterated_power, n_oversamples, power_iteration_normalizer
        Accepted as in scikit-learn. They have no effect, since block Lanczos runs until it is within `tol`.
    copy : bool
        Ignored: the rows are never changed.

    Attributes
    ----------
    components_ : (n_components_, n_features_in_) array
        The axes, each of length 1 and with its largest value positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : (n_components_,) arrays
    mean_ : (n_features_in_,) array
        What `transform` subtracts: zeros if the rows are not centred.
    noise_variance_ : float
        The mean variance of the axes that were not kept.
    n_samples_ : int
        The rows that were not missing.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> rows = ag.tensor([[0.0, 0.0], [3.0, 4.0], None, [6.0, 8.0]])
    >>> pca = ag.PCA(1).fit(rows)
    >>> pca.components_, pca.explained_variance_
    (array([[0.6, 0.8]]), array([25.]))
    >>> pca.transform(rows).ravel()
    array([-5.,  0., nan,  5.], dtype=float32)
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        center: bool | None = None,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.center = center
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.copy = copy

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the axes of a vector column, an array or a sparse matrix. `y` is ignored.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.PCA(0.9).fit([[0, 0], [10, 1], [20, 0]]).n_components_
        1
        """
        if (spread := partitioned(X)) is not None:
            source = SpreadSource(spread)
            return self._fit_to(source, source)
        samples = self._training_samples(X)
        return self._fit_to(OneShard(Shard(samples.rows)), samples)

    def transform(self, X: Any) -> Array:
        """Each row's coordinates on the axes, in NumPy or CuPy as `X` lives. A missing row gives NaN.

        They are float32, or float64 if float32 could not hold the values of `X`.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.PCA(1).fit([[0, 0], [6, 8]]).transform([[9.0, 12.0]])
        array([[10.]])
        """
        self._require_fitted()
        if (spread := partitioned(X)) is not None:
            return spread.map(self._coordinates)
        return self._coordinates(X)

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit` and `transform`, reading and moving the rows once.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.PCA(1).fit_transform([[0.0, 0.0], [6.0, 8.0]]).ravel()
        array([-5.,  5.])
        """
        if (spread := partitioned(X)) is not None:
            return spread.map(self.fit(X)._coordinates, quiet=True)
        samples = self._samples(X, to_fit=True)
        return self.fit(samples)._coordinates(samples)

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these coordinates, flattened and dense.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.PCA(1).fit([[0, 0], [6, 8]]).inverse_transform([[10.0]])
        array([[ 9., 12.]])
        """
        self._require_fitted()
        if (spread := partitioned(X)) is not None:
            return spread.map(self.inverse_transform)
        samples = read_samples(X)
        samples.check_nulls()
        if samples.rows.width != self.n_components_:
            raise InvalidValueError(
                f"{samples.name}: expected {self.n_components_} coordinates in each row, as transform gives, "
                f"and found {samples.rows.width}"
            )
        factors = self.components_ * self._scales()[:, None]
        return _mapped(samples, Affine(np.zeros(self.n_components_), factors, self.mean_))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _coordinates(self, X: Any) -> Array:
        samples = self._later_samples(X)
        return _mapped(samples, Affine(self.mean_, self.components_.T / self._scales()))

    def _scales(self) -> np.ndarray:
        variances = self.explained_variance_
        if not self.whiten:
            return np.ones(len(variances))
        rounding = variances.max() * max(self.n_features_in_, 16) * np.finfo(float).eps
        return np.sqrt(np.where(variances > rounding, variances, 1))

    def _fit_to(self, source: Source, samples: Samples | SpreadSource) -> Self:
        wanted = self._wanted(source)
        is_count = isinstance(wanted.size, int)

        def check(moments: Moments) -> None:
            samples.report(moments.unusable)
            least, because = (int(wanted.size or 1), f"n_components={wanted.size}") if is_count else (1, "")
            self._require_rows(moments.present, least, samples, because)

        random = generator_from(0 if self.random_state is None else self.random_state)
        axes = principal_axes(source, wanted, random, check)
        if not axes.converged:
            message = "PCA: the axes have not settled, as their variances are nearly equal; raise tol"
            warn(message, ConvergenceWarning)
        self._keep(axes, wanted.centred)
        self._fitted_on(source.width, samples.feature_names)
        return self

    def _wanted(self, source: Source) -> Wanted:
        size: Any = self.n_components
        if isinstance(size, Integral) and not isinstance(size, bool) and 1 <= int(size) <= source.width:
            size = int(size)
        elif isinstance(size, Real) and 0 < nearest_float(size) < 1:
            size = float(size)
        elif size is not None:
            raise InvalidParameterError(
                f"n_components must be a whole number from 1 to the rows' width (n_features={source.width}), "
                f"a share of the variance between 0 and 1, or None, not {size!r:.60}"
            )
        flag("whiten", self.whiten)
        flag("copy", self.copy)
        if not (isinstance(self.iterated_power, str) and self.iterated_power == "auto"):
            whole_number("iterated_power, unless it is 'auto',", self.iterated_power, 0)
        whole_number("n_oversamples", self.n_oversamples)
        one_of("power_iteration_normalizer", self.power_iteration_normalizer, ("auto", "QR", "LU", "none"))
        return Wanted(
            size,
            centred=not source.is_sparse if self.center is None else flag("center", self.center),
            direct=_SOLVERS[one_of("svd_solver", self.svd_solver, _SOLVERS)],
            tolerance=real_number("tol", self.tol) or 1e-9,
        )

    def _keep(self, axes: Axes, centred: bool) -> None:
        moments, kept, total = axes.moments, len(axes.vectors), axes.all_deviations
        freedom, left_out = max(1, moments.present - 1), min(moments.present, len(moments.mean)) - kept
        self.components_, self.n_components_, self.n_samples_ = axes.vectors, kept, moments.present
        self.mean_ = moments.mean if centred else np.zeros_like(moments.mean)
        self.singular_values_ = np.sqrt(axes.squares)
        self.explained_variance_ = axes.deviations / freedom
        self.explained_variance_ratio_ = axes.deviations / (total or 1)
        rest = max(0.0, total - float(axes.deviations.sum()))
        self.noise_variance_ = rest / freedom / left_out if left_out else 0.0


def _mapped(samples: Samples, affine: Affine) -> Array:
    stored = samples.rows.dtype
    dtype = np.dtype(np.float32 if stored.itemsize <= 2 or stored == np.float32 else np.float64)
    images, unusable = project(samples.rows, affine, dtype)
    samples.report(unusable)
    return samples.result(images)
