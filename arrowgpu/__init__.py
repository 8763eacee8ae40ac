"""Vectors as first-class dataframe columns, with exact search on the GPU."""

from importlib import import_module as _import_module
from typing import Any as _Any

from arrowgpu.accessor import gpuvec
from arrowgpu.accessor.registration import when_imported as _when_imported
from arrowgpu.errors import ArrowGpuError, VectorWarning
from arrowgpu.extensions.make_sparse import sparse
from arrowgpu.extensions.sparse_type import sparse_type
from arrowgpu.extensions.tensor_type import tensor_type
from arrowgpu.frames.convert import to_arrow, to_cudf, to_pandas
from arrowgpu.frames.make_tensor import tensor
from arrowgpu.io.reading import read
from arrowgpu.io.writing import write
from arrowgpu.options import option_context, set_options

__version__ = "0.1.0"

# Loaded on first use, since scikit-learn and Flight are slow to import.
_HOMES = {
    "BM25": "estimators.bm25",
    "DBSCAN": "estimators.dbscan",
    "Flatten": "estimators.flatten",
    "HDBSCAN": "estimators.hdbscan",
    "Index": "accessor.index",
    "KMeans": "estimators.kmeans",
    "NearestNeighbors": "estimators.neighbours",
    "PCA": "estimators.pca",
    "Ridge": "estimators.ridge",
    "UMAP": "estimators.umap",
    "connect": "flight.client.api",
    "load_index": "accessor.index",
    "to_plain": "frames.plain",
}

__all__ = [
    "BM25",
    "DBSCAN",
    "HDBSCAN",
    "PCA",
    "UMAP",
    "ArrowGpuError",
    "Flatten",
    "Index",
    "KMeans",
    "NearestNeighbors",
    "Ridge",
    "VectorWarning",
    "connect",
    "gpuvec",
    "load_index",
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
    "to_plain",
    "write",
]

_when_imported(["dask.dataframe"], lambda _: _import_module("arrowgpu.dask.registration").attach())


def __getattr__(name: str) -> _Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    """The subpackages are no part of the public surface."""
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
