"""The verbs of a frame."""

from collections.abc import Hashable, Mapping
from typing import Any

from arrowgpu.accessor.index import Index
from arrowgpu.accessor.methods.expand import ExpandVerb
from arrowgpu.accessor.methods.index import IndexVerbs
from arrowgpu.accessor.methods.matching import MatchingVerbs
from arrowgpu.accessor.methods.models import ModelVerbs
from arrowgpu.accessor.verbs import aggregate, evaluate, rolling, search, to_device
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.results import series_like
from arrowgpu.metrics import DEFAULT_METRIC
from arrowgpu.vectors.arrays import Array


class FrameAccessor(MatchingVerbs, ModelVerbs, IndexVerbs, ExpandVerb):
    """``df.gpuvec``: vector operations on a frame of pandas, Polars, cuDF or pyarrow."""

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
        using: Index | None = None,
        effort: int | None = None,
        exclude: Mapping[Hashable, Any] | None = None,
        distinct: Any = None,
        per_group: int = 1,
        min_distance: float | None = None,
        diversity: float | None = None,
        candidates: int | None = None,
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
        metric : str, optional
            "euclidean", "sqeuclidean", "cosine" (1 - cos) or "dot" (the negated product); for dense vectors
            also "manhattan", "chebyshev", and over packed bits "bit_hamming" (uint8 or int8) or
            "bit_jaccard" (uint8). Under "maxsim" each row and each query is a matrix of token vectors.
            Smaller is nearer in all. By default "euclidean", or the metric of the index in `using`.
        where : optional
            The rows that may match: a boolean mask, by position, or ``(column, op, value)`` triples as in
            Parquet filters. It is applied before the search, so `k` hits come back if `k` rows pass.
        max_distance : float, optional
            Leave out rows farther than this.
        columns : list, optional
            The columns to return. By default all.
        using : Index, optional
            An index of this column, from `build_index`, to search in its place. The hits are then the nearest
            that the index finds, with their true distances.
        effort : int, optional
            With `using`, as in `Index.search`.
        exclude : dict, optional
            ``{column: values}``: rows whose column holds one of the values do not match. For a batch,
            `values` has an entry for each query, which is one value or a list. Null equals null.
        distinct : optional
            The name, or a list of names, of keys. Going outwards, a row is passed over once its group has
            `per_group` hits, and `k` hits still come back.
        per_group : int
            With `distinct`, the most hits of one group.
        min_distance : float, optional
            Leave out rows nearer than this.
        diversity : float, optional
            From 0 to 1. After the nearest row, each hit is the candidate with the least (1 - diversity) times
            its distance to the query, minus diversity times its distance to the nearest hit so far. Hits come
            in that order, and `k` is 10 by default.
        candidates : int, optional
            How many of the nearest rows `diversity` picks from. By default 10 times `k`, and at least 100.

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
        >>> df.gpuvec.search([[6, 8], [0, 1]], k=1, exclude={"year": [[2024, 2021], []]}, columns=["year"])
           year  _query  _rank  _distance
        0  2019       0      0       10.0
        0  2019       1      0        1.0
        """
        hits = search.search(
            adapt(self._data),
            query,
            k=k,
            on=on,
            metric=metric,
            where=where,
            max_distance=max_distance,
            columns=columns,
            using=using,
            effort=effort,
            exclude=exclude,
            distinct=distinct,
            per_group=per_group,
            min_distance=min_distance,
            diversity=diversity,
            candidates=candidates,
        )
        return wrap_like(self._data, hits)

    def kneighbors(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        on: Hashable | None = None,
        metric: str = DEFAULT_METRIC,
        where: Any = None,
        exclude: Any = None,
    ) -> tuple[Array, Array]:
        """The distances to each query's nearest rows, and those rows' positions.

        The arguments are those of `search`. With no `queries`, each row's neighbours but itself are found.

        Parameters
        ----------
        exclude : optional
            The positions that each query may not match: a list of them for each query, or a sparse matrix of
            queries by rows. -1 is ignored, so the positions of an earlier result will do.

        Returns
        -------
        distances, positions
            float64 and int64 arrays of shape (queries, min(k, eligible rows)), in NumPy or CuPy as the
            column lives. NaN and -1 fill the results of a missing query, or of one that excludes too many.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[0, 0], [3, 4], [9, 12]])})
        >>> distances, positions = df.gpuvec.kneighbors(k=1)
        >>> distances.ravel(), positions.ravel()
        (array([ 5.,  5., 10.]), array([1, 0, 1]))
        """
        return search.kneighbors(
            adapt(self._data), queries, k, on=on, metric=metric, where=where, exclude=exclude
        )

    def eval(self, expression: str, values: Mapping[str, Any] | None = None, *, out: Any = None) -> Any:
        """An expression over the columns, as a series. On a GPU it is one kernel, compiled once.

        Parameters
        ----------
        expression : str
            Names, numbers, arithmetic, comparisons (which give uint8), `where`, `clip`, NumPy's maths ufuncs,
            and within a row `sum`, `mean`, `min`, `max`, `argmax`, `norm` and `dot`. It is parsed, never run
            as Python. Put backticks around a name that is no identifier.
        values : dict, optional
            Further names: numbers, vectors, arrays as long as the frame, or series. They hide columns of
            the same name. New values compile nothing.
        out : array, optional
            A contiguous array to fill and return in place of a series. If it and every operand are on a GPU,
            nothing is allocated or waited for, and the call can be captured in a CUDA graph.

        Returns
        -------
        A vector column, or numbers if the expression gives one for each row; null where any operand is.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"a": ag.tensor([[3.0, 4.0], [0.0, 2.0]]), "w": [10, 1]})
        >>> df.gpuvec.eval("a / norm(a) * w + shift", {"shift": [0, 100]})
        0    [6, 108]
        1    [0, 101]
        dtype: tensor[float64, 2]
        >>> df.gpuvec.eval("sum(a > 2)").tolist()
        [2, 0]
        """
        frame = adapt(self._data)
        result = evaluate.evaluate_on(frame, expression, values, out)
        return out if out is not None else wrap_like(self._data, series_like(frame, result, None))

    def aggregate(
        self,
        by: Any,
        how: str = "mean",
        *,
        on: Hashable | None = None,
        dropna: bool = True,
        weights: Any = None,
    ) -> Any:
        """A frame of the keys, sorted, and one vector for each group. Null vectors are left out.

        Parameters
        ----------
        by
            The name of the column of keys, or a list of names.
        how : {"mean", "sum", "std", "var", "min", "max"}
            Applied to each dimension apart. Sums have the same bits at every call.
        on : optional
            The name of the vector column. It may be left out where there is only one.
        dropna : bool
            Whether rows with a null or NaN key are left out. If not, they come last.
        weights : optional
            For "sum" and "mean": the name of a column of numbers, or a number for each row. Rows whose weight
            is null or NaN are left out, and a mean is null where the weights add up to 0.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"topic": ["b", "a", "b"], "vector": ag.tensor([[1, 2], [0, 0], [3, 6]])})
        >>> df.gpuvec.aggregate("topic")
          topic  vector
        0     a  [0, 0]
        1     b  [2, 4]
        >>> df.gpuvec.aggregate("topic", weights=[3, 1, 1]).vector.tolist()
        [[0, 0], [1.5, 3]]
        """
        return wrap_like(self._data, aggregate.aggregate(adapt(self._data), by, how, on, dropna, weights))

    def rolling_mean(
        self,
        window: Any = None,
        *,
        on: Hashable | None = None,
        by: Any = None,
        order_by: Any = None,
        halflife: Any = None,
        closed: str = "right",
    ) -> Any:
        """For each row, the mean of its group's latest vectors, as a series aligned with the frame.

        Each dimension is what pandas' ``rolling(window, min_periods=1)``, ``expanding()`` or
        ``ewm(halflife=...)`` gives. A null row, or a value that is NaN or infinite, keeps its place in a
        window and adds nothing. A window with no vector gives null.

        Parameters
        ----------
        window : int or duration, optional
            A number of rows, or a duration of `order_by` such as "7D" or a timedelta. By default all so far.
        on : optional
            The name of the vector column, which must be dense. It may be left out where there is only one.
        by : optional
            The name, or a list of names, of keys. A window holds only rows of one group. Null equals null.
        order_by : optional
            The name, or a list of names, of the columns that put the rows in order. They may hold no null.
            Ties, and by default all rows, stay in the frame's order.
        halflife : number or duration, optional
            In place of `window`: all rows so far, with weights that halve over this many rows or this long.
        closed : {"right", "left"}
            "left" leaves the row itself out, and with a duration every row of its time.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"user": [7, 7, 5, 7], "vector": ag.tensor([[0, 2], [2, 4], [9, 9], [6, 0]])})
        >>> df.gpuvec.rolling_mean(2, by="user").tolist()
        [[0, 2], [1, 3], [9, 9], [4, 2]]
        >>> df.gpuvec.rolling_mean(by="user", closed="left").tolist()
        [<NA>, [0, 2], <NA>, [1, 3]]
        """
        means = rolling.rolling_mean(
            adapt(self._data), window, on=on, by=by, order_by=order_by, halflife=halflife, closed=closed
        )
        return wrap_like(self._data, means)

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
        return wrap_like(self._data, to_device.to_gpu(adapt(self._data), on))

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
        return wrap_like(self._data, to_device.to_cpu(adapt(self._data), on))
