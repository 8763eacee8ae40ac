"""One vector to stand for each cluster, with its rows weighted by how firmly they belong."""

from collections.abc import Iterator

import numpy as np

from arrowgpu.backends.placement import move, move_array
from arrowgpu.metrics import Metric
from arrowgpu.ops.products import pairwise
from arrowgpu.progress import Progress, tracked
from arrowgpu.vectors.arrays import on_device_of, to_host
from arrowgpu.vectors.dense import Dense

_VALUES_AT_ONCE = 1 << 22


def centroids(rows: Dense, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each cluster's weighted mean, in float64 on the host."""
    sums = np.zeros((labels.max() + 1, rows.width))
    for cluster, members in enumerate(tracked(_members(labels), "centroids", "cluster")):
        for part in _parts(members, rows.width):
            sums[cluster] += weights[part] @ _on_host(rows.take(part))
        sums[cluster] /= weights[members].sum()
    return sums


def medoids(rows: Dense, labels: np.ndarray, weights: np.ndarray, metric: Metric) -> np.ndarray:
    """Each cluster's row with the least weighted sum of distances to the others; the first, of several."""
    chosen = []
    with Progress("medoids", int((labels >= 0).sum())) as task:
        for members in _members(labels):
            cluster, own_weights, sums = rows.take(members), move_array(weights[members], rows.device), []
            for part in _parts(members, len(members)):
                distances = pairwise(rows.take(part), cluster, metric)
                with on_device_of(distances):
                    sums.append(to_host(distances @ own_weights))
                task.advance(len(part))
            chosen.append(members[np.concatenate(sums).argmin()])
    return _on_host(rows.take(np.array(chosen, np.int64)))


def _members(labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(labels.max() + 1)))[1:]


def _parts(members: np.ndarray, values_each: int) -> Iterator[np.ndarray]:
    step = max(1, _VALUES_AT_ONCE // values_each)
    return (members[start : start + step] for start in range(0, len(members), step))


def _on_host(rows: Dense) -> np.ndarray:
    return move(rows, "cpu").matrix.astype(np.float64)
