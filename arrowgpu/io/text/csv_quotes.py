"""What the quotes in a CSV file mean, judged from all of it, so that a stray one never joins rows."""

import re

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.text.numbers import excerpt
from arrowgpu.io.text import csv_dialect
from arrowgpu.io.text.csv_dialect import BRACKETED, QUOTED, Dialect
from arrowgpu.io.text.text_files import line_at


def has_quoted_cells(text: bytes, dialect: Dialect, is_tsv: bool) -> bool:
    """Whether quotes enclose cells. Most programs that write TSV do not quote, so there they may be text.

    pyarrow is lenient: it would join all the rows between two stray quotes, and drop the quotes.
    """
    if text.find(b'"', dialect.top) < 0:
        return False
    mark = re.escape(dialect.delimiter).encode()
    opens, closes = rb"(?<![^%s\n])" % mark, rb" *(?![^%s\r\n])" % mark
    sound = re.compile(rb'(?:[^"]++|%s%s%s|(?<=[^%s\n])")*+' % (opens, QUOTED, closes, mark))
    end = sound.match(text, dialect.top).end()  # type: ignore[union-attr]
    if end < len(text):
        if is_tsv:
            return False
        raise _open_quote(text, end, dialect)
    if not is_tsv and not re.search(rb'"(?<![^%s\n]")[%s\n]' % (mark, mark), text):
        return True
    cells = re.compile(rb'"(?<![^%s\n]")%s' % (mark, QUOTED[1:])).finditer(text, dialect.top)
    long = []
    for cell in cells:
        if text.find(b"\n", *cell.span()) >= 0:
            if not _could_be_rows(cell, dialect):
                return True
            long.append(cell)
    if long and is_tsv and dialect.width > 1:
        return False
    for cell in long:
        # Between commas, only two quotes that each fill a cell raise a doubt.
        if is_tsv or re.fullmatch(rb'(?s)"[%s\n](.*[%s\n])?"' % (mark, mark), cell[0]):
            raise InvalidValueError(
                f"line {line_at(text, cell.start())} opens a quote that closes on line "
                f"{line_at(text, cell.end())}, so these lines could be one row or several. Read the file "
                f"with pd.read_csv(path, sep={dialect.delimiter!r}), and quoting=3 if quotes are plain text"
            )
    return True


def _could_be_rows(cell: re.Match[bytes], dialect: Dialect) -> bool:
    """Whether each line that a quoted cell touches is as wide as the table."""
    text = cell.string
    # NumPy prints a long array on several lines.
    if re.fullmatch(rb'(?s)"\w*[\[({].*[\])}]"', cell[0]) and csv_dialect.is_vector(cell[0][1:-1].decode()):
        return False
    first, last = text.rfind(b"\n", 0, cell.start()) + 1, text.find(b"\n", cell.end())
    lines = filter(None, text[first : last if last >= 0 else None].split(b"\n"))
    return all(line.count(dialect.delimiter.encode()) == dialect.width - 1 for line in lines)


def _open_quote(text: bytes, at: int, dialect: Dialect) -> InvalidValueError:
    above = re.sub(QUOTED, b"x", text[dialect.start : at]).split(b"\n")[:-1]
    row = "the header" if at < dialect.start else f"row {sum(map(bool, above))}"
    cell = text[at + 1 : at + 200].decode(errors="ignore").partition("\n")[0]
    where = f"on line {line_at(text, at)}, at {excerpt(cell)}"
    if csv_dialect.is_vector(cell) and text.find(b'"', at + 1) < 0:
        return InvalidValueError(f"{row} is truncated: the file ends in its vector, {where}; copy it again")
    return InvalidValueError(
        f"{row} opens a quote that never closes at the end of a cell, {where}; the file may be truncated. "
        'If not, put the whole value in quotes, and write each quote inside it as ""'
    )


def with_plain_quotes(text: bytes, dialect: Dialect) -> bytes:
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
