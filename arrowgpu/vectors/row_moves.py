"""Moving whole rows within one device, bit for bit.

Rows travel as unsigned integers, so every value type shares the same few CuPy kernels.
"""

from math import prod
from typing import Any

import numpy as np

from arrowgpu.errors import OutOfMemoryError
from arrowgpu.vectors.arrays import Array, aligned_empty, device_of, namespace, on_device_of

_WORDS = {size: np.dtype(f"uint{8 * size}") for size in (8, 4, 2, 1)}


def address_of(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def new_rows(beside: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Aligned, unwritten rows on the device that holds `beside`."""
    return new_rows_on(device_of(beside), shape, dtype)


def new_rows_on(device: str, shape: tuple[int, ...], dtype: Any) -> Array:
    try:
        if device == "cpu":
            return aligned_empty(shape, dtype)
        import cupy

        index = int(device.removeprefix("cuda:"))
        if cupy.cuda.runtime.getDevice() == index:
            return cupy.ndarray(shape, dtype)
        with cupy.cuda.Device(index):
            return cupy.ndarray(shape, dtype)
    except MemoryError as error:
        raise OutOfMemoryError(
            f"{device} has no room for {shape[0]:,} rows of {prod(shape[1:]):,} "
            f"{np.dtype(dtype).name} values ({error}); free other arrays, or work on fewer rows"
        ) from None


def zero_rows(beside: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    rows = new_rows(beside, shape, dtype)
    if rows.size:
        with on_device_of(rows):
            rows.reshape(-1).view(np.uint8).fill(0)
    return rows


def copy_into(target: Array, source: Array) -> None:
    """Fill `target` from `source`, which may be strided, broadcast or of the other byte order."""
    if isinstance(target, np.ndarray):
        target[...] = source
    elif target.size:
        word = _WORDS.get(target.dtype.itemsize, target.dtype)
        with on_device_of(target):
            namespace(target).copyto(target.view(word), source.view(word))


def copy_rows(source: Array) -> Array:
    """An aligned, C-contiguous copy in native byte order."""
    rows = new_rows(
        source, source.shape, source.dtype if source.dtype.isnative else source.dtype.newbyteorder()
    )
    copy_into(rows, source)
    return rows


def take_rows(source: Array, positions: np.ndarray) -> Array:
    """`source[positions]` for C-contiguous rows and host positions that are known to be in range."""
    rows = new_rows(source, (len(positions), *source.shape[1:]), source.dtype)
    if not rows.size:
        return rows
    word = _widest_word(source)
    if isinstance(source, np.ndarray):
        # NumPy's default mode would write through a buffer as large as the result.
        _as_words(source, word).take(positions, axis=0, out=_as_words(rows, word), mode="wrap")
    else:
        with on_device_of(source):
            on_device = namespace(source).asarray(positions)
            _as_words(source, word).take(on_device, axis=0, out=_as_words(rows, word))
    return rows


def put_rows(target: Array, positions: np.ndarray, rows: Array) -> None:
    """`target[positions] = rows` for C-contiguous arrays and distinct positions. One row is repeated."""
    if not len(positions) or not target.size:
        return
    word = _widest_word(target, rows)
    into, words = _as_words(target, word), _as_words(rows, word)
    # CuPy's scatter counts in 32 bits.
    step = max(1, (1 << 30) // into.shape[1])
    with on_device_of(target):
        for start in range(0, len(positions), step):
            part = slice(start, start + step)
            into[namespace(target).asarray(positions[part])] = words if len(words) == 1 else words[part]


def _widest_word(*arrays: Array) -> np.dtype:
    bits = prod(arrays[0].shape[1:]) * arrays[0].dtype.itemsize | max(_WORDS)
    for array in arrays:
        bits |= address_of(array)
    return _WORDS[bits & -bits]


def _as_words(rows: Array, word: np.dtype) -> Array:
    return (rows if rows.ndim == 2 else rows.reshape(len(rows), -1)).view(word)
