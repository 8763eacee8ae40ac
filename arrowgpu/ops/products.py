"""Products of a column with a matrix, and with another column."""

from collections.abc import Sequence

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.program import carrier
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.ops import promotion, streaming
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.operands import Cell, streaming_device, valid_in_all
from arrowgpu.ops.promotion import FLOAT16, FLOAT64
from arrowgpu.search.sparse_pairs import fill_distances
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors, densified, sparsified
from arrowgpu.vectors.packed_bits import as_packed_bits, unsigned
from arrowgpu.vectors.row_moves import copy_into, new_rows_on, zero_rows
from arrowgpu.vectors.sparse import Sparse


def pairwise(rows: Vectors, others: Vectors, metric: Metric) -> Array:
    """Every float64 distance, where `rows` live. Those to or from a missing row are NaN."""
    for side in (rows, others):
        promotion.require_real(side.dtype, "a distance")
    if rows.width != others.width:
        raise InvalidValueError(
            f"expected other vectors of {rows.width} values, as each row has, and found {others.width}"
        )
    out = new_rows_on(rows.device, (len(rows), len(others)), FLOAT64)
    if not isinstance(rows, Sparse):
        _fill_dense(rows, densified(others), metric, out)
    elif out.size:
        fill_distances(rows, sparsified(others), metric, out)
    return out


def _fill_dense(rows: Dense, others: Dense, metric: Metric, out: Array) -> None:
    if metric.reads_bits:
        rows, others = unsigned(rows, metric), unsigned(as_packed_bits(rows, others, metric), metric)
    if not out.size:
        return
    backend = backend_for(placement.work_device(rows.device))
    with backend.activate():
        others = placement.move(others, backend.device)
        exact = _in_type(others.matrix, FLOAT64)
        missing_others = _missing(backend, others, metric)

        def work(blocks: Sequence[Dense], found: Array) -> None:
            backend.pairwise(blocks[0].matrix, exact, metric, found)
            if len(missing := _missing(backend, blocks[0], metric)):
                found[missing] = np.nan
            if len(missing_others):
                found[:, missing_others] = np.nan

        # The CPU widens rows to float64, and under cosine scales them.
        widens = backend.device == "cpu" and options.memory_limit() is not None
        streaming.fill_by_blocks(backend, [rows], out, work, widens * 32 * rows.width)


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

    def work(blocks: Sequence[Dense], target: Array) -> None:
        block = _in_type(blocks[0].values, working).reshape(-1, len(matrix))
        target = target.reshape(len(block), -1)
        if out.dtype == working:
            xp.dot(block, matrix, out=target)
        else:
            copy_into(target, _in_type(xp.dot(block, matrix), out.dtype))

    values_each = rows.width + 2 * out.size // len(out)
    is_direct = rows.dtype == out.dtype == working and rows[:2].values.flags.c_contiguous
    # cuBLAS counts in 32 bits.
    at_once = is_direct and max(out.size, len(rows) * rows.width) < 2**31
    streaming.fill_by_blocks(backend, [rows], out, work, 0 if at_once else values_each * working.itemsize)


def _multiply_sparse(backend: Backend, rows: Sparse, matrix: Array, out: Array) -> None:
    def work(blocks: Sequence[Sparse], target: Array) -> None:
        _multiply_sparse_block(backend, blocks[0], matrix, target)

    # The product and the values, each perhaps in two types.
    extras = (0, 0) if options.memory_limit() is None else (4 * out.nbytes // len(out), 32)
    streaming.fill_by_blocks(backend, [rows], out, work, *extras)


def _multiply_sparse_block(backend: Backend, rows: Sparse, matrix: Array, out: Array) -> None:
    csr, working = rows.csr, carrier(out.dtype)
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
    copy_into(out, _in_type(product, out.dtype))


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
