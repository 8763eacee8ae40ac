"""Lining up the entries of sparse rows. Written once for NumPy and CuPy, on the current device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.groups import Groups
from arrowgpu.backends.protocol import Backend, Reduction
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.row_moves import zero_rows
from arrowgpu.vectors.sorting import argsort, sort
from arrowgpu.vectors.sparse_csr import Csr


class Merged(NamedTuple):
    """The distinct places of some entries, as rows; and which entries share each place."""

    pattern: Csr
    order: Array
    starts: Array
    """Place i is that of the entries `order[starts[i]:starts[i + 1]]`, which keep their own order."""


def merged(owners: Array, indices: Array, rows: int, dim: int) -> Merged:
    """Each entry is at `indices` in the row `owners`, one of `rows`."""
    xp = namespace(indices)
    if not len(indices):
        none = xp.zeros(0, np.int64)
        return Merged(
            sparse_csr.packed(Csr(xp.zeros(rows + 1, np.int64), none, none), dim), none, xp.zeros(1, np.int64)
        )
    if rows * dim < 2**63:
        order = argsort(owners.astype(np.int64) * dim + indices)
    else:
        order = argsort(indices)
        order = order[argsort(owners[order])]
    owners, indices = owners[order], indices[order]
    is_edge = xp.ones(len(order) + 1, bool)
    is_edge[1:-1] = (owners[1:] != owners[:-1]) | (indices[1:] != indices[:-1])
    starts = xp.flatnonzero(is_edge)
    offsets = xp.searchsorted(owners[starts[:-1]], xp.arange(rows + 1, dtype=owners.dtype))
    distinct = indices[starts[:-1]]
    return Merged(sparse_csr.packed(Csr(offsets, distinct, distinct), dim), order, starts)


def union(parts: Sequence[Csr], dim: int) -> tuple[Csr, list[Array]]:
    """The places that any of `parts` stores, and each part's values at them."""
    first = parts[0]
    if all(part.indices is first.indices and part.offsets is first.offsets for part in parts):
        return first, [part.values for part in parts]
    xp = namespace(first.indices)
    owners = xp.concatenate([rows_of_entries(part) for part in parts])
    indices = xp.concatenate([part.indices for part in parts])
    pattern, order, starts = merged(owners, indices, len(first.offsets) - 1, dim)
    places = xp.empty(len(order), np.int64)
    places[order] = rows_of_entries(Csr(starts, order, order))
    aligned, start = [], 0
    for part in parts:
        aligned.append(zero_rows(part.values, pattern.indices.shape, part.values.dtype))
        if len(part.values):
            aligned[-1][places[start : start + len(part.values)]] = part.values
        start += len(part.values)
    return pattern, aligned


def looked_up(source: Csr, pattern: Csr, dim: int) -> tuple[Array, Array | slice]:
    """The values of `source`, or its only row, at the places of `pattern`; and the gaps, where they are 0."""
    if source.indices is pattern.indices and source.offsets is pattern.offsets:
        return source.values, slice(0)
    xp = namespace(source.values)
    if not len(source.values) or not len(pattern.indices):
        return zero_rows(source.values, pattern.indices.shape, source.values.dtype), slice(None)
    stored, wanted = source.indices.astype(np.int64), pattern.indices.astype(np.int64)
    if len(source.offsets) > 2:
        if len(source.offsets) * dim >= 2**63:
            # Ranks order as the indices do, and are small enough to share a key with the row.
            ordered = sort(xp.concatenate([stored, wanted]))
            stored, wanted, dim = (
                xp.searchsorted(ordered, stored),
                xp.searchsorted(ordered, wanted),
                len(ordered),
            )
        stored += rows_of_entries(source) * dim
        wanted += rows_of_entries(pattern) * dim
    at = xp.minimum(xp.searchsorted(stored, wanted), len(stored) - 1)
    found, absent = sparse_csr.gather(source.values, at), stored[at] != wanted
    found[absent] = 0
    return found, absent


def rows_of_entries(csr: Csr) -> Array:
    if not len(csr.indices):
        return namespace(csr.indices).zeros(0, np.int64)
    return sparse_csr.entry_rows(csr.offsets, len(csr.indices))


def reduced(backend: Backend, values: Array, groups: Groups, reduction: Reduction) -> Array:
    """One number for each group of `values`, in the reduction's total type."""
    total = reduction.total_type
    out = zero_rows(values, (groups.count, 1), total)
    if not len(values) or not groups.count:
        return out.reshape(-1)
    if total.kind == "c":
        parts = values.reshape(-1, 1).view(values.dtype.char.lower())
        backend.reduce_groups(
            parts, groups, reduction._replace(total_type=np.dtype(np.float64)), out.view(np.float64)
        )
    else:
        backend.reduce_groups(values.reshape(-1, 1), groups, reduction, out)
    return out.reshape(-1)
