"""The Arrow types that a server holds, and how many bytes a row of each can take."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidTypeError

_OFFSET_BYTES = 8
_DEEPEST = 32
_BYTE_STRINGS = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
# A slice of views still carries all the text of its column, so it would fit no message.
_STAND_INS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
_REFUSED = (
    pa.types.is_union,
    pa.types.is_run_end_encoded,
    pa.types.is_list_view,
    pa.types.is_large_list_view,
    pa.types.is_string_view,
    pa.types.is_binary_view,
)


def within(arrow_type: pa.DataType, depth: int = 0) -> Iterator[pa.DataType]:
    """The type, and each that it is made of."""
    if depth > _DEEPEST:
        raise InvalidTypeError(f"its type is nested over {_DEEPEST} deep; flatten it")
    yield arrow_type
    if isinstance(arrow_type, pa.BaseExtensionType):
        parts = [arrow_type.storage_type]
    elif pa.types.is_dictionary(arrow_type):
        parts = [arrow_type.value_type]
    else:
        parts = [arrow_type.field(at).type for at in range(arrow_type.num_fields)]
    for part in parts:
        yield from within(part, depth + 1)


def check_served(arrow_type: pa.DataType) -> None:
    for part in within(arrow_type):
        if any(is_refused(part) for is_refused in _REFUSED):
            raise InvalidTypeError(
                f"a server holds no unions, views or run-end encoding, and found {part!s:.80}; "
                "cast it to a plain type, such as large_string or large_list"
            )


def without_views(table: pa.Table) -> pa.Table:
    """`table` with large strings for string views, which Polars writes, and large binary likewise."""
    for at, field in enumerate(table.schema):
        if "_view" in str(field.type):
            field = _unviewed(field)
            table = table.set_column(at, field, table.column(at).cast(field.type))
    return table


def varies_in_size(kind: pa.DataType) -> bool:
    """Whether the type has offsets of its own."""
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind)
    return is_list or kind in _BYTE_STRINGS


def widest_row(array: pa.Array) -> int:
    """No row of `array` takes more bytes than this, its dictionaries aside."""
    kind = array.type
    if not len(array):
        return 0
    if pa.types.is_null(kind):
        # Read as numbers, nulls are float32.
        return 4
    if isinstance(kind, pa.BaseExtensionType):
        return widest_row(array.storage)
    if pa.types.is_struct(kind):
        return 1 + sum(widest_row(array.field(at)) for at in range(kind.num_fields))
    if pa.types.is_fixed_size_list(kind):
        return 1 + kind.list_size * widest_row(array.values)
    if pa.types.is_nested(kind):
        return _OFFSET_BYTES + int(np.diff(array.offsets.to_numpy()).max()) * widest_row(array.values)
    if kind in _BYTE_STRINGS:
        return _OFFSET_BYTES + (pc.max(pc.binary_length(array)).as_py() or 0)
    return -(-kind.bit_width // 8)


def _unviewed(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_unviewed, kind)))
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(_unviewed(kind.key_field), _unviewed(kind.item_field)))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(_unviewed(kind.value_field), getattr(kind, "list_size", -1)))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_unviewed(kind.value_field)))
    if pa.types.is_dictionary(kind):
        values = _STAND_INS.get(str(kind.value_type), kind.value_type)
        return field.with_type(pa.dictionary(kind.index_type, values, kind.ordered))
    return field.with_type(_STAND_INS.get(str(kind), kind))
