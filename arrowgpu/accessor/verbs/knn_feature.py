"""`knn_feature`: from a frame's target and groups to folds, and from the neighbours back to a series."""

from typing import Any

import numpy as np
from pandas.api.types import infer_dtype

from arrowgpu.accessor.arguments.keys import factorized, key_codes, key_columns
from arrowgpu.accessor.verbs.compared_rows import own_rows, rows_and_queries, second_frame
from arrowgpu.backends.placement import move
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.assembly import looked_up
from arrowgpu.frames.columns import column_named, vector_column
from arrowgpu.frames.results import series_like
from arrowgpu.matching import neighbour_targets
from arrowgpu.matching.folds import Fold, folds_of
from arrowgpu.metrics import as_metric
from arrowgpu.search.arguments import checked_k
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


def knn_feature(
    frame: Adapter,
    target: Any,
    k: Any,
    *,
    on: Any,
    cv: Any,
    groups: Any,
    reference: Any,
    weights: Any,
    metric: Any,
) -> Any:
    at, metric, k = vector_column(frame, on), as_metric(metric), checked_k(k)
    neighbour_targets.check_weights(weights, metric)
    name = frame.describe(at)
    if reference is None:
        source, target_at = frame, column_named(frame, target, "target")
        targets, known = _targets(source, target_at)
        folds = folds_of(cv, targets, known, _group_codes(frame, groups, at))
        rows = queries = own_rows(frame, at)
    else:
        if groups is not None:
            raise InvalidValueError(
                "groups= shapes the folds, and with reference= there are none; leave one of them out, "
                "and keep this frame's groups out of the reference"
            )
        source = second_frame(reference, "reference")
        with about("the reference"):
            target_at = column_named(source, target, "target")
            targets, known = _targets(source, target_at)
            own_name = frame.names()[at]
            source_at = vector_column(source, own_name if own_name in source.names() else on)
        asking, name = (frame, at, name), f"{source.describe(source_at)} of the reference"
        rows, queries = rows_and_queries((source, source_at, name), asking)
        folds = [Fold(known, np.arange(len(frame)))]

    with about(name):
        found = neighbour_targets.neighbours_by_fold(rows, queries, folds, k, metric, name)
    result_name = f"knn_{source.names()[target_at]}"
    if targets.dtype.kind != "f":
        return looked_up(
            frame, source, target_at, neighbour_targets.vote(found, targets, weights), result_name
        )
    means = neighbour_targets.mean(found, targets, weights)
    has_mean = _without_nan(means)
    if means.ndim > 1:
        means[~has_mean] = 0
    result = Dense(means, None if has_mean.all() else has_mean)
    return series_like(frame, move(result, queries.device) if result.cell_shape else result, result_name)


def _group_codes(frame: Adapter, groups: Any, vectors_at: int) -> np.ndarray | None:
    if groups is None:
        return None
    # In the order of the keys, so that a splitter makes the folds that it would make of the keys themselves.
    return key_codes([frame], [key_columns(frame, groups, "groups", vectors_at)], "groups", ordered=True)[0]


def _targets(frame: Adapter, at: int) -> tuple[np.ndarray, np.ndarray]:
    """float64 values to average or int64 classes to vote on, and where they are neither null nor NaN."""
    if at in frame.vector_columns():
        return _vector_targets(frame, at)
    numbers = frame.numbers(at)
    if numbers is not None:
        values = np.ma.filled(to_host(numbers).astype(np.float64), np.nan)
        return values, ~np.isnan(values)
    codes, distinct = factorized(frame, at, "target")
    may_be_numbers = frame.type_name(at).lower().startswith(("object", "decimal"))
    if may_be_numbers and infer_dtype(distinct.tolist()) in _NUMBERS:
        return np.array([*distinct.tolist(), np.nan], np.float64)[codes], codes >= 0
    return codes, codes >= 0


def _vector_targets(frame: Adapter, at: int) -> tuple[np.ndarray, np.ndarray]:
    with about("target"):
        rows = frame.read(at)
    if not isinstance(rows, Dense) or rows.dtype.kind == "c":
        raise InvalidTypeError(
            f"target: expected dense vectors of real numbers in {frame.describe(at)}, and found "
            f"{frame.type_name(at)}; convert it with to_dense(), or real() in eval"
        )
    values = to_host(rows.values).astype(np.float64)
    return values, _without_nan(values) if rows.valid is None else _without_nan(values) & rows.valid


def _without_nan(values: np.ndarray) -> np.ndarray:
    return ~np.isnan(values).any(axis=tuple(range(1, values.ndim)))
