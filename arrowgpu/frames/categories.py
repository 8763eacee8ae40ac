"""The chunks of a categorical column, each with categories of its own, made fit to be joined."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc


def with_wide_codes(kind: pa.DataType) -> pa.DataType:
    """`kind` with codes of 32 bits or more at every depth. pandas gives 8 bits to under 128 categories."""
    if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct(map(_with_wide_codes, kind))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_with_wide_codes(kind.value_field), getattr(kind, "list_size", -1))
    return pa.large_list(_with_wide_codes(kind.value_field)) if pa.types.is_large_list(kind) else kind


def unitable(chunks: Sequence[pa.Array]) -> list[pa.Array]:
    """`chunks` in one type, whose codes have room for all their categories; or else Arrow's error."""
    if len(chunks) == 1:
        return list(chunks)
    kind = chunks[0].type
    chunks = _in_fullest_order(chunks) if getattr(kind, "ordered", False) else list(chunks)
    if all(chunk.type == kind for chunk in chunks):
        try:
            _unite(chunks)
            return chunks
        except pa.ArrowInvalid:
            pass
    chunks = [chunk.cast(with_wide_codes(kind)) for chunk in chunks]
    _unite(chunks)
    return chunks


def _with_wide_codes(field: pa.Field) -> pa.Field:
    return field.with_type(with_wide_codes(field.type))


def _unite(chunks: list[pa.Array]) -> None:
    pa.chunked_array([chunk.slice(0, 0) for chunk in chunks]).unify_dictionaries()


def _in_fullest_order(chunks: Sequence[pa.Array]) -> list[pa.Array]:
    """Arrow would rank a new category last, though its chunk may place it among the others."""
    fullest = max(chunks, key=lambda chunk: len(chunk.dictionary))
    order = fullest.dictionary
    if all(chunk.dictionary.equals(order) for chunk in chunks):
        return list(chunks)
    places = [pc.index_in(chunk.dictionary, order) for chunk in chunks]
    if any(place.null_count for place in places) or not places[0].equals(places[0].sort()):
        return list(chunks)
    recoded, codes = list(chunks), fullest.type.index_type
    for at, (chunk, place) in enumerate(zip(chunks, places, strict=True)):
        if not chunk.dictionary.equals(order):
            recoded[at] = pa.DictionaryArray.from_arrays(
                place.take(chunk.indices).cast(codes), order, ordered=True
            )
    return recoded
