"""SciPy's sparse .npz files, and NumPy's, whose arrays become columns."""

import zipfile
import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.io.matrices.npy import as_rows, read_array
from arrowgpu.io.paths import cut_short
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.source import Source, size_of
from arrowgpu.vectors.sparse import Sparse

# Deflate cannot shrink anything further than this.
_BEST_COMPRESSION = 1032
# Coordinates do not store empty rows, so only this bounds what their number may claim.
_MOST_EMPTY_ROWS = 1 << 26


def read_npz(source: Source, request: Request) -> dict[str, Any]:
    arrays = _arrays(source)
    if {"format", "shape", "data"} <= set(arrays):
        return {MATRIX_COLUMN: _sparse_rows(arrays, request.dim_of(MATRIX_COLUMN))}
    if len(arrays) == 1:
        return {MATRIX_COLUMN: as_rows(*arrays.values())}
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or () in lengths:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "none"
        raise InvalidValueError(
            f"expected a SciPy sparse matrix, or arrays with the same number of rows, found {found}; "
            "pick one with np.load and pass it to ag.tensor"
        )
    columns = {}
    for name, array in arrays.items():
        with about(f"array {name!r}"):
            columns[name] = as_rows(array) if array.ndim > 1 else _scalars(array)
    return columns


def _arrays(source: Source) -> dict[str, np.ndarray]:
    arrays = {}
    try:
        with source.open() as whole, zipfile.ZipFile(whole) as archive:
            size = size_of(whole)
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                stored = member.compress_type == zipfile.ZIP_STORED
                most = min(member.compress_size, size) * (1 if stored else _BEST_COMPRESSION)
                with about(f"array {name!r}"):
                    if member.file_size > most:
                        raise cut_short("its values", member.file_size, most)
                    with archive.open(member) as file:
                        arrays[name] = read_array(file, member.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidValueError(
            f"it is not a valid .npz file, or is cut short ({error}); save it again"
        ) from None
    return arrays


def _scalars(array: np.ndarray) -> pa.Array:
    try:
        return pa.array(array.astype(array.dtype.newbyteorder("=")))
    except pa.ArrowException:
        raise InvalidTypeError(f"a column cannot hold {array.dtype} values; save numbers or text") from None


def _sparse_rows(arrays: dict[str, np.ndarray], dim: int | None) -> Sparse:
    try:
        matrix = _matrix(arrays)
    except ArrowGpuError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise InvalidValueError(
            f"it is not a valid SciPy sparse matrix ({error}); write it with scipy.sparse.save_npz"
        ) from None
    # The arrays are ours alone, so the column may keep copies derived from them.
    rows = as_sparse(matrix, dim)
    return Sparse(rows.csr, rows.dim)


def _matrix(arrays: dict[str, np.ndarray]) -> Any:
    """What `scipy.sparse.load_npz` builds, from arrays that were checked before they were allocated."""
    import scipy.sparse

    layout, shape, data = arrays["format"].astype(str).item(), tuple(arrays["shape"].tolist()), arrays["data"]
    if layout != "csr" and len(shape) > 1 and shape[0] > _MOST_EMPTY_ROWS + data.size:
        raise InvalidValueError(
            f"its header claims {shape[0]:,} rows, and it holds only {data.size:,} values; "
            "if that is right, save the matrix as CSR"
        )
    if layout == "coo":
        coordinates = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        return scipy.sparse.coo_array((data, tuple(coordinates)), shape=shape)
    if layout == "dia":
        return scipy.sparse.dia_array((data, arrays["offsets"]), shape=shape)
    containers = {"csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_array, "bsr": scipy.sparse.bsr_array}
    matrix = containers[layout]((data, arrays["indices"], arrays["indptr"]), shape=shape)
    if layout != "csr":
        # Converting trusts the indices.
        matrix.check_format(full_check=True)
    return matrix
