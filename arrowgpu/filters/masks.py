"""The rows of an Arrow or a NumPy column that pass a triple. A refusal is a `TypeError` with the reason."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.extensions.arrow.lists import is_list, is_number, lengths_of, null_mask, storage_of
from arrowgpu.filters.conditions import FEW_VALUES, Condition, condition_for
from arrowgpu.filters.literals import is_bytes, is_text
from arrowgpu.filters.triples import COMPARISONS, MEMBERSHIPS, ORDERINGS, Triple, plain

REFUSALS = (TypeError, ValueError, NotImplementedError, OverflowError)
"""Ours, and what a library raises for a value or a type that it cannot hold."""

_KERNELS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_EQUALITIES = {"in": "equal", "not in": "not_equal"}
# Other extension types may store their values in a form that compares differently.
_AS_STORED = ("arrow.fixed_shape_tensor", "arrow.json")


def column_mask(column: pa.Array | pa.ChunkedArray, triple: Triple) -> np.ndarray:
    kind = column.type
    chunks = [column] if isinstance(column, pa.Array) else column.chunks or [pa.nulls(0, kind)]
    if pa.types.is_null(kind):
        parts = [np.zeros(len(column), bool)]
    elif pa.types.is_dictionary(kind):
        passing = passing_categories([chunk.dictionary for chunk in chunks], kind.ordered, triple)
        parts = [
            _present(chunk.indices, codes_mask(_codes(chunk.indices), passes))
            for chunk, passes in zip(chunks, passing, strict=True)
        ]
    elif is_list(kind):
        elements = pa.chunked_array([chunk.flatten() for chunk in chunks])
        found = column_mask(elements, for_elements(triple))
        lengths = np.concatenate(list(map(lengths_of, chunks)))
        parts = [_present(column, lists_mask(found, lengths, triple.op))]
    elif pa.types.is_run_end_encoded(kind):
        return column_mask(pc.run_end_decode(column), triple)
    elif getattr(kind, "extension_name", None) in _AS_STORED:
        return column_mask(pa.chunked_array(list(map(storage_of, chunks))), triple)
    elif kind == pa.bool8():
        return column_mask(pa.chunked_array([chunk.storage.cast(pa.bool_()) for chunk in chunks]), triple)
    else:
        condition = condition_for(kind, triple)
        return _scalars_mask(pa.chunked_array([_comparable(chunk) for chunk in chunks]), condition)
    return _joined(parts)


def numbers_mask(values: np.ndarray, condition: Condition) -> np.ndarray:
    """For a direct condition on numbers, or on the integers that dates and times are stored as."""
    passed = condition.compare(values.view(np.uint8) if values.dtype == bool else values)
    return passed & (values == values) if condition.op == "not in" and values.dtype.kind == "f" else passed


def for_elements(triple: Triple) -> Triple:
    """What a list column's elements are tested with."""
    if triple.op not in MEMBERSHIPS:
        raise TypeError("each row is a list; test its elements with 'in' or 'not in'")
    return triple._replace(op="in")


def lists_mask(found: np.ndarray, lengths: np.ndarray, op: str) -> np.ndarray:
    """From the elements that are among the values."""
    has_one = np.zeros(len(lengths), bool)
    has_one[np.searchsorted(np.cumsum(lengths), np.flatnonzero(found), side="right")] = True
    return has_one if op == "in" else ~has_one


def codes_mask(codes: np.ndarray, passing: np.ndarray) -> np.ndarray:
    """From the categories that pass. The code -1 is null."""
    chosen = np.flatnonzero(passing)
    if not len(chosen):
        return np.zeros(len(codes), bool)
    first, last = int(chosen[0]), int(chosen[-1])
    if len(chosen) > 1 and last - first == len(chosen) - 1:
        return codes >= first if last == len(passing) - 1 else (codes >= first) & (codes <= last)
    if len(chosen) <= FEW_VALUES:
        return Condition("in", chosen.tolist()).compare(codes)
    if len(passing) - len(chosen) < FEW_VALUES:
        return Condition("not in", [-1, *np.flatnonzero(~passing).tolist()]).compare(codes)
    return np.append(passing, False).take(codes.astype(np.intp, copy=False))


def passing_categories(
    dictionaries: Sequence[pa.Array], is_ordered: bool, triple: Triple
) -> list[np.ndarray]:
    """Which categories of each of a column's chunks pass."""
    if not is_ordered or triple.op not in ORDERINGS or not any(map(len, dictionaries)):
        return [column_mask(categories, triple) for categories in dictionaries]
    named = [column_mask(categories, triple._replace(op="==")) for categories in dictionaries]
    if not any(map(np.any, named)):
        raise not_a_category(dictionaries[0][:10].to_pylist())
    if not all(map(dictionaries[0].equals, dictionaries[1:])):
        return _across_chunks(dictionaries, named, triple.op)
    return [
        by_position(is_named, triple.op) & ~null_mask(categories)
        for categories, is_named in zip(dictionaries, named, strict=True)
    ]


def by_position(is_named: np.ndarray, op: str) -> np.ndarray:
    """The ordered categories that pass, from the one that the literal names."""
    return COMPARISONS[op](np.arange(len(is_named)), is_named.argmax())


def not_a_category(first: list[Any]) -> TypeError:
    return TypeError(f"the value has no place in their order; give a category, such as {first!r:.200}")


def _across_chunks(dictionaries: Sequence[pa.Array], named: list[np.ndarray], op: str) -> list[np.ndarray]:
    """Where the chunks' categories differ, together they may still tell which side each is on."""
    orders = [list(map(plain, categories)) for categories in dictionaries]
    literal = next(order[at.argmax()] for order, at in zip(orders, named, strict=True) if at.any())
    above, below = _following(literal, orders), _following(literal, [order[::-1] for order in orders])
    if above & below or {value for order in orders for value in order} - above - below - {literal, None}:
        raise TypeError("its chunks do not agree on one order; give them the same categories, or use 'in'")
    passing = (above if op[0] == ">" else below) | ({literal} if op[-1] == "=" else set())
    return [np.array([value in passing for value in order], bool) for order in orders]


def _following(start: Any, orders: list[list[Any]]) -> set[Any]:
    successors = defaultdict(set)
    for order in orders:
        for earlier, later in pairwise(value for value in order if value is not None):
            successors[earlier].add(later)
    found: set[Any] = set()
    waiting = [start]
    while waiting:
        new = successors[waiting.pop()] - found
        found |= new
        waiting += new
    return found


def _scalars_mask(column: pa.ChunkedArray, condition: Condition) -> np.ndarray:
    op, values = condition
    if is_number(column.type) and condition.is_direct:
        passed = _joined([numbers_mask(_without_nulls(chunk), condition) for chunk in column.chunks])
        return _present(column, passed)
    if len(values) == 1:
        kernel = _KERNELS.get(op) or _EQUALITIES[op]
        return _unpacked(pc.call_function(kernel, [column, pa.scalar(values[0], column.type)]))
    found = pc.is_in(column, pa.array(values, column.type))
    return _unpacked(found if op == "in" else pc.invert(pc.or_(found, column.is_null(nan_is_null=True))))


def _comparable(array: pa.Array) -> pa.Array:
    """In a type that has Arrow's kernels, and that holds a condition's values."""
    array = storage_of(array)
    kind = array.type
    if kind in (pa.large_string(), pa.string(), pa.binary()):
        return array
    if pa.types.is_temporal(kind):
        return array.view(pa.int64() if kind.bit_width == 64 else pa.int32())
    if is_text(kind) or is_bytes(kind):
        return array.cast(pa.large_string() if is_text(kind) else pa.large_binary())
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return array.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_float16(kind):
        return array.cast(pa.float32())
    return array.cast(pa.uint8()) if pa.types.is_boolean(kind) else array


def _present(column: pa.Array | pa.ChunkedArray, passed: np.ndarray) -> np.ndarray:
    return passed & _unpacked(column.is_valid()) if column.null_count else passed


def _codes(indices: pa.Array) -> np.ndarray:
    return (indices.fill_null(0) if indices.null_count else indices).to_numpy()


def _without_nulls(numbers: pa.Array) -> np.ndarray:
    """In place, with whatever lies beneath the nulls."""
    if not len(numbers):
        return numbers.to_numpy(zero_copy_only=False)
    buffers = [None, numbers.buffers()[1]]
    return pa.Array.from_buffers(numbers.type, len(numbers), buffers, offset=numbers.offset).to_numpy()


def _unpacked(booleans: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """False where null. NumPy unpacks bits many times faster than Arrow."""
    parts = [np.zeros(0, bool)] if not len(booleans) else []
    for chunk in filter(len, getattr(booleans, "chunks", [booleans])):
        valid, values = chunk.buffers()
        packed = np.frombuffer(values, np.uint8, -(-(chunk.offset + len(chunk)) // 8))
        if chunk.null_count:
            packed = packed & np.frombuffer(valid, np.uint8, len(packed))
        parts.append(np.unpackbits(packed, bitorder="little")[chunk.offset :][: len(chunk)].view(bool))
    return _joined(parts)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
