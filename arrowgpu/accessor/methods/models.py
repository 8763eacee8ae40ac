"""The verbs that fit a model to the rows of a frame or a series."""

from collections.abc import Hashable, Mapping
from importlib import import_module
from inspect import signature
from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.operands import series_beside
from arrowgpu.accessor.methods import Verbs
from arrowgpu.accessor.verbs.row_values import row_values
from arrowgpu.accessor.verbs.silhouette import silhouette
from arrowgpu.errors import InvalidTypeError, about
from arrowgpu.estimators.inputs import samples_in
from arrowgpu.estimators.samples import Samples
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named, vector_column
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.results import series_like
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense


class ModelVerbs(Verbs):
    __slots__ = ()

    def kmeans(
        self, n_clusters: int, *, on: Hashable | None = None, sample_weight: Any = None, **parameters: Any
    ) -> Any:
        """Each row's cluster under k-means, from 0, as a series. A missing row gives null.

        Parameters
        ----------
        on : optional
            The name of a frame's vector column. It may be left out where there is only one.
        sample_weight : optional
            A number for each row, or the name of a column of them.
        **parameters
            Those of `ag.KMeans`, which also gives the centres and labels new rows.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[0, 0], [9, 9], [0, 1], None])})
        >>> df.gpuvec.kmeans(2, init=[[0, 0], [9, 9]]).tolist()
        [0, 1, 0, <NA>]
        """
        return self._labels(estimator("KMeans", parameters, n_clusters=n_clusters), on, sample_weight)

    def dbscan(
        self, eps: float, *, on: Hashable | None = None, sample_weight: Any = None, **parameters: Any
    ) -> Any:
        """Each row's cluster under DBSCAN, as a series. Noise is -1, and a missing row gives null.

        `on` and `sample_weight` are as in `kmeans`, and further arguments are those of `ag.DBSCAN`.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0, 0], [9, 9], [0, 1]])).gpuvec.dbscan(1.5, min_samples=2).tolist()
        [0, -1, 0]
        """
        return self._labels(estimator("DBSCAN", parameters, eps=eps), on, sample_weight)

    def hdbscan(self, min_cluster_size: int, *, on: Hashable | None = None, **parameters: Any) -> Any:
        """Each row's cluster under HDBSCAN, as a series. Noise is -1, and a missing row gives null.

        `on` is as in `kmeans`, and further arguments are those of `ag.HDBSCAN`.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> labels = pd.Series(ag.tensor([[0], [1], [2], [20], [21], [22], [90]])).gpuvec.hdbscan(3)
        >>> labels.value_counts().tolist(), int(labels.iloc[-1])
        ([3, 3, 1], -1)
        """
        return self._labels(estimator("HDBSCAN", parameters, min_cluster_size=min_cluster_size), on, None)

    def silhouette(self, labels: Any, *, on: Hashable | None = None, metric: str = "euclidean") -> Any:
        """How well each row fits its cluster, from -1 to 1, as a series: its exact silhouette.

        That is (b - a) / max(a, b), where a is the row's mean distance to the rest of its cluster, and b its
        least mean distance to another cluster. A row alone in its cluster has 0. Noise (the label -1), rows
        with a null label and missing rows take no part, and give null.

        Parameters
        ----------
        labels
            The name of a column, or a label of any type for each row.
        on : optional
            The name of a frame's vector column. It may be left out where there is only one.
        metric : str
            Any metric of `search` but "dot" and "maxsim". The time grows with rows times clusters under
            "cosine" and "sqeuclidean", and with the square of the rows under the others.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[0], [2], [10], [50]]), "topic": [0, 0, 1, -1]})
        >>> df.gpuvec.silhouette("topic").tolist()
        [0.8, 0.75, 0.0, nan]
        """
        frame = adapt(self._data)
        values, name = silhouette(frame, on, labels, metric), frame.names()[0] if frame.is_series else None
        return wrap_like(self._data, series_like(frame, values, name))

    def pca(self, n_components: int | float | None, *, on: Hashable | None = None, **parameters: Any) -> Any:
        """The rows on their principal axes, as a tensor column that lives where they do.

        A missing row gives null, and a sparse column its truncated SVD. `on` is as in `kmeans`, and the other
        arguments are those of `ag.PCA`, which also gives the axes and projects new rows.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0.0, 0.0], None, [6.0, 8.0]])).gpuvec.pca(1)
        0    [-5]
        1    <NA>
        2     [5]
        dtype: tensor[float32, 1]
        """
        model, frame = estimator("PCA", parameters, n_components=n_components), adapt(self._data)
        samples = samples_in(frame, vector_column(frame, on))
        return self._aligned(frame, samples, model.fit(samples)._coordinates(samples))

    def umap(
        self, n_components: int = 2, *, on: Hashable | None = None, y: Any = None, **parameters: Any
    ) -> Any:
        """The rows on a UMAP map, which keeps neighbours together, as a float32 tensor column.

        It lives where the rows do, and a missing row gives null. The same call gives the same bits.

        Parameters
        ----------
        n_components : int
            2 for `plot`, or 5 to 10 for `hdbscan`.
        on : optional
            The name of a frame's vector column. It may be left out where there is only one.
        y : optional
            The name of a column, or a category for each row, to draw unlike rows apart. -1 is none.
        **parameters
            Those of `ag.UMAP`, which also places new rows.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> places = pd.Series(ag.tensor([[0, 0, 1], [0, 1, 1], None, [9, 9, 0]])).gpuvec.umap(n_neighbors=3)
        >>> places.dtype, places.isna().tolist()
        (tensor[float32, 2], [False, False, True, False])
        """
        model, frame = estimator("UMAP", parameters, n_components=n_components), adapt(self._data)
        samples = samples_in(frame, vector_column(frame, on))
        if y is not None:
            y = row_values(frame, y, "y", "kmeans and hdbscan give such labels")[0]
        return self._aligned(frame, samples, model._places(samples, y))

    def plot(
        self,
        *,
        color: Any = None,
        ax: Any = None,
        on: Hashable | None = None,
        categorical: bool | None = None,
    ) -> Any:
        """Draw a map of the rows on their first two principal axes, and return the Matplotlib axes.

        Rows of two values are drawn as they are. Past 20,000 rows the map is an image, stronger where
        rows are denser. It needs the extra ``plot``.

        Parameters
        ----------
        color : optional
            The name of a column, or a value for each row. Categories get a legend and numbers a colour bar.
            Nulls, and the label -1, are grey. Text is also written on the map, where there is room.
        ax : optional
            The axes to draw on. By default those of a new figure.
        on : optional
            The name of a frame's vector column. It may be left out where there is only one.
        categorical : bool, optional
            Whether numbers in `color` are categories. By default integers are, if they look like labels.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> from matplotlib.figure import Figure
        >>> df = pd.DataFrame({"kind": [*"aba"], "vector": ag.tensor([[0, 0, 1], [9, 9, 0], [0, 1, 1]])})
        >>> ax = df.gpuvec.plot(color="kind", ax=Figure().add_subplot())
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['a', 'b']
        """
        from arrowgpu.accessor.verbs import plot

        return plot.plot(adapt(self._data), on, color, ax, categorical)

    def _labels(self, model: Any, on: Hashable | None, weights: Any) -> Any:
        frame = adapt(self._data)
        samples = samples_in(frame, vector_column(frame, on))
        if isinstance(weights, str):
            weights = scalars_of(frame, column_named(frame, weights, "sample_weight"))
        with about("sample_weight"):
            series_beside(frame, weights)
        given = {} if weights is None else {"sample_weight": weights}
        # `_labels` spares the rows that a fitted DBSCAN or HDBSCAN holds.
        labels = (
            model._labels(samples, **given)
            if hasattr(model, "_labels")
            else model.fit(samples, **given).labels_
        )
        return self._aligned(frame, samples, labels.astype(np.int64, copy=False))

    def _aligned(self, frame: Adapter, samples: Samples, values: Array) -> Any:
        live, name = samples.live, frame.names()[0] if frame.is_series else None
        rows = Dense(values, None if live is None else live.copy())
        return wrap_like(self._data, series_like(frame, rows, name))


def estimator(kind: str, parameters: Mapping[str, Any], **first: Any) -> Any:
    """The estimator of that name, which is imported only now since scikit-learn is slow to load."""
    make = getattr(import_module(f"arrowgpu.estimators.{kind.lower()}"), kind)
    if parameters:
        known = signature(make).parameters
        if unknown := [name for name in parameters if name not in known]:
            raise InvalidTypeError(f"unknown argument {unknown[0]!r}; those of {kind} are {', '.join(known)}")
    return make(**first, **parameters)
