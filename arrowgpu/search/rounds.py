"""So many queries that their hits would crowd the device: they are asked in rounds."""

from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.progress import Progress
from arrowgpu.search.choice import Rows, Search
from arrowgpu.search.grouped import codes_at
from arrowgpu.search.outcome import HIT_BYTES, RESULTS_SHARE, Outcome
from arrowgpu.vectors.arrays import on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_into, new_rows_on

_ROUND_BYTES = 1 << 30
# Fewer hits than this fit their share of the smallest memory limit.
_FEW_HITS = 4096


def run_in_rounds(
    search: Search,
    home: str,
    queries: Any,
    k: int,
    radius: float = np.inf,
    query_groups: np.ndarray | None = None,
) -> Outcome:
    """As `search.run`, for hits that belong on `home`. If it took several rounds, they are there already."""
    count = len(queries)
    if (
        count * k <= _FEW_HITS
        or (step := _queries_in_a_round(queries, k, search.backend.device, home)) >= count
    ):
        return search.run(queries, k, radius, query_groups)
    whole = None
    with Progress("search", count, "query") as task:
        for start in range(0, count, step):
            part = slice(start, start + step)
            outcome = search.run(queries[part], k, radius, codes_at(query_groups, part))
            whole = _with_results(whole, count, part, outcome.found, home)
            outcome = outcome._replace(found=whole)
            task.advance(len(queries[part]))
    return outcome


def queries_to_gather(rows: Rows, k: int, parts: int = 4) -> int:
    """How many of `rows`, copied and with k hits each, fit one of so many `parts` of working memory."""
    each = rows.nbytes // max(1, len(rows)) + k * HIT_BYTES
    return max(1, Budget.on(rows.device).work_bytes // (parts * max(1, each)))


def _queries_in_a_round(queries: Any, k: int, device: str, home: str) -> int:
    step = len(queries)
    if isinstance(queries, Dense) and queries.in_chunks:
        # A round's queries are joined.
        step = min(step, _ROUND_BYTES // max(1, queries.width * queries.dtype.itemsize))
    row_bytes = Budget.on(device).row_bytes
    if row_bytes is not None:
        step = min(step, int(row_bytes * RESULTS_SHARE) // (k * HIT_BYTES))
    elif home != device:
        step = min(step, _ROUND_BYTES // (k * HIT_BYTES))
    return max(1, step)


def _with_results(
    whole: Neighbours | None, count: int, part: slice, results: Neighbours, home: str
) -> Neighbours:
    """`whole` with `results` at `part`. It widens to fit them, as it may where queries have groups."""
    width = results.positions.shape[1]
    if whole is None or whole.positions.shape[1] < width:
        narrower, whole = whole, Neighbours(*(new_rows_on(home, (count, width), c.dtype) for c in results))
        with on_device_of(whole.positions):
            whole.distances.fill(np.nan)
            whole.positions.fill(-1)
        for target, column in zip(whole, narrower or (), strict=False):
            copy_into(target[:, : column.shape[1]], column)
    for target, column in zip(whole, results, strict=True):
        copy_into(target[part, :width], placement.move_array(column, home))
    return whole
