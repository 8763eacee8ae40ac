"""A column in the type that `column_types` states, or a refusal that names the row that does not fit."""

from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.text.numbers import NULL_WORDS, excerpt, is_text


def with_stated_types(table: pa.Table, stated: dict[str, pa.DataType]) -> pa.Table:
    for at, field in enumerate(table.schema if stated else ()):
        if field.name in stated:
            with about(f"column {field.name!r}"):
                table = table.set_column(at, field.name, as_stated(table.column(at), stated[field.name]))
    return table


def as_stated(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if column.type == kind:
        return column
    if pa.types.is_dictionary(column.type):
        return as_stated(column.cast(column.type.value_type), kind)
    try:
        converted = _converted(column, kind)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise InvalidTypeError(
            f"it holds {column.type}, which cannot be read as the {kind} that column_types states; "
            "leave it out there"
        ) from None
    if converted is not None:
        return converted
    low, high = 0, len(column)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _converted(column[low:middle], kind) is None else (middle, high)
    raise InvalidValueError(
        f"row {low} holds {excerpt(column[low])}, expected {kind} as column_types states; correct the row, "
        "or state a type that holds it, such as 'string'"
    )


def without_null_words(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text that is about to become something else: trimmed, with `NULL`, `NA` and the like as nulls."""
    cells = pc.ascii_trim(column, " \t")
    if (pc.min(pc.binary_length(cells)).as_py() or 0) > max(map(len, NULL_WORDS)):
        return cells
    missing = pc.is_in(cells, pa.array(NULL_WORDS, cells.type))
    return pc.if_else(missing, None, cells) if pc.any(missing).as_py() else cells


def _converted(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """None if a value would not survive. A float type may round."""
    if pa.types.is_dictionary(kind):
        values = _converted(column, kind.value_type)
        return None if values is None else _cast(values.dictionary_encode(), kind)
    if column.type == pa.uuid() and is_text(kind):
        return pa.chunked_array([[one and str(one) for one in column.to_pylist()]], kind)
    if is_text(kind) or pa.types.is_null(column.type):
        return _cast(column, kind)
    if is_text(column.type) and "binary" not in str(kind):
        column = without_null_words(column.cast(pa.large_string()))
        if kind == pa.uuid():
            return _uuids(column)
        if pa.types.is_integer(kind):
            # pandas writes whole numbers with gaps as 7.0.
            column = pc.replace_substring_regex(column, r"^\+?(-?\d+)(\.0*)?$", r"\1")
        if pa.types.is_time(kind):
            # Arrow parses a time of day only after a date.
            day = pc.replace_substring_regex(column, r"^(\d)", r"1970-01-01 \1")
            moments = _cast(day, pa.timestamp(kind.unit))
            return None if moments is None else moments.cast(kind)
        if not pa.types.is_floating(kind):
            return _cast(column, kind)
        column = _cast(column, pa.float64())
    converted = None if column is None else _cast(column, kind)
    if converted is None:
        return None
    if pa.types.is_floating(kind):
        wide = (values.cast(pa.float64(), safe=False) for values in (column, converted))
        return None if pc.any(pc.not_equal(*map(pc.is_inf, wide))).as_py() else converted
    # Arrow's own check lets a time of day fall off a date, and makes 2 true.
    is_narrow = pa.types.is_temporal(kind) or pa.types.is_boolean(kind)
    back = _cast(converted, column.type) if is_narrow else column
    return converted if back is column or (back is not None and back.equals(column)) else None


def _uuids(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    try:
        ids = [None if text is None else UUID(text).bytes for text in texts.to_pylist()]
    except ValueError:
        return None
    return pa.chunked_array([ids], pa.binary(16)).cast(pa.uuid())


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return column.cast(kind, safe=not pa.types.is_floating(kind))
    except pa.ArrowInvalid:
        return None
