"""Columns of keys as integer codes, equal where the keys are equal in any of the frames. Null equals null."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.backends import placement
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cpu.threads import for_each, thread_count
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError, UnknownColumnError
from arrowgpu.extensions.arrow.lists import null_mask
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named, selected_columns
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.own_codes import category_codes, own_codes
from arrowgpu.frames.pandas.private import has_nulls
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.vectors.arrays import Array, namespace

_KINDS: dict[str, Any] = {
    "numbers": Number | np.bool_,
    "text": str,
    "bytes": bytes,
    "timestamps": datetime,
    "dates": date,
    "times": time,
    "durations": timedelta,
}
# pandas would size its hash table for the rows, and keys usually have far fewer values.
_FIRST_TABLE_SIZE = 1 << 15
_MOST_CODES = np.iinfo(np.int64).max
_TEXT = pa.string(), pa.large_string()
_FEWEST_ON_GPU, _FEWEST_IN_A_CHUNK, _GPU_BYTES_PER_KEY = 1 << 16, 1 << 14, 72
_LOOKED_UP_TOGETHER, _OPERATIONS_PER_LOOKUP = 1 << 16, 32


def key_columns(frame: Adapter, names: Any, argument: str, vectors_at: int) -> list[int]:
    """The positions for one name or a list of them."""
    try:
        found = selected_columns(frame, names, argument)
    except UnknownColumnError as error:
        # As pandas' groupby takes it.
        if getattr(names, "shape", None) == (len(frame),):
            raise UnknownColumnError(
                f"{error}. To use a key for each row, make it a column and name that"
            ) from None
        raise
    if not found:
        raise InvalidValueError(f"{argument} must name one or more columns of keys; leave it out for none")
    if vectors_at in found:
        raise _no_key(frame, vectors_at, argument)
    return [column_named(frame, frame.names()[at], argument) for at in found]


class Codes(NamedTuple):
    parts: list[Array]
    """An int64 from 0 for each row of each frame."""
    levels: int
    """A number above them all."""


def key_codes(
    frames: Sequence[Adapter], keys: Sequence[Sequence[int]], argument: str, **options: Any
) -> list[np.ndarray]:
    """The parts of `coded`, on the host."""
    return [placement.move_array(part, "cpu") for part in coded(frames, keys, argument, **options).parts]


def coded(
    frames: Sequence[Adapter],
    keys: Sequence[Sequence[int]],
    argument: str,
    *,
    ordered: bool = False,
    are_parts: bool = False,
    sides: tuple[str, str] = ("on the left", "on the right"),
) -> Codes:
    """A code for each row of one frame or two, given each one's key columns. They may be on a GPU.

    Of two frames, only codes on different sides may be compared. Some codes may go unused, and they may be a
    column's own memory.

    `ordered` makes the codes of a single frame rise with its keys. Where the frames `are_parts` of one, keys
    of different kinds are no mistake. Otherwise the error names the two `sides`.
    """
    total, count = sum(map(len, frames)), 0
    codes: list[Array] = []
    for columns in zip(*keys, strict=True):
        own, levels = _codes_of(
            list(zip(frames, columns, strict=True)), argument, ordered, None if are_parts else sides
        )
        if len(keys[0]) > 1:
            own = [placement.move_array(part, "cpu") for part in own]
        if count:
            own, levels = [old * levels + new for old, new in zip(codes, own, strict=True)], count * levels
        codes, count = own, levels
        if count > total + 1:
            together, distinct = pd.factorize(np.concatenate(codes), sort=ordered)
            codes, count = (
                np.split(together, np.cumsum(list(map(len, frames[:-1])), dtype=int)),
                len(distinct),
            )
    return Codes([namespace(part).ascontiguousarray(part, np.int64) for part in codes], max(count, 1))


def factorized(frame: Adapter, at: int, argument: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's place among the column's distinct values, or -1 for null or NaN; and those values."""
    return _factorized(frame, at, _scalars(frame, at, argument), argument, ordered=False)


def ranked(frame: Adapter, at: int, argument: str) -> tuple[np.ndarray, int]:
    """Each row's rank among the column's distinct values, or -1 for null or NaN; and how many those are."""
    values = _scalars(frame, at, argument)
    if isinstance(values, pd.Categorical):
        # In the categories' own order, as groupby has them.
        ranks, distinct = pd.factorize(values, sort=True)
    else:
        ranks, distinct = _factorized(frame, at, values, argument, ordered=True)
    return ranks, len(distinct)


def worth_of(frame: Adapter, at: int, argument: str, vectors_at: int) -> np.ndarray:
    """A number for each row that rises with the column's values, and is least for null and NaN."""
    if at == vectors_at:
        raise _no_key(frame, at, argument)
    if (own := category_codes(frame, at)) is not None and own.is_ordered:
        return own.codes
    values = _scalars(frame, at, argument)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iubf" and not pd.isna(values).any():
        return values
    return _factorized(frame, at, values, argument, ordered=True)[0]


def _codes_of(
    columns: list[tuple[Adapter, int]], argument: str, ordered: bool, sides: tuple[str, str] | None
) -> tuple[list[Array], int]:
    """Each frame's int64 codes for one key, and a number above them all."""
    if found := _within_cudf(columns, ordered):
        return found
    arrays, spreads = zip(*(_shortened(frame, at, argument) for frame, at in columns), strict=True)
    found = _offsets_in_range(arrays) or (None if ordered else _hashed_on_gpu(arrays)) or _looked_up(arrays)
    parts, count = found or _by_value(columns, arrays, argument, ordered, sides)
    return [spread(part) for spread, part in zip(spreads, parts, strict=True)], count


def _within_cudf(columns: list[tuple[Adapter, int]], ordered: bool) -> tuple[list[Array], int] | None:
    """Text, and integers that lie close together, are coded where they are."""
    if any(frame.library != "cudf" or not len(frame) for frame, _ in columns):
        return None
    from arrowgpu.backends.cuda.runtime.memory import pooled
    from arrowgpu.backends.cuda.topk.text_codes import text_codes
    from arrowgpu.frames.cudf.codes import integers_in, text_in

    with suppress(OutOfMemoryError), backend_for(columns[0][0].device).activate(), pooled():
        if found := _offsets_in_range([integers_in(frame.data, at) for frame, at in columns]):
            return found
        texts: list[Any] = [None if ordered else text_in(frame.data, at) for frame, at in columns]
        return text_codes(texts) if all(texts) else None
    return None


def _shortened(frame: Adapter, at: int, argument: str) -> tuple[Any, Callable[[np.ndarray], np.ndarray]]:
    """The column's values, each once if its library has codes for them; and the way back to its rows."""
    own = own_codes(frame, at)
    if own is None:
        return _scalars(frame, at, argument), lambda codes: codes
    few, places = own.one_of_each()

    def spread(codes: Array) -> np.ndarray:
        # `take` would first widen all the rows' codes.
        return placement.move_array(codes, "cpu")[places][own.codes] if len(codes) else codes

    return _scalars(few, 0, argument), spread


def _by_value(
    columns: list[tuple[Adapter, int]],
    arrays: Sequence[Any],
    argument: str,
    ordered: bool,
    sides: tuple[str, str] | None,
) -> tuple[list[np.ndarray], int]:
    (codes, known), *others = (
        _factorized(*column, array, argument, ordered) for column, array in zip(columns, arrays, strict=True)
    )
    # Null takes code 0. A key that the first frame lacks can match nothing there, and gets a code of its own.
    parts, count = [codes + 1], len(known) + 1
    for column, (codes, distinct) in zip(columns[1:], others, strict=True):
        if sides is not None:
            _check_same_kind(columns[0], known, column, distinct, argument, sides)
        places = _places_among(known, distinct) + 1
        new = np.flatnonzero(places == 0)
        places[new] = count + np.arange(len(new))
        count += len(new)
        parts.append(np.append(places, 0)[codes])
    return [part.astype(np.int64, copy=False) for part in parts], count


def _hashed_on_gpu(arrays: Sequence[Any]) -> tuple[list[Array], int] | None:
    """For long columns of Arrow's text, where the work goes to a GPU and they fit its working memory."""
    count = sum(map(len, arrays))
    columns: list[Any] = [_in_arrow(array) for array in arrays] if count >= _FEWEST_ON_GPU else [None]
    if any(column is None or column.type not in _TEXT for column in columns):
        return None
    if (device := placement.work_device("cpu")) == "cpu":
        return None
    backend, chunks = backend_for(device), [[*filter(len, column.chunks)] for column in columns]
    if count * _GPU_BYTES_PER_KEY + sum(column.nbytes for column in columns) > Budget.on(device).work_bytes:
        return None
    if sum(map(len, chunks)) * _FEWEST_IN_A_CHUNK > count:
        chunks = [[column.combine_chunks()] if len(column) else [] for column in columns]
    from arrowgpu.backends.cuda.topk.text_codes import Text, text_codes

    texts = [
        Text([*map(_buffers_of, own)], ~null_mask(column) if column.null_count else None)
        for own, column in zip(chunks, columns, strict=True)
    ]
    with suppress(OutOfMemoryError), backend.activate():
        return text_codes(texts)
    return None


def _buffers_of(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = text.buffers()
    dtype = np.dtype(np.int64 if text.type == pa.large_string() else np.int32)
    offsets = np.frombuffer(offsets, dtype, len(text) + 1, text.offset * dtype.itemsize)
    return offsets, np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def _looked_up(arrays: Sequence[Any]) -> tuple[list[np.ndarray], int] | None:
    """Of two columns of one Arrow type, only the shorter is hashed. Threads look the other up in its values.

    The keys that it lacks can match nothing, and share one code.
    """
    if len(arrays) != 2 or not all(map(len, arrays)):
        return None
    if arrays[0].dtype == arrays[1].dtype and isinstance(arrays[0], pd.arrays.DatetimeArray):
        arrays = [array.view(np.int64) for array in arrays]
    is_swapped = len(arrays[0]) > len(arrays[1])
    few, many = map(_in_arrow, arrays[:: -1 if is_swapped else 1])
    if few is None or many is None:
        return None
    if few.type != many.type and all(
        pa.types.is_integer(each.type) and each.type != pa.uint64() for each in (few, many)
    ):
        few, many = few.cast(pa.int64()), many.cast(pa.int64())
    if few.type != many.type and not (few.type in _TEXT and many.type in _TEXT and few.nbytes < 1 << 30):
        return None
    encoded = pc.dictionary_encode(few, null_encoding="encode").chunks
    values, codes = encoded[-1].dictionary.cast(many.type), np.empty(len(many), np.int64)
    # Each thread hashes the values anew.
    step = max(-(-len(many) // thread_count()), _LOOKED_UP_TOGETHER, 2 * len(values))

    def look_up(start: int) -> None:
        places = pc.index_in(many.slice(start, step), value_set=values)
        codes[start : start + step] = (
            places.fill_null(len(values)) if places.null_count else places
        ).to_numpy()

    for_each(look_up, range(0, len(many), step), len(many) * _OPERATIONS_PER_LOOKUP)
    own = np.concatenate([chunk.indices.to_numpy() for chunk in encoded], dtype=np.int64)
    return [codes, own] if is_swapped else [own, codes], len(values) + 1


def _in_arrow(array: Any) -> pa.ChunkedArray | None:
    """Where that takes no copy, and equal values have equal bytes, as floats need not."""
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        column = array.__arrow_array__()
    elif isinstance(array, np.ndarray) and array.dtype.kind in "iu":
        column = pa.chunked_array([pa.array(array)])
    else:
        return None
    kind, types = column.type, pa.types
    is_plain = types.is_integer(kind) or types.is_timestamp(kind) or types.is_date(kind)
    return column if is_plain or kind in _TEXT or kind in (pa.binary(), pa.large_binary()) else None


def _scalars(frame: Adapter, at: int, argument: str) -> Any:
    if frame.is_typed(at):
        raise _no_key(frame, at, argument)
    try:
        values = scalars_of(frame, at)
    except InvalidTypeError:
        raise _no_key(frame, at, argument) from None
    if isinstance(values, np.ndarray):
        return values.astype(np.float32) if values.dtype == np.float16 else values
    if values.dtype.kind == "f":
        return values.to_numpy(np.float64, na_value=np.nan)
    if values.dtype.kind in "iu" and hasattr(values.dtype, "numpy_dtype") and not has_nulls(values):
        return values.to_numpy(values.dtype.numpy_dtype)
    return values


def _offsets_in_range(arrays: Sequence[Any]) -> tuple[list[Array], int] | None:
    """Integers that lie close together are their own codes, which spares hashing them."""
    if any(array is None or isinstance(array, pd.api.extensions.ExtensionArray) for array in arrays):
        return None
    if not all(array.dtype.kind in "iu" and len(array) for array in arrays):
        return None
    total, least, most = sum(map(len, arrays)), 0, _MOST_CODES
    if all(array.dtype == np.int64 and 0 <= array[0] < total for array in arrays):
        # One pass finds both ends, since a negative number is huge without its sign.
        most = max(int(array.view(np.uint64).max()) for array in arrays)
    if most >= total:
        least, most = min(int(array.min()) for array in arrays), max(int(array.max()) for array in arrays)
    if most - least >= total or most > _MOST_CODES:
        return None
    parts = [array.astype(np.int64, copy=False) for array in arrays]
    return [part - least for part in parts] if least else parts, most - least + 1


def _factorized(
    frame: Adapter, at: int, values: Any, argument: str, ordered: bool
) -> tuple[np.ndarray, pd.Index]:
    if pd.isna(values[:1]).all() and pd.isna(values).all():
        return np.full(len(values), -1), pd.Index([], dtype=object)
    try:
        codes, distinct = pd.factorize(values, size_hint=_FIRST_TABLE_SIZE)
        is_category = isinstance(distinct.dtype, pd.CategoricalDtype)
        distinct = distinct.categories[distinct.codes] if is_category else distinct
        distinct = pd.Index(distinct, dtype=distinct.dtype, tupleize_cols=False)
        if ordered:
            places, distinct = pd.factorize(distinct, sort=True)
            codes = np.append(places, -1)[codes]
    except (TypeError, NotImplementedError):
        raise _no_key(frame, at, argument) from None
    return codes, distinct


def _places_among(known: pd.Index, sought: pd.Index) -> np.ndarray:
    if known.dtype == sought.dtype and known.dtype != object:
        return known.get_indexer(sought)
    # Python compares an integer with a float exactly, where arrays would round both to one type.
    place_of = {key: place for place, key in enumerate(known.tolist())}
    return np.fromiter((place_of.get(key, -1) for key in sought.tolist()), np.int64, len(sought))


def _check_same_kind(
    first: tuple[Adapter, int],
    known: pd.Index,
    second: tuple[Adapter, int],
    sought: pd.Index,
    argument: str,
    sides: tuple[str, str],
) -> None:
    kinds = _kinds_in(known), _kinds_in(sought)
    if all(kinds) and not kinds[0] & kinds[1]:
        left, right = (
            f"{' and '.join(sorted(kind))} ({frame.type_name(at)})"
            for kind, (frame, at) in zip(kinds, (first, second), strict=True)
        )
        raise InvalidTypeError(
            f"{argument}: {first[0].describe(first[1])} holds {left} {sides[0]} and {right} {sides[1]}, "
            "which are never equal; cast one to the other's type"
        )


def _kinds_in(distinct: pd.Index) -> set[str]:
    values = (distinct if distinct.dtype == object else distinct[:1]).tolist()
    return set(map(_kind_of, {type(value): value for value in values}.values()))


def _kind_of(value: Any) -> str:
    kind = next((kind for kind, types in _KINDS.items() if isinstance(value, types)), "objects")
    return f"{kind} with a time zone" if getattr(value, "tzinfo", None) else kind


def _no_key(frame: Adapter, at: int, argument: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"{argument}: expected one number, text or date in each row of {frame.describe(at)}, and found "
        f"{frame.type_name(at)}; name another column"
    )
