"""Handing a tensor column's rows to other libraries as one array."""

from typing import Any

import numpy as np
import pyarrow as pa
from pandas.api.extensions import no_default

from arrowgpu.backends import placement
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.arrow.lists import is_list
from arrowgpu.extensions.arrow.metadata import cell_format
from arrowgpu.extensions.arrow.tensor import dense_to_arrow, dense_to_lists
from arrowgpu.extensions.interchange import dlpack
from arrowgpu.extensions.tensor_type import shape_text, stored_type
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.loans import Loan
from arrowgpu.vectors.row_moves import copy_rows
from arrowgpu.vectors.value_types import VALUE_TYPES


class ExportError(ArrowGpuError, BufferError, ValueError):
    """The rows cannot be exported as asked. DLPack wants a `BufferError` for that."""


def to_numpy(rows: Dense, na_value: Any) -> np.ndarray:
    filled = placement.move(_filled(rows, na_value), "cpu")
    values = filled.values.view()
    values.flags.writeable = filled is not rows
    return values


def to_cupy(rows: Dense, copy: bool, na_value: Any) -> Array:
    device = placement.target_gpu() if rows.device == "cpu" else rows.device
    filled = placement.move(_filled(rows, na_value), device)
    if filled is not rows:
        return filled.values
    return copy_rows(rows.values) if copy else _lend_on_device(rows)


def to_dlpack(rows: Dense, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    if rows.has_nulls:
        raise ExportError(f"{_null_rows(rows)}, which DLPack cannot mark; drop them, or use fillna first")
    device = rows.device if dl_device is None else _device_named(dl_device)
    versioned = max_version is not None and max_version[0] >= 1
    if device != rows.device:
        obstacle = f"the column is on {rows.device} and {device} was asked for"
    elif device == "cpu" and not dlpack.NUMPY_HAS_VERSIONS:
        obstacle = "a host column is lent read-only, which needs NumPy 2.1 or later"
    elif device == "cpu" and not versioned:
        obstacle = "a host column is lent read-only, which DLPack before 1.0 cannot say"
    elif rows.values.strides[0] < 0:
        obstacle = "the rows are reversed, and consumers such as torch cannot take a negative stride"
    else:
        obstacle = None
    if obstacle and copy is False:
        raise ExportError(f"the rows cannot be exported without a copy: {obstacle}; allow one with copy=None")

    # torch writes through a read-only capsule all the same.
    copied = bool(copy or obstacle or (copy is None and device == "cpu" and rows.is_frozen))
    if copied:
        values = dlpack.exportable(
            (rows.copy() if device == rows.device else placement.move(rows, device)).values
        )
    elif device == "cpu":
        values = dlpack.exportable(rows.values)
        values.flags.writeable = False
        rows.lend(values, writable=False)
    else:
        values = dlpack.exportable(_lend_on_device(rows))
    return dlpack.produce(values, rows.dtype, stream=stream, max_version=max_version, copied=copied)


def to_arrow_type(rows: Dense, arrow_type: pa.DataType) -> pa.Array:
    """The rows as another tensor type, or as flat or nested lists of any numeric type."""
    form = cell_format(pa.field("rows", arrow_type))
    if form.shape is None and form.dtype == stored_type(rows.dtype) != rows.dtype:
        # pyarrow asks for an extension type by its storage type, which wants our bits and not a cast.
        return dense_to_lists(rows).storage.cast(arrow_type)
    shape = form.shape
    if shape is None:
        shape = rows.cell_shape if is_list(getattr(arrow_type, "value_type", None)) else (rows.width,)
    if np.prod(shape) != rows.width or form.permutation is not None:
        raise InvalidTypeError(
            f"rows of {shape_text(rows.cell_shape)} values do not fit {arrow_type}; "
            "ag.tensor_type gives the type that does"
        )
    rows = placement.move(rows, "cpu").astype(form.dtype).reshape(shape)
    if not isinstance(arrow_type, pa.BaseExtensionType):
        return dense_to_lists(rows).cast(arrow_type)
    storage = dense_to_arrow(rows).storage
    return pa.ExtensionArray.from_storage(arrow_type, storage.cast(arrow_type.storage_type))


def _lend_on_device(rows: Dense) -> Array:
    loan = Loan()
    return loan.over(rows.lend(loan, writable=True))


def _filled(rows: Dense, na_value: Any) -> Dense:
    """`rows` themselves if none is null, else a copy with `na_value` in those."""
    if rows.valid is None or not rows.has_nulls:
        return rows
    if na_value is no_default:
        raise InvalidValueError(
            f"{_null_rows(rows)}, which an array cannot mark; pass na_value=, or drop them"
        )
    with about("na_value"):
        fill = np.asarray(na_value)
        if fill.dtype not in VALUE_TYPES or fill.shape not in ((), rows.cell_shape):
            raise InvalidValueError(
                f"expected a number or a row of {shape_text(rows.cell_shape)} numbers, found {na_value!r:.60}"
            )
        try:
            row = Dense(np.broadcast_to(fill, (1, *rows.cell_shape)).copy()).astype(rows.dtype)
        except InvalidValueError:
            raise InvalidValueError(
                f"{rows.dtype.name} cannot hold {na_value!r:.60}; choose another, or use astype first"
            ) from None
    filled = rows.copy()
    filled.write(np.flatnonzero(~rows.valid), placement.move(row, rows.device))
    return filled


def _null_rows(rows: Dense) -> str:
    assert rows.valid is not None
    nulls = np.flatnonzero(~rows.valid)
    return f"the column has null rows ({len(nulls):,}, the first being row {nulls[0]})"


def _device_named(dl_device: Any) -> str:
    code = tuple(map(int, dl_device))
    for device in ("cpu", f"cuda:{code[1]}"):
        if dlpack.device_code(device) == code:
            return device if device == "cpu" else availability.require(device)
    raise ExportError(f"the rows can go to the CPU or to CUDA, not to DLPack device {code}")
