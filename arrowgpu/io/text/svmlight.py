"""svmlight and libsvm files: `label [qid:N] index:value …`, one row a line."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions import raw_csr
from arrowgpu.extensions.text import numbers
from arrowgpu.extensions.text.sparse import split_pairs
from arrowgpu.io.request import MATRIX_COLUMN, Request
from arrowgpu.io.source import Source
from arrowgpu.io.text.text_files import lines_of, read_text
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.sparse_csr import Csr

_LINE = r"^(?:(?P<label>[^\s:]+)(?:\s+|$))?(?:qid:(?P<qid>\S+)\s*)?"
_BLOCK_ROWS = 1 << 14


def read_svmlight(source: Source, request: Request) -> dict[str, Any]:
    base, dim = request.index_base_of(MATRIX_COLUMN), request.dim_of(MATRIX_COLUMN)
    if base is None:
        raise InvalidValueError(
            "svmlight files do not say whether their indices start at 0 or at 1; pass index_base=0 (as "
            "scikit-learn writes them) or index_base=1 (libsvm)"
            + (", and the width as dim=" if dim is None else "")
        )
    # scikit-learn's reader would do, but it names no row when it fails, and refuses unsorted indices.
    lines = _lines(read_text(source, request.encoding))
    columns: dict[str, Any] = {}
    if request.columns is None or not set(request.columns) <= {"label", "qid"}:
        dtype = np.dtype(np.float32) if request.dtype is None else request.dtype
        starts = range(0, max(len(lines), 1), _BLOCK_ROWS)
        entries = raw_csr.join([_entries(lines[at : at + _BLOCK_ROWS], at, dtype) for at in starts])
        columns[MATRIX_COLUMN] = raw_csr.build(entries, dim, base)
    heads = pc.extract_regex(lines, _LINE)
    with about("column 'label'"):
        columns["label"] = _labels(heads.field("label"), request.column_types.get("label"))
    if numbers.mask(pc.not_equal(heads.field("qid"), "")).any():
        with about("column 'qid'"):
            columns["qid"] = _labels(heads.field("qid"), request.column_types.get("qid"))
    return columns


def _lines(text: bytes) -> pa.Array:
    lines = lines_of(text)
    if b"#" in text:
        lines = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
    lines = pc.ascii_trim_whitespace(lines)
    return lines.filter(pc.not_equal(lines, ""))


def _entries(lines: pa.Array, start: int, dtype: np.dtype) -> raw_csr.Entries:
    pairs = pc.replace_substring_regex(lines, _LINE, "", max_replacements=1)
    indices, values, counts = split_pairs(pairs, start.__add__)
    row_of = numbers.rows_by_count(counts, start.__add__)
    offsets = sparse_csr.offsets_from(counts)
    return raw_csr.Entries(
        Csr(offsets, numbers.to_indices(indices, row_of), numbers.to_numbers(values, dtype, row_of))
    )


def _labels(labels: pa.Array, stated: pa.DataType | None) -> pa.Array:
    """Integers where all are written so, else floats. Where a row has several or none, a list a row."""
    if stated is not None and not pa.types.is_nested(stated):
        return pc.if_else(pc.equal(labels, ""), None, labels)
    tokens, counts = numbers.split_numbers(labels)
    tokens = pc.ascii_ltrim(tokens, "+")
    whole = numbers.mask(pc.match_substring_regex(tokens, r"^-?\d+$")).all()
    values = numbers.to_numbers(
        tokens, np.dtype(np.int64 if whole else np.float64), numbers.rows_by_count(counts, int)
    )
    if (counts == 1).all():
        return pa.array(values)
    return pa.LargeListArray.from_arrays(sparse_csr.offsets_from(counts), values)
