"""Searching an IVF index on the CPU: each list is one BLAS product with the queries that probe it.

A first wave of probes, to each query's nearest lists, sets its bar: the k-th highest lower score. From then
on only rows whose upper scores reach the bar are kept, and those that still do at the end are measured.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.cpu.ivf.quantize import IvfCodes, framed
from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.cpu.topk.distances import as_computed, pair_distances
from arrowgpu.backends.cpu.topk.eligible import usable
from arrowgpu.backends.cpu.topk.results import no_hits, ranks_within
from arrowgpu.backends.ivf import CODE_ERROR, IvfRequest, standard_errors
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.dense import Dense

_SCORES_AT_ONCE = 1 << 18
_ROWS_AT_ONCE = 1024
_BYTES_PER_PROBE, _BYTES_PER_KEPT = 64, 96
_FEWEST_FIRST_PROBES, _FIRST_ROWS_PER_HIT = 2, 16
_ROUNDING = np.float32(2.0**-20)
_LOWEST = np.finfo(np.float32).min


class _Kept(NamedTuple):
    queries: np.ndarray
    slots: np.ndarray
    uppers: np.ndarray
    lowers: np.ndarray


_NOTHING = _Kept(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32), np.empty(0, np.float32))


class _Crowded(Exception):
    """A batch has kept more rows than there is memory for."""


class _Open(NamedTuple):
    """The lists as a filter leaves them."""

    biases: np.ndarray
    centre_biases: np.ndarray
    sizes: np.ndarray


class IvfSearch:
    def __init__(self, codes: IvfCodes) -> None:
        self._codes, self.nbytes = codes, codes.nbytes

    def search(self, originals: Dense, queries: np.ndarray, request: IvfRequest) -> tuple[Neighbours, bool]:
        metric, found = self._codes.layout.frame.metric, no_hits(len(queries), request.k)
        lists, asked = self._open(request.allowed), np.flatnonzero(usable(queries, metric))
        per_query = (
            _BYTES_PER_PROBE * request.effort + 24 * queries.shape[1] + 8 * request.k * _BYTES_PER_KEPT
        )
        done, step = 0, (most := max(1, request.work_bytes // 2 // per_query))
        with Progress("searching", len(asked), "query") as task:
            while done < len(asked):
                query_ids = asked[done : done + step]
                exact = as_computed(queries[query_ids], metric)
                try:
                    kept = _Batch(self._codes, lists, exact, request).candidates()
                except _Crowded:
                    step = max(1, len(query_ids) // 4)
                    continue
                positions = self._codes.positions[kept.slots]
                distances = pair_distances(originals.matrix, positions, exact, kept.queries, metric)
                order = np.lexsort((positions, distances, kept.queries))
                ranks = ranks_within(kept.queries[order])
                hits = order[ranks < request.k]
                places = query_ids[kept.queries[hits]], ranks[ranks < request.k]
                found.distances[places], found.positions[places] = distances[hits], positions[hits]
                done, step = done + len(query_ids), min(most, step + step // 4 + 1)
                task.advance(len(query_ids))
        return found, bool((found.positions[:, -1] >= 0).all())

    def _open(self, allowed: np.ndarray | None) -> _Open:
        codes, layout = self._codes, self._codes.layout
        if allowed is None:
            return _Open(codes.biases, layout.centre_biases, layout.sizes)
        passing, hidden = allowed[codes.positions], np.float32(-np.inf)
        sizes = np.diff(np.append(0, np.cumsum(passing))[codes.starts])
        return _Open(
            np.where(passing, codes.biases, hidden), np.where(sizes, layout.centre_biases, hidden), sizes
        )


class _Batch:
    """Some usable queries, and their probes of the lists `chosen`, whose centres score `bases`."""

    def __init__(self, codes: IvfCodes, lists: _Open, exact: np.ndarray, request: IvfRequest) -> None:
        self._codes, self._lists, self._k = codes, lists, request.k
        self._room = request.work_bytes // 2 // _BYTES_PER_KEPT if len(exact) > 1 else np.inf
        layout = codes.layout
        is_dot = layout.frame.metric is Metric.DOT
        if is_dot:
            peaks = np.abs(exact).max(axis=1, keepdims=True)
            asked = (exact / np.where(peaks > 0, peaks, 1)).astype(np.float32)
        else:
            asked = framed(exact, layout.frame)
        self._turned = codes.turned(asked)
        self._chosen, self._bases = self._choose(asked, request.effort)

        squared = np.vecdot(asked, asked)[:, None]
        bases = np.where(np.isfinite(self._bases), self._bases, 0)
        reach = np.sqrt(np.maximum(squared - (0 if is_dot else 2) * bases, 0))
        errors = standard_errors(layout.bits, request.effort / len(layout.centres))
        self._doubts = errors * CODE_ERROR[layout.bits] * reach
        lengths = layout.centre_lengths[self._chosen].astype(np.float32)
        self._roundings = _ROUNDING * (np.sqrt(squared) * lengths + np.abs(bases))

    def candidates(self) -> _Kept:
        sizes = self._lists.sizes[self._chosen]
        is_first = np.cumsum(sizes, axis=1) - sizes < _FIRST_ROWS_PER_HIT * self._k
        is_first[:, :_FEWEST_FIRST_PROBES] = True
        kept, bars = _NOTHING, np.full(len(sizes), _LOWEST)
        for wave in (is_first, ~is_first):
            kept = self._probe(np.flatnonzero(wave & (sizes > 0)), bars, kept)
            order = np.lexsort((-kept.lowers, kept.queries))
            kth = order[ranks_within(kept.queries[order]) == self._k - 1]
            bars[kept.queries[kth]] = kept.lowers[kth]
            reaching = kept.uppers >= bars[kept.queries]
            kept = _Kept(*(column[reaching] for column in kept))
        return kept

    def _choose(self, asked: np.ndarray, effort: int) -> tuple[np.ndarray, np.ndarray]:
        centres = self._codes.layout.centres
        chosen, bases = np.empty((len(asked), effort), np.int32), np.empty((len(asked), effort), np.float32)
        step = max(1, _SCORES_AT_ONCE // len(centres))

        def choose(start: int) -> None:
            part = slice(start, start + step)
            scores = asked[part] @ centres.T + self._lists.centre_biases
            best = np.argpartition(scores, -effort, axis=1)[:, -effort:]
            order = np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable")
            chosen[part] = np.take_along_axis(best, order, 1)
            bases[part] = np.take_along_axis(scores, chosen[part], 1)

        for_each(choose, range(0, len(asked), step), len(asked) * centres.size)
        return chosen, bases

    def _probe(self, probes: np.ndarray, bars: np.ndarray, kept: _Kept) -> _Kept:
        """`kept`, and the rows that reach their bars. `probes` are places in the flattened `chosen`."""
        if not len(probes):
            return kept
        lists = self._chosen.ravel()[probes]
        order = np.argsort(lists)
        probes, lists = probes[order], lists[order]
        edges = np.flatnonzero(np.diff(lists, prepend=-1, append=-1)).tolist()
        parts, room = [kept], self._room - len(kept.slots)

        def scan_list(run: int) -> None:
            nonlocal room
            first, end = self._codes.starts[lists[edges[run]] :][:2].tolist()
            for start in range(first, end, _ROWS_AT_ONCE):
                slots = slice(start, min(start + _ROWS_AT_ONCE, end))
                rows = self._codes.as_floats(slots)
                step = _SCORES_AT_ONCE // len(rows)
                for at in range(edges[run], edges[run + 1], step):
                    part = self._scan(rows, slots, probes[at : min(at + step, edges[run + 1])], bars)
                    parts.append(part)
                    room -= len(part.slots)
                    if room < 0:
                        raise _Crowded

        operations = int(self._codes.layout.sizes[lists].sum()) * self._turned.shape[1]
        for_each(scan_list, range(len(edges) - 1), operations // 16)
        return _Kept(*map(np.concatenate, zip(*parts, strict=True)))

    def _scan(self, rows: np.ndarray, slots: slice, probes: np.ndarray, bars: np.ndarray) -> _Kept:
        queries, scales = probes // self._chosen.shape[1], self._codes.scales[slots]
        doubts, bases, roundings = (of.ravel()[probes] for of in (self._doubts, self._bases, self._roundings))
        # Upper scores, short of their probe's base and rounding.
        scores = self._turned[queries] @ rows.T
        scores += doubts[:, None]
        scores *= scales
        scores += self._lists.biases[slots]
        needed = bars[queries] - bases - 2 * roundings
        if len(rows) > self._k and (needed <= _LOWEST).any():
            lowers = np.partition(scores - 2 * doubts[:, None] * scales, -self._k, axis=1)[:, -self._k]
            needed = np.maximum(needed, lowers - 2 * roundings)
        query_ids, columns = np.divmod(np.flatnonzero(scores >= needed[:, None]), len(rows))
        uppers = scores[query_ids, columns] + bases[query_ids]
        lowers = uppers - 2 * doubts[query_ids] * scales[columns] - roundings[query_ids]
        return _Kept(queries[query_ids], columns + slots.start, uppers + roundings[query_ids], lowers)
