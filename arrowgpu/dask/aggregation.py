"""`aggregate`: each partition reduces its own groups, and only a few rows for each group move."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask import is_dask_collection
from pandas.api.types import is_hashable, is_list_like

from arrowgpu.accessor import gpuvec
from arrowgpu.accessor.verbs.aggregate import groups_of, read_weights
from arrowgpu.dask import metadata
from arrowgpu.dask.graph import Refs, TaskGraph, holding, planned
from arrowgpu.dask.partitions import typed_rows
from arrowgpu.dask.patches import load_concat
from arrowgpu.dask.rowwise import check_beside
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import InvalidTypeError
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.assembly import rows_at
from arrowgpu.frames.columns import column_named, selected_columns
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.frames.results import with_column
from arrowgpu.ops import rowwise
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.grouped import reduce_down, result_type
from arrowgpu.ops.parsing import parse
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


class _Aggregation(NamedTuple):
    on: Hashable
    by: list[Hashable]
    how: str
    dropna: bool
    dtype: Any
    weights: Hashable | None


class _PartialResult(NamedTuple):
    """A row for each group. `values` are its means, or for "sum", "min" and "max" its results so far.

    With weights, `values` are always sums, and `counts` those of the weights.
    """

    keys: Any
    counts: np.ndarray
    values: Any
    variances: Any


def aggregate(data: Any, by: Any, how: Any, on: Any, dropna: bool, weights: Any = None) -> Any:
    load_concat()
    name = metadata.vector_name(data, on)
    data, weights = _with_weights(data, weights)
    meta = adapt(data._meta)
    sample = adapt(metadata.sample_of(data, [name]))
    with metadata.rehearsal():
        gpuvec(sample.data).aggregate(by, how, on=name, dropna=dropna, weights=weights)
    keys = [meta.names()[at] for at in selected_columns(meta, by, "by")]
    request = _Aggregation(name, keys, how, dropna, metadata.dtype_of(data, name), weights)
    with metadata.rehearsal():
        result = _finished(_reduced(data._meta, request=request), request=request)
    stages = [TaskFunction(function, request=request) for function in (_reduced, _combined, _finished)]
    return planned(
        "aggregate", TaskFunction(_plan, stages=stages), result, holding(data, [name, *keys, weights])
    )


def _with_weights(data: Any, weights: Any) -> tuple[Any, Hashable | None]:
    """A frame that has the weights as a column, and its name."""
    if is_partitioned(weights) and weights.ndim == 1:
        check_beside(data, weights, "weights")
        name = "_weights"
        while name in data.columns:
            name += "_"
        return data.assign(**{name: weights}), name
    if (
        is_dask_collection(weights)
        or not is_hashable(weights)
        or (is_list_like(weights) and weights not in data.columns)
    ):
        raise InvalidTypeError(
            f"weights: expected a column's name or a Dask series and found {type(weights).__name__}; "
            "make them a column of the frame"
        )
    return data, weights


def _plan(graph: TaskGraph, shards: Refs, *, stages: list[TaskFunction]) -> None:
    reduce, combine, finish = stages
    groups = graph.combined(combine, [graph.task("scan", reduce, shard) for shard in shards])
    graph.result(finish, *groups)


def _reduced(shard: Any, *, request: _Aggregation) -> _PartialResult:
    frame, how = adapt(shard), request.how
    at = column_named(frame, request.on, "on")
    keys, codes = _grouped(frame, request)
    rows = typed_rows(frame, at, request.dtype)
    if request.weights is not None:
        weights = read_weights(frame, request.weights)
        counted = (codes >= 0) & ~np.isnan(weights) & (True if rows.valid is None else rows.valid)
        sums = reduce_down(_widened(rows), "sum", codes, len(keys), weights=weights)
        return _PartialResult(
            keys, np.bincount(codes[counted], weights[counted], len(keys)), as_array(sums), None
        )
    members = codes if rows.valid is None else codes[rows.valid]
    counts = np.bincount(members[members >= 0], minlength=len(keys))
    rows = rows if how in ("min", "max") else _widened(rows)
    is_spread = how in ("var", "std")
    values = reduce_down(rows, "mean" if is_spread else how, codes, len(keys))
    variances = as_array(reduce_down(rows, "var", codes, len(keys), ddof=0)) if is_spread else None
    return _PartialResult(keys, counts, as_array(values), variances)


def _widened(rows: Vectors) -> Vectors:
    """Partial results are rounded only in float64, so that the partitioning hardly shows."""
    wide = np.dtype(np.complex128 if rows.dtype.kind == "c" else np.float64)
    return rows if rows.dtype.kind in "iu" or rows.dtype == wide else rowwise.converted(rows, wide)


def _combined(*parts: _PartialResult, request: _Aggregation) -> _PartialResult:
    filled = [part for part in parts if len(part.keys)] or [parts[0]]
    if len(filled) == 1:
        return filled[0]
    keys, codes = _grouped(adapt(load_concat()([part.keys for part in filled], uniform=True)), request)
    counts = np.concatenate([part.counts for part in filled])
    totals = np.bincount(codes, counts, len(keys))
    values = _joined([part.values for part in filled])
    how = request.how if request.weights is None else "sum"
    if how in ("sum", "min", "max"):
        return _PartialResult(keys, totals, as_array(reduce_down(values, how, codes, len(keys))), None)

    shares = Dense(counts / np.maximum(totals, 1)[codes])

    def mean_of(rows: Vectors) -> Vectors:
        return reduce_down(_computed("x * share", rows, shares), "sum", codes, len(keys), min_count=1)

    means, variances = mean_of(values), None
    if request.how != "mean":
        own = _joined([part.variances for part in filled])
        offsets = _computed("part - whole", values, means.take(codes))
        variances = as_array(mean_of(_computed("own + offset", own, _computed("square(x)", offsets))))
    return _PartialResult(keys, totals, as_array(means), variances)


def _finished(*parts: _PartialResult, request: _Aggregation) -> Any:
    groups = _combined(*parts, request=request)
    rows, counts = groups.values._vectors, groups.counts
    if groups.variances is not None:
        factors = Dense(counts / np.maximum(counts - 1, 1), counts > 1)
        rows = _computed("x * factor", groups.variances._vectors, factors)
        rows = _computed("sqrt(x)", rows) if request.how == "std" else rows
    elif request.weights is not None and request.how == "mean":
        rows = _computed("x / total", rows, Dense(np.where(counts != 0, counts, 1.0), counts != 0))
    dtype = result_type(request.dtype.value_type, request.how, request.weights is not None)
    return with_column(groups.keys, request.on, evaluate(0, [rows], len(rows), dtype=dtype))


def _grouped(frame: Adapter, request: _Aggregation) -> tuple[Any, np.ndarray]:
    """A frame of the distinct keys, sorted, and each row's place in it, or -1."""
    keys = selected_columns(frame, request.by, "by")
    codes, members = groups_of(frame, keys, request.dropna)
    return rows_at(frame, members, keys).reset_index(drop=True), codes


def _joined(columns: list[Any]) -> Vectors:
    return pd.concat([pd.Series(column, copy=False) for column in columns]).array._vectors


def _computed(expression: str, *operands: Vectors) -> Vectors:
    """The operands are the expression's names, in the order in which they appear."""
    return evaluate(parse(expression).tree, operands, len(operands[0]))
