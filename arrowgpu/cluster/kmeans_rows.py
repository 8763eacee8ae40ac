"""The passes that k-means makes over its rows: those of one column, held or streamed, or of many shards.

Each answer is a function of its arguments alone, and the answers of parts join exactly into that of the
whole, so the result does not depend on how the rows are divided.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import reduce
from math import inf
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from arrowgpu.backends.blocks import Blocks, Budget, within_memory
from arrowgpu.backends.centres import Assignment, Lottery
from arrowgpu.backends.fixed_point import Grid, Sizes, no_sizes
from arrowgpu.backends.placement import move, move_array, work_device
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_into, new_rows_on
from arrowgpu.vectors.sparse import Sparse

T = TypeVar("T")

LARGEST_EXPONENT = 333
"""Values and weights stay below 2**333, about 1e100, so that no weighted squared distance overflows."""

# Centres and sums, the old and the new, at twice the clusters during seeding.
_BYTES_PER_CENTRE_VALUE = 64


class Survey(NamedTuple):
    sizes: Sizes
    unusable: np.ndarray
    """The positions of rows that are missing but not null."""


class Draw(NamedTuple):
    """A lottery's winners, by falling key and then by position."""

    keys: np.ndarray
    positions: np.ndarray
    weights: np.ndarray
    rows: Dense | Sparse


class Dataset(Protocol):
    """Centres, grids and the arrays returned are on `backend`'s device. See `Assignment` for the meanings."""

    backend: Backend
    metric: Metric

    def survey(self) -> Survey: ...

    def sums(self, centres: Array, grid: Grid) -> Array:
        """Assign each row and sum each cluster. The array holds until the next call."""

    def cost(self, centres: Array) -> Fraction: ...

    def draw(self, centres: Array | None, lottery: Lottery) -> Draw: ...


class Column:
    """A column that fits the device stays there with its labels, and its sums follow the rows that move.

    `clusters` sizes the memory to set aside, and `start` is the first row's position among all shards.
    """

    def __init__(
        self,
        rows: Dense | Sparse,
        metric: Metric,
        clusters: int,
        weights: np.ndarray | None = None,
        start: int = 0,
    ) -> None:
        if weights is not None and weights.max(initial=0) >= 2.0**LARGEST_EXPONENT:
            raise InvalidValueError(
                f"sample_weight: expected weights below 1e100 and found {weights.max():g}; scale them down"
            )
        self.backend, self.metric = backend_for(work_device(rows.device)), metric
        self._rows, self._weights, self._start = rows, weights, start
        self._reserved = clusters * rows.width * _BYTES_PER_CENTRE_VALUE
        self._budget: Budget | None = None
        self._held: Assignment | None = None
        self._assigned: tuple[Array, Array] = None, None

    def survey(self) -> Survey:
        found = self._of_each(None, lambda start, block, _: (block.sizes, block.missing + start))
        sizes = reduce(Sizes.joined, (sizes for sizes, _ in found), no_sizes(self._rows.width))
        missing = np.concatenate([np.empty(0, np.int64), *(missing for _, missing in found)])
        if self._weights is not None:
            weights = np.delete(self._weights, missing)
            sizes = sizes._replace(
                lightest=weights.min(where=weights > 0, initial=inf), heaviest=weights.max(initial=0)
            )
        valid = self._rows.valid
        return Survey(sizes, self._start + (missing if valid is None else missing[valid[missing]]))

    def sums(self, centres: Array, grid: Grid) -> Array:
        def add_up(blocks: Iterator[tuple[int, Assignment, Array]]) -> Array:
            total = None
            for _, block, _ in blocks:
                sums = block.sums(grid)
                total = sums if total is None else namespace(sums).add(total, sums, out=total)
                del block, sums
            shape = grid.limbs, len(centres), len(grid.factors)
            return namespace(centres).zeros(shape, np.int64) if total is None else total

        return self._pass(centres, add_up)

    def cost(self, centres: Array) -> Fraction:
        return sum(self._of_each(centres, lambda _, block, __: block.cost()), Fraction())

    def labels(self, centres: Array, device: str) -> Array:
        """Each row's nearest centre, or -1 for a missing row, in a new int32 array on `device`."""

        def own(_: int, __: Assignment, labels: Array) -> Array:
            return labels.copy() if device == self.backend.device else move_array(labels, device)

        parts = self._of_each(centres, own) or [move_array(np.empty(0, np.int32), device)]
        with backend_for(device).activate():
            return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts)

    def draw(self, centres: Array | None, lottery: Lottery) -> Draw:
        def enter(blocks: Iterator[tuple[int, Assignment, Array]]) -> tuple[np.ndarray, np.ndarray]:
            keys, at = np.empty(0), np.empty(0, np.int64)
            for start, block, _ in blocks:
                tickets = block.draw(lottery, self._start + start)
                del block
                keys = np.append(keys, (tickets >> 32 << 32).view(np.float64))
                at = np.append(at, start + (~tickets & 0xFFFFFFFF).astype(np.int64))
                won = _winners(keys, at, lottery.size)
                keys, at = keys[won], at[won]
            return keys, at

        keys, at = self._pass(centres, enter)
        weights = np.ones(len(at)) if self._weights is None else self._weights[at]
        return Draw(keys, self._start + at, weights, _moved(self._rows.take(at), self.backend.device))

    def distances(self, centres: Array, dtype: np.dtype, device: str) -> Array:
        """The matrix of each row's distance to each centre, under the metric. Missing rows' mean nothing."""
        out = new_rows_on(device, (len(self._rows), len(centres)), dtype)

        def fill(start: int, block: Assignment, _: None) -> None:
            assert self._budget is not None
            count = block.sizes.rows + len(block.missing)
            step = max(1, self._budget.work_bytes // (16 * len(centres)))
            for first in range(0, count, step):
                found = block.distances(centres, slice(first, min(first + step, count)))
                copy_into(
                    out[start + first :][: len(found)], move_array(found.astype(dtype, copy=False), device)
                )

        self._of_each(None, fill)
        return out

    def _of_each(self, centres: Array | None, ask: Callable[[int, Assignment, Array], T]) -> list[T]:
        return self._pass(centres, lambda blocks: list(map(lambda block: ask(*block), blocks)))  # noqa: C417

    def _pass(self, centres: Array | None, work: Callable[[Iterator[tuple[int, Assignment, Array]]], T]) -> T:
        """`work` must let go of each block before it asks for the next."""

        def attempt(budget: Budget) -> T:
            # What ran out of memory once would do so at every pass.
            if self._budget is None or budget.work_bytes < self._budget.work_bytes:
                self._budget = budget
            try:
                return work(self._blocks(centres, self._budget))
            except BaseException:
                self._held, self._assigned = None, (None, None)
                raise

        return within_memory(self.backend, attempt)

    def _blocks(self, centres: Array | None, budget: Budget) -> Iterator[tuple[int, Assignment, Array]]:
        if self._held is None:
            per_row, per_entry = self.backend.centres.working_bytes(self._rows)
            blocks: Any = Blocks(
                self._rows, budget, per_row, extra_per_entry=per_entry, reserved=self._reserved
            )  # type: ignore[type-var]
            for start, rows in blocks:
                block = self._assignment(start, rows)
                if blocks.whole:
                    self._held = block
                else:
                    yield start, block, None if centres is None else block.assign(centres)
                del block, rows
        if self._held is not None:
            if centres is not None and centres is not self._assigned[0]:
                self._assigned = centres, self._held.assign(centres)
            yield 0, self._held, self._assigned[1]

    def _assignment(self, start: int, rows: Dense | Sparse) -> Assignment:
        weights = None if self._weights is None else self._weights[start : start + len(rows)]
        block = self.backend.centres.assignment(rows, self.metric, weights)
        if block.sizes.exponents.max() > LARGEST_EXPONENT:
            raise InvalidValueError(
                f"expected values below 1e100 in size and found a larger one in dimension "
                f"{block.sizes.exponents.argmax()}; scale the rows down"
            )
        return block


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
        won = _winners(keys, positions, lottery.size)
        rows = _moved(type(parts[0]).concat(parts).take(won), self.backend.device)
        return Draw(keys[won], positions[won], weights[won], rows)

    def _ask(self, method: str, *arguments: Any) -> Sequence[Any]:
        on_host = [_moved(argument, "cpu") for argument in arguments]
        return self._each(_ask_shard, (self.metric, self._clusters, method, on_host))


def _ask_shard(rows: Dense | Sparse, start: int, *weights_then_request: Any) -> Any:
    *weights, (metric, clusters, method, arguments) = weights_then_request
    column = Column(rows, metric, clusters, weights[0] if weights else None, start)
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


def _winners(keys: np.ndarray, positions: np.ndarray, size: int) -> np.ndarray:
    return np.lexsort((positions, -keys))[: min(size, np.count_nonzero(keys))]
