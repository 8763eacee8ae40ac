"""The HDBSCAN clusters that new rows would join, by the rule of the hdbscan package's `approximate_predict`.

That package's `min_samples` leaves out the row itself, so it is one less than ours. A new row hangs from the
fitted row that it reaches at the least weight, and shares its cluster if the cluster exists at that weight.
"""

from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.placement import move_array
from arrowgpu.cluster.self_search import with_a_shared_term
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.search.choice import search_of
from arrowgpu.vectors.arrays import namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors, densified, sparsified
from arrowgpu.vectors.sparse import Sparse

# With the temporaries of weighing them.
_BYTES_PER_HIT = 64
_MOST_QUERIES = 1 << 16


class Fit(NamedTuple):
    """What prediction needs beside the fitted rows. The arrays are on the host."""

    metric: Metric
    min_samples: int
    inner_cores: np.ndarray
    """Each row's core distance under a `min_samples` one lower, which is the one that the package uses."""
    labels: np.ndarray
    entry_levels: np.ndarray
    peak_levels: np.ndarray


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def predict(rows: Vectors, fit: Fit, queries: Vectors) -> tuple[np.ndarray, np.ndarray]:
    """Each query's label and strength, on the host. No row of either column is missing."""
    partners, weights = _lightest_edges(rows, fit, queries)
    levels = 1 / weights
    labels = np.where(levels >= fit.entry_levels[partners], fit.labels[partners], -1)
    members, strengths = np.flatnonzero(labels >= 0), np.zeros(len(labels))
    levels, peaks = levels[members], fit.peak_levels[labels[members]]
    strengths[members] = np.where(levels >= peaks, 1.0, levels / peaks)
    return labels, strengths


def _lightest_edges(rows: Vectors, fit: Fit, queries: Vectors) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the one of its nearest rows that it reaches at the least weight, and that weight."""
    needs_term = isinstance(rows, Sparse) and fit.metric is Metric.COSINE
    plain: Any = rows
    searched = (
        rows.derived("shared term", rows.device, lambda: with_a_shared_term(plain)) if needs_term else rows
    )
    search, k = search_of(searched, fit.metric), min(max(2 * (fit.min_samples - 1), 1), len(rows))
    partners, weights = np.empty(len(queries), np.int64), np.empty(len(queries))
    cores, is_dense = move_array(fit.inner_cores, search.backend.device), isinstance(rows, Dense)
    query_bytes = k * _BYTES_PER_HIT + (
        8 * rows.width if is_dense else queries.nbytes // max(1, len(queries))
    )

    def attempt(budget: Budget) -> None:
        step = max(1, min(_MOST_QUERIES, budget.work_bytes // (2 * query_bytes)))
        with Progress("HDBSCAN: new rows", len(queries)) as task:
            for start in range(0, len(queries), step):
                part = slice(start, start + step)
                asked = densified(queries[part]) if is_dense else sparsified(queries[part])
                asked = comparable_queries(rows, asked, fit.metric)
                distances, positions = search.run(with_a_shared_term(asked) if needs_term else asked, k).found
                xp, own_cores = namespace(distances), distances[:, fit.min_samples - 1, None]
                reaches = xp.maximum(xp.maximum(distances, own_cores), cores[positions])
                # Of equal weights the first, which is the nearest row's.
                lightest = xp.arange(len(asked)), reaches.argmin(axis=1)
                partners[part], weights[part] = to_host(positions[lightest]), to_host(reaches[lightest])
                task.advance(len(asked))

    within_memory(search.backend, attempt)
    return partners, weights
