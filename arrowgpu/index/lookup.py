"""Searching a snapshot: through its structure where that pays and gives k hits, and else exactly."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.backends.protocol import Backend, Neighbours, Question
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.index import originals
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.index.structure import SearchTask
from arrowgpu.search.choice import Search, search_of
from arrowgpu.search.outcome import Outcome, merge
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import copy_rows

_NONE = np.empty(0, np.int64)
# Reading a row from the host costs about as much as reading this many on the device.
_FAR_COST = 16
# For this few hits, fetching them all is quicker than a kernel that picks each result's last.
_FETCHED_WHOLE = 4096
# Costs for each value of a row, in units of comparing it with one query.
_SCAN_COST, _GATHER_COST = 250, 6000
_FEWEST_QUERIES_TO_GATHER = 64


def checked_effort(effort: Any) -> int | None:
    if effort is None:
        return None
    if not isinstance(effort, Integral) or isinstance(effort, bool):
        raise InvalidTypeError(f"effort must be a whole number, not {effort!r}; tune(recall) finds one")
    if effort < 1:
        raise InvalidValueError(f"effort must be at least 1, not {effort}")
    return int(effort)


@dataclass(slots=True)
class Lookup:
    """A snapshot and an effort, in the place of a column's rows."""

    snapshot: Snapshot
    effort: int | None = None

    def __len__(self) -> int:
        return self.snapshot.count

    @property
    def device(self) -> str:
        return self.snapshot.home

    @property
    def template(self) -> Vectors:
        return self.snapshot.template

    def take(self, positions: np.ndarray) -> Vectors:
        return self.snapshot.take(positions)

    def search(self, allowed: Array | None, groups: np.ndarray | None) -> Search:
        return IndexSearch(self.snapshot, self.effort, allowed, groups)


class IndexSearch:
    """The searches that one call makes on an index, under one filter.

    Without `adapts_to_filter`, the effort and the turn to exact search are those of an unfiltered search.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        effort: int | None,
        allowed: Array | None = None,
        groups: np.ndarray | None = None,
        *,
        adapts_to_filter: bool = True,
    ) -> None:
        device = work_device(snapshot.body.device)
        self.backend: Backend = backend_for(device)
        self._snapshot, self._body, self._groups = snapshot, snapshot.body.on(device), groups
        self._effort = effort or snapshot.effort
        self._passing = snapshot.live_in_body
        if allowed is None:
            self._allowed = None if snapshot.removed is None else snapshot.live_on(device)
        else:
            with on_device_of(allowed):
                if snapshot.live_count < snapshot.count:
                    allowed = allowed & snapshot.live_on(device_of(allowed))
                elif not allowed.flags.c_contiguous:
                    allowed = allowed.copy()
                self._passing = int(namespace(allowed).count_nonzero(allowed[: len(self._body.rows)]))
            self._allowed = move_array(allowed, device)
        self._planned_for = self._passing if adapts_to_filter else snapshot.live_in_body
        self.redone = 0
        """How many queries the structure has left to exact search."""
        self.retries: list[int] = []
        """See `SearchTask`."""

    def run(
        self, queries: Any, k: int, radius: float = np.inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        snapshot, covered = self._snapshot, len(self._body.rows)
        if snapshot.postponed is not None:
            queries = originals.nulls_like(self._body.rows, len(queries))
        effort = self._settled_effort(k) if len(queries) and query_groups is None else None
        if effort is None:
            outcome = self._exactly_in_body(queries, k, radius, query_groups)
        else:
            outcome = self._through_structure(queries, min(k, self._passing), radius, effort)
        if not snapshot.recent:
            return outcome
        later = self._exactly(snapshot.tail, slice(covered, None), queries, k, radius, query_groups)
        with self.backend.activate():
            found = merge(outcome.found, later.found, covered, k)
        return Outcome(found, outcome.eligible + later.eligible, _NONE)

    def exact_share(self, queries: Dense, k: int) -> float:
        """What exact search of such queries costs, as a share of a scan of every row on the device."""
        rows, backend = self._body.rows, self.backend

        def measured(budget: Budget) -> float:
            eligible = backend.eligible(rows, None if self._allowed is None else self._allowed[: len(rows)])
            question = Question(min(k, eligible.size), self._body.metric)
            return backend.knn_share(rows, queries.matrix, question, eligible)

        return _FAR_COST if self._body.rows_are_far else within_memory(backend, measured)

    def _settled_effort(self, k: int) -> int | None:
        """None where exact search is to be used."""
        body, structure = self._body, self._body.structure
        if not 0 < min(k, self._passing) <= structure.largest_k or k >= self._passing:
            return None
        effort, most = self._effort or structure.default_effort(k), structure.most_effort
        if effort >= most:
            return None
        effort = min(most, round(effort * body.present / self._planned_for))
        exact_cost = self._planned_for / body.present * (_FAR_COST if body.rows_are_far else 1)
        return effort if structure.share_scanned(effort) < exact_cost else None

    def _through_structure(self, queries: Dense, k: int, radius: float, effort: int) -> Outcome:
        found, is_full = within_memory(
            self.backend, lambda budget: self._search_structure(queries, k, effort, budget)
        )
        if is_full and queries.valid is None and radius == np.inf:
            return Outcome(found, self._passing, _NONE)
        with self.backend.activate():
            if not is_full:
                self._redo_short_results(found, queries)
            if queries.valid is not None:
                _blank(found, move_array(np.flatnonzero(~queries.valid), self.backend.device))
            if radius < np.inf:
                xp, near = namespace(found.distances), found.distances <= radius
                found = Neighbours(
                    xp.where(near, found.distances, np.nan), xp.where(near, found.positions, -1)
                )
        return Outcome(found, self._passing, _NONE)

    def _search_structure(
        self, queries: Dense, k: int, effort: int, budget: Budget
    ) -> tuple[Neighbours, bool]:
        body, device = self._body, self.backend.device
        allowed = self._allowed
        if allowed is not None and self._snapshot.recent:
            allowed = allowed[: len(body.rows)]

        def answer(batch: Dense) -> tuple[Neighbours, bool]:
            matrix = move_array(batch.matrix, device)
            matrix = matrix if matrix.flags.c_contiguous else copy_rows(matrix)
            task = SearchTask(matrix, k, effort, allowed, budget.work_bytes, self.retries)
            return body.structure.search(body.rows, task)

        step = max(1, budget.work_bytes // (4 * (queries.width * queries.dtype.itemsize + 16 * k)))
        if len(queries) <= step:
            return answer(queries)
        found = Neighbours(*(self.backend.new_array((len(queries), k), np.dtype(t)) for t in ("f8", "i8")))
        all_full = True
        for start in range(0, len(queries), step):
            part = slice(start, start + step)
            (found.distances[part], found.positions[part]), is_full = answer(queries[part])
            all_full &= is_full
        return found, all_full

    def _redo_short_results(self, found: Neighbours, queries: Dense) -> None:
        positions = found.positions
        last = move_array(positions if positions.size <= _FETCHED_WHOLE else positions[:, -1:], "cpu")[:, -1]
        (short,) = np.nonzero(last < 0 if queries.valid is None else (last < 0) & queries.valid)
        if not len(short):
            return
        again, query_ids = queries.take(short), move_array(short, self.backend.device)
        _blank(found, query_ids)
        # A query that holds NaN has no hits anywhere, and is not worth reading the rows for.
        if len(originals.find_unusable(again, self._body.metric, self.backend.device)) < len(short):
            self.redone += len(short)
            hits = self._exactly_in_body(again, positions.shape[1], np.inf, None).found
            width = hits.positions.shape[1]
            found.distances[query_ids, :width], found.positions[query_ids, :width] = hits

    def _exactly_in_body(self, queries: Any, k: int, radius: float, query_groups: Any) -> Outcome:
        rows = self._body.rows
        if query_groups is not None or not self._is_worth_gathering(len(queries)):
            return self._exactly(rows, slice(len(rows)), queries, k, radius, query_groups)
        with self.backend.activate():
            passing = np.flatnonzero(move_array(self._allowed, "cpu")[: len(rows)])
            gathered = originals.leaving_no_copies(rows.take(passing))
            (distances, among), eligible, _ = search_of(gathered, self._body.metric).run(queries, k, radius)
            # -1 finds itself at the end.
            positions = move_array(np.append(passing, -1), self.backend.device)[among]
        return Outcome(Neighbours(distances, positions), eligible, _NONE)

    def _is_worth_gathering(self, queries: int) -> bool:
        """Whether a copy of the rows that pass is searched sooner than all the rows under a mask."""
        rows, passing = self._body.rows, self._passing
        if self._allowed is None or not passing or not isinstance(rows, Dense):
            return False
        if passing * rows.width * rows.dtype.itemsize > Budget.on(self.backend.device).work_bytes:
            return False
        if self._body.rows_are_far:
            return 4 * passing < len(rows)
        sooner = passing * (_GATHER_COST + queries) < len(rows) * (_SCAN_COST + queries) / 2
        return sooner and queries >= _FEWEST_QUERIES_TO_GATHER

    def _exactly(
        self, rows: Vectors, part: slice, queries: Any, k: int, radius: float, query_groups: Any
    ) -> Outcome:
        allowed, groups = (None if whole is None else whole[part] for whole in (self._allowed, self._groups))
        if not self._body.rows_are_far:
            return search_of(rows, self._body.metric, allowed, groups).run(queries, k, radius, query_groups)
        # Host rows go to whichever GPU is current.
        with self.backend.activate():
            search = search_of(originals.leaving_no_copies(rows), self._body.metric, allowed, groups)
            return search.run(queries, k, radius, query_groups)


def _blank(found: Neighbours, query_ids: Array) -> None:
    found.distances[query_ids], found.positions[query_ids] = np.nan, -1
