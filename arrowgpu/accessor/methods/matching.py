"""The verbs that match a frame's rows with another's, with each other, or with several queries at once."""

from collections.abc import Hashable, Mapping
from typing import Any

from arrowgpu.accessor.index import Index
from arrowgpu.accessor.methods import Verbs
from arrowgpu.accessor.verbs import duplicates, hybrid, join, knn_feature
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.partitioned import partitioned


class MatchingVerbs(Verbs):
    __slots__ = ()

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
        using: Index | None = None,
        effort: int | None = None,
        where: Any = None,
        columns: Any = None,
        one_to_one: bool = False,
        exclude: Any = None,
        distinct: Any = None,
        per_group: int = 1,
        min_distance: float | None = None,
    ) -> Any:
        """Each row beside its nearest rows of `right`, in this frame's order and then nearest first.

        Parameters
        ----------
        right
            A frame of any supported library.
        k : int, optional
            The most matches for each row. By default 1, or all within `max_distance` if that is given.
        on, left_on, right_on : optional
            The vector column of both frames, or of each. They may be left out where there is only one.
        by : optional
            The name, or a list of names, of keys that must be equal. Null equals null, as in `pd.merge`.
        metric : str, optional
            As in `search`.
        max_distance : float, optional
            Leave out matches farther than this.
        how : {"inner", "left", "semi", "anti"}
            "left" keeps a row that has no match, with nulls on the right. Integers stay integers. "semi"
            gives the rows that have a match and "anti" those that have none, with this frame's columns alone.
        exclusive : bool
            In a self-join, whether a row is kept from matching itself. Its copies still match.
        suffixes : pair of str or None
            Added to the left and right names that clash with each other or with the added columns.
        using : Index, optional
            An index of right's column, to search in its place. With `by` the search is still exact.
        effort : int, optional
            With `using`, as in `Index.search`.
        where : optional
            Which rows of `right` may match, as in `search`.
        columns : optional
            The name, or a list of names, of the columns to return, as the result calls them. The two added
            columns follow them.
        one_to_one : bool
            Whether each row of either frame is in one pair at most. Pairs are taken nearest first over the
            whole join, and ties go to the earlier left row and then the earlier right row.
        exclude : optional
            ``{right_column: left_column}``: a row does not match the right rows that hold its value, or one
            of its list of values. A name stands for that column on both sides. Null equals null.
        distinct, per_group, min_distance : optional
            As in `search`. `distinct` names keys of `right`, and counts each left row's matches apart.

        Returns
        -------
        A frame with this one's index and columns, right's columns but for the keys, ``index_right`` (right's
        label, or its position if it has no index) and ``_distance``.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> orders = pd.DataFrame({"item": ["tea", "oak"], "vector": ag.tensor([[0, 1], [9, 9]])})
        >>> stock = pd.DataFrame({"sku": [71, 72], "vector": ag.tensor([[3, 5], [0, 0]])})
        >>> orders.gpuvec.join_nearest(stock, max_distance=2, how="left")
          item vector_left   sku vector_right  index_right  _distance
        0  tea      [0, 1]    72       [0, 0]            1        1.0
        1  oak      [9, 9]  <NA>         <NA>         <NA>        NaN
        """
        options: dict[str, Any] = {
            "on": on,
            "left_on": left_on,
            "right_on": right_on,
            "by": by,
            "metric": metric,
            "max_distance": max_distance,
            "how": how,
            "exclusive": exclusive,
            "suffixes": suffixes,
            "using": using,
            "effort": effort,
            "where": where,
            "columns": columns,
            "one_to_one": one_to_one,
            "exclude": exclude,
            "distinct": distinct,
            "per_group": per_group,
            "min_distance": min_distance,
        }
        if (spread := partitioned(right)) is not None:
            return spread.joined_to(self._data, k, **options)
        return wrap_like(self._data, join.join_nearest(adapt(self._data), right, k=k, **options))

    def duplicated(
        self,
        max_distance: float,
        *,
        on: Hashable | None = None,
        metric: str = "euclidean",
        by: Any = None,
        keep: str = "first",
        prefer: Hashable | None = None,
    ) -> Any:
        """A boolean series, True where a row is within `max_distance` of an earlier row that is kept.

        A duplicate makes no other row one, so a chain of close rows does not collapse into its first.
        A missing vector is never a duplicate.

        Parameters
        ----------
        max_distance : float
            The farthest that a duplicate lies from the kept row, inclusive.
        on : optional
            The name of the vector column. It may be left out where there is only one.
        metric : str
            As in `search`.
        by : optional
            The name, or a list of names, of keys that must be equal too. Null equals null.
        keep : {"first", "last"}
            "last" goes through the rows from the end.
        prefer : optional
            The name of a column. The rows with its largest values go first, and so are the ones kept. Nulls
            go last, and `keep` orders equal values.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[0, 0], [0, 1], [0, 2]])})
        >>> df.gpuvec.duplicated(1).tolist()
        [False, True, False]
        """
        options = {"on": on, "metric": metric, "by": by, "keep": keep, "prefer": prefer}
        return wrap_like(self._data, duplicates.duplicated(adapt(self._data), max_distance, **options))

    def duplicate_of(
        self,
        max_distance: float,
        *,
        on: Hashable | None = None,
        metric: str = "euclidean",
        by: Any = None,
        keep: str = "first",
        prefer: Hashable | None = None,
    ) -> Any:
        """For each row, the position of the kept row that stands for it. The arguments are `duplicated`'s.

        That is the row's own position if it is kept, and else that of the nearest row kept before it. Of
        equally near rows, the lowest position wins.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"stars": [3, 5, 4], "vector": ag.tensor([[0, 0], [0, 1], [9, 9]])})
        >>> df.gpuvec.duplicate_of(1).tolist()
        [0, 0, 2]
        >>> df.gpuvec.duplicate_of(1, prefer="stars").tolist()
        [1, 1, 2]
        """
        options = {"on": on, "metric": metric, "by": by, "keep": keep, "prefer": prefer}
        return wrap_like(self._data, duplicates.duplicate_of(adapt(self._data), max_distance, **options))

    def drop_duplicates(
        self,
        max_distance: float,
        *,
        on: Hashable | None = None,
        metric: str = "euclidean",
        by: Any = None,
        keep: str = "first",
        prefer: Hashable | None = None,
    ) -> Any:
        """The frame without the rows that `duplicated` marks. The rest keep their order and labels.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[1, 0], [5, 0], [0, 2]])})
        >>> df.gpuvec.drop_duplicates(0.05, metric="cosine", keep="last")
           vector
        1  [5, 0]
        2  [0, 2]
        """
        options = {"on": on, "metric": metric, "by": by, "keep": keep, "prefer": prefer}
        return wrap_like(self._data, duplicates.drop_duplicates(adapt(self._data), max_distance, **options))

    def knn_feature(
        self,
        target: Hashable,
        k: int = 5,
        *,
        on: Hashable | None = None,
        cv: Any = 5,
        groups: Any = None,
        reference: Any = None,
        weights: str = "uniform",
        metric: str = "euclidean",
    ) -> Any:
        """For each row, the mean or the vote of its neighbours' targets, with its own fold held out.

        Parameters
        ----------
        target
            The name of a column. Numbers and dense vectors are averaged, so a one-hot target gives each
            class's share. Categories, text, booleans and dates are voted on, and a tie goes to the class with
            the nearest neighbour. A row with a null target is no neighbour.
        k : int
            The most neighbours of each row.
        on : optional
            The name of the vector column. It may be left out where there is only one.
        cv : int, a scikit-learn splitter, or (train, test) pairs of positions
            A number gives the folds of ``KFold(cv, shuffle=True, random_state=0)``, over the rows or groups.
        groups : optional
            The name, or a list of names, of keys whose rows stay in one fold.
        reference : optional
            A training frame that has the target. All neighbours come from it, and `cv` is not used.
        weights : {"uniform", "distance"}
            "distance" weighs by 1 / distance. Neighbours at distance zero, if any, share all the weight.
        metric : str
            As in `search`.

        Returns
        -------
        An aligned series called ``knn_<target>``: float64 for a mean, the target's type for a vote, and null
        where a row has no neighbour.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> train = pd.DataFrame({"price": [10, 20, 70, 90], "vector": ag.tensor([[0], [1], [7], [9]])})
        >>> train.gpuvec.knn_feature("price", k=1, cv=4).tolist()
        [20.0, 10.0, 90.0, 70.0]
        >>> test = pd.DataFrame({"vector": ag.tensor([[8]])})
        >>> test.gpuvec.knn_feature("price", k=2, reference=train).tolist()
        [80.0]
        """
        feature = knn_feature.knn_feature(
            adapt(self._data),
            target,
            k,
            on=on,
            cv=cv,
            groups=groups,
            reference=reference,
            weights=weights,
            metric=metric,
        )
        return wrap_like(self._data, feature)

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
        using: Mapping[Hashable, Index] | None = None,
        exclude: Mapping[Hashable, Any] | None = None,
        distinct: Any = None,
        per_group: int = 1,
    ) -> Any:
        """The best rows of several searches, dense or sparse, with their ``_score``, largest first.

        A row scores the sum of weight / (60 + rank) over the searches that found it, with ranks from 1.
        Equal scores go to the earlier row.

        Parameters
        ----------
        queries : dict
            For each column to search, a query in any form that `search` takes. Batches must be equally
            long, and add ``_query`` and ``_rank``.
        k : int
            The most hits for each query.
        metrics, weights : optional
            A dict by column, a list in the order of `queries`, or one for all. By default "euclidean" and 1.
        where, columns : optional
            As in `search`.
        candidates : int, optional
            How many rows each search ranks. By default 100, or `k` if that is more.
        using : dict, optional
            For any of the columns, an index to search in its place. That column's metric is then the index's.
        exclude, distinct, per_group : optional
            As in `search`. They hold in each search, and `distinct` again in the merged ranking.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"text": ag.tensor([[0], [1], [2]]), "image": ag.tensor([[9], [0], [1]])})
        >>> df.gpuvec.hybrid_search({"text": [0], "image": [0]}, k=2)
          text image    _score
        1  [1]   [0]  0.032522
        0  [0]   [9]  0.032266
        """
        hits = hybrid.hybrid_search(
            adapt(self._data),
            queries,
            k,
            metrics=metrics,
            weights=weights,
            where=where,
            candidates=candidates,
            using=using,
            columns=columns,
            exclude=exclude,
            distinct=distinct,
            per_group=per_group,
        )
        return wrap_like(self._data, hits)
