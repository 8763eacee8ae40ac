"""``.gpuvec`` of Dask's frames and series. The arguments and meanings are those of the local verbs."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from arrowgpu.dask import aggregation, duplicates, expanding, joining, moving, rowwise, searching
from arrowgpu.dask.row_verbs import DaskRowVerbs
from arrowgpu.dask.verbs import DaskVerbs
from arrowgpu.metrics import DEFAULT_METRIC


class DaskFrameAccessor(DaskVerbs):
    """``ddf.gpuvec``: vector operations on a Dask frame of pandas or cuDF partitions."""

    __slots__ = ()

    def search(
        self,
        query: Any,
        k: int | None = None,
        *,
        on: Hashable | None = None,
        metric: str | None = None,
        where: Any = None,
        max_distance: float | None = None,
        columns: Any = None,
        using: None = None,
        effort: None = None,
        exclude: Mapping[Hashable, Any] | None = None,
        distinct: Any = None,
        per_group: int = 1,
        min_distance: float | None = None,
        diversity: None = None,
        candidates: None = None,
    ) -> Any:
        """The rows nearest to local queries, as a lazy frame of one partition.

        `where` is triples, or a Dask series of booleans with the frame's partitions. `diversity` is not
        offered.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> df = pd.DataFrame({"year": [2019, 2021, 2024], "vector": ag.tensor([[0, 0], [3, 4], [6, 8]])})
        >>> dd.from_pandas(df, npartitions=3).gpuvec.search([0, 0], k=1, where=("year", ">", 2020)).compute()
           year  vector  _distance
        1  2021  [3, 4]        5.0
        """
        return searching.search(
            self._data,
            query,
            k=k,
            on=on,
            metric=searching.exact_metric(metric, using, effort),
            where=where,
            max_distance=max_distance,
            columns=columns,
            exclude=exclude,
            distinct=distinct,
            per_group=per_group,
            min_distance=min_distance,
            diversity=diversity,
            candidates=candidates,
        )

    def hybrid_search(
        self,
        queries: Mapping[Hashable, Any],
        k: int = 10,
        *,
        metrics: Any = None,
        weights: Any = None,
        where: Any = None,
        candidates: int | None = None,
        columns: Any = None,
        using: None = None,
        exclude: Mapping[Hashable, Any] | None = None,
        distinct: Any = None,
        per_group: int = 1,
    ) -> Any:
        """The best rows of several searches, ranked in the whole frame, as a lazy frame of one partition.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> df = pd.DataFrame({"text": ag.tensor([[0], [1], [2]]), "image": ag.tensor([[9], [0], [1]])})
        >>> dd.from_pandas(df, npartitions=3).gpuvec.hybrid_search({"text": [0], "image": [0]}, k=2).compute()
          text image    _score
        1  [1]   [0]  0.032522
        0  [0]   [9]  0.032266
        """
        return searching.hybrid_search(
            self._data,
            queries,
            k,
            metrics=metrics,
            weights=weights,
            where=where,
            candidates=candidates,
            columns=columns,
            using=using,
            exclude=exclude,
            distinct=distinct,
            per_group=per_group,
        )

    def kneighbors(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        on: Hashable | None = None,
        metric: str = DEFAULT_METRIC,
        where: Any = None,
        exclude: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances and positions in the whole frame, as NumPy arrays. They are computed at once.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[0, 0], [3, 4], [9, 12]])})
        >>> dd.from_pandas(df, npartitions=3).gpuvec.kneighbors(k=1)[1].ravel()
        array([1, 0, 1])
        """
        return searching.kneighbors(
            self._data, queries, k, on=on, metric=metric, where=where, exclude=exclude
        )

    def join_nearest(
        self,
        right: Any,
        k: int | None = None,
        *,
        on: Hashable | None = None,
        left_on: Hashable | None = None,
        right_on: Hashable | None = None,
        by: Any = None,
        metric: str | None = None,
        max_distance: float | None = None,
        how: str = "inner",
        exclusive: bool = False,
        suffixes: tuple[str | None, str | None] = ("_left", "_right"),
        using: None = None,
        effort: None = None,
        where: Any = None,
        columns: Any = None,
        one_to_one: bool = False,
        exclude: Any = None,
        distinct: Any = None,
        per_group: int = 1,
        min_distance: float | None = None,
    ) -> Any:
        """Each row beside its nearest rows of a Dask or a local frame, lazily and in this frame's partitions.

        `where` is in a form that a search of the right frame takes. `one_to_one=True` is not offered.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ddf = dd.from_pandas(pd.DataFrame({"vector": ag.tensor([[0], [1], [9]])}), npartitions=3)
        >>> ddf.gpuvec.join_nearest(ddf, exclusive=True).index_right.compute().tolist()
        [1, 0, 1]
        """
        return joining.join_dask(
            self._data,
            right,
            k,
            on=on,
            left_on=left_on,
            right_on=right_on,
            by=by,
            metric=metric,
            max_distance=max_distance,
            how=how,
            exclusive=exclusive,
            suffixes=suffixes,
            using=using,
            effort=effort,
            where=where,
            columns=columns,
            one_to_one=one_to_one,
            exclude=exclude,
            distinct=distinct,
            per_group=per_group,
            min_distance=min_distance,
        )

    def duplicated(
        self,
        max_distance: float,
        *,
        on: Hashable | None = None,
        metric: str = "euclidean",
        by: Any = None,
        keep: str = "first",
        prefer: None = None,
    ) -> Any:
        """A lazy series, True where a row is within `max_distance` of a row kept before it in any partition.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ddf = dd.from_pandas(pd.DataFrame({"vector": ag.tensor([[0], [1], [2]])}), npartitions=3)
        >>> ddf.gpuvec.duplicated(1).compute().tolist()
        [False, True, False]
        """
        options = {"on": on, "metric": metric, "by": by, "keep": keep, "prefer": prefer}
        return duplicates.duplicated(self._data, max_distance, **options)

    def duplicate_of(
        self,
        max_distance: float,
        *,
        on: Hashable | None = None,
        metric: str = "euclidean",
        by: Any = None,
        keep: str = "first",
        prefer: None = None,
    ) -> Any:
        """A lazy series of the position, in the whole frame, of the kept row that stands for each row.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ddf = dd.from_pandas(pd.DataFrame({"vector": ag.tensor([[0], [1], [2]])}), npartitions=3)
        >>> ddf.gpuvec.duplicate_of(1).compute().tolist()
        [0, 0, 2]
        """
        options = {"on": on, "metric": metric, "by": by, "keep": keep, "prefer": prefer}
        return duplicates.duplicate_of(self._data, max_distance, **options)

    def drop_duplicates(
        self,
        max_distance: float,
        *,
        on: Hashable | None = None,
        metric: str = "euclidean",
        by: Any = None,
        keep: str = "first",
        prefer: None = None,
    ) -> Any:
        """The frame without the rows that `duplicated` marks, lazily and in the same partitions.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ddf = dd.from_pandas(pd.DataFrame({"vector": ag.tensor([[0], [1], [2]])}), npartitions=3)
        >>> ddf.gpuvec.drop_duplicates(1).compute().index.tolist()
        [0, 2]
        """
        options = {"on": on, "metric": metric, "by": by, "keep": keep, "prefer": prefer}
        return duplicates.drop_duplicates(self._data, max_distance, **options)

    def eval(self, expression: str, values: Mapping[str, Any] | None = None, *, out: None = None) -> Any:
        """An expression over the columns, as a lazy series. A value for each row must be a Dask series.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> df = pd.DataFrame({"a": ag.tensor([[3.0, 4.0], [0.0, 2.0]]), "w": [10, 1]})
        >>> dd.from_pandas(df, npartitions=2).gpuvec.eval("norm(a) * w").compute().tolist()
        [50.0, 2.0]
        """
        return rowwise.evaluated(self._data, expression, values, out)

    def aggregate(
        self,
        by: Any,
        how: str = "mean",
        *,
        on: Hashable | None = None,
        dropna: bool = True,
        weights: Any = None,
    ) -> Any:
        """The keys, sorted, and one vector for each group, as a lazy frame of one partition.

        `weights` is a column's name, or a Dask series with the frame's partitions.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> df = pd.DataFrame({"topic": [7, 5, 7], "vector": ag.tensor([[1, 2], [0, 0], [3, 6]])})
        >>> dd.from_pandas(df, npartitions=3).gpuvec.aggregate("topic").compute()
           topic  vector
        0      5  [0, 0]
        1      7  [2, 4]
        """
        return aggregation.aggregate(self._data, by, how, on, dropna, weights)

    def expand(self, *, on: Any = None) -> Any:
        """The lazy frame with a column of numbers for each dimension. Whole numbers become nullable.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> dd.from_pandas(pd.DataFrame({"v": ag.tensor([[0.5, 1.0]])})).gpuvec.expand().compute()
           v_0  v_1
        0  0.5  1.0
        """
        return expanding.expand(self._data, on)

    def to_gpu(self, *, on: Any = None) -> Any:
        """The frame with each partition's vectors on its worker's GPU. Persist it to keep them there.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ddf = dd.from_pandas(pd.DataFrame({"vector": ag.tensor([[0.5, 1.0]])}))
        >>> ddf.gpuvec.to_gpu().compute().vector.gpuvec.device  # doctest: +GPU
        'cuda:0'
        """
        return moving.to_gpu(self._data, on)

    def to_cpu(self, *, on: Any = None) -> Any:
        """The frame with its vectors on the workers' hosts. Partitions of cuDF become pandas ones.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ddf = dd.from_pandas(pd.DataFrame({"vector": ag.tensor([[0.5, 1.0]])}))
        >>> ddf.gpuvec.to_cpu().compute().vector.gpuvec.device
        'cpu'
        """
        return moving.to_cpu(self._data, on)


class DaskSeriesAccessor(DaskRowVerbs):
    """``ds.gpuvec``: vector operations on a Dask series of pandas or cuDF partitions."""

    __slots__ = ()

    def kneighbors(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        metric: str = DEFAULT_METRIC,
        where: Any = None,
        exclude: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances and positions in the whole series, as on a frame.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[0, 0], [3, 4], [9, 12]])), npartitions=3)
        >>> ds.gpuvec.kneighbors([3, 4], k=2)[1]
        array([[1, 0]])
        """
        return searching.kneighbors(
            self._data, queries, k, on=None, metric=metric, where=where, exclude=exclude
        )

    def to_gpu(self) -> Any:
        """The series with each partition on its worker's GPU.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[0.5, 1.0]])))
        >>> ds.gpuvec.to_gpu().compute().gpuvec.device  # doctest: +GPU
        'cuda:0'
        """
        return moving.to_gpu(self._data)

    def to_cpu(self) -> Any:
        """The series on the workers' hosts. Partitions of cuDF become pandas ones.

        Examples
        --------
        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> dd.from_pandas(pd.Series(ag.tensor([[0.5, 1.0]]))).gpuvec.to_cpu().compute().gpuvec.device
        'cpu'
        """
        return moving.to_cpu(self._data)
