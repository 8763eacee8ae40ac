"""`X`, `y` and weights as the shards that linear models are fitted to, whether `X` is here or under Dask."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arrowgpu.errors import InvalidValueError, about
from arrowgpu.estimators.inputs import read_numbers, read_weights
from arrowgpu.estimators.samples import warn_left_out
from arrowgpu.frames.adapter import Vectors
from arrowgpu.frames.partitioned import Partitioned
from arrowgpu.linalg.source import Shard
from arrowgpu.metrics import Metric
from arrowgpu.search.missing import unusable_rows
from arrowgpu.vectors.arrays import Array, namespace, on_device_of, to_host
from arrowgpu.vectors.sparse import Sparse

T = TypeVar("T")


def shard_of(rows: Vectors, y: Any, weights: np.ndarray | None, start: int = 0) -> tuple[Shard, bool]:
    """The rows with their targets, and whether `y` had one axis. Only a missing row may lack its target."""
    with about("y"):
        targets = read_numbers(y)
        if targets.ndim not in (1, 2) or len(targets) != len(rows) or 0 in targets.shape[1:]:
            raise InvalidValueError(
                f"expected a number, or a line of them, for each of {len(rows):,} rows and found shape "
                f"{targets.shape}"
            )
        with on_device_of(targets):
            lines = namespace(targets).ascontiguousarray(
                targets[:, None] if targets.ndim == 1 else targets, np.float64
            )
            _require_finite(rows, lines, start)
    return Shard(rows, lines, weights), targets.ndim == 1


def _require_finite(rows: Vectors, targets: Array, start: int) -> None:
    finite = namespace(targets).isfinite(targets)
    if finite.all():
        return
    faulty = ~to_host(finite).all(axis=1) & (True if rows.valid is None else rows.valid)
    faulty[unusable_rows(rows, Metric.EUCLIDEAN)] = False
    if faulty.any():
        raise InvalidValueError(
            f"expected finite numbers, and {int(faulty.sum()):,} row(s) hold NaN, inf or null; the first is "
            f"row {start + int(faulty.argmax())}. Drop those rows, or fill them in"
        )


class _Form(NamedTuple):
    width: int
    is_sparse: bool
    has_one_target_axis: bool
    has_values: bool


class SpreadSource:
    """The `Source` of a Dask column. It also stands in for the `Samples` that no process holds."""

    device, name, feature_names = "cpu", "X", None

    def __init__(self, spread: Partitioned, y: Any = None, weights: Any = None) -> None:
        self._given = y is not None, weights is not None
        self._shards = spread.shards(*(beside for beside in (y, weights) if beside is not None))
        self.count, self._warned = sum(self._shards.sizes), False
        forms = self._shards.map(_form_of, self._given)
        # A plain partition with no value does not say how wide its rows are.
        telling = [form for form in forms if form.has_values] or forms[:1]
        if len(widths := sorted({form.width for form in telling})) > 1:
            raise InvalidValueError(f"X: expected rows of one width and found partitions of {widths}")
        self.width, self.is_sparse, self.has_one_target_axis, _ = telling[0]

    def __len__(self) -> int:
        return self.count

    def map(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        return self._shards.map(_on_shard, (self._given, self.width, function, arguments))

    def report(self, unusable: np.ndarray, metric: Metric = Metric.EUCLIDEAN) -> None:
        if not self._warned:
            warn_left_out(self.name, unusable, metric)
        self._warned = True


def _read(rows: Vectors, start: int, beside: list[Any], given: tuple[bool, bool]) -> tuple[Shard, bool]:
    weights = read_weights(beside[-1], len(rows), is_part=True) if given[1] else None
    return shard_of(rows, beside[0], weights, start) if given[0] else (Shard(rows, None, weights), True)


def _has_values(rows: Vectors) -> bool:
    return bool(len(rows) if rows.valid is None else rows.valid.any())


def _form_of(rows: Vectors, start: int, *rest: Any) -> _Form:
    *beside, given = rest
    has_one_axis = _read(rows, start, beside, given)[1]
    return _Form(rows.width, isinstance(rows, Sparse), has_one_axis, _has_values(rows))


def _on_shard(rows: Vectors, start: int, *rest: Any) -> Any:
    *beside, (given, width, function, arguments) = rest
    if not _has_values(rows):
        rows = Sparse.nulls(len(rows), width, np.dtype(np.float32))
    return function(_read(rows, start, beside, given)[0], *arguments)
