"""Gathering and scattering single values between dense and sparse columns."""

from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError, OutOfRangeError, about
from arrowgpu.ops.grouped import checked_reduction
from arrowgpu.ops.operands import at_work, streaming_device, valid_in_all
from arrowgpu.ops.streaming import joined_from_blocks
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import copy_rows, new_rows_on
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr

# For each row and each entry: the result, and the pattern without its null rows.
_EXTRA_BYTES = 48, 64


def gather_elements(rows: Vectors, pattern: Sparse) -> Sparse:
    """The values of `rows` at the indices of `pattern`, or of its only row."""
    with backend_for(rows.device).activate():
        dense, pattern = _paired(rows, pattern)
    backend = backend_for(streaming_device(rows.device))
    with backend.activate():
        if not len(dense):
            return _gathered(backend, dense, pattern)
        return joined_from_blocks(
            backend,
            [dense, pattern],
            rows.device,
            lambda blocks, _: _gathered(backend, *blocks),
            *_EXTRA_BYTES,
        )


def _gathered(backend: Backend, dense: Dense, pattern: Sparse) -> Sparse:
    valid = valid_in_all([dense, pattern], len(dense))
    if valid is not None:
        pattern = pattern.take(np.where(valid, np.arange(len(dense)), -1))
    offsets, indices, _ = pattern.csr
    # Copies, since either column may yet lend its arrays to someone who writes.
    found = Csr(copy_rows(offsets), copy_rows(indices), new_rows_on(dense.device, indices.shape, dense.dtype))
    if len(indices):
        backend.gather_elements(dense.matrix, found)
    return Sparse(found, dense.width, valid)


def scatter_elements(rows: Vectors, entries: Sparse, op: Any) -> Dense:
    """A copy of `rows` with `entries`, or their only row, written or added."""
    checked_reduction(op, "op", ("set", "add"))
    home, rows = rows.device, at_work(rows)
    backend = backend_for(rows.device)
    with backend.activate():
        dense, entries = _paired(rows, entries)
        csr = entries.csr
        with about("the sparse column"):
            csr = csr._replace(values=sparse_csr.cast(csr.values, dense.dtype, csr.offsets))
        result = Dense(dense.copy().values, valid_in_all([dense, entries], len(dense)))
        if len(csr.indices):
            backend.scatter_elements(result.matrix, csr, op == "add")
    return placement.move(result, home)


def _paired(rows: Vectors, sparse: Sparse) -> tuple[Dense, Sparse]:
    """The two on one device, with a sparse row for each dense one and every index in range."""
    if not isinstance(rows, Dense):
        raise InvalidTypeError(
            "expected a dense column and found a sparse one; convert it with .gpuvec.to_dense()"
        )
    if len(sparse) not in (1, len(rows)):
        raise InvalidValueError(
            f"expected one sparse row, or one for each of the {len(rows):,} rows, and found {len(sparse):,}"
        )
    # Borrowed indices may have been changed since they were checked.
    if sparse.dim != rows.width or not sparse.keeps_copies:
        _check_indices(placement.move(sparse, rows.device).csr, rows.width)
    if sparse.dim != rows.width:
        raise InvalidValueError(
            f"expected sparse rows of width {rows.width}, as the dense ones have, and found {sparse.dim}; "
            f"make them with dim={rows.width}"
        )
    sparse = placement.move(sparse, rows.device)
    return rows, sparse if len(sparse) == len(rows) else sparse.take(np.zeros(len(rows), np.int64))


def _check_indices(csr: Csr, width: int) -> None:
    if not len(csr.indices) or (int(csr.indices.min()) >= 0 and int(csr.indices.max()) < width):
        return
    indices = to_host(csr.indices)
    entry = int(((indices < 0) | (indices >= width)).argmax())
    raise OutOfRangeError(
        f"sparse row {sparse_csr.row_of_entry(csr.offsets, entry)} has index {indices[entry]}, which is "
        f"out of range: the dense rows' indices are 0 to {width - 1}. Nothing was written"
    )
