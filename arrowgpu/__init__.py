"""Vectors as first-class dataframe columns, with exact search on the GPU."""

from arrowgpu.accessor import gpuvec
from arrowgpu.errors import ArrowGpuError, VectorWarning
from arrowgpu.extensions.sparse_input import sparse
from arrowgpu.extensions.sparse_type import sparse_type
from arrowgpu.extensions.tensor_input import tensor
from arrowgpu.extensions.tensor_type import tensor_type
from arrowgpu.frames.convert import to_arrow, to_cudf, to_pandas
from arrowgpu.io.reading import read
from arrowgpu.io.writing import write
from arrowgpu.options import option_context, set_options

__version__ = "0.1.0"

__all__ = [
    "ArrowGpuError",
    "VectorWarning",
    "gpuvec",
    "option_context",
    "read",
    "set_options",
    "sparse",
    "sparse_type",
    "tensor",
    "tensor_type",
    "to_arrow",
    "to_cudf",
    "to_pandas",
    "write",
]
