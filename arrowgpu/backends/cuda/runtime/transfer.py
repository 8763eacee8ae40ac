"""Copies between the host and a GPU. Each is complete when it returns."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from math import gcd

import cupy
import numpy as np
from cupy.cuda import runtime

from arrowgpu.backends.cuda.runtime import staging
from arrowgpu.backends.cuda.runtime.memory import allocating_on, new_array, pooled, scratch
from arrowgpu.vectors.arrays import Array, device_of, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import new_rows_on

# Below this, the driver has finished before our threads are awake.
_STAGED_FROM = 6 << 20
_GATHERED_FROM = 2 << 20


def upload(array: np.ndarray, device: str) -> cupy.ndarray:
    with allocating_on(device):
        return write_into(new_array(array.shape, array.dtype), array)


def upload_joined(runs: Sequence[np.ndarray], device: str) -> cupy.ndarray:
    """The rows of several arrays as one, with no such copy on the host."""
    with allocating_on(device):
        target = new_array((sum(map(len, runs)), *runs[0].shape[1:]), runs[0].dtype)
        write_together([runs], [target])
        return target


def gathered(
    rows: Dense, positions: Array, device: str, meanwhile: Callable[[], object] = lambda: None
) -> cupy.ndarray:
    """A matrix on `device`, which is current, of some rows that live anywhere. Positions are in range.

    `meanwhile` is called if other threads do the work.
    """
    if rows.device == device and rows.values.flags.c_contiguous:
        # As integers, since CuPy has no kernels for some value types.
        words = rows.matrix.view(f"u{gcd(rows.width * rows.dtype.itemsize, rows.values.data.ptr, 8)}")
        with pooled():
            return words.take(cupy.asarray(positions), axis=0).view(rows.dtype)
    positions = (positions if isinstance(positions, np.ndarray) else download(positions)).astype(np.int64)
    if rows.device != "cpu":
        return across(rows.take(positions).matrix, device)
    target = scratch((len(positions), rows.width), rows.dtype)
    if target.nbytes >= _GATHERED_FROM:
        cupy.cuda.get_current_stream().synchronize()
        if copy := staging.start_gather(partial(_take_into, rows, positions), target):
            try:
                meanwhile()
            except BaseException:
                copy.abandon()
                raise
            copy.wait()
            return target
    return write_into(target, rows.take(positions).values)


def _take_into(rows: Dense, positions: np.ndarray, run: slice, out: np.ndarray) -> None:
    out = out.reshape(run.stop - run.start, -1)
    if rows.in_chunks or not rows.values.flags.c_contiguous:
        out[...] = rows.take(positions[run]).matrix.view(np.uint8)
    else:
        # NumPy's default mode would write through a buffer.
        rows.matrix.view(np.uint8).take(positions[run], axis=0, out=out, mode="wrap")


def write_into(target: cupy.ndarray, array: np.ndarray) -> cupy.ndarray:
    """Fill the start of a contiguous array on the current device from a host array of its type."""
    if array.nbytes >= _STAGED_FROM:
        write_together([[array]], [target])
    elif array.nbytes:
        source, stream = np.ascontiguousarray(array), cupy.cuda.get_current_stream().ptr
        address = source.ctypes.data
        runtime.memcpyAsync(target.data.ptr, address, source.nbytes, runtime.memcpyHostToDevice, stream)
        runtime.streamSynchronize(stream)
    return target


def write_together(sources: Sequence[Sequence[np.ndarray]], targets: Sequence[cupy.ndarray]) -> None:
    """Fill the start of each contiguous target with its sources, end to end, all in one copy by threads."""
    # The pool may hand out memory that work still queued on this stream uses.
    cupy.cuda.get_current_stream().synchronize()
    staging.start_upload(sources, targets).wait()


def download(array: cupy.ndarray) -> np.ndarray:
    target = new_rows_on("cpu", array.shape, array.dtype)
    with allocating_on(device_of(array)):
        if not array._c_contiguous:
            array.get(out=target)
        elif array.nbytes < _STAGED_FROM:
            read_into(target, array)
        else:
            cupy.cuda.get_current_stream().synchronize()
            staging.start_download(array, target).wait()
    return target


def read_into(target: np.ndarray, array: cupy.ndarray) -> np.ndarray:
    """Fill `target` from the start of a contiguous array on the current device. Leaner than `get`."""
    if target.size:
        stream = cupy.cuda.get_current_stream().ptr
        address = target.ctypes.data
        runtime.memcpyAsync(address, array.data.ptr, target.nbytes, runtime.memcpyDeviceToHost, stream)
        runtime.streamSynchronize(stream)
    return target


@cache
def side_stream(device: int) -> cupy.cuda.Stream:
    """For a copy that need not wait for the work queued on the current stream."""
    return cupy.cuda.Stream(non_blocking=True)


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
