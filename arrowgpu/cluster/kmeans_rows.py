"""The passes that k-means makes over its rows: what they are, and those of one column, held or streamed.

Each answer is a function of its arguments alone, and the answers of parts join exactly into that of the
whole, so the result does not depend on how the rows are divided.
"""

from collections.abc import Callable
from fractions import Fraction
from math import inf
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.fixed_point import Grid, Sizes, no_sizes
from arrowgpu.backends.kmeans import Assignment, Lottery
from arrowgpu.backends.placement import move, move_array, work_device
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidValueError, OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, namespace, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.host_memory import physical_memory
from arrowgpu.vectors.row_moves import copy_into, new_rows_on, zero_rows
from arrowgpu.vectors.sparse import Sparse

T = TypeVar("T")

LARGEST_EXPONENT = 333
"""Values stay below 2**333, about 1e100, so that no sum of weighted squared distances overflows."""

_HEAVIEST = 1e50
# Centres and sums, the old and the new, at twice the clusters during seeding.
_COPIES_OF_CENTRES = 8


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


class ClusteredColumn:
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
        if weights is not None and weights.max(initial=0) >= _HEAVIEST:
            raise InvalidValueError(
                f"sample_weight: expected weights below 1e50 and found {weights.max():g}; scale them down"
            )
        # More clusters than rows is an error of its own.
        if (size := 8 * min(clusters, len(rows)) * rows.width) > physical_memory() // _COPIES_OF_CENTRES:
            raise OutOfMemoryError(
                f"{clusters:,} centres of {rows.width:,} values take {size:,} bytes, even for sparse rows, "
                f"and the host has no room for {_COPIES_OF_CENTRES} copies; "
                "lower n_clusters, or drop unused dimensions"
            )
        self.backend, self.metric = backend_for(work_device(rows.device)), metric
        self._rows, self._weights, self._start = rows, weights, start
        self._reserved = 8 * clusters * rows.width * _COPIES_OF_CENTRES
        self._budget = Budget.on(self.backend.device)
        self._held: tuple[Assignment, Array | None] | None = None

    def survey(self) -> Survey:
        def join(so_far: Survey, start: int, block: Assignment) -> Survey:
            return Survey(so_far.sizes.joined(block.sizes), np.append(so_far.unusable, start + block.missing))

        sizes, missing = self._fold(None, join, Survey(no_sizes(self._rows.width), np.empty(0, np.int64)))
        if self._weights is not None:
            weights = np.delete(self._weights, missing)
            sizes = sizes._replace(
                lightest=weights.min(where=weights > 0, initial=inf), heaviest=weights.max(initial=0)
            )
        valid = self._rows.valid
        return Survey(sizes, self._start + (missing if valid is None else missing[valid[missing]]))

    def sums(self, centres: Array, grid: Grid) -> Array:
        def add(total: Array | None, _: int, block: Assignment) -> Array:
            sums = block.sums(grid)
            return sums if total is None else namespace(sums).add(total, sums, out=total)

        if not len(self._rows):
            return zero_rows(centres, (grid.limbs, len(centres), len(grid.factors)), np.int64)
        return self._fold(centres, add, None)

    def cost(self, centres: Array) -> Fraction:
        return self._fold(centres, lambda total, _, block: total + block.cost(), Fraction())

    def draw(self, centres: Array | None, lottery: Lottery) -> Draw:
        def enter(leaders: tuple[Array, Array], start: int, block: Assignment) -> tuple[Array, Array]:
            tickets = np.sort(block.draw(lottery, self._start + start))[::-1]
            keys = np.append(leaders[0], (tickets >> 32 << 32).view(np.float64))
            at = np.append(leaders[1], start + (~tickets & 0xFFFFFFFF).astype(np.int64))
            won = winners(keys, lottery.size)
            return keys[won], at[won]

        keys, at = self._fold(centres, enter, (np.empty(0), np.empty(0, np.int64)))
        weights = np.ones(len(at)) if self._weights is None else self._weights[at]
        rows: Any = self._rows.take(at)
        return Draw(keys, self._start + at, weights, move(rows, self.backend.device))

    def labels(self, centres: Array, device: str) -> Array:
        """Each row's nearest centre, or -1 for a missing row, in a new int32 array on `device`."""

        def collect(parts: list[Array], _: int, block: Assignment) -> list[Array]:
            labels = block.labels
            return [*parts, labels.copy() if device == self.backend.device else move_array(labels, device)]

        parts: list[Array] = self._fold(centres, collect, []) or [new_rows_on(device, (0,), np.int32)]
        with on_device_of(parts[0]):
            return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts)

    def distances(self, centres: Array, dtype: np.dtype, device: str) -> Array:
        """The matrix of each row's distance to each centre, under the metric. Missing rows' mean nothing."""

        def fill(out: Array, start: int, block: Assignment) -> Array:
            count, step = len(block.labels), max(1, self._budget.work_bytes // (16 * len(centres)))
            for first in range(0, count, step):
                end = min(first + step, count)
                found = block.distances(centres, slice(first, end)).astype(dtype, copy=False)
                copy_into(out[start + first : start + end], move_array(found, device))
            return out

        return self._fold(None, fill, new_rows_on(device, (len(self._rows), len(centres)), dtype))

    def _fold(self, centres: Array | None, step: Callable[[T, int, Assignment], T], initial: T) -> T:
        """Pass the result so far, and each block's start and assignment to `centres`, through `step`."""

        def attempt(budget: Budget) -> T:
            # What ran out of memory once would do so at every pass.
            self._budget = min(self._budget, budget, key=lambda offered: offered.work_bytes)
            # Should this attempt fail, nothing is held.
            (block, assigned), self._held = self._held or (None, None), None
            if block is None:
                per_row, per_entry = self.backend.kmeans.working_bytes(self._rows)
                column: Any = self._rows
                blocks = Blocks(
                    column, self._budget, per_row, extra_per_entry=per_entry, reserved=self._reserved
                )
                if not blocks.whole:
                    return self._fold_blocks(blocks, centres, step, initial)
                block = self._assignment(*next(iter(blocks)))
            if centres is not None and centres is not assigned:
                block.assign(assigned := centres)
            result = step(initial, 0, block)
            self._held = block, assigned
            return result

        return within_memory(self.backend, attempt)

    def _fold_blocks(
        self, blocks: Blocks, centres: Array | None, step: Callable[[T, int, Assignment], T], result: T
    ) -> T:
        for start, rows in blocks:
            block = self._assignment(start, rows)
            if centres is not None:
                block.assign(centres)
            result = step(result, start, block)
            # Its memory is for the next.
            del block
        return result

    def _assignment(self, start: int, rows: Dense | Sparse) -> Assignment:
        weights = None if self._weights is None else self._weights[start : start + len(rows)]
        block = self.backend.kmeans.assignment(rows, self.metric, weights)
        if block.sizes.exponents.max() > LARGEST_EXPONENT:
            raise InvalidValueError(
                f"expected values below 1e100 in size and found a larger one in dimension "
                f"{block.sizes.exponents.argmax()}; scale the rows down"
            )
        return block


def winners(keys: np.ndarray, size: int) -> np.ndarray:
    """Where the largest keys are. They are draws in row order, so ties go to the earlier row."""
    return np.argsort(-keys, kind="stable")[: min(size, np.count_nonzero(keys))]
