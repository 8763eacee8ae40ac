"""The named operations within a row, each as an expression."""

from math import inf
from numbers import Real
from typing import Any

import numpy as np

from arrowgpu.backends.program import carrier
from arrowgpu.errors import InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.ops import promotion
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.functions import Tree, cast
from arrowgpu.ops.operands import Cell, rows_of, streaming_device
from arrowgpu.ops.promotion import FLOAT64
from arrowgpu.vectors.arrays import Array, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.packed_bits import as_packed_bits, unsigned
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.value_types import nearest_float

_LEFT, _RIGHT = cast(0, FLOAT64), cast(1, FLOAT64)
_PRODUCT, _LEFT_SQUARED, _RIGHT_SQUARED = (
    ("dot", _LEFT, _RIGHT),
    ("dot", _LEFT, _LEFT),
    ("dot", _RIGHT, _RIGHT),
)
_ZERO = np.float64(0)


def reduce_rows(rows: Vectors, how: str, out: Array | None = None) -> Any:
    """`how` is "sum", "mean", "min", "max" or "argmax"."""
    return evaluate((how, 0), [rows], len(rows), out)


def norm(rows: Vectors, order: Any = 2, out: Array | None = None) -> Any:
    tree, operands = _norm(rows, order)
    return evaluate(tree, operands, len(rows), out)


def normalize(rows: Vectors, order: Any = 2) -> Vectors:
    length, operands = _norm(rows, order)
    # Adding the test makes the divisor of a zero row 1, so that it stays zero.
    return evaluate(("divide", 0, ("add", length, ("logical_not", length))), operands, len(rows))


def dot(rows: Vectors, other: Vectors | Cell, out: Array | None = None) -> Any:
    return evaluate(("dot", 0, 1), [rows, _shaped_like(rows, other)], len(rows), out)


def distance(rows: Vectors, other: Vectors | Cell, metric: Metric, out: Array | None = None) -> Any:
    other = _shaped_like(rows, other)
    for side in (rows, other.row if isinstance(other, Cell) else other):
        promotion.require_real(side.dtype, "a distance")
    tree: Tree
    is_mixed = type(rows) is not type(other) and (
        isinstance(rows, Sparse) or isinstance(rows_of(other), Sparse)
    )
    if not metric.is_product and (is_mixed or (metric.reads_bits and isinstance(rows, Sparse))):
        raise InvalidValueError(f"{metric} needs dense vectors here; convert them with .gpuvec.to_dense()")
    if metric.reads_bits:
        rows, other = unsigned(rows, metric), _as_bytes(rows, other, metric)
        differing, in_either = (
            cast(("sum", ("bitwise_count", (op, 0, 1))), FLOAT64) for op in ("bitwise_xor", "bitwise_or")
        )
        # Two empty sets are equal.
        tree = (
            differing
            if metric is Metric.BIT_HAMMING
            else ("divide", differing, ("add", in_either, ("logical_not", in_either)))
        )
    elif not metric.is_product:
        tree = "sum" if metric is Metric.MANHATTAN else "max", ("absolute", ("subtract", _LEFT, _RIGHT))
    elif metric is Metric.DOT:
        tree = "subtract", 2, _PRODUCT
    elif metric is Metric.COSINE:
        tree = "cosine", _PRODUCT, _LEFT_SQUARED, _RIGHT_SQUARED
    elif not is_mixed:
        tree = "sum", ("square", ("subtract", _LEFT, _RIGHT))
    else:
        # The differences themselves would be dense.
        expanded = "add", ("subtract", _LEFT_SQUARED, _PRODUCT), ("subtract", _RIGHT_SQUARED, _PRODUCT)
        tree = "maximum", expanded, 2
    return evaluate(
        ("sqrt", tree) if metric is Metric.EUCLIDEAN else tree, [rows, other, _ZERO], len(rows), out
    )


def converted(rows: Vectors, dtype: np.dtype) -> Vectors:
    """The rows in `dtype`, in new memory. A value that would not survive is an error that names its row."""
    source = rows.dtype
    if source == dtype:
        return rows.copy()
    is_safe = np.can_cast(carrier(source), dtype) and carrier(dtype) == dtype
    stays_on_host = rows.device == "cpu" and streaming_device(rows.device) == "cpu"
    to_real_floats = source.kind != "c" and carrier(dtype).kind == "f"
    if isinstance(rows, Sparse) or stays_on_host or not (is_safe or to_real_floats):
        return rows.astype(dtype)
    result = evaluate(0, [rows], len(rows), dtype=dtype)
    if not is_safe and len(rows):
        overflowed = evaluate(
            ("max", ("greater", ("isfinite", 0), ("isfinite", 1))), [rows, result], len(rows)
        )
        with on_device_of(overflowed.values):
            if overflowed.values.any():
                # The slower cast finds the row to name, and knows that null rows do not count.
                return rows.astype(dtype)
    return result


def _as_bytes(rows: Any, other: Any, metric: Metric) -> Any:
    if isinstance(other, Cell):
        return Cell(_as_bytes(rows, other.row, metric))
    return unsigned(as_packed_bits(rows, other, metric), metric)


def _norm(rows: Vectors, order: Any) -> tuple[Tree, list[Any]]:
    if not isinstance(order, Real) or isinstance(order, bool) or not nearest_float(order) >= 0:
        raise InvalidValueError(f"ord must be 0, a positive number or inf, not {order!r}")
    order = nearest_float(order)
    if order == 2:
        return ("norm", 0), [rows]
    dtype = promotion.mean_type(rows.dtype)
    sizes = "absolute", cast(0, dtype)
    if order == 0:
        return cast(("sum", ("logical_not", ("logical_not", 0))), promotion.part_type(dtype)), [rows]
    if order in (1, inf):
        return ("sum" if order == 1 else "max", sizes), [rows]
    return ("norm", 0, 1), [rows, order]


def _shaped_like(rows: Vectors, other: Vectors | Cell) -> Vectors | Cell:
    """`other` with the cell shape of `rows`. A flat vector serves for a cell of any shape."""
    theirs = other.row if isinstance(other, Cell) else other
    shape = theirs.cell_shape
    # A plain column with no value has no known width, and is read as 1 wide, which broadcasts to any.
    is_blank = rows.width == 1 and (not len(rows) or (rows.valid is not None and not rows.valid.any()))
    if shape == rows.cell_shape or is_blank:
        return other
    if theirs.width != rows.width or len(shape) != 1 or not isinstance(theirs, Dense):
        raise InvalidValueError(
            f"expected the other vectors to have the rows' shape, {rows.cell_shape}, and found {shape}; "
            "give one such vector, or one for each row"
        )
    reshaped = Dense(theirs.values.reshape(len(theirs), *rows.cell_shape), theirs.valid, borrowed=True)
    return Cell(reshaped) if isinstance(other, Cell) else reshaped
