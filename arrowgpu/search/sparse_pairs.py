"""Every distance between two sparse columns, from a search that keeps all its hits."""

import numpy as np

from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.search.missing import unusable_rows
from arrowgpu.search.rounds import run_in_rounds
from arrowgpu.search.sparse import SparseSearch
from arrowgpu.vectors.arrays import Array, namespace, on_device_of
from arrowgpu.vectors.sparse import Sparse

_HITS_AT_ONCE = 1 << 22


def fill_distances(rows: Sparse, others: Sparse, metric: Metric, out: Array) -> None:
    """`out` lies where `rows` do, has a row for each, and is not empty."""
    comparable_queries(others, rows, metric)
    # The CPU pays far more for a query than for a row. A GPU sorts each query's hits in a single block.
    shorter_asks = work_device(rows.device) == "cpu"
    is_turned = len(others) < len(rows) if shorter_asks else len(others) > len(rows)
    queries, searched = (others, rows) if is_turned else (rows, others)
    search, xp = SparseSearch(searched, metric, None), namespace(out)
    step = max(1, _HITS_AT_ONCE // len(searched))
    with on_device_of(out):
        # A search passes over the rows that share no term with its query.
        out.fill(1 if metric is Metric.COSINE else 0)
        for start in range(0, len(queries), step):
            found = run_in_rounds(search, rows.device, queries[start : start + step], len(searched)).found
            distances, positions = (move_array(column, rows.device) for column in found)
            query_ids, ranks = xp.nonzero(positions >= 0)
            cells = start + query_ids, positions[query_ids, ranks]
            out[cells[::-1] if is_turned else cells] = distances[query_ids, ranks]
        if len(missing := _missing(rows, metric)):
            out[move_array(missing, rows.device)] = np.nan
        if len(missing := _missing(others, metric)):
            out[:, move_array(missing, rows.device)] = np.nan


def _missing(rows: Sparse, metric: Metric) -> np.ndarray:
    unusable = unusable_rows(rows, metric)
    return unusable if rows.valid is None else np.concatenate([unusable, np.flatnonzero(~rows.valid)])
