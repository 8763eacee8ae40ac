"""A Dask frame or series as the layers beneath see it: shards to fit a model to, or to apply one to."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from arrowgpu.dask import metadata
from arrowgpu.dask.graph import Refs, TaskGraph, computed, holding, is_persisted, planned
from arrowgpu.dask.joining import join_local
from arrowgpu.dask.partitions import dtypes_of, position_of, typed_rows
from arrowgpu.dask.rowwise import check_beside, mapped
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import InvalidTypeError, InvalidValueError, collecting_warnings
from arrowgpu.estimators.inputs import read_samples, samples_in, warn_of_other_columns
from arrowgpu.extensions.sparse_array import SparseVectorDtype
from arrowgpu.extensions.vector_array import VectorDtype
from arrowgpu.frames.adapter import as_array
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.frames.results import series_like
from arrowgpu.vectors.dense import Dense


class DaskColumn:
    """See `Partitioned`."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def shards(self, *beside: Any) -> "HeldShards":
        return HeldShards(self._data, beside)

    def map(self, function: Callable[[Any], Any], quiet: bool = False) -> Any:
        return mapped("model", _applied, metadata.vector_series(self._data, None), function, quiet)

    def joined_to(self, left: Any, k: Any, **options: Any) -> Any:
        return join_local(left, self._data, k, **options)


class _Held(NamedTuple):
    vectors: pd.Series | None
    """None where the persisted partition serves as it is."""
    beside: tuple[Any, ...]


class HeldShards:
    """See `Shards`. The partitions are read once, and the workers keep them for as long as this lives."""

    def __init__(self, data: Any, beside: tuple[Any, ...]) -> None:
        for other in beside:
            if not is_partitioned(other):
                raise InvalidTypeError(
                    f"beside a Dask column, y and sample_weight must be Dask series, and found "
                    f"{type(other).__name__}; make them columns of the same Dask frame"
                )
            check_beside(data, other, "y or sample_weight")
        meta, on = adapt(data._meta), metadata.vector_name(data, None)
        at, dtype = position_of(meta, on), metadata.dtype_of(data, on)
        warn_of_other_columns(meta, at)
        self.name, self.is_sparse = meta.describe(at), isinstance(dtype, SparseVectorDtype)
        self.width = samples_in(adapt(metadata.sample_of(data, [on])), at).rows.width
        source, stated = holding(data, [on]), dtypes_of(meta)[at]
        as_it_is = is_persisted(data) and isinstance(stated, VectorDtype)
        hold = TaskFunction(_kept, on=on, dtype=None if as_it_is else dtype)
        held = planned(
            "hold", TaskFunction(_plan_holding, hold=hold), source._meta, source, *beside, like_first=True
        )
        self._source, self._lazy, self._on, self._dtype = source if as_it_is else None, held, on, dtype

    @cached_property
    def sizes(self) -> list[int]:
        return self._pass(_size, (), list, None)

    def map(
        self, function: Callable[..., Any], *arguments: Any, shorten: Callable[[list[Any]], list[Any]] = list
    ) -> list[Any]:
        return self._pass(function, arguments, shorten, np.cumsum([0, *self.sizes[:-1]]).tolist())

    @cached_property
    def _held(self) -> Any:
        """Not until the first pass, so that an estimator can refuse its parameters before any work."""
        return self._lazy.persist()

    def _pass(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], shorten: Any, starts: list[int] | None
    ) -> list[Any]:
        plan = TaskFunction(
            _plan_pass,
            visit=TaskFunction(_visited, on=self._on, dtype=self._dtype, function=function),
            combine=TaskFunction(_shortened, shorten=shorten),
            arguments=arguments,
            starts=starts or [0] * self._held.npartitions,
        )
        return computed("pass", plan, self._held if self._source is None else self._source, self._held)


def _plan_holding(graph: TaskGraph, *columns: Refs, hold: TaskFunction) -> None:
    if len(counts := set(map(len, columns))) > 1:
        raise InvalidValueError(
            f"Dask reads the vectors and y or sample_weight in different numbers of partitions, "
            f"{sorted(counts)}; persist their frame first"
        )
    for partitions in zip(*columns, strict=True):
        graph.result(hold, *partitions)


def _kept(partition: Any, *beside: Any, on: Hashable, dtype: Any) -> _Held:
    if dtype is None:
        return _Held(None, beside)
    frame = adapt(partition)
    # As samples, borrowed rows keep their copies from one pass to the next.
    rows = read_samples(typed_rows(frame, position_of(frame, on), dtype)).rows
    return _Held(pd.Series(as_array(rows), copy=False), beside)


def _plan_pass(
    graph: TaskGraph,
    shards: Refs,
    held: Refs,
    *,
    visit: TaskFunction,
    combine: TaskFunction,
    arguments: tuple[Any, ...],
    starts: list[int],
) -> None:
    # One task's result goes to each worker once, where a constant would go with every task.
    sent = graph.constant(arguments)
    results = [graph.task("scan", visit, *each, sent) for each in zip(shards, held, starts, strict=True)]
    graph.result(combine, *graph.combined(combine, results))


def _visited(
    shard: Any,
    held: _Held,
    start: int,
    arguments: tuple[Any, ...],
    *,
    on: Hashable,
    dtype: Any,
    function: Callable[..., Any],
) -> list[Any]:
    frame = adapt(shard if held.vectors is None else held.vectors)
    rows = typed_rows(frame, position_of(frame, on), dtype)
    return [function(rows, start, *held.beside, *arguments)]


def _shortened(*lists: list[Any], shorten: Callable[[list[Any]], list[Any]]) -> list[Any]:
    return shorten([result for results in lists for result in results])


def _size(rows: Any, *_: Any) -> int:
    return len(rows)


def _applied(partition: Any, function: Callable[[Any], Any], quiet: bool) -> Any:
    series = adapt(partition)
    samples = samples_in(series, 0)
    samples.name = f"{samples.name} in one partition"
    with collecting_warnings() if quiet else nullcontext():
        values = function(samples)
    live = samples.live
    return series_like(series, Dense(values, None if live is None else live.copy()), partition.name)
