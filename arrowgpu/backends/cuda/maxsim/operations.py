"""MaxSim on a GPU: which copy a search scans, and its queries in batches."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.budget import spans_within
from arrowgpu.backends.cuda.maxsim import launches
from arrowgpu.backends.cuda.maxsim.launches import BYTES_PER_PAIR, QueryTokens, TokenPipeline
from arrowgpu.backends.cuda.maxsim.quantize import THREADS, WARP_TOKENS, quantizing, token_copy
from arrowgpu.backends.cuda.runtime.card import Card, current_card
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache
from arrowgpu.backends.cuda.scan.plan import scan_source
from arrowgpu.backends.cuda.scan.quantize import precisions_for, slabs_for
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.cuda.topk.results import LazyResults, Results
from arrowgpu.backends.maxsim import Surveyed, TokenScope
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.progress import tracked
from arrowgpu.vectors.sparse_csr import INT32_MAX
from arrowgpu.vectors.tokens import Tokens

_MOST_QUERIES = 1 << 14
# Measuring one row costs as much as scanning this many in float16 instead of int8.
_ROWS_PER_MEASURED, _ROWS_PER_MEASURED_IF_SLOW, _USUAL_MEASURED = 100, 400, 256
_TOO_COARSE = "tokens too coarse"
_EVERY_ROW = TokenScope()


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield launches.CHOOSING
    for path, half in product(card.paths[:-1], (False, True)):
        yield scan_source(path, half, launches.EPILOGUE, launches.SCANNING)
    # Value types change only how a token is loaded.
    for value_type in list(value_types)[:2]:
        yield from (quantizing(value_type, False), quantizing(value_type, True))
        yield variant("maxsim/measure_rows.cu", value_type)


def code_bytes(width: int) -> int:
    return slabs_for(width, half=True) * SEGMENT_BYTES if precisions_for(width) else 0


def token_states(matrix: cupy.ndarray) -> cupy.ndarray:
    states = scratch(len(matrix), np.uint8)
    kernel(quantizing(matrix.dtype, False), "token_states")(
        blocks_for(len(matrix), THREADS // 32),
        THREADS,
        tokens=matrix,
        states=states,
        count=len(matrix),
        width=matrix.shape[1],
    )
    return states


def knn(
    rows: Surveyed, queries: Surveyed, question: Question, scope: TokenScope, work_bytes: int
) -> Neighbours:
    card, offsets, width = current_card(), queries.survey.offsets, rows.tokens.width
    count, each_token = len(offsets) - 1, 8 * width + code_bytes(width) + 4
    each = BYTES_PER_PAIR * len(rows.survey.usable) + plan_ranking(card, question.k, 1).spill_bytes
    each = max(each + WARP_TOKENS * each_token, work_bytes // _MOST_QUERIES)
    found, nbytes = LazyResults(count, question.k), count * each + int(offsets[-1]) * each_token
    if count == 1 or nbytes <= work_bytes:
        _answer(card, rows, queries, slice(0, count), question, scope, found, nbytes)
        return found.allocated()
    for part in tracked(
        spans_within(np.arange(count + 1) * each + offsets * each_token, work_bytes), "search", "batch"
    ):
        own = scope if scope.query_groups is None else scope._replace(query_groups=scope.query_groups[part])
        results = Neighbours(found.distances[part], found.positions[part])
        _answer(card, rows, queries, part, question, own, results, work_bytes)
    return found.allocated()


def repeated(rows: Tokens, queries: Tokens, question: Question) -> Neighbours | None:
    copy = rows.already_derived(("token copy", False)) or rows.already_derived(("token copy", True))
    key = WorkspaceCache.key(current_card().path(), question, queries.offsets.tobytes(), queries.dtype)
    if copy is None or (pipeline := copy.workspaces.take(key)) is None:
        return None
    tokens = {"tokens": move_array(queries.matrix, rows.device), "members": None}
    found = LazyResults(len(queries), question.k)
    if not pipeline.run(tokens, _EVERY_ROW, found):
        return None
    copy.workspaces.keep(key, pipeline, 0)
    return found.allocated()


def distances(rows: Surveyed, queries: Surveyed, positions: cupy.ndarray) -> cupy.ndarray:
    copy = rows.tokens.derived(("token copy", None), rows.tokens.device, lambda: token_copy(rows, None))
    listed, measured = positions.astype(np.int32), scratch(positions.shape, np.float64)
    for start in range(0, len(listed), _MOST_QUERIES):
        part = slice(start, min(start + _MOST_QUERIES, len(listed)))
        tokens, offsets = _tokens_in(queries, part)
        asked = QueryTokens(copy, offsets, queries.tokens.dtype)
        asked.quantize(**tokens)
        asked.counts.fill(listed.shape[1])
        asked.measuring(current_card(), listed[part], measured[part])()
    return measured


def _answer(
    card: Card,
    rows: Surveyed,
    queries: Surveyed,
    part: slice,
    question: Question,
    scope: TokenScope,
    found: Results,
    nbytes: int,
    is_coarse: bool = False,
) -> None:
    """In int8 until that leaves too many rows to measure, and in float16 from then on."""
    column, (tokens, offsets), dtype = rows.tokens, _tokens_in(queries, part), queries.tokens.dtype
    halves = () if card.forced_path() == "direct" else precisions_for(column.width)
    halves = halves[-1:] if is_coarse or column.already_derived(_TOO_COARSE) else halves
    half = halves[0] if halves else None
    copy = column.derived(("token copy", half), column.device, lambda: token_copy(rows, half))
    rows_per_measured = _ROWS_PER_MEASURED_IF_SLOW if card.has_slow_float64 else _ROWS_PER_MEASURED
    most = len(copy.order) // rows_per_measured + _USUAL_MEASURED + question.k if halves[1:] else INT32_MAX

    most, key = min(most, INT32_MAX), WorkspaceCache.key(card.path(), question, offsets.tobytes(), dtype)
    pipeline = copy.workspaces.take(key) or TokenPipeline(card, copy, question, offsets, dtype, most)
    if not pipeline.run(tokens, scope, found):
        del pipeline, copy
        column.forget(("token copy", half))
        column.derived(_TOO_COARSE, column.device, lambda: True)
        return _answer(card, rows, queries, part, question, scope, found, nbytes, is_coarse=True)
    copy.workspaces.keep(key, pipeline, nbytes)


def _tokens_in(queries: Surveyed, part: slice) -> tuple[dict[str, Any], np.ndarray]:
    """The arguments by which a kernel finds some queries' tokens, and those queries' offsets from 0."""
    matrix, (members, offsets, _, _) = queries.tokens.matrix, queries.survey
    offsets = offsets[part.start : part.stop + 1]
    if first := int(offsets[0]):
        matrix, members = (matrix[first:], None) if members is None else (matrix, members[first:])
    return {"tokens": matrix, "members": members}, offsets - first
