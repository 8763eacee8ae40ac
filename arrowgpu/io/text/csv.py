"""CSV and TSV as programs and people save them. pyarrow parses what `csv_dialect` has laid out."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.arrow.lists import mask
from arrowgpu.extensions.text.numbers import excerpt
from arrowgpu.io.column_types import with_stated_types
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.source import Source
from arrowgpu.io.text import csv_dialect, csv_quotes, csv_types
from arrowgpu.io.text.csv_dialect import Dialect
from arrowgpu.io.text.text_files import line_at, read_text

_BLOCK_BYTES = 4 << 20
_LARGEST_BLOCK = 2**31 - 2
_LARGEST_EXACT_FLOAT32 = 2**24


def read_csv(source: Source, request: Request, delimiter: str | None = None) -> pa.Table:
    text = read_text(source, request.encoding)
    dialect = csv_dialect.sniff(text, request.delimiter or delimiter, request.header)
    is_tsv = dialect.delimiter == "\t" and (dialect.width > 1 or ".csv" not in source.path.lower()[-8:])
    padded, written = _is_padded(text, dialect), text
    text = csv_quotes.with_plain_quotes(text, dialect)
    quotes = csv_quotes.has_quoted_cells(text, dialect, is_tsv)
    if not quotes and b'"' in written:
        text, dialect = written, csv_dialect.sniff(written, dialect.delimiter, request.header, quotes=False)
    names = _column_names(dialect)

    def read(needed: list[str]) -> tuple[pa.Table, np.ndarray]:
        """The columns, typed, and which rows have nothing in them."""
        cells = _parse(text, dialect, names, needed, quotes)

        def typed(name: str) -> pa.ChunkedArray:
            column = pc.ascii_ltrim_whitespace(cells[name]) if padded else cells[name]
            return csv_types.typed(column, dialect.delimiter, request.column_types.get(name))

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return pa.table(list(pool.map(typed, needed)), needed), _blank_rows(cells, len(names))

    # The first column is seldom empty, and so shows that a row is not blank at little cost.
    wanted = {names[0], *request.columns} if request.columns is not None else set(names)
    table, blank = read([name for name in names if name in wanted] if wanted <= set(names) else names)
    if blank.any():
        table, blank = (table, blank) if table.num_columns == len(names) else read(names)
        table = _without_blank_rows(table, blank, dialect, request)
    table = with_stated_types(table, request.column_types)
    if dialect.names is not None:
        # A delimiter at the end of every line leaves a column with no name and nothing in it.
        unnamed = {name for name, given in zip(names, dialect.names, strict=True) if not given}
        empty = [name for name in unnamed & set(table.column_names) if table[name].null_count == len(table)]
        return table.drop_columns([name for name in empty if name not in (request.columns or ())])
    by_name = not set(names).isdisjoint([*(request.columns or ()), *request.column_types])
    return _as_matrix(table) if not by_name and _is_matrix(table) else table


def _column_names(dialect: Dialect) -> list[str]:
    if dialect.names is None:
        vectors = _vector_columns(dialect)
        return [MATRIX_COLUMN if vectors == [at] else f"column_{at}" for at in range(dialect.width)]
    # Blank and repeated names are told apart as pandas does it.
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for at, given in enumerate(dialect.names):
        name = given or f"Unnamed: {at}"
        while name in names:
            repeats[given] += 1
            name = f"{given}.{repeats[given]}"
        names[name] = None
    return list(names)


def _vector_columns(dialect: Dialect) -> list[int]:
    rows = [record.cells for record in dialect.sample if len(record.cells) == dialect.width]
    return [at for at in range(dialect.width) if any(csv_dialect.is_vector(cells[at]) for cells in rows)]


def _parse(text: bytes, dialect: Dialect, names: list[str], needed: list[str], quotes: bool) -> pa.Table:
    """The `needed` columns, as text."""
    if not dialect.sample:
        return pa.table([pa.array([], pa.string())] * len(needed), needed)
    body = pa.py_buffer(text)[dialect.start :]
    convert = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(needed, pa.string()), include_columns=needed, check_utf8=False
    )
    longest = max(record.end - record.start for record in dialect.sample)
    faults: list[Any] = []

    def skip_if_blank(row: Any) -> str:
        if not row.text.strip(f' \t"{dialect.delimiter}'):
            return "skip"
        faults.append(row)
        return "error"

    def attempt(careful: bool) -> pa.Table | None:
        """The careful way takes rows of any length, and knows the number of one that is at fault."""
        block = len(body) + 1 if careful else max(_BLOCK_BYTES, 16 * longest)
        read = pyarrow.csv.ReadOptions(
            column_names=names,
            block_size=min(block, _LARGEST_BLOCK),
            use_threads=csv_types.THREADS_ARE_SAFE and not careful,
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=quotes and '"',
            newlines_in_values=quotes,
            # With one column, an empty line is how databases write a null row.
            ignore_empty_lines=len(names) > 1,
            invalid_row_handler=skip_if_blank if careful else None,
        )
        try:
            return pyarrow.csv.read_csv(pa.BufferReader(body), read, parse, convert)
        except pa.ArrowInvalid as error:
            if careful and not faults:
                raise InvalidValueError(f"it is not valid CSV ({error}); check its quotes") from None
            return None

    table = attempt(careful=False)
    table = attempt(careful=True) if table is None else table
    if table is None:
        raise _wrong_field_count(faults[0], text, dialect)
    return table


def _wrong_field_count(row: Any, text: bytes, dialect: Dialect) -> InvalidValueError:
    at = (b"\n" + text + b"\n").find(b"\n" + row.text.encode() + b"\n", dialect.start)
    line = "" if at < 0 else f"line {line_at(text, at)}, "
    source = "the first row" if dialect.names is None else "the header"
    return InvalidValueError(
        f"row {row.number - 1} ({line}{excerpt(row.text)}) has {row.actual_columns} fields, expected "
        f"{row.expected_columns} as in {source}, with the delimiter {dialect.delimiter!r}; put quotes around "
        "values that hold the delimiter, remove lines that are not rows, or pass delimiter="
    )


def _is_padded(text: bytes, dialect: Dialect) -> bool:
    """Whether a space follows every delimiter of the first line, as when it was typed by hand."""
    line = re.match(rb"[^\n]*", text)
    first, mark = line[0] if line else b"", dialect.delimiter.encode()
    return first.count(mark + b" ") == first.count(mark) == dialect.width - 1 > 0


def _blank_rows(cells: pa.Table, width: int) -> np.ndarray:
    blank = np.ones(len(cells), bool)
    for column in cells.columns:
        # In one column, a space may be a token.
        blank &= mask(pc.equal(column, "")) | (width > 1 and mask(pc.utf8_is_space(column)))
        if not blank.any():
            break
    return blank


def _without_blank_rows(table: pa.Table, blank: np.ndarray, dialect: Dialect, request: Request) -> pa.Table:
    """Rows of empty cells go, unless the table has only vectors or floats: then they are its null rows."""
    vectors = _vector_columns(dialect)
    kinds = [request.column_types.get(field.name, field.type) for field in table.schema]
    named = map(request.insists_on, table.column_names)
    if all(at in vectors or pa.types.is_floating(kinds[at]) or insisted for at, insisted in enumerate(named)):
        return table
    # A list of labels stays in step with the vectors that it belongs to.
    return table[: np.flatnonzero(~blank).max(initial=-1) + 1] if dialect.width == 1 else table.filter(~blank)


def _is_matrix(table: pa.Table) -> bool:
    """Only numbers. Whole ones at either end of fractions may be ids or labels, not part of a vector."""
    whole = [pa.types.is_integer(field.type) for field in table.schema]
    numeric = all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in table.schema.types)
    if len(whole) < 2 or not numeric or (not all(whole) and (whole[0] or whole[-1])):
        return False
    if all(whole) and not any(column.null_count for column in table.columns):
        return True
    # So may those that float32 would round.
    integers = (column.drop_null().to_numpy() for column in compress(table.columns, whole))
    return all(np.abs(values).max(initial=0) <= _LARGEST_EXACT_FLOAT32 for values in integers)


def _as_matrix(table: pa.Table) -> pa.Table:
    """One list a row. A missing cell is NaN, as `np.savetxt` meant it, and a row of them is null."""
    matrix = np.column_stack([column.to_numpy() for column in table.columns])
    missing = pa.array(np.isnan(matrix).all(axis=1))
    rows = pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1], mask=missing)
    return pa.table({MATRIX_COLUMN: rows})
