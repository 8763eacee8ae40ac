"""Two device buffers in turn: one block crosses the link while another is worked on."""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from itertools import cycle
from math import prod

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.runtime.staging import Copy, start_download, start_upload

Parcel = Sequence[Sequence[np.ndarray]]
"""For each array of a block, the runs of host rows that make it up."""


def arriving(parcels: Iterable[Parcel], most_values: Sequence[int]) -> Generator[list[cupy.ndarray]]:
    """Each parcel's arrays on the current device, until the next is asked for.

    `most_values` bounds the size of each. Work on them must be queued on the current stream.
    """
    buffers: list[list[cupy.ndarray]] = []
    under_way: deque[tuple[Copy, list[cupy.ndarray]]] = deque()

    def arrived() -> list[cupy.ndarray]:
        under_way[0][0].wait()
        return under_way.popleft()[1]

    try:
        for turn, parcel in enumerate(parcels):
            if turn < 2:
                sizes = zip(most_values, parcel, strict=True)
                buffers.append([scratch(most, runs[0].dtype) for most, runs in sizes])
            shapes = [(sum(map(len, runs)), *runs[0].shape[1:]) for runs in parcel]
            arrays = [
                _start_of(buffer, shape) for buffer, shape in zip(buffers[turn % 2], shapes, strict=True)
            ]
            # Queued work may still use the buffer: for an earlier block, or for its last owner.
            cupy.cuda.get_current_stream().synchronize()
            # Started before the block ahead of it has arrived, so that the link never rests.
            under_way.append((start_upload(parcel, arrays), arrays))
            if turn:
                yield arrived()
        if under_way:
            yield arrived()
    finally:
        _abandon([copy for copy, _ in under_way])


def leaving(targets: Sequence[np.ndarray]) -> Generator[cupy.ndarray]:
    """A device array to fill for each contiguous target, which gets it once the next is asked for."""
    most = max(target.size for target in targets)
    buffers = [scratch(most, target.dtype) for target in targets[:2]]
    under_way: list[Copy] = []
    try:
        for target, buffer in zip(targets, cycle(buffers)):
            if len(under_way) == 2:
                under_way[0].wait()
                del under_way[0]
            filled = _start_of(buffer, target.shape)
            yield filled
            cupy.cuda.get_current_stream().synchronize()
            under_way.append(start_download(filled, target))
        for copy in under_way:
            copy.wait()
    finally:
        _abandon(under_way)


def _start_of(buffer: cupy.ndarray, shape: tuple[int, ...]) -> cupy.ndarray:
    return buffer[: prod(shape)].reshape(shape)


def _abandon(copies: list[Copy]) -> None:
    # The last first, or it would be carried out while the one ahead is waited for.
    for copy in reversed(copies):
        copy.abandon()
