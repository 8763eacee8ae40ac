"""What the tensor extension types of Arrow, Ray, Hugging Face, Lance and arrowgpu say about their cells."""

import json
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions import tensor_type
from arrowgpu.extensions.arrow.lists import is_list, is_number, storage_type_of
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.row_moves import copy_rows
from arrowgpu.vectors.value_types import BFLOAT16

_CANONICAL = "arrow.fixed_shape_tensor"
_RAY = ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_HUGGING_FACE = "datasets.features.features.Array"
_LANCE_BFLOAT16 = "lance.bfloat16"


@dataclass(frozen=True)
class CellFormat:
    """Values held as `stored` are to be read as `dtype`, in the physical `shape` if the type states one."""

    stored: np.dtype
    dtype: np.dtype
    shape: tuple[int, ...] | None = None
    permutation: tuple[int, ...] | None = None

    def logical_shape(self) -> tuple[int, ...] | None:
        if self.shape is None or self.permutation is None:
            return self.shape
        return tuple(self.shape[axis] for axis in self.permutation)

    def apply(self, rows: Array) -> Array:
        """The cells in their logical order: a view of `rows`, unless there is a permutation."""
        if self.shape is None:
            return rows.view(self.dtype)
        expected, found = prod(self.shape) * self.dtype.itemsize // self.stored.itemsize, prod(rows.shape[1:])
        if found != expected:
            raise InvalidValueError(
                f"the column's type gives its rows the shape {tensor_type.shape_text(self.shape)}, which is "
                f"{expected} stored values, but they hold {found}; write the column again"
            )
        cells = rows.reshape(len(rows), found).view(self.dtype).reshape(len(rows), *self.shape)
        if self.permutation is None:
            return cells
        # The spec: logical axis i is physical axis permutation[i]. pyarrow's own conversion inverts it.
        return copy_rows(cells.transpose(0, *(axis + 1 for axis in self.permutation)))


def cell_format(field: pa.Field) -> CellFormat:
    """The format of a field of (nested) lists of numbers, whether or not pyarrow knows its extension."""
    stored, dtype = _leaf_types(field)
    name, metadata = _extension(field)
    if isinstance(field.type, pa.FixedShapeTensorType):
        return _permuted(stored, field.type.shape, field.type.permutation)
    if name == tensor_type.EXTENSION_NAME:
        dtype, shape = tensor_type.read_metadata(metadata)
        if stored != tensor_type.stored_type(dtype):
            raise InvalidTypeError(
                f"{name} holds {dtype.name} as {tensor_type.stored_type(dtype)}, but found {stored}; "
                "write the column again"
            )
        return CellFormat(stored, dtype, shape)
    stated = _json_or_none(metadata)
    if name == _CANONICAL and isinstance(stated, dict):
        return _permuted(stored, stated.get("shape"), stated.get("permutation"))
    if name.startswith(_HUGGING_FACE) and isinstance(stated, list) and stated:
        stated = stated[0]
    elif name not in _RAY:
        stated = None
    # Hugging Face may leave the first axis open; then the rows decide.
    if isinstance(stated, list) and stated and None not in stated:
        return CellFormat(stored, dtype, tensor_type.as_cell_shape(stated))
    return CellFormat(stored, dtype)


def _permuted(dtype: np.dtype, shape: Any, permutation: Any) -> CellFormat:
    shape = tensor_type.as_cell_shape(shape if shape != [] else 1)
    identity = list(range(len(shape)))
    if not permutation or permutation == identity:
        return CellFormat(dtype, dtype, shape)
    if sorted(permutation) != identity:
        raise InvalidValueError(
            f"{permutation} is no permutation of {len(shape)} axes; write the column again"
        )
    return CellFormat(dtype, dtype, shape, tuple(permutation))


def _leaf_types(field: pa.Field) -> tuple[np.dtype, np.dtype]:
    leaf = field
    while is_list(storage_type_of(leaf.type)):
        leaf = storage_type_of(leaf.type).value_field
    values = storage_type_of(leaf.type)
    if leaf is not field:
        if _extension(leaf)[0] == _LANCE_BFLOAT16 and values == pa.binary(2):
            return np.dtype("uint16"), BFLOAT16
        if is_number(values) or pa.types.is_null(values):
            dtype = np.dtype("float32") if pa.types.is_null(values) else tensor_type.value_type_from(values)
            return dtype, dtype
    sparse = pa.types.is_struct(values) or pa.types.is_map(values)
    raise InvalidTypeError(
        f"expected a list of numbers in each row, found Arrow type {field.type}; "
        + ("read sparse vectors with ag.sparse" if sparse else "cast it to lists of floats or integers")
    )


def _extension(field: pa.Field) -> tuple[str, bytes]:
    """The extension's name and metadata, which stay on the field when its library is not imported."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, metadata.get(b"ARROW:extension:metadata", b"")


def _json_or_none(metadata: bytes) -> Any:
    # Some versions of Ray pickle the shape. That is never loaded: the rows are read flat.
    try:
        return json.loads(metadata)
    except ValueError:
        return None
