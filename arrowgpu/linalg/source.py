"""The rows that a model is fitted to: one column here, or the shards of one that lives in many places."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.cache import left_for_work
from arrowgpu.vectors.casting import widened
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.host_memory import physical_memory
from arrowgpu.vectors.kinds import densified
from arrowgpu.vectors.sparse import Sparse

T = TypeVar("T")

# A sparse block's float64 values, their transpose, and the sort that makes it.
_BYTES_PER_ENTRY = 64
# What cuSOLVER takes for even a small matrix.
_WORKSPACE_BYTES = 8 << 20


class Shard(NamedTuple):
    rows: Dense | Sparse
    targets: Array | None = None
    """A contiguous float64 matrix with the rows' targets, on any device."""
    weights: np.ndarray | None = None

    @property
    def columns(self) -> int:
        return self.rows.width + (0 if self.targets is None else self.targets.shape[1])

    @property
    def backend(self) -> Backend:
        return backend_for(placement.work_device(self.rows.device))

    def live_weights(self, unusable: np.ndarray) -> np.ndarray | None:
        """Each row's weight, and 0 for a missing row. None if all are 1."""
        if not self.rows.has_nulls and not len(unusable):
            return self.weights
        weights = np.ones(len(self.rows)) if self.weights is None else self.weights.copy()
        if self.rows.valid is not None:
            weights[~self.rows.valid] = 0
        weights[unusable] = 0
        return weights


class Source(Protocol):
    """Shards in row order. Results that are to be added up come back on the device that the caller names."""

    width: int
    is_sparse: bool
    device: str
    """Where results are best added up and solved."""

    @property
    def count(self) -> int: ...

    def map(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """`function(shard, *arguments)` for each shard. All of these can be pickled."""


class OneShard:
    """The `Source` of a column in this process."""

    def __init__(self, shard: Shard) -> None:
        self._shard, rows = shard, shard.rows
        self.count, self.width, self.is_sparse = len(rows), rows.width, isinstance(rows, Sparse)
        self.device = shard.backend.device

    def map(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        return [function(self._shard, *arguments)]


class Piece(NamedTuple):
    """A block of a shard, on the work device."""

    start: int
    rows: Dense | Sparse
    targets: Array | None
    scales: Array | None

    def shifted(self, part: slice, shift: Array) -> ShiftedRows:
        """Sparse rows are written out, so ask for few."""
        rows = self.rows[part]
        matrix = densified(rows).matrix
        scales, targets = (None if whole is None else whole[part] for whole in (self.scales, self.targets))
        return ShiftedRows(matrix, shift, scales, targets)


def pieces(shard: Shard, weights: np.ndarray | None, budget: Budget, reserved: int) -> Iterator[Piece]:
    """`reserved` is the bytes that the caller holds beside its working memory."""
    rows: Any = shard.rows
    # One piece's targets and weights are still held while the next one's arrive.
    per_row = 16 * (shard.columns - rows.width + 2)
    for start, block in Blocks(rows, budget, per_row, extra_per_entry=_BYTES_PER_ENTRY, reserved=reserved):
        part = slice(start, start + len(block))
        targets, here = (
            None if whole is None else placement.move_array(whole[part], budget.device)
            for whole in (shard.targets, weights)
        )
        yield Piece(start, block, targets, None if here is None else namespace(here).sqrt(here))


def spans(count: int, step: float) -> list[slice]:
    step = max(1, int(step))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def rows_at_once(backend: Backend, budget: Budget, columns: int, factors: int) -> int:
    """How many rows to write out in float64 and multiply by so many factors."""
    room = min(backend.linalg.SHIFTED_BYTES, budget.work_bytes // 2)
    # Each step costs a pass over the factors, so very wide rows must not go a few at a time.
    enough = min(factors, budget.work_bytes // 2 // (8 * (columns + factors)))
    return max(1, enough, room // (8 * (columns + factors)))


def finite_float64(rows: Sparse) -> Sparse:
    """With 0 for NaN and inf, which a weight of 0 would not remove from a product."""

    def build() -> Sparse:
        csr = rows.csr
        xp, values = namespace(csr.values), widened(csr.values).astype(np.float64)
        return Sparse(csr._replace(values=xp.where(xp.isfinite(values), values, 0.0)), rows.dim)

    return rows.derived("finite float64", rows.device, build)


def solving_device(source: Source, nbytes: int, what: str) -> str:
    """Where to hold `nbytes` of matrices that do not grow with the rows: the host, if the limit is tight."""
    if nbytes > physical_memory():
        raise OutOfMemoryError(
            f"{what} would take {nbytes:,} bytes, more than this machine has; "
            "ask for less, or make the rows narrower"
        )
    limit = options.memory_limit()
    return source.device if limit is None or nbytes + _WORKSPACE_BYTES <= left_for_work(limit) else "cpu"
