"""A typed expression over rows: what crosses the seam for elementwise work and reductions within a row."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from arrowgpu.vectors.value_types import BFLOAT16

HALVES = (np.dtype(np.float16), BFLOAT16)
LEAVES = frozenset({"column", "cell", "constant"})
REDUCTIONS = frozenset({"sum", "mean", "min", "max", "argmax"})


class Step(NamedTuple):
    """One value of a row.

    `op` is one of `LEAVES`, which read the operand at `slot`; one of `REDUCTIONS`, over all of a cell;
    "cast", "where", "real", "imag" or "cosine"; or a NumPy ufunc. `arguments` number earlier steps, which
    have the very types that `op` works in. Only leaves and casts have 16-bit float types.
    """

    op: str
    arguments: tuple[int, ...]
    dtype: np.dtype
    shape: tuple[int, ...]
    slot: int = -1

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True, eq=False)
class Program:
    """Steps of which the last is the result. It hashes by identity, so back ends can cache on it cheaply.

    A column's operand is an array of shape (rows, *shape), a cell's a contiguous array of that shape, and a
    constant's a NumPy scalar.
    """

    steps: tuple[Step, ...]


def carrier(dtype: np.dtype) -> np.dtype:
    """The type in which arithmetic on values of `dtype` is done."""
    return np.dtype(np.float32) if dtype in HALVES else dtype
