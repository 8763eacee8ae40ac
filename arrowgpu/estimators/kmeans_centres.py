"""Centres that come from the user: as `init`, or as a fitted attribute, which they may have replaced."""

from typing import Any

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.cluster.kmeans_rows import LARGEST_EXPONENT
from arrowgpu.errors import about
from arrowgpu.estimators.inputs import read_numbers
from arrowgpu.estimators.parameters import InvalidParameterError
from arrowgpu.metrics import Metric, has_direction
from arrowgpu.vectors.sparse_scipy import is_sparse_matrix


def read_centres(given: Any, name: str, clusters: int | None, width: int, metric: Metric) -> np.ndarray:
    """A float64 host matrix of its own, whose rows under cosine have length 1."""
    with about(name):
        centres = move_array(read_numbers(given.toarray() if is_sparse_matrix(given) else given), "cpu")
        if centres.ndim > 2 and centres.size:
            centres = centres.reshape(len(centres), -1)
        if centres.ndim < 2 or not len(centres) or centres.shape != (clusters or len(centres), width):
            raise InvalidParameterError(
                f"expected centres of shape ({clusters or 'n_clusters'}, {width}), one a row, "
                f"and found shape {centres.shape}"
            )
        # NaN fails both comparisons.
        if not (
            float(centres.max()) < 2.0**LARGEST_EXPONENT and -float(centres.min()) < 2.0**LARGEST_EXPONENT
        ):
            raise InvalidParameterError("expected finite centres, below 1e100 in size; replace or scale them")
        centres = np.array(centres, np.float64, order="C")
        return _of_length_one(centres) if metric is Metric.COSINE else centres


def _of_length_one(centres: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(centres, axis=1, keepdims=True)
    if not has_direction(lengths**2).all():
        raise InvalidParameterError(f"centre {lengths.argmin()} is zero, which has no cosine; give another")
    # Fitted centres keep their bits, so that `predict` repeats `labels_`.
    return np.divide(centres, lengths, out=centres, where=np.abs(lengths - 1) > 1e-13)
