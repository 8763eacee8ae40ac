"""Our task graphs as expressions, which Dask can optimise around. Its expression classes are private."""

from collections.abc import Hashable
from typing import Any

from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Expr, Projection
from dask.dataframe.dask_expr.io import FromGraph
from dask.task_spec import DataNode, Task, TaskRef

__all__ = ["DataNode", "Task", "TaskRef", "is_persisted", "planned", "unprojected"]

# Under other names, Dask would pass over what `Planned` defines.
for _overridden in ("_parameters", "_name", "_meta", "_divisions", "_layer", "deterministic_token"):
    getattr(Expr, _overridden)


class Planned(Expr):
    """The tasks that `plan(graph, *partitions of each input)` adds.

    It is called last, because the optimiser may change how many partitions an input has. `like_first` gives
    the result the first input's divisions, and otherwise it has one partition.
    """

    _parameters = ["plan", "meta", "like_first", "label", "graph_class"]  # noqa: RUF012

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

    def _layer(self) -> dict[Hashable, Any]:
        graph = self.operand("graph_class")(self._name, self.deterministic_token)
        self.operand("plan")(graph, *map(_partitions_of, self.dependencies()))
        return graph.tasks


def planned(
    graph_class: type, label: str, plan: Any, meta: Any, inputs: Any, like_first: bool, kind: type = Planned
) -> Any:
    sources = (data.expr for data in inputs)
    return new_collection(kind(plan, meta, like_first, label, graph_class, *sources))


def is_persisted(data: Any) -> bool:
    return isinstance(_unprojected(data.expr), FromGraph)


def unprojected(data: Any) -> Any:
    """The frame that `data`'s columns were selected from."""
    return new_collection(_unprojected(data.expr))


def _unprojected(expr: Expr) -> Expr:
    while isinstance(expr, Projection) and expr.frame.ndim == 2:
        expr = expr.frame
    return expr


def _partitions_of(expr: Expr) -> list[TaskRef]:
    # A persisted partition is otherwise reached through one more task, which a worker could steal.
    keys = expr.operand("keys") if isinstance(expr, FromGraph) else expr.__dask_keys__()
    return [TaskRef(key) for key in keys]
