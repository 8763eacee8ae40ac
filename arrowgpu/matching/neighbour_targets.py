"""What a row's neighbours say of its target: their mean, or their vote."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.errors import InvalidValueError
from arrowgpu.matching.folds import Fold
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries, warn_of_unusable
from arrowgpu.search.choice import search_of
from arrowgpu.search.rounds import run_in_rounds
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse


def check_weights(weights: Any, metric: Metric) -> None:
    if not isinstance(weights, str) or weights not in ("uniform", "distance"):
        raise InvalidValueError(f"weights must be 'uniform' or 'distance', not {weights!r}")
    if weights == "distance" and metric is Metric.DOT:
        raise InvalidValueError(
            "weights='distance' needs distances that are never negative, and those of metric='dot' can be; "
            "use metric='cosine' or weights='uniform'"
        )


def neighbours_by_fold(
    rows: Dense | Sparse, queries: Dense | Sparse, folds: Iterable[Fold], k: int, metric: Metric, name: str
) -> Neighbours:
    """Each query's nearest rows among those that train in its fold, on the host. NaN and -1 fill a result."""
    queries, k = comparable_queries(rows, queries, metric), max(1, min(k, len(rows)))
    if not rows.keeps_copies:
        # A storage of its own, so that all the folds share one upload and one screen.
        rows = rows.apart()
    distances, positions = np.full((len(queries), k), np.nan), np.full((len(queries), k), -1)
    unusable = np.empty(0, np.int64)
    for train, test in folds:
        if not len(test) or not train.any():
            continue
        asked = queries if len(test) == len(queries) else queries.take(test)
        found, _, unusable = run_in_rounds(search_of(rows, metric, train, None), "cpu", asked, k)
        width = found.positions.shape[1]
        distances[test, :width], positions[test, :width] = (move_array(part, "cpu") for part in found)
    warn_of_unusable(unusable, metric, name)
    return Neighbours(distances, positions)


def mean(found: Neighbours, targets: np.ndarray, weights: str) -> np.ndarray:
    """The weighted mean of each query's targets, which are numbers or cells; NaN if it has no neighbour."""
    cell_shape = targets.shape[1:]
    shares = _shares(found, weights).reshape(found.positions.shape + (1,) * len(cell_shape))
    targets = np.concatenate([targets, np.zeros((1, *cell_shape))])
    totals = np.zeros((len(shares), *cell_shape))
    with np.errstate(invalid="ignore"):
        # A rank at a time, since k cells for each row could be far larger than the result.
        for positions, share in zip(found.positions.T, shares.swapaxes(0, 1), strict=True):
            totals += np.where(share > 0, share * targets[positions], 0)
        return totals / shares.sum(axis=1)


def vote(found: Neighbours, classes: np.ndarray, weights: str) -> np.ndarray:
    """The position of each query's nearest neighbour among those of the heaviest classes, or -1."""
    positions = found.positions
    voted = np.append(classes, -1)[positions]
    order = np.argsort(voted, axis=1, kind="stable")
    voted = np.take_along_axis(voted, order, axis=1)
    # A run is the neighbours of one query that are of one class.
    starts_run = np.ones(voted.shape, bool)
    starts_run[:, 1:] = voted[:, 1:] != voted[:, :-1]
    run_of = np.cumsum(starts_run) - 1
    totals = np.bincount(run_of, np.take_along_axis(_shares(found, weights), order, axis=1).ravel())
    support = np.empty(voted.shape)
    np.put_along_axis(support, order, totals[run_of].reshape(voted.shape), axis=1)
    return positions[np.arange(len(positions)), support.argmax(axis=1)]


def _shares(found: Neighbours, weights: str) -> np.ndarray:
    is_hit = found.positions >= 0
    if weights == "uniform":
        return is_hit.astype(np.float64)
    with np.errstate(divide="ignore", over="ignore"):
        inverses = np.where(is_hit, 1 / np.abs(found.distances), 0)
    # Neighbours at distance zero share all the weight.
    coincides = np.isinf(inverses)
    return np.where(coincides.any(axis=1, keepdims=True), coincides, inverses)
