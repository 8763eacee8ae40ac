"""GloVe, word2vec and fastText text: a word and its values on each line, below an optional `count width`."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions.arrow.lists import mask
from arrowgpu.extensions.text.dense import parse_dense
from arrowgpu.extensions.text.numbers import NUMBER, excerpt
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.source import Source
from arrowgpu.io.text.text_files import lines_of, read_text

_COUNTS = re.compile(r"([0-9]{1,18})[ \t]+([0-9]{1,9})")
_NUMBER = re.compile(NUMBER, re.ASCII)
# Any other white space is part of a word.
_GAP = re.compile(r"[ \t]+")
_LINES_SAMPLED = 60


def is_word2vec(head: bytes, header: bool | None) -> bool:
    """Whether the first lines are words and values. Without a word or the counts, they are a matrix."""
    lines = [line.rstrip() for line in head.decode().split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED]]
    lines = [line for line in lines if line]
    counts = _COUNTS.fullmatch(lines[0]) if lines and header is not False else None
    rows = [line.split(" ") for line in lines[bool(counts) :]]
    width = _usual_width(lines[bool(counts) :])
    words = [row[0] for row in rows if len(row) == width + 1 and all(map(_NUMBER.fullmatch, row[1:]))]
    # In `a,0.5 0.25`, the first field is not a word but a cell of a table.
    if width < 2 or 2 * len(words) < len(rows) or any(all(mark in w for w in words) for mark in ",;|\t"):
        return False
    if counts:
        return int(counts[2]) == width
    return not header and not all(_NUMBER.fullmatch(word.lstrip("[({") or word) for word in words)


def read_word2vec(source: Source, request: Request) -> dict[str, Any]:
    lines = pc.ascii_rtrim(lines_of(read_text(source, request.encoding)), " \t\r")
    filled = mask(pc.not_equal(lines, ""))
    lines = lines[: int(filled.sum())] if filled[:-1].all() else lines.filter(filled)
    if len(lines) == 0:
        raise InvalidValueError("the file is empty; expected a word and its values on each line")
    lines, width = _below_counts(lines, request.header)
    words, values = _split(lines, width)
    if request.columns is not None and set(request.columns) == {"word"}:
        return {"word": words}
    with about(f"column {MATRIX_COLUMN!r}"):
        return {"word": words, MATRIX_COLUMN: parse_dense(values, request.dtype, bare=True)}


def _usual_width(lines: list[str]) -> int:
    widths = Counter(len(_GAP.findall(line)) for line in lines)
    return widths.most_common(1)[0][0] if widths else 0


def _below_counts(lines: pa.Array, header: bool | None) -> tuple[pa.Array, int]:
    """The lines that are rows, and the number of values in each."""
    first, *rest = lines[:_LINES_SAMPLED].to_pylist()
    counts = None if header is False else _COUNTS.fullmatch(first.strip())
    if header and not counts:
        raise InvalidValueError(
            f"the first line is {excerpt(first)}, expected the number of words and the width, as header=True "
            "says; leave header= out"
        )
    # Above rows of one value, `7 3` is a row as well.
    if not counts or (not header and _usual_width(rest) == 1 != int(counts[2])):
        return lines, _usual_width([first, *rest])
    count, width = int(counts[1]), int(counts[2])
    if count != len(lines) - 1:
        cut = "the file may be cut short, so copy it again; or " if count >= len(lines) else ""
        raise InvalidValueError(
            f"the first line claims {count:,} words, and {len(lines) - 1:,} follow; {cut}correct or remove "
            "that line"
        )
    return lines[1:], width


def _split(lines: pa.Array, width: int) -> tuple[pa.Array, pa.Array]:
    """Each line's word, and the text of its `width` values."""
    halves = pc.split_pattern(lines, " ", max_splits=1)
    words = pc.list_element(halves, 0)
    odd = pc.count_substring(lines, " ").to_numpy() != max(width, 1)
    odd |= mask(pc.match_substring_regex(words, r"^$|\t"))
    if not odd.any():
        return words, pc.list_element(halves, 1)
    rows = zip(lines.filter(odd).to_pylist(), np.flatnonzero(odd).tolist(), strict=True)
    mended = pa.array([_split_carefully(line, width, row) for line, row in rows], halves.type)
    order = np.where(odd, len(lines) + np.cumsum(odd) - 1, np.arange(len(lines)))
    halves = pa.concat_arrays([halves, mended]).take(order)
    return pc.list_element(halves, 0), pc.list_element(halves, 1)


def _split_carefully(line: str, width: int, row: int) -> tuple[str, str]:
    """The values are the last fields, since GloVe has words such as `. . .`."""
    gaps = list(_GAP.finditer(line))
    if 0 < width <= len(gaps):
        gap = gaps[-width]
        # A word may be a space.
        word = line[: gap.start() or gap.end() - 1]
        if len(gaps) == width or not _NUMBER.fullmatch(_GAP.split(word)[-1]):
            return word, line[gap.end() :]
    raise InvalidValueError(
        f"row {row} ({excerpt(line)}) has {len(gaps)} values after its word, expected {width or 'some'}; "
        "correct or remove it, and join the parts of a phrase with '_'"
    )
