"""CSV and TSV as programs and people save them. pyarrow parses what `csv_dialect` has laid out."""

import re
from collections import Counter
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.text.numbers import NULL_WORDS, excerpt
from arrowgpu.io import csv_dialect
from arrowgpu.io.csv_dialect import BRACKETED, QUOTED, Dialect
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.text_files import read_text

_BLOCK_BYTES = 4 << 20
_LARGEST_BLOCK = 2**31 - 2

# As a number, an identifier would lose its leading zeros or its last digits.
_IDENTIFIER = re.compile(r"0\d+|9\d{18}|\d{20,}|0[xX]\w+")
_NUMBER = "^[ \t]*[-+\N{MINUS SIGN}]?[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]+)?[ \t]*$"
_LONGEST_BLANK = 16


def read_csv(path: Path, request: Request) -> pa.Table:
    text = read_text(path, request.encoding)
    dialect = csv_dialect.sniff(text, request.delimiter, request.header)
    names = _column_names(dialect)
    table = _parse(text, dialect, names)
    padded = _is_padded(text, dialect)
    columns = [_tidied(column, dialect.delimiter, padded) for column in table.columns]
    table = _without_blank_rows(pa.table(columns, names), dialect)
    if dialect.names is not None:
        # A delimiter at the end of every line leaves a column with no name and nothing in it.
        named = zip(names, dialect.names, table.columns, strict=True)
        return table.select(
            [name for name, given, column in named if given or column.null_count < len(column)]
        )
    return _as_matrix(table) if _is_matrix(table) else table


def _column_names(dialect: Dialect) -> list[str]:
    if dialect.names is None:
        vectors = _sampled(dialect, csv_dialect.is_vector)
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


def _sampled(dialect: Dialect, test: Any) -> list[int]:
    """The columns in which some cell of the first rows passes `test`."""
    rows = [record.cells for record in dialect.sample if len(record.cells) == dialect.width]
    return [at for at in range(dialect.width) if any(test(cells[at]) for cells in rows)]


def _parse(text: bytes, dialect: Dialect, names: list[str]) -> pa.Table:
    body = pa.py_buffer(_with_plain_quotes(text, dialect))[dialect.start :]
    if not dialect.sample:
        return pa.table([pa.array([], pa.string())] * len(names), names)
    as_text = _sampled(dialect, _IDENTIFIER.fullmatch)
    convert = pyarrow.csv.ConvertOptions(
        column_types={names[at]: pa.string() for at in as_text}, null_values=NULL_WORDS, check_utf8=False
    )
    quoted = b'"' in text
    longest = max(record.end - record.start for record in dialect.sample)
    faults: list[Any] = []

    def skip_if_blank(row: Any) -> str:
        if not row.text.strip(f' \t"{dialect.delimiter}'):
            return "skip"
        faults.append(row)
        return "error"

    def attempt(quotes: bool, careful: bool) -> pa.Table | None:
        """The careful way takes rows of any length, and knows the number of one that is at fault."""
        block = len(body) + 1 if careful else max(_BLOCK_BYTES, 16 * longest)
        read = pyarrow.csv.ReadOptions(
            column_names=names, block_size=min(block, _LARGEST_BLOCK), use_threads=not careful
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

    table = attempt(quoted, careful=False)
    if quoted and dialect.delimiter == "\t" and len(names) > 1:
        # Postgres' text format has no quoting: there, a lone quote would swallow the rows after it.
        plain = attempt(False, careful=False)
        table = plain if plain is not None and (table is None or len(plain) > len(table)) else table
    table = attempt(quoted, careful=True) if table is None else table
    if table is None:
        raise _wrong_field_count(faults[0], text, dialect)
    if quoted:
        _refuse_open_quote(table, text)
    return table


def _with_plain_quotes(text: bytes, dialect: Dialect) -> bytes:
    """`text` with no space before an opening quote, and quotes around vectors that hold the delimiter."""
    mark = re.escape(dialect.delimiter).encode()
    first_rows = text[dialect.start : dialect.sample[-1].end] if dialect.sample else b""
    cell_start = rb"(?<![^%s\n])" % mark
    bare = rb"%s(?: +(%s)| *(%s) *(?![^%s\n]))" % (cell_start, QUOTED, BRACKETED, mark)
    cells = re.compile(rb"%s%s|%s" % (cell_start, QUOTED, bare))
    if not any(
        cell[1] or dialect.delimiter.encode() in (cell[2] or b"") for cell in cells.finditer(first_rows)
    ):
        return text
    rows = cells.sub(
        lambda cell: cell[1] or (b'"%s"' % cell[2] if cell[2] else cell[0]), text[dialect.start :]
    )
    return text[: dialect.start] + rows


def _wrong_field_count(row: Any, text: bytes, dialect: Dialect) -> InvalidValueError:
    at = (b"\n" + text + b"\n").find(b"\n" + row.text.encode() + b"\n", dialect.start)
    line = "" if at < 0 else "line {}, ".format(text.count(b"\n", 0, at) + 1)
    source = "the first row" if dialect.names is None else "the header"
    return InvalidValueError(
        f"row {row.number - 1} ({line}{excerpt(row.text)}) has {row.actual_columns} fields, expected "
        f"{row.expected_columns} as in {source}, with the delimiter {dialect.delimiter!r}; put quotes around "
        "values that hold the delimiter, remove lines that are not rows, or pass delimiter="
    )


def _refuse_open_quote(table: pa.Table, text: bytes) -> None:
    """pyarrow takes all that follows a quote that never closes as the last value."""
    last = table.columns[-1][-1].as_py() if len(table) else None
    if isinstance(last, str) and "\n" in last.strip() and not text.rstrip().rstrip(b",;|").endswith(b'"'):
        raise InvalidValueError(
            f"row {len(table) - 1} opens a quote that never closes, at {excerpt(last)}; "
            "the file may be truncated, or the quote may be missing"
        )


def _tidied(column: pa.ChunkedArray, delimiter: str, padded: bool) -> pa.ChunkedArray:
    """Text with blank cells as nulls; or numbers, if it holds those in a spelling that pyarrow lacks."""
    if pa.types.is_date(column.type):
        return column.cast(pa.timestamp("s"))
    if column.type != pa.string():
        return column
    column = pc.ascii_ltrim_whitespace(column) if padded else column
    if pc.any(pc.less_equal(pc.binary_length(column), _LONGEST_BLANK)).as_py():
        missing = pc.match_substring_regex(column, r"^\s*(\\N)?$")
        column = pc.if_else(missing, None, column) if pc.any(missing).as_py() else column
    first = column.drop_null()[:1] if column[:1].null_count else column[:1]
    return _as_numbers(column, delimiter) if _all_match(first, _NUMBER) else column


def _as_numbers(column: pa.ChunkedArray, delimiter: str) -> pa.ChunkedArray:
    if not _all_match(column, _NUMBER) or _any_match(column, rf"^\s*({_IDENTIFIER.pattern})\s*$"):
        return column
    # "1,234" alone could as well be a thousand, and in a comma-separated file "1,2" could be a list.
    plainly_decimal = r"^\W*(0,|\d{4,},|\d+,(\d{1,2}|\d{4,}|\d+[eE].*)\s*$)"
    if _any_match(column, ",") and (
        delimiter == "," or _any_match(column, r"\.") or not _any_match(column, plainly_decimal)
    ):
        return column
    plain = pc.ascii_trim(pc.replace_substring(column, "\N{MINUS SIGN}", "-"), " \t+")
    if not _any_match(plain, "[.,eE]"):
        return column if _any_match(plain, r"\d{19}") else plain.cast(pa.int64())
    return pc.replace_substring(plain, ",", ".").cast(pa.float64())


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, pattern)).as_py())


def _any_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _is_padded(text: bytes, dialect: Dialect) -> bool:
    """Whether a space follows every delimiter of the first line, as when it was typed by hand."""
    line = re.match(rb"[^\n]*", text)
    first, mark = line[0] if line else b"", dialect.delimiter.encode()
    return first.count(mark + b" ") == first.count(mark) == dialect.width - 1 > 0


def _without_blank_rows(table: pa.Table, dialect: Dialect) -> pa.Table:
    """Rows of empty cells go, unless the table has only vectors or floats: then they are its null rows."""
    if not all(column.null_count for column in table.columns):
        return table
    vectors = _sampled(dialect, csv_dialect.is_vector)
    if all(at in vectors or pa.types.is_floating(field.type) for at, field in enumerate(table.schema)):
        return table
    return table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))


def _is_matrix(table: pa.Table) -> bool:
    """Only numbers. Whole ones at either end of fractions may be ids or labels, not part of a vector."""
    whole = [pa.types.is_integer(field.type) for field in table.schema]
    numeric = all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in table.schema.types)
    return len(whole) > 1 and numeric and (all(whole) or not (whole[0] or whole[-1]))


def _as_matrix(table: pa.Table) -> pa.Table:
    """One list a row. A missing cell is NaN, as `np.savetxt` meant it, and a row of them is null."""
    matrix = np.column_stack([column.to_numpy() for column in table.columns])
    missing = pa.array(np.isnan(matrix).all(axis=1))
    rows = pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1], mask=missing)
    return pa.table({MATRIX_COLUMN: rows})
