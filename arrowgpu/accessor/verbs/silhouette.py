"""How well each row fits the cluster that its label puts it in."""

from typing import Any

import numpy as np

from arrowgpu.accessor.verbs.row_values import row_values
from arrowgpu.cluster.silhouette import silhouettes
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.estimators.inputs import samples_in
from arrowgpu.estimators.parameters import LENGTHS, metric_among
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import vector_column
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.vectors.dense import Dense


def silhouette(frame: Adapter, on: Any, labels: Any, metric: Any) -> Dense:
    """A number for each row, on the host."""
    metric, samples = metric_among(metric, LENGTHS), samples_in(frame, vector_column(frame, on))
    with about(samples.name):
        comparable_queries(samples.rows, samples.rows[:0], metric)
    codes = _codes_of(frame, labels)
    if (live := samples.find_missing(metric)) is not None:
        codes[~live] = -1
    counted = codes >= 0
    if not counted.any():
        return Dense(np.full(len(codes), np.nan), counted)
    codes[counted], clusters = pd.factorize(codes[counted])
    if len(clusters) < 2:
        raise InvalidValueError(
            "labels: a silhouette needs two or more clusters, and all the rows but noise and missing ones "
            "are in one; cluster them more finely, or give the noise a label other than -1"
        )
    values = silhouettes(samples.rows, codes, metric)
    if len(lost := np.flatnonzero(np.isnan(values) & counted)):
        raise InvalidValueError(
            f"{samples.name}: the distances from row {lost[0]} are too large for float64; scale the rows down"
        )
    return Dense(values, None if counted.all() else counted)


def _codes_of(frame: Adapter, labels: Any) -> np.ndarray:
    """A number for each label, and -1 for noise and nulls."""
    if isinstance(labels, list):
        # Or pandas would round large integers to floats, beside a None.
        labels = np.fromiter(labels, object, len(labels))
    values = row_values(frame, labels, "labels", "kmeans and hdbscan give such labels")[0]
    codes, names = values.array.factorize()
    is_noise = np.append(np.asarray(names, object) == -1, True)
    return np.where(is_noise[codes], -1, codes).astype(np.int64, copy=False)
