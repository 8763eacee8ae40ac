"""Parquet: one file, or a folder of parts."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from arrowgpu.errors import ArrowGpuError, InvalidValueError, about
from arrowgpu.extensions.arrow.lists import storage_type_of
from arrowgpu.extensions.arrow.tensor import PARQUET_KEEPS_NULL_TENSORS
from arrowgpu.io import stored_form
from arrowgpu.io.parquet_row_groups import read_row_groups
from arrowgpu.io.request import Request
from arrowgpu.io.source import Source

MAGIC = b"PAR1"
SUFFIXES = ".parquet", ".pq", ".parq"

# Small enough for readers to work on several at once, and for 32-bit list offsets.
_ROW_GROUP_BYTES = 64 << 20
_ROW_GROUP_ROWS = 1 << 20
_SMALLEST_GROUP_READ_ALONE = 1 << 18
_TABLE_FORMATS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def read_parquet(source: Source, request: Request) -> pa.Table:
    path = Path(source.path)
    return _read_folder(path) if path.is_dir() else _read_file(path)


def write_parquet(table: pa.Table, file: IO[bytes]) -> None:
    rows = min(_ROW_GROUP_ROWS, max(1, _ROW_GROUP_BYTES * len(table) // max(table.nbytes, 1)))
    # A dictionary of a vector's values only costs time.
    flat = [field.name for field in table.schema if not storage_type_of(field.type).num_fields]
    pq.write_table(table, file, row_group_size=rows, use_dictionary=flat)


def _read_file(path: Path) -> pa.Table:
    # Opened here so that the system's errors are not taken for a damaged file.
    path.open("rb").close()
    try:
        try:
            return _read_whole(path)
        except (pa.ArrowInvalid, OSError):
            if PARQUET_KEEPS_NULL_TENSORS:
                raise
            return _read_fixed_lists_as_plain(path)
    except (ArrowGpuError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise _invalid(path, error) from None


def _read_whole(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        groups, schema = file.num_row_groups, file.schema_arrow
        if groups > 1 and path.stat().st_size >= groups * _SMALLEST_GROUP_READ_ALONE:
            return read_row_groups(path, file.metadata, schema)
        return file.read()


def _read_fixed_lists_as_plain(path: Path) -> pa.Table:
    """pyarrow before 26 fails on a null fixed-size list. Without the Arrow schema it is a plain one."""
    schema = pq.read_schema(path)
    fixed = [field.name for field in schema if pa.types.is_fixed_size_list(storage_type_of(field.type))]
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
        footer = file.read().replace(b"ARROW:schema", b"ARROW:hidden")
    with pq.ParquetFile(path, metadata=pq.read_metadata(pa.BufferReader(MAGIC + footer))) as file:
        plain = file.read(fixed)
    with pq.ParquetFile(path) as file:
        others = file.read([name for name in schema.names if name not in fixed])
    fields = [_described(field, plain[field.name].type) if field.name in fixed else field for field in schema]
    columns = [(plain if name in fixed else others)[name] for name in schema.names]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, schema.metadata))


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


def _invalid(path: Path, error: Exception) -> InvalidValueError:
    try:
        writer = pq.read_metadata(path).created_by or ""
    except (pa.ArrowException, OSError, UnicodeError):
        return InvalidValueError(
            f"it is not valid Parquet, or is cut short ({error}); copy or export it again"
        )
    if "duckdb" in writer.lower():
        return InvalidValueError(
            f"it is invalid Parquet ({error}). DuckDB writes such a file when an array column such as "
            "FLOAT[8] has a null row; cast the column to FLOAT[] before COPY"
        )
    return InvalidValueError(f"it is invalid Parquet ({error}); copy or export it again")


def _read_folder(folder: Path) -> pa.Table:
    for marker, name in _TABLE_FORMATS.items():
        if (folder / marker).exists():
            raise InvalidValueError(
                f"it is a {name} table, whose files include deleted rows; read it with that library"
            )
    parts = sorted(filter(_is_part, _visible_files(folder)), key=_in_counting_order)
    if not parts:
        raise InvalidValueError(
            "the folder holds no Parquet files; give the path of a file, or of their folder"
        )

    def read_part(part: Path) -> pa.Table:
        with about(f"part {part.relative_to(folder)}"):
            table = _read_file(part)
            stored_form.stated_columns(table.schema)
            return table

    with ThreadPoolExecutor(min(4, pa.cpu_count())) as pool:
        tables = list(pool.map(read_part, parts))
    try:
        if any("=" in name for part in parts for name in part.relative_to(folder).parts[:-1]):
            tables = _with_partition_keys(tables, parts, folder)
        return pa.concat_tables(stored_form.in_one_layout(tables), promote_options="permissive")
    except pa.ArrowException as error:
        raise InvalidValueError(
            f"its parts disagree about a column ({error}); read them one by one"
        ) from None


def _visible_files(folder: Path) -> list[Path]:
    """Spark and Dask keep their own records under names that start with a dot or an underscore."""
    entries = [
        entry for entry in folder.iterdir() if not entry.name.startswith((".", "_")) or "=" in entry.name
    ]
    return [file for entry in entries for file in (_visible_files(entry) if entry.is_dir() else [entry])]


def _is_part(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _in_counting_order(path: Path) -> list[Any]:
    """Part 2 before part 10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", str(path)))]


def _with_partition_keys(tables: list[pa.Table], parts: list[Path], folder: Path) -> list[pa.Table]:
    """Each part with the columns that its `key=value` folders stand for."""
    import pyarrow.dataset

    files = [str(part.absolute()) for part in parts]
    found = pyarrow.dataset.dataset(files, partitioning="hive", partition_base_dir=str(folder.absolute()))
    keyed = []
    for table, fragment in zip(tables, found.get_fragments(), strict=True):
        for name, value in pyarrow.dataset.get_partition_keys(fragment.partition_expression).items():
            if name not in table.column_names:
                key = pa.scalar(value, found.schema.field(name).type)
                table = table.append_column(name, pa.repeat(key, len(table)))
        keyed.append(table)
    return keyed
