"""Exact nearest neighbours on the CPU: screen blocks with BLAS, then rank the survivors in float64."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt

import numpy as np

from arrowgpu.backends.cpu import knn_tree
from arrowgpu.backends.cpu.bounds import Bounds, DirectBounds, ProductBounds
from arrowgpu.backends.cpu.distances import as_computed
from arrowgpu.backends.cpu.screen import Frame
from arrowgpu.backends.cpu.shortlist import Shortlist, among_first_copies, no_hits
from arrowgpu.backends.cpu.threads import for_each, thread_count
from arrowgpu.backends.cpu.usable import live_rows, usable
from arrowgpu.backends.protocol import Allowance, Eligible, Neighbours, Question
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.host_memory import physical_memory

_MOST_QUERIES = 1024
_MOST_SCORES = 1 << 20
_MOST_BLOCK_VALUES = 1 << 21
_LARGEST_GROUP = 32
# What a score costs if it becomes a candidate, with the temporaries of ranking it.
_BYTES_PER_SCORE = 96
# Past this the float32 error bound is no longer small against 1.
_WIDEST_FLOAT32 = 1 << 20


@dataclass(frozen=True)
class _Screen:
    frame: Frame
    coded: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.coded.nbytes


def knn(
    rows: Dense, queries: Array, question: Question, eligible: Eligible, allowance: Allowance
) -> Neighbours:
    live = live_rows(rows, question.metric)
    visited = np.flatnonzero(live if eligible.allowed is None else live & eligible.allowed)
    if not len(visited):
        return no_hits(len(queries), question.k)
    if not knn_tree.repays(len(visited), rows.width, len(queries), question, allowance.work_bytes):
        return _by_scan(rows, live, visited, queries, question, allowance)
    queries = to_host(queries)
    found, left = knn_tree.settle(rows.matrix, visited, queries, question, allowance.work_bytes)
    if len(left):
        rest = _by_scan(rows, live, visited, queries[left], question, allowance)
        found.distances[left], found.positions[left] = rest
    return found


def _by_scan(
    rows: Dense,
    live: np.ndarray,
    visited: np.ndarray,
    queries: Array,
    question: Question,
    allowance: Allowance,
) -> Neighbours:
    k, metric, _ = question
    found = no_hits(len(queries), k)
    screens = _screens(rows, live, metric, allowance.keep_copies)
    scores = min(_MOST_SCORES, allowance.work_bytes // (_BYTES_PER_SCORE * thread_count()))
    step = max(1, min(_MOST_QUERIES, isqrt(scores), scores // max(k, rows.width // 4)))
    scan = _Scan(rows.matrix, visited, question, scores)
    for start in tracked(range(0, len(queries), step), "search", "batch"):
        batch = as_computed(to_host(queries[start : start + step]), metric)
        pending = np.flatnonzero(usable(batch, metric))
        for bounds_of in screens:
            if len(pending):
                shortlist = scan.run(batch[pending], bounds_of(batch[pending]))
                shortlist.write_to(found, start + pending)
                pending = pending[np.isnan(shortlist.floors)]
    return found


def _screens(
    rows: Dense, live: np.ndarray, metric: Metric, keep: bool
) -> list[Callable[[np.ndarray], Bounds]]:
    """The ways to bound a batch of queries' scores, cheapest first."""
    matrix = rows.matrix
    if not metric.is_product:
        return [partial(DirectBounds, matrix, metric=metric)]

    def build() -> _Screen:
        frame = Frame.fit(matrix, live, metric)
        return _Screen(frame, frame.encode_rows(matrix, np.float32))

    worth_keeping = keep and 4 * matrix.size <= physical_memory() // 4
    geometry = Metric.EUCLIDEAN if metric is Metric.SQEUCLIDEAN else metric
    kept = rows.derived(("screen", geometry), "cpu", build) if worth_keeping else None
    frame = Frame.fit(matrix, live, metric) if kept is None else replace(kept.frame, metric=metric)

    def coded_rows(positions: np.ndarray, precision: type) -> np.ndarray:
        unbroken = positions[-1] - positions[0] == len(positions) - 1
        which = slice(positions[0], positions[-1] + 1) if unbroken else positions
        if kept is not None and precision is np.float32:
            return kept.coded[which]
        return frame.encode_rows(matrix[which], precision)

    precisions = (np.float32, np.float64) if rows.width < _WIDEST_FLOAT32 else (np.float64,)
    return [partial(ProductBounds, frame, coded_rows, precision=precision) for precision in precisions]


@dataclass(frozen=True)
class _Scan:
    matrix: np.ndarray
    visited: np.ndarray
    question: Question
    most_scores: int

    def run(self, queries: np.ndarray, bounds: Bounds) -> Shortlist:
        """In float32, a query for which the bound keeps too much is given up, to be run again in float64."""
        (k, _, radius), width, count = self.question, self.matrix.shape[1], len(self.visited)
        floors = np.full(len(queries), -np.inf) if radius == np.inf else bounds.floors_at(radius)
        shortlist = Shortlist(self.matrix, queries, self.question, bounds.slack, floors)
        is_last_resort = bounds.precision is np.float64
        # Floors come from the best score of each group of rows, so there must be many more groups than k.
        group = max(1, min(_LARGEST_GROUP, count // (16 * k)))
        crowd = 256 + k * (4 + group)
        step = min(self.most_scores // len(queries), min(_MOST_BLOCK_VALUES, 8 * self.most_scores) // width)
        step = max(group, step - step % group)
        # Reused, since fresh memory for each block would have the threads queue for page faults.
        buffers: list[np.ndarray] = list(
            np.empty((thread_count(), min(step, count), len(queries)), bounds.precision)
        )

        def screen_block(positions: np.ndarray) -> None:
            if not np.isnan(shortlist.floors).all():
                buffer = buffers.pop()
                # Neighbouring rows, which are often alike, fall into different groups.
                members = group if len(positions) % group == 0 else 1
                screen_into(buffer[: len(positions)].reshape(members, -1, len(queries)), positions)
                buffers.append(buffer)

        def screen_into(upper: np.ndarray, positions: np.ndarray) -> None:
            tops, lower = bounds.fill(upper, positions)
            floors = shortlist.raise_floors(lower.T)
            groups, asked_by = np.nonzero(tops >= floors)
            scores = upper[:, groups, asked_by]
            passing = scores >= floors[asked_by]
            passed = np.count_nonzero(passing)
            if is_last_resort and passed > 4 * k * len(queries):
                passing &= among_first_copies(self.matrix[positions], k).reshape(len(upper), -1)[:, groups]
            elif not is_last_resort and passed > min(crowd * len(queries), self.most_scores // 2):
                # Before they are listed, which takes many times the memory of their scores.
                crowded = np.bincount(asked_by, passing.sum(axis=0), len(queries)) > crowd
                shortlist.give_up(crowded)
                passing &= ~crowded[asked_by]
            member, pair = np.nonzero(passing)
            shortlist.add(asked_by[pair], positions[member * len(tops) + groups[pair]], scores[member, pair])

            if shortlist.size > min(crowd * len(queries), self.most_scores):
                if not is_last_resort:
                    shortlist.give_up_past(crowd)
                if shortlist.size > self.most_scores // 2:
                    shortlist.rank()

        # The last rows that make no whole group are a block of their own.
        whole = count - count % group
        blocks = np.split(self.visited, [*range(step, whole, step), whole])
        for_each(screen_block, [block for block in blocks if len(block)], count * width * len(queries))
        return shortlist
