"""From the Arrow table that a file gave to a pandas frame whose vector columns are typed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.arrow.lists import is_list, storage_type_of
from arrowgpu.extensions.arrow.spark import SPARK_FIELDS
from arrowgpu.extensions.arrow.sparse import sparse_from_arrow
from arrowgpu.extensions.arrow.tensor import dense_from_arrow
from arrowgpu.extensions.sparse_array import SparseVectorArray
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.extensions.text import numbers
from arrowgpu.extensions.text.dense import parse_dense
from arrowgpu.extensions.text.encoded import is_base64
from arrowgpu.frames import other_columns
from arrowgpu.io import pandas_metadata, recognition, stored_form
from arrowgpu.io.column_types import as_stated
from arrowgpu.io.recognition import Verdict
from arrowgpu.io.request import Request
from arrowgpu.io.text.json_lines import AS_OBJECTS
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)
_LARGEST_EXACT_FLOAT32 = 2**24
_NO_COPY = {"copy": False} if pd.__version__.startswith("2.") else {}


def frame_of_columns(columns: dict[str, Any], request: Request) -> pd.DataFrame:
    """For formats whose vectors are known: each column is `Dense`, `Sparse` or an Arrow array."""
    arrays = {}
    for name, column in columns.items():
        with about(f"column {name!r}"):
            if name in request.column_types:
                if isinstance(column, Dense | Sparse):
                    raise InvalidValueError(
                        "it holds vectors, and column_types is for the other columns; leave it out there, "
                        "and give the type of its values as dtype="
                    )
                stated = as_stated(pa.chunked_array([column]), request.column_types[name])
                arrays[name] = other_columns.from_arrow(stated)
            elif isinstance(column, Dense | Sparse) or request.insists_on(name):
                rows = column if isinstance(column, Dense | Sparse) else dense_from_arrow(column)
                arrays[name] = _as_array(rows if request.dtype is None else rows.astype(request.dtype))
            else:
                arrays[name] = column.to_pandas()
    return pd.DataFrame(arrays, copy=False)


def frame_of_table(table: pa.Table, request: Request, from_text: bool) -> pd.DataFrame:
    """`table` has no index, and has the types that `request` states.

    `from_text` says that its floats were parsed, and so have no width of their own.
    """
    reader = _ColumnReader(request, from_text, stored_form.stated_columns(table.schema))
    from_pandas = pandas_metadata.KEY in (table.schema.metadata or {})
    typed: dict[int, Any] = {}
    for at, field in enumerate(table.schema):
        column = table.column(at)
        if field.name in request.column_types:
            typed[at] = other_columns.from_arrow(column)
            continue
        with about(f"column {field.name!r}"):
            rows = reader.read(field, column)
        if rows is not None:
            typed[at] = _as_array(rows)
        elif field.metadata == AS_OBJECTS:
            typed[at] = pd.Series([cell and json.loads(cell) for cell in column.to_pylist()], dtype=object)
        elif pa.types.is_integer(field.type) and column.null_count and not from_pandas:
            typed[at] = other_columns.nullable(column)
        elif _needs_own_conversion(field.type):
            noted = pandas_metadata.restricted(table.schema.metadata, {field.name})
            with _held_by_pandas():
                alone = other_columns.from_arrow(table.select([at]).replace_schema_metadata(noted))
            typed[at] = alone.iloc[:, 0]
    return _assemble(table, typed)


def _needs_own_conversion(kind: pa.DataType) -> bool:
    """pyarrow drops these time zones and nanoseconds, and its older releases refuse Polars' categories."""
    has_unsigned_codes = pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type)
    return has_unsigned_codes or kind == pa.time64("ns") or _has_times_within(kind)


def _has_times_within(kind: pa.DataType) -> bool:
    inner = (kind.field(at).type for at in range(kind.num_fields))
    return any(pa.types.is_temporal(one) or _has_times_within(one) for one in inner)


@contextmanager
def _held_by_pandas() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, KeyError, pa.ArrowException) as error:
        raise InvalidValueError(
            f"pandas cannot hold one of its other columns ({error}); import the library that wrote it, "
            "or read it with pyarrow"
        ) from None


@dataclass(frozen=True)
class _ColumnReader:
    request: Request
    from_text: bool
    stated: dict[str, tuple[int, ...] | None] | None

    def read(self, field: pa.Field, column: pa.ChunkedArray) -> Dense | Sparse | None:
        """The column's vectors, or None if it is to be left as it is."""
        insisted = self.request.insists_on(field.name)
        if field.metadata == AS_OBJECTS:
            if insisted:
                raise InvalidTypeError(
                    "its objects have names for keys, expected the indices of sparse vectors; leave it out "
                    "of vectors=, and number the keys with ag.sparse(DictVectorizer().fit_transform(column))"
                )
            return None
        if insisted or self.stated is None:
            column = _as_plain_layout(column, insisted or recognition.is_vector_name(field.name))
            field = field if column.type == field.type else field.with_type(column.type)
        if insisted:
            return self._vectors(field, column)
        verdict = self._judge(field, column)
        if verdict is Verdict.OTHER:
            return None
        try:
            return self._vectors(field, column)
        except (InvalidValueError, InvalidTypeError) as error:
            if verdict is Verdict.MAYBE or self.request.vectors is not None:
                return None
            error.args = (f"{error}. To leave this column as it is, name the others in vectors=[…]",)
            raise

    def _judge(self, field: pa.Field, column: pa.ChunkedArray) -> Verdict:
        if self.stated is None:
            return recognition.judge(field, column, self.request.dtype)
        # What `write` stored comes back as it went in, except that lists of one length are typed.
        if not is_list(storage_type_of(field.type)):
            return Verdict.OTHER
        if field.name in self.stated:
            return Verdict.VECTORS
        return Verdict.OTHER if recognition.judge(field, column) is Verdict.OTHER else Verdict.MAYBE

    def _vectors(self, field: pa.Field, column: pa.ChunkedArray) -> Dense | Sparse | None:
        """A column that only has the shape of vectors may be a span of time or a place, not to be rounded."""
        request, is_text = self.request, numbers.is_text(field.type)
        is_meant = request.insists_on(field.name) or recognition.is_vector_name(field.name)
        is_meant = is_meant or _is_encoded(column)
        exact = not is_meant and request.vectors is not None
        rows = self._rows(field, column, None if exact else request.dtype)
        dtype = request.dtype
        if dtype is None:
            dtype = _FLOAT32 if self.from_text and not is_text and rows.dtype.kind == "f" else rows.dtype
            exact = exact or (not is_meant and (is_text or self.from_text) and _has_large_floats(rows))
        if not exact:
            return rows.astype(dtype)
        if is_text and rows.dtype == _FLOAT64:
            # These are whole numbers past int64.
            return None
        if is_text and rows.dtype == _FLOAT32:
            rows = self._rows(field, column, _FLOAT64)
        return _narrowed_if_exact(rows, dtype)

    def _rows(self, field: pa.Field, column: pa.ChunkedArray, dtype: np.dtype | None) -> Dense | Sparse:
        """Text is parsed as `dtype`."""
        request, name = self.request, field.name
        if recognition.holds_sparse(column) or self._holds_bare_pairs(name, column):
            dim, base = request.dim_of(name), request.index_base_of(name) or 0
            return sparse_from_arrow(column, dim, base, dtype, borrowed=request.memory_map)
        if numbers.is_text(field.type):
            return _parse(column, dtype)
        # Another program can write to a mapped file.
        shape = (self.stated or {}).get(name)
        return dense_from_arrow(column, field, borrowed=request.memory_map, fallback_shape=shape)

    def _holds_bare_pairs(self, name: str, column: pa.ChunkedArray) -> bool:
        """`3:0.5 9:1` could be a time of day, so it is a vector only in a column that is named as one."""
        if not (self.request.insists_on(name) and numbers.is_text(column.type)):
            return False
        first = column.drop_null()[:100].cast(pa.large_string())
        return bool(
            pc.any(pc.match_substring_regex(first, r"^\s*(\d+:|\{\}\s*$|\[[(\[]\d+,.*\)\]\s*$)")).as_py()
        )


def _as_plain_layout(column: pa.ChunkedArray, expected: bool) -> pa.ChunkedArray:
    """`column` in a layout that the vector readers take. `expected` says that it should hold vectors."""
    kind = column.type
    if pa.types.is_struct(kind) and {"type", "values"} <= set(kind.names) <= SPARK_FIELDS:
        # In JSON, the null fields of Spark's dense rows are absent or have no type.
        is_dense = pc.struct_field(column, "type").drop_null().unique().to_pylist() == [1]
        return pc.struct_field(column, "values") if is_dense else column
    if expected and is_list(kind) and pa.types.is_decimal(kind.value_type):
        return column.cast(pa.large_list(pa.float64()))
    if expected and is_list(kind) and numbers.is_text(kind.value_type):
        rows = [None if row is None else f"[{','.join(map(str, row))}]" for row in column.to_pylist()]
        return pa.chunked_array([rows], pa.large_string())
    return column


def _parse(column: pa.ChunkedArray, dtype: np.dtype | None) -> Dense:
    rows = parse_dense(column, dtype)
    if dtype is None and _has_large_floats(rows) and _is_whole(column):
        # float32 would round these whole numbers, which may be identifiers.
        try:
            return parse_dense(column, np.int64)
        except ArrowGpuError:
            return parse_dense(column, np.float64)
    return rows


def _narrowed_if_exact(rows: Dense | Sparse, dtype: np.dtype) -> Dense | Sparse:
    with suppress(InvalidValueError):
        narrow = rows.astype(dtype)
        if narrow is rows or np.array_equal(
            _values(narrow.astype(rows.dtype)), _values(rows), equal_nan=True
        ):
            return narrow
    return rows


def _values(rows: Dense | Sparse) -> np.ndarray:
    if isinstance(rows, Sparse):
        return rows.csr.values
    return rows.values if rows.valid is None else rows.values[rows.valid]


def _has_large_floats(rows: Dense | Sparse) -> bool:
    """Whether some values are so large that float32 does not keep their units."""
    values = _values(rows)
    if rows.dtype.kind != "f" or values.size == 0:
        return False
    return bool(max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) >= _LARGEST_EXACT_FLOAT32)


def _is_whole(column: pa.ChunkedArray) -> bool:
    fractions = pc.match_substring_regex(column.cast(pa.large_string()), r"[.]|\d[eE]")
    return not (pc.any(fractions).as_py() or _is_encoded(column))


def _is_encoded(column: pa.ChunkedArray) -> bool:
    return numbers.is_text(column.type) and any(map(is_base64, recognition.sample_of(column)[:1].to_pylist()))


def _as_array(rows: Dense | Sparse) -> Any:
    return TensorArray(rows) if isinstance(rows, Dense) else SparseVectorArray(rows)


def _assemble(table: pa.Table, typed: dict[int, Any]) -> pd.DataFrame:
    """pyarrow converts the other columns, with their labels, while stand-ins hold these places."""
    names = table.column_names
    for at in typed:
        table = table.set_column(at, names[at], pa.repeat(False, len(table)))
    metadata = pandas_metadata.as_objects(table.schema.metadata, {names[at] for at in typed})
    with _held_by_pandas():
        frame = table.replace_schema_metadata(metadata).to_pandas(integer_object_nulls=True)
    if not typed:
        return frame
    # Setting a column would copy it.
    plain, pieces, start = frame.reset_index(drop=True), [], 0
    plain.columns = range(len(names))
    for at, column in typed.items():
        pieces += [plain.iloc[:, start:at], pd.DataFrame({at: column}, copy=False)]
        start = at + 1
    whole = pd.concat([*pieces, plain.iloc[:, start:]], axis=1, **_NO_COPY)
    whole.index, whole.columns, whole.attrs = frame.index, frame.columns, frame.attrs
    return whole
