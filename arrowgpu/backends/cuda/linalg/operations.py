"""A GPU's `LinalgOperations`: our kernels for the products of columns, and cuSOLVER for what they give."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card, current_card
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.transfer import upload
from arrowgpu.backends.cuda.scan import split
from arrowgpu.backends.cuda.sparse import spmm
from arrowgpu.backends.linalg import ShiftedRows

sparse_times, transposed_times = spmm.sparse_times, spmm.transposed_times

PRODUCTS_AT_ONCE = 1e12
SHIFTED_BYTES = 256 << 20

# linalg/column_products.cu and linalg/shift_rows.cu
_TILE, _STEP_ROWS, _ROWS_EACH = 128, 16, 4
_SHARED_BYTES = 4 * _STEP_ROWS * (_TILE + 4) * 8
_THREADS = 256
# Several blocks for each multiprocessor even out the tiles that are partly empty.
_WAVES = 4
_FEWEST_SHARE_ROWS = 256
_ADDING = variant("linalg/add_shares.cu")


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    for value_type in value_types:
        yield variant("linalg/shift_rows.cu", value_type)
        if card.capability >= 80:
            yield variant("linalg/column_products.cu", value_type)
    yield _ADDING
    yield from (variant("sparse/spmm.cu", INDEX=np.dtype(name)) for name in ("int32", "int64"))


def written_out(rows: ShiftedRows) -> cupy.ndarray:
    count, columns = len(rows.matrix), len(rows.shift)
    out = scratch((count, columns), np.float64)
    kernel(variant("linalg/shift_rows.cu", rows.matrix.dtype))(
        blocks_for(blocks_for(count, _ROWS_EACH) * columns, _THREADS), _THREADS, out=out, **_arguments(rows)
    )
    return out


def times(factors: np.ndarray, device: str, work_bytes: int) -> Callable[[ShiftedRows], cupy.ndarray]:
    # With one column of factors, cuBLAS waits for memory rather than for float64.
    if factors.shape[1] > 1 and split.serves(len(factors), work_bytes) and np.isfinite(factors).all():
        return split.times(factors, device, work_bytes)
    here = upload(factors, device)
    return lambda rows: written_out(rows).dot(here)


def products(rows: ShiftedRows, work_bytes: int) -> cupy.ndarray:
    card, columns = current_card(), len(rows.shift)
    if split.serves(columns, work_bytes):
        totals = zeroed_scratch((columns + 1, columns), np.float64)
        split.column_products(rows, work_bytes, partial(_add_shares, totals))
        return totals
    if card.capability < 80 or card.path() in ("plain", "direct"):
        return _products_by_cublas(rows, work_bytes)
    return _products_by_tensor_cores(card, rows, work_bytes)


def _products_by_tensor_cores(card: Card, rows: ShiftedRows, work_bytes: int) -> cupy.ndarray:
    count, columns = len(rows.matrix), len(rows.shift)
    across, cells = blocks_for(columns, _TILE), (columns + 1) * columns
    tiles = across * (across + 1) // 2
    wanted = max(1, min(_WAVES * card.multiprocessors // tiles, work_bytes // (8 * cells) - 1))
    share_rows = max(_FEWEST_SHARE_ROWS, blocks_for(count, wanted * _STEP_ROWS) * _STEP_ROWS)
    shares = scratch((blocks_for(count, share_rows), cells), np.float64)
    kernel(variant("linalg/column_products.cu", rows.matrix.dtype))(
        (tiles, len(shares)),
        _THREADS,
        _SHARED_BYTES,
        shares=shares,
        share_rows=share_rows,
        **_arguments(rows),
    )
    totals = zeroed_scratch((columns + 1, columns), np.float64)
    _add_shares(totals, shares)
    return totals


def _add_shares(totals: cupy.ndarray, shares: cupy.ndarray) -> None:
    kernel(_ADDING)(
        blocks_for(totals.size, _THREADS),
        _THREADS,
        shares=shares,
        totals=totals,
        columns=totals.shape[1],
        share_count=len(shares),
    )


def _products_by_cublas(rows: ShiftedRows, work_bytes: int) -> cupy.ndarray:
    columns = len(rows.shift)
    totals = cupy.zeros((columns + 1, columns))
    step = max(1, min(SHIFTED_BYTES, work_bytes // 2) // (8 * columns))
    for start in range(0, len(rows.matrix), step):
        part = rows.part(slice(start, start + step))
        shifted = written_out(part)
        totals[:columns] += shifted.T.dot(shifted)
        totals[columns] += (cupy.ones(len(shifted)) if part.scales is None else part.scales).dot(shifted)
        del shifted
    return totals


def _arguments(rows: ShiftedRows) -> dict[str, Any]:
    matrix, shift, scales, targets = rows
    sizes = {"count": len(matrix), "width": matrix.shape[1], "columns": len(shift)}
    return {"rows": matrix, "targets": targets, "shift": shift, "scales": scales, **sizes}


def eigenpairs(matrix: cupy.ndarray) -> tuple[np.ndarray, cupy.ndarray]:
    import cupyx

    with cupyx.errstate(linalg="raise"):
        values, vectors = cupy.linalg.eigh(matrix.T)
    return values.get()[::-1], cupy.ascontiguousarray(vectors.T[::-1])


def solve_definite(matrix: cupy.ndarray, right: cupy.ndarray, least_pivot: float) -> cupy.ndarray | None:
    import cupyx
    from cupyx.scipy.linalg import solve_triangular

    try:
        with cupyx.errstate(linalg="raise"):
            lower = cupy.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    if not lower.diagonal().get().min() ** 2 >= least_pivot:
        return None
    return solve_triangular(lower, solve_triangular(lower, right, lower=True), trans="T", lower=True)
