"""One Parquet file: its footer, then the columns and row groups that are needed."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from arrowgpu.errors import ArrowGpuError, InvalidValueError
from arrowgpu.extensions.arrow.lists import storage_type_of
from arrowgpu.extensions.arrow.tensor import PARQUET_KEEPS_NULL_TENSORS
from arrowgpu.io.parquet_row_groups import read_row_groups
from arrowgpu.io.request import Request
from arrowgpu.io.source import Source

MAGIC = b"PAR1"
SUFFIXES = ".parquet", ".pq", ".parq"
COMPRESSIONS = "snappy", "zstd", "gzip", "brotli", "lz4"

# Small enough for readers to work on several at once, and for 32-bit list offsets.
_ROW_GROUP_BYTES = 64 << 20
_ROW_GROUP_ROWS = 1 << 20
_SMALLEST_GROUP_READ_ALONE = 1 << 18


class ParquetFooter:
    """Columns go by position here: to pyarrow the name `a.b` is also the field `b` of a column `a`."""

    def __init__(self, source: Source) -> None:
        self.source, self._writer = source, None
        with self._opened() as file:
            opened = pq.ParquetFile(file)
            self.metadata: pq.FileMetaData = opened.metadata
            self.schema: pa.Schema = opened.schema_arrow
            self._writer = self.metadata.created_by or ""
            sizes = (self.metadata.row_group(group).num_rows for group in range(self.metadata.num_row_groups))
            self._starts = list(accumulate(sizes, initial=0))
        self.num_rows = self._starts[-1]

    @cached_property
    def leaves(self) -> list[range]:
        """Parquet numbers the leaves of nested columns, not the columns."""
        if len(self.schema) == self.metadata.num_columns:
            return [range(at, at + 1) for at in range(len(self.schema))]
        starts = accumulate(map(_count_leaves, self.schema.types), initial=0)
        return [range(start, stop) for start, stop in pairwise(starts)]

    def positions(self, groups: Sequence[int]) -> np.ndarray:
        """Where the rows of `groups` stand in the file."""
        runs = [np.arange(self._starts[group], self._starts[group + 1]) for group in groups]
        return np.concatenate([np.zeros(0, np.int64), *runs])

    def groups_that_may_pass(self, expression: Any) -> list[int]:
        """By their statistics."""
        import pyarrow.dataset

        with self._opened() as file:
            whole = pyarrow.dataset.ParquetFileFormat().make_fragment(file)
            return [group.id for group in whole.subset(expression, self.schema).row_groups]

    def read(self, columns: Sequence[int], groups: Sequence[int] | None = None) -> pa.Table:
        groups = range(self.metadata.num_row_groups) if groups is None else groups
        schema = pa.schema([self.schema.field(at) for at in columns], self.schema.metadata)
        if not columns or not groups:
            return pa.Table.from_batches([], schema)
        with self._opened() as file:
            try:
                return self._read(file, schema, [self.leaves[at] for at in columns], groups)
            except (pa.ArrowInvalid, OSError):
                if PARQUET_KEEPS_NULL_TENSORS:
                    raise
                return self._read_fixed_lists_as_plain(file, schema, columns, groups)

    def _read(
        self, file: pa.NativeFile, schema: pa.Schema, leaves: list[range], groups: Sequence[int]
    ) -> pa.Table:
        if len(groups) > 1 and any(storage_type_of(kind).num_fields for kind in schema.types):
            first = self.metadata.row_group(groups[0])
            size = sum(first.column(leaf).total_compressed_size for column in leaves for leaf in column)
            if size >= _SMALLEST_GROUP_READ_ALONE:
                return read_row_groups(file, self.metadata, schema, leaves, groups, self.source.is_local)
        return _read_leaves(file, self.metadata, leaves, groups).replace_schema_metadata(schema.metadata)

    def _read_fixed_lists_as_plain(
        self, file: pa.NativeFile, schema: pa.Schema, columns: Sequence[int], groups: Sequence[int]
    ) -> pa.Table:
        """pyarrow before 26 fails on a null fixed-size list. Without the Arrow schema it is a plain one."""
        file.seek(-8, os.SEEK_END)
        file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
        footer = file.read().replace(b"ARROW:schema", b"ARROW:hidden")
        untyped = pq.read_metadata(pa.BufferReader(MAGIC + footer))
        fields, arrays = [], []
        for at, field in zip(columns, schema, strict=True):
            is_fixed = pa.types.is_fixed_size_list(storage_type_of(field.type))
            array = _read_leaves(file, untyped if is_fixed else self.metadata, [self.leaves[at]], groups)[0]
            fields.append(_described(field, array.type) if is_fixed else field)
            arrays.append(array)
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields, schema.metadata))

    @contextmanager
    def _opened(self) -> Iterator[pa.NativeFile]:
        # Opened first, so that the system's errors are not taken for a damaged file.
        with self.source.open_arrow() as file:
            try:
                yield file
            except (ArrowGpuError, MemoryError):
                raise
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise _invalid(self._writer, error) from None


def read_parquet(source: Source, request: Request) -> ParquetFooter:
    """The rows wait until the footers of all the parts have told which are needed."""
    return ParquetFooter(source)


def write_parquet(table: pa.Table, file: IO[bytes], compression: str | None) -> None:
    rows = min(_ROW_GROUP_ROWS, max(1, _ROW_GROUP_BYTES * len(table) // max(table.nbytes, 1)))
    # A dictionary of a vector's values only costs time.
    flat = [field.name for field in table.schema if not storage_type_of(field.type).num_fields]
    pq.write_table(table, file, row_group_size=rows, use_dictionary=flat, compression=compression or "none")


def _read_leaves(
    file: pa.NativeFile, metadata: pq.FileMetaData, leaves: list[range], groups: Sequence[int]
) -> pa.Table:
    reader = pq.ParquetFile(file, metadata=metadata).reader
    return reader.read_row_groups(groups, column_indices=[leaf for column in leaves for leaf in column])


def _count_leaves(arrow_type: pa.DataType) -> int:
    kind = storage_type_of(arrow_type)
    return sum(_count_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _described(field: pa.Field, lists: pa.DataType) -> pa.Field:
    """A field of `lists` that says, as an unregistered extension would, what `field`'s type said."""
    kind = field.type
    if isinstance(kind, pa.ExtensionType):
        name, stated = kind.extension_name, kind.__arrow_ext_serialize__()
    elif isinstance(kind, pa.FixedShapeTensorType):
        name, stated = kind.extension_name, json.dumps({"shape": kind.shape, "permutation": kind.permutation})
    else:
        return field.with_type(lists)
    return pa.field(
        field.name, lists, metadata={"ARROW:extension:name": name, "ARROW:extension:metadata": stated}
    )


def _invalid(writer: str | None, error: Exception) -> InvalidValueError:
    """`writer` is None if the footer could not be read."""
    if writer is None:
        return InvalidValueError(
            f"it is not valid Parquet, or is cut short ({error}); copy or export it again"
        )
    if "duckdb" in writer.lower():
        return InvalidValueError(
            f"it is invalid Parquet ({error}). DuckDB writes such a file when an array column such as "
            "FLOAT[8] has a null row; cast the column to FLOAT[] before COPY"
        )
    return InvalidValueError(f"it is invalid Parquet ({error}); copy or export it again")
