"""Each query against its own small group of rows, for all groups at once."""

import numpy as np

from arrowgpu.backends.cuda.runtime import transfer
from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.topk.eligible import contiguous, device_rows
from arrowgpu.backends.cuda.topk.metrics import as_terms, for_metric
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.cuda.topk.results import unwritten
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Allowance, Neighbours, Question
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sorting import argsort

_MEASURING_THREADS = 128


def search(
    rows: Dense,
    groups: Groups,
    queries: Array,
    query_groups: np.ndarray,
    question: Question,
    allowance: Allowance,
    longest: int,
) -> Neighbours:
    """No query's group has over `longest` rows."""
    k, metric, radius = question
    found = unwritten(len(queries), k)
    plan = plan_ranking(current_card(), k, len(queries))
    step = max(1, allowance.work_bytes // (16 * rows.width + 8 * longest + plan.spill_bytes + 32))
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        matrix, batch = as_terms(
            device_rows(rows).matrix, contiguous(move_array(queries[part], rows.device)), metric
        )
        count, width = batch.shape
        exact, limits, unused = (
            scratch((count, width), np.float64),
            scratch(count, np.float64),
            scratch(count, np.int32),
        )
        kernel(for_metric("knn/widen_queries.cu", batch.dtype, metric))(
            blocks_for(count, 4),
            128,
            queries=batch,
            exact=exact,
            limits=limits,
            limit_positions=unused,
            listed_counts=unused,
            hit_counts=unused,
            saw_unusable=unused,
            radius=radius,
            width=width,
            count=count,
            metric=METRIC_CODES[metric],
        )
        own_groups = transfer.upload(query_groups[part].astype(np.int64, copy=False), rows.device)
        source = for_metric("knn/small_groups.cu", matrix.dtype, metric)
        arguments = {
            "rows": matrix,
            "members": groups.order,
            "offsets": groups.offsets,
            "query_groups": own_groups,
            "query_order": argsort(own_groups),
            "queries": exact,
            "limits": limits,
            "measured": scratch(max(count * longest, 1), np.float64),
            "spill": plan.spill(count),
            "distances": found.distances[part],
            "positions": found.positions[part],
            "width": width,
            "longest": longest,
            "count": count,
            "metric": METRIC_CODES[metric],
            "k": k,
            "room": plan.room,
        }
        threads = min(_MEASURING_THREADS, 32 * blocks_for(max(longest, 1), 32))
        kernel(source, "measure_groups")(count, threads, **arguments)
        kernel(source, "rank_groups")(count, plan.threads, plan.shared_bytes, **arguments)
        del arguments, exact
    return found
