"""Search in which a query matches only the rows of its own group."""

import numpy as np

from arrowgpu.backends.groups import Groups
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Allowance, Backend, Eligible, Neighbours, Question
from arrowgpu.vectors.arrays import namespace
from arrowgpu.vectors.dense import Dense

# A group is searched by few threads while it has few queries, so even one counts as several.
_FEWEST_QUERIES_COUNTED = 8


def knn_by_group(
    backend: Backend,
    rows: Dense,
    row_groups: np.ndarray,
    queries: Dense,
    query_groups: np.ndarray,
    question: Question,
    eligible: Eligible,
    allowance: Allowance,
) -> Neighbours:
    """All groups run together, but for those so large that a screened search of their own is sooner."""
    count = max(int(row_groups.max()), int(query_groups.max()), 0) + 1
    codes = move_array(row_groups, backend.device)
    xp = namespace(codes)
    unusable = backend.unusable(rows, question.metric)
    if eligible.positions is not None or len(unusable):
        everyone, codes = codes, xp.full(len(codes), -1, np.int64)
        present = slice(None) if eligible.positions is None else eligible.positions
        codes[present] = everyone[present]
        codes[move_array(unusable, backend.device)] = -1
    groups = Groups.of_codes(codes, count)
    question = question._replace(k=max(1, min(question.k, groups.longest)))

    asked = np.bincount(query_groups + 1, minlength=count + 1)[1:]
    work = groups.sizes * np.maximum(asked, _FEWEST_QUERIES_COUNTED) * float(rows.width)
    is_large = (work > backend.values_worth_a_search) & (asked > 0)
    together = np.where(is_large[query_groups], -1, query_groups) if is_large.any() else query_groups
    found = backend.knn_in_groups(rows, groups, queries.matrix, together, question, allowance)

    for group in np.flatnonzero(is_large):
        lines, size = np.flatnonzero(query_groups == group), int(groups.sizes[group])
        own = backend.eligible(rows, codes == group)
        k = min(question.k, size)
        hits = backend.knn(rows, queries.take(lines).matrix, question._replace(k=k), own, allowance)
        lines = move_array(lines, backend.device)
        found.distances[lines, :k], found.positions[lines, :k] = hits
    return found
