"""Task graphs of our own shape, as expressions that Dask can optimise around."""

import sys
from collections.abc import Callable, Hashable, Sequence
from importlib import import_module
from itertools import count
from typing import Any, TypeAlias

from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Expr, Projection
from dask.dataframe.dask_expr.io import FromGraph
from dask.task_spec import DataNode, Task, TaskRef

from arrowgpu.dask.task_function import TaskFunction

Key: TypeAlias = Hashable
Refs: TypeAlias = Sequence[TaskRef]

_COMBINED_TOGETHER = 16


class Graph:
    """The tasks of one expression. A stage is a word, by which the dashboard groups them."""

    def __init__(self, name: str, token: str) -> None:
        self._name, self._token, self._partitions = name, token, count()
        self.tasks: dict[Key, Any] = {}

    def task(self, stage: str, function: Callable[..., Any], *inputs: Any) -> TaskRef:
        """A task on constants and on the results of others."""
        key = self._next_key(stage)
        self.tasks[key] = Task(key, function, *inputs)
        return TaskRef(key)

    def constant(self, value: Any) -> TaskRef:
        key = self._next_key("constant")
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def combined(self, combine: Callable[..., Any], parts: Refs) -> Refs:
        """Few enough parts for one task, by a tree of `combine(*neighbouring parts)` of a fixed shape."""
        while len(parts) > _COMBINED_TOGETHER:
            starts = range(0, len(parts), _COMBINED_TOGETHER)
            parts = [self.task("combine", combine, *parts[at : at + _COMBINED_TOGETHER]) for at in starts]
        return parts

    def result(self, function: Callable[..., Any], *inputs: Any) -> None:
        """The task of the next partition."""
        key = self._next_partition()
        self.tasks[key] = Task(key, function, *inputs)

    def constant_result(self, value: Any) -> None:
        key = self._next_partition()
        self.tasks[key] = DataNode(key, value)

    def _next_partition(self) -> Key:
        return self._name, next(self._partitions)

    def _next_key(self, stage: str) -> Key:
        return f"gpuvec-{stage}-{self._token}", len(self.tasks)


class Planned(Expr):
    """The tasks that `plan(graph, *partitions of each input)` adds.

    It is called last, because the optimiser may change how many partitions an input has. `like_first` gives
    the result the first input's divisions, and otherwise it has one partition.
    """

    _parameters = ["plan", "meta", "like_first", "label"]  # noqa: RUF012

    @property
    def _name(self) -> str:
        return f"gpuvec-{self.operand('label')}-{self.deterministic_token}"

    @property
    def _meta(self) -> Any:
        return self.operand("meta")

    @property
    def _projection_columns(self) -> list[Hashable]:
        # The optimiser asks which of an input's columns are read.
        return [name for source in self.dependencies() for name in source.columns]

    def _divisions(self) -> tuple[Any, ...]:
        return self.dependencies()[0].divisions if self.operand("like_first") else (None, None)

    def _operands_for_repr(self) -> list[str]:
        return [repr(self.operand("plan")), *map(repr, self.dependencies())]

    def _layer(self) -> dict[Key, Any]:
        graph = Graph(self._name, self.deterministic_token)
        self.operand("plan")(graph, *map(_partitions_of, self.dependencies()))
        return graph.tasks


def planned(label: str, plan: TaskFunction, meta: Any, *inputs: Any, like_first: bool = False) -> Any:
    _keep_shards()
    return new_collection(Planned(plan, meta, like_first, label, *(data.expr for data in inputs)))


def computed(label: str, plan: TaskFunction, *inputs: Any) -> Any:
    """The one result of `plan`, whatever its type."""
    return planned(label, plan, 0, *inputs).compute()


def one_partition(frame: Any) -> Any:
    """A local frame that nobody else will change. `from_pandas` would copy, sort, hash and convert it."""
    return planned("frame", TaskFunction(_constant, value=frame), frame.iloc[:0].copy())


def is_persisted(data: Any) -> bool:
    return isinstance(_unprojected(data.expr), FromGraph)


def holding(data: Any, names: Sequence[Hashable]) -> Any:
    """A frame or series that has at least these of `data`'s columns, at the least cost.

    Selecting columns spares reading the others. But from persisted partitions it would make new ones, which
    on pandas 2 are copies without the caches.
    """
    if is_persisted(data):
        return new_collection(_unprojected(data.expr))
    return data if data.ndim == 1 else data[[name for name in data.columns if name in names]]


def _constant(graph: Graph, *, value: Any) -> None:
    graph.constant_result(value)


def _unprojected(expr: Expr) -> Expr:
    while isinstance(expr, Projection) and expr.frame.ndim == 2:
        expr = expr.frame
    return expr


def _partitions_of(expr: Expr) -> Refs:
    # A persisted partition is otherwise reached through one more task, which a worker could steal.
    keys = expr.operand("keys") if isinstance(expr, FromGraph) else expr.__dask_keys__()
    return [TaskRef(key) for key in keys]


def _keep_shards() -> None:
    # There can be no client before `distributed` is imported, and it need not be installed.
    if "distributed" in sys.modules:
        import_module("arrowgpu.dask.patches.scheduler").keep_shards()
