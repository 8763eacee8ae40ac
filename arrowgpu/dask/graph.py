"""Task graphs of our own shape, as expressions that Dask can optimise around."""

import sys
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import Any, TypeAlias

from arrowgpu.dask import patches
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import warn

Key: TypeAlias = Hashable
Ref: TypeAlias = Any
"""Dask's `TaskRef`, which stands for the result of a task."""
Refs: TypeAlias = Sequence[Ref]

_COMBINED_TOGETHER = 16


class TaskGraph:
    """The tasks of one expression. A stage is a word, by which the dashboard groups them."""

    def __init__(self, name: str, token: str) -> None:
        self._name, self._token, self._partitions = name, token, count()
        self._dask = patches.load_expressions()
        self.tasks: dict[Key, Any] = {}

    def task(self, stage: str, function: Callable[..., Any], *inputs: Any) -> Ref:
        """A task on constants and on the results of others."""
        key = self._next_key(stage)
        self.tasks[key] = self._dask.Task(key, function, *inputs)
        return self._dask.TaskRef(key)

    def constant(self, value: Any) -> Ref:
        key = self._next_key("constant")
        self.tasks[key] = self._dask.DataNode(key, value)
        return self._dask.TaskRef(key)

    def combined(self, combine: Callable[..., Any], parts: Refs) -> Refs:
        """Few enough parts for one task, by a tree of `combine(*neighbouring parts)` of a fixed shape."""
        while len(parts) > _COMBINED_TOGETHER:
            starts = range(0, len(parts), _COMBINED_TOGETHER)
            parts = [self.task("combine", combine, *parts[at : at + _COMBINED_TOGETHER]) for at in starts]
        return parts

    def result(self, function: Callable[..., Any], *inputs: Any) -> None:
        """The task of the next partition."""
        key = self._next_partition()
        self.tasks[key] = self._dask.Task(key, function, *inputs)

    def constant_result(self, value: Any) -> None:
        key = self._next_partition()
        self.tasks[key] = self._dask.DataNode(key, value)

    def _next_partition(self) -> Key:
        return self._name, next(self._partitions)

    def _next_key(self, stage: str) -> Key:
        return f"gpuvec-{stage}-{self._token}", len(self.tasks)


def planned(label: str, plan: TaskFunction, meta: Any, *inputs: Any, like_first: bool = False) -> Any:
    """A lazy frame or series of the tasks that `plan(graph, *partitions of each input)` adds."""
    expressions = patches.load_expressions()
    _keep_shards()
    return expressions.planned(TaskGraph, label, plan, meta, inputs, like_first)


def aligned(label: str, plan: TaskFunction, meta: Any, data: Any) -> Any:
    """As `planned`, for a result that Dask is to pair with `data` partition by partition, as a mask is."""
    expressions, kind = patches.load_expressions(), patches.load_expressions("alignment").Aligned
    _keep_shards()
    return expressions.planned(TaskGraph, label, plan, meta, [data], True, kind)


def computed(label: str, plan: TaskFunction, *inputs: Any) -> Any:
    """The one result of `plan`, whatever its type."""
    return planned(label, plan, 0, *inputs).compute()


def one_partition(frame: Any) -> Any:
    """A local frame that nobody else will change. `from_pandas` would copy, sort, hash and convert it."""
    return planned("frame", TaskFunction(_constant, value=frame), frame.iloc[:0].copy())


def is_persisted(data: Any) -> bool:
    return patches.load_expressions().is_persisted(data)


def holding(data: Any, names: Sequence[Hashable]) -> Any:
    """A frame or series that has at least these of `data`'s columns, at the least cost.

    Selecting columns spares reading the others. But from persisted partitions it would make new ones, which
    on pandas 2 are copies without the caches.
    """
    if is_persisted(data):
        return patches.load_expressions().unprojected(data)
    return data if data.ndim == 1 else data[[name for name in data.columns if name in names]]


def _constant(graph: TaskGraph, *, value: Any) -> None:
    graph.constant_result(value)


def _keep_shards() -> None:
    # There can be no client before `distributed` is imported, and it need not be installed.
    if "distributed" not in sys.modules:
        return
    try:
        from arrowgpu.dask.patches.scheduler import keep_shards
    except ImportError as error:
        # The answers are the same without it.
        warn(f"this Dask may copy partitions between workers, which is slower ({error})", RuntimeWarning)
    else:
        keep_shards()
