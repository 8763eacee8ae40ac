"""Where the values of Arrow's nested lists lie, and gathering them into rows.

Only offsets and validity are read to find them, so the values themselves may be on a GPU.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.extensions import row_errors
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.row_moves import take_rows, zero_rows


def is_list(arrow_type: pa.DataType) -> bool:
    kinds = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(arrow_type, kinds) and not pa.types.is_map(arrow_type)


def is_number(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type))


def storage_type_of(arrow_type: pa.DataType) -> pa.DataType:
    return getattr(arrow_type, "storage_type", arrow_type)


def storage_of(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def fields_of(structs: pa.StructArray) -> dict[str, pa.Array]:
    # Unlike `field`, `flatten` makes a child null wherever its row is.
    return dict(zip(structs.type.names, structs.flatten(), strict=True))


def lengths_of(lists: pa.Array) -> np.ndarray:
    """0 for a null list."""
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def mask(booleans: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """False where null."""
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def null_mask(array: pa.Array) -> np.ndarray:
    return array.is_null().to_numpy(zero_copy_only=False)


@dataclass
class ListLayout:
    """`starts[i]` are the positions in `leaf` of the innermost lists of row `present[i]`.

    `shape` is None where neither the type nor any row tells it.
    """

    count: int
    present: np.ndarray
    starts: np.ndarray
    shape: tuple[int, ...] | None
    leaf: pa.Array

    @property
    def valid(self) -> np.ndarray | None:
        if len(self.present) == self.count:
            return None
        valid = np.zeros(self.count, bool)
        valid[self.present] = True
        return valid

    def refuse_nulls(self, is_null: np.ndarray) -> None:
        """Raise if a row that is not null holds one of the leaf values that are."""
        faulty = self.gather(is_null)[0].reshape(self.count, -1).any(axis=1)[self.present]
        if faulty.any():
            raise row_errors.null_inside(self.present[faulty.argmax()])

    def gather(self, flat: Array) -> tuple[Array, bool]:
        """The rows out of the leaf's values `flat`, and whether they are a view of them."""
        assert self.shape is not None
        shape, width, run = (self.count, *self.shape), prod(self.shape), self.shape[-1]
        if not len(self.present):
            return zero_rows(flat, shape, flat.dtype), False
        first = int(self.starts[0, 0] - self.present[0] * width)
        in_place = first + self.present[:, None] * width + np.arange(0, width, run)
        if 0 <= first <= len(flat) - prod(shape) and np.array_equal(self.starts, in_place):
            return flat[first : first + prod(shape)].reshape(shape), True
        # Null rows repeat the first real one: what they hold means nothing.
        starts = np.tile(self.starts[0], (self.count, 1))
        starts[self.present] = self.starts
        phase = first % run
        if ((starts - phase) % run).any():
            return take_rows(flat[:, None], (starts[..., None] + np.arange(run)).ravel()).reshape(
                shape
            ), False
        runs = flat[phase : len(flat) - (len(flat) - phase) % run].reshape(-1, run)
        return take_rows(runs, starts.ravel() // run).reshape(shape), False


def locate(array: pa.Array) -> ListLayout:
    """The layout of (nested) lists of any kind. Ragged rows, and null lists inside a row, are refused."""
    count = len(array)
    present = np.flatnonzero(~null_mask(array)) if array.null_count else np.arange(count)
    entries = present[:, None]
    shape: list[int | None] = []
    while True:
        starts, length = _spans(array, entries, present, shape)
        shape.append(length)
        array = storage_of(array.values)
        if not is_list(array.type):
            break
        entries = (starts[..., None] + np.arange(length or 0)).reshape(
            len(present), -1 if len(present) else 0
        )
        if array.null_count and (faulty := null_mask(array)[entries].any(axis=1)).any():
            raise row_errors.null_inside(present[faulty.argmax()])
    known = tuple(length for length in shape if length is not None)
    return ListLayout(count, present, starts, known if len(known) == len(shape) else None, array)


def _spans(
    lists: pa.Array, entries: np.ndarray, rows: np.ndarray, outer: list[int | None]
) -> tuple[np.ndarray, int | None]:
    """Where each of the `entries` starts in `lists.values`, which ignores a slice, and their one length."""
    length: int | None
    if pa.types.is_fixed_size_list(lists.type):
        length = lists.type.list_size
        starts = (entries + lists.offset) * length
    elif not entries.size:
        starts, length = entries, None
    else:
        offsets = lists.offsets.to_numpy()
        starts = offsets[entries].astype(np.int64)
        is_view = isinstance(lists.type, pa.ListViewType | pa.LargeListViewType)
        lengths = lists.sizes.to_numpy()[entries] if is_view else offsets[entries + 1] - starts
        length = int(lengths[0, 0])
        if (lengths != length).any():
            prefix = "".join(f"{axis}x" for axis in outer)
            sizes = [f"{prefix}{size}" for size in lengths.ravel().tolist()]
            raise row_errors.ragged(rows.repeat(lengths.shape[1]), sizes)
    if length == 0:
        raise row_errors.empty_cells()
    return starts, length


def nest(flat: pa.Array, shape: tuple[int, ...], valid: np.ndarray) -> pa.Array:
    """Variable-length lists, a level an axis, over the values `flat` of the rows that are `valid`."""
    large = len(flat) >= 2**31
    kind, offset_type = (pa.LargeListArray, np.int64) if large else (pa.ListArray, np.int32)
    for length in reversed(shape[1:]):
        flat = kind.from_arrays(np.arange(0, len(flat) + 1, length, dtype=offset_type), flat)
    offsets = np.zeros(len(valid) + 1, offset_type)
    np.cumsum(valid * shape[0], out=offsets[1:])
    return kind.from_arrays(offsets, flat, mask=None if valid.all() else pa.array(~valid))
