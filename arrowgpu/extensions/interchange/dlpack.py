"""DLPack in and out.

NumPy and CuPy make and consume the capsules, and so see to strides, offsets, streams and lifetimes.
This module adds what they leave out: bfloat16, which crosses as relabelled uint16, and the read-only flag.
"""

import ctypes
from typing import Any

import numpy as np

from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.errors import InvalidTypeError
from arrowgpu.extensions.interchange.capsules import capsule_name, struct_in
from arrowgpu.vectors.arrays import Array, device_of, on_device_of
from arrowgpu.vectors.value_types import BFLOAT16

_CPU, _CUDA, _CUDA_PINNED, _CUDA_MANAGED = 1, 2, 3, 13
_UINT, _BFLOAT = 1, 4
_READ_ONLY, _IS_COPIED = 1, 2
NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
"""NumPy 2.0 makes and takes only the capsules of DLPack before 1.0."""


class _Tensor(ctypes.Structure):
    """`DLTensor`, as far as its value type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def device_code(device: str) -> tuple[int, int]:
    return (_CPU, 0) if device == "cpu" else (_CUDA, int(device.removeprefix("cuda:")))


def exportable(values: Array) -> Array:
    """A new view of `values`, in a type that NumPy and CuPy both export."""
    return values.view(np.uint16) if values.dtype == BFLOAT16 else values.view()


def produce(view: Array, dtype: np.dtype, *, stream: Any, max_version: Any, copied: bool) -> Any:
    """A capsule of `dtype` values over an `exportable` view. It keeps that very object alive."""
    options = {} if device_of(view) == "cpu" else {"stream": stream}
    if options or NUMPY_HAS_VERSIONS:
        options["max_version"] = max_version
    with on_device_of(view):
        capsule = view.__dlpack__(**options)
    tensor, versioned = _open(capsule)
    if dtype == BFLOAT16:
        tensor.code = _BFLOAT
    if versioned is not None and copied:
        versioned.flags |= _IS_COPIED
    return capsule


def consume(producer: Any) -> tuple[Array, bool]:
    """A view of `producer`'s memory, ordered after its pending writes, and whether it is read-only."""
    kind, index = map(int, producer.__dlpack_device__())
    if kind not in (_CPU, _CUDA, _CUDA_PINNED, _CUDA_MANAGED):
        raise InvalidTypeError(
            f"the array is on DLPack device type {kind}; move it to the CPU or to a CUDA device"
        )
    relay = _Relay(producer, (kind, index))
    on_gpu = kind in (_CUDA, _CUDA_MANAGED)
    if on_gpu:
        availability.require(f"cuda:{index}")
        import cupy
    try:
        if on_gpu:
            with cupy.cuda.Device(index):
                values = cupy.from_dlpack(relay)
        else:
            values = np.from_dlpack(relay)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InvalidTypeError(
            f"a {type(producer).__name__} could not be read through DLPack ({error}); "
            "pass a dense array of floats or integers on one device"
        ) from error
    if relay.relabelled is None:
        return values, relay.read_only
    # `values` keeps the struct alive, and its producer may hand the same one out again.
    relay.relabelled.code = _BFLOAT
    return values.view(BFLOAT16), relay.read_only


class _Relay:
    """Stands between a producer and NumPy or CuPy, to see the capsule on its way."""

    def __init__(self, producer: Any, device: tuple[int, int]) -> None:
        self._producer, self._device = producer, device
        self.relabelled: _Tensor | None = None
        self.read_only = True

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, *, stream: Any = None, max_version: Any = None, **_: Any) -> Any:
        options = {} if stream is None else {"stream": stream}
        try:
            capsule = self._producer.__dlpack__(max_version=max_version, **options)
        except TypeError:
            capsule = self._producer.__dlpack__(**options)
        tensor, versioned = _open(capsule)
        # An unversioned capsule cannot say, and JAX, whose arrays are immutable, sends those.
        self.read_only = versioned is None or bool(versioned.flags & _READ_ONLY)
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.relabelled = _UINT, tensor
        return capsule


def _open(capsule: Any) -> tuple[_Tensor, _Versioned | None]:
    if capsule_name(capsule) == b"dltensor":
        return struct_in(capsule, b"dltensor", _Tensor), None
    versioned = struct_in(capsule, b"dltensor_versioned", _Versioned)
    if versioned.major != 1:
        raise BufferError(f"it is DLPack {versioned.major}, and version 1 was asked for")
    return versioned.tensor, versioned
