"""Exact search of rows of tokens by MaxSim: whole where they fit the device, and else block by block."""

from collections.abc import Iterator

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.budget import Budget, spans_within, within_memory
from arrowgpu.backends.maxsim import Survey, Surveyed, TokenScope, survey_of
from arrowgpu.backends.protocol import Backend, Question
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidValueError, OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.search.outcome import Outcome, finished, merging_bytes, no_hits, with_block
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.row_moves import take_rows
from arrowgpu.vectors.tokens import Tokens

MOST_TOKENS = 1 << 30
"""In a row, a block of rows, or a batch of queries."""
_SURVEY_BYTES, _BYTES_PER_ROW, _FILLING_TOKENS = 18, 96, 8
# Scanning this much padding costs less than waiting for a GPU to find it.
_UNSURVEYED_TOKENS = 64
_NONE = np.empty(0, np.int64)


class MaxSimSearch:
    """The searches that one call makes, under one filter. `groups` are as in `ExactSearch`."""

    def __init__(self, rows: Tokens, allowed: Array | None, groups: np.ndarray | None = None) -> None:
        # A storage of its own keeps its copies from one run to the next.
        self._rows, self._allowed, self._groups = rows if rows.keeps_copies else rows.apart(), allowed, groups
        self.backend: Backend = backend_for(placement.work_device(rows.device))

    def run(
        self, queries: Tokens, k: int, radius: float = np.inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        question = Question(k, Metric.MAXSIM, radius)
        if (again := self._repeated(queries, question)) is not None:
            return again

        def attempt(budget: Budget) -> Outcome:
            asked, outcome = self._asked(queries), None
            codes = None if query_groups is None else self._here(query_groups.astype(np.int64, copy=False))
            for part, rows in self._blocks(budget, len(queries) * k):
                outcome = with_block(
                    outcome, self._in_one(rows, part, asked, codes, question, budget), part.start, k
                )
            return finished(outcome, queries, budget.device)

        return within_memory(self.backend, attempt)

    def _repeated(self, queries: Tokens, question: Question) -> Outcome | None:
        """A small search like the last needs no planning, during which a GPU would stand idle."""
        backend = self.backend
        is_plain = self._allowed is None and self._groups is None and options.memory_limit() is None
        rows = placement.already_on(self._rows, backend.device)
        if not is_plain or rows is None or not 0 < len(queries.matrix) <= _UNSURVEYED_TOKENS:
            return None
        try:
            with backend.activate():
                if (found := backend.maxsim.repeated(rows, queries, question)) is None:
                    return None
                _, _, usable, unusable = surveyed(rows, backend).survey
                return finished(Outcome(found, len(usable), unusable), queries, backend.device)
        except OutOfMemoryError:
            return None

    def _asked(self, queries: Tokens) -> Surveyed:
        device = self.backend.device
        if device != "cpu" and len(queries.matrix) <= _UNSURVEYED_TOKENS:
            # A GPU finds the queries that have no hits as it reads them.
            return Surveyed(placement.move(queries, device), Survey(None, queries.offsets, _NONE, _NONE))
        return surveyed(placement.move(queries, device), self.backend)

    def _blocks(self, budget: Budget, hits: int) -> Iterator[tuple[slice, Tokens]]:
        rows, device, parts = self._rows, budget.device, [slice(0, len(self._rows))]
        if budget.row_bytes is not None or len(rows.matrix) > MOST_TOKENS:
            each = _SURVEY_BYTES + self.backend.maxsim.code_bytes(rows.width)
            each += 0 if rows.device == device else rows.width * rows.dtype.itemsize
            costs = rows.offsets * each + np.arange(len(rows) + 1) * (_BYTES_PER_ROW + _FILLING_TOKENS * each)
            room = np.inf if budget.row_bytes is None else budget.row_bytes - merging_bytes(hits, budget)
            parts = spans_within(costs, int(min(room, MOST_TOKENS * each)))
        if len(parts) == 1:
            yield parts[0], placement.resident(rows, device)
            return
        for part in tracked(parts, "search", "block"):
            yield part, placement.move(rows[part].apart(), device)

    def _in_one(
        self,
        rows: Tokens,
        part: slice,
        asked: Surveyed,
        codes: Array | None,
        question: Question,
        budget: Budget,
    ) -> Outcome:
        column, count = surveyed(rows, self.backend), len(asked.tokens)
        (_, _, usable, unusable), allowed = (
            column.survey,
            None if self._allowed is None else self._allowed[part],
        )
        eligible = len(usable) if allowed is None else int(np.count_nonzero(to_host(allowed)[usable]))
        question = question._replace(k=min(question.k, eligible))
        if not question.k or not len(asked.tokens.matrix):
            return Outcome(no_hits(count, question.k, budget.device), eligible, unusable)
        groups = None if self._groups is None else self._here(self._groups[part].astype(np.int64, copy=False))
        scope = TokenScope(None if allowed is None else self._here(allowed), groups, codes)
        found = self.backend.maxsim.knn(column, asked, question, scope, budget.work_bytes)
        return Outcome(found, eligible, unusable)

    def _here(self, array: Array) -> Array:
        array = placement.move_array(array, self.backend.device)
        return array if array.flags.c_contiguous else array.copy()


def surveyed(rows: Tokens, backend: Backend) -> Surveyed:
    """`rows` are on the back end's device, which is active."""

    def survey() -> Survey:
        if len(rows.matrix) > MOST_TOKENS:
            raise InvalidValueError(
                f"expected at most {MOST_TOKENS:,} tokens in a row, or in one call's queries, and found "
                f"{len(rows.matrix):,}; split them"
            )
        return survey_of(rows, backend.maxsim)

    return Surveyed(rows, rows.derived("survey", rows.device, survey))


def packed(rows: Tokens) -> Tokens:
    """A copy on the same device with no padding, in which a row with no token is null."""
    backend, parts = backend_for(rows.device), []
    with backend.activate():
        for part in spans_within(rows.offsets, MOST_TOKENS) or [slice(0)]:
            block = rows[part]
            members, offsets, usable, unusable = surveyed(block.apart(), backend).survey
            lengths, is_present = np.diff(offsets), np.zeros(len(block), bool)
            is_present[usable] = is_present[unusable] = True
            if members is None and not lengths[~is_present].any():
                parts.append(Tokens.of_lengths(block.copy().matrix, lengths))
                continue
            places = np.arange(offsets[-1]) if members is None else to_host(members)
            matrix = take_rows(block.matrix, places[np.repeat(is_present, lengths)])
            parts.append(Tokens.of_lengths(matrix, lengths * is_present))
        return parts[0] if len(parts) == 1 else Tokens.concat(parts)
