"""`Index`: a snapshot of a vector column that is quick to search, and can grow, shrink and be saved."""

import os
import threading
import weakref
from dataclasses import replace
from typing import Any, Self

import numpy as np

from arrowgpu.accessor.arguments.conditions import check_in_step, excluding_positions
from arrowgpu.accessor.arguments.index import added_rows, allowed_positions, index_queries, read_positions
from arrowgpu.errors import InvalidTypeError, about
from arrowgpu.frames.tokens import type_name
from arrowgpu.index import saved_form, tuning
from arrowgpu.index.body import checked_place
from arrowgpu.index.lookup import Lookup, checked_effort
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.index.stored import Stored
from arrowgpu.io import array_file
from arrowgpu.io.paths import about_file, local_path
from arrowgpu.search.arguments import checked_k, comparable_queries
from arrowgpu.search.cutoff import DEFAULT_K
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.search.shared_terms import warn_of_unshared
from arrowgpu.vectors.arrays import Array

_FORMAT = array_file.Format("arrowgpu index", saved_form.VERSION)
_indexes: "weakref.WeakSet[Index]" = weakref.WeakSet()


class Index:
    """The rows of a column as they were when ``build_index`` was called, arranged for search.

    Any number of threads may use one index. A search sees it as it was before or after each change.
    ``len(index)`` counts the rows that can match: those neither missing nor removed. ``copy.copy(index)``
    costs nothing, and later changes to either leave the other alone.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> df = pd.DataFrame({"vector": ag.tensor([[0, 0], [3, 4], [6, 8]])})
    >>> index = df.gpuvec.build_index("flat")
    >>> index
    <Index flat, euclidean, 3 live rows of tensor[int64, 2]>
    >>> df.gpuvec.search([3, 5], k=1, using=index)
       vector  _distance
    1  [3, 4]        1.0
    """

    __slots__ = ("__weakref__", "_changing", "_snapshot")

    def __init__(self, snapshot: Snapshot | None = None, /, *unexpected: Any, **options: Any) -> None:
        if not isinstance(snapshot, Snapshot):
            raise InvalidTypeError("an Index comes from df.gpuvec.build_index() or ag.load_index(path)")
        self._snapshot, self._changing = snapshot, threading.Lock()
        _indexes.add(self)

    def search(
        self,
        queries: Any,
        k: int = DEFAULT_K,
        *,
        where: Any = None,
        effort: int | None = None,
        exclude: Any = None,
    ) -> tuple[Array, Array]:
        """The true distances to the nearest rows found for each query, and those rows' positions.

        Parameters
        ----------
        queries
            A vector or a batch, as in ``df.gpuvec.search``. None asks for each row's neighbours but itself.
        k : int
            The hits for each query. That many come back if that many live rows pass `where`.
        where : optional
            A boolean for each position given out so far, removed ones included.
        effort : int, optional
            The lists probed, or the width of a graph search. By default `Index.effort`.
        exclude : optional
            The positions that each query may not match, as in ``kneighbors``.

        Returns
        -------
        distances, positions
            As from ``kneighbors``: in NumPy, or in CuPy if the index was built on a column on a GPU.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> index = pd.Series(ag.tensor([[0, 0], [3, 4], [6, 8]])).gpuvec.build_index()
        >>> distances, positions = index.search([0, 0], k=2, where=[False, True, True])
        >>> distances, positions
        (array([[ 5., 10.]]), array([[1, 2]]))
        """
        snapshot = self._snapshot
        lookup, allowed = Lookup(snapshot, checked_effort(effort)), allowed_positions(snapshot, where)
        asked, is_batch = (None, True) if queries is None else index_queries(snapshot, queries)
        check_in_step(exclude, is_batch, queries)
        exclusion = excluding_positions(
            exclude, len(lookup if asked is None else asked), is_batch, len(lookup)
        )
        found = kneighbors(lookup, asked, k, snapshot.body.metric, allowed=allowed, exclusion=exclusion)
        if not snapshot.states_metric:
            warn_of_unshared(lookup, asked, found, "the index")
        return found

    def add(self, vectors: Any) -> np.ndarray:
        """Append one vector or several, cast to the index's value type, and give their positions.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> index = pd.Series(ag.tensor([[0.0, 0.0]])).gpuvec.build_index()
        >>> index.add([[3, 4], [6, 8]])
        array([1, 2])
        """
        with self._changing:
            before = self._snapshot
            self._snapshot = before.with_rows(added_rows(before, vectors))
            return np.arange(before.count, self._snapshot.count)

    def remove(self, positions: Any) -> None:
        """Keep the rows at `positions` from ever matching. No row is renumbered, and no position reused.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> index = pd.Series(ag.tensor([[0, 0], [3, 4], [6, 8]])).gpuvec.build_index()
        >>> index.remove([0])
        >>> len(index), index.search([0, 0], k=1)[1]
        (2, array([[1]]))
        """
        wanted = read_positions(positions)
        with self._changing:
            self._snapshot = self._snapshot.without(wanted)

    def tune(self, recall: float, k: int = DEFAULT_K, *, queries: Any = None) -> Self:
        """Set `effort` to the least that finds this share of the `k` true neighbours, and give the index.

        It is measured against exact search, with a margin of two standard errors. ``tune(1)`` makes every
        search exact.

        Parameters
        ----------
        recall : float
            Above 0, and at most 1.
        k : int
            The hits that searches will ask for.
        queries : optional
            Some hundreds of real queries, if they are unlike the rows. By default rows are held out.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, pandas as pd
        >>> rows = np.random.default_rng(0).normal(size=(1000, 4))
        >>> index = pd.Series(ag.tensor(rows)).gpuvec.build_index(n_lists=32).tune(0.9)
        >>> index.effort < 32
        True
        """
        recall, k = tuning.checked_recall(recall), checked_k(k)
        with self._changing:
            snapshot = self._snapshot
            if queries is not None:
                queries = index_queries(snapshot, queries).rows
                queries = comparable_queries(snapshot.template, queries, snapshot.body.metric)
            self._snapshot = replace(snapshot, effort=tuning.effort_for(snapshot, recall, k, queries))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index, with its rows, to one Arrow IPC file. If that fails, an older file stays whole.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0, 0], [3, 4]])).gpuvec.build_index().save("papers.index")
        >>> len(ag.load_index("papers.index"))
        2
        """
        target = local_path(path)
        with about_file(target):
            array_file.write_file(target, self._format(), self._contents())

    @property
    def kind(self) -> str:
        """One of "flat", "ivf" and "cagra".

        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3, 4]])).gpuvec.build_index().kind
        'ivf'
        """
        return self._snapshot.body.structure.kind

    @property
    def metric(self) -> str:
        """The metric by which it ranks.

        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3, 4]])).gpuvec.build_index(metric="cosine").metric
        'cosine'
        """
        return self._snapshot.body.metric.value

    @property
    def effort(self) -> int:
        """The effort of a search that states none: as tuned, or else the kind's default for k=10.

        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3, 4]])).gpuvec.build_index("flat").effort
        1
        """
        snapshot = self._snapshot
        return snapshot.effort or snapshot.body.structure.default_effort(DEFAULT_K)

    @property
    def nbytes(self) -> int:
        """The bytes that it holds on the device that built or loaded it. Caches are not counted.

        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3.0, 4.0]])).gpuvec.build_index("flat").nbytes
        8
        """
        return self._snapshot.nbytes

    def __len__(self) -> int:
        return self._snapshot.live_count

    def __repr__(self) -> str:
        snapshot = self._snapshot
        settings = "".join(f"{name}={value}, " for name, value in snapshot.body.structure.settings.items())
        rows = f"{snapshot.live_count:,} live rows of {type_name(snapshot.template)}"
        return f"<Index {self.kind}, {self.metric}, {settings}{rows}>"

    def __copy__(self) -> Self:
        return type(self)(self._snapshot)

    def __deepcopy__(self, memo: Any) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (array_file.to_bytes(self._format(), self._contents()),)

    def _format(self) -> array_file.Format:
        return _FORMAT._replace(version=saved_form.version_of(self._snapshot))

    def _contents(self) -> array_file.Contents:
        stored = saved_form.taken_apart(self._snapshot)
        return array_file.Contents(stored.parameters, stored.arrays)


def load_index(path: str | os.PathLike[str], *, originals: str | None = None) -> Index:
    """The index that `Index.save` wrote, on the device that the options choose.

    A file that is cut short, damaged or from a later version is refused. Nothing in it is executed.

    Parameters
    ----------
    path : str or path
    originals : {"device", "host"}, optional
        As in ``build_index``. On the host, the rows of a large file stay in it, mapped: replace such a file
        with `Index.save` or by renaming, and do not write into it.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> pd.Series(ag.tensor([[0, 0], [3, 4]])).gpuvec.build_index().save("papers.index")
    >>> ag.load_index("papers.index").search([3, 3], k=1)[1]
    array([[1]])
    """
    source, place = local_path(path), checked_place(originals)
    with about_file(source):
        return Index(saved_form.put_together(Stored(*array_file.read_file(source, _FORMAT)), place))


def _from_bytes(content: bytes) -> Index:
    with about("a pickled index"):
        return Index(saved_form.put_together(Stored(*array_file.from_bytes(content, _FORMAT)), None))


def _renew_locks() -> None:
    """The thread that held one does not exist in a forked child."""
    for index in _indexes:
        index._changing = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
