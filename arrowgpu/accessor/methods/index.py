"""The verb that builds an index on a frame or a series."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from arrowgpu.accessor.index import Index
from arrowgpu.accessor.methods import Verbs
from arrowgpu.accessor.verbs.search import rows_for
from arrowgpu.errors import about
from arrowgpu.frames.columns import vector_column
from arrowgpu.frames.libraries import adapt
from arrowgpu.index.body import checked_place
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.metrics import DEFAULT_METRIC, as_search_metric, is_unstated


class IndexVerbs(Verbs):
    __slots__ = ()

    def build_index(
        self,
        kind: str = "ivf",
        *,
        on: Hashable | None = None,
        metric: str = DEFAULT_METRIC,
        n_lists: int | None = None,
        bits: int | None = None,
        graph_degree: int | None = None,
        random_state: Any = None,
        originals: str | None = None,
    ) -> Index:
        """An `Index` of the rows as they are now. Later writes to the column do not change it.

        Parameters
        ----------
        kind : {"ivf", "flat", "cagra"}
            "ivf" probes the inverted lists nearest a query. "flat" is exact, and takes sparse vectors and
            every metric; under "maxsim" it keeps each row's tokens with no padding.
            "cagra" walks a graph, and needs a GPU and cuVS.
        on : optional
            The name of a frame's vector column. It may be left out where there is only one.
        metric : str
            As in `search`. "ivf" and "cagra" take "euclidean", "sqeuclidean", "cosine" and "dot".
        n_lists : int, optional
            For "ivf", the number of lists. By default it follows the number of rows.
        bits : {8, 1}, optional
            For "ivf", the bits kept of each value. By default 8.
        graph_degree : int, optional
            For "cagra", the edges of each row. By default 64.
        random_state : int, optional
            For "ivf", the seed of its training.
        originals : {"device", "host"}, optional
            Where the rows themselves are kept, to give true distances. By default on the device, unless
            ``bits=1`` or they do not fit.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> df = pd.DataFrame({"vector": ag.tensor([[1, 0], [1, 1], [0, 1]])})
        >>> index = df.gpuvec.build_index(metric="cosine")
        >>> df.gpuvec.search([0, 7], k=1, using=index)
           vector  _distance
        2  [0, 1]        0.0
        """
        frame, options = adapt(self._data), {"n_lists": n_lists, "bits": bits, "graph_degree": graph_degree}
        asked = {name: value for name, value in options.items() if value is not None}
        # A seed is harmless where nothing is drawn.
        if random_state is not None and kind == "ivf":
            asked["random_state"] = random_state
        at, ranked_by, place = vector_column(frame, on), as_search_metric(metric), checked_place(originals)
        name = frame.describe(at)
        with about(name):
            built = Snapshot.build(kind, rows_for(frame, at, ranked_by), ranked_by, place, asked, name)
        return Index(replace(built, states_metric=not is_unstated(metric)))
