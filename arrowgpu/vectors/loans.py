"""Device memory lent to other libraries, and knowing when they have let go of it."""

from arrowgpu.vectors.arrays import Array, namespace, on_device_of


class Loan:
    """Lives as long as any array over the lent memory, and keeps that memory alive."""

    def __init__(self) -> None:
        self._lent: list[Array] = []

    def over(self, array: Array) -> Array:
        """A new array over the memory of `array`, whose rows are each contiguous."""
        if not array.size:
            return array.view()
        self._lent.append(array)
        cupy = namespace(array)
        row_bytes, span = array.nbytes // len(array), (len(array) - 1) * array.strides[0]
        before = max(0, -span)
        with on_device_of(array):
            # The loan hangs on the memory, not on the array: a slice of that array does not keep it alive.
            memory = cupy.cuda.UnownedMemory(
                array.data.ptr - before, abs(span) + row_bytes, self, array.device.id
            )
            start = cupy.cuda.MemoryPointer(memory, before)
            return cupy.ndarray(array.shape, array.dtype, start, array.strides)
