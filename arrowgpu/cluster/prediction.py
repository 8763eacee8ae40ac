"""The HDBSCAN clusters that new rows would join, by the rule of the hdbscan package's `approximate_predict`.

That package's `min_samples` leaves out the row itself, so it is one less than ours. A new row hangs from the
fitted row that it reaches at the least weight, and shares its cluster if the cluster exists at that weight.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.cluster.self_search import nearest_to
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.kinds import Vectors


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
    partners, weights, cores = np.empty(len(queries), np.int64), np.empty(len(queries)), fit.inner_cores

    def choose(backend: Backend, part: slice, distances: Array, positions: Array) -> None:
        nonlocal cores
        xp, cores = namespace(distances), move_array(cores, backend.device)
        reaches = xp.maximum(xp.maximum(distances, distances[:, fit.min_samples - 1, None]), cores[positions])
        # Of equal weights the first, which is the nearest row's.
        lightest = xp.arange(len(reaches)), reaches.argmin(axis=1)
        partners[part], weights[part] = to_host(positions[lightest]), to_host(reaches[lightest])

    k = min(max(2 * (fit.min_samples - 1), 1), len(rows))
    nearest_to(rows, queries, fit.metric, k, "HDBSCAN: new rows", choose)
    return partners, weights
