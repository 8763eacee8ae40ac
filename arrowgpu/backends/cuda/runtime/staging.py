"""Copies between ordinary memory and a GPU, in the background, through pinned buffers.

The driver stages ordinary memory on one thread, and several are needed to fill the link. Each takes the next
piece when it is free, so that one which shares its core holds up nothing. The threads last, since starting
them takes as long as copying several megabytes.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from arrowgpu.errors import OutOfMemoryError

_MOST_THREADS = 12
# With one buffer of this size a thread, they all stay in the processor's cache and are filled sooner.
_LARGEST_PIECE = 4 << 20
_SMALLEST_PIECE = 2 << 20
# Threads take turns in the interpreter for each piece, which costs as much as gathering a quarter of this.
_SMALLEST_GATHERED = 1 << 20


class _Piece(NamedTuple):
    """Host arrays whose values lie end to end on the device."""

    address: int
    arrays: list[np.ndarray]
    nbytes: int
    fill: Callable[[np.ndarray], None] | None = None
    """In place of `arrays`, writes the piece's bytes."""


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
            self._end()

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

    def count_piece(self) -> None:
        with self._lock:
            self._left -= 1
            if self._left:
                return
        self._end()

    def _end(self) -> None:
        self._on_device = ()
        self._ended.set()


def start_upload(sources: Sequence[Sequence[np.ndarray]], targets: Sequence[cupy.ndarray]) -> Copy:
    """Fill each contiguous target with the values of its sources, end to end. Those may be strided."""
    size = _piece_bytes(sum(target.nbytes for target in targets))
    pairs = zip(sources, targets, strict=True)
    return Copy(targets, [piece for runs, to in pairs for piece in _pieces(runs, to.data.ptr, size)], True)


def start_gather(fill: Callable[[slice, np.ndarray], None], target: cupy.ndarray) -> Copy | None:
    """Fill a contiguous matrix with what `fill` writes for each run of its rows. None if one is too long."""
    row_bytes = target.nbytes // len(target)
    step = min(_LARGEST_PIECE, max(_SMALLEST_GATHERED, -(-target.nbytes // _MOST_THREADS))) // row_bytes
    if not step:
        return None
    runs = (slice(start, min(start + step, len(target))) for start in range(0, len(target), step))
    pieces = [
        _Piece(
            target.data.ptr + run.start * row_bytes,
            [],
            (run.stop - run.start) * row_bytes,
            partial(fill, run),
        )
        for run in runs
    ]
    return Copy([target], pieces, True)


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


class _Lane:
    """One thread's pinned buffer and stream. Each piece has arrived when its method returns."""

    def __init__(self, index: int) -> None:
        runtime.setDevice(index)
        try:
            memory = cupy.cuda.alloc_pinned_memory(_LARGEST_PIECE)
        except runtime.CUDARuntimeError as error:
            raise OutOfMemoryError(f"the host has no memory to pin for a copy ({error}); free some") from None
        self._bytes, self._address = np.frombuffer(memory, np.uint8, _LARGEST_PIECE), memory.ptr
        self._stream = cupy.cuda.Stream(non_blocking=True)

    def send(self, piece: _Piece) -> None:
        offset = 0
        if piece.fill is not None:
            piece.fill(self._bytes[: piece.nbytes])
        for array in piece.arrays:
            np.ndarray(array.shape, array.dtype, self._bytes, offset)[...] = array
            offset += array.nbytes
        self._move(piece.address, self._address, piece.nbytes, runtime.memcpyHostToDevice)

    def fetch(self, piece: _Piece) -> None:
        self._move(self._address, piece.address, piece.nbytes, runtime.memcpyDeviceToHost)
        (target,) = piece.arrays
        target[...] = self._bytes[: piece.nbytes]

    def _move(self, target: int, source: int, nbytes: int, direction: int) -> None:
        stream = self._stream.ptr
        runtime.memcpyAsync(target, source, nbytes, direction, stream)
        runtime.streamSynchronize(stream)


class _Crew:
    """One device's threads."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._lanes: list[_Lane] = []
        self._waiting: SimpleQueue[tuple[Copy, _Piece]] = SimpleQueue()
        for _ in range(min(_MOST_THREADS, _usable_cores())):
            threading.Thread(target=self._serve, name="arrowgpu copies", daemon=True).start()

    def take_on(self, copy: Copy, pieces: list[_Piece]) -> None:
        for piece in pieces:
            self._waiting.put((copy, piece))

    def _serve(self) -> None:
        lane = None
        while True:
            copy, piece = self._waiting.get()
            try:
                if not copy.abandoned:
                    if lane is None:
                        self._lanes.append(lane := _Lane(self._index))
                    (lane.send if copy.is_upload else lane.fetch)(piece)
            except Exception as error:
                copy.error, copy.abandoned = error, True
            # Neither may keep an array alive while this thread waits.
            del piece
            copy.count_piece()
            del copy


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


# Their lanes are never freed: that would call CUDA, which the child cannot.
_inherited: list[_Crew] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
