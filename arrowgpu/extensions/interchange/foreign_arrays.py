"""Other libraries' arrays as NumPy or CuPy arrays over the same memory."""

from typing import Any

import numpy as np

from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.extensions.interchange import dlpack
from arrowgpu.vectors.arrays import Array


def is_array(data: Any) -> bool:
    protocols = ("__dlpack__", "__cuda_array_interface__", "__array_interface__", "__array__")
    return isinstance(data, memoryview) or any(hasattr(data, protocol) for protocol in protocols)


def view_of(data: Any) -> tuple[Array, bool]:
    """`data`'s values, ready to read on the current stream, and whether its owner forbids writing."""
    if type(data).__module__.partition(".")[0] == "cupy":
        return data, False
    if not isinstance(data, np.ndarray | np.generic) and hasattr(data, "__dlpack__"):
        return dlpack.consume(data.detach() if getattr(data, "requires_grad", False) else data)
    if hasattr(data, "__cuda_array_interface__"):
        availability.require()
        import cupy

        # CuPy waits for the stream that the interface names.
        return cupy.asarray(data), bool(data.__cuda_array_interface__["data"][1])
    array = np.asarray(data)
    return array, not array.flags.writeable
