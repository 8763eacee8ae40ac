"""The warning that term weights were probably searched under the wrong metric.

By Euclidean distance, the default, a short row that shares no term beats a long one that shares many.
"""

from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.errors import Advice, warn
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.sparse import Sparse

_PAIRS_TOGETHER = 1 << 14


def warn_of_unshared(rows: Any, queries: Any, hits: Matches | Neighbours, name: str) -> None:
    """For a search that stated no metric. `rows` are a column or an index."""
    if not isinstance(queries, Sparse):
        return
    positions = to_host(hits.positions)
    asked_by = np.nonzero(positions >= 0)[0] if isinstance(hits, Neighbours) else hits.queries
    if share_no_term(rows, queries, asked_by, positions[positions >= 0]).any():
        warn(advice_on(name))


def advice_on(name: str) -> Advice:
    return Advice(
        f"{name}: a hit shares no term with its query, since Euclidean distance, the default, favours short "
        'rows. To rank term weights pass metric="dot", to build_index too; metric="euclidean" silences this'
    )


def share_no_term(rows: Any, queries: Sparse, asked_by: Array | None, positions: Array) -> np.ndarray:
    """For each hit, whether its row and its query are nowhere both other than zero. None asks query 0."""
    positions, asking = to_host(positions), placement.move(queries, "cpu")
    asked_by = np.zeros(len(positions), np.int64) if asked_by is None else to_host(asked_by)
    unshared = np.empty(len(positions), bool)
    for start in range(0, len(positions), _PAIRS_TOGETHER):
        part = slice(start, start + _PAIRS_TOGETHER)
        distinct, places = np.unique(positions[part], return_inverse=True)
        found = placement.move(rows.take(distinct), "cpu").take(places)
        shared = _terms_of(found).multiply(_terms_of(asking.take(asked_by[part])))
        unshared[part] = np.diff(shared.indptr) == 0
    return unshared


def _terms_of(rows: Sparse) -> Any:
    from scipy.sparse import csr_array

    offsets, indices, values = rows.csr
    return csr_array((values != 0, indices, offsets), (len(rows), rows.dim))
