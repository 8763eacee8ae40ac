"""Each query's k nearest rows, as two matrices."""

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import checked_k, comparable_queries, warn_of_unusable
from arrowgpu.search.choice import Indexed, Rows, search_of, template_of
from arrowgpu.search.conditions import Conditions, Exclusion
from arrowgpu.search.constrained import ConstrainedSearch
from arrowgpu.search.maxsim import packed
from arrowgpu.search.outcome import side_by_side
from arrowgpu.search.rounds import run_in_rounds
from arrowgpu.vectors.arrays import Array, namespace, on_device_of
from arrowgpu.vectors.tokens import Tokens


def kneighbors(
    rows: Rows | Indexed,
    queries: Rows | None,
    k: int,
    metric: Metric,
    *,
    allowed: Array | None = None,
    exclusion: Exclusion | None = None,
    name: str = "the column",
) -> Neighbours:
    """(distances, positions) on the rows' device, min(k, eligible rows) wide.

    With no queries, each row's neighbours but itself. NaN and -1 fill the row of a query with fewer hits.
    """
    k = checked_k(k)
    asked = queries
    if asked is None:
        asked = rows if isinstance(rows, Rows) else rows.take(np.arange(len(rows)))
        asked = packed(asked) if isinstance(asked, Tokens) else asked
    asked = comparable_queries(template_of(rows), asked, metric)
    if exclusion is not None:
        conditions = Conditions((exclusion,))
        if queries is None:
            conditions = conditions.excluding(Exclusion.of_self(len(asked), len(rows)))
        constrained = ConstrainedSearch(rows, asked, metric, conditions, allowed=allowed)
        hits, most, unusable = constrained.run(k), constrained.eligible, constrained.unusable
        most = _most_but_self(asked, most, unusable) if queries is None else most
        with on_device_of(hits.ranks):
            longest = int(hits.ranks.max()) + 1 if len(hits.ranks) else 0
        found = side_by_side(hits, len(asked), width_under(exclusion, k, most, longest))
    elif queries is not None:
        found, _, unusable = run_in_rounds(search_of(rows, metric, allowed), rows.device, asked, k)
    else:
        search = search_of(rows, metric, allowed)
        found, eligible, unusable = run_in_rounds(search, rows.device, asked, k + 1)
        with search.backend.activate():
            found = _without_self(found, max(0, min(k, _most_but_self(asked, eligible, unusable))))
    warn_of_unusable(unusable, metric, name)
    return Neighbours(move_array(found.distances, rows.device), move_array(found.positions, rows.device))


def width_under(exclusion: Exclusion, k: int, eligible: int, longest: int) -> int:
    """Room for the `longest` result, and for the hits that a missing query would have had."""
    shortest_list = int(exclusion.lengths.min()) if len(exclusion.lengths) else 0
    return max(longest, min(k, eligible - shortest_list))


def _most_but_self(rows: Rows, eligible: int, unusable: np.ndarray) -> int:
    """A usable row that the filter excludes can match every eligible row; any other, one fewer."""
    present = len(rows) if rows.valid is None else int(rows.valid.sum())
    return eligible if eligible < present - len(unusable) else eligible - 1


def _without_self(found: Neighbours, width: int) -> Neighbours:
    xp = namespace(found.positions)
    if found.positions.shape[1] == width:
        found = Neighbours(
            xp.pad(found.distances, ((0, 0), (0, 1)), constant_values=xp.nan),
            xp.pad(found.positions, ((0, 0), (0, 1)), constant_values=-1),
        )
    is_self = found.positions == xp.arange(len(found.positions))[:, None]
    own_rank = xp.where(is_self.any(axis=1), is_self.argmax(axis=1), width)
    past_self = xp.arange(width) >= own_rank[:, None]
    return Neighbours(*(xp.where(past_self, column[:, 1 : width + 1], column[:, :width]) for column in found))
