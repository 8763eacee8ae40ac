"""Copies between ordinary memory and a GPU, in the background, through pinned buffers.

The driver stages ordinary memory on one thread, and several are needed to fill the link. Each takes the next
piece when it is free, so that one which shares its core holds up nothing. The threads last, since starting
them takes as long as copying several megabytes.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from queue import SimpleQueue
from typing import NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from arrowgpu.errors import OutOfMemoryError

_MOST_THREADS = 12
# Buffers that stay in the processor's cache are filled half as fast again as those twice this size.
_LARGEST_PIECE = 4 << 20
_SMALLEST_PIECE = 2 << 20


class _Piece(NamedTuple):
    """Host arrays whose values lie end to end on the device."""

    address: int
    arrays: list[np.ndarray]
    nbytes: int


class Copy:
    """A copy under way. It is ordered with no stream: nothing else may use either side until it has ended."""

    def __init__(self, on_device: Sequence[cupy.ndarray], pieces: list[_Piece], is_upload: bool) -> None:
        self.is_upload, self.abandoned = is_upload, False
        self.error: Exception | None = None
        # Held so that the memory cannot be handed to another while it is in use.
        self._on_device = on_device
        self._left, self._lock, self._ended = len(pieces), threading.Lock(), threading.Event()
        if pieces:
            _crew(on_device[0].data.device_id).take_on(self, pieces)
        else:
            self.end()

    def wait(self) -> None:
        try:
            self._ended.wait()
        except BaseException:
            self.abandon()
            raise
        if self.error is not None:
            raise self.error

    def abandon(self) -> None:
        """Skip the pieces that have not begun, and wait for the others."""
        self.abandoned = True
        self._ended.wait()

    def count_piece(self) -> bool:
        """Whether that was the last."""
        with self._lock:
            self._left -= 1
            return not self._left

    def end(self) -> None:
        self._on_device = ()
        self._ended.set()


def start_upload(sources: Sequence[Sequence[np.ndarray]], targets: Sequence[cupy.ndarray]) -> Copy:
    """Fill each contiguous target with the values of its sources, end to end. Those may be strided."""
    size = _piece_bytes(sum(target.nbytes for target in targets))
    pairs = zip(sources, targets, strict=True)
    return Copy(targets, [piece for runs, to in pairs for piece in _pieces(runs, to.data.ptr, size)], True)


def start_download(source: cupy.ndarray, target: np.ndarray) -> Copy:
    """Both are contiguous."""
    return Copy([source], list(_pieces([target], source.data.ptr, _piece_bytes(target.nbytes))), False)


def _piece_bytes(total: int) -> int:
    """Large pieces take the interpreter's lock less often, and small ones reach the link sooner."""
    share = total // (2 * _MOST_THREADS)
    return min(_LARGEST_PIECE, max(_SMALLEST_PIECE, share - share % 4096))


def _pieces(arrays: Iterable[np.ndarray], address: int, most: int) -> Iterator[_Piece]:
    gathered: list[np.ndarray] = []
    nbytes = 0
    for part in (part for array in arrays for part in _cut(array, most)):
        if nbytes + part.nbytes > most:
            yield _Piece(address, gathered, nbytes)
            address, gathered, nbytes = address + nbytes, [], 0
        gathered.append(part)
        nbytes += part.nbytes
    if nbytes:
        yield _Piece(address, gathered, nbytes)


def _cut(array: np.ndarray, most: int) -> Iterator[np.ndarray]:
    if array.flags.c_contiguous:
        array = array.reshape(-1).view(np.uint8)
    if not array.size:
        return
    step = most // (array.nbytes // len(array))
    if step:
        yield from (array[start : start + step] for start in range(0, len(array), step))
    else:
        yield from (part for row in array for part in _cut(row, most))


class _Slot:
    """A pinned buffer, and the event that ends its last use."""

    def __init__(self) -> None:
        try:
            memory = cupy.cuda.alloc_pinned_memory(_LARGEST_PIECE)
        except runtime.CUDARuntimeError as error:
            raise OutOfMemoryError(f"the host has no memory to pin for a copy ({error}); free some") from None
        self._bytes, self._address = np.frombuffer(memory, np.uint8, _LARGEST_PIECE), memory.ptr
        self._free = cupy.cuda.Event(disable_timing=True)

    def send(self, piece: _Piece, stream: cupy.cuda.Stream) -> None:
        self._free.synchronize()
        for array, staged in self._places(piece):
            staged[...] = array
        runtime.memcpyAsync(
            piece.address, self._address, piece.nbytes, runtime.memcpyHostToDevice, stream.ptr
        )
        self._free.record(stream)

    def fetch(self, piece: _Piece, stream: cupy.cuda.Stream) -> None:
        self._free.synchronize()
        runtime.memcpyAsync(
            self._address, piece.address, piece.nbytes, runtime.memcpyDeviceToHost, stream.ptr
        )
        self._free.record(stream)
        self._free.synchronize()
        for array, staged in self._places(piece):
            array[...] = staged

    def _places(self, piece: _Piece) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        offset = 0
        for array in piece.arrays:
            yield array, np.ndarray(array.shape, array.dtype, self._bytes, offset)
            offset += array.nbytes


class _Crew:
    """One device's threads, and a stream for each direction."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._waiting: SimpleQueue[tuple[Copy, _Piece]] = SimpleQueue()
        with cupy.cuda.Device(index):
            self._up, self._down = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        for _ in range(min(_MOST_THREADS, _usable_cores())):
            threading.Thread(target=self._serve, name="arrowgpu copies", daemon=True).start()

    def take_on(self, copy: Copy, pieces: list[_Piece]) -> None:
        for piece in pieces:
            self._waiting.put((copy, piece))

    def _serve(self) -> None:
        slots: list[_Slot] = []
        while True:
            self._carry(*self._waiting.get(), slots)

    def _carry(self, copy: Copy, piece: _Piece, slots: list[_Slot]) -> None:
        stream = self._up if copy.is_upload else self._down
        try:
            if not copy.abandoned:
                # One of a thread's two slots is filled while the other is in flight.
                if len(slots) < 2:
                    runtime.setDevice(self._index)
                    slots.insert(0, _Slot())
                (slots[0].send if copy.is_upload else slots[0].fetch)(piece, stream)
                slots.reverse()
        except Exception as error:
            copy.error, copy.abandoned = error, True
        if copy.count_piece():
            try:
                with cupy.cuda.Device(self._index):
                    stream.record(cupy.cuda.Event(disable_timing=True)).synchronize()
            except Exception as error:
                copy.error = error
            copy.end()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_crews: dict[int, _Crew] = {}
_hiring = threading.Lock()


def _crew(index: int) -> _Crew:
    if index not in _crews:
        with _hiring:
            if index not in _crews:
                _crews[index] = _Crew(index)
    return _crews[index]


def _forget_threads() -> None:
    """A forked child has none of them, and would wait for ever."""
    global _hiring
    _hiring = threading.Lock()
    _inherited.extend(_crews.values())
    _crews.clear()


# Never freed: that would call CUDA, which the child cannot.
_inherited: list[_Crew] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
