"""The rows of a cuDF column that pass a triple, found on the GPU."""

from fractions import Fraction
from typing import Any

import cudf
import cupy
import numpy as np
import pyarrow as pa
import pylibcudf as plc

from arrowgpu.extensions.arrow.lists import is_number
from arrowgpu.filters.conditions import Condition, condition_for
from arrowgpu.filters.literals import is_text
from arrowgpu.filters.masks import column_mask, for_elements, passing_categories
from arrowgpu.filters.triples import Triple
from arrowgpu.frames.cudf import buffers, private
from arrowgpu.frames.cudf.buffers import ColumnSlice
from arrowgpu.frames.cudf.private import ColumnBase
from arrowgpu.vectors.sorting import sorting

_ORDERINGS = {"<": "LESS", "<=": "LESS_EQUAL", ">": "GREATER", ">=": "GREATER_EQUAL"}
_EQUALITIES = {"in": "EQUAL", "not in": "NOT_EQUAL"}
_DIGITS_IN_INT64 = 18


def device_mask(column: ColumnBase, triple: Triple) -> cupy.ndarray:
    dtype, data = column.dtype, private.buffers_of(column)
    buffers.wait_for_cudf()
    if isinstance(dtype, cudf.CategoricalDtype):
        (passing,) = passing_categories([dtype.categories.to_arrow()], bool(dtype.ordered), triple)
        # `take` wraps round, so the code beneath a null may be anything.
        return _present(data, cupy.asarray(np.append(passing, False)).take(ColumnSlice.of(data).values()))
    kind = _arrow_type(dtype)
    if not _stays_on_device(kind):
        return cupy.asarray(column_mask(column.to_arrow(), triple))
    return _mask(data, kind, triple)


def _arrow_type(dtype: Any) -> pa.DataType:
    if hasattr(dtype, "pyarrow_dtype"):
        return dtype.pyarrow_dtype
    if hasattr(dtype, "to_arrow"):
        return dtype.to_arrow()
    if hasattr(dtype, "tz"):
        return pa.timestamp(dtype.unit, "UTC")
    return pa.string() if dtype.kind == "O" else pa.from_numpy_dtype(getattr(dtype, "numpy_dtype", dtype))


def _stays_on_device(kind: pa.DataType) -> bool:
    types = pa.types
    if types.is_list(kind):
        return _stays_on_device(kind.value_type)
    if types.is_decimal(kind):
        return bool(kind.precision <= _DIGITS_IN_INT64)
    is_count = types.is_boolean(kind) or types.is_timestamp(kind) or types.is_duration(kind)
    return is_count or is_number(kind) or is_text(kind)


def _mask(column: plc.Column, kind: pa.DataType, triple: Triple) -> cupy.ndarray:
    if not column.size():
        return cupy.asarray(column_mask(pa.nulls(0, kind), triple))
    if pa.types.is_list(kind):
        found = _mask(column.child(1), kind.value_type, for_elements(triple))
        before = cupy.zeros(len(found) + 1, np.int64)
        before[1:] = cupy.cumsum(found) if len(found) else 0
        counts = before.take(ColumnSlice.of(column).offsets())
        return _present(column, counts[1:] > counts[:-1] if triple.op == "in" else counts[1:] == counts[:-1])
    condition = condition_for(kind, triple)
    # With no value to compare, NaN must still fail.
    if column.null_count() == column.size() or not (condition.values or pa.types.is_floating(kind)):
        return _present(column, cupy.full(column.size(), condition.op == "not in"))
    if is_text(kind):
        return _present(column, _text_mask(column, condition))
    if pa.types.is_decimal(kind):
        steps = [int(Fraction(value) * Fraction(10) ** kind.scale) for value in condition.values]
        condition = condition._replace(values=steps)
    return _present(column, _numbers_mask(_stored_numbers(column, kind), condition))


def _stored_numbers(column: plc.Column, kind: pa.DataType) -> cupy.ndarray:
    """Of a 128-bit decimal, the lower half."""
    if is_number(kind):
        return ColumnSlice.of(column).values()
    type_id = {1: plc.TypeId.UINT8, 32: plc.TypeId.INT32}.get(kind.bit_width, plc.TypeId.INT64)
    words = max(1, kind.bit_width // 64)
    retyped = plc.Column(plc.DataType(type_id), column.size(), column.data(), None, 0, 0, [])
    return ColumnSlice(retyped, column.offset() * words, column.size() * words).values()[::words]


def _numbers_mask(numbers: cupy.ndarray, condition: Condition) -> cupy.ndarray:
    values = np.array(condition.values, numbers.dtype)
    if not len(values):
        passed = cupy.full(len(numbers), condition.op == "not in")
    elif condition.is_direct:
        passed = condition._replace(values=list(values)).compare(numbers)
    else:
        with sorting(wanted := cupy.asarray(values), values.itemsize, values.itemsize):
            passed = cupy.isin(numbers, wanted, invert=condition.op == "not in")
    return passed & ~cupy.isnan(numbers) if condition.op == "not in" and values.dtype.kind == "f" else passed


def _text_mask(column: plc.Column, condition: Condition) -> cupy.ndarray:
    op, values = condition
    buffers.let_cudf_read()
    if len(values) == 1:
        operator = getattr(plc.binaryop.BinaryOperator, _ORDERINGS.get(op) or _EQUALITIES[op])
        literal, boolean = plc.Scalar.from_py(values[0]), plc.DataType(plc.TypeId.BOOL8)
        found = plc.binaryop.binary_operation(column, literal, operator, boolean)
    else:
        found = plc.search.contains(plc.Column.from_arrow(pa.array(values, pa.string())), column)
    buffers.wait_for_cudf()
    passed = ColumnSlice.of(found).values()
    return ~passed if len(values) > 1 and op == "not in" else passed


def _present(column: plc.Column, passed: cupy.ndarray) -> cupy.ndarray:
    valid = ColumnSlice.of(column).valid()
    return passed if valid is None else passed & cupy.asarray(valid)
