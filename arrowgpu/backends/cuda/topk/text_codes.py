"""Keys of text as integer codes, on a GPU."""

from collections.abc import Sequence

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, pooled, scratch
from arrowgpu.backends.cuda.runtime.transfer import write_together

_THREADS = 256


def text_codes(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[cupy.ndarray, int]:
    """`parts` are Arrow's offsets, and the bytes from the first of them to the last."""
    count, nbytes = sum(len(offsets) - 1 for offsets, _ in parts), sum(len(data) for _, data in parts)
    joined, starts, row, byte = scratch(max(nbytes, 1), np.uint8), scratch(count + 1, np.int64), 0, 0
    uploaded = [scratch(len(offsets), offsets.dtype) for offsets, _ in parts]
    write_together([[data for _, data in parts], *([offsets] for offsets, _ in parts)], [joined, *uploaded])
    with pooled():
        for (offsets, data), own in zip(parts, uploaded, strict=True):
            cupy.add(own, np.int64(byte - int(offsets[0])), out=starts[row : row + len(own)], dtype=np.int64)
            row, byte = row + len(own) - 1, byte + len(data)
        del uploaded, own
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
