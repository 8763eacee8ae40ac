"""k-means' passes over rows that lie elsewhere."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from arrowgpu.backends.fixed_point import Grid, Sizes
from arrowgpu.backends.kmeans import Lottery
from arrowgpu.backends.placement import move, move_array
from arrowgpu.backends.selection import backend_for
from arrowgpu.cluster.kmeans_rows import ClusteredColumn, Draw, Survey, winners
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse


class Sharded:
    """Rows that lie elsewhere, in shards that keep nothing between passes.

    `each(function, *arguments)` gives the list of every shard's `function(rows, start, *arguments)`, or with
    weights `function(rows, start, weights, *arguments)`. Only host arrays travel, and the answers are
    put together on `device`.
    """

    def __init__(
        self, each: Callable[..., Sequence[Any]], metric: Metric, clusters: int, device: str = "cpu"
    ) -> None:
        self.backend, self.metric = backend_for(device), metric
        self._each, self._clusters = each, clusters

    def survey(self) -> Survey:
        found = self._ask("survey")
        sizes = reduce(Sizes.joined, (survey.sizes for survey in found))
        return Survey(sizes, np.concatenate([survey.unusable for survey in found]))

    def sums(self, centres: Array, grid: Grid) -> Array:
        return move_array(reduce(np.add, self._ask("sums", centres, grid)), self.backend.device)

    def cost(self, centres: Array) -> Fraction:
        return sum(self._ask("cost", centres), Fraction())

    def draw(self, centres: Array | None, lottery: Lottery) -> Draw:
        found = self._ask("draw", centres, lottery)
        keys, positions, weights = (np.concatenate([draw[field] for draw in found]) for field in range(3))
        parts = [draw.rows for draw in found if len(draw.rows)] or [found[0].rows]
        won = winners(keys, lottery.size)
        rows = _moved(type(parts[0]).concat(parts).take(won), self.backend.device)
        return Draw(keys[won], positions[won], weights[won], rows)

    def _ask(self, method: str, *arguments: Any) -> Sequence[Any]:
        on_host = [_moved(argument, "cpu") for argument in arguments]
        return self._each(_ask_shard, (self.metric, self._clusters, method, on_host))


def _ask_shard(rows: Dense | Sparse, start: int, *weights_then_request: Any) -> Any:
    *weights, (metric, clusters, method, arguments) = weights_then_request
    column = ClusteredColumn(rows, metric, clusters, weights[0] if weights else None, start)
    answer = getattr(column, method)(*(_moved(argument, column.backend.device) for argument in arguments))
    return _moved(answer, "cpu")


def _moved(value: Any, device: str) -> Any:
    if isinstance(value, Grid):
        return value._replace(factors=move_array(value.factors, device))
    if isinstance(value, Draw):
        return value._replace(rows=_moved(value.rows, device))
    if isinstance(value, Dense | Sparse):
        return move(value, device)  # type: ignore[type-var]
    return move_array(value, device) if hasattr(value, "dtype") else value
