"""The scan of an exact search: screen blocks with BLAS, then rank the survivors in float64."""

from dataclasses import dataclass
from functools import partial
from math import isqrt

import numpy as np

from arrowgpu.backends.cpu.cells import BLOCK_MULTIPLE, VALUES_PER_SCORE, VISIT_COST, tasks
from arrowgpu.backends.cpu.knn.bounds import Bounds, DirectBounds, ProductBounds
from arrowgpu.backends.cpu.knn.layout import Layout, Route
from arrowgpu.backends.cpu.knn.pairing import Pairing
from arrowgpu.backends.cpu.knn.screen import CodedQueries
from arrowgpu.backends.cpu.threads import for_each, thread_count
from arrowgpu.backends.cpu.topk.distances import as_computed
from arrowgpu.backends.cpu.topk.eligible import live_rows, usable
from arrowgpu.backends.cpu.topk.shortlist import Shortlist
from arrowgpu.backends.protocol import Allowance, Neighbours, Question
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.host_memory import physical_memory

_MOST_QUERIES = 1024
_MOST_SCORES = 1 << 20
_MOST_BLOCK_VALUES = 1 << 21
_MOST_CODED_VALUES = 1 << 17
_LARGEST_BUNDLE = BLOCK_MULTIPLE
# What a score costs if it becomes a candidate, with the temporaries of ranking it.
_BYTES_PER_SCORE = 96
# Starting a batch costs as much as multiplying this many values, so a batch may waste as many across groups.
_BATCH_VALUES = 1 << 23
# A candidate costs as much as this many scores in float64.
_SCORES_PER_CANDIDATE = 64
# Cells that are not kept must be repaid by the queries at hand.
_QUERIES_PER_CENTRE = 8


def scan(
    found: Neighbours, rows: Dense, queries: Array, pairing: Pairing, question: Question, allowance: Allowance
) -> None:
    """Write the hits of the queries of `pairing` into their rows of `found`."""
    (k, metric, radius), matrix = question, rows.matrix
    scores = min(_MOST_SCORES, allowance.work_bytes // (_BYTES_PER_SCORE * thread_count()))
    layout = _layout(rows, pairing, metric, allowance.keep_copies, min(_MOST_CODED_VALUES, scores))
    per_query = max(k, rows.width // 4, len(layout.cells))
    step = max(1, min(_MOST_QUERIES, 2 * isqrt(scores), scores // per_query))
    values = _BATCH_VALUES // (ProductBounds.cost if metric.is_product else DirectBounds.cost)
    for run in tracked(
        [*pairing.batches(step, values // (rows.width + VALUES_PER_SCORE))], "search", "batch"
    ):
        part = pairing.only(run)
        batch = as_computed(to_host(queries[part.query_ids]), metric)
        is_blank = ~batch.any(axis=1) & (metric is Metric.DOT)
        if is_blank.any() and radius >= 0:
            _first_rows(found, part.only(np.flatnonzero(is_blank)), k)
        asking = np.flatnonzero(usable(batch, metric) & ~is_blank)
        if len(asking):
            batch, route = batch[asking], layout.route(part, k)
            bounds: Bounds = (
                ProductBounds(matrix, layout, route, batch, metric)
                if metric.is_product
                else DirectBounds(matrix, route, batch, metric)
            )
            floors = np.full(len(batch), -np.inf) if radius == np.inf else bounds.floors_at(radius)
            shortlist = Shortlist(matrix, batch, question, floors)
            _Scan(route, bounds, shortlist, part.codes[asking], k, rows.width, scores).run()
            shortlist.write_to(found, part.query_ids[asking])


def _first_rows(found: Neighbours, pairing: Pairing, k: int) -> None:
    """The hits of queries of zeros under dot, where every row ties and no bound could drop one."""
    asker, rank = np.nonzero(np.arange(k) < pairing.sizes[pairing.codes, None])
    cells, places = (pairing.query_ids[asker], rank), pairing.offsets[pairing.codes[asker]] + rank
    found.distances[cells], found.positions[cells] = 0, pairing.positions[places]


def _layout(rows: Dense, pairing: Pairing, metric: Metric, keep: bool, values_at_once: int) -> Layout:
    matrix = rows.matrix

    def build() -> Layout:
        layout = Layout.fit(
            matrix, np.flatnonzero(live_rows(rows, metric)), metric, len(rows), values_at_once
        )
        return layout.with_copy(matrix, metric, values_at_once) if metric.is_product else layout

    if keep and 4 * matrix.size <= physical_memory() // 4:
        geometry = Metric.EUCLIDEAN if metric is Metric.SQEUCLIDEAN else metric
        return rows.derived(("screening copy", geometry if metric.is_product else None), "cpu", build)
    centres = len(pairing.query_ids) // (_QUERIES_PER_CENTRE * len(pairing.sizes))
    return Layout.fit(matrix, pairing.positions, metric, centres, values_at_once)


@dataclass(frozen=True)
class _Scan:
    """One batch of queries on its route."""

    route: Route
    bounds: Bounds
    shortlist: Shortlist
    query_codes: np.ndarray
    k: int
    width: int
    most_scores: int

    def run(self) -> None:
        """Each query reads its nearest cell, and then the others that could still hold a hit."""
        count, queries = len(self.route.positions), len(self.query_codes)
        ceilings, is_home = self.bounds.ceilings()
        sizes = np.diff(self.route.offsets)
        # Reused, since fresh memory for each block would have the threads queue for page faults.
        room = min(self.most_scores, count * queries) + 2 * _LARGEST_BUNDLE * queries
        buffers: list[np.ndarray] = list(np.empty((thread_count(), room), self.bounds.precisions[0]))

        def read(piece: tuple[int, slice], is_asked: np.ndarray, rows_read: np.ndarray) -> None:
            cell, part = piece
            which = np.flatnonzero(is_asked[cell] & (ceilings[cell] >= self.shortlist.floors))
            if len(which):
                buffer, coded = buffers.pop(), self.bounds.coded(which, cell, self.bounds.precisions[0])
                bundle, step = self._bundle(rows_read[cell]), self._block_rows(len(which))
                for start in range(part.start, part.stop, step):
                    block = np.arange(start, min(start + step, part.stop))
                    self._screen(buffer, coded, which, cell, block, bundle)
                buffers.append(buffer)

        # A few queries wait on memory, as if they were this many.
        fewest = self.most_scores // self._block_rows(1)
        for is_asked, rows_read in ((is_home, sizes), (~is_home, np.full_like(sizes, count))):
            visits = (is_asked & (ceilings >= self.shortlist.floors)).sum(axis=1)
            visits = np.where(visits, np.maximum(visits, fewest), 0)
            for_each(
                partial(read, is_asked=is_asked, rows_read=rows_read),
                tasks(self.route.offsets, visits, self.most_scores),
                int(visits @ sizes) * (self.width + VALUES_PER_SCORE) * self.bounds.cost,
                VISIT_COST,
            )

    def _bundle(self, rows: int) -> int:
        """Floors come from the best score of each bundle of rows, so bundles must far outnumber k."""
        return max(1, min(_LARGEST_BUNDLE, int(rows) // (16 * self.k)))

    def _block_rows(self, queries: int) -> int:
        rows = min(self.most_scores // queries, min(_MOST_BLOCK_VALUES, 8 * self.most_scores) // self.width)
        return rows - rows % _LARGEST_BUNDLE or max(rows, 1)

    def _screen(
        self,
        buffer: np.ndarray,
        coded: CodedQueries,
        which: np.ndarray,
        cell: int,
        block: np.ndarray,
        bundle: int,
    ) -> None:
        """List the rows of `block` that could be hits. What float32 blurs is redone in float64."""
        codes, shortlist, bundles = self.route.codes, self.shortlist, -(-len(block) // bundle)
        members = -(-len(block) // bundles)
        foreign = None if codes is None else codes[block, None] != self.query_codes[which]
        upper = buffer[: members * bundles * len(which)].reshape(members, bundles, -1)
        tops, lower_of = self.bounds.fill(upper, coded, cell, block, foreign)
        in_bundle, asker = np.divmod(np.flatnonzero(tops >= shortlist.floors[which] - coded.lift), len(which))
        if not len(asker):
            return
        lower = lower_of(in_bundle, asker)
        floors = shortlist.raise_floors(which, asker, in_bundle, lower, upper.dtype)
        needed = floors - coded.lift
        reaching = tops[in_bundle, asker] >= needed[asker]
        in_bundle, asker, lower = in_bundle[reaching], asker[reaching], lower[reaching]
        scores = upper.reshape(members, -1).take(in_bundle * len(which) + asker, axis=1)
        passing = scores >= needed[asker]
        passing[-1] &= (members - 1) * bundles + in_bundle < len(block)
        if foreign is not None:
            places = np.minimum(np.arange(members)[:, None] * bundles + in_bundle, len(block) - 1)
            passing &= ~foreign[places, asker]

        crowd = 2 * self.k + len(block) // _SCORES_PER_CANDIDATE
        if upper.dtype != self.bounds.precisions[-1] and np.count_nonzero(passing) > 4 * crowd:
            is_unsure = lower <= floors[asker]
            is_crowded = np.bincount(asker, passing.sum(axis=0) * is_unsure, len(which)) > crowd
            if is_crowded.any():
                # Before they are listed, which takes many times the memory of their scores.
                pairs = np.flatnonzero(is_crowded[asker])
                member, pair = np.nonzero(passing[:, pairs])
                is_wanted = np.zeros(len(block), bool)
                is_wanted[member * bundles + in_bundle[pairs[pair]]] = True
                passing[:, pairs] = False
                del member, pair
                self._refine(which[is_crowded], cell, block[is_wanted])

        member, pair = np.divmod(np.flatnonzero(passing), len(asker))
        positions = self.route.positions[block[member * bundles + in_bundle[pair]]]
        shortlist.add(which[asker[pair]], positions, scores[member, pair] + coded.lift[asker[pair]])
        shortlist.keep_within(min(self.most_scores, (256 + 36 * self.k) * len(self.query_codes)))

    def _refine(self, which: np.ndarray, cell: int, block: np.ndarray) -> None:
        bundle = self._bundle(4 * len(block))
        buffer = np.empty((len(block) + bundle) * len(which))
        self._screen(buffer, self.bounds.coded(which, cell, np.float64), which, cell, block, bundle)
