"""The rows that an index keeps, out of reach of later writes to their column."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.selection import backend_for
from arrowgpu.metrics import Metric
from arrowgpu.search.choice import search_of
from arrowgpu.search.maxsim import packed
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.tokens import Tokens


@contextmanager
def working_on(device: str) -> Iterator[None]:
    """Send all work to `device`, and wait for it, since other threads' streams may read what it makes."""
    with options.option_context(device=device), backend_for(placement.work_device(device)).activate():
        yield
        if device != "cpu":
            import cupy

            cupy.cuda.get_current_stream().synchronize()


def frozen(rows: Any, device: str) -> Any:
    """Contiguous rows on `device` that will never change. They share memory wherever that is safe."""
    if isinstance(rows, Tokens):
        return packed(placement.already_on(rows, device) or placement.move(rows, device))
    if isinstance(rows, Sparse):
        # Their arrays can be lent for writing at any later time.
        return rows.copy() if rows.device == device else placement.move(rows, device)
    valid = rows.valid.copy() if rows.valid is not None and rows.has_nulls else None
    if rows.device != device:
        rows = placement.already_on(rows, device) or placement.move(rows, device)
    return Dense(rows.snapshot(), valid)


def moved(rows: Any, device: str) -> Vectors:
    return placement.move(rows, device)


def leaving_no_copies(rows: Vectors) -> Vectors:
    return rows.apart(borrowed=True)


def find_unusable(rows: Vectors, metric: Metric, device: str) -> np.ndarray:
    searched = rows if rows.device == device else leaving_no_copies(rows)
    return to_host(search_of(searched, metric).run(rows[:0], 1).unusable)


def with_nulls_at(rows: Vectors, positions: np.ndarray) -> Vectors:
    if not len(positions):
        return rows
    valid = present(rows).copy()
    valid[positions] = False
    if not isinstance(rows, Dense):
        return rows.take(np.where(valid, np.arange(len(rows)), -1))
    return Dense(rows.values, valid)


def present(rows: Vectors) -> np.ndarray:
    return np.ones(len(rows), bool) if rows.valid is None else rows.valid


def count_present(rows: Vectors) -> int:
    return len(rows) if rows.valid is None else int(np.count_nonzero(rows.valid))


def is_shapeless(rows: Any) -> bool:
    """Whether they are a plain column with no values, whose shape is only a stand-in."""
    if isinstance(rows, Tokens):
        return not rows.width
    return isinstance(rows, Dense) and rows.cell_shape == (1,) and not count_present(rows)


def joined(parts: Sequence[Any]) -> Vectors:
    return parts[0] if len(parts) == 1 else type(parts[0]).concat(parts)


def nulls_like(rows: Any, count: int) -> Any:
    """Null rows of the same type, on the host."""
    if isinstance(rows, Sparse):
        return Sparse.nulls(count, rows.dim, rows.dtype)
    if isinstance(rows, Tokens):
        return Tokens.nulls(count, rows.width, rows.dtype)
    return Dense.nulls(count, rows.cell_shape, rows.dtype)
