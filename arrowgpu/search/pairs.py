"""All pairs of dense rows within a radius, without comparing all pairs (docs/internals/close-pairs.md).

Rows in crowds are *cut*: some of their pairs may be missing, and the caller searches for them as usual.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.fixed_point import grid_for
from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.backends.pairs import CODES_A_SLAB, CodedRows, visit_levels
from arrowgpu.backends.placement import already_on, move, move_array, work_device
from arrowgpu.backends.protocol import Backend, Matches
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search.codes import WIDEST_ROWS, Coder, coders
from arrowgpu.vectors.arrays import Array, device_of, namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.host_memory import physical_memory
from arrowgpu.vectors.sorting import argsort, sort

# Narrower rows have k-d trees.
_NARROWEST, _MOST_ROWS = 9, 2**31 - 2**22
_MOST_EACH = 256
# Beside its codes, which are held twice; and for a pair, while the caller sorts it.
_BYTES_PER_ROW, _BYTES_PER_PAIR = 96, 160
_MOST_SAMPLED, _FEWEST_SAMPLED, _PROBES, _PROBES_AT_ONCE = 32768, 256, 1024, 256
# A smaller cell would be scanned in less time than a block takes to start.
_ROWS_PER_CELL, _MOST_CELLS, _TRAINING_ROWS_PER_CELL, _TRAINING_ROUNDS = 4096, 8192, 64, 5
# In values of a scanned pair: what the scan spends on its result.
_VALUES_PER_RESULT = 32
# Before there are cells, the share of the pairs that they are taken to leave; and the extra cost of visits.
_ASSUMED_SHARE, _VISIT_COST = 0.25, 1.3
_WORTH_SHARE, _GLANCED = 0.6, 4096
# Keeps the levels of visits within 32 bits. Any longer would take in all the codes anyway.
_LONGEST_REACH = 4096
_LOW_WORD = 0xFFFFFFFF


class ClosePairs(NamedTuple):
    """On the device that found them, ordered by `firsts` and then by `seconds`."""

    firsts: Array
    """A query, or in a self-join the lower of two rows."""
    seconds: Array
    distances: Array
    is_cut: Array
    """For each query, or each row of a self-join."""
    unusable: np.ndarray
    """Of the rows."""

    def both_ways(self) -> "ClosePairs":
        """A self-join's, with each row as a query. A row that was paired with itself is so once."""
        xp, differ = namespace(self.firsts), self.firsts != self.seconds
        firsts = xp.concatenate([self.seconds[differ], self.firsts])
        seconds = xp.concatenate([self.firsts[differ], self.seconds])
        distances, order = xp.concatenate([self.distances[differ], self.distances]), argsort(firsts)
        return self._replace(firsts=firsts[order], seconds=seconds[order], distances=distances[order])

    def matches(self, k: int | None = None) -> Matches:
        """Up to k hits of each query that is not cut, as a search gives them."""
        xp = namespace(self.firsts)
        order = xp.flatnonzero(~self.is_cut[self.firsts])
        order = order[argsort(self.distances[order])]
        order = order[argsort(self.firsts[order])]
        queries = self.firsts[order]
        ranks = xp.arange(len(order)) - xp.searchsorted(queries, queries)
        if k is not None:
            order, queries, ranks = (column[ranks < min(k, _MOST_ROWS)] for column in (order, queries, ranks))
        return Matches(queries, ranks, self.seconds[order], self.distances[order])


class Side(NamedTuple):
    rows: Any
    allowed: Array | None = None
    groups: np.ndarray | None = None
    """A row matches only those of its own code, and -1 none."""


def close_pairs(
    sides: tuple[Side, ...], radius: float, metric: Metric, with_self: bool = False
) -> ClosePairs | None:
    """Of one side with itself, or of queries with rows. None where an ordinary search is the way."""
    rows, sizes = sides[-1].rows, [len(side.rows) for side in sides]
    if (
        not isinstance(rows, Dense)
        or not metric.is_product
        or metric is Metric.DOT
        or not 0 <= radius < np.inf
    ):
        return None
    backend = backend_for(work_device(rows.device))
    fewest = max(1, backend.pairs.FEWEST_PAIRS)
    if (
        sizes[0] * sizes[-1] < fewest
        or sum(sizes) > _MOST_ROWS
        or not _NARROWEST <= rows.width <= WIDEST_ROWS
    ):
        return None
    # Coding a row costs as much as comparing it with very many.
    if min(sizes) ** 2 < fewest / 16 or (compared := _pairs_compared(sides)) < fewest:
        return None
    try:
        with backend.activate(), backend.density.pooled():
            return _Join(backend, Budget.on(backend.device), sides, radius, metric).run(compared, with_self)
    except OutOfMemoryError:
        return None


def _pairs_compared(sides: tuple[Side, ...]) -> float:
    """By an ordinary search."""
    first, last = sides[0], sides[-1]
    passing = 1.0 if last.allowed is None else int(last.allowed.sum()) / len(last.rows)
    if first.groups is None or last.groups is None:
        return len(first.rows) * len(last.rows) * passing
    count = int(max(first.groups.max(), last.groups.max())) + 2
    asked, held = (np.bincount(codes + 1, minlength=count)[1:] for codes in (first.groups, last.groups))
    return float(asked.astype(float) @ held) * passing


class _Plan(NamedTuple):
    coder: Coder
    reach: float
    most_pairs: int


@dataclass(frozen=True)
class _Join:
    """The rows of all its sides are numbered end to end."""

    backend: Backend
    budget: Budget
    sides: tuple[Side, ...]
    radius: float
    metric: Metric

    def run(self, compared: float, with_self: bool) -> ClosePairs | None:
        plan = self._planned(compared)
        if plan is None:
            return None
        coded, is_far, unusable = self._coded(plan)
        if coded is None:
            return None
        operations, work_bytes, askers = self.backend.pairs, self.budget.work_bytes, coded.askers
        keys, is_cut = operations.candidates(coded, _MOST_EACH, plan.most_pairs, work_bytes)
        xp = namespace(keys)
        if with_self:
            keys = xp.concatenate([keys, coded.order.astype(np.int64) * (1 << 32 | 1)])
        del coded
        keys = sort(keys.copy())
        keys = xp.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
        firsts, seconds = keys >> 32, (keys & _LOW_WORD) - askers * (len(self.sides) - 1)
        near = [already_on(side.rows, self.backend.device) or side.rows for side in self.sides]
        distances = xp.empty(len(keys))
        with Progress("close pairs", len(keys), "pair") as task:
            step = max(1, int(operations.FEWEST_PAIRS / operations.PAIRS_PER_DISTANCE), 1 << 16)
            for part in (slice(start, start + step) for start in range(0, len(keys), step)):
                at = firsts[part], seconds[part]
                distances[part] = operations.distances((near[0], near[-1]), at, self.metric, work_bytes)
                task.advance(len(at[0]))
        within = xp.flatnonzero(distances <= self.radius)
        is_cut = (is_cut | is_far)[:askers]
        return ClosePairs(firsts[within], seconds[within], distances[within], is_cut, unusable)

    def _planned(self, compared: float) -> _Plan | None:
        """The codes with which a sample promises the least time. It is counted in values of scanned pairs."""
        backend, work_bytes, is_self = self.backend, self.budget.work_bytes, len(self.sides) == 1
        rows, askers = self.sides[-1].rows, len(self.sides[0].rows)
        size = min(_MOST_SAMPLED, work_bytes // (32 * max(rows.width, _PROBES_AT_ONCE)))
        if size < _FEWEST_SAMPLED or self._room(CODES_A_SLAB) <= 0 or 32 * rows.width**2 > work_bytes:
            return None
        pair_cost = max(rows.width, CODES_A_SLAB) + _VALUES_PER_RESULT
        best, limit = None, _WORTH_SHARE * compared * pair_cost

        def forecast(counts: np.ndarray, sampled: int) -> tuple[float, float]:
            """The pairs to list, and the cost of them and the crowds, from the probes' counts in a sample."""
            scale = len(rows) / sampled
            # One or two may be chance.
            is_crowded = counts * scale > max(_MOST_EACH, 2 * scale)
            listed = np.minimum(counts, max(1, _MOST_EACH / scale)).mean() * scale * askers / (1 + is_self)
            return listed, (
                is_crowded.mean() * compared + listed * backend.pairs.PAIRS_PER_DISTANCE
            ) * pair_cost

        # A glance at true distances turns away a wide radius before any axes are found.
        probes, sample = self._samples(_PROBES_AT_ONCE, min(size, _GLANCED))
        if (
            len(sample) < 2
            or not len(probes)
            or forecast(self._within(probes, sample), len(sample))[1] >= limit
        ):
            return None
        probes, sample = self._samples(_PROBES, size)
        for coder in coders(backend, sample, self.metric, work_bytes) if len(probes) and len(sample) else ():
            length, reach = coder.factors.shape[1], coder.reach(self.radius, self.metric)
            scanning = _ASSUMED_SHARE * askers * len(rows) * (length + _VALUES_PER_RESULT)
            if scanning >= limit or not reach < _LONGEST_REACH:
                break
            listed, cost = forecast(self._within_reach(coder, probes, sample, reach) - is_self, len(sample))
            most_pairs = int(min(self._room(length) // _BYTES_PER_PAIR, 4 * listed + 4 * askers + 65536))
            if scanning + cost < limit and 1.5 * listed < most_pairs:
                best, limit = _Plan(coder, reach, most_pairs), scanning + cost
        return best

    def _room(self, length: int) -> int:
        """The bytes that codes of this length leave for pairs."""
        whole = self.budget.row_bytes or self.backend.density.spare_bytes() or physical_memory() // 4
        return (whole - self._held_bytes(length)) // 2

    def _held_bytes(self, length: int) -> int:
        return sum(len(side.rows) for side in self.sides) * (2 * length + _BYTES_PER_ROW)

    def _samples(self, probes: int, size: int) -> tuple[Dense, Dense]:
        """Of the askers and of the rows. In a self-join, the first is a part of the second."""
        sample = self._sample(self.sides[-1], size)
        if len(self.sides) == 1:
            return sample[:: max(1, len(sample) // probes)], sample
        return self._sample(self.sides[0], probes), sample

    def _sample(self, side: Side, size: int) -> Dense:
        """Usable rows, on the work device."""
        size = min(size, len(side.rows))
        edges = np.arange(size + 1) * len(side.rows) // size
        picked = edges[:-1] + np.random.default_rng(size).integers(0, 1 << 31, size) % np.diff(edges)
        sample = move(side.rows.take(picked), self.backend.device)
        is_usable = np.ones(len(sample), bool) if sample.valid is None else sample.valid.copy()
        is_usable[self.backend.unusable(sample, self.metric)] = False
        return sample if is_usable.all() else sample.take(np.flatnonzero(is_usable))

    def _within(self, probes: Dense, sample: Dense) -> np.ndarray:
        origin = move_array(np.zeros(probes.width), self.backend.device)
        distances = self.backend.new_array((len(sample), len(probes)), np.dtype(np.float64))
        exact = self.backend.linalg.written_out(ShiftedRows(probes.matrix, origin))
        self.backend.pairwise(sample.matrix, exact, self.metric, distances)
        return to_host((distances <= self.radius).sum(axis=0)) - (len(self.sides) == 1)

    def _within_reach(self, coder: Coder, probes: Dense, sample: Dense, reach: float) -> np.ndarray:
        left, right = (
            coder.code(self.backend, rows.matrix, self.budget.work_bytes // 2)[0].astype(np.float32)
            for rows in (probes, sample)
        )
        halves, least = (right * right).sum(axis=1) / 2, ((left * left).sum(axis=1) - reach**2) / 2
        counts = []
        for part in (slice(start, start + _PROBES_AT_ONCE) for start in range(0, len(left), _PROBES_AT_ONCE)):
            counts.append(to_host((left[part].dot(right.T) - halves >= least[part, None]).sum(axis=1)))
        return np.concatenate(counts)

    def _coded(self, plan: _Plan) -> tuple[CodedRows | None, Array, np.ndarray]:
        """With which rows are too far for their codes, and the last side's unusable rows."""
        backend, length = self.backend, plan.coder.factors.shape[1]
        xp, sizes = (
            namespace(backend.new_array((1,), np.dtype(bool))),
            [len(side.rows) for side in self.sides],
        )
        codes, is_far = backend.new_array((sum(sizes), length), np.dtype(np.int8)), xp.empty(sum(sizes), bool)
        is_live = np.ones(sum(sizes), bool)
        with Progress("coding", sum(sizes)) as task:
            for side, first in zip(self.sides, (0, sizes[0]), strict=False):
                live, unusable = is_live[first : first + len(side.rows)], []
                for start, block in Blocks(side.rows, self.budget, reserved=self._held_bytes(length)):
                    unusable.append(start + backend.unusable(block, self.metric))
                    for at in range(0, len(block), _MOST_SAMPLED * 32):
                        matrix = block[at : at + _MOST_SAMPLED * 32].matrix
                        part = slice(first + start + at, first + start + at + len(matrix))
                        codes[part], is_far[part] = plan.coder.code(
                            backend, matrix, self.budget.work_bytes // 2
                        )
                        task.advance(len(matrix))
                live[np.concatenate(unusable)] = False
                for passing in (
                    side.rows.valid,
                    side.allowed,
                    None if side.groups is None else side.groups >= 0,
                ):
                    live &= True if passing is None else to_host(passing)
        live_rows = xp.flatnonzero(move_array(is_live, backend.device))
        if not is_live[: sizes[0]].any() or not is_live[-sizes[-1] :].any():
            return None, is_far, np.concatenate(unusable)
        centres = self._centres(codes, live_rows, plan.reach)
        order, starts = self._in_cells(codes, live_rows, centres)
        groups = [side.groups for side in self.sides if side.groups is not None]
        joined = move_array(np.concatenate(groups, dtype=np.int32), backend.device) if groups else None
        coded = CodedRows(codes, centres, order, starts, sizes[0], plan.reach, joined)
        return coded, is_far, np.concatenate(unusable)

    def _centres(self, codes: Array, live_rows: Array, reach: float) -> Array:
        """A few rounds of k-means. There is a single cell if rows would visit too many of several."""
        kmeans, xp, device = self.backend.kmeans, namespace(codes), device_of(codes)
        most_trained = self.budget.work_bytes // (16 * codes.shape[1] * _TRAINING_ROWS_PER_CELL)
        fewest_rows = min(len(live_rows), *(len(side.rows) * len(self.sides) for side in self.sides))
        cells = min(fewest_rows // _ROWS_PER_CELL, _MOST_CELLS, most_trained)
        if cells < 2:
            return xp.zeros((1, codes.shape[1]), np.int8)
        picked = np.random.default_rng(0).integers(0, len(live_rows), cells * _TRAINING_ROWS_PER_CELL)
        sample = codes[live_rows[move_array(picked, device)]]
        assignment, centres = (
            kmeans.assignment(Dense(sample), Metric.EUCLIDEAN, None),
            sample[:cells].astype(float),
        )
        grid = grid_for(assignment.sizes)
        grid = grid._replace(factors=move_array(grid.factors, device))
        for _ in range(_TRAINING_ROUNDS):
            assignment.assign(centres)
            centres = kmeans.move(centres, assignment.sums(grid), grid, False).centres
        assignment.assign(centres := xp.rint(centres))
        sizes = move_array(np.bincount(to_host(assignment.labels), minlength=cells) / len(sample), device)
        probes, homes = sample[-_PROBES_AT_ONCE:].astype(float), centres[assignment.labels[-_PROBES_AT_ONCE:]]
        scores = 2 * centres.dot(probes.T) - ((2 * probes - homes) * homes).sum(axis=1)
        share = float(sizes.dot((scores >= visit_levels(centres, homes, reach)).mean(axis=1)))
        return (
            centres.astype(np.int8) if share * _VISIT_COST < 0.5 else xp.zeros((1, codes.shape[1]), np.int8)
        )

    def _in_cells(self, codes: Array, live_rows: Array, centres: Array) -> tuple[Array, np.ndarray]:
        """The `order` and `starts` of `CodedRows`."""
        xp, wide, cells = namespace(codes), centres.astype(float), len(centres)
        keys, step = (
            xp.empty(len(live_rows), np.int64),
            max(1, self.budget.work_bytes // (12 * codes.shape[1])),
        )
        with Progress("cells", len(keys)) as task:
            for part in (slice(start, start + step) for start in range(0, len(keys), step)):
                rows = live_rows[part]
                own, parts = codes.take(rows, axis=0), (rows >= len(self.sides[0].rows)) * cells
                if cells > 1:
                    assignment = self.backend.kmeans.assignment(Dense(own), Metric.EUCLIDEAN, None)
                    assignment.assign(wide)
                    parts += assignment.labels
                    del assignment
                squares = xp.square(own, dtype=np.int16).sum(axis=1, dtype=np.int64)
                keys[part] = (parts << 16 | squares >> 8) << 32 | rows
                task.advance(len(rows))
        starts = xp.searchsorted(sort(keys), xp.arange(cells * len(self.sides) + 1, dtype=np.int64) << 48)
        return (keys & _LOW_WORD).astype(np.int32), to_host(starts)
