"""MaxSim on the CPU: a float32 product bounds every row's score, and the rows that may win are measured."""

from collections.abc import Callable

import numpy as np

from arrowgpu.backends.budget import spans_within
from arrowgpu.backends.cpu.threads import for_each, thread_count
from arrowgpu.backends.cpu.topk.results import no_hits
from arrowgpu.backends.maxsim import NOT_FINITE, PADDING, Surveyed, TokenScope
from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.progress import tracked
from arrowgpu.vectors.tokens import Tokens, runs_from

_BLOCK_BYTES, _BATCH_TOKENS = 4 << 20, 512
_BYTES_PER_PAIR = 16
# Added to lengths, it covers every underflow in float32. Past the second, a product may overflow.
_LEAST_LENGTH, _LARGEST_PRODUCT = 2.0**-50, 2.0**120


def code_bytes(width: int) -> int:
    return 0


def token_states(matrix: np.ndarray) -> np.ndarray:
    states, step = np.empty(len(matrix), np.uint8), max(1, _BLOCK_BYTES // 4 // matrix[0].nbytes)

    def fill(start: int) -> None:
        block = matrix[start : start + step]
        states[start : start + step] = np.where(
            np.isfinite(block).all(axis=1), PADDING * ~block.any(axis=1), NOT_FINITE
        )

    for_each(fill, range(0, len(matrix), step), 8 * matrix.size)
    return states


def knn(
    rows: Surveyed, queries: Surveyed, question: Question, scope: TokenScope, work_bytes: int
) -> Neighbours:
    (k, _, radius), live, asking = question, rows.survey.usable, queries.survey.usable
    live = live if scope.allowed is None else live[scope.allowed[live]]
    found, block_bytes = no_hits(len(queries.tokens), k), min(_BLOCK_BYTES, work_bytes // 8 // thread_count())
    costs = _BYTES_PER_PAIR * len(live) + _lengths(queries, asking) * (work_bytes // _BATCH_TOKENS)
    for part in tracked(spans_within(_summed(costs), work_bytes), "search", "batch") if len(live) else ():
        scores, longest = _estimates(rows, live, *_tokens_at(queries, asking[part], np.float32), block_bytes)
        for query, own in zip(asking[part], scores, strict=True):
            asked = _tokens_at(queries, np.array([query]), np.float64)[0]
            among: slice | np.ndarray = slice(None)
            if scope.row_groups is not None and scope.query_groups is not None:
                code = scope.query_groups[query]
                among = (scope.row_groups[live] == code) & (code >= 0)
            near = live[among][_may_win(own[among], _errors(asked, longest[among]), k, radius)]
            measured = _measured(rows, near, asked, block_bytes)
            best = np.argsort(measured, kind="stable")[:k]
            best = best[measured[best] <= radius]
            found.distances[query, : len(best)], found.positions[query, : len(best)] = (
                measured[best],
                near[best],
            )
    return found


def repeated(rows: Tokens, queries: Tokens, question: Question) -> None:
    """No plan is kept."""


def distances(rows: Surveyed, queries: Surveyed, positions: np.ndarray) -> np.ndarray:
    asked = (_tokens_at(queries, np.array([query]), np.float64)[0] for query in np.arange(len(positions)))
    return np.stack([_measured(rows, *pair, _BLOCK_BYTES) for pair in zip(positions, asked, strict=True)])


def _estimates(
    rows: Surveyed, live: np.ndarray, asked: np.ndarray, query_starts: np.ndarray, block_bytes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's score for each live row, and the length of each row's longest token."""
    scores, longest = np.empty((len(query_starts), len(live))), np.empty(len(live))

    def fill(part: slice) -> None:
        tokens, starts = _tokens_at(rows, live[part], np.float32)
        best = _maxima(asked, tokens, starts, lambda left, right: left @ right.T, block_bytes)
        scores[:, part] = np.add.reduceat(best, query_starts, dtype=np.float64)
        longest[part] = np.maximum.reduceat(np.einsum("ij,ij->i", tokens, tokens), starts)

    before = _summed(_lengths(rows, live))
    parts = spans_within(before, block_bytes // (4 * max(asked.shape)))
    for_each(fill, parts, int(before[-1]) * asked.size)
    return scores, np.sqrt(longest)


def _errors(asked: np.ndarray, longest: np.ndarray) -> np.ndarray:
    """The most by which an estimate differs from the measured score (docs/internals/maxsim.md)."""
    reach = (np.linalg.norm(asked, axis=1) + _LEAST_LENGTH).sum() * (longest + _LEAST_LENGTH)
    share = (sum(asked.shape) + 8) * 2.0**-22
    return np.where((reach < _LARGEST_PRODUCT) & (share < 0.5), share * reach, np.inf)


def _may_win(scores: np.ndarray, errors: np.ndarray, k: int, radius: float) -> np.ndarray:
    is_known, needed = np.isfinite(scores + errors), -radius
    if np.count_nonzero(is_known) >= k:
        needed = max(needed, np.partition((scores - errors)[is_known], -k)[-k])
    return np.asarray(~is_known | (scores + errors >= needed))


def _measured(rows: Surveyed, positions: np.ndarray, asked: np.ndarray, block_bytes: int) -> np.ndarray:
    scores = np.empty(len(positions))

    def fill(part: slice) -> None:
        # Unlike BLAS, this gives a pair the same bits wherever it lies, so equal rows tie.
        tokens, starts = _tokens_at(rows, positions[part], np.float64)
        best = _maxima(asked, tokens, starts, lambda *sides: np.einsum("ik,jk->ij", *sides), block_bytes)
        scores[part] = best.cumsum(axis=0)[-1]

    before = _summed(_lengths(rows, positions))
    for_each(fill, spans_within(before, block_bytes // (8 * max(asked.shape))), int(before[-1]) * asked.size)
    # Sums that overflowed both ways have no value: they rank last.
    return np.where(np.isnan(scores), np.inf, 0.0 - scores)


def _maxima(
    asked: np.ndarray, tokens: np.ndarray, starts: np.ndarray, product: Callable[..., np.ndarray], nbytes: int
) -> np.ndarray:
    """Each asked token's largest product with each row."""
    step = max(1, nbytes // (tokens.itemsize * len(tokens)))
    parts = (product(asked[at : at + step], tokens) for at in range(0, len(asked), step))
    return np.concatenate([np.maximum.reduceat(part, starts, axis=1) for part in parts])


def _tokens_at(rows: Surveyed, positions: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """The real tokens of some usable rows, and where each row's start among them."""
    (members, offsets, _, _), lengths = rows.survey, _lengths(rows, positions)
    places = runs_from(offsets[positions], lengths)
    tokens = rows.tokens.matrix.take(places if members is None else members[places], axis=0)
    return tokens.astype(dtype, copy=False), _summed(lengths)[:-1]


def _lengths(rows: Surveyed, positions: np.ndarray) -> np.ndarray:
    return rows.survey.offsets[positions + 1] - rows.survey.offsets[positions]


def _summed(costs: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(costs)])
