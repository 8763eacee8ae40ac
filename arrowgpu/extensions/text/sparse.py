"""Sparse vectors from text: pgvector's sparsevec, dicts, maps, pairs, {indices, values} and Spark rows."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.arrow.lists import mask
from arrowgpu.extensions.raw_csr import UNSTATED, Entries, check_lengths
from arrowgpu.extensions.text import numbers
from arrowgpu.extensions.text.numbers import RowOf, excerpt
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.sparse_csr import Csr
from arrowgpu.vectors.value_types import as_value_type

BLOCK_ROWS = 1 << 15

_INDICES = r"indices\s*[:=]\s*\[(?P<indices>[^\[\]]*)\]"
_VALUES = r"values\s*[:=]\s*\[(?P<values>[^\[\]]*)\]"
_SIZE = r"(?:size|dim)\s*[:=]\s*(?P<dim>\d+)(?:\.0)?"
_PAIR = r"[(\[]\s*([^,()\[\]]+),([^,()\[\]]+)[)\]]|\{(?:index|key):([^,{}]+),\s*value:([^,{}]+)\}"


@dataclass(frozen=True, slots=True)
class _Form:
    """One way to write a row, once quotes are gone. `base` is its first index, if the form fixes that."""

    pattern: str
    base: int | None = None


def _record(*fields: str) -> str:
    return r"^(?:\{|SparseVector\()?\s*" + r"[,\s]+".join(fields) + r"\s*[})]?$"


_FORMS = (
    _Form(r"^\{(?P<pairs>[^{}\[\]]*)\}$"),
    _Form(r"^\{(?P<pairs>[^{}]*)\}\s*/\s*(?P<dim>\d+)$", base=1),
    _Form(_record(_INDICES, _VALUES)),
    _Form(_record(_VALUES, _INDICES)),
    _Form(_record(_SIZE, _INDICES, _VALUES)),
    _Form(_record(_INDICES, _VALUES, _SIZE)),
    _Form(r"^\((?P<dim>\d+),\s*\[(?P<indices>[^\[\]]*)\],\s*\[(?P<values>[^\[\]]*)\]\)$", base=0),
    _Form(_record(r"type:\s*0", _SIZE, _INDICES, _VALUES), base=0),
    _Form(r"^SparseVector\((?P<dim>\d+),\s*\{(?P<pairs>[^{}]*)\}\)$", base=0),
    _Form(r"^SparseVector\(\{(?P<pairs>[^{}]*)\},\s*(?P<dim>\d+)\)$", base=0),
    _Form(r"^\[(?P<tuples>\s*|\s*[(\[{](?s:.*))\]$"),
    _Form(r"^(?P<pairs>\d+:[^{}]*)$"),
    # Spark prints a column's dense rows among its sparse ones.
    _Form(r"^\[(?P<dense>[^\[\]]*)\]$", base=0),
    _Form(r"^\{type:\s*1,[\w\s:,]*values:\s*\[(?P<dense>[^\[\]]*)\]\}$", base=0),
)

_LOOKS_SPARSE = re.compile(
    r"\{\s*\d+\s*[:=]\s*[-+]?\.?\d|\{\}\s*/\s*\d+$|\{?\s*(?:(?:size|dim)\W+\d+\W+)?indices\s*[:=]\s*\["
    r"|\{\s*values\s*:\s*\[[^\]]*\],\s*indices|\(\d+,\s*\[[\d,\s]*\],\s*\[|SparseVector\("
    r"|\{type:\s*[01],\s*size:\s*[\w.]+,\s*indices:"
    r"|\[\(\d+,\s*[-+]?\d+[.e]|\[\{(?:index|key):\s*\d+,\s*value:\s*[-+]?\.?\d"
)


def looks_sparse(strings: pa.Array) -> np.ndarray:
    """Which of a few rows, none of them null, open as only a sparse vector would."""
    return np.array([_LOOKS_SPARSE.match(text) is not None for text in numbers.unwrap(strings).to_pylist()])


def parse_sparse(strings: pa.Array | pa.ChunkedArray, dtype: Any = None) -> Entries:
    """One row a string, as float32 unless `dtype` says otherwise. Empty text is a null row."""
    value_type = as_value_type("float32" if dtype is None else dtype)
    parts = [Csr(np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0, value_type))]
    # Each row's place among the parts, which hold the rows form by form.
    places, dims = np.full(len(strings), -1), np.full(len(strings), UNSTATED)
    bases: dict[int | None, int] = {}
    start = parsed = 0
    for chunk in numbers.as_chunks(strings):
        for at in range(0, len(chunk), BLOCK_ROWS):
            present, valid = numbers.present_rows(chunk[at : at + BLOCK_ROWS])
            for form, fields, rows in _by_form(numbers.unwrap(present), start + at + np.flatnonzero(valid)):
                csr, dims[rows] = _parse_fields(fields, rows, value_type)
                places[rows] = parsed + np.arange(len(rows))
                parsed += len(rows)
                parts.append(csr)
                if len(csr.values):
                    bases.setdefault(form.base, int(rows[0]))
        start += len(chunk)
    # Unchecked indices may need 64 bits, whatever the width.
    joined = sparse_csr.take(sparse_csr.concat(parts, 2**62), places, 2**62)
    return Entries(joined, places >= 0, dims, _one_base(bases))


def _by_form(strings: pa.Array, rows: np.ndarray) -> list[tuple[_Form, dict[str, pa.Array], np.ndarray]]:
    groups = []
    for form in _FORMS:
        if len(rows) == 0:
            break
        found = pc.extract_regex(strings, form.pattern)
        matched = mask(found.is_valid())
        if matched.any():
            found = found.filter(matched)
            groups.append(
                (form, {field.name: found.field(field.name) for field in found.type}, rows[matched])
            )
            strings, rows = strings.filter(~matched), rows[~matched]
    if len(rows):
        text = strings[0].as_py()
        numbers.refuse_if_truncated(text, rows[0])
        raise InvalidValueError(
            f"row {rows[0]} is not a sparse vector: expected {{index: value, …}}, {{index:value,…}}/dim or "
            f"{{indices: […], values: […]}}, found {excerpt(text)}; correct the row or make it null"
        )
    return groups


def _parse_fields(fields: dict[str, pa.Array], rows: np.ndarray, dtype: np.dtype) -> tuple[Csr, Any]:
    """The rows of one form, and the width that each states."""

    def row_of(item: int) -> int:
        return int(rows[item])

    if "dense" in fields:
        tokens, counts = numbers.split_numbers(fields["dense"])
        values = numbers.to_numbers(tokens, dtype, numbers.rows_by_count(counts, row_of))
        return sparse_csr.from_ragged(sparse_csr.offsets_from(counts), values), counts
    if "indices" in fields:
        index_tokens, counts = numbers.split_numbers(fields["indices"])
        value_tokens, value_counts = numbers.split_numbers(fields["values"])
        check_lengths(counts, value_counts, rows)
    else:
        pairs = fields.get("pairs")
        if pairs is None:
            pairs = pc.replace_substring_regex(fields["tuples"], _PAIR, r"\1\3:\2\4")
        index_tokens, value_tokens, counts = split_pairs(pairs, row_of)
    entry_row = numbers.rows_by_count(counts, row_of)
    indices = numbers.to_indices(index_tokens, entry_row)
    values = numbers.to_numbers(value_tokens, dtype, entry_row)
    dims = numbers.to_indices(fields["dim"], row_of) if "dim" in fields else UNSTATED
    return Csr(sparse_csr.offsets_from(counts), indices, values), dims


def split_pairs(strings: pa.Array, row_of: RowOf) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """The two sides of every `index:value`, and how many pairs each row has."""
    strings = numbers.replace(numbers.replace(strings, "=", ":"), ": ", ":")
    if numbers.contains(strings, ": ") or numbers.contains(strings, " :"):
        strings = pc.replace_substring_regex(strings, r"\s*:\s*", ":")
    pairs, counts = numbers.split_numbers(strings)
    sides = pc.split_pattern(pairs, ":")
    odd = pc.list_value_length(sides).to_numpy() != 2
    if odd.any():
        row, pair = numbers.rows_by_count(counts, row_of)(int(odd.argmax())), pairs[odd.argmax()].as_py()
        numbers.refuse_if_truncated(pair, row)
        raise InvalidValueError(
            f"row {row} is not a sparse vector: expected index:value, found {excerpt(pair)}; "
            "correct the row or make it null"
        )
    return pc.list_element(sides, 0), pc.list_element(sides, 1), counts


def _one_base(bases: dict[int | None, int]) -> int | None:
    if 1 in bases and len(bases) > 1:
        other = next(row for base, row in bases.items() if base != 1)
        raise InvalidValueError(
            f"row {bases[1]} is pgvector text, whose indices start at 1, and row {other} is not; "
            "write every row in one form"
        )
    return 1 if 1 in bases else 0 if 0 in bases else None
