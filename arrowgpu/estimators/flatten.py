"""From a frame of numbers and vectors to the one matrix that other libraries' models take."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self, cast

import numpy as np
import scipy.sparse
from sklearn.base import TransformerMixin

from arrowgpu.backends import placement
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.estimators.base import VectorEstimator
from arrowgpu.estimators.inputs import read_samples
from arrowgpu.estimators.samples import Samples
from arrowgpu.extensions.operands import column_of
from arrowgpu.frames.adapter import Shape
from arrowgpu.frames.columns import UNKNOWN_SHAPE
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.features import dimension_names, features_in, side_by_side
from arrowgpu.frames.libraries import adapt, is_deferred, try_adapt
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.frames.range_labels import label_columns
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.value_types import type_holding


class _Input(NamedTuple):
    columns: list[Vectors]
    """A column of numbers has cells with no axes."""
    subjects: list[str]
    """Each column as messages name it."""
    names: list[Any] | None
    """None for a matrix, which is one of the `columns` and has a feature for each value of a row."""

    @property
    def n_features(self) -> int:
        return self.columns[0].width if self.names is None else len(self.names)

    @property
    def feature_names(self) -> np.ndarray | None:
        are_text = self.names is not None and all(isinstance(name, str) for name in self.names)
        return np.array(self.names, object) if are_text else None


class Flatten(TransformerMixin, VectorEstimator):
    """A frame's numbers, booleans and vectors side by side, as one NumPy matrix; SciPy's if any is sparse.

    The matrix is float32 if that holds every column's type, else float64. A null is NaN, but a null sparse
    row has no entries. A series counts as a frame of one column, and a matrix passes through as floats.
    To stay on the GPU, use `ag.tensor` of the frame.

    Attributes
    ----------
    n_features_in_ : int
        The columns, of which a vector column is one.
    feature_names_in_ : array of str
        Their names, if all are strings.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> df = pd.DataFrame({"price": [3, 4], "v": ag.tensor([[0.5, 1.0], None])})
    >>> ag.Flatten().fit_transform(df)
    array([[3. , 0.5, 1. ],
           [4. , nan, nan]])
    """

    _takes_missing = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the columns and their widths, which `transform` then insists on.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> ag.Flatten().fit(pd.DataFrame({"price": [3], "v": ag.tensor([[0.5, 1.0]])})).n_features_in_
        2
        """
        self._fit(_read(X))
        return self

    def transform(self, X: Any) -> Any:
        """The matrix, with a row for each of the frame's.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"price": [3.0], "terms": ag.sparse([{1: 0.5}], dim=3)})
        >>> ag.Flatten().fit(df).transform(df).toarray()
        array([[3. , 0. , 0.5, 0. ]])
        """
        self._require_fitted()
        given = _read(X, UNKNOWN_SHAPE)
        self._check_names(cast(Samples, given))
        if given.n_features != self.n_features_in_:
            raise self._other_width(given.n_features, "X")
        return self._matrix(given)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit` and `transform`, reading the frame once.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> ag.Flatten().fit_transform(pd.Series(ag.tensor([[0.5, 1.0]])))
        array([[0.5, 1. ]], dtype=float32)
        """
        given = _read(X)
        self._fit(given)
        return self._matrix(given)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each column of the matrix: a number's own, and ``v_0``, ``v_1``, ... for vectors ``v``.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"price": [3], "v": ag.tensor([[0.5, 1.0]])})
        >>> ag.Flatten().fit(df).get_feature_names_out().tolist()
        ['price', 'v_0', 'v_1']
        """
        self._require_fitted()
        fitted = getattr(self, "feature_names_in_", None)
        if input_features is None:
            input_features = [f"x{at}" for at in range(self.n_features_in_)] if fitted is None else fitted
        elif len(input_features) != self.n_features_in_:
            raise InvalidValueError(
                f"input_features should have length equal to number of features ({self.n_features_in_}), "
                f"got {len(input_features)}"
            )
        elif fitted is not None and not np.array_equal(fitted, np.asarray(input_features, object)):
            raise InvalidValueError("input_features is not equal to feature_names_in_")
        names: list[Any] = []
        for name, width in zip(map(str, input_features), self._widths, strict=True):
            names += [name] if width is None else dimension_names(name, width)
        (name, count), *_ = Counter(names).most_common(1)
        if count > 1:
            raise InvalidValueError(f"{count} features would be called {name!r}; rename a column of X")
        return np.array(names, object)

    def _fit(self, given: _Input) -> None:
        if not len(given.columns[0]):
            raise InvalidValueError(
                "X: Flatten needs at least 1 row and found n_samples=0; give it more rows"
            )
        widths = [rows.width if rows.cell_shape else None for rows in given.columns]
        self._widths = [None] * given.n_features if given.names is None else widths
        self._sparse_places = {at for at, rows in enumerate(given.columns) if isinstance(rows, Sparse)}
        self._fitted_on(given.n_features, given.feature_names)

    def _matrix(self, given: _Input) -> Any:
        columns = self._as_fitted(given)
        dtype = type_holding([np.dtype(np.float32), *(rows.dtype for rows in columns)])
        if not self._sparse_places and not any(isinstance(rows, Sparse) for rows in columns):
            return _dense(columns, given.subjects, dtype)
        blocks = []
        for is_sparse, run in groupby(
            zip(columns, given.subjects, strict=True), lambda pair: isinstance(pair[0], Sparse)
        ):
            own, subjects = zip(*run, strict=True)
            if is_sparse:
                blocks += [placement.move(rows, "cpu").to_scipy() for rows in own]
            else:
                blocks.append(scipy.sparse.csr_matrix(_dense(own, subjects, dtype)))
        # Not an array, whose indices would stay as wide as ours, and which older libraries do not know.
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_matrix, blocks)), "csr", dtype)

    def _as_fitted(self, given: _Input) -> list[Vectors]:
        if given.names is None and not any(self._widths):
            return given.columns
        if given.names is None:
            raise InvalidTypeError(
                "X: Flatten was fitted to vector columns and found a matrix; pass the frame"
            )
        columns = list(given.columns)
        for at, (rows, width) in enumerate(zip(given.columns, self._widths, strict=True)):
            if rows.width == (width := width or 1):
                continue
            if not _is_blank(rows):
                raise InvalidValueError(
                    f"{given.subjects[at]}: expected {width:,} value(s) in each row, as in fit, and found "
                    f"{rows.width:,}; give it the same kind of column, or fit again"
                )
            nulls = Sparse.nulls(len(rows), width, np.dtype(np.float32))
            columns[at] = nulls if at in self._sparse_places else nulls.to_dense()
        return columns


def _read(X: Any, fallback_shape: Shape | None = None) -> _Input:
    """`fallback_shape` serves for a plain column with no value."""
    if is_partitioned(X):
        raise InvalidTypeError(
            "X: Flatten does not take Dask's frames; call .compute(), or stay lazy with .gpuvec.expand()"
        )
    frame = adapt(X) if is_deferred(X) else try_adapt(X)
    if frame is None:
        rows = read_samples(X).rows
        return _Input([rows], ["X"], None if column_of(unwrap(X)) is None else [None])
    names = frame.names()
    labels = label_columns(frame.data.schema) if frame.library == "pyarrow" and not frame.is_series else []
    places = [at for at, name in enumerate(names) if name not in labels]
    if not places:
        raise InvalidValueError("X: found 0 feature(s) while a minimum of 1 is required; give it a column")
    columns, subjects = features_in(frame, places, fallback_shape), list(map(frame.describe, places))
    for at, (rows, subject) in enumerate(zip(columns, subjects, strict=True)):
        if rows.dtype.kind == "c":
            raise InvalidValueError(
                f"{subject}: Complex data not supported; store the real and imaginary parts apart"
            )
        if isinstance(rows, Dense) and rows.dtype == bool:
            columns[at] = Dense(rows.values.view(np.uint8), rows.valid, borrowed=True)
    # Polars calls a series without a name "".
    return _Input(columns, subjects, [names[at] or None if frame.is_series else names[at] for at in places])


def _is_blank(rows: Vectors) -> bool:
    """A plain column with no value does not say how wide its rows are."""
    if not rows.cell_shape and rows.dtype.kind == "f" and np.isnan(to_host(rows.values)).all():
        # As pandas makes of missing values alone.
        return True
    return rows.width == 1 and not (len(rows) if rows.valid is None else rows.valid.any())


def _dense(columns: Sequence[Vectors], subjects: Sequence[str], dtype: np.dtype) -> np.ndarray:
    matrix, first = side_by_side(columns, subjects, dtype, "cpu"), 0
    for rows in columns:
        if rows.valid is not None:
            matrix[~rows.valid, first : first + rows.width] = np.nan
        first += rows.width
    return matrix
