"""The verbs of a frame."""

from collections.abc import Hashable
from typing import Any

from arrowgpu.accessor import moving, searching
from arrowgpu.frames.cudf_proxies import wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.vectors.arrays import Array


class FrameAccessor:
    """``df.gpuvec``: vector operations on a frame of pandas, Polars, cuDF or pyarrow."""

    __slots__ = ("_data",)

    def __init__(self, data: Any) -> None:
        self._data = data

    def search(
        self,
        query: Any,
        k: int | None = None,
        *,
        on: Hashable | None = None,
        metric: str = "euclidean",
        where: Any = None,
        max_distance: float | None = None,
        columns: Any = None,
    ) -> Any:
        """The rows nearest to a query, nearest first, with their ``_distance``.

        The hits are those of a direct float64 computation, and equal distances go to the earlier row.

        Parameters
        ----------
        query
            A vector (a list, an array of any library, a row of a column), or a batch of them (an array of
            shape (queries, ...), a list of vectors, a column). A batch adds ``_query``, the query's
            position, and ``_rank``, from 0, and is ordered by them. A null query gets no hits.
        k : int, optional
            The most hits for each query. By default 10, or every row within `max_distance` if that is given.
        on : optional
            The name of the vector column. It may be left out where there is only one.
        metric : {"euclidean", "sqeuclidean", "cosine", "dot"}
            Smaller is nearer in all: "cosine" is 1 - cos, and "dot" is the negated product.
        where : optional
            The rows that may match: a boolean mask, by position, or ``(column, op, value)`` triples as in
            Parquet filters. It is applied before the search, so `k` hits come back if `k` rows pass.
        max_distance : float, optional
            Leave out rows farther than this.
        columns : list, optional
            The columns to return. By default all.

        Returns
        -------
        A frame of the caller's library, with its index labels.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"year": [2019, 2021, 2024], "vector": ag.tensor([[0, 0], [3, 4], [6, 8]])})
        >>> df.gpuvec.search([0, 0], k=2, where=df.year > 2020)
           year  vector  _distance
        1  2021  [3, 4]        5.0
        2  2024  [6, 8]       10.0
        >>> df.gpuvec.search([[6, 8], [0, 1]], k=1, columns=["year"])
           year  _query  _rank  _distance
        2  2024       0      0        0.0
        0  2019       1      0        1.0
        """
        hits = searching.search(
            adapt(self._data),
            query,
            k,
            on=on,
            metric=metric,
            where=where,
            max_distance=max_distance,
            columns=columns,
        )
        return wrap_like(self._data, hits)

    def kneighbors(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        on: Hashable | None = None,
        metric: str = "euclidean",
        where: Any = None,
    ) -> tuple[Array, Array]:
        """The distances to each query's nearest rows, and those rows' positions.

        The arguments are those of `search`. With no `queries`, each row's neighbours but itself are found.

        Returns
        -------
        distances, positions
            float64 and int64 arrays of shape (queries, min(k, eligible rows)), in NumPy or CuPy as the
            column lives. NaN and -1 fill the line of a missing query.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[0, 0], [3, 4], [9, 12]])})
        >>> distances, positions = df.gpuvec.kneighbors(k=1)
        >>> distances.ravel(), positions.ravel()
        (array([ 5.,  5., 10.]), array([1, 0, 1]))
        """
        return searching.kneighbors(adapt(self._data), queries, k, on=on, metric=metric, where=where)

    def to_gpu(self, *, on: Any = None) -> Any:
        """The frame with its vector columns, or those named in `on`, on the GPU. Plain ones become typed.

        Polars and pyarrow hold host memory only. There the result keeps a copy of each dense column on the
        GPU for as long as the column lives, so that searches upload nothing.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[0.5, 1.0]])})
        >>> df.gpuvec.to_gpu().vector.gpuvec.device  # doctest: +GPU
        'cuda:0'
        """
        return wrap_like(self._data, moving.to_gpu(adapt(self._data), on))

    def to_cpu(self, *, on: Any = None) -> Any:
        """The frame with its vector columns, or those named in `on`, on the host.

        cuDF holds no host memory, so a cuDF frame comes back as a pandas one.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[0.5, 1.0]])})
        >>> df.gpuvec.to_cpu().vector.gpuvec.device
        'cpu'
        """
        return wrap_like(self._data, moving.to_cpu(adapt(self._data), on))
