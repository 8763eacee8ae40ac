"""The record of its index and dtypes that pandas keeps in a schema."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

KEY = b"pandas"

Metadata: TypeAlias = dict[bytes, bytes]


def as_objects(metadata: Metadata | None, names: set[str]) -> Metadata:
    """A schema's `metadata` with the columns `names` recorded as plain objects."""
    record = _record(metadata)
    for column in record["columns"] if record else ():
        if _field_name(column) in names:
            column.update(pandas_type="object", numpy_type="object", metadata=None)
    return _with_record(metadata, record)


def index_names(metadata: Metadata | None) -> list[str]:
    """The columns that hold the index."""
    record = _record(metadata)
    return [] if record is None else [level for level in record["index_columns"] if isinstance(level, str)]


def without_index(metadata: Metadata | None, names: Collection[str]) -> Metadata:
    """Of the columns `names` alone, since a wide file's whole record is slow to parse."""
    record = _record(metadata)
    if record is not None:
        kept = set(names)
        record.update(
            index_columns=[], columns=[one for one in record["columns"] if _field_name(one) in kept]
        )
    return _with_record(metadata, record)


def restricted(metadata: Metadata | None, names: Collection[str]) -> Metadata:
    """pandas' record alone, of the columns `names` alone."""
    record = _record(metadata)
    if record is None:
        return {}
    columns = [column for column in record["columns"] if _field_name(column) in names]
    levels = [level for level in record["index_columns"] if isinstance(level, str) and level in names]
    return _with_record(None, {"columns": columns, "index_columns": levels, "column_indexes": []})


def with_columns_of(metadata: Metadata | None, other: Metadata | None) -> Metadata:
    """`metadata`, with what `other` records of its columns."""
    record, theirs = _record(metadata), _record(other)
    if record is not None and theirs is not None:
        by_name = {_field_name(column): column for column in (*record["columns"], *theirs["columns"])}
        record["columns"] = list(by_name.values())
    return _with_record(metadata, record)


def for_joined(parts: Sequence[pa.Schema], joined: pa.Schema) -> Metadata:
    """The record for `joined`, which has no index. A column's dtype comes from a part that has its type."""
    kinds = dict(zip(joined.names, joined.types, strict=True))
    first, columns, seen = None, {}, set()
    for schema in parts:
        raw = (schema.metadata or {}).get(KEY)
        if raw in seen or (record := _record(schema.metadata)) is None:
            continue
        seen.add(raw)
        first, own = first or record, dict(zip(schema.names, schema.types, strict=True))
        for column in record["columns"]:
            name = _field_name(column)
            if (
                name in kinds
                and own.get(name) == kinds[name]
                and (name not in columns or _is_nullable(column))
            ):
                columns[name] = column
    return _with_record(
        joined.metadata, first and {**first, "index_columns": [], "columns": [*columns.values()]}
    )


def text_or_integer_type(metadata: Metadata | None, name: str) -> pa.DataType | None:
    """The type recorded for a column that the file itself may lack."""
    record = _record(metadata)
    for column in record["columns"] if record else ():
        if _field_name(column) == name:
            if column.get("pandas_type") == "unicode" or column.get("numpy_type") in ("str", "string"):
                return pa.string()
            if re.fullmatch(r"u?int(8|16|32|64)", str(column.get("pandas_type"))):
                return pa.type_for_alias(column["pandas_type"])
    return None


def _is_nullable(column: dict[str, Any]) -> bool:
    return str(column.get("numpy_type")).startswith(("Int", "UInt", "Float", "boolean"))


def _field_name(column: dict[str, Any]) -> str:
    return str(column.get("field_name", column.get("name")))


def _with_record(metadata: Metadata | None, record: dict[str, Any] | None) -> Metadata:
    others = {key: value for key, value in (metadata or {}).items() if key != KEY}
    return {**others, KEY: json.dumps(record).encode()} if record else others


def _record(metadata: Metadata | None) -> dict[str, Any] | None:
    """None if there is none, or none that pandas could use: the columns are worth having without it."""
    try:
        record = json.loads((metadata or {})[KEY])
        usable = all(isinstance(column, dict) for column in record["columns"])
        return record if usable and isinstance(record["index_columns"], list) else None
    except (ValueError, KeyError, TypeError):
        return None
