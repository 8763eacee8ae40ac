"""JSON Lines, and a JSON array of the same records."""

import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.text.numbers import excerpt
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.text_files import read_text

_BLOCK_BYTES = 4 << 20
_LINES_SAMPLED = 20

_NUMBERED_KEYS = re.compile(rb'\{\s*"-?\d+"\s*:')


def read_json_lines(path: Path, request: Request) -> pa.Table:
    text = read_text(path, request.encoding)
    if not text.strip():
        raise InvalidValueError("the file is empty; expected one JSON object a line")
    table = _with_pyarrow(text)
    return _table_of(_records(text)) if table is None else table


def _with_pyarrow(text: bytes) -> pa.Table | None:
    """The fast way. None where it cannot serve, or would not say which row is at fault."""
    # pyarrow would make every index of {index: value} rows a column, as long as the file.
    if not re.match(rb"\s*\{", text) or _NUMBERED_KEYS.search(text):
        return None
    lines = list(islice(io.BytesIO(text), _LINES_SAMPLED))
    if sum(bool(line.strip()) for line in lines) < 2 or not all(line[:1] in b"{\n" for line in lines):
        return None
    options = pyarrow.json.ReadOptions(block_size=min(max(_BLOCK_BYTES, 8 * max(map(len, lines))), 2**30))
    try:
        table = pyarrow.json.read_json(pa.BufferReader(text), options)
        dated = [kept for field in table.schema if (kept := _with_dates_as_text(field)) != field]
        if dated:
            parse = pyarrow.json.ParseOptions(explicit_schema=pa.schema(dated))
            table = pyarrow.json.read_json(pa.BufferReader(text), options, parse).select(table.column_names)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    chunks = (chunk for column in table.columns for chunk in column.chunks)
    return None if any(map(_may_be_rounded, chunks)) else table


def _with_dates_as_text(field: pa.Field) -> pa.Field:
    """pyarrow turns text that looks like a date into a timestamp."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_with_dates_as_text, kind)))
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(_with_dates_as_text(kind.value_field)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(kind) else field


def _may_be_rounded(array: pa.Array) -> bool:
    """pyarrow reads an identifier past int64 as a float."""
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.values)
    if not pa.types.is_floating(array.type):
        return False
    values = array.to_numpy(zero_copy_only=False)
    return bool(np.isfinite(values[abs(values) >= 2.0**63]).any())


def _records(text: bytes) -> list[Any]:
    values = list(_values(text.decode()))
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


def _values(text: str) -> Iterator[Any]:
    """Each JSON value in turn, whether it takes a line or many."""
    decoder, gap, row = json.JSONDecoder(), re.compile(r"[\s\ufeff]*(?:,\s*)?"), 0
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


def _table_of(records: list[Any]) -> pa.Table:
    if all(isinstance(record, list | None) for record in records):
        return pa.table({MATRIX_COLUMN: _column(records)})
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise InvalidValueError(
                f"row {row} is {excerpt(record)}, expected a JSON object; correct or remove it"
            )
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: _column([record.get(name) for record in records]) for name in names})


def _column(cells: list[Any]) -> pa.Array:
    """Cells of one type as Arrow's. Mixed ones become JSON text, which the vector readers take row by row."""
    present = [cell for cell in cells if cell is not None]
    numbered = all(isinstance(cell, dict) and all(map(_is_index, cell)) for cell in present) and any(present)
    types = [pa.map_(pa.string(), pa.float64())] if numbered else [None, pa.uint64()]
    for arrow_type in types:
        try:
            return pa.array(cells, arrow_type)
        except (pa.ArrowException, OverflowError, UnicodeError):
            continue
    as_text = (cell if isinstance(cell, str | None) else json.dumps(cell) for cell in cells)
    # JSON can spell half a surrogate pair, which UTF-8 cannot.
    return pa.array(
        [cell and cell.encode(errors="backslashreplace").decode() for cell in as_text], pa.large_string()
    )


def _is_index(key: str) -> bool:
    return key.isascii() and key.removeprefix("-").isdigit()
