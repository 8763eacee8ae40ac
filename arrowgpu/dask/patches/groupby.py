"""Dask's own `groupby` on vector columns.

Dask finishes a mean by dividing a column of sums by a column of counts, and to a vector column a 1-D operand
is one cell. With as many groups as a row has values, that would be wrong without an error. Dask has no hook
for it, so these functions stand in for its own, and pass on every frame that has no vector column.
"""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe import groupby as steps
from dask.dataframe.dask_expr._groupby import GroupBy

from arrowgpu.errors import InvalidTypeError
from arrowgpu.extensions.vector_array import VectorDtype
from arrowgpu.frames.adapter import as_array
from arrowgpu.frames.pandas.private import grouped_columns
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.vectors.dense import Dense

_dasks_mean, _dasks_squares = steps._finalize_mean, steps._compute_sum_of_squares


def register() -> None:
    # Whatever can fail comes first, so that Dask is patched wholly or not at all.
    for theirs, ours in ((_dasks_mean, _finalize_mean), (_dasks_squares, _compute_sum_of_squares)):
        if list(signature(theirs).parameters)[1:] != list(signature(ours).parameters)[1:]:
            raise TypeError(f"{ours.__name__} takes other arguments")
    methods = {name: _by_aggregate(name, getattr(GroupBy, name)) for name in ("mean", "var", "std")}
    methods["cumsum"] = _refusing_cumsum(GroupBy.cumsum)
    steps._finalize_mean, steps._compute_sum_of_squares = _finalize_mean, _compute_sum_of_squares
    for name, method in methods.items():
        setattr(GroupBy, name, method)


def _by_aggregate(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """These methods leave out the columns that are not numbers, and `aggregate` does not."""

    @wraps(method)
    def reduce(self: Any, *arguments: Any, **options: Any) -> Any:
        numeric_only = options.get("numeric_only", name == "mean" and any(arguments[:1]))
        if numeric_only or not _has_vectors(getattr(self, "_meta", None)):
            return method(self, *arguments, **options)
        tuning = {
            key: options[key] for key in options.keys() & {"split_every", "split_out", "shuffle_method"}
        }
        return self.aggregate(name, **tuning)

    return reduce


def _refusing_cumsum(method: Callable[..., Any]) -> Callable[..., Any]:
    """Dask starts a group's total at the number 0, which is no vector."""

    @wraps(method)
    def cumsum(self: Any, *arguments: Any, **options: Any) -> Any:
        if not options.get("numeric_only") and _has_vectors(getattr(self, "_meta", None)):
            raise InvalidTypeError(
                "Dask's groupby cannot take the cumsum of a vector column; bring each group into one "
                "partition with shuffle(by), and sort it and call pandas' groupby cumsum in map_partitions"
            )
        return method(self, *arguments, **options)

    return cumsum


def _has_vectors(grouped: Any) -> bool:
    data = grouped_columns(grouped)
    if not isinstance(data, pd.Series | pd.DataFrame):
        return False
    return any(isinstance(dtype, VectorDtype) for dtype in (data.dtypes if data.ndim == 2 else [data.dtype]))


def _finalize_mean(frame: Any, sum_column: str, count_column: str) -> Any:
    sums = frame[sum_column]
    if not isinstance(sums.dtype, VectorDtype):
        return _dasks_mean(frame, sum_column, count_column)
    rows, counts = sums.array._vectors, frame[count_column].to_numpy(np.float64)
    dtype = np.dtype(np.float64) if rows.dtype.kind in "iu" else rows.dtype
    divisors = Dense(np.maximum(counts, 1), counts > 0)
    means = evaluate(("divide", 0, 1), [rows, divisors], len(rows), dtype=dtype)
    return pd.Series(as_array(means), index=sums.index, copy=False)


def _compute_sum_of_squares(grouped: Any, column: Any) -> Any:
    data = grouped.obj
    if isinstance((data[column] if column is not None and data.ndim == 2 else data).dtype, VectorDtype):
        raise InvalidTypeError(
            "Dask's groupby takes a variance from sums of squares, which lose it for vectors far from the "
            "origin; use .gpuvec.aggregate(by, 'var') or 'std'"
        )
    return _dasks_squares(grouped, column)
