"""How a CSV file is laid out, judged from its first lines: the delimiter, any title, the header."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.text.encoded import is_base64
from arrowgpu.extensions.text.numbers import NULL_WORDS, NUMBER, excerpt
from arrowgpu.io.recognition import is_vector_name

QUOTED = rb'"(?:[^"]++|"")*+"'
BRACKETED = rb'(?:\[(?:[^\[\]\n"]++|\[[^\[\]\n"]*+\])*+\]|\{[^{}\n"]*+\}(?:/\d+)?)'
"""A vector that nobody put in quotes."""

# In order of preference: a file with both semicolons and commas on every line has decimal commas.
_DELIMITERS = "\t;|,"
_RECORDS_SAMPLED = 60
_SHORTEST_BASE64 = 24

_NO_VALUE = (*NULL_WORDS, "n/a", "[]", "{}")
_INTEGER = re.compile(r"[-+]?\d+")
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_OPENS_VECTOR = re.compile(r"""(?:[\w.]*+\(|[\[{\s'"])++(?:[-+]?\.?\d|nan|indices|values|dim|size|\}/\d)""")
_SPACED_NUMBERS = re.compile(rf"(?:{NUMBER})(?: ++(?:{NUMBER}))++")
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
    """`names` is None where there is no header. The rows begin at byte `start`; `sample` is the first few.

    Titles and comments end at byte `top`.
    """

    delimiter: str
    names: list[str] | None
    width: int
    top: int
    start: int
    sample: list[Record]


def sniff(text: bytes, delimiter: str | None, header: bool | None, quotes: bool = True) -> Dialect:
    # Excel reads, and some exporters write, a first line that names the delimiter.
    stated = re.match(rb'"?sep=([ -~\t])"?\n', text)
    start = stated.end() if stated else 0
    delimiter = delimiter or (stated[1].decode() if stated else _likeliest_delimiter(text))
    records = _records(text, delimiter, start, quotes)
    filled = [record for record in records if not record.is_blank]
    if not filled:
        raise InvalidValueError("the file is empty; expected a header and rows")
    width = _usual_width(filled)[0]
    full = [record for record in filled if len(record.cells) == width]
    later = full[len(full) // 2 :]
    typed = [at for at in range(width) if _holds_data([record.cells[at] for record in later])]
    if header is None:
        names = _likely_header(records, width, typed)
    else:
        names = _stated_header(filled, width, typed) if header else None
    if names is not None:
        cells = [names.cells[0].removeprefix("# "), *names.cells[1:]]
        rows = [record for record in filled if record.start >= names.end]
        return Dialect(delimiter, cells, len(cells), names.start, names.end, rows)
    first = next((at for at, record in enumerate(filled) if not _is_comment(record, width, typed)), 0)
    # Blank lines above the first row may be null rows.
    start = filled[first - 1].end if first else start
    return Dialect(delimiter, None, len(filled[first].cells), start, start, filled[first:])


def is_vector(cell: str) -> bool:
    if len(cell) >= _SHORTEST_BASE64 and is_base64(cell) and not cell.isalpha() and re.search(r"[+/=]", cell):
        return True
    if _OPENS_VECTOR.match(cell):
        return not re.search(r"[\])}]\s*[^\W\d]", cell)
    return _BARE_VECTOR.fullmatch(cell) is not None


def _records(text: bytes, delimiter: str, start: int, quotes: bool = True) -> list[Record]:
    mark, quoted = re.escape(delimiter).encode(), QUOTED if quotes else rb"(?!)"
    field = re.compile(rb" *(?:(%s) *|(%s) *|([^%s\n]*))(%s|\r?\n|\Z)" % (quoted, BRACKETED, mark, mark))
    records: list[Record] = []
    cells: list[str] = []
    at = start
    while (at < len(text) or cells) and len(records) < _RECORDS_SAMPLED:
        end = at if cells else text.find(b"\n", at) + 1
        if end > at and delimiter != " " and not re.search(rb'["\[{]', text[at:end]):
            records.append(Record([cell.strip() for cell in text[at:end].decode().split(delimiter)], at, end))
            at = start = end
            continue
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


def _stated_header(filled: list[Record], width: int, typed: list[int]) -> Record:
    """The first line that is not plainly a comment or a title. It is never chosen for its words."""
    above: list[Record] = []
    for record in filled:
        cells = record.cells
        # A line as wide as the table is passed over only where the columns show that it is no header.
        is_padded = width > (1 if typed else 2) and cells[0] != "" and not any(cells[1:])
        is_comment = bool(typed) and cells[0].startswith("# ")
        if len(cells) == width and not is_comment and not is_padded:
            if not above or _names_columns(cells, typed):
                return record
            # This is a row, so the header stands above it, unless all there are comments.
            headers = [line for line in above if len(line.cells) == width]
            return headers[-1] if headers else next((line for line in above if not line.is_comment), record)
        above.append(record)
        if any(map(is_vector, cells)):
            break
    return next((record for record in above if len(record.cells) == width), above[0])


def _likely_header(records: list[Record], width: int, typed: list[int]) -> Record | None:
    """The record that names the columns. What stands above it is a title."""
    filled = [record for record in records if not record.is_blank]
    candidates = []
    for record in filled:
        if len(record.cells) == width and _names_columns(record.cells, typed):
            candidates.append(record)
        elif _is_data(record, width, typed):
            break
    full = [record for record in filled if len(record.cells) == width]
    if not candidates:
        first = next((record for record in filled if not _is_comment(record, width, typed)), filled[0])
        if len(first.cells) != width and not _is_data(first, len(first.cells), []):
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
    # Above vectors alone, a second line of words is a row that failed, and is refused as one.
    has_numbers = any(
        _NUMBER.fullmatch(record.cells[at]) for record in full[len(full) // 2 :] for at in typed
    )
    if not distinct or not (has_numbers or named):
        return candidates[0]
    if len(distinct) > 1:
        upper, lower = (excerpt(", ".join(record.cells)) for record in (distinct[0], distinct[-1]))
        raise InvalidValueError(
            f"both {upper} and {lower} could be the header; pass header=True if the first line is, or else "
            "remove the title or put an empty line below it"
        )
    return distinct[0]


def _holds_data(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell not in NULL_WORDS]
    return 2 * sum(map(_is_value, present)) > len(present)


def _is_comment(record: Record, width: int, typed: list[int]) -> bool:
    """A line that begins with `#` and fits the table is a row, such as a hashtag's or a colour's."""
    if not record.is_comment or len(record.cells) != width:
        return record.is_comment
    cells = [record.cells[at] for at in typed]
    is_words = bool(cells) and not any(_is_value(cell) or cell in _NO_VALUE for cell in cells)
    return is_words and record.cells[0].startswith("# ")


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or is_vector(cell) or _SPACED_NUMBERS.fullmatch(cell))


def _is_data(record: Record, width: int, typed: list[int]) -> bool:
    cells = record.cells
    if len(cells) != width:
        return not record.is_comment and any(map(is_vector, cells))
    # `Report,2024` is a title, but no title has a fraction where the rows have numbers.
    fractions = (_NUMBER.fullmatch(cells[at]) and not _INTEGER.fullmatch(cells[at]) for at in typed)
    is_row = any(map(is_vector, cells)) or _NUMBER.fullmatch(cells[0]) is not None or any(fractions)
    return is_row and not _is_comment(record, width, typed)


def _names_columns(cells: list[str], typed: list[int]) -> bool:
    """Whether `cells` could head columns of which those at `typed` hold numbers or vectors."""
    if any(is_vector(cell) or cell == "\\N" for cell in cells):
        return False
    if not typed:
        return sum(map(bool, cells)) >= min(2, len(cells))
    # pandas leaves the name of an index empty.
    above = [cells[at] for at in typed if at > 0 or cells[at]]
    if any(cell in _NO_VALUE or _SPACED_NUMBERS.fullmatch(cell) for cell in above):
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
