"""Sparse rows as some layout gave them, and the one place where they are checked and put in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, aligned_empty, on_device_of, to_host
from arrowgpu.vectors.row_moves import address_of, copy_rows
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr
from arrowgpu.vectors.value_types import as_value_type, type_holding

UNSTATED = -1
"""In `Entries.dims`, a row that does not say how wide it is."""

WIDTH_NAMES = ("dim", "size", "dimension", "dimensions")
"""The fields and attributes in which a row may state its width."""


@dataclass(slots=True)
class Entries:
    """Unchecked rows: indices of any integer type, in any order. Null rows have no entries.

    `dims` is the width that the data states, for all rows or for each. `base` is the first index, where the
    layout fixes it. `shared` says that the arrays are the caller's.
    """

    csr: Csr
    valid: np.ndarray | None = None
    dims: int | np.ndarray = UNSTATED
    base: int | None = None
    shared: bool = False


def check_dim(dim: Any) -> int:
    if not isinstance(dim, Integral) or isinstance(dim, bool):
        raise InvalidTypeError(f"dim must be a whole number, the width of the vectors, not {dim!r}")
    if not 0 < int(dim) < 2**63:
        raise InvalidValueError(f"dim must be at least 1 and below 2**63, not {dim}")
    return int(dim)


def check_index_base(index_base: Any) -> int:
    if not isinstance(index_base, Integral) or isinstance(index_base, bool) or index_base not in (0, 1):
        raise InvalidValueError(f"index_base must be 0 or 1, the first index of a row, not {index_base!r}")
    return int(index_base)


def check_lengths(index_counts: np.ndarray, value_counts: np.ndarray, rows: Sequence[int] | Array) -> None:
    unequal = index_counts != value_counts
    if unequal.any():
        at = int(unequal.argmax())
        raise InvalidValueError(
            f"length mismatch: row {rows[at]} has {index_counts[at]} indices and {value_counts[at]} values; "
            "give each index one value, or make the row null"
        )


def concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Host arrays end to end, in aligned memory of a type that holds them all."""
    dtype = type_holding([array.dtype for array in arrays if len(array)] or [arrays[0].dtype])
    return np.concatenate(arrays, out=aligned_empty((sum(map(len, arrays)),), dtype), casting="unsafe")


def join(parts: Sequence[Entries]) -> Entries:
    """The chunks of one host column as one."""
    if len(parts) == 1:
        return parts[0]
    counts = [np.diff(part.csr.offsets) for part in parts]
    sized = list(zip(parts, map(len, counts), strict=True))
    csr = Csr(
        sparse_csr.offsets_from(np.concatenate(counts)),
        concatenate([part.csr.indices for part in parts]),
        concatenate([part.csr.values for part in parts]),
    )
    valid = np.concatenate(
        [np.ones(rows, bool) if part.valid is None else part.valid for part, rows in sized]
    )
    dims = np.concatenate([np.broadcast_to(part.dims, rows) for part, rows in sized])
    return Entries(csr, valid, dims, parts[0].base)


def build(
    entries: Entries, dim: Any = None, index_base: int = 0, dtype: Any = None, copy: bool = True
) -> Sparse:
    """A column of `entries`. Without `copy` it shares whichever of their arrays need no change."""
    given = entries.csr
    base = index_base if entries.base is None else entries.base
    with on_device_of(given.values):
        csr = _trimmed(given)
        width = _width(entries, dim, base)
        _check_range(csr, width, base)
        offsets, indices, values = csr
        if base:
            indices = indices - 1
        csr = Csr(offsets, indices, _typed(values, dtype, offsets))
        # Narrowing 64-bit indices would copy them.
        if copy or not offsets.dtype == indices.dtype == np.int64 or not entries.shared:
            csr = sparse_csr.packed(csr, width)
        csr = sparse_csr.canonical(csr, width)
        csr = Csr(*(_owned(new, old, copy and entries.shared) for new, old in zip(csr, given, strict=True)))
    borrowed = entries.shared and any(_overlap(new, old) for new, old in zip(csr, given, strict=True))
    valid = None if entries.valid is None or entries.valid.all() else entries.valid
    return Sparse(csr, width, valid, borrowed=borrowed)


def _trimmed(csr: Csr) -> Csr:
    """`csr` without room to spare, its offsets checked: kernels would read wherever they pointed."""
    offsets, indices, values = csr
    if indices.dtype.kind not in "iu":
        raise InvalidTypeError(f"sparse indices must be integers, found {indices.dtype}")
    total = int(offsets[-1])
    falls = len(offsets) > 1 and bool((offsets[1:] < offsets[:-1]).any())
    if falls or int(offsets[0]) != 0 or total > min(len(indices), len(values)):
        raise InvalidValueError(
            f"the row offsets (indptr) must rise from 0 to the {len(values):,} stored values, "
            f"found {to_host(offsets)}; rebuild the matrix"
        )
    return Csr(offsets, indices[:total], values[:total])


def _width(entries: Entries, dim: Any, base: int) -> int:
    wanted = None if dim is None else check_dim(dim)
    dims = np.atleast_1d(entries.dims)
    rows = np.flatnonzero(dims != UNSTATED)
    if len(rows) == 0:
        if wanted is not None:
            return wanted
        indices = entries.csr.indices
        least = f"N, with N at least {int(indices.max()) + 1 - base}" if len(indices) else "N"
        raise InvalidValueError(f"these sparse rows do not state their width; pass it as dim={least}")
    stated = int(dims[rows[0]])
    if (dims[rows] != stated).any():
        widths, firsts, counts = np.unique(dims[rows], return_index=True, return_counts=True)
        usual = widths[np.lexsort((firsts, -counts))[0]]
        odd = rows[dims[rows] != usual][0]
        raise InvalidValueError(
            f"the rows are ragged: row {odd} has width {dims[odd]}, expected {usual}; "
            "give every row the same width, or make the odd ones null"
        )
    if wanted not in (None, stated):
        raise InvalidValueError(f"dim={wanted} was given, but the data states width {stated}; leave dim out")
    return check_dim(stated)


def _check_range(csr: Csr, dim: int, base: int) -> None:
    indices = csr.indices
    if len(indices) == 0:
        return
    low, high = int(indices.min()), int(indices.max())
    if base <= low and high < dim + base:
        return
    indices = to_host(indices)
    entry = int(((indices < base) | (indices >= dim + base)).argmax())
    found = int(indices[entry])
    if base == 1 and found == 0:
        way_out = "if the indices start at 0, pass index_base=0"
    elif base == 0 and low >= 1 and high == dim:
        way_out = "if the indices start at 1, pass index_base=1"
    else:
        way_out = (
            "correct the row" if found < 0 else f"correct the row, or pass dim={high + 1 - base} or more"
        )
    raise InvalidValueError(
        f"row {sparse_csr.row_of_entry(csr.offsets, entry)} has index {found}, "
        f"expected {base} to {dim + base - 1} for width {dim}; {way_out}"
    )


def _typed(values: Array, dtype: Any, offsets: Array) -> Array:
    if values.dtype == bool:
        values = values.view(np.uint8)
    native = as_value_type(values.dtype)
    values = values if values.dtype == native else values.astype(native)
    wanted = native if dtype is None else as_value_type(dtype)
    return sparse_csr.cast(values, wanted, offsets)


def _owned(array: Array, given: Array, must_copy: bool) -> Array:
    usable = array.flags.c_contiguous and address_of(array) % array.dtype.itemsize == 0
    if not usable or (must_copy and _overlap(array, given)):
        return copy_rows(array)
    return array


def _overlap(array: Array, given: Array) -> bool:
    if isinstance(array, np.ndarray):
        return np.may_share_memory(array, given)
    return len(array) > 0 and array.data.ptr == given.data.ptr
