"""Copies between the host and a GPU. Each is complete when it returns."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cupy
import numpy as np
from cupy.cuda import runtime

from arrowgpu.backends.cuda.memory import allocating_on, index_of, new_array
from arrowgpu.vectors.arrays import aligned_empty, device_of, on_device_of

_PIECE_BYTES = 4 << 20
_STAGED_FROM = 2 * _PIECE_BYTES
_MOST_LANES = 8

_one_staged_copy = threading.Lock()


def upload(array: np.ndarray, device: str) -> cupy.ndarray:
    source = np.ascontiguousarray(array).reshape(array.shape)
    with allocating_on(device):
        target = new_array(source.shape, source.dtype)
        stream = cupy.cuda.get_current_stream()
        if source.nbytes >= _STAGED_FROM:
            # The pool may hand out memory that work still queued on this stream uses.
            stream.synchronize()
            _upload_staged(source.reshape(-1).view(np.uint8), target.data.ptr, index_of(device))
        elif source.nbytes:
            runtime.memcpyAsync(
                target.data.ptr, source.ctypes.data, source.nbytes, runtime.memcpyHostToDevice, stream.ptr
            )
            stream.synchronize()
    return target


def download(array: cupy.ndarray) -> np.ndarray:
    target = aligned_empty(array.shape, array.dtype)
    with allocating_on(device_of(array)):
        if array._c_contiguous:
            read_into(target, array)
        else:
            array.get(out=target)
    return target


def read_into(target: np.ndarray, array: cupy.ndarray) -> np.ndarray:
    """Fill `target` from the start of a contiguous array on the current device. Leaner than `get`."""
    if target.size:
        stream = cupy.cuda.get_current_stream().ptr
        address = target.ctypes.data
        runtime.memcpyAsync(address, array.data.ptr, target.nbytes, runtime.memcpyDeviceToHost, stream)
        runtime.streamSynchronize(stream)
    return target


def first_int32(array: cupy.ndarray) -> int:
    value, stream = ctypes.c_int32(), cupy.cuda.get_current_stream().ptr
    runtime.memcpyAsync(ctypes.addressof(value), array.data.ptr, 4, runtime.memcpyDeviceToHost, stream)
    runtime.streamSynchronize(stream)
    return value.value


def across(array: cupy.ndarray, device: str) -> cupy.ndarray:
    """A copy on another GPU."""
    with on_device_of(array):
        source = cupy.ascontiguousarray(array)
        cupy.cuda.get_current_stream().synchronize()
    with allocating_on(device):
        target = cupy.empty(source.shape, source.dtype)
        stream = cupy.cuda.get_current_stream()
        target.data.copy_from_device_async(source.data, source.nbytes, stream)
        stream.synchronize()
    return target


class _Lane:
    """Two pinned buffers and a stream: one buffer is filled while the other is in flight."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        memory = cupy.cuda.alloc_pinned_memory(2 * _PIECE_BYTES)
        self.buffers = np.frombuffer(memory, np.uint8, 2 * _PIECE_BYTES).reshape(2, _PIECE_BYTES)
        self.sent = [cupy.cuda.Event(disable_timing=True) for _ in self.buffers]

    def send(self, source: np.ndarray, target: int, starts: range, index: int) -> None:
        with cupy.cuda.Device(index):
            for turn, start in enumerate(starts):
                piece = source[start : start + _PIECE_BYTES]
                buffer, sent = self.buffers[turn % 2], self.sent[turn % 2]
                sent.synchronize()
                buffer[: len(piece)] = piece
                runtime.memcpyAsync(
                    target + start,
                    buffer.ctypes.data,
                    len(piece),
                    runtime.memcpyHostToDevice,
                    self.stream.ptr,
                )
                sent.record(self.stream)
            self.stream.synchronize()


@cache
def _lanes(index: int) -> list[_Lane]:
    with cupy.cuda.Device(index):
        return [_Lane() for _ in range(min(_MOST_LANES, os.cpu_count() or 1))]


def _upload_staged(source: np.ndarray, target: int, index: int) -> None:
    """The driver stages ordinary memory on one thread; several threads are needed to fill the link."""
    with _one_staged_copy:
        lanes = _lanes(index)[: -(-len(source) // _PIECE_BYTES)]
        step = len(lanes) * _PIECE_BYTES
        with ThreadPoolExecutor(len(lanes)) as threads:
            sending = [
                threads.submit(lane.send, source, target, range(at * _PIECE_BYTES, len(source), step), index)
                for at, lane in enumerate(lanes)
            ]
            for sent in sending:
                sent.result()
