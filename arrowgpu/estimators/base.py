"""scikit-learn's conventions, for estimators that take vector columns."""

import warnings
from inspect import signature
from typing import Any, ClassVar

import numpy as np
from sklearn import exceptions, get_config
from sklearn.base import BaseEstimator, TransformerMixin

from arrowgpu.backends.placement import move
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError
from arrowgpu.estimators.inputs import read_samples
from arrowgpu.estimators.samples import Samples
from arrowgpu.vectors.sparse import Sparse

_NAMES_SHOWN = 5


class NotFittedError(ArrowGpuError, exceptions.NotFittedError):
    """The estimator was used before `fit`."""


class VectorEstimator(BaseEstimator):
    """`fit` starts with `_training_samples` and ends with `_fitted_on`; other methods use `_later_samples`.

    Fitted attributes are NumPy arrays and plain numbers, so that a pickle loads on any machine. Set them
    only once the work is done: a `fit` that fails or is interrupted then leaves the estimator as it was.
    An estimator that keeps its rows has them in `_rows`, on any device.
    """

    _takes_sparse: ClassVar[bool] = True
    _takes_missing: ClassVar[bool] = False
    """Whether a matrix may have missing rows, as a column always may."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        tags.input_tags.allow_nan = self._takes_missing
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_rows" in state:
            state["_rows"] = move(state["_rows"], "cpu")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An earlier release's pickle lacks the parameters that came after it.
        parameters = signature(type(self)).parameters.values()
        super().__setstate__({p.name: p.default for p in parameters if p.default is not p.empty} | state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def _training_samples(self, X: Any) -> Samples:
        samples = self._samples(X, to_fit=True)
        samples.check_nulls()
        self._require_rows(len(samples), 1, samples)
        return samples

    def _require_rows(self, count: int, least: int, samples: Any, because: str = "") -> None:
        """`count` rows are not missing. `because` names the parameter that asks for `least`."""
        if count < least:
            missing = f" ({len(samples) - count:,} more are missing)" if count < len(samples) else ""
            needs, way_out = (f" with {because}", ", or lower it") if because else ("", "")
            raise InvalidValueError(
                f"{samples.name}: {type(self).__name__}{needs} needs at least {least:,} row(s) and found "
                f"n_samples={count}{missing}; give it more rows{way_out}"
            )

    def _fitted_on(self, width: int, feature_names: np.ndarray | None = None) -> None:
        self.n_features_in_ = width
        if feature_names is not None:
            self.feature_names_in_ = feature_names
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _later_samples(self, X: Any) -> Samples:
        """Rows for a fitted estimator, of the width it was fitted on. There may be none."""
        self._require_fitted()
        samples = self._samples(X)
        self._check_names(samples)
        rows = samples.rows
        if rows.width == self.n_features_in_:
            samples.check_nulls()
            return samples
        if (
            samples.is_column
            and rows.width == 1
            and not (len(rows) if rows.valid is None else rows.valid.any())
        ):
            # A plain column with no value does not say how wide its rows are.
            samples.rows = Sparse.nulls(len(rows), self.n_features_in_, rows.dtype).to_dense()
            return samples
        raise self._other_width(rows.width, samples.name)

    def _other_width(self, width: int, name: str) -> InvalidValueError:
        return InvalidValueError(
            f"X has {width} features, but {type(self).__name__} is expecting {self.n_features_in_} "
            f"features as input. Give {name} the width of the rows that it was fitted on"
        )

    def _samples(self, X: Any, to_fit: bool = False) -> Samples:
        samples = read_samples(X, to_fit=to_fit)
        samples.takes_missing = self._takes_missing
        if isinstance(samples.rows, Sparse) and not self._takes_sparse:
            raise InvalidTypeError(
                f"{samples.name}: {type(self).__name__} needs dense vectors and found sparse ones; "
                "reduce them with PCA, or convert them with .gpuvec.to_dense()"
            )
        return samples

    def _check_names(self, samples: Samples) -> None:
        fitted, given = getattr(self, "feature_names_in_", None), samples.feature_names
        estimator = type(self).__name__
        if fitted is None and given is not None:
            warnings.warn(
                f"X has feature names, but {estimator} was fitted without feature names", stacklevel=4
            )
        elif fitted is not None and given is None:
            message = f"X does not have valid feature names, but {estimator} was fitted with feature names"
            warnings.warn(message, stacklevel=4)
        elif fitted is not None and given is not None and not np.array_equal(fitted, given):
            raise InvalidValueError(_difference(set(fitted), set(given)))


class VectorTransformer(TransformerMixin, VectorEstimator):
    """An estimator whose `transform` gives `_n_features_out` numbers for each row."""

    _n_features_out: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _samples(self, X: Any, to_fit: bool = False) -> Samples:
        samples = super()._samples(X, to_fit)
        if samples is not X:
            # The frames that `set_output` makes cannot hold a CuPy array.
            chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
            samples.wants_host_results = (chosen or get_config()["transform_output"]) != "default"
        return samples

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that `transform` gives: the class's, in lower case, and a number.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.PCA(2).fit([[0, 1, 2], [2, 0, 1], [5, 5, 0]]).get_feature_names_out().tolist()
        ['pca0', 'pca1']
        """
        self._require_fitted()
        if input_features is not None:
            fitted = getattr(self, "feature_names_in_", None)
            # One name is that of a vector column, which holds all the features.
            if len(input_features) != self.n_features_in_ and (
                len(input_features) != 1 or fitted is not None
            ):
                raise InvalidValueError(
                    f"input_features should have length equal to number of features ({self.n_features_in_}), "
                    f"got {len(input_features)}"
                )
            if fitted is not None and not np.array_equal(fitted, np.asarray(input_features, object)):
                raise InvalidValueError("input_features is not equal to feature_names_in_")
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{number}" for number in range(self._n_features_out)], object)


def _difference(fitted: set[str], given: set[str]) -> str:
    message = "The feature names should match those that were passed during fit.\n"
    for heading, names in (
        ("Feature names unseen at fit time", sorted(given - fitted)),
        ("Feature names seen at fit time, yet now missing", sorted(fitted - given)),
    ):
        if names:
            shown = names[:_NAMES_SHOWN] + ["..."] * (len(names) > _NAMES_SHOWN)
            message += f"{heading}:\n" + "".join(f"- {name}\n" for name in shown)
    same = "Feature names must be in the same order as they were in fit.\n"
    return message + same if fitted == given else message
