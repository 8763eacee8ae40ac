"""Hive's `key=value` folders: the columns that they stand for, and a table split into them."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.io import pandas_metadata
from arrowgpu.io.column_types import as_stated

KEY = b"arrowgpu.keys"
_POSITIONS = b"positions"
_NULL = "__HIVE_DEFAULT_PARTITION__"
_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
_CAST_ERRORS = (pa.ArrowException, ValueError, TypeError)


class Record(NamedTuple):
    """What `write` left out of a part: its key columns, with no rows, and where they stood."""

    keys: pa.RecordBatch
    positions: dict[str, int]


def keys_in(path: str) -> dict[str, str | None]:
    """Those of the folders above a file, as text."""
    pairs = (folder.partition("=") for folder in PurePath(path).parts[:-1])
    return {_unquoted(name): None if text == _NULL else _unquoted(text) for name, sign, text in pairs if sign}


def key_column(
    name: str, texts: list[str | None], schemas: Sequence[pa.Schema], stated: pa.DataType | None
) -> pa.Array:
    """A key's value in each part. Unless the caller states it, its type is one that gives the text back."""
    written = pa.array(texts, pa.string())
    if stated is not None:
        with about(f"the folders' key {name!r}"):
            return _stated(written, stated)
    for like in _likely_types(name, schemas):
        with suppress(*_CAST_ERRORS):
            values = _parsed(written, like)
            if _as_text(values).equals(written):
                return values
    return written


def record_of(schema: pa.Schema) -> Record | None:
    """None if there is none that can be used: the folders' names are enough to go by."""
    with suppress(KeyError, ValueError, TypeError, AttributeError, StopIteration, OSError, pa.ArrowException):
        keys = pa.ipc.open_stream(base64.b64decode((schema.metadata or {})[KEY])).read_next_batch()
        keys.validate(full=True)
        positions = map(int, json.loads(keys.schema.metadata[_POSITIONS]))
        return Record(keys, dict(zip(keys.schema.names, positions, strict=True)))
    return None


def with_keys(table: pa.Table, keys: dict[str, pa.Array]) -> pa.Table:
    """A part with the columns `keys`, where `write` took them from or else at the end."""
    keys = {name: column for name, column in keys.items() if name not in table.column_names}
    record = record_of(table.schema) if keys else None
    places = {name: record.positions.get(name, np.inf) if record else np.inf for name in keys}
    fields, columns = list(table.schema), table.columns
    for name in sorted(keys, key=places.__getitem__):
        at = int(max(0, min(places[name], len(fields))))
        fields.insert(at, pa.field(name, keys[name].type))
        columns.insert(at, keys[name])
    if keys:
        table = pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))
    if record is None:
        return (
            table.replace_schema_metadata(pandas_metadata.as_objects(table.schema.metadata, set(keys)))
            if keys
            else table
        )
    metadata = pandas_metadata.with_columns_of(table.schema.metadata, record.keys.schema.metadata)
    # A folder that was renamed since may hold a key of another type.
    known = {
        field.name
        for field in record.keys.schema
        if field.name in keys and keys[field.name].type == field.type
    }
    return table.replace_schema_metadata(pandas_metadata.as_objects(metadata, set(keys) - known))


def split(table: pa.Table, names: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """The folders and the rows of each key. Readers take a key from its folder, so the rows leave it out."""
    if len(names) == table.num_columns:
        raise InvalidValueError("partition_by names every column, which leaves the files none; name fewer")
    for at, field in enumerate(table.schema):
        # Arrow cannot take rows of views.
        if (plain := _VIEWS.get(str(field.type))) is not None:
            table = table.set_column(at, field.with_type(plain), table.column(at).cast(plain))
    keys = table.select(names).unify_dictionaries()
    columns = [column.combine_chunks() for column in keys.columns]
    texts = [_checked_text(name, column) for name, column in zip(names, columns, strict=True)]
    positions = [table.schema.get_field_index(name) for name in names]
    described = pandas_metadata.restricted(table.schema.metadata, set(names))
    record = _serialized(pa.record_batch([column[:0] for column in columns], names), positions, described)
    # pandas could not give a key that it read from a folder the dtype that it had.
    metadata = {**pandas_metadata.as_objects(table.schema.metadata, set(names)), KEY: record}
    rest = table.drop_columns(list(names))
    rest = rest.combine_chunks().replace_schema_metadata(metadata)

    codes = np.stack([pc.dictionary_encode(text, "encode").indices.to_numpy() for text in texts])
    order = np.lexsort(codes[::-1])
    changes = np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1
    for start, stop in pairwise([0, *changes, len(order)]):
        folders = [_folder(name, text[order[start]].as_py()) for name, text in zip(names, texts, strict=True)]
        yield "/".join(folders), rest.take(order[start:stop])


def _unquoted(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeError:
        return text


def _folder(name: str, text: str | None) -> str:
    """Escaped, so that no value can name another folder, or be taken for null."""
    value = _NULL if text is None else quote(text, safe="").replace(_NULL, "%5F" + _NULL[1:])
    return f"{quote(name, safe='')}={value}"


def _likely_types(name: str, schemas: Sequence[pa.Schema]) -> Iterator[pa.Array]:
    """As empty columns, since those hold their categories."""
    for schema in schemas:
        if (record := record_of(schema)) is not None and name in record.positions:
            yield record.keys.column(name)
            break
    if schemas and (kind := pandas_metadata.text_or_integer_type(schemas[0].metadata, name)) is not None:
        yield pa.array([], kind)
    yield pa.array([], pa.int32())


def _parsed(texts: pa.Array, like: pa.Array) -> pa.Array:
    kind = like.type
    if pa.types.is_dictionary(kind):
        values = _parsed(texts, like.dictionary)
        unseen = values.filter(pc.invert(pc.is_in(values, like.dictionary))).drop_null().unique()
        categories = pa.concat_arrays([like.dictionary, unseen])
        codes = pc.index_in(values, categories, skip_nulls=True).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(codes, categories, ordered=kind.ordered and not len(unseen))
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), kind)
    return _stated(texts, kind) if kind == pa.uuid() else texts.cast(kind)


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return _as_text(values.dictionary).take(values.indices)
    return _stated(values, pa.string())


def _stated(values: pa.Array, kind: pa.DataType) -> pa.Array:
    return as_stated(pa.chunked_array([values]), kind).combine_chunks()


def _checked_text(name: str, column: pa.Array) -> pa.Array:
    with suppress(*_CAST_ERRORS):
        texts = _as_text(column)
        distinct = texts.unique()
        if _as_text(_parsed(distinct, column)).equals(distinct):
            return texts
    raise InvalidTypeError(
        f"partition_by: column {name!r} holds {column.type}, which a folder's name cannot give back; "
        "partition by a column of text, numbers, booleans, dates, timestamps or UUIDs"
    )


def _serialized(keys: pa.RecordBatch, positions: list[int], described: dict[bytes, bytes]) -> bytes:
    keys = keys.replace_schema_metadata({**described, _POSITIONS: json.dumps(positions)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, keys.schema) as writer:
        writer.write_batch(keys)
    return base64.b64encode(sink.getvalue())
