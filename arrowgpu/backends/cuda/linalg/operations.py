"""A GPU's `LinalgOperations`: our kernel for the products of columns, and cuSOLVER for what they give."""

from collections.abc import Iterable, Iterator
from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card, current_card
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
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


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    for value_type in value_types:
        yield variant("linalg/shift_rows.cu", value_type)
        if "portable" in card.paths:
            yield variant("linalg/column_products.cu", value_type)
    yield from (variant("sparse/spmm.cu", INDEX=np.dtype(name)) for name in ("int32", "int64"))


def written_out(rows: ShiftedRows) -> cupy.ndarray:
    count, columns = len(rows.matrix), len(rows.shift)
    out = scratch((count, columns), np.float64)
    kernel(variant("linalg/shift_rows.cu", rows.matrix.dtype))(
        blocks_for(blocks_for(count, _ROWS_EACH) * columns, _THREADS), _THREADS, out=out, **_arguments(rows)
    )
    return out


def products(rows: ShiftedRows, work_bytes: int) -> cupy.ndarray:
    card = current_card()
    if card.path() in ("plain", "direct"):
        return _products_by_cublas(rows, work_bytes)
    count, columns = len(rows.matrix), len(rows.shift)
    across, cells = blocks_for(columns, _TILE), (columns + 1) * columns
    tiles = across * (across + 1) // 2
    wanted = max(1, min(_WAVES * card.multiprocessors // tiles, work_bytes // (8 * cells) - 1))
    share_rows = max(_FEWEST_SHARE_ROWS, blocks_for(count, wanted * _STEP_ROWS) * _STEP_ROWS)
    shares = scratch((blocks_for(count, share_rows), cells), np.float64)
    source = variant("linalg/column_products.cu", rows.matrix.dtype)
    kernel(source)(
        (tiles, len(shares)),
        _THREADS,
        _SHARED_BYTES,
        shares=shares,
        share_rows=share_rows,
        **_arguments(rows),
    )
    totals = scratch((columns + 1, columns), np.float64)
    kernel(source, "add_shares")(
        blocks_for(cells, _THREADS),
        _THREADS,
        shares=shares,
        totals=totals,
        columns=columns,
        share_count=len(shares),
    )
    return totals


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
