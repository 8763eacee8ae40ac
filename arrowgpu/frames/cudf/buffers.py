"""The buffers of pylibcudf columns as CuPy arrays, and back. Neither way copies."""

from typing import Any, NamedTuple

import cupy
import numpy as np
import pylibcudf as plc

from arrowgpu.backends.cuda.ops.gather_rows import gather_rows
from arrowgpu.backends.cuda.runtime.memory import new_array
from arrowgpu.errors import InvalidTypeError

_NUMBERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)] + ["float32", "float64"]
TYPE_IDS = {np.dtype(name): getattr(plc.TypeId, name.upper()) for name in _NUMBERS}
_DTYPES = {plc.TypeId.BOOL8: np.dtype(bool)} | {type_id: dtype for dtype, type_id in TYPE_IDS.items()}
_MASK_PADDING = 64
# For a few columns our own gather is quicker than libcudf, whose allocations each wait for the driver.
_MOST_TAKEN_SINGLY = 4


class ColumnSlice(NamedTuple):
    """Some rows of a column. libcudf slices only the outermost level, so each child needs its own bounds."""

    column: plc.Column
    start: int
    size: int

    @classmethod
    def of(cls, column: plc.Column) -> "ColumnSlice":
        return cls(column, 0, column.size())

    @property
    def is_list(self) -> bool:
        return bool(self.column.type().id() == plc.TypeId.LIST)

    @property
    def dtype(self) -> np.dtype:
        type_id = self.column.type().id()
        if type_id not in _DTYPES:
            raise InvalidTypeError(
                f"expected numbers and found {type_id.name.lower()}; cast them with astype"
            )
        return _DTYPES[type_id]

    def values(self) -> cupy.ndarray:
        return _view(self.column.data(), self.dtype, self._first, self.size)

    def valid(self) -> np.ndarray | None:
        """False at null rows, on the host. None if there are none."""
        if not self.size or not self.column.null_count():
            return None
        skipped, bit = divmod(self._first, 8)
        packed = _view(self.column.null_mask(), np.dtype(np.uint8), skipped, (bit + self.size + 7) // 8)
        valid = np.unpackbits(packed.get(), bitorder="little")[bit : bit + self.size].view(bool)
        return None if valid.all() else valid

    def offsets(self) -> cupy.ndarray:
        """Where each list or string starts, and where the last ends."""
        if not self.size:
            return cupy.zeros(1, np.int32)
        return ColumnSlice(self.column.child(0), self._first, self.size + 1).values()

    def items(self, start: int, stop: int) -> "ColumnSlice":
        """The elements of the lists between two of their offsets."""
        return ColumnSlice(self.column.child(1), start, stop - start)

    def text(self, start: int, stop: int) -> cupy.ndarray:
        """The bytes of the strings between two of their offsets."""
        return _view(self.column.data(), np.dtype(np.uint8), start, stop - start)

    def field(self, at: int) -> "ColumnSlice":
        return ColumnSlice(self.column.child(at), self._first, self.size)

    @property
    def _first(self) -> int:
        return self.column.offset() + self.start


def flat_column(values: cupy.ndarray) -> plc.Column:
    if values.ndim != 1 or not values.flags.c_contiguous:
        values = cupy.ascontiguousarray(values).reshape(-1)
    data_type = plc.DataType(TYPE_IDS[values.dtype])
    return plc.Column(data_type, values.size, plc.gpumemoryview(values), None, 0, 0, [])


def list_column(offsets: cupy.ndarray, items: plc.Column) -> plc.Column:
    children = [flat_column(offsets.astype(np.int32, copy=False)), items]
    return plc.Column(plc.DataType(plc.TypeId.LIST), len(offsets) - 1, None, None, 0, 0, children)


def struct_column(*fields: plc.Column) -> plc.Column:
    return plc.Column(plc.DataType(plc.TypeId.STRUCT), fields[0].size(), None, None, 0, 0, list(fields))


def with_nulls(column: plc.Column, valid: np.ndarray | None) -> plc.Column:
    if valid is None or valid.all():
        return column
    packed = np.packbits(valid, bitorder="little")
    mask = cupy.asarray(np.pad(packed, (0, -len(packed) % _MASK_PADDING)))
    return column.with_mask(plc.gpumemoryview(mask), len(valid) - int(valid.sum()))


def take(values: cupy.ndarray, positions: cupy.ndarray) -> cupy.ndarray:
    out = new_array((len(positions), *values.shape[1:]), values.dtype)
    if out.size:
        gather_rows(values, cupy.ascontiguousarray(positions, np.int64), out)
    return out


def gather(columns: list[plc.Column], positions: cupy.ndarray) -> tuple[plc.Column, ...]:
    """The rows at positions in range."""
    if len(columns) <= _MOST_TAKEN_SINGLY and all(map(is_plain_numbers, columns)):
        wait_for_cudf()
        return tuple(flat_column(take(ColumnSlice.of(column).values(), positions)) for column in columns)
    wanted = flat_column(positions.astype(np.int32, copy=False))
    let_cudf_read()
    taken = plc.copying.gather(plc.Table(columns), wanted, plc.copying.OutOfBoundsPolicy.DONT_CHECK)
    wait_for_cudf()
    return tuple(taken.columns())


def is_plain_numbers(column: plc.Column) -> bool:
    return column.type().id() in TYPE_IDS.values() and not column.null_count() and column.size() > 0


def wait_for_cudf() -> None:
    """cuDF works on the default stream, which a stream of the caller's may not wait for."""
    if cupy.cuda.get_current_stream().ptr:
        cupy.cuda.Stream.null.synchronize()


def let_cudf_read() -> None:
    stream = cupy.cuda.get_current_stream()
    if stream.ptr:
        stream.synchronize()


def _view(buffer: Any, dtype: np.dtype, first: int, count: int) -> cupy.ndarray:
    if not count:
        return cupy.empty(0, dtype)
    address = buffer.ptr + first * dtype.itemsize
    # A cuDF buffer changes owners when it is copied on write; the memory belongs to the present one.
    memory = cupy.cuda.UnownedMemory(address, count * dtype.itemsize, getattr(buffer, "owner", buffer))
    return cupy.ndarray((count,), dtype, cupy.cuda.MemoryPointer(memory, 0))
