"""Rows of uint8 that a metric reads as packed bits."""

import numpy as np

from arrowgpu.errors import InvalidTypeError, about
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

BYTES = np.dtype(np.uint8)


def as_packed_bits(rows: Dense, others: Dense, metric: Metric) -> Dense:
    """`others` as bytes, to be compared with `rows`, which must be bytes already."""
    if rows.dtype != BYTES and (rows.valid is None or rows.valid.any()):
        raise InvalidTypeError(
            f"{metric} reads uint8 values as packed bits, and the rows hold {rows.dtype}; make them with "
            "ag.tensor(np.packbits(bits, axis=1)), or ag.tensor(rows, dtype='uint8') if they are packed"
        )
    with about(f"{metric} compares bytes of packed bits"):
        return others.astype(BYTES)
