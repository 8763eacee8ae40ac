"""Sparse rows from Python objects, one a row: dicts, pairs, dense rows and clients' vector classes."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions import raw_csr, row_errors
from arrowgpu.extensions.arrow.spark import SPARK_DENSE
from arrowgpu.extensions.raw_csr import UNSTATED, WIDTH_NAMES, Entries
from arrowgpu.extensions.readers.dense_objects import is_null, unrounded
from arrowgpu.extensions.text.numbers import excerpt
from arrowgpu.extensions.text.sparse import parse_sparse
from arrowgpu.vectors import sparse_csr, sparse_scipy
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.casting import cast_rows
from arrowgpu.vectors.sparse_csr import Csr
from arrowgpu.vectors.value_types import BFLOAT16, as_value_type, type_holding


class _Row(NamedTuple):
    """`indices` is None for a dense row. `base` is the first index, where the row's kind fixes it."""

    indices: Any
    values: Any
    dim: int = UNSTATED
    base: int | None = None


def is_sparse_row(row: Any) -> bool:
    """Whether `row` is one sparse vector rather than a dense one or a collection of rows."""
    if sparse_scipy.is_sparse_matrix(row):
        return row.ndim == 1 or row.shape[0] == 1
    if isinstance(row, pd.DataFrame | pd.Series) or hasattr(row, "__dlpack__"):
        return False
    return isinstance(row, Mapping) or (hasattr(row, "indices") and hasattr(row, "values"))


def entries_from_rows(rows: Iterable[Any], dtype: np.dtype | None) -> Entries:
    """Python floats become float32 unless `dtype` says otherwise; NumPy values keep their type."""
    rows = list(rows)
    valid = np.array([not _is_null_row(row) for row in rows], bool)
    positions = np.flatnonzero(valid).tolist()
    if all(isinstance(rows[at], str) for at in positions):
        texts = [row if present else None for row, present in zip(rows, valid, strict=True)]
        return parse_sparse(pa.array(texts, pa.large_string()), dtype)
    counts, dims = np.zeros(len(rows), np.int64), np.full(len(rows), UNSTATED)
    all_indices, all_values, types, bases = [], [], set(), set()
    for at in positions:
        row = _read_row(rows[at], at, dtype)
        values, value_type = _as_values(row.values, at, dtype)
        if row.indices is None:
            indices = np.flatnonzero(values != 0)
            row, values = row._replace(dim=len(values), base=0), values[indices]
        else:
            indices = _as_indices(row.indices, at)
        if len(indices) != len(values):
            raw_csr.check_lengths(np.array([len(indices)]), np.array([len(values)]), [at])
        counts[at], dims[at] = len(indices), row.dim
        types.add(value_type)
        if len(values):
            bases.add(row.base)
            all_indices.append(indices)
            all_values.append(values)
    offsets = sparse_csr.offsets_from(counts)
    wanted = _common_type(types) if dtype is None else dtype
    if wanted.kind in "iu" and len({values.dtype for values in all_values}) > 1:
        # The type that holds them all may be float64, which would round large integers.
        all_values = [
            values if values.dtype == wanted else cast_rows(values[None], wanted, numbers=at)[0]
            for values, at in zip(all_values, np.argwhere(counts), strict=True)
        ]
    values = sparse_csr.cast(raw_csr.concatenate(all_values or [np.empty(0, wanted)]), wanted, offsets)
    indices = np.concatenate(all_indices or [np.empty(0, np.int64)])
    return Entries(Csr(offsets, indices, values), valid, dims, 0 if 0 in bases else None)


def _is_null_row(row: Any) -> bool:
    """Pinecone's files mark a row with no sparse part by nulls inside the struct, which pandas keeps."""
    if not isinstance(row, dict):
        return is_null(row)
    return row.get("entries", row.get("values", ())) is None and row.get("indices") is None


def _read_row(row: Any, at: int, dtype: Any) -> _Row:
    if hasattr(row, "asDict"):
        row = row.asDict()
    if isinstance(row, Mapping):
        return _read_mapping(row, at)
    if isinstance(row, str):
        return _read_text(row, at, dtype)
    if isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.dtype == object):
        return _read_sequence(list(row), at)
    if sparse_scipy.is_sparse_matrix(row):
        csr, dim = sparse_scipy.read_matrix(row)
        if len(csr.offsets) != 2:
            raise InvalidValueError(f"row {at} is a matrix of {row.shape[0]} rows, expected one; use vstack")
        stored = int(csr.offsets[-1])
        return _Row(to_host(csr.indices[:stored]), to_host(csr.values[:stored]), dim, 0)
    if is_sparse_row(row):
        # pgvector's class has methods where Spark's, Qdrant's and ours have attributes.
        found = {name: getattr(row, name, None) for name in ("indices", "values", *WIDTH_NAMES)}
        found = {name: member() if callable(member) else member for name, member in found.items()}
        dim = _stated_width(found)
        return _Row(found["indices"], found["values"], dim, None if dim == UNSTATED else 0)
    if hasattr(row, "toArray"):
        return _Row(None, row.toArray())
    if np.ndim(row) > 0:
        return _Row(None, np.ravel(row.get() if hasattr(row, "__cuda_array_interface__") else row))
    raise InvalidTypeError(
        f"row {at} is not a sparse vector: expected a dict, {{indices, values}}, pairs or a dense row, "
        f"found {type(row).__name__} {excerpt(row)}; use None for a missing row"
    )


def _read_mapping(row: Mapping[Any, Any], at: int) -> _Row:
    if "entries" in row:
        return _read_pairs(row["entries"], at)._replace(dim=_stated_width(row), base=0)
    if "values" not in row:
        return _Row(list(row), list(row.values()))
    if row.get("type") == SPARK_DENSE:
        return _Row(None, row["values"])
    if row.get("indices") is None:
        raise InvalidValueError(f"row {at} has 'values' and no 'indices'; give both, or make the row null")
    return _Row(row["indices"], row["values"], _stated_width(row), 0 if "type" in row else None)


def _read_sequence(row: list[Any], at: int) -> _Row:
    if row and not isinstance(row[0], Mapping | list | tuple | np.ndarray):
        return _Row(None, row)
    return _read_pairs(row, at)


def _named_pair(pair: Mapping[Any, Any]) -> tuple[Any, Any]:
    # A cell of cuDF 26.2 has lost the names of its inner fields.
    if list(pair) == ["0", "1"]:
        return pair["0"], pair["1"]
    return pair["index" if "index" in pair else "key"], pair["value"]


def _read_pairs(row: Any, at: int) -> _Row:
    try:
        pairs = [_named_pair(pair) if isinstance(pair, Mapping) else pair for pair in row]
        return _Row([index for index, _ in pairs], [value for _, value in pairs])
    except (KeyError, TypeError, ValueError):
        raise InvalidValueError(
            f"row {at} is not a sparse vector: expected (index, value) pairs, found {excerpt(row)}"
        ) from None


def _read_text(row: str, at: int, dtype: Any) -> _Row:
    """A row of text among rows of other kinds."""
    try:
        entries = parse_sparse(pa.array([row]), dtype)
    except InvalidValueError as error:
        raise InvalidValueError(str(error).replace("row 0", f"row {at}", 1)) from None
    _, indices, values = entries.csr
    dim = int(np.max(entries.dims))
    return (
        _Row(indices, values, dim) if entries.base is None else _Row(indices - entries.base, values, dim, 0)
    )


def _stated_width(row: Mapping[Any, Any]) -> int:
    stated = next((row[name] for name in WIDTH_NAMES if not is_null(row.get(name))), None)
    if stated is None:
        return UNSTATED
    # pandas turns a column of sizes into floats if some are null.
    return raw_csr.check_dim(int(stated) if isinstance(stated, float) and stated.is_integer() else stated)


def _as_indices(given: Any, at: int) -> np.ndarray:
    try:
        if isinstance(given, list) and any(isinstance(index, str) for index in given):
            given = [int(index) if isinstance(index, str) else index for index in given]
        indices = np.asarray(given)
    except ValueError:
        indices = None
    if indices is not None and indices.ndim == 1:
        if indices.dtype.kind == "i" or len(indices) == 0:
            return indices.astype(np.int64, copy=False)
        # Whole floats come from pairs that were stacked into one array.
        if indices.dtype.kind in "uf" and (np.abs(indices) < 2.0**63).all() and (indices % 1 == 0).all():
            return indices.astype(np.int64)
    raise InvalidValueError(
        f"row {at} is not a sparse vector: expected whole-number indices, found {excerpt(given)}; "
        "map each term to its position in the vocabulary"
    )


def _as_values(given: Any, at: int, dtype: np.dtype | None) -> tuple[np.ndarray, np.dtype | type | None]:
    """The values at full precision, and the type they ask for: a NumPy one, `int`, `float` or `complex`."""
    try:
        values = np.asarray(given)
        if values.dtype == object:
            values = np.asarray(values.tolist())
    except ValueError:
        values = np.empty((0, 0))
    holds_null = values.dtype == object and any(value is None or value is pd.NA for value in values.flat)
    if holds_null or (isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given)):
        raise row_errors.null_inside(at)
    if values.ndim != 1 or (values.dtype.kind not in "biufc" and values.dtype != BFLOAT16):
        raise InvalidTypeError(f"row {at} is not a sparse vector: expected numbers, found {excerpt(given)}")
    if values.dtype == bool:
        return values.view(np.uint8), np.dtype(np.uint8)
    if hasattr(given, "dtype") and given.dtype != object:
        return values, as_value_type(values.dtype)
    if len(values) == 0:
        return values, None
    if (dtype is None or dtype.kind in "iu") and values.dtype == np.float64:
        values = unrounded(values, given, dtype)
    from_numpy = isinstance(next(iter(given)), np.generic) or values.dtype.kind == "u"
    return values, values.dtype if from_numpy else type(values[0].item())


def _common_type(types: set[Any]) -> np.dtype:
    python = {complex: np.complex64, float: np.float32, int: np.int64}
    typed = [kind for kind in types if isinstance(kind, np.dtype)]
    widest = next((np.dtype(python[kind]) for kind in python if any(kind is found for found in types)), None)
    # Python numbers defer to a NumPy float type, and integers to uint64, as they do in NumPy.
    has_floats = any(kind.kind not in "iu" for kind in typed)
    defers = has_floats or (widest == np.int64 and np.dtype(np.uint64) in typed)
    if widest is not None and (widest.kind == "c" or not defers):
        typed.append(widest)
    return type_holding(typed or [np.dtype(np.float32)])
