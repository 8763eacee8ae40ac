"""An affine map of each row, computed in float64: what fitted linear models do to new rows."""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.placement import move_array
from arrowgpu.linalg.source import Shard, finite_float64, pieces, rows_at_once, spans
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search.missing import unusable_rows
from arrowgpu.vectors.arrays import Array, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import new_rows_on
from arrowgpu.vectors.sparse import Sparse


class Affine(NamedTuple):
    """`(row - centre) @ factors + offset`, as float64 host arrays."""

    centre: np.ndarray
    factors: np.ndarray
    offset: np.ndarray | None = None


def project(rows: Dense | Sparse, affine: Affine, dtype: np.dtype) -> tuple[Array, np.ndarray]:
    """The image of each row, where the rows live, and the positions of those that hold NaN or inf.

    The images of missing rows mean nothing.
    """
    shard, columns = Shard(rows), affine.factors.shape[1]
    backend, is_sparse = shard.backend, isinstance(rows, Sparse)
    out = new_rows_on(rows.device, (len(rows), columns), dtype)
    offset = affine.offset
    if is_sparse:
        offset = (0 if offset is None else offset) - affine.centre @ affine.factors

    def attempt(budget: Budget) -> np.ndarray:
        centre = move_array(affine.centre, backend.device)
        factors = np.ascontiguousarray(affine.factors)
        if is_sparse:
            factors = move_array(factors, backend.device)
        else:
            times = backend.linalg.times(factors, backend.device, budget.work_bytes // 2)
        added = None if offset is None else move_array(offset, backend.device)
        step = rows_at_once(backend, budget, 0 if is_sparse else rows.width, columns)
        unusable = [np.empty(0, np.int64)]
        with Progress("projecting", len(rows)) as task:
            for piece in pieces(shard, None, budget, factors.nbytes + centre.nbytes):
                for part in spans(len(piece.rows), step):
                    if isinstance(piece.rows, Sparse):
                        images = backend.linalg.sparse_times(finite_float64(piece.rows)[part], factors)
                    else:
                        images = times(piece.shifted(part, centre))
                    if added is not None:
                        images += added
                    _store(out[piece.start + part.start : piece.start + part.stop], images, rows.device)
                    task.advance(len(images))
                unusable.append(unusable_rows(piece.rows, Metric.EUCLIDEAN) + piece.start)
        return np.concatenate(unusable)

    return out, within_memory(backend, attempt)


def _store(target: Array, images: Array, device: str) -> None:
    images = move_array(images.astype(target.dtype, copy=False), device)
    with on_device_of(target):
        target[...] = images
