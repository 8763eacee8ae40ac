"""Search in which a query matches only the rows of its own group."""

import numpy as np

from arrowgpu.backends.groups import Groups
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Allowance, Backend, Eligible, Neighbours, Question
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.dense import Dense


def codes_at(codes: np.ndarray | None, part: slice | np.ndarray) -> np.ndarray | None:
    return None if codes is None else codes[part]


def knn_by_group(
    backend: Backend,
    rows: Dense,
    row_groups: Array,
    queries: Dense,
    query_groups: np.ndarray,
    question: Question,
    eligible: Eligible,
    allowance: Allowance,
) -> Neighbours:
    codes = move_array(row_groups, backend.device)
    xp, count = namespace(codes), max(int(codes.max()), int(query_groups.max()), 0) + 1
    unusable = backend.unusable(rows, question.metric)
    if eligible.positions is not None or len(unusable):
        everyone, codes = codes, xp.full(len(codes), -1, np.int64)
        present = slice(None) if eligible.positions is None else eligible.positions
        codes[present] = everyone[present]
        codes[move_array(unusable, backend.device)] = -1
    groups = Groups.of_codes(codes, count)
    question = question._replace(k=max(1, min(question.k, groups.longest)))
    return backend.knn_in_groups(rows, groups, queries.matrix, query_groups, question, allowance)
