"""Exact nearest neighbours on the CPU: screen blocks with BLAS, then rank the survivors in float64."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from arrowgpu.backends.cpu.screen import Frame, lower_bounds
from arrowgpu.backends.cpu.shortlist import Shortlist
from arrowgpu.backends.cpu.usable import live_rows, usable
from arrowgpu.backends.protocol import Allowance, Eligible, Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense

_MOST_QUERIES = 1024
_MOST_SCORES = 1 << 22
# A score that becomes a candidate costs this much, in the sorts' temporaries.
_BYTES_PER_SCORE = 160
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
    rows: Dense, queries: Array, k: int, metric: Metric, eligible: Eligible, allowance: Allowance
) -> Neighbours:
    found = Neighbours(np.full((len(queries), k), np.nan), np.full((len(queries), k), -1, np.int64))
    matrix, live = rows.matrix, live_rows(rows, metric)
    visited = np.flatnonzero(live if eligible.allowed is None else live & eligible.allowed)
    if not len(visited):
        return found

    def build_screen() -> _Screen:
        frame = Frame.fit(matrix, live, metric)
        return _Screen(frame, frame.encode_rows(matrix, np.float32))

    geometry = Metric.EUCLIDEAN if metric is Metric.SQEUCLIDEAN else metric
    kept = rows.derived(("screen", geometry), "cpu", build_screen) if allowance.keep_copies else None
    frame = Frame.fit(matrix, live, metric) if kept is None else kept.frame

    def coded_rows(positions: np.ndarray, precision: type) -> np.ndarray:
        unbroken = positions[-1] - positions[0] == len(positions) - 1
        which = slice(positions[0], positions[-1] + 1) if unbroken else positions
        if kept is not None and precision is np.float32:
            return kept.coded[which]
        return frame.encode_rows(matrix[which], precision)

    scores = min(_MOST_SCORES, allowance.work_bytes // _BYTES_PER_SCORE)
    step = max(1, min(_MOST_QUERIES, scores // max(2 * k, rows.width, 256)))
    scan = _Scan(matrix, visited, coded_rows, frame, k, metric, scores)
    for start in range(0, len(queries), step):
        batch = to_host(queries[start : start + step]).astype(np.float64, order="C")
        pending = np.flatnonzero(usable(batch, metric))
        for precision in (np.float32, np.float64) if rows.width < _WIDEST_FLOAT32 else (np.float64,):
            if len(pending):
                shortlist = scan.run(batch[pending], precision)
                shortlist.write_to(found, start + pending)
                pending = pending[np.isnan(shortlist.floors)]
    return found


@dataclass(frozen=True)
class _Scan:
    matrix: np.ndarray
    visited: np.ndarray
    coded_rows: Callable[[np.ndarray, type], np.ndarray]
    frame: Frame
    k: int
    metric: Metric
    most_scores: int

    def run(self, queries: np.ndarray, precision: type) -> Shortlist:
        """In float32, a query for which the bound keeps too much is given up, to be run again in float64."""
        k, width = self.k, self.matrix.shape[1]
        coded, slack = self.frame.encode_queries(queries, precision)
        shortlist = Shortlist(self.matrix, queries, slack, k, self.metric)
        crowd = 4 * k + 256
        step = max(1, min(len(self.visited), self.most_scores // max(len(queries), width // 8, 64)))
        scores: np.ndarray = np.empty(len(queries) * step, precision)
        for start in range(0, len(self.visited), step):
            positions = self.visited[start : start + step]
            block = self.coded_rows(positions, precision)
            upper = scores[: len(queries) * len(block)].reshape(len(queries), len(block))
            np.matmul(coded, block.T, out=upper)
            if start == 0 and len(block) > k:
                lower = lower_bounds(upper, coded[:, -1:], block[:, -2:], width)
                lower.partition(-k, axis=1)
                shortlist.raise_floors(np.arange(len(queries)), lower[:, -k])
            floors = np.nextafter(shortlist.floors.astype(precision), -np.inf)
            passing = upper >= floors[:, None]
            if precision is np.float64 and np.count_nonzero(passing) > crowd * len(queries):
                passing &= _among_first_copies(self.matrix[positions], k)
            asked_by, lines = np.divmod(np.flatnonzero(passing), len(block))
            above = upper[asked_by, lines]
            below = lower_bounds(above, coded[asked_by, -1], block[lines, -2:], width)
            shortlist.add(asked_by, positions[lines], below, above)
            if shortlist.size > 3 * k * len(queries):
                left = shortlist.prune()
                if precision is np.float32:
                    shortlist.give_up(left > crowd)
                    if np.isnan(shortlist.floors).all():
                        break
                if shortlist.size > self.most_scores // 2 and precision is np.float64:
                    shortlist.rank()
        return shortlist


def _among_first_copies(matrix: np.ndarray, k: int) -> np.ndarray:
    """False for a row with k identical rows before it: they tie with it, and win."""
    as_bytes = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").ravel()
    order = np.argsort(as_bytes, kind="stable")
    needed = np.ones(len(order), bool)
    needed[order[k:]] = as_bytes[order[k:]] != as_bytes[order[: max(0, len(order) - k)]]
    return needed
