"""Compressed sparse rows, written once for NumPy and CuPy. No function here changes its input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arrowgpu.errors import InvalidValueError
from arrowgpu.vectors.arrays import Array, namespace, on_device_of, to_host
from arrowgpu.vectors.casting import cast_rows, widened
from arrowgpu.vectors.row_moves import copy_into, copy_rows, new_rows
from arrowgpu.vectors.sorting import argsort
from arrowgpu.vectors.value_types import BFLOAT16

INT32_MAX = 2**31 - 1


class Csr(NamedTuple):
    """Row i holds `values[offsets[i]:offsets[i + 1]]` at the `indices` of the same range."""

    offsets: Array
    indices: Array
    values: Array


def index_type(dim: int, entries: int) -> np.dtype:
    """The type of both offsets and indices: SciPy and cuSPARSE want one for the two."""
    return np.dtype(np.int32 if max(dim, entries) <= INT32_MAX else np.int64)


def packed(csr: Csr, dim: int) -> Csr:
    """`csr` with offsets and indices of the narrowest type that serves."""
    narrowest = index_type(dim, len(csr.indices))
    with on_device_of(csr.values):
        return Csr(_as_type(csr.offsets, narrowest), _as_type(csr.indices, narrowest), csr.values)


def offsets_from(counts: Array) -> Array:
    xp = namespace(counts)
    offsets = xp.zeros(len(counts) + 1, np.int64)
    if len(counts):
        offsets[1:] = xp.cumsum(counts, dtype=np.int64)
    return offsets


def entry_rows(offsets: Array, entries: int) -> Array:
    """The row of each entry."""
    xp = namespace(offsets)
    if xp is np:
        return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return xp.searchsorted(offsets, xp.arange(entries, dtype=offsets.dtype), side="right") - 1


def row_of_entry(offsets: Array, entry: int) -> int:
    return int(np.searchsorted(to_host(offsets), entry, side="right")) - 1


def window(csr: Csr, start: int, stop: int) -> Csr:
    """Rows `start` to `stop`. Indices and values are views."""
    with on_device_of(csr.values):
        offsets = csr.offsets[start : stop + 1]
        first, last = int(offsets[0]), int(offsets[-1])
        rebased = offsets - offsets.dtype.type(first) if first else offsets
        return Csr(rebased, csr.indices[first:last], csr.values[first:last])


def take(csr: Csr, rows: Array, dim: int) -> Csr:
    """The rows at `rows`, which are in range. -1 gives an empty row."""
    xp = namespace(csr.values)
    with on_device_of(csr.values):
        rows = xp.asarray(rows, dtype=np.int64)
        # -1 reads offsets[0] - offsets[-1], which is never positive.
        starts = csr.offsets[rows].astype(np.int64)
        offsets = offsets_from(xp.maximum(csr.offsets[rows + 1] - starts, 0))
        total = int(offsets[-1])
        sources = (starts - offsets[:-1])[entry_rows(offsets, total)] + xp.arange(total)
        return packed(Csr(offsets, gather(csr.indices, sources), gather(csr.values, sources)), dim)


def gather(array: Array, positions: Array) -> Array:
    """`array[positions]` for a flat array and positions in range, in aligned memory."""
    found = _new(array, len(positions), array.dtype)
    if isinstance(array, np.ndarray):
        # NumPy's default mode would write through a buffer as large as the result.
        array.take(positions, out=found, mode="clip")
    elif len(positions):
        _movable(array).take(positions, out=_movable(found))
    return found


def concat(parts: Sequence[Csr], dim: int) -> Csr:
    """The rows of `parts`, which share a device and a value type, in new memory."""
    like = parts[0].values
    total = sum(len(part.values) for part in parts)
    indexed_by = index_type(dim, total)
    joined = Csr(
        _new(like, sum(len(part.offsets) - 1 for part in parts) + 1, indexed_by),
        _new(like, total, indexed_by),
        _new(like, total, like.dtype),
    )
    row = entry = 0
    with on_device_of(like):
        for offsets, indices, values in parts:
            joined.offsets[row : row + len(offsets)] = offsets.astype(np.int64) + entry
            joined.indices[entry : entry + len(values)] = indices
            copy_into(joined.values[entry : entry + len(values)], values)
            row, entry = row + len(offsets) - 1, entry + len(values)
    return joined


def from_matrix(matrix: Array) -> Csr:
    """The entries of a 2-D array that are not zero. NaN is one."""
    xp = namespace(matrix)
    rows, dim = matrix.shape
    with on_device_of(matrix):
        flat = (matrix if matrix.flags.c_contiguous else copy_rows(matrix)).reshape(-1)
        positions = xp.flatnonzero(_is_nonzero(widened(flat))) if flat.size else xp.zeros(0, np.int64)
        offsets = xp.searchsorted(positions, xp.arange(rows + 1, dtype=np.int64) * dim)
        return packed(Csr(offsets, positions % dim, gather(flat, positions)), dim)


def _is_nonzero(values: Array) -> Array:
    # CuPy's kernels take a subnormal float32 for zero, so look at its bits, less the sign.
    if values.dtype == np.float32 and not isinstance(values, np.ndarray):
        return (values.view(np.uint32) << np.uint32(1)) != 0
    return values != 0


def from_ragged(offsets: np.ndarray, values: np.ndarray) -> Csr:
    """The entries that are not zero of dense host rows laid end to end."""
    kept = np.flatnonzero(values != 0)
    kept_offsets = np.searchsorted(kept, offsets)
    return Csr(kept_offsets, kept - np.repeat(offsets[:-1], np.diff(kept_offsets)), values[kept])


def fill_matrix(csr: Csr, matrix: Array) -> None:
    """Write `csr` over a C-contiguous (rows, dim) array."""
    with on_device_of(matrix):
        flat = _movable(matrix).reshape(-1)
        flat.fill(0)
        if len(csr.values):
            positions = entry_rows(csr.offsets, len(csr.values)) * matrix.shape[1] + csr.indices
            flat[positions] = _movable(csr.values)


def is_canonical(csr: Csr) -> bool:
    """Whether indices rise within every row."""
    if len(csr.indices) < 2:
        return True
    xp = namespace(csr.values)
    with on_device_of(csr.values):
        rises = xp.ones(len(csr.indices) + 1, bool)
        rises[1:-1] = csr.indices[1:] > csr.indices[:-1]
        rises[csr.offsets] = True
        return bool(rises.all())


def canonical(csr: Csr, dim: int) -> Csr:
    """`csr` with each row's indices sorted and its repeats summed; itself if it is so already."""
    if is_canonical(csr):
        return csr
    xp = namespace(csr.values)
    with on_device_of(csr.values):
        rows = entry_rows(csr.offsets, len(csr.indices))
        if len(csr.offsets) * dim < 2**63:
            order = argsort(rows * dim + csr.indices)
        else:
            order = argsort(csr.indices)
            order = order[argsort(rows[order])]
        ordered = Csr(csr.offsets, gather(csr.indices, order), gather(csr.values, order))
        if is_canonical(ordered):
            return ordered
        is_first = xp.ones(len(rows), bool)
        is_first[1:] = (rows[1:] != rows[:-1]) | (ordered.indices[1:] != ordered.indices[:-1])
        firsts = xp.flatnonzero(is_first)
        offsets = xp.searchsorted(firsts, csr.offsets.astype(np.int64))
        sums = _sum_runs(ordered.values, is_first, firsts, offsets)
        return packed(Csr(offsets, gather(ordered.indices, firsts), sums), dim)


def _sum_runs(values: Array, is_first: Array, firsts: Array, offsets: Array) -> Array:
    """The sum of each run, added pairwise in a fixed order, so that every device gives the same bits."""
    xp = namespace(values)
    rank = xp.arange(len(values)) - firsts[xp.cumsum(is_first, dtype=np.int64) - 1]

    def add_up(terms: Array) -> Array:
        givers, step = xp.flatnonzero(rank), 1
        while len(givers):
            due = (rank[givers] & step) != 0
            now, givers = givers[due], givers[~due]
            if len(now):
                terms[now - step] = terms[now - step] + terms[now]
            step *= 2
        return terms[firsts]

    with np.errstate(all="ignore"):
        wide = add_up(widened(values).astype(np.complex128 if values.dtype.kind == "c" else np.float64))
    if values.dtype.kind not in "iu":
        return cast(wide, values.dtype, offsets)
    exact = add_up(values.copy())
    wrapped = abs(exact.astype(np.float64) - wide) > abs(wide) * 1e-9 + 0.5
    if wrapped.any():
        bad = int(wrapped.argmax())
        raise InvalidValueError(
            f"the repeats of an index in row {row_of_entry(offsets, bad)} sum to {float(wide[bad]):.0f}, "
            f"which {values.dtype} cannot hold; choose a wider dtype"
        )
    return exact


def cast(values: Array, dtype: np.dtype, offsets: Array) -> Array:
    """`values` as `dtype`: themselves, or a copy. Floats may round; nothing may overflow or be cut off."""
    if values.dtype == dtype:
        return values
    try:
        return cast_rows(values[:, None], dtype).reshape(-1)
    except InvalidValueError:
        # Only now is it worth finding each entry's row, for the error to cite.
        rows = entry_rows(to_host(offsets), len(values))
    return cast_rows(values[:, None], dtype, numbers=rows).reshape(-1)


def _movable(array: Array) -> Array:
    # CuPy compiles few kernels for bfloat16, and moving values needs only their bits.
    return array.view(np.uint16) if array.dtype == BFLOAT16 else array


def _as_type(array: Array, dtype: np.dtype) -> Array:
    if array.dtype == dtype:
        return array
    converted = _new(array, len(array), dtype)
    converted[...] = array
    return converted


def _new(beside: Array, count: int, dtype: np.dtype) -> Array:
    return new_rows(beside, (count,), dtype)
