"""Keys of text as integer codes, on a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, pooled, scratch
from arrowgpu.backends.cuda.runtime.transfer import upload, write_together
from arrowgpu.vectors.arrays import Array, device_of

_THREADS = 256


class Text(NamedTuple):
    """A column, on the host or on the current device."""

    chunks: Sequence[tuple[Array, Array]]
    """Arrow's offsets, and the bytes from the first of them to the last."""
    valid: np.ndarray | None


def text_codes(columns: Sequence[Text]) -> tuple[list[cupy.ndarray], int]:
    """Each column's codes, and a number above them all. Null has a code of its own."""
    codes, distinct = _numbered([chunk for column in columns for chunk in column.chunks])
    parts = []
    for chunks, valid in columns:
        count = sum(len(offsets) - 1 for offsets, _ in chunks)
        part, codes = codes[:count], codes[count:]
        if valid is not None:
            part[upload(np.flatnonzero(~valid), device_of(part))] = distinct
        parts.append(part)
    return parts, distinct + 1


def _numbered(chunks: Sequence[tuple[Array, Array]]) -> tuple[cupy.ndarray, int]:
    all_offsets, all_data = zip(*chunks, strict=True)
    count, nbytes = sum(map(len, all_offsets)) - len(chunks), sum(map(len, all_data))
    joined, starts, row, byte = scratch(max(nbytes, 1), np.uint8), scratch(count + 1, np.int64), 0, 0
    on_device: Sequence[cupy.ndarray] = all_offsets
    if is_on_host := isinstance(all_data[0], np.ndarray):
        on_device = [scratch(len(offsets), offsets.dtype) for offsets in all_offsets]
        write_together([all_data, *([offsets] for offsets in all_offsets)], [joined, *on_device])
    with pooled():
        for (offsets, data), own in zip(chunks, on_device, strict=True):
            if not is_on_host:
                joined[byte : byte + len(data)] = data
            cupy.add(own, np.int64(byte - int(offsets[0])), out=starts[row : row + len(own)], dtype=np.int64)
            row, byte = row + len(own) - 1, byte + len(data)
        del on_device, own
        table, slots = fill_bytes(scratch(2 << count.bit_length(), np.int32), 0xFF), scratch(count, np.int32)
        kernel(variant("topk/text_codes.cu"))(
            blocks_for(count, _THREADS),
            _THREADS,
            bytes=joined,
            offsets=starts,
            table=table,
            slots=slots,
            count=count,
            mask=len(table) - 1,
        )
        firsts = table[slots]
        seen = cupy.cumsum(firsts == cupy.arange(count, dtype=np.int32), dtype=np.int64)
        return seen[firsts] - 1, int(seen[-1])
