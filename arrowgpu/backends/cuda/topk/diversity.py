"""Maximal marginal relevance on a GPU, reading the candidates' rows where they lie."""

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import kernel
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.topk.eligible import device_rows
from arrowgpu.backends.cuda.topk.metrics import for_metric
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

_THREADS = 128


def diverse_picks(
    rows: Dense, candidates: Neighbours, is_open: cupy.ndarray, k: int, weight: float, metric: Metric
) -> cupy.ndarray:
    """Each query's k picks, as places among its candidates. Those past its open ones mean nothing."""
    count, each = is_open.shape
    picks, widened = scratch((count, k), np.int64), [scratch((count, rows.width), np.float64) for _ in (0, 1)]
    pick = kernel(for_metric("topk/pick_diverse.cu", rows.dtype, metric)).bind(
        count,
        _THREADS,
        rows=device_rows(rows).matrix,
        positions=candidates.positions.astype(np.int32),
        to_query=candidates.distances,
        to_picks=cupy.where(is_open, np.inf, np.nan),
        last=None,
        next=None,
        picks=picks,
        weight=weight,
        width=rows.width,
        candidates=each,
        metric=METRIC_CODES[metric],
        rank=0,
        k=k,
    )
    for rank in range(k):
        pick(rank=rank, last=widened[1 - rank % 2], next=widened[rank % 2])
    return picks
