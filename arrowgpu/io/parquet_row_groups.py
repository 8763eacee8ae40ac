"""Reading row groups side by side, with each column of number lists landing in one piece of memory.

pyarrow gives a chunk a row group. Joining those afterwards would be a copy on one core, and twice the memory.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arrowgpu.extensions.arrow.lists import storage_of, storage_type_of

# Pages read a little at a time are still in cache when they are decoded.
_READ_BYTES = 1 << 16
# And so are the values of one batch when they are copied to their place.
_BATCH_BYTES = 4 << 20


class _Landing:
    """The memory for one column's values, and where each row group's go."""

    def __init__(self, arrow_type: pa.DataType, counts: list[int]) -> None:
        self.type = arrow_type
        self.starts = [0, *accumulate(counts)]
        dtype = np.dtype(storage_type_of(arrow_type).value_type.to_pandas_dtype())
        # Arrow's pool reuses pages, which saves the faults that fresh ones cost.
        self.values = np.frombuffer(pa.allocate_buffer(self.starts[-1] * dtype.itemsize), dtype)
        self.filled = self.starts[:-1]

    def land(self, group: int, column: pa.Array) -> pa.Array:
        """A group's next rows, over our memory. With null rows or values they stay as they are."""
        if column.null_count or column.type != self.type:
            return column
        lists, start = storage_of(column), self.filled[group]
        place = self.values[start : self.starts[group + 1]][: len(lists.values)]
        if lists.offset or lists.values.null_count or len(lists.values) != len(place):
            return column
        place[:] = lists.values.to_numpy()
        self.filled[group] = start + len(place)
        return self._lists(len(lists), lists.buffers()[: lists.type.num_buffers], place)

    def joined(self, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        # Parquet counts a null or empty list as a value, so either leaves a gap.
        if self.filled != self.starts[1:]:
            return column
        if pa.types.is_fixed_size_list(storage_type_of(self.type)):
            return self._lists(len(column), [None], self.values)
        offsets = np.zeros(len(column) + 1, np.int64)
        np.cumsum(pc.list_value_length(column).to_numpy(), dtype=np.int64, out=offsets[1:])
        if pa.types.is_list(self.type) and len(self.values) < 2**31:
            offsets = offsets.astype(np.int32)
        else:
            self.type = pa.large_list(self.type.value_field)
        return self._lists(len(column), [None, pa.py_buffer(offsets)], self.values)

    def _lists(self, rows: int, buffers: list[pa.Buffer | None], values: np.ndarray) -> pa.Array:
        lists = pa.Array.from_buffers(storage_type_of(self.type), rows, buffers, children=[pa.array(values)])
        return lists if lists.type == self.type else pa.ExtensionArray.from_storage(self.type, lists)


def read_row_groups(
    file: pa.NativeFile,
    metadata: pq.FileMetaData,
    schema: pa.Schema,
    leaves: list[range],
    groups: Sequence[int],
    is_local: bool,
) -> pa.Table:
    """`leaves` are those of each column of `schema`, which may have only some of the file's."""
    described = [metadata.row_group(group) for group in groups]
    landings = {
        at: _Landing(kind, [group.column(leaves[at][0]).num_values for group in described])
        for at, kind in enumerate(schema.types)
        if _holds_number_lists(kind)
    }
    wanted, rows = list(chain.from_iterable(leaves)), sum(group.num_rows for group in described)
    row_bytes = sum(landing.values.nbytes for landing in landings.values()) / max(rows, 1)
    batch_rows = max(1, int(_BATCH_BYTES / max(row_bytes, 1)))

    # Elsewhere each read may be a request over a network.
    buffer_size = _READ_BYTES if is_local else 0

    def read_group(place: int) -> list[pa.RecordBatch]:
        batches = []
        reader = pq.ParquetFile(file, metadata=metadata, pre_buffer=False, buffer_size=buffer_size).reader
        for batch in reader.iter_batches(batch_rows, [groups[place]], wanted, use_threads=False):
            for at, landing in landings.items():
                batch = batch.set_column(at, batch.field(at), landing.land(place, batch.column(at)))
            batches.append(batch)
        return batches

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        table = pa.Table.from_batches(chain.from_iterable(pool.map(read_group, range(len(groups)))), schema)
    for at, landing in landings.items():
        column = landing.joined(table.column(at))
        table = table.set_column(at, table.field(at).with_type(column.type), column)
    return table


def _holds_number_lists(arrow_type: pa.DataType) -> bool:
    plain = pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type)
    if not plain and not pa.types.is_fixed_size_list(storage_type_of(arrow_type)):
        return False
    values = storage_type_of(arrow_type).value_type
    return pa.types.is_floating(values) or pa.types.is_integer(values)
