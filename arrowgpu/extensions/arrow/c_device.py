"""Arrow's C Device interface, for rows on a GPU.

pyarrow's wheels know no GPU, so it handles a skeleton: the offsets and validity, on the host.
The values stay where they are, and are never read through pyarrow.
"""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.backends import placement
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.errors import InvalidTypeError
from arrowgpu.extensions.arrow.lists import is_list, locate, storage_of
from arrowgpu.extensions.arrow.metadata import cell_format
from arrowgpu.extensions.arrow.tensor import as_lists, dense_from_layout, flat_values, without_nulls
from arrowgpu.extensions.interchange.capsules import struct_in
from arrowgpu.vectors.arrays import Array, to_host, wait_for
from arrowgpu.vectors.dense import Dense

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13
_BUFFER_PADDING = 64


class _Array(ctypes.Structure):
    """`ArrowArray`."""


_Array._fields_ = (
    ("length", ctypes.c_int64),
    ("null_count", ctypes.c_int64),
    ("offset", ctypes.c_int64),
    ("n_buffers", ctypes.c_int64),
    ("n_children", ctypes.c_int64),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_Array))),
    ("dictionary", ctypes.c_void_p),
    ("release", ctypes.c_void_p),
    ("private_data", ctypes.c_void_p),
)


class _DeviceArray(ctypes.Structure):
    """`ArrowDeviceArray`, without its reserved tail."""

    _fields_ = (
        ("array", _Array),
        ("device_id", ctypes.c_int64),
        ("device_type", ctypes.c_int32),
        ("sync_event", ctypes.POINTER(ctypes.c_void_p)),
    )


def export_device_array(rows: Dense) -> tuple[Any, Any]:
    """Schema and array capsules of (nested) lists. The values are shared unless some rows are null."""
    values, valid = without_nulls(rows)
    # The values' buffer owns this list, so pyarrow's release callback frees the uploads too.
    uploads: list[Array] = []
    lists = as_lists(flat_values(values, uploads), rows, valid)
    schema, capsule = lists.__arrow_c_device_array__()
    exported = struct_in(capsule, b"arrow_device_array", _DeviceArray)
    level, node = storage_of(lists), exported.array
    while is_list(level.type):
        for slot, buffer in enumerate(level.buffers()[:2]):
            if buffer is not None and node.buffers[slot]:
                # cuDF reads validity a word at a time.
                padded = np.pad(np.frombuffer(buffer, np.uint8), (0, -buffer.size % _BUFFER_PADDING))
                uploads.append(placement.move_array(padded, rows.device))
                node.buffers[slot] = uploads[-1].data.ptr
        level, node = level.values, node.children[0].contents
    wait_for(values)
    exported.device_type, exported.device_id = _CUDA, values.device.id
    return schema, capsule


def import_device_array(
    producer: Any, fallback_shape: tuple[int, ...] | None
) -> Dense | tuple[pa.Array, pa.Field]:
    """Borrowed rows if the array is on a GPU; if it is on the host, the array and its field."""
    schema, capsule = producer.__arrow_c_device_array__()
    field = pa.Field._import_from_c_capsule(schema)
    imported = struct_in(capsule, b"arrow_device_array", _DeviceArray)
    if imported.device_type == _CPU:
        return pa.Array._import_from_c_device_capsule(field.__arrow_c_schema__(), capsule), field
    if imported.device_type not in (_CUDA, _CUDA_MANAGED):
        raise InvalidTypeError(
            f"the Arrow array is on device type {imported.device_type}; move it to the CPU or a CUDA device"
        )
    if type(producer).__module__.partition(".")[0] == "pylibcudf":
        _restore_slices(imported.array, producer)
    form = cell_format(field)
    device = availability.require(f"cuda:{imported.device_id}")
    import cupy

    with cupy.cuda.Device(imported.device_id):
        if imported.sync_event:
            cupy.cuda.runtime.eventSynchronize(imported.sync_event[0] or 0)
        # The capsule releases the array when the last view of its memory goes.
        buffers = _DeviceBuffers((capsule, producer), imported.device_id)
        skeleton, leaf = buffers.skeleton(imported.array, field.type)
        values = buffers.view(leaf, 1, leaf.offset + leaf.length, form.stored)[leaf.offset :]
        validity = buffers.validity(leaf)
        nulls = None
        if validity is not None:
            bits = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
            nulls = bits[leaf.offset : leaf.offset + leaf.length] == 0
        rows = dense_from_layout(locate(skeleton), form, lambda: values, nulls, True, fallback_shape)
        cupy.cuda.get_current_stream().synchronize()
    return placement.move(rows, device)


def _restore_slices(node: _Array, column: Any) -> None:
    """libcudf exports a sliced list column with its length and without its start."""
    while node.n_children == 1 and column.num_children() == 2 and column.size():
        if node.buffers[1] == column.child(0).data().ptr:
            node.offset = column.offset()
        node, column = node.children[0].contents, column.child(1)


class _DeviceBuffers:
    """Reads the buffers of an imported array, which `owner` keeps alive."""

    def __init__(self, owner: object, device_id: int) -> None:
        self._owner, self._device_id = owner, device_id

    def view(self, node: _Array, slot: int, count: int, dtype: Any) -> Array:
        import cupy

        if not count or node.n_buffers <= slot or not node.buffers[slot]:
            return cupy.zeros(count, dtype)
        size = count * np.dtype(dtype).itemsize
        memory = cupy.cuda.UnownedMemory(node.buffers[slot], size, self._owner, self._device_id)
        return cupy.ndarray((count,), dtype, cupy.cuda.MemoryPointer(memory, 0))

    def validity(self, node: _Array) -> pa.Buffer | None:
        if not node.null_count or not node.n_buffers or not node.buffers[0]:
            return None
        return self._fetch(node, 0, (node.offset + node.length + 7) // 8, np.uint8)

    def skeleton(self, node: _Array, arrow_type: pa.DataType) -> tuple[pa.Array, _Array]:
        """The same lists on the host, over placeholders that take no memory, and the real leaf."""
        arrow_type = getattr(arrow_type, "storage_type", arrow_type)
        if not is_list(arrow_type):
            return pa.Array.from_buffers(pa.null(), node.length, [None]), node
        child, leaf = self.skeleton(node.children[0].contents, arrow_type.value_type)
        buffers, end = [self.validity(node)], node.offset + node.length
        if pa.types.is_fixed_size_list(arrow_type):
            outline = pa.list_(child.type, arrow_type.list_size)
        else:
            large = isinstance(arrow_type, pa.LargeListType | pa.LargeListViewType)
            offset_type = np.int64 if large else np.int32
            if isinstance(arrow_type, pa.ListViewType | pa.LargeListViewType):
                outline = (pa.large_list_view if large else pa.list_view)(child.type)
                buffers += [self._fetch(node, slot, end, offset_type) for slot in (1, 2)]
            else:
                outline = (pa.large_list if large else pa.list_)(child.type)
                buffers.append(self._fetch(node, 1, end + 1, offset_type))
        return pa.Array.from_buffers(
            outline, node.length, buffers, offset=node.offset, children=[child]
        ), leaf

    def _fetch(self, node: _Array, slot: int, count: int, dtype: Any) -> pa.Buffer:
        return pa.py_buffer(to_host(self.view(node, slot, count, dtype)))
