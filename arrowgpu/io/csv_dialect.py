"""How a CSV file is laid out, judged from its first lines: the delimiter, any title, the header."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.text.dense import is_base64
from arrowgpu.extensions.text.numbers import NULL_WORDS
from arrowgpu.io.recognition import is_vector_name

QUOTED = rb'"(?:[^"]++|"")*+"'
BRACKETED = rb'(?:\[(?:[^\[\]\n"]++|\[[^\[\]\n"]*+\])*+\]|\{[^{}\n"]*+\}(?:/\d+)?)'
"""A vector that nobody put in quotes."""

# In order of preference: a file with both semicolons and commas on every line has decimal commas.
_DELIMITERS = "\t;|,"
_RECORDS_SAMPLED = 60
_SHORTEST_BASE64 = 24

_INTEGER = re.compile(r"[-+]?\d+")
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_OPENS_VECTOR = re.compile(r"""(?:[\w.]*+\(|[\[{\s'"])++(?:[-+]?\.?\d|nan|indices|values|dim|size|\}/\d)""")
_BARE_VECTOR = re.compile(r"[-+]?\d++\.[-+\deE]*+(?:[, ]++[-+.\deE]++){2,}+")


@dataclass(frozen=True, slots=True)
class Record:
    """The cells of one row, trimmed and unquoted, and the bytes that it spans."""

    cells: list[str]
    start: int
    end: int

    @property
    def is_blank(self) -> bool:
        return not any(self.cells)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")


@dataclass(frozen=True, slots=True)
class Dialect:
    """`names` is None where there is no header. The rows begin at byte `start`; `sample` is the first few."""

    delimiter: str
    names: list[str] | None
    width: int
    start: int
    sample: list[Record]


def sniff(text: bytes, delimiter: str | None, header: bool | None) -> Dialect:
    # Excel reads, and some exporters write, a first line that names the delimiter.
    stated = re.match(rb'"?sep=([ -~\t])"?\n', text)
    start = stated.end() if stated else 0
    delimiter = delimiter or (stated[1].decode() if stated else _likeliest_delimiter(text))
    records = _records(text, delimiter, start)
    filled = [record for record in records if not record.is_blank]
    if not filled:
        raise InvalidValueError("the file is empty; expected a header and rows")
    width = _usual_width(filled)[0]
    names = None if header is False else _header(records, width, header)
    if names is not None:
        start, cells = names.end, [names.cells[0].removeprefix("# "), *names.cells[1:]]
        return Dialect(delimiter, cells, len(cells), start, [row for row in filled if row.start >= start])
    rows = filled[next((at for at, record in enumerate(filled) if not record.is_comment), 0) :]
    return Dialect(delimiter, None, len(rows[0].cells), rows[0].start, rows)


def is_vector(cell: str) -> bool:
    if len(cell) >= _SHORTEST_BASE64 and is_base64(cell) and not cell.isalpha() and re.search(r"[+/=]", cell):
        return True
    if _OPENS_VECTOR.match(cell):
        return not re.search(r"[\])}]\s*[^\W\d]", cell)
    return _BARE_VECTOR.fullmatch(cell) is not None


def _records(text: bytes, delimiter: str, start: int) -> list[Record]:
    mark = re.escape(delimiter).encode()
    field = re.compile(rb" *(?:(%s) *|(%s) *|([^%s\n]*))(%s|\r?\n|\Z)" % (QUOTED, BRACKETED, mark, mark))
    records: list[Record] = []
    cells: list[str] = []
    at = start
    while (at < len(text) or cells) and len(records) < _RECORDS_SAMPLED:
        found = field.match(text, at)
        assert found is not None  # The last choice takes anything.
        cell = found[1][1:-1].replace(b'""', b'"') if found[1] else found[2] or found[3]
        cells.append(cell.decode().strip())
        at = found.end()
        if found[4] != delimiter.encode():
            records.append(Record(cells, start, at))
            cells, start = [], at
    return records


def _likeliest_delimiter(text: bytes) -> str:
    best, best_share = "\t", 0.0
    for delimiter in _DELIMITERS:
        if delimiter.encode() in text:
            filled = [record for record in _records(text, delimiter, 0) if not record.is_blank]
            width, share = _usual_width(filled) if filled else (1, 0)
            if width > 1 and share > best_share:
                best, best_share = delimiter, share
    return best


def _usual_width(records: list[Record]) -> tuple[int, float]:
    """The commonest number of cells, and the share of records with it. Ties go against a title."""
    table = [record for record in records if not record.is_comment] or records
    width, count = Counter(len(record.cells) for record in reversed(table)).most_common(1)[0]
    return width, count / len(table)


def _header(records: list[Record], width: int, stated: bool | None) -> Record | None:
    """The record that names the columns. What stands above it is a title."""
    filled = [record for record in records if not record.is_blank]
    full = [record for record in filled if len(record.cells) == width]
    later = full[len(full) // 2 :]
    typed = [at for at in range(width) if _holds_data([record.cells[at] for record in later])]
    candidates = []
    for record in filled:
        if len(record.cells) == width and _names_columns(record.cells, typed):
            candidates.append(record)
        elif _is_data(record, width):
            break
    if not candidates:
        first = next((record for record in filled if not record.is_comment), filled[0])
        if stated or (len(first.cells) != width and not _is_data(first, len(first.cells))):
            return first
        _refuse_if_unclear(first, full[1:], typed)
        return None
    if not typed:
        return candidates[0]
    # A title can be as wide as the table. A blank row or a comment mark may set it off.
    set_off = {above.start for above, below in pairwise(records) if below.is_blank or above.is_comment}
    candidates = [record for record in candidates if record.start not in set_off] or candidates[-1:]
    named = [record for record in candidates if any(is_vector_name(record.cells[at]) for at in typed)]
    distinct = [record for record in named or candidates if len(set(record.cells)) == width]
    # Words above numbers are no row of data; above vectors alone, they could be a row that failed.
    has_numbers = any(_NUMBER.fullmatch(record.cells[at]) for record in later for at in typed)
    return distinct[-1] if distinct and (has_numbers or named) else candidates[0]


def _holds_data(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell not in NULL_WORDS]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) or is_vector(cell) for cell in present) > len(present)


def _is_data(record: Record, width: int) -> bool:
    if record.is_comment:
        return False
    return any(map(is_vector, record.cells)) or (
        len(record.cells) == width and _NUMBER.fullmatch(record.cells[0]) is not None
    )


def _names_columns(cells: list[str], typed: list[int]) -> bool:
    """Whether `cells` could head columns of which those at `typed` hold numbers or vectors."""
    if any(is_vector(cell) or cell == "\\N" for cell in cells):
        return False
    if not typed:
        return sum(map(bool, cells)) >= min(2, len(cells))
    # pandas leaves the name of an index empty.
    above = [cells[at] for at in typed if at > 0 or cells[at]]
    if any(cell in NULL_WORDS for cell in above):
        return False
    numbers = [cell for cell in above if _NUMBER.fullmatch(cell)]
    if not all(_INTEGER.fullmatch(cell) for cell in numbers):
        return False
    # It also numbers the columns of a matrix from 0.
    counts_up = len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]
    return counts_up or (len(numbers) < len(above) and not _NUMBER.fullmatch(cells[0]))


def _refuse_if_unclear(first: Record, rows: list[Record], typed: list[int]) -> None:
    """Rising whole numbers above columns of fractions may be years or codes that name them."""
    fractional = [at for at in typed if rows and not any(_INTEGER.fullmatch(row.cells[at]) for row in rows)]
    above = [first.cells[at] for at in fractional if at < len(first.cells)]
    whole = len(above) > 1 and all(_INTEGER.fullmatch(cell) for cell in above)
    if whole and all(int(left) < int(right) for left, right in pairwise(above)):
        raise InvalidValueError(
            f"the first line ({', '.join(first.cells[:4])}, …) could be column names or a row of values; "
            "pass header=True or header=False"
        )
