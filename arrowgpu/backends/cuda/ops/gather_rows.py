"""Gathering and scattering rows."""

from functools import cache

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime import transfer
from arrowgpu.backends.cuda.runtime.launch import FEW_POSITIONS, Kernel, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch, zeroed_scratch
from arrowgpu.vectors.arrays import Array

_THREADS = 256
_BLOCK_WORDS = 1024
# The rows at one piece of positions are moved while the next piece is uploaded.
_PIECE_POSITIONS, _MOST_PIECES = 1 << 18, 4
_MOST_LOOPING_BLOCKS = 512
_POSITIONS = variant("ops/positions.cu")


def position_bounds(positions: cupy.ndarray) -> tuple[int, int]:
    bounds = zeroed_scratch(2, np.int64)
    kernel(_POSITIONS, "position_bounds")(
        _looping_blocks(positions), _THREADS, positions=positions, bounds=bounds, count=positions.size
    )
    lowest, highest = transfer.read_into(np.empty(2, np.int64), bounds).tolist()
    return lowest, highest


def last_writers(positions: cupy.ndarray, count: int) -> cupy.ndarray:
    writers = fill_bytes(scratch(count, np.int64), 0xFF)
    kernel(_POSITIONS, "last_writers")(
        _looping_blocks(positions), _THREADS, positions=positions, writers=writers, count=positions.size
    )
    return writers


def gather_rows(
    source: cupy.ndarray, positions: Array, out: cupy.ndarray, otherwise: cupy.ndarray | None = None
) -> Array:
    count, device = len(out), out.data.device_id
    row_bytes = out.nbytes // count
    bits = row_bytes | source.data.ptr | out.data.ptr | (0 if otherwise is None else otherwise.data.ptr) | 16
    word = bits & -bits
    words = row_bytes // word
    blocks, on_host = blocks_for(count * words, _BLOCK_WORDS), isinstance(positions, np.ndarray)
    given = {"source": source, "last": len(source) - 1, "out": out, "count": count, "words": words}
    if on_host and count <= FEW_POSITIONS and otherwise is None:
        _gatherer(word, "gather_few_rows", device)(blocks, _THREADS, positions=positions.tobytes(), **given)
        return positions
    gather = _gatherer(word, "gather_rows", device).bind(
        blocks, _THREADS, positions=None, otherwise=otherwise, **given
    )
    uploaded = scratch(count, np.int64) if on_host else positions
    if not on_host or count <= _PIECE_POSITIONS:
        gather(positions=transfer.write_into(uploaded, positions) if on_host else positions)
        return uploaded
    # The pool may hand out memory that work still queued on this stream uses.
    cupy.cuda.get_current_stream().synchronize()
    step = max(_PIECE_POSITIONS, blocks_for(count, _MOST_PIECES))
    for part in (slice(start, start + step) for start in range(0, count, step)):
        with transfer.side_stream(device):
            piece = transfer.write_into(uploaded[part], positions[part])
        others = None if otherwise is None else otherwise[part]
        changes = {"positions": piece, "out": out[part], "otherwise": others, "count": len(piece)}
        gather(blocks_for(len(piece) * words, _BLOCK_WORDS), **changes)
    return uploaded


@cache
def _gatherer(word_bytes: int, name: str, device: int) -> Kernel:
    return kernel(variant("ops/gather_rows.cu", WORD_BYTES=word_bytes), name)


def _looping_blocks(positions: cupy.ndarray) -> int:
    return min(blocks_for(positions.size, _THREADS), _MOST_LOOPING_BLOCKS)
