"""The Arrow type of sparse vectors."""

import json
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.raw_csr import check_dim
from arrowgpu.extensions.tensor_type import stored_type, value_type_from
from arrowgpu.vectors.sparse_csr import index_type
from arrowgpu.vectors.value_types import as_value_type

EXTENSION_NAME = "arrowgpu.sparse_vector"


class SparseVectorType(pa.ExtensionType):
    """`large_list<struct<index, value>>`, whose three buffers are those of a CSR matrix."""

    pandas_dtype: ClassVar[type]
    """Set by `sparse_array`, which builds on this module."""

    def __init__(self, value_type: np.dtype, dim: int, storage: pa.DataType | None = None) -> None:
        self.value_dtype, self.dim = value_type, dim
        if storage is None:
            index = pa.from_numpy_dtype(index_type(dim, 0))
            storage = pa.large_list(pa.struct([("index", index), ("value", stored_value_type(value_type))]))
        super().__init__(storage, EXTENSION_NAME)

    def __arrow_ext_serialize__(self) -> bytes:
        return json.dumps({"dim": self.dim, "dtype": self.value_dtype.name}).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Self:
        # Other libraries hand the storage back with their own offsets and field names.
        return cls(*read_metadata(serialized), storage_type)

    def __hash__(self) -> int:
        return hash((EXTENSION_NAME, self.value_dtype, self.dim))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, SparseVectorType)
            and (self.value_dtype, self.dim) == (other.value_dtype, other.dim)
            and self.storage_type == other.storage_type
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def to_pandas_dtype(self) -> Any:
        return self.pandas_dtype(self.value_dtype, self.dim)


def sparse_type(value_type: Any, dim: int) -> pa.ExtensionType:
    """The Arrow type of sparse vectors: ``arrowgpu.sparse_vector`` over ``large_list<struct<index, value>>``.

    Parameters
    ----------
    value_type : str, NumPy dtype or Arrow type
        Arrow lacks two kinds, so bfloat16 is stored as uint16 and a complex number as a pair of floats.
    dim : int
        The width of the vectors. Indices are int32, or int64 where the width needs it.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> vectors = ag.sparse_type("float32", 50_000)
    >>> print(vectors.storage_type)
    large_list<item: struct<index: int32, value: float>>
    >>> vectors.dim
    50000
    """
    return SparseVectorType(value_type_from(value_type), check_dim(dim))


def stored_value_type(value_type: np.dtype) -> pa.DataType:
    stored = pa.from_numpy_dtype(stored_type(value_type))
    return pa.list_(stored, 2) if value_type.kind == "c" else stored


def read_metadata(serialized: bytes) -> tuple[np.dtype, int]:
    try:
        stated = json.loads(serialized)
        return as_value_type(stated["dtype"]), check_dim(stated["dim"])
    except (ValueError, TypeError, KeyError):
        raise InvalidValueError(
            f'the metadata of {EXTENSION_NAME} must be {{"dim": N, "dtype": name}}, found {serialized[:80]!r}'
        ) from None


# A reloaded module finds the name taken.
with suppress(pa.ArrowKeyError):
    pa.register_extension_type(SparseVectorType(np.dtype(np.float32), 1))
