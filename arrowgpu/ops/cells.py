"""Rearranging the values within each row: choosing some of them, and packing their signs."""

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.program import carrier
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from arrowgpu.ops import entries, promotion, streaming
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.operands import at_work, streaming_device, valid_in_all
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors, densified
from arrowgpu.vectors.row_moves import address_of, copy_into, new_rows_on, zero_rows
from arrowgpu.vectors.sorting import argsort
from arrowgpu.vectors.sparse import Sparse


def indexed(rows: Vectors, key: tuple[Any, ...]) -> Vectors:
    """`cell[key]` for each row, in new memory. One value of each gives cells with no axes."""
    try:
        # A view that takes no memory, as a sparse row may be billions wide.
        shape = np.broadcast_to(False, rows.cell_shape)[key].shape
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        is_beyond = isinstance(error, OverflowError) or "out of bounds" in str(error)
        kind = OutOfRangeError if is_beyond else InvalidTypeError
        raise kind(
            f"cells of shape {rows.cell_shape} cannot take this index ({error}); give slices, whole numbers "
            "or lists of them, for the axes of a cell and not for the rows"
        ) from None
    if 0 in shape:
        raise InvalidValueError(
            f"the index chooses no value of cells of shape {rows.cell_shape}; choose at least one"
        )
    if isinstance(rows, Sparse):
        chosen: Vectors = _chosen_entries(rows, key, shape)
    else:
        chosen = _chosen_values(rows, np.asarray(np.arange(rows.width).reshape(rows.cell_shape)[key]))
    if shape or carrier(rows.dtype) == rows.dtype:
        return chosen
    return evaluate(0, [chosen], len(rows), dtype=carrier(rows.dtype))


def pack_bits(rows: Vectors) -> Dense:
    """`np.packbits(cell > 0, axis=-1)` for each row."""
    promotion.require_real(rows.dtype, "pack_bits")
    *outer, length = rows.cell_shape
    size = -(-length // 8)

    def pack(block: Vectors, target: Array) -> None:
        flags = evaluate(("greater", 0, 1), [densified(block), 0], len(block)).values
        if length % 8:
            padded = zero_rows(flags, (*flags.shape[:-1], 8 * size), np.uint8)
            padded[..., :length] = flags
            flags = padded
        target[...] = namespace(flags).packbits(flags.reshape(-1)).reshape(target.shape)

    each = 3 + (rows.dtype.itemsize if isinstance(rows, Sparse) else 0)
    return _filled(rows, (*outer, size), np.dtype(np.uint8), pack, each * rows.width)


def _filled(
    rows: Vectors, shape: tuple[int, ...], dtype: np.dtype, fill: Callable[[Any, Array], None], extra: int = 0
) -> Dense:
    """`extra` is what `fill` allocates for a row."""
    out, backend = (
        new_rows_on(rows.device, (len(rows), *shape), dtype),
        backend_for(streaming_device(rows.device)),
    )

    def work(blocks: Sequence[Vectors], target: Array) -> None:
        fill(blocks[0], target)

    if len(rows):
        with backend.activate():
            streaming.fill_by_blocks(backend, [rows], out, work, extra)
    return Dense(out, valid_in_all([rows], len(rows)))


def _chosen_values(rows: Dense, places: np.ndarray) -> Dense:
    flat, itemsize = places.reshape(-1), rows.dtype.itemsize
    is_run = bool((np.diff(flat) == 1).all())

    def choose(block: Dense, target: Array) -> None:
        source, target = block.matrix, target.reshape(len(target), -1)
        if is_run:
            first, size = int(flat[0]) * itemsize, len(flat) * itemsize
            # As the widest words that fit, which CuPy copies fastest.
            word = gcd(first, size, rows.width * itemsize, address_of(source), address_of(target), 8)
            copy_into(
                target.view(f"u{word}"), source.view(f"u{word}")[:, first // word : (first + size) // word]
            )
            return
        kind = f"u{itemsize}" if itemsize <= 8 else rows.dtype
        if isinstance(source, np.ndarray):
            # NumPy's default mode would write through a buffer.
            source.view(kind).take(flat, axis=1, out=target.view(kind), mode="wrap")
        else:
            source.view(kind).take(placement.move_array(flat, block.device), axis=1, out=target.view(kind))

    return _filled(rows, places.shape, rows.dtype, choose)


def _chosen_entries(rows: Sparse, key: tuple[Any, ...], shape: tuple[int, ...]) -> Vectors:
    parts = [part for part in key if part is not Ellipsis] or [slice(None)]
    if len(shape) > 1 or len(parts) > 1 or parts[0] is None or isinstance(parts[0], bool | np.bool_):
        raise InvalidTypeError("a sparse row has one axis; convert the column with .gpuvec.to_dense() first")
    near, dim = at_work(rows), shape[0] if shape else 1
    with backend_for(near.device).activate():
        csr = near.csr
        kept, indices = _new_places(csr.indices.astype(np.int64), parts[0], rows.dim, near.device)
        pattern, order, _ = entries.merged(entries.rows_of_entries(csr)[kept], indices, len(rows), dim)
        values = sparse_csr.gather(csr.values, kept[order])
        chosen = Sparse(pattern._replace(values=values), dim, valid_in_all([rows], len(rows)))
        if not shape:
            return placement.move(Dense(chosen.to_dense().values.reshape(-1), chosen.valid), rows.device)
    return placement.move(chosen, rows.device)


def _new_places(indices: Array, key: Any, dim: int, device: str) -> tuple[Array, Array]:
    """The entries that `key` chooses, each as often as it does, and their indices in the result."""
    xp = namespace(indices)
    if not len(indices):
        return indices, indices
    if isinstance(key, slice):
        chosen = range(dim)[key]
        distances, step = indices - chosen.start, chosen.step if len(chosen) > 1 else 1
        places = distances // step
        kept = xp.flatnonzero((places * step == distances) & (places >= 0) & (places < len(chosen)))
        return kept, places[kept]
    wanted = np.asarray(key).reshape(-1)
    wanted = np.flatnonzero(wanted) if wanted.dtype == bool else wanted.astype(np.int64) % dim
    order = argsort(wanted)
    wanted, order = (placement.move_array(array, device) for array in (wanted[order], order))
    firsts = xp.searchsorted(wanted, indices)
    offsets = sparse_csr.offsets_from(xp.searchsorted(wanted, indices, "right") - firsts)
    total = int(offsets[-1])
    kept = sparse_csr.entry_rows(offsets, total) if total else indices[:0]
    return kept, order[firsts[kept] + xp.arange(total) - offsets[kept]]
