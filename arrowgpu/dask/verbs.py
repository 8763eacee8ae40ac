"""What Dask's frames and series share: the models, and the way out for each verb that is not offered."""

from collections.abc import Hashable
from typing import Any

from arrowgpu.accessor.methods.models import estimator
from arrowgpu.dask.column import DaskColumn
from arrowgpu.dask.metadata import vector_series
from arrowgpu.errors import ArrowGpuError
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.libraries import adapt

_LOCALLY = "compute the rows, or a sample of them, and call it on the result"
_WAYS_OUT = {
    "build_index": "persist the frame, whose partitions then keep their quantized copies for exact search",
    "device": "ask each partition: map_partitions(lambda part: part.gpuvec.device)",
    "gather": "select rows by label, with .loc; to pool lists, explode them, merge on the ids and aggregate",
    "knn_feature": "join_nearest with the training frame, and group the result by its index",
    "pairwise": "kneighbors gives the nearest rows without the whole matrix",
    "rolling_mean": (
        "bring each group into one partition, and call it there with order_by: "
        "shuffle(by).map_partitions(lambda part: part.assign(mean=part.gpuvec.rolling_mean(...)))"
    ),
    "silhouette": "compute the rows, or a sample such as .sample(frac=0.1), and call it on the result",
    "umap": "fit ag.UMAP on a computed sample, and pass the whole series to its transform, which is lazy",
    **dict.fromkeys(("dbscan", "hdbscan", "plot", "scatter", "to_cupy", "to_numpy", "to_scipy"), _LOCALLY),
}


class NotOnDaskError(ArrowGpuError, AttributeError):
    """The verb needs all the rows in one place."""


class DaskVerbs:
    __slots__ = ("_data",)

    def __init__(self, data: Any) -> None:
        self._data = data

    def kmeans(
        self, n_clusters: int, *, on: Hashable | None = None, sample_weight: Any = None, **parameters: Any
    ) -> Any:
        """Fit k-means now, and give each row's cluster as a lazy series. Weights are a name or a Dask series.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ddf = dd.from_pandas(pd.DataFrame({"vector": ag.tensor([[0], [1], [8], [9]])}), npartitions=2)
        >>> ddf.gpuvec.kmeans(2, init=[[0], [5]]).compute().tolist()
        [0, 0, 1, 1]
        """
        model, data = estimator("KMeans", parameters, n_clusters=n_clusters), self._data
        if isinstance(sample_weight, str):
            column_named(adapt(data._meta), sample_weight, "sample_weight")
            sample_weight = data[sample_weight] if data.ndim == 2 else data
        labels = model.fit(vector_series(data, on), sample_weight=sample_weight).labels_
        return self._named(labels.astype("Int64" if labels.dtype == "Int32" else "int64"))

    def pca(self, n_components: int | float | None, *, on: Hashable | None = None, **parameters: Any) -> Any:
        """Find the principal axes now, and give each row's coordinates as a lazy tensor series.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[-3.0, -4.0], [3.0, 4.0]])), npartitions=2)
        >>> ds.gpuvec.pca(1).compute()
        0    [-5]
        1     [5]
        dtype: tensor[float32, 1]
        """
        model = estimator("PCA", parameters, n_components=n_components)
        vectors = vector_series(self._data, on)
        return self._named(DaskColumn(vectors).map(model.fit(vectors)._coordinates, quiet=True))

    def _named(self, series: Any) -> Any:
        """As the local verbs name it: after a series, and not after a frame's column."""
        return series if self._data.ndim == 1 else series.rename(None)

    def __getattr__(self, name: str) -> Any:
        if name in _WAYS_OUT:
            raise NotOnDaskError(f".gpuvec.{name} is not offered on Dask; {_WAYS_OUT[name]}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)
