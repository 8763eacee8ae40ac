"""Rows of bytes that a metric reads as packed bits."""

from typing import Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.vectors.chunks import Chunks
from arrowgpu.vectors.dense import Dense

BYTES, SIGNED_BYTES = np.dtype(np.uint8), np.dtype(np.int8)
# Producers differ on a signed byte's top bit. That cancels between two rows in a Hamming distance alone.
_UNSIGNED = (
    "ag.tensor(column.gpuvec.to_numpy().view('uint8') ^ 128) if 128 was subtracted from each byte, as "
    "sentence-transformers does, and the same without ^ 128 if not"
)


def as_packed_bits(rows: Dense, others: Dense, metric: Metric) -> Dense:
    """`others` in the type of `rows`, which must be bytes already."""
    if rows.dtype != BYTES and (rows.valid is None or rows.valid.any()):
        if rows.dtype != SIGNED_BYTES:
            raise InvalidTypeError(
                f"{metric} reads uint8 values as packed bits, and the rows hold {rows.dtype}; pack them with "
                "column.gpuvec.to_numpy() and ag.tensor(np.packbits(rows > 0, axis=1)). If they are packed "
                "already, use .gpuvec.astype('uint8'), or .gpuvec.astype('int8') where some are negative"
            )
        if metric is not Metric.BIT_HAMMING:
            raise InvalidTypeError(
                f"{metric} reads uint8 values as packed bits, and int8 does not say which bits are set; "
                f"convert the rows and the queries with {_UNSIGNED}"
            )
    is_signed = rows.dtype == SIGNED_BYTES or (rows.dtype != BYTES and others.dtype == SIGNED_BYTES)
    dtype = SIGNED_BYTES if is_signed else BYTES
    try:
        return others.astype(dtype)
    except InvalidValueError as error:
        raise InvalidValueError(
            f"{metric} compares bytes of packed bits: {str(error).partition(';')[0]}; "
            f"pack both sides in the same way, as {dtype}"
        ) from None


def unsigned(rows: Any, metric: Metric) -> Any:
    """`rows` as the back ends read packed bits: int8 becomes a uint8 view, for reading only."""
    if not metric.reads_bits or rows.dtype != SIGNED_BYTES or not isinstance(rows, Dense):
        return rows
    if not rows.keeps_copies:
        return _viewed(rows, borrowed=True)
    # Kept with the column, so that the view's own copies last until a write. It takes no memory itself.
    whole, window = rows.whole()
    (view,) = whole.derived("unsigned", "cpu", lambda: (_viewed(whole, borrowed=False),))
    return view[window]


def _viewed(rows: Dense, borrowed: bool) -> Dense:
    runs = [run.view(BYTES) for run in rows.runs()]
    return Dense(runs[0] if len(runs) == 1 else Chunks(runs), rows.valid, borrowed=borrowed, frozen=True)
