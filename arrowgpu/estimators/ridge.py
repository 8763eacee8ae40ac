"""Least squares with a penalty on the size of the coefficients."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from arrowgpu.errors import InvalidValueError, warn
from arrowgpu.estimators import scores
from arrowgpu.estimators.base import VectorEstimator
from arrowgpu.estimators.inputs import read_weights
from arrowgpu.estimators.parameters import InvalidParameterError, flag, one_of, real_number, whole_number
from arrowgpu.estimators.samples import Samples
from arrowgpu.estimators.sources import SpreadSource, shard_of
from arrowgpu.frames.partitioned import partitioned
from arrowgpu.linalg.moments import Moments
from arrowgpu.linalg.projection import Affine, project
from arrowgpu.linalg.ridge import Problem, ridge
from arrowgpu.linalg.source import OneShard, Source
from arrowgpu.vectors.arrays import Array

# Whether each of scikit-learn's solvers multiplies the columns by each other.
_SOLVERS = {"auto": None, "svd": None, "cholesky": True, "sparse_cg": False, "lsqr": False}
_MOST_PASSES = 10_000
_FLOAT64 = np.dtype(np.float64)


class Ridge(MultiOutputMixin, RegressorMixin, VectorEstimator):
    """The linear model that minimises the weighted squared errors plus `alpha` times its squared length.

    Parameters
    ----------
    alpha : float, or one for each target
        The penalty. With 0 this is least squares, and of equally good coefficients the shortest are taken.
    fit_intercept : bool
        Whether to fit a constant too, which is not penalised.
    solver : str
        "cholesky" takes one pass and width x width memory. "sparse_cg" and "lsqr" both mean conjugate
        gradients: many passes, and memory for a few rows. "auto" and "svd" choose.
    max_iter : int, optional
        The most passes of conjugate gradients; by default 10,000.
    tol : float
        The relative residual at which they stop.
    positive : bool
        Only False: coefficients cannot be constrained.
    copy_X, random_state
        Ignored: the rows are never changed, and nothing is left to chance.

    Attributes
    ----------
    coef_ : (n_features_in_,) array, or (targets, n_features_in_) if there are several
    intercept_ : float, or one for each target if `y` has two axes
    n_iter_ : int
        The passes of conjugate gradients, or 1.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> df = pd.DataFrame({"vector": ag.tensor([[0, 0], [1, 0], [0, 1], [1, 1]]), "price": [1, 3, 6, 8]})
    >>> model = ag.Ridge(alpha=0).fit(df.vector, df.price)
    >>> model.coef_, model.intercept_
    (array([2., 5.]), 1.0)
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-10,
        positive: bool = False,
        copy_X: bool = True,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.positive = positive
        self.copy_X = copy_X
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit `y`, a number or a vector of them for each row. Missing rows are left out, with their targets.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.Ridge(alpha=2).fit([[-1], [1]], [[0, 4], [4, 0]]).coef_.round(6)
        array([[ 1.],
               [-1.]])
        """
        problem = self._problem()
        source, samples, has_one_axis = self._source(X, y, sample_weight, fitting=True)

        def check(moments: Moments) -> None:
            samples.report(moments.unusable)
            self._require_rows(moments.present, 1, samples)
            targets = len(moments.mean) - source.width
            if len(problem.penalties) not in (1, targets):
                raise InvalidParameterError(
                    f"alpha must be one number, or one for each of {targets} target(s), "
                    f"not {len(problem.penalties)} numbers"
                )

        found = ridge(source, problem, check)
        if not found.converged:
            message = f"Ridge: tol was not reached in {found.passes:,} passes; raise max_iter, tol or alpha"
            warn(message, ConvergenceWarning)
        self.coef_: Any = found.coefficients[0] if len(found.coefficients) == 1 else found.coefficients
        self.intercept_: Any = float(found.intercepts[0]) if has_one_axis else found.intercepts
        self.n_iter_ = found.passes
        self._fitted_on(source.width, samples.feature_names)
        return self

    def predict(self, X: Any) -> Array:
        """The float64 prediction for each row, in NumPy or CuPy as `X` lives. A missing row gives NaN.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.Ridge(alpha=0).fit([[0], [2]], [1, 5]).predict(ag.tensor([[3], None]))
        array([ 7., nan])
        """
        self._require_fitted()
        if (spread := partitioned(X)) is not None:
            return spread.map(self.predict)
        samples = self._later_samples(X)
        predictions, unusable = project(samples.rows, self._affine(), _FLOAT64)
        samples.report(unusable)
        return samples.result(predictions.reshape(-1) if self.coef_.ndim == 1 else predictions)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the variance of `y` that the predictions explain, over the rows that are not missing.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> round(ag.Ridge(alpha=2).fit([[0], [2]], [1, 5]).score([[0], [2]], [1, 5]), 6)
        0.75
        """
        self._require_fitted()
        source, samples, _ = self._source(X, y, sample_weight, fitting=False)
        if source.width != self.n_features_in_:
            raise self._other_width(source.width, samples.name)
        parts = source.map(scores.errors_of, self._affine())
        samples.report(scores.unusable_in(parts))
        self._require_rows(sum(part.present for part in parts), 1, samples)
        return scores.explained_share(parts)

    def _affine(self) -> Affine:
        factors = np.atleast_2d(self.coef_).T.astype(np.float64)
        return Affine(np.zeros(len(factors)), factors, np.atleast_1d(self.intercept_).astype(np.float64))

    def _source(
        self, X: Any, y: Any, sample_weight: Any, *, fitting: bool
    ) -> tuple[Source, Samples | SpreadSource, bool]:
        if y is None:
            raise InvalidValueError("Ridge requires y to be passed, but the target y is None")
        if (spread := partitioned(X)) is not None:
            source = SpreadSource(spread, y, sample_weight)
            return source, source, source.has_one_target_axis
        samples = self._training_samples(X) if fitting else self._later_samples(X)
        shard, has_one_axis = shard_of(samples.rows, y, read_weights(sample_weight, len(samples)))
        return OneShard(shard), samples, has_one_axis

    def _problem(self) -> Problem:
        several = isinstance(self.alpha, list | tuple) or getattr(self.alpha, "ndim", 0) == 1
        alphas = self.alpha if several and len(self.alpha) else [self.alpha]
        flag("copy_X", self.copy_X)
        if flag("positive", self.positive):
            raise InvalidParameterError(
                "positive must be False; to constrain the coefficients, use scikit-learn's Ridge"
            )
        return Problem(
            np.array([real_number("alpha", alpha) for alpha in alphas]),
            flag("fit_intercept", self.fit_intercept),
            _SOLVERS[one_of("solver", self.solver, _SOLVERS)],
            real_number("tol", self.tol),
            _MOST_PASSES if self.max_iter is None else whole_number("max_iter", self.max_iter),
        )
