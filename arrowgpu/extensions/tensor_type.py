"""The Arrow types of tensor columns."""

import json
from contextlib import suppress
from math import prod
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions.arrow.lists import is_number
from arrowgpu.vectors.value_types import BFLOAT16, as_value_type

EXTENSION_NAME = "arrowgpu.tensor"

_STAND_INS: dict[np.dtype, np.dtype] = {
    BFLOAT16: np.dtype("uint16"),
    np.dtype("complex64"): np.dtype("float32"),
    np.dtype("complex128"): np.dtype("float64"),
}


def tensor_type(value_type: Any, shape: Any) -> pa.DataType:
    """The Arrow type of a tensor column.

    It is Arrow's canonical ``arrow.fixed_shape_tensor``. For bfloat16 and complex values, which Arrow
    lacks, it is ``arrowgpu.tensor`` over a fixed-size list of uint16, or of real, imaginary floats.

    Parameters
    ----------
    value_type : str, NumPy dtype or Arrow type
    shape : int or sequence of int
        The shape of one row.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> ag.tensor_type("float32", (28, 28)).extension_name
    'arrow.fixed_shape_tensor'
    >>> ag.tensor_type("bfloat16", 384).storage_type
    FixedSizeListType(fixed_size_list<item: uint16>[384])
    """
    dtype, shape = value_type_from(value_type), as_cell_shape(shape)
    stored = stored_type(dtype)
    item = pa.from_numpy_dtype(stored)
    if stored == dtype:
        return pa.fixed_shape_tensor(item, shape)
    return TensorType(dtype, shape, pa.list_(item, prod(shape) * dtype.itemsize // stored.itemsize))


class TensorType(pa.ExtensionType):
    """Tensors of a value type that Arrow lacks."""

    pandas_dtype: ClassVar[type]
    """Set by `tensor_array`, which builds on this module."""

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], storage_type: pa.DataType) -> None:
        self.dtype, self.shape = dtype, shape
        super().__init__(storage_type, EXTENSION_NAME)

    def __arrow_ext_serialize__(self) -> bytes:
        return json.dumps({"shape": list(self.shape), "dtype": self.dtype.name}).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Self:
        return cls(*read_metadata(serialized), storage_type)

    def __eq__(self, other: object) -> bool:
        # pyarrow's own comparison leaves the metadata out.
        return isinstance(other, TensorType) and self._identity() == other._identity()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Any, ...]:
        return self.dtype, self.shape, self.storage_type

    def to_pandas_dtype(self) -> Any:
        return self.pandas_dtype(self.dtype, self.shape)


def read_metadata(serialized: bytes) -> tuple[np.dtype, tuple[int, ...]]:
    """The value type and cell shape in an ``arrowgpu.tensor``'s metadata."""
    try:
        metadata = json.loads(serialized)
        return as_value_type(metadata["dtype"]), as_cell_shape(metadata["shape"])
    except (ValueError, KeyError, TypeError):
        raise InvalidValueError(
            f'{EXTENSION_NAME} metadata must be JSON with a "shape" and a "dtype", '
            f"found {serialized[:80]!r}; write the column again"
        ) from None


def stored_type(dtype: np.dtype) -> np.dtype:
    """The type in which Arrow holds values of `dtype`."""
    return _STAND_INS.get(dtype, dtype)


def value_type_from(spelling: Any) -> np.dtype:
    """`as_value_type`, which here also takes Arrow's and torch's spellings."""
    if isinstance(spelling, pa.DataType):
        return as_value_type(spelling.to_pandas_dtype() if is_number(spelling) else f"Arrow's {spelling}")
    if type(spelling).__module__ == "torch":
        return as_value_type(str(spelling).removeprefix("torch."))
    return as_value_type(spelling)


def as_cell_shape(shape: Any) -> tuple[int, ...]:
    axes = tuple(shape) if np.iterable(shape) else (shape,)
    if not all(isinstance(axis, Integral) and not isinstance(axis, bool) for axis in axes):
        raise InvalidTypeError(f"shape must be whole numbers, such as 384 or (28, 28); found {shape!r}")
    axes = tuple(map(int, axes))
    if not axes or min(axes) < 1 or prod(axes) >= 2**31:
        raise InvalidValueError(
            f"a row needs one axis or more and from 1 to 2**31 - 1 values; found shape {axes}"
        )
    return axes


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


# Importing the package a second time, as a reloader does, finds the name taken.
with suppress(pa.ArrowKeyError):
    pa.register_extension_type(tensor_type(BFLOAT16, 1))
