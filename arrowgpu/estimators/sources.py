"""`X`, `y` and weights as the shards that models are fitted to, whether `X` is here or under Dask."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.estimators.inputs import read_numbers, read_weights
from arrowgpu.estimators.samples import warn_left_out
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.partitioned import Partitioned
from arrowgpu.linalg.moments import Moments, merged
from arrowgpu.linalg.source import Shard
from arrowgpu.metrics import Metric
from arrowgpu.search.missing import unusable_rows
from arrowgpu.vectors.arrays import Array, namespace, on_device_of, to_host
from arrowgpu.vectors.kinds import Vectors

T = TypeVar("T")


def shard_of(rows: Vectors, y: Any, weights: np.ndarray | None, start: int = 0) -> tuple[Shard, bool]:
    """The rows with their targets, and whether `y` had one axis. Only a missing row may lack its target."""
    with about("y"):
        targets = read_numbers(y)
        if targets.ndim not in (1, 2) or len(targets) != len(rows) or 0 in targets.shape[1:]:
            raise InvalidValueError(
                f"expected a number, or a vector of them, for each of {len(rows):,} rows and found shape "
                f"{targets.shape}"
            )
        with on_device_of(targets):
            target_rows = namespace(targets).ascontiguousarray(
                targets[:, None] if targets.ndim == 1 else targets, np.float64
            )
            _require_finite(rows, target_rows, start)
    return Shard(rows, target_rows, weights), targets.ndim == 1


def _require_finite(rows: Vectors, targets: Array, start: int) -> None:
    finite = namespace(targets).isfinite(targets)
    if finite.all():
        return
    faulty: Any = ~to_host(finite).all(axis=1) & (True if rows.valid is None else rows.valid)
    faulty[unusable_rows(rows, Metric.EUCLIDEAN)] = False
    if faulty.any():
        raise InvalidValueError(
            f"expected finite numbers, and {int(faulty.sum()):,} row(s) hold NaN, inf or null; the first is "
            f"row {start + int(faulty.argmax())}. Drop those rows, or fill them in"
        )


class SpreadSource:
    """The `Source` of a Dask column. It also stands in for the `Samples` that no process holds.

    Shards send host arrays, which are added up on the workers and solved on this process's GPU if it has one.
    """

    feature_names = None

    def __init__(self, spread: Partitioned, y: Any = None, weights: Any = None) -> None:
        self._given = y is not None, weights is not None
        self._shards = shards = spread.shards(*(beside for beside in (y, weights) if beside is not None))
        self.name, self.width, self.is_sparse = shards.name, shards.width, shards.is_sparse
        self._warned = False
        self.device = "cpu" if availability.why_unusable() else work_device("cpu")

    @cached_property
    def count(self) -> int:
        return sum(self._shards.sizes)

    def __len__(self) -> int:
        return self.count

    @property
    def has_one_target_axis(self) -> bool:
        return all(self._shards.map(_has_one_target_axis))

    def map(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        devices = [argument for argument in arguments if isinstance(argument, str)]
        on_host = ["cpu" if isinstance(argument, str) else _moved(argument, "cpu") for argument in arguments]
        found = self._shards.map(_on_shard, (self._given, function, on_host), shorten=_added_up)
        return [_moved(result, devices[0]) for result in found] if devices else found

    def each(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """What k-means asks of shards: `function(rows, start, weights, *arguments)`."""
        return self._shards.map(_with_weights, (function, arguments), shorten=_added_up)

    def report(self, unusable: np.ndarray, metric: Metric = Metric.EUCLIDEAN) -> None:
        if not self._warned:
            warn_left_out(self.name, unusable, metric)
        self._warned = True


def _has_one_target_axis(rows: Vectors, start: int, y: Any, *weights: Any) -> bool:
    return y.ndim == 1 and not adapt(y).vector_columns()


def _on_shard(rows: Vectors, start: int, *rest: Any) -> Any:
    *beside, ((has_targets, has_weights), function, arguments) = rest
    weights = _weights(beside[-1], rows) if has_weights else None
    shard = shard_of(rows, beside[0], weights, start)[0] if has_targets else Shard(rows, None, weights)
    return function(shard, *arguments)


def _with_weights(rows: Vectors, start: int, *rest: Any) -> Any:
    *beside, (function, arguments) = rest
    return function(rows, start, _weights(beside[0], rows) if beside else None, *arguments)


def _weights(partition: Any, rows: Vectors) -> np.ndarray | None:
    return read_weights(partition, len(rows), is_part=True)


def _added_up(results: list[Any]) -> list[Any]:
    """Every pass that gives arrays wants their sum, so the client need not receive one for each shard."""
    if isinstance(results[0], Moments):
        return [merged(results)]
    return [reduce(np.add, results)] if isinstance(results[0], np.ndarray) else results


def _moved(value: Any, device: str) -> Any:
    if isinstance(value, Moments):
        return value._replace(products=move_array(value.products, device))
    return move_array(value, device) if hasattr(value, "dtype") else value
