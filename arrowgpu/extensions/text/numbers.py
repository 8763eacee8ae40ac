"""Numbers in text, for the dense and the sparse forms. Arrow's kernels parse them; nothing is evaluated."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions.arrow.lists import lengths_of, mask
from arrowgpu.vectors.value_types import FLOAT64_COUNTS_TO

RowOf: TypeAlias = Callable[[int], int]
"""The row that a token came from, by the token's position. Called only to word an error."""

NULL_WORDS = ("", "\\N", "NULL", "null", "None", "nan", "NaN", "NA", "<NA>", "N/A", "#N/A")
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:nan|inf(?:inity)?)"

_WRAPPER = (
    r"\b(?:(?:np|numpy|torch|jnp|ml_dtypes)\.)?"
    r"(?:b?float\d*|u?int\d*|[aA]rray|tensor|Decimal|(?:Dense|Half)?Vector)\(([^()]*)\)"
)
_WRAPPER_KEYWORD = r",\s*(?:dtype|device|shape|grad_fn|requires_grad)=(?:\([^()]*\)|<[^<>]*>|[\w.:']+)"


def is_text(arrow_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def as_chunks(strings: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    """`strings` as arrays of a type that every string kernel takes."""
    if not is_text(strings.type) and not pa.types.is_null(strings.type):
        raise InvalidTypeError(f"expected vectors as text, found values of type {strings.type}")
    chunks = strings.chunks if isinstance(strings, pa.ChunkedArray) else [strings]
    plain = strings.type in (pa.string(), pa.large_string())
    return [chunk if plain else chunk.cast(pa.large_string()) for chunk in chunks if len(chunk)]


def present_rows(strings: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The rows that are neither null nor a word for null, trimmed, and a mask of which they were."""
    strings = pc.utf8_trim_whitespace(strings)
    valid = strings.is_valid().to_numpy(zero_copy_only=False)
    short = np.flatnonzero(mask(pc.less_equal(pc.binary_length(strings), max(map(len, NULL_WORDS)))))
    if len(short):
        valid = valid.copy()
        valid[short] = ~mask(pc.is_in(strings.take(short), pa.array(NULL_WORDS, strings.type)))
    return strings if valid.all() else strings.filter(valid), valid


def unwrap(strings: pa.Array) -> pa.Array:
    """Drop what `repr` puts around numbers and arrays: `np.float32(…)`, `array(…, dtype=…)`, quotes."""
    if contains(strings, "("):
        strings = pc.replace_substring_regex(strings, _WRAPPER_KEYWORD, "")
        while mask(pc.match_substring_regex(strings, _WRAPPER)).any():
            strings = pc.replace_substring_regex(strings, _WRAPPER, r"\1")
    if contains(strings, "'") or contains(strings, '"'):
        # Dropping a quote from inside a number would join its digits. A backtick is refused later.
        strings = pc.replace_substring_regex(strings, r"""([\w.+-])['"]+([\w.+-])""", r"\1`\2")
    for old, new in (("'", ""), ('"', ""), ("\N{MINUS SIGN}", "-"), ("\N{NO-BREAK SPACE}", " ")):
        strings = replace(strings, old, new)
    return strings


def replace(strings: pa.Array, old: str, new: str) -> pa.Array:
    # A search of the raw bytes is many times faster than a kernel that finds nothing to do.
    return pc.replace_substring(strings, old, new) if contains(strings, old) else strings


def contains(strings: pa.Array, part: str) -> bool:
    """False only if no row holds `part`."""
    if len(strings) == 0 or strings.buffers()[2] is None:
        return False
    offset_type = np.int64 if pa.types.is_large_string(strings.type) else np.int32
    offsets = np.frombuffer(strings.buffers()[1], offset_type, len(strings) + strings.offset + 1)
    raw, sought = strings.buffers()[2][offsets[strings.offset] : offsets[-1]].to_pybytes(), part.encode()
    # Finding that one byte is absent is far faster than searching for several.
    return all(byte in raw for byte in sought) and sought in raw


def split_numbers(strings: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The tokens of every row, and how many each has. Commas part them, or in a row with none, spaces."""
    strings = pc.ascii_trim_whitespace(strings)
    if not contains(strings, ","):
        lists = pc.ascii_split_whitespace(strings)
    else:
        has_comma = pc.match_substring(strings, ",")
        if not mask(has_comma).all():
            strings = pc.if_else(has_comma, strings, pc.replace_substring_regex(strings, r"\s+", ","))
        lists = pc.split_pattern(strings, ",")
    counts = lengths_of(lists)
    empty = mask(pc.equal(pc.binary_length(strings), 0))
    if empty.any():
        lists, counts = lists.filter(~empty), np.where(empty, 0, counts)
    return pc.ascii_trim_whitespace(lists.flatten()), counts


def rows_by_count(counts: np.ndarray, row_of: RowOf) -> RowOf:
    """Like `row_of`, for the tokens of items that were split into `counts` tokens each."""
    return lambda token: row_of(int(np.searchsorted(np.cumsum(counts), token, side="right")))


def to_numbers(tokens: pa.Array, dtype: np.dtype, row_of: RowOf) -> np.ndarray:
    """Each token as a `dtype`. Refuses one that is not a number or that the type cannot hold."""
    if dtype.kind in "iu":
        whole = _cast(tokens, pa.from_numpy_dtype(dtype))
        if whole is not None:
            return whole
    direct = pa.float32() if dtype == np.float32 else pa.float64()
    numbers = _cast(tokens, direct)
    if numbers is None or (direct == pa.float32() and np.isinf(numbers).any()):
        # Read as float64, an overflow can be told from a written "inf".
        tokens = pc.replace_substring_regex(tokens, r"^\+([^-+])", r"\1")
        numbers = _cast(tokens, pa.float64())
    if numbers is None:
        bad = _first_unparsed(tokens, pa.float64())
        _refuse(tokens[bad].as_py(), row_of(bad), "a number")
    if dtype.kind in "iu" and dtype.itemsize == 8:
        return _exact_integers(tokens, numbers, dtype, row_of)
    return narrow(numbers, dtype, row_of)


def _exact_integers(tokens: pa.Array, numbers: np.ndarray, dtype: np.dtype, row_of: RowOf) -> np.ndarray:
    """`numbers` as `dtype`, with those that float64 may have rounded read again from their `tokens`."""
    large = np.isfinite(numbers) & (np.abs(numbers) >= FLOAT64_COUNTS_TO)
    whole, limits = narrow(np.where(large, 0, numbers), dtype, row_of), np.iinfo(dtype)
    for at, token in zip(np.flatnonzero(large).tolist(), tokens.filter(large).to_pylist(), strict=True):
        exact = Decimal(token)
        if exact != int(exact) or not limits.min <= exact <= limits.max:
            raise _does_not_fit(row_of(at), token, dtype)
        whole[at] = int(exact)
    return whole


def to_indices(tokens: pa.Array, row_of: RowOf) -> np.ndarray:
    """Each token as an int64, written as a whole number."""
    indices = _cast(tokens, pa.int64())
    if indices is None:
        bad = _first_unparsed(tokens, pa.int64())
        _refuse(tokens[bad].as_py(), row_of(bad), "a whole-number index")
    return indices


def narrow(numbers: np.ndarray, dtype: np.dtype, row_of: RowOf) -> np.ndarray:
    """`numbers` as `dtype`, rounded if that is a float type, and refused where they do not fit."""
    if numbers.dtype == dtype:
        return numbers
    with np.errstate(all="ignore"):
        narrowed = numbers.astype(dtype)
        lost = narrowed != numbers if dtype.kind in "iu" else np.isinf(narrowed) & np.isfinite(numbers)
    if lost.any():
        bad = int(lost.argmax())
        raise _does_not_fit(row_of(bad), numbers.flat[bad], dtype)
    return narrowed


def _does_not_fit(row: int, value: Any, dtype: np.dtype) -> InvalidValueError:
    return InvalidValueError(
        f"row {row} holds {value}, which {dtype} cannot hold; choose another dtype, such as float64"
    )


def excerpt(text: Any, length: int = 40) -> str:
    text = str(text)
    return repr(text if len(text) <= length else text[:length] + "…")


def _cast(tokens: pa.Array, arrow_type: pa.DataType) -> np.ndarray | None:
    # Arrow reads hexadecimal integers as bits, so that 0xFF would be the int8 -1.
    if pa.types.is_integer(arrow_type) and (contains(tokens, "x") or contains(tokens, "X")):
        return None
    try:
        return tokens.cast(arrow_type).to_numpy()
    except pa.ArrowInvalid:
        return None


def _first_unparsed(tokens: pa.Array, arrow_type: pa.DataType) -> int:
    low, high = 0, len(tokens)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _cast(tokens[low:middle], arrow_type) is None else (middle, high)
    return low


def _refuse(token: str, row: int, expected: str) -> NoReturn:
    refuse_if_truncated(token, row)
    if token.lower() in ("null", "none", "<na>"):
        raise InvalidValueError(
            f"row {row} has a null value inside its vector; fill it in, or make the whole row null"
        )
    found = excerpt(token) if token else "nothing between two separators"
    raise InvalidValueError(
        f"row {row} is not a vector: expected {expected}, found {found}; correct the row or make it null"
    )


def refuse_if_truncated(text: str, row: int) -> None:
    if "..." in text or "…" in text:
        raise InvalidValueError(
            f"row {row} is truncated: '...' stands for values that were never saved. Export the vectors "
            "again as Parquet, or as lists (`.tolist()`), which print in full"
        )
