"""The keys of an upsert: checking those that it brings, and finding the rows that have them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions.arrow.lists import storage_of
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.arrow_adapter import ArrowAdapter
from arrowgpu.frames.columns import selected_columns

# Hashing Python objects holds the interpreter, which searches need too.
_HASHED_TOGETHER = 1 << 14
_MIXER = np.int64(0x5851F42D4C957F2D)


class KeyFinder(NamedTuple):
    """The sorted hashes of some rows' keys. Making one costs all the rows, and using it the keys sought."""

    hashes: np.ndarray
    positions: np.ndarray | None
    """The row of each hash. None where the rows are in that order, as rising ids are."""

    @classmethod
    def of(cls, frame: ArrowAdapter, key: Sequence[int]) -> Self:
        hashes = _hashes(frame, key)
        if (hashes[:-1] <= hashes[1:]).all():
            return cls(hashes, None)
        order = np.argsort(hashes)
        return cls(hashes[order], order.astype(np.int32) if len(order) < 2**31 else order)

    def candidates(self, sought: "KeyFinder") -> tuple[np.ndarray, np.ndarray]:
        """The positions, here and there, of each pair of rows with one hash."""
        starts = np.searchsorted(self.hashes, sought.hashes)
        counts = np.searchsorted(self.hashes, sought.hashes, side="right") - starts
        theirs = np.repeat(np.arange(len(counts)), counts)
        ours = np.arange(len(theirs)) + (starts - np.cumsum(counts) + counts)[theirs]
        return self._rows_of(ours), sought._rows_of(theirs)

    def crowded(self) -> np.ndarray:
        """The ascending positions of the rows whose hash is another's too."""
        (firsts,) = np.nonzero(self.hashes[:-1] == self.hashes[1:])
        return np.unique(self._rows_of(np.concatenate([firsts, firsts + 1])))

    def _rows_of(self, places: np.ndarray) -> np.ndarray:
        return places if self.positions is None else self.positions[places].astype(np.int64)


def key_columns(frame: Adapter, schema: pa.Schema, names: Sequence[str]) -> tuple[int, ...]:
    key = tuple(selected_columns(frame, list(names), "key"))
    for at in key:
        kind = _plain_type(schema.field(at).type)
        if pa.types.is_nested(kind) or pa.types.is_interval(kind):
            raise InvalidTypeError(
                f"key: expected one number, text or date in each row of {frame.describe(at)}, and found "
                f"{schema.field(at).type!s:.80}; name another column"
            )
    return key


def check_keys(frame: ArrowAdapter, key: Sequence[int], finder: KeyFinder) -> None:
    """Refuses a null or NaN, and a key that comes twice."""
    for at in key:
        row = pc.index(_comparable(frame.column(at)).is_null(nan_is_null=True), True).as_py()
        if row >= 0:
            raise InvalidValueError(
                f"key: {frame.describe(at)} is null or NaN in row {row:,} of the put, so nothing was "
                "changed; give each row a key, or add such rows with mode='append'"
            )
    crowded = finder.crowded()
    values = zip(*(_comparable(frame.taken(at, crowded)).to_pylist() for at in key), strict=True)
    firsts: dict[tuple[object, ...], int] = {}
    for row, value in zip(crowded.tolist(), values, strict=True):
        if (first := firsts.setdefault(value, row)) != row:
            shown = ", ".join(f"{frame.names()[at]}={frame.column(at)[row].as_py()!r:.60}" for at in key)
            raise InvalidValueError(
                f"key: rows {first:,} and {row:,} of the put both have {shown}, so nothing was changed; "
                "keep one of them, as drop_duplicates(key, keep='last') does"
            )


def are_equal(
    first: ArrowAdapter, second: ArrowAdapter, key: Sequence[int], pairs: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Whether each pair of rows has one key. A null equals nothing."""
    equal = np.ones(len(pairs[0]), bool)
    for at in key if len(equal) else ():
        ours, theirs = _comparable(first.taken(at, pairs[0])), _comparable(second.taken(at, pairs[1]))
        equal &= pc.equal(ours, theirs).fill_null(False).to_numpy(zero_copy_only=False)
    return equal


def _hashes(frame: ArrowAdapter, key: Sequence[int]) -> np.ndarray:
    hashes = _column_hashes(frame.column(key[0]))
    for at in key[1:]:
        hashes = hashes * _MIXER + _column_hashes(frame.column(at))
    return hashes


def _column_hashes(column: pa.ChunkedArray) -> np.ndarray:
    """int64. A number is its own hash. Those of nulls mean nothing."""
    column = _comparable(column)
    if pa.types.is_null(column.type) or not len(column):
        return np.zeros(len(column), np.int64)
    if column.type in (pa.int64(), pa.float64()):
        return (column.fill_null(0) if column.null_count else column).to_numpy().view(np.int64)
    column = column.fill_null(b"")
    parts = (column.slice(start, _HASHED_TOGETHER) for start in range(0, len(column), _HASHED_TOGETHER))
    hashes = [pd.util.hash_array(part.to_numpy(), categorize=False) for part in parts]
    return np.concatenate(hashes).view(np.int64)


def _comparable(column: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """As int64, float64 or bytes, which are equal where the values are."""
    chunks = [column] if isinstance(column, pa.Array) else column.chunks or [pa.nulls(0, column.type)]
    return pa.chunked_array(list(map(_comparable_chunk, chunks)))


def _comparable_chunk(array: pa.Array) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _comparable_chunk(storage_of(array))
    if pa.types.is_dictionary(kind):
        return _comparable_chunk(array.dictionary_decode())
    if pa.types.is_null(kind):
        return array
    if pa.types.is_floating(kind):
        # Adding 0 makes -0.0 into 0.0.
        return pc.add(array.cast(pa.float64()), 0.0)
    if pa.types.is_temporal(kind):
        array = array.view(pa.int64() if kind.bit_width == 64 else pa.int32())
    elif pa.types.is_decimal(kind):
        array = array.view(pa.binary(kind.byte_width))
    if pa.types.is_integer(array.type) or pa.types.is_boolean(kind):
        return array.cast(pa.int64(), safe=False)
    return array.cast(pa.large_binary())


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    return _plain_type(kind.value_type) if pa.types.is_dictionary(kind) else kind
