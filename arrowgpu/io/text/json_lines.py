"""JSON Lines, and a JSON array of the same records."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.arrow.spark import SPARK_FIELDS
from arrowgpu.extensions.text.numbers import excerpt, is_text
from arrowgpu.io.column_types import with_stated_types
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.source import Source
from arrowgpu.io.text.text_files import read_text

AS_OBJECTS = {b"arrowgpu.json": b"objects"}
"""Marks a field of JSON text that stands for objects, each with keys of its own, which no Arrow type has."""

_BLOCK_BYTES = 4 << 20
_LINES_SAMPLED = 50
_MOST_EMPTY_CELLS = 20_000_000

_INNER_OBJECT = re.compile(rb'\{(?<=[^\n]\{)\s*["}]')
_LONG_INTEGER = re.compile(r"(?<=[ \[])-?\d{19,}(?=[,\]}])")


def read_json_lines(source: Source, request: Request) -> pa.Table:
    text = read_text(source, request.encoding)
    if not text or text.isspace():
        raise InvalidValueError("the file is empty; expected one JSON object a line")
    table = _with_pyarrow(text, request)
    table = _table_of(_records(text), request.columns) if table is None else table
    for at, field in enumerate(table.schema):
        stated = request.column_types.get(field.name)
        if stated is not None and (is_text(stated) or pa.types.is_decimal(stated)):
            table = table.set_column(at, field.name, _as_written(table.column(at), field.name, text))
    return with_stated_types(table, request.column_types)


def _with_pyarrow(text: bytes, request: Request) -> pa.Table | None:
    """The fast way. None where it cannot serve, or would not say which row is at fault."""
    lines = [line for line in islice(io.BytesIO(text), _LINES_SAMPLED) if not line.isspace()]
    if len(lines) < 2 or not all(line.startswith(b"{") for line in lines):
        return None
    try:
        records = list(map(json.loads, lines))
    except (ValueError, RecursionError):
        return None
    if len(set(chain.from_iterable(records))) > 8 * max(map(len, records)):
        return None
    options = pyarrow.json.ReadOptions(block_size=min(max(_BLOCK_BYTES, 8 * max(map(len, lines))), 2**30))

    def read(fields: list[pa.Field], others: str) -> pa.Table | None:
        parse = pyarrow.json.ParseOptions(explicit_schema=pa.schema(fields), unexpected_field_behavior=others)
        with suppress(pa.ArrowException):
            table = pyarrow.json.read_json(pa.BufferReader(text), options, parse)
            table.validate(full=True)
            if not any(_may_be_changed(chunk) for column in table.columns for chunk in column.chunks):
                return table
        return None

    fields = list(_table_of(records, None).schema)
    flat = [field for field in fields if not field.metadata and not _holds_objects(field.type)]
    wanted = [field for field in flat if field.name in (request.columns or ())]
    if (
        wanted
        and len(wanted) == len(set(request.columns or ()))
        and (table := read(wanted, "ignore")) is not None
    ):
        return table
    if not _INNER_OBJECT.search(text):
        table = read([], "infer")
        dated = (
            []
            if table is None
            else [f for f in map(_with_dates_as_text, table.schema) if f not in table.schema]
        )
        again = read(dated, "infer") if dated else table
        return None if table is None or again is None else again.select(table.column_names)
    # Left to infer, pyarrow would give every object each key that any of them has.
    if not any(field.metadata or pa.types.is_map(field.type) for field in fields):
        table = read(fields, "error")
        if table is not None:
            return table
    lists = [field for field in flat if field.type == pa.list_(pa.float64())]
    vectors = read(lists, "ignore") if lists else None
    return None if vectors is None else _around_vectors(text, vectors, request)


def _around_vectors(text: bytes, vectors: pa.Table, request: Request) -> pa.Table | None:
    """Python reads the rest of each record, which is far less than the `vectors` that pyarrow has read."""
    for name in vectors.column_names:
        key = json.dumps(name, ensure_ascii=False).encode()
        emptied = key.replace(b"\\", b"\\\\") + b":null"
        text, found = re.subn(re.escape(key) + rb"\s*:\s*\[[^\]]*+\]", emptied, text)
        # Any other count means that an inner object has the same key.
        if found != len(vectors) - vectors[name].null_count:
            return None
    table = _table_of(_records(text), request.columns)
    for name in vectors.column_names:
        if name in table.column_names:
            table = table.set_column(table.column_names.index(name), name, vectors[name])
    return table


def _holds_objects(kind: pa.DataType) -> bool:
    return _holds_objects(kind.value_type) if pa.types.is_list(kind) else pa.types.is_nested(kind)


def _with_dates_as_text(field: pa.Field) -> pa.Field:
    """pyarrow turns text that looks like a date into a timestamp."""
    kind = field.type
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(_with_dates_as_text(kind.value_field)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(kind) else field


def _may_be_changed(array: pa.Array) -> bool:
    """pyarrow reads a long identifier as a float, and a key that an object lacks as a null."""
    if pa.types.is_struct(array.type):
        fields = array.flatten()
        filled_in = any(field.null_count > array.null_count for field in fields)
        return (filled_in and not _is_vector_layout(array.type.names)) or any(map(_may_be_changed, fields))
    if pa.types.is_list(array.type):
        return _may_be_changed(array.values)
    if not pa.types.is_floating(array.type):
        return False
    values = array.to_numpy(zero_copy_only=False)
    return bool(np.isfinite(values[abs(values) >= 2.0**53]).any())


def _is_vector_layout(keys: Any) -> bool:
    return "values" in keys and set(keys) <= SPARK_FIELDS | {"dim"}


def _as_written(column: pa.ChunkedArray, name: str, text: bytes) -> pa.ChunkedArray | pa.Array:
    """The column as text, in which 1.10 is not 1.1."""
    if is_text(column.type) or pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column
    records = _records(text, str if pa.types.is_floating(column.type) else float)
    cells = [record.get(name) if isinstance(record, dict) else record for record in records]
    return _as_json_text(cells)


def _records(text: bytes, parse_float: Any = float) -> list[Any]:
    values = list(_values(text.decode(), parse_float))
    if len(values) != 1:
        return values
    (document,) = values
    if isinstance(document, list):
        return document if all(isinstance(row, dict | list | None) for row in document) else values
    if not isinstance(document, dict):
        return values
    # Milvus' bulk files, and the answers of embedding services, wrap their records.
    for wrapper in ("rows", "data"):
        rows = document.get(wrapper)
        if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
            return rows
    by_column = document and all(isinstance(column, dict) and "0" in column for column in document.values())
    if by_column or {"columns", "data"} <= set(document):
        raise InvalidValueError(
            "it holds one JSON object laid out by column, expected one object a row; "
            "write it with to_json(orient='records', lines=True)"
        )
    return values


def _values(text: str, parse_float: Any) -> Iterator[Any]:
    """Each JSON value in turn, whether it takes a line or many."""
    decoder, gap, row = json.JSONDecoder(parse_float=parse_float), re.compile(r"[\s\ufeff]*(?:,\s*)?"), 0
    at = len(text) - len(text.lstrip())
    while at < len(text):
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", text.count("\n", 0, at) + 1)
            cut = ", and the file may be truncated" if "\n" not in text[at:].strip() else ""
            raise InvalidValueError(
                f"row {row} is not valid JSON: {getattr(error, 'msg', error)} at line {line}, near "
                f"{excerpt(text[max(at, getattr(error, 'pos', at) - 20) :][:60])}{cut}; correct or remove it"
            ) from None
        yield value
        found = gap.match(text, end)
        at, row = found.end() if found else end, row + 1


def _table_of(records: list[Any], wanted: tuple[str, ...] | None) -> pa.Table:
    if all(isinstance(record, list | None) for record in records):
        records = [{MATRIX_COLUMN: record} for record in records]
        names = [MATRIX_COLUMN]
    else:
        names = _column_names(records, wanted)
    columns = [_column(name, [record.get(name) for record in records]) for name in names]
    return pa.table([column for _, column in columns], pa.schema(field for field, _ in columns))


def _column_names(records: list[Any], wanted: tuple[str, ...] | None) -> list[str]:
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise InvalidValueError(
                f"row {row} is {excerpt(record)}, expected a JSON object; correct or remove it"
            )
    names = dict.fromkeys(chain.from_iterable(records))
    if wanted and names.keys() >= set(wanted):
        return [name for name in names if name in wanted]
    if len(names) * len(records) > max(_MOST_EMPTY_CELLS, 100 * sum(map(len, records))):
        raise InvalidValueError(
            f"its {len(records):,} rows have {len(names):,} different keys, each of which would be a column; "
            'choose some with columns=, or put each object under one key, as in {"terms": {…}}'
        )
    return list(names)


def _column(name: str, cells: list[Any]) -> tuple[pa.Field, pa.Array]:
    """Cells of one type as Arrow's. Mixed ones become JSON text, which the vector readers take row by row."""
    present = [cell for cell in cells if cell is not None]
    kinds = set(map(type, present))
    keys = set(chain.from_iterable(cell for cell in present if isinstance(cell, dict)))
    is_sparse = bool(keys) and all(map(_is_index, keys))
    numbered = is_sparse and kinds == {dict}
    faults = set() if numbered else _irregularities(present)
    types = [pa.map_(pa.string(), pa.float64())] if numbered else [None, pa.uint64()][: 1 + (kinds == {int})]
    for arrow_type in () if faults else types:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            array = pa.array(cells, arrow_type)
            return pa.field(name, array.type), array
    array = _as_json_text(cells)
    as_objects = "keys" in faults and not (is_sparse or str in kinds)
    as_objects = as_objects and not any(map(_is_past_int64, array.to_pylist()))
    return pa.field(name, array.type, metadata=AS_OBJECTS if as_objects else None), array


def _irregularities(values: list[Any]) -> set[str]:
    """What Arrow would smooth over, at any depth: objects with other "keys", and "flags" among numbers."""
    found, levels = set(), [values]
    while levels:
        level = levels.pop()
        kinds = set(map(type, level))
        if bool in kinds and kinds & {int, float}:
            found.add("flags")
        if list in kinds:
            levels.append(list(chain.from_iterable(value for value in level if isinstance(value, list))))
        if dict in kinds:
            objects = [value for value in level if isinstance(value, dict)]
            keys = set(chain.from_iterable(objects))
            if any(len(value) < len(keys) for value in objects) and not _is_vector_layout(keys):
                return {"keys"}
            levels += [[value.get(key) for value in objects] for key in keys]
    return found


def _is_past_int64(text: str | None) -> bool:
    return any(len(n) > 20 or not -(2**63) <= int(n) < 2**63 for n in _LONG_INTEGER.findall(text or ""))


def _as_json_text(cells: list[Any]) -> pa.Array:
    as_text = (cell if isinstance(cell, str | None) else json.dumps(cell) for cell in cells)
    # JSON can spell half a surrogate pair, which UTF-8 cannot.
    return pa.array(
        [cell and cell.encode(errors="backslashreplace").decode() for cell in as_text], pa.large_string()
    )


def _is_index(key: str) -> bool:
    return key.isascii() and key.removeprefix("-").isdigit()
