"""Exact nearest neighbours on the CPU: by a sort or a tree where that repays, and else by a scan."""

import numpy as np

from arrowgpu.backends.cpu.knn import kdtree, sort_all
from arrowgpu.backends.cpu.knn.pairing import Pairing
from arrowgpu.backends.cpu.knn.scan import scan
from arrowgpu.backends.cpu.topk.eligible import live_rows
from arrowgpu.backends.cpu.topk.results import no_hits
from arrowgpu.backends.protocol import Allowance, Eligible, Hidden, Neighbours, Question
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense


def knn(
    rows: Dense,
    queries: Array,
    question: Question,
    eligible: Eligible,
    allowance: Allowance,
    hidden: Hidden | None = None,
) -> Neighbours:
    found, live = no_hits(len(queries), question.k), live_rows(rows, question.metric)
    visited = np.flatnonzero(live if eligible.allowed is None else live & eligible.allowed)
    if len(visited) and len(queries):
        fill_hits(found, rows, queries, Pairing.of_one_group(visited, len(queries)), question, allowance)
    return found


def fill_hits(
    found: Neighbours, rows: Dense, queries: Array, pairing: Pairing, question: Question, allowance: Allowance
) -> None:
    """Write the hits of the queries of `pairing` into their rows of `found`."""
    if sort_all.repays(pairing, question, allowance.work_bytes):
        sort_all.sort_all(found, rows.matrix, queries, pairing, question, allowance.work_bytes)
        return
    left = kdtree.settle(found, rows.matrix, queries, pairing, question, allowance.work_bytes)
    if left.any():
        scan(found, rows, queries, pairing if left.all() else pairing.only(left), question, allowance)
