"""The scan of an exact search: screen blocks with BLAS, then rank the survivors in float64."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, starmap
from math import isqrt

import numpy as np

from arrowgpu.backends.cpu.knn.bounds import Bounds, DirectBounds, ProductBounds
from arrowgpu.backends.cpu.knn.pairing import Pairing
from arrowgpu.backends.cpu.knn.screen import ScreenFrame
from arrowgpu.backends.cpu.threads import for_each, thread_count
from arrowgpu.backends.cpu.topk.distances import as_computed
from arrowgpu.backends.cpu.topk.eligible import live_rows, usable
from arrowgpu.backends.cpu.topk.shortlist import Shortlist, among_first_copies
from arrowgpu.backends.protocol import Allowance, Neighbours, Question
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.host_memory import physical_memory

_MOST_QUERIES = 1024
_MOST_SCORES = 1 << 20
_MOST_BLOCK_VALUES = 1 << 21
_LARGEST_BUNDLE = 32
# What a score costs if it becomes a candidate, with the temporaries of ranking it.
_BYTES_PER_SCORE = 96
# Past this the float32 error bound is no longer small against 1.
_WIDEST_FLOAT32 = 1 << 20
# Starting a batch costs as much as multiplying this many values, so a batch may waste as many across groups.
_BATCH_VALUES = 1 << 23
# In multiplications: handling a score, and measuring a value without a product.
_VALUES_PER_SCORE, _DIRECT_COST = 64, 8


@dataclass(frozen=True)
class _Float32Copy:
    frame: ScreenFrame
    coded: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.coded.nbytes


def scan(
    found: Neighbours, rows: Dense, queries: Array, pairing: Pairing, question: Question, allowance: Allowance
) -> None:
    """Write the hits of the queries of `pairing` into their rows of `found`."""
    k, metric, _ = question
    screens = _screens(rows, metric, allowance.keep_copies)
    scores = min(_MOST_SCORES, allowance.work_bytes // (_BYTES_PER_SCORE * thread_count()))
    step = max(1, min(_MOST_QUERIES, isqrt(scores), scores // max(k, rows.width // 4)))
    values = _BATCH_VALUES if metric.is_product else _BATCH_VALUES // _DIRECT_COST
    for run in tracked(
        [*pairing.batches(step, values // (rows.width + _VALUES_PER_SCORE))], "search", "batch"
    ):
        part = pairing.only(run)
        batch = as_computed(to_host(queries[part.query_ids]), metric)
        pending = np.flatnonzero(usable(batch, metric))
        blocks = _Scan(rows.matrix, part.positions, part.row_codes, question, scores)
        for bounds_of in screens:
            if len(pending):
                shortlist = blocks.run(batch[pending], part.codes[pending], bounds_of(batch[pending]))
                shortlist.write_to(found, part.query_ids[pending])
                pending = pending[np.isnan(shortlist.floors)]


def _screens(rows: Dense, metric: Metric, keep: bool) -> list[Callable[[np.ndarray], Bounds]]:
    """The ways to bound a batch of queries' scores, cheapest first."""
    matrix = rows.matrix
    if not metric.is_product:
        return [partial(DirectBounds, matrix, metric=metric)]

    def fit() -> ScreenFrame:
        return ScreenFrame.fit(matrix, live_rows(rows, metric), metric)

    def build() -> _Float32Copy:
        frame = fit()
        return _Float32Copy(frame, frame.encode_rows(matrix, np.float32))

    worth_keeping = keep and 4 * matrix.size <= physical_memory() // 4
    geometry = Metric.EUCLIDEAN if metric is Metric.SQEUCLIDEAN else metric
    kept = rows.derived(("screening copy", geometry), "cpu", build) if worth_keeping else None
    frame = fit() if kept is None else replace(kept.frame, metric=metric)

    def coded_rows(positions: np.ndarray, precision: type) -> np.ndarray:
        unbroken = (np.diff(positions) == 1).all()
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
    row_codes: np.ndarray | None
    question: Question
    most_scores: int

    def run(self, queries: np.ndarray, query_codes: np.ndarray, bounds: Bounds) -> Shortlist:
        """In float32, a query for which the bound keeps too much is given up, to be run again in float64."""
        (k, _, radius), width, count = self.question, self.matrix.shape[1], len(self.visited)
        floors = np.full(len(queries), -np.inf) if radius == np.inf else bounds.floors_at(radius)
        shortlist = Shortlist(self.matrix, queries, self.question, bounds.slack, floors)
        is_last_resort = bounds.precision is np.float64
        # Floors come from the best score of each bundle of rows, so there must be many more bundles than k.
        bundle = max(1, min(_LARGEST_BUNDLE, count // (16 * k)))
        crowd = 256 + k * (4 + bundle)
        step = min(self.most_scores // len(queries), min(_MOST_BLOCK_VALUES, 8 * self.most_scores) // width)
        step = max(bundle, step - step % bundle)
        # Reused, since fresh memory for each block would have the threads queue for page faults.
        buffers: list[np.ndarray] = list(
            np.empty((thread_count(), min(step, count), len(queries)), bounds.precision)
        )

        def screen_block(block: slice) -> None:
            if not np.isnan(shortlist.floors).all():
                buffer, positions = buffers.pop(), self.visited[block]
                # Neighbouring rows, which are often alike, fall into different bundles.
                members = bundle if len(positions) % bundle == 0 else 1
                codes = None if self.row_codes is None else self.row_codes[block]
                screen_into(buffer[: len(positions)].reshape(members, -1, len(queries)), positions, codes)
                buffers.append(buffer)

        def screen_into(upper: np.ndarray, positions: np.ndarray, codes: np.ndarray | None) -> None:
            foreign = None if codes is None else codes.reshape(len(upper), -1, 1) != query_codes
            tops, lower = bounds.fill(upper, positions, foreign)
            floors = shortlist.raise_floors(lower.T)
            bundles, asked_by = np.nonzero(tops >= floors)
            scores = upper[:, bundles, asked_by]
            passing = scores >= floors[asked_by]
            if foreign is not None:
                passing &= ~foreign[:, bundles, asked_by]
            passed = np.count_nonzero(passing)
            if is_last_resort and passed > 4 * k * len(queries):
                needed = among_first_copies(self.matrix[positions], k, codes)
                passing &= needed.reshape(len(upper), -1)[:, bundles]
            elif not is_last_resort and passed > min(crowd * len(queries), self.most_scores // 2):
                # Before they are listed, which takes many times the memory of their scores.
                crowded = np.bincount(asked_by, passing.sum(axis=0), len(queries)) > crowd
                shortlist.give_up(crowded)
                passing &= ~crowded[asked_by]
            member, pair = np.nonzero(passing)
            shortlist.add(asked_by[pair], positions[member * len(tops) + bundles[pair]], scores[member, pair])

            if shortlist.size > min(crowd * len(queries), self.most_scores):
                if not is_last_resort:
                    shortlist.give_up_past(crowd)
                if shortlist.size > self.most_scores // 2:
                    shortlist.rank()

        # The last rows that make no whole bundle are a block of their own.
        whole = count - count % bundle
        edges = sorted({*range(0, whole, step), whole, count})
        for_each(screen_block, [*starmap(slice, pairwise(edges))], count * width * len(queries))
        return shortlist
