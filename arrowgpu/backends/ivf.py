"""What a back end must offer for IVF.

Vectors are compared in a frame: y = gain * (x - origin), after dividing x by its length under cosine. A row
is quantized as its residual r from its list's centre c, r ≈ scale * code. For a query u, nearer rows have
higher scores u·y - |y|²/2, which the codes estimate as

    (u·c - |c|²/2) + scale * (u·code) + bias,    bias = -scale * (c·code) - |r|²/2

Under dot the query keeps its origin and the score is u·y, so the halves and the bias drop out.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import pi, sqrt
from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense

# ivf/ivf_layout.cuh and ivf/ivf_quantize.cu have the same numbers.
GROUP = 32
SLAB_VALUES = 128
LARGEST_FRAMED = 2.0**40

CODE_ERROR = {8: sqrt(1 / 12), 1: sqrt(1 - 2 / pi)}
"""By bits: the usual error of one value of a code."""


def standard_errors(bits: int, share_probed: float) -> float:
    """How far each way a score may lie from its estimate before a row is wrongly passed over.

    With signs, more costs many more candidates, so it is kept in step with the recall that the effort buys.
    """
    return 2.5 if bits == 8 else 1.15 + sqrt(share_probed)


class IvfFrame(NamedTuple):
    metric: Metric
    origin: np.ndarray
    gain: float


@dataclass(frozen=True, eq=False)
class Layout:
    """Which rows are in which list. It lives on the host, and with the rows it is all that codes need."""

    frame: IvfFrame
    bits: int
    centres: np.ndarray
    """float32, in the frame. They have 11 significant bits, so float16 holds them once they are scaled."""
    labels: np.ndarray
    """Each row's list as int32, or -1."""

    @property
    def slabs(self) -> int:
        return -(-self.centres.shape[1] // SLAB_VALUES)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels + 1, minlength=len(self.centres) + 1)[1:]

    @cached_property
    def groups(self) -> np.ndarray:
        """The groups of slots that each list takes."""
        return -(-self.sizes // GROUP)

    @cached_property
    def centre_lengths(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->i", self.centres, self.centres, dtype=np.float64))

    @cached_property
    def centre_biases(self) -> np.ndarray:
        """What a centre's score adds to its product with the query. No query probes an empty list."""
        biases = 0.0 if self.frame.metric is Metric.DOT else -(self.centre_lengths**2) / 2
        return np.where(self.sizes > 0, biases, -np.inf).astype(np.float32)

    def slots(self, starts: np.ndarray) -> np.ndarray:
        """Where each row goes, if each list fills the slots from its start in row order. 0 for no list."""
        keys = (self.labels + 1).astype(np.uint16 if len(self.centres) < 1 << 16 else np.int32)
        order = np.argsort(keys, kind="stable")[len(keys) - self.sizes.sum() :]
        shifts = (starts - (np.cumsum(self.sizes) - self.sizes)).astype(np.int32)
        slots = np.zeros(len(keys), np.int32)
        slots[order] = np.repeat(shifts, self.sizes) + np.arange(len(order), dtype=np.int32)
        return slots


class IvfRequest(NamedTuple):
    k: int
    effort: int
    """The lists that each query probes, of those that hold an allowed row. At most the number of lists."""
    allowed: Array | None
    work_bytes: int
    retries: list[int] | None = None
    """If given, each further pass for crowded queries adds the candidates that it makes room for."""


class QuantizedIvf(Protocol):
    """The codes of a layout's rows, on one device. Any number of threads may search them."""

    nbytes: int

    def search(self, originals: Dense, queries: Array, request: IvfRequest) -> tuple[Neighbours, bool]:
        """The nearest rows of the lists probed, with true distances, and whether every result has k of them.

        Only rows whose estimates are too low by several standard errors are left unmeasured. A query that the
        codes leave with very many rows to measure may get an empty result, since exact search is then sooner.
        `originals` are on this device or the host. `queries` are a contiguous matrix on this device.
        """


class IvfOperations(Protocol):
    def framed(self, matrix: Array, frame: IvfFrame) -> Array:
        """The rows of a contiguous matrix in the frame, as float32. Those that are unusable mean nothing."""

    def quantized(self, layout: Layout, blocks: Iterable[tuple[int, Dense]]) -> QuantizedIvf:
        """`blocks` give every row once, on this device, each block after the position of its first."""
