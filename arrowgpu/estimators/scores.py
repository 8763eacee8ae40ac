"""R² from a few sums of each shard, so that no prediction leaves the process that made it."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from arrowgpu.errors import InvalidValueError
from arrowgpu.linalg.projection import Affine, project
from arrowgpu.linalg.source import Shard
from arrowgpu.vectors.arrays import to_host


class Errors(NamedTuple):
    """Of the rows of one shard that count. The sums are weighted, with one for each target."""

    present: int
    weight: float
    mean: np.ndarray
    squares_about_mean: np.ndarray
    squared_errors: np.ndarray
    size: int
    """All of the shard's rows, among which `unusable` counts."""
    unusable: np.ndarray


def errors_of(shard: Shard, affine: Affine) -> Errors:
    predictions, unusable = project(shard.rows, affine, np.dtype(np.float64))
    targets, weights = to_host(shard.targets), shard.live_weights(unusable)
    if targets.shape != predictions.shape:
        raise InvalidValueError(
            f"y: expected {predictions.shape[1]} target(s) a row and found {targets.shape[1]}"
        )
    weights = np.ones(len(targets)) if weights is None else weights
    live = weights > 0
    targets, predictions, weights = targets[live], to_host(predictions)[live], weights[live]
    mean = _mean(targets, weights) if len(targets) else np.zeros(targets.shape[1])
    sums = weights @ (targets - mean) ** 2, weights @ (targets - predictions) ** 2
    return Errors(len(targets), weights.sum(), mean, *sums, len(live), unusable)


def unusable_in(parts: Sequence[Errors]) -> np.ndarray:
    starts = np.cumsum([0, *(part.size for part in parts[:-1])])
    return np.concatenate([part.unusable + start for part, start in zip(parts, starts, strict=True)])


def explained_share(parts: Sequence[Errors]) -> float:
    """As scikit-learn's `r2_score`: the mean over the targets, of which a constant one scores 1 or 0."""
    parts = [part for part in parts if part.present]
    if sum(part.present for part in parts) < 2:
        warnings.warn("R² needs two rows or more, and is NaN", UndefinedMetricWarning, stacklevel=3)
        return np.nan
    weights, means = np.array([part.weight for part in parts]), np.array([part.mean for part in parts])
    total = sum(part.squares_about_mean for part in parts) + weights @ (means - _mean(means, weights)) ** 2
    errors = np.sum([part.squared_errors for part in parts], axis=0)
    return float(1 - np.divide(errors, total, out=(errors > 0) * 1.0, where=total > 0).mean())


def _mean(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Taken from the first row, so that a constant's mean is exactly itself."""
    return rows[0] + weights @ (rows - rows[0]) / weights.sum()
