"""Vectors as base64. The bytes are read as float32, and refused where they may be of another type."""

import binascii
import re

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions.text import numbers
from arrowgpu.extensions.text.numbers import RowOf, excerpt

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})++(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_ENOUGH_VALUES = 16


def is_base64(text: str) -> bool:
    """Whether `text` could be the base64 of whole float32 values."""
    return _BASE64.fullmatch(text) is not None and len(text.rstrip("=")) * 3 // 4 % 4 == 0


def is_encoded(text: str, dtype: np.dtype) -> bool:
    """Whether `text` is base64 at all, rather than a number or a word."""
    if _BASE64.fullmatch(text) is None or (re.fullmatch(numbers.NUMBER, text) and not text.isdigit()):
        return False
    return is_base64(text) or (not text.isdigit() and (dtype != np.float32 or not text.isalnum()))


def check_float32(sample: list[str], dtype: np.dtype) -> None:
    """Base64 does not say its type, and `dtype` may name that of the bytes or the one to convert them to."""
    if is_base64(sample[0]):
        raw = b"".join(binascii.a2b_base64(row) for row in sample if is_base64(row))
        if _are_float32(np.frombuffer(raw, "<u4"), dtype):
            return
    other = "float16" if dtype == np.float32 else dtype.name
    raise InvalidValueError(
        f"base64 is read as float32, and these bytes may be of another type, such as {other}. Keep the "
        "column as text (in ag.read, with column_types={name: 'string'}) and decode it in the type it was "
        f"written in: ag.tensor([np.frombuffer(base64.b64decode(row), '{other}') for row in column])"
    )


def _are_float32(words: np.ndarray, dtype: np.dtype) -> bool:
    with np.errstate(invalid="ignore"):
        values = np.unique(words).view("<f4")
        # Integers and float64 read as float32 are often enormous.
        if (np.isfinite(values) & (np.abs(values) > 1e15)).mean() > 0.05:
            return False
        if dtype.kind in "iu":
            return bool((values == np.round(values)).all())
        if dtype == np.float64 and len(words) % 2 == 0 and words.any():
            # The low half of a float64 is noise, or zeros.
            low = np.abs(np.setdiff1d(words[::2], [0]).astype("<u4").view("<f4"))
            return bool(len(low) and ((low > 1e-7) & (low < 1e5)).mean() > 0.8)
    # Two 16-bit floats are of a like size. The low half of a float32 is noise, or zeros.
    halves = values.view("<u2").reshape(-1, 2)
    low, high = halves[halves[:, 0] != 0, 0], halves[halves[:, 1] != 0, 1]
    if len(low) == 0:
        return True
    sizes, usual = (low >> 10 & 31).astype(int), (high >> 10 & 31).astype(int)
    unlike = (sizes < usual.min(initial=31) - 3) | (sizes > usual.max(initial=0) + 3)
    if dtype.itemsize == 2:
        return bool(unlike.sum() >= max(2, len(low) / 4) and np.ptp(sizes) >= 16)
    return bool(np.count_nonzero(low & 255) < _ENOUGH_VALUES or unlike.mean() > 0.1)


def decode(strings: pa.Array, dtype: np.dtype, row_of: RowOf) -> tuple[np.ndarray, ...]:
    """Each row's shape, and all the values."""
    decoded = []
    for item, text in enumerate(strings.to_pylist()):
        try:
            raw = binascii.a2b_base64(text, strict_mode=True)
        except ValueError:
            raw = None
        if raw is None or len(raw) % 4:
            raise InvalidValueError(
                f"row {row_of(item)} is not a vector: expected base64 of float32 values, as in the first "
                f"row, found {excerpt(text)}; correct the row or make it null"
            )
        decoded.append(raw)
    counts = np.array([len(raw) // 4 for raw in decoded], np.int64)
    values = np.frombuffer(b"".join(decoded), "<f4")
    return counts[:, None], numbers.narrow(values, dtype, numbers.rows_by_count(counts, row_of))
