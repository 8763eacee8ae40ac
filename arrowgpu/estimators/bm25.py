"""From text to sparse columns whose dot products are BM25 scores."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.feature_extraction.text import CountVectorizer

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.estimators.base import NotFittedError
from arrowgpu.estimators.parameters import InvalidParameterError, real_number
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.frames.adapter import as_array
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.frames.results import series_like
from arrowgpu.frames.scalars import scalars_of


# `set_output` would take the one column for a matrix of features.
class BM25(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Lucene's BM25 weights of texts, as a sparse column. Search it for `queries` with ``metric="dot"``.

    A term that a text of `length` terms holds `count` times weighs
    ``idf_ * count / (count + k1 * (1 - b + b * length / average_length_))``.

    Parameters
    ----------
    k1 : float
        How much a term's repeats add. With 0, they add nothing.
    b : float
        From 0 to 1: how much a long text is marked down.
    vectorizer : scikit-learn vectorizer or None
        Cuts texts into terms and counts them; a clone is fitted. By default ``CountVectorizer()``. Only the
        terms that it keeps count towards a text's length.

    Attributes
    ----------
    vectorizer_ : the fitted clone of `vectorizer`
    idf_ : (terms,) array
        ``log(1 + (n_samples_ - holding + 0.5) / (holding + 0.5))``, for a term that `holding` texts have.
    average_length_ : float
    n_samples_ : int
        The texts that were not missing. Empty ones count.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> docs = pd.DataFrame({"text": ["red fox", "red red wine", "blue sky"]})
    >>> bm25 = ag.BM25()
    >>> docs["terms"] = bm25.fit_transform(docs.text)
    >>> docs.gpuvec.search(bm25.queries(["red"]), metric="dot").text.tolist()
    ['red red wine', 'red fox']
    """

    def __init__(self, k1: float = 1.2, b: float = 0.75, *, vectorizer: Any = None) -> None:
        self.k1 = k1
        self.b = b
        self.vectorizer = vectorizer

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the terms, their rarity and the average length from a column or a list of texts.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.BM25().fit(["red fox", None, "red red wine"]).average_length_
        2.5
        """
        self._fit(_Texts(X))
        return self

    def transform(self, X: Any) -> Any:
        """Each text's float32 weights. A missing text gives a null row, and one with no known term no entry.

        A series gives a series of its library, with its index. A list gives a column as `ag.sparse` does.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> ag.BM25().fit(["red fox", "red wine"]).transform(pd.Series(["fox", "", None]))
        0    {0: 0.3961}
        1             {}
        2           <NA>
        dtype: sparse_vector[float32, 3]
        """
        texts = _Texts(X)
        return texts.column(self._weights(self._counts(texts)))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit` and `transform`, reading the texts once.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.BM25().fit_transform(["red fox", "red wine"])[0]
        {0: 0.3151, 1: 0.08287}
        """
        texts = _Texts(X)
        return texts.column(self._weights(self._fit(texts)))

    def queries(self, texts: Any) -> Any:
        """How often each text holds each term, as a column like `transform`'s. One string is one query.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.BM25().fit(["red fox", "red wine"]).queries("Wine, wine or beer?")[0]
        {2: 2}
        """
        given = _Texts([texts] if isinstance(texts, str) else texts, "texts")
        return given.column(self._counts(given))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The term at each index, if the vectorizer knows them. `input_features` is ignored.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.BM25().fit(["red fox", "red wine"]).get_feature_names_out().tolist()
        ['fox', 'red', 'wine']
        """
        self._require_fitted()
        if not hasattr(self.vectorizer_, "get_feature_names_out"):
            raise InvalidTypeError(
                f"{type(self.vectorizer_).__name__} does not keep its terms; fit with a CountVectorizer"
            )
        return self.vectorizer_.get_feature_names_out()

    def _require_fitted(self) -> None:
        if not hasattr(self, "idf_"):
            raise NotFittedError("this BM25 is not fitted yet; call fit first")

    def _constants(self) -> tuple[float, float]:
        k1, b = real_number("k1", self.k1), real_number("b", self.b)
        if b > 1:
            raise InvalidParameterError(f"b must be a number from 0 to 1, not {self.b!r}")
        return k1, b

    def _fit(self, texts: "_Texts") -> scipy.sparse.csr_array:
        """Gives the counts."""
        self._constants()
        vectorizer = CountVectorizer() if self.vectorizer is None else self.vectorizer
        if isinstance(vectorizer, type) or not hasattr(vectorizer, "fit_transform"):
            raise InvalidParameterError(
                f"vectorizer must be one of scikit-learn's, as CountVectorizer() is, not {vectorizer!r:.60}"
            )
        if not texts.cells:
            raise InvalidValueError(f"{texts.name}: BM25 needs at least one text that is not missing")
        vectorizer = clone(vectorizer, safe=False)
        counts = texts.counted_by(vectorizer.fit_transform)
        if not counts.nnz:
            raise InvalidValueError(f"{texts.name}: no text has a term that the vectorizer keeps")
        samples, terms = counts.shape
        holding = np.bincount(counts.indices, minlength=terms)
        self.vectorizer_, self.n_samples_ = vectorizer, samples
        self.average_length_ = float(counts.data.sum()) / samples
        self.idf_ = np.log1p((samples - holding + 0.5) / (holding + 0.5))
        return counts

    def _counts(self, texts: "_Texts") -> scipy.sparse.csr_array:
        self._require_fitted()
        if not texts.cells:
            return scipy.sparse.csr_array((0, len(self.idf_)))
        return texts.counted_by(self.vectorizer_.transform)

    def _weights(self, counts: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """In the memory of `counts`."""
        k1, b = self._constants()
        damping = k1 * (1 - b + b * counts.sum(axis=1) / self.average_length_)
        counts.data /= counts.data + np.repeat(damping, np.diff(counts.indptr))
        counts.data *= self.idf_[counts.indices]
        return counts


class _Texts:
    """The `cells` of a column or a list that are not missing."""

    def __init__(self, data: Any, name: str = "X") -> None:
        self._data, self._frame, self.name = data, try_adapt(data), name
        values = self._values()
        self._present = ~np.asarray(pd.isna(values))
        self.cells = values[self._present].tolist()

    def counted_by(self, count: Callable[[list[Any]], Any]) -> scipy.sparse.csr_array:
        """In float64, with no zero stored."""
        try:
            counts = scipy.sparse.csr_array(count(self.cells), dtype=np.float64)
        except ValueError as error:
            raise InvalidValueError(f"{self.name}: the vectorizer failed: {error}") from error
        except (AttributeError, TypeError) as error:
            # Only now, since a vectorizer may be made to take other things, such as lists of tokens.
            for row, cell in zip(np.flatnonzero(self._present), self.cells, strict=True):
                if not isinstance(cell, str | bytes):
                    raise InvalidTypeError(
                        f"{self.name}: expected text and found {cell!r:.60} at row {row}; cast it to text, "
                        "or give BM25 a vectorizer whose analyzer takes it"
                    ) from error
            raise
        counts.sum_duplicates()
        counts.eliminate_zeros()
        if not (counts.data == np.abs(np.rint(counts.data))).all():
            raise InvalidParameterError(
                "vectorizer must count terms, and this one gives fractions or negative numbers; use "
                "CountVectorizer, or HashingVectorizer(norm=None, alternate_sign=False)"
            )
        return counts

    def column(self, matrix: scipy.sparse.csr_array) -> Any:
        """Given a row for each of the cells."""
        rows = as_sparse(matrix.astype(np.float32))
        if not self._present.all():
            rows = rows.take(np.where(self._present, np.cumsum(self._present) - 1, -1))
        if self._frame is None:
            return as_array(rows)
        return wrap_like(self._data, series_like(self._frame, rows, self._frame.names()[0]))

    def _values(self) -> Any:
        data, frame = self._data, self._frame
        if is_partitioned(data):
            raise InvalidTypeError(
                f"{self.name}: BM25 does not take Dask's columns; fit it to .compute() of the column or of a "
                "sample, and then call .map_partitions(bm25.transform)"
            )
        if frame is not None:
            if len(frame.names()) != 1:
                raise InvalidValueError(
                    f"{self.name}: expected one column of text and found {list(frame.names())!r:.300}; "
                    "pass one of them"
                )
            self.name = frame.describe(0)
            if frame.is_typed(0):
                raise InvalidTypeError(f"{self.name}: expected text and found {frame.type_name(0)}")
            return scalars_of(frame, 0)
        if isinstance(data, str | bytes | Mapping | Set) or not isinstance(data, Iterable):
            raise InvalidTypeError(
                f"{self.name}: expected a column or a list of texts and found a {type(data).__name__}; "
                "put one text in a list"
            )
        return np.fromiter(data, object)
