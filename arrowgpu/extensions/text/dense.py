"""Dense vectors from text: JSON, Python and NumPy reprs, pgvector, Postgres arrays and base64."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.arrow.lists import lengths_of, mask
from arrowgpu.extensions.text import encoded, numbers
from arrowgpu.extensions.text.numbers import RowOf, excerpt
from arrowgpu.vectors.arrays import aligned_empty
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.value_types import as_value_type

# Small enough that a block's tokens stay in cache from one kernel to the next.
BLOCK_BYTES = 1 << 20
MOST_AXES = 32


@dataclass(slots=True)
class _Block:
    """Parsed rows: which are present, the shape of each of those, and their values end to end."""

    valid: np.ndarray
    shapes: np.ndarray
    values: np.ndarray


def parse_dense(strings: pa.Array | pa.ChunkedArray, dtype: Any = None, *, bare: bool = False) -> Dense:
    """One vector a string, as float32 unless `dtype` says otherwise. Empty text is a null row.

    `bare` rows are known to be numbers parted by white space, and nothing else.
    """
    value_type = as_value_type("float32" if dtype is None else dtype)
    pieces = _cut(numbers.as_chunks(strings))
    first = _first_text(pieces)
    if first is None:
        raise InvalidValueError(
            "the text holds no vector, so its width is unknown; give the shape, or a row that is not null"
        )
    is_encoded = not bare and encoded.is_encoded(first, value_type)
    if is_encoded:
        encoded.check_float32(_sample(pieces), value_type)

    def parse(piece: tuple[int, pa.Array]) -> _Block:
        start, block = piece
        if bare:
            return _Block(np.ones(len(block), bool), *_parse_bare(block, value_type, start.__add__))
        present, valid = numbers.present_rows(block)
        rows = start + np.flatnonzero(valid)
        read = encoded.decode if is_encoded else partial(_parse_brackets, first)
        return _Block(valid, *read(present, value_type, lambda item: int(rows[item])))

    if len(pieces) == 1:
        return _assemble([parse(pieces[0])], value_type)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return _assemble(list(pool.map(parse, pieces)), value_type)


def _cut(chunks: list[pa.Array]) -> list[tuple[int, pa.Array]]:
    """Blocks of about `BLOCK_BYTES`, each with the number of its first row."""
    pieces, start = [], 0
    for chunk in chunks:
        step = max(1, BLOCK_BYTES * len(chunk) // max(chunk.nbytes, 1))
        pieces += [(start + at, chunk[at : at + step]) for at in range(0, len(chunk), step)]
        start += len(chunk)
    return pieces


def _first_text(pieces: list[tuple[int, pa.Array]]) -> str | None:
    for _, block in pieces:
        present, _ = numbers.present_rows(block)
        if len(present):
            return present[0].as_py()
    return None


def _sample(pieces: list[tuple[int, pa.Array]]) -> list[str]:
    """Some rows from all over the column."""
    blocks = [numbers.present_rows(block)[0] for _, block in pieces[:: len(pieces) // 8 + 1]]
    rows = [row for block in blocks for row in block[:: len(block) // 32 + 1].to_pylist()]
    return [_first_text(pieces) or "", *rows]


def _parse_bare(strings: pa.Array, dtype: np.dtype, row_of: RowOf) -> tuple[np.ndarray, ...]:
    lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(strings))
    counts = lengths_of(lists)
    return counts[:, None], numbers.to_numbers(lists.flatten(), dtype, numbers.rows_by_count(counts, row_of))


def _parse_brackets(first: str, strings: pa.Array, dtype: np.dtype, row_of: RowOf) -> tuple[np.ndarray, ...]:
    """Each row's shape, and all the values. The first row of the column sets how deep brackets go."""
    opening = re.match(r"[\[\s]*", _normalize(pa.array([first]))[0].as_py())
    depth = opening[0].count("[") if opening else 0
    if depth > MOST_AXES:
        raise InvalidValueError(f"brackets nest {depth} deep; a vector has at most {MOST_AXES} axes")
    shapes = np.empty((len(strings), max(depth, 1)), np.int64)
    if len(strings) == 0:
        return shapes, np.empty(0, dtype)
    parts = _strip_brackets(_normalize(strings), depth, row_of)
    owners = np.arange(len(strings))
    for axis in range(shapes.shape[1]):
        inner = depth - 1 - axis
        if inner > 0:
            lists = pc.split_pattern(parts, "]" * inner + "[" * inner)
            parts, counts = lists.flatten(), pc.list_value_length(lists).to_numpy()
        else:
            parts, counts = numbers.split_numbers(parts)
        shapes[owners, axis] = counts
        uneven = shapes[owners, axis] != counts
        if uneven.any():
            item = owners[uneven.argmax()]
            numbers.refuse_if_truncated(strings[item].as_py(), row_of(item))
            raise InvalidValueError(
                f"row {row_of(item)} is ragged: its inner lists differ in length; pad them to one length"
            )
        if inner > 0:
            owners = np.repeat(owners, counts)
    return shapes, numbers.to_numbers(parts, dtype, numbers.rows_by_count(shapes.prod(axis=1), row_of))


def _normalize(strings: pa.Array) -> pa.Array:
    """Every spelling as numbers in square brackets."""
    strings = numbers.unwrap(strings)
    if numbers.contains(strings, "]="):
        # Postgres prints the bounds of an array that does not start at 1.
        strings = pc.replace_substring_regex(strings, r"^(?:\[-?\d+:-?\d+\])+=", "")
    for old, new in (("{", "["), ("}", "]"), (",)", "]"), ("(", "["), (")", "]")):
        strings = numbers.replace(strings, old, new)
    return strings


def _strip_brackets(strings: pa.Array, depth: int, row_of: RowOf) -> pa.Array:
    """What lies within the outer brackets, with inner lists back to back: `1 2][3 4`."""
    if depth == 0:
        return strings
    if depth > 1:
        strings = pc.replace_substring_regex(strings, r"\s*([\[\]])\s*", r"\1")
        strings = numbers.replace(strings, "],[", "][")
    closed = mask(pc.starts_with(strings, "[" * depth)) & mask(pc.ends_with(strings, "]" * depth))
    if not closed.all():
        item = int(closed.argmin())
        text = strings[item].as_py()
        numbers.refuse_if_truncated(text, row_of(item))
        if text.count("[") > text.count("]"):
            raise InvalidValueError(
                f"row {row_of(item)} is truncated: it ends at {excerpt(text[-30:])} with no closing bracket. "
                "Spreadsheets cut cells at 32,767 characters; export the vectors again, best as Parquet"
            )
        raise InvalidValueError(
            f"row {row_of(item)} is not a vector: expected {'[' * depth}numbers{']' * depth}, as in the "
            f"first row, found {excerpt(text)}; correct the row or make it null"
        )
    binary = pa.large_binary() if pa.types.is_large_string(strings.type) else pa.binary()
    return pc.binary_slice(strings.view(binary), depth, -depth).view(strings.type)


def _assemble(blocks: list[_Block], dtype: np.dtype) -> Dense:
    valid = np.concatenate([block.valid for block in blocks])
    shape = _common_shape(np.concatenate([block.shapes for block in blocks]), np.flatnonzero(valid))
    values = aligned_empty((len(valid), *shape), dtype)
    start = 0
    for block in blocks:
        rows = values[start : start + len(block.valid)]
        if block.valid.all():
            rows[:] = block.values.reshape(rows.shape)
        else:
            rows[block.valid], rows[~block.valid] = block.values.reshape(-1, *shape), 0
        start += len(rows)
    return Dense(values, None if valid.all() else valid)


def _common_shape(shapes: np.ndarray, rows: np.ndarray) -> tuple[int, ...]:
    if (shapes != shapes[0]).any():
        # Blame the rows that differ from most, even if the first is one of them.
        kinds, firsts, counts = np.unique(shapes, axis=0, return_index=True, return_counts=True)
        usual = kinds[np.lexsort((firsts, -counts))[0]]
        odd = np.flatnonzero((shapes != usual).any(axis=1))
        found, expected = ("x".join(map(str, shape)) for shape in (shapes[odd[0]], usual))
        more = f" ({len(odd):,} rows differ)" if len(odd) > 1 else ""
        raise InvalidValueError(
            f"the rows are ragged: row {rows[odd[0]]} has {found} values, expected {expected}{more}; "
            "give every row the same length, or make the odd ones null"
        )
    if 0 in shapes[0]:
        raise InvalidValueError(f"row {rows[0]} is empty, as is every row; a vector needs at least one value")
    return tuple(shapes[0].tolist())
