"""Whether a column of a file holds vectors, judged by its type and a sample of its rows."""

import binascii
import re
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import ArrowGpuError
from arrowgpu.extensions.arrow.lists import is_list, storage_of, storage_type_of
from arrowgpu.extensions.arrow.metadata import cell_format
from arrowgpu.extensions.arrow.spark import is_spark_vector
from arrowgpu.extensions.arrow.sparse import has_sparse_rows, is_sparse_layout
from arrowgpu.extensions.text import numbers
from arrowgpu.extensions.text.encoded import is_base64, is_encoded
from arrowgpu.extensions.text.numbers import NUMBER
from arrowgpu.extensions.text.sparse import looks_sparse

MOST = 2 / 3
"""The share of rows that must agree before those that do not are taken for faults."""

_ROWS_SAMPLED = 200
_FEWEST_BASE64_VALUES = 16

_VECTOR_NAME = re.compile(r"embed|vector|(?:^|[^a-z])(?:emb|vec)s?(?:$|[^a-z])", re.IGNORECASE)
_ABOUT_VECTORS = re.compile(r"(?:ids?|tokens|indices|model)$", re.IGNORECASE)
_BRACKETED = re.compile(rf"(?:\[-?\d+:-?\d+\]=)?[\[{{(][\[{{(\s]*(?:{NUMBER})(?:[\s,;\]}})]|$)")
_NUMBERS_ONLY = re.compile(rf"(?:{NUMBER})(?:(?:\s*,\s*|\s+)(?:{NUMBER})){{3,}}+")


class Verdict(Enum):
    """What to do with a column that nobody named."""

    OTHER = auto()
    """Leave it as it is."""
    MAYBE = auto()
    """Type it if every row fits, else leave it."""
    VECTORS = auto()
    """Type it, or refuse the file."""


def holds_sparse(column: pa.ChunkedArray) -> bool:
    """Whether `column`, if it holds vectors at all, holds sparse ones."""
    if is_spark_vector(column.type):
        return has_sparse_rows(column)
    if numbers.is_text(column.type):
        # Spark prints sparse rows among dense ones, and a first sparse row may come late.
        late = pc.match_substring_regex(column.cast(pa.large_string()), r"^\s*\(\d+,\s*\[")
        return bool(looks_sparse(sample_of(column)).any() or pc.any(late).as_py())
    return is_sparse_layout(column.type)


def is_vector_name(name: str) -> bool:
    return _VECTOR_NAME.search(name) is not None and _ABOUT_VECTORS.search(name) is None


def judge(field: pa.Field, column: pa.ChunkedArray, dtype: np.dtype | None = None) -> Verdict:
    """`dtype` is the value type that the caller stated."""
    named = is_vector_name(field.name)
    if numbers.is_text(field.type):
        sample = sample_of(column)
        if dtype is not None and _is_base64_of(sample.to_pylist(), dtype, named):
            return Verdict.VECTORS
        return _judge_text(sample, named)
    if is_sparse_layout(field.type):
        return Verdict.VECTORS if _has_numbered_keys(column) else Verdict.OTHER
    try:
        form = cell_format(field)
    except ArrowGpuError:
        return Verdict.VECTORS if isinstance(field.type, pa.FixedShapeTensorType) else Verdict.OTHER
    if form.shape is not None:
        return Verdict.VECTORS
    lists = pa.chunked_array(map(storage_of, column.chunks), storage_type_of(field.type))
    if pa.types.is_fixed_size_list(lists.type):
        return Verdict.VECTORS if named or form.dtype.kind not in "iu" else Verdict.MAYBE
    lengths = pc.list_value_length(lists).drop_null().to_numpy()
    nested = is_list(lists.type.value_type)
    return _judge_lengths(lengths * 2 if nested else lengths, form.dtype.kind not in "iu", named)


def _judge_lengths(lengths: np.ndarray, floats: bool, named: bool) -> Verdict:
    """Tags, token ids and time series are lists too, of any length. Vectors are of one."""
    found, counts = np.unique(lengths[lengths > 0], return_counts=True)
    if len(found) == 0:
        return Verdict.OTHER
    if found[counts.argmax()] < 2:
        return Verdict.MAYBE if named else Verdict.OTHER
    if named:
        return Verdict.VECTORS
    if counts.max() < MOST * len(lengths):
        return Verdict.OTHER
    return Verdict.VECTORS if floats else Verdict.MAYBE


def _has_numbered_keys(column: pa.ChunkedArray) -> bool:
    """Maps of words to scores have the type of sparse vectors, but no indices."""
    kind = column.type
    if not (pa.types.is_map(kind) or is_list(kind)):
        return True
    rows = column[:_ROWS_SAMPLED].to_pylist()
    keys = [
        pair.get("index", pair.get("key")) if isinstance(pair, dict) else pair[0]
        for row in rows
        for pair in row or ()
    ]
    if not keys:
        return not numbers.is_text(kind.key_type if pa.types.is_map(kind) else kind.value_type.field(0).type)
    return all(str(key).removeprefix("-").isdigit() for key in keys)


def sample_of(column: pa.ChunkedArray) -> pa.Array:
    """The first rows of text that are not null."""
    found = [pa.array([], pa.large_string())]
    for chunk in column.chunks:
        for start in range(0, len(chunk) if chunk.null_count < len(chunk) else 0, _ROWS_SAMPLED):
            block = chunk[start : start + _ROWS_SAMPLED].cast(pa.large_string())
            found.append(numbers.present_rows(block)[0])
            if sum(map(len, found)) >= _ROWS_SAMPLED:
                return pa.concat_arrays(found)
    return pa.concat_arrays(found)


def _judge_text(sample: pa.Array, named: bool) -> Verdict:
    if len(sample) == 0:
        return Verdict.OTHER
    rows = numbers.unwrap(sample).to_pylist()
    dense = np.array([_looks_dense(row, named) for row in rows])
    sparse = looks_sparse(sample)
    enough = 1 if named else MOST * len(rows)
    if sparse.any():
        empty = np.array([row in ("{}", "[]") for row in rows])
        return Verdict.VECTORS if (sparse | dense | empty).sum() >= enough else Verdict.OTHER
    if dense.sum() >= enough:
        lengths = np.array([len(re.findall(r"[^\s,;()\[\]{}]+", row)) for row in rows])[dense]
        prose = sum(re.search(r"[\])}]\s*[^\W\d]", row) is not None for row in rows)
        floats = any("." in row for row in rows)
        return Verdict.OTHER if prose > len(rows) - enough else _judge_lengths(lengths, floats, named)
    return _judge_base64(sample.to_pylist(), named)


def _looks_dense(row: str, named: bool) -> bool:
    # `pd.cut` writes intervals as (0.5, 1.0].
    is_interval = row[:1] + row[-1:] in ("(]", "[)")
    return not is_interval and bool(_BRACKETED.match(row) or (named and _NUMBERS_ONLY.fullmatch(row)))


def _judge_base64(rows: list[str], named: bool) -> Verdict:
    """Hashes and tokens are base64 too, but read as floats they are wildly large and small."""
    encoded = [row for row in rows if is_base64(row)]
    if len(encoded) < MOST * len(rows):
        return Verdict.OTHER
    values = np.frombuffer(b"".join(map(binascii.a2b_base64, encoded)), "<f4")
    sizes = np.abs(values[values.view(np.uint32) << 1 != 0])
    with np.errstate(invalid="ignore"):
        tame = len(sizes) > 0 and ((sizes > 1e-12) & (sizes < 1e6)).mean() > 0.98 and np.nanmax(sizes) > 1e-3
    if not tame or (len(values) < _FEWEST_BASE64_VALUES and not named):
        return Verdict.OTHER
    return _judge_lengths(np.array([len(row) // 5 for row in encoded]), True, named)


def _is_base64_of(rows: list[str], dtype: np.dtype, named: bool) -> bool:
    """Whether the rows encode values of `dtype`. Reading them then says how they can be had."""
    is_even = len(set(map(len, rows))) == 1 and all(is_encoded(row, dtype) for row in rows)
    if dtype == np.float32 or not is_even or all(map(str.isalnum, rows)):
        return False
    raw = b"".join(map(binascii.a2b_base64, rows))
    if len(raw) % dtype.itemsize or not (named or len(raw) >= _FEWEST_BASE64_VALUES * dtype.itemsize):
        return False
    if dtype.kind in "iu":
        return named
    with np.errstate(invalid="ignore"):
        sizes = np.abs(np.frombuffer(raw, dtype)).astype(np.float64)
        return bool((sizes < 100).all() and sizes.max() > 1e-3)
