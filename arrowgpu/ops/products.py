"""Products of a column with a matrix, and with another column."""

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.program import carrier
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.ops import promotion
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.operands import Cell, Vectors, present_on, streaming_device, valid_in_all
from arrowgpu.ops.promotion import FLOAT16, FLOAT64
from arrowgpu.vectors import cache
from arrowgpu.vectors.arrays import Array, device_of, namespace
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.packed_bits import as_packed_bits
from arrowgpu.vectors.row_moves import copy_into, new_rows_on, zero_rows
from arrowgpu.vectors.sparse import Sparse

_WORK_BYTES = 256 << 20


def pairwise(rows: Vectors, others: Vectors, metric: Metric) -> Array:
    """Every float64 distance, where `rows` live. Those to or from a missing row are NaN."""
    if isinstance(rows, Sparse) or isinstance(others, Sparse):
        raise InvalidTypeError(
            "expected dense vectors and found sparse ones; convert them with .gpuvec.to_dense()"
        )
    for side in (rows, others):
        promotion.require_real(side.dtype, "a distance")
    if rows.width != others.width:
        raise InvalidValueError(
            f"expected other vectors of {rows.width} values, as each row has, and found {others.width}"
        )
    others = as_packed_bits(rows, others, metric) if metric.reads_bits else others
    out = new_rows_on(rows.device, (len(rows), len(others)), FLOAT64)
    if not out.size:
        return out
    backend = backend_for(placement.work_device(rows.device))
    with backend.activate():
        others = placement.move(others, backend.device)
        exact = _in_type(others.matrix, FLOAT64)
        missing_others = _missing(backend, others, metric)
        in_place = rows.device == backend.device
        step = len(rows) if in_place else _rows_at_once(rows.nbytes + out.nbytes, len(rows))
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            block = placement.move(rows[part], backend.device)
            found = out if in_place else new_rows_on(backend.device, (len(block), len(others)), FLOAT64)
            backend.pairwise(block.matrix, exact, metric, found)
            if len(missing := _missing(backend, block, metric)):
                found[missing] = np.nan
            if len(missing_others):
                found[:, missing_others] = np.nan
            if not in_place:
                copy_into(out[part], placement.move_array(found, rows.device))
    return out


def matmul(rows: Vectors, matrix: Array) -> Dense:
    """Each cell times `matrix`: along its last axis, as in NumPy, or else flattened."""
    if matrix.ndim != 2 or len(matrix) not in (rows.cell_shape[-1], rows.width) or not matrix.shape[1]:
        raise InvalidValueError(
            f"expected a matrix of shape ({rows.width}, k) for cells of shape {rows.cell_shape} and found "
            f"{matrix.shape}; transpose it, or use dot for a single vector"
        )
    dtype = promotion.sum_type(promotion.common_type(rows.dtype, matrix.dtype))
    kept_axes = rows.cell_shape[:-1] if len(matrix) == rows.cell_shape[-1] else ()
    out = new_rows_on(rows.device, (len(rows), *kept_axes, matrix.shape[1]), dtype)
    backend = backend_for(streaming_device(rows.device))
    with backend.activate():
        if len(rows):
            matrix = placement.move_array(matrix, backend.device)
            multiply = _multiply_sparse if isinstance(rows, Sparse) else _multiply_dense
            multiply(backend, rows, matrix, out)  # type: ignore[arg-type]
    return Dense(out, valid_in_all([rows], len(rows)))


def _multiply_dense(backend: Backend, rows: Dense, matrix: Array, out: Array) -> None:
    # cuBLAS takes float16 as it is, and adds in float32.
    working = out.dtype if out.dtype == FLOAT16 and backend.device != "cpu" else carrier(out.dtype)
    matrix, xp = _in_type(matrix, working), namespace(matrix)
    direct = (rows.device, rows.dtype, out.dtype) == (backend.device, working, working)
    whole = direct and rows.values.flags.c_contiguous and max(out.size, rows.values.size) < 2**31
    step = (
        len(rows)
        if whole
        else _rows_at_once((len(rows) * rows.width + out.size) * working.itemsize, len(rows))
    )
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        block = _in_type(placement.move(rows[part], backend.device).values, working).reshape(-1, len(matrix))
        target = out[part].reshape(len(block), -1)
        if (rows.device, out.dtype) == (backend.device, working):
            xp.dot(block, matrix, out=target)
        else:
            copy_into(target, placement.move_array(_in_type(xp.dot(block, matrix), out.dtype), rows.device))


def _multiply_sparse(backend: Backend, rows: Sparse, matrix: Array, out: Array) -> None:
    rows, working = present_on(rows, backend.device), carrier(out.dtype)
    csr = rows.csr
    if not len(csr.values):
        product = zero_rows(matrix, out.shape, working)
    elif working.kind in "iu" and backend.device != "cpu":
        # cuSPARSE has no 64-bit integers, and float64 would round them.
        columns = (Cell(Dense(matrix[:, at].copy()[None])) for at in range(matrix.shape[1]))
        sums = [evaluate(("dot", 0, 1), [rows, column], len(rows)).values for column in columns]
        product = namespace(matrix).stack(sums, axis=1)
    else:
        product = backend.sparse_matmul(
            csr._replace(values=_in_type(csr.values, working)), _in_type(matrix, working)
        )
    copy_into(out, placement.move_array(_in_type(product, out.dtype), device_of(out)))


def _in_type(array: Array, dtype: np.dtype) -> Array:
    """A contiguous array in `dtype`, on the same device: itself, where it is one."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array, dtype)
    return evaluate(0, [Dense(array, borrowed=True)], len(array), dtype=dtype).values


def _missing(backend: Backend, rows: Dense, metric: Metric) -> Array:
    missing = backend.unusable(rows, metric)
    if rows.valid is not None:
        missing = np.concatenate([missing, np.flatnonzero(~rows.valid)])
    return placement.move_array(missing, backend.device) if len(missing) else missing


def _rows_at_once(total_bytes: int, count: int) -> int:
    limit = options.memory_limit()
    room = _WORK_BYTES if limit is None else min(_WORK_BYTES, int(limit * cache.WORK_SHARE))
    return max(1, room * count // total_bytes)
