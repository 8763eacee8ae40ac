"""Quantizing rows for IVF on the CPU."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.ivf import LARGEST_FRAMED, SLAB_VALUES, IvfFrame, Layout
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.dense import Dense

# Small enough that each pass over a piece stays in the processor's cache.
_VALUES_AT_ONCE = 1 << 17
_PIECES_AT_ONCE = 256
_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32) * 2 - 1


def framed(matrix: np.ndarray, frame: IvfFrame) -> np.ndarray:
    out = np.empty(matrix.shape, np.float32)
    step = max(1, _VALUES_AT_ONCE // matrix.shape[1])

    @np.errstate(all="ignore")
    def fill(start: int) -> None:
        wide = matrix[start : start + step].astype(np.float64)
        if frame.metric is Metric.COSINE:
            wide /= np.sqrt(np.einsum("ij,ij->i", wide, wide))[:, None]
        wide -= frame.origin
        wide *= frame.gain
        # Unlike clip, these two leave no NaN.
        out[start : start + step] = np.fmin(
            np.fmax(wide, -LARGEST_FRAMED, out=wide), LARGEST_FRAMED, out=wide
        )

    for_each(fill, range(0, len(matrix), step), 8 * matrix.size)
    return out


class IvfCodes:
    """List l fills the slots from `starts[l]` to `starts[l + 1]`."""

    def __init__(self, layout: Layout, blocks: Iterable[tuple[int, Dense]]) -> None:
        self.layout, self.starts = layout, np.append(0, np.cumsum(layout.sizes))
        count, width = int(self.starts[-1]), layout.centres.shape[1]
        if layout.bits == 8:
            self._codes = np.empty((count, width), np.int8)
        else:
            self._codes = np.empty((count, layout.slabs * SLAB_VALUES // 8), np.uint8)
        self.scales, self.biases = np.empty(count, np.float32), np.empty(count, np.float32)
        self.positions = np.empty(count, np.int32)
        held = self._codes, self.scales, self.biases, self.positions, layout.centres
        self.nbytes = sum(array.nbytes for array in held)
        slots, turned_centres = layout.slots(self.starts[:-1]), self.turned(layout.centres)
        for start, block in blocks:
            self._fill(start, block.matrix, slots, turned_centres)

    def turned(self, vectors: np.ndarray) -> np.ndarray:
        """float32 vectors on the axes of the codes, which for signs are chosen at random."""
        if self.layout.bits == 8:
            return vectors
        flips, across, within = _rotation(self.layout.slabs)
        padded = np.zeros((len(vectors), len(flips)), np.float32)
        np.multiply(vectors, flips[: vectors.shape[1]], out=padded[:, : vectors.shape[1]])
        mixed = across @ padded.reshape(len(vectors), -1, SLAB_VALUES)
        return (mixed.reshape(-1, SLAB_VALUES) @ within).reshape(padded.shape)

    def as_floats(self, slots: slice) -> np.ndarray:
        codes = self._codes[slots]
        if self.layout.bits == 8:
            return codes.astype(np.float32)
        return _SIGNS.take(codes, axis=0).reshape(len(codes), -1)

    def _fill(self, first: int, matrix: np.ndarray, slots: np.ndarray, turned_centres: np.ndarray) -> None:
        layout, step = self.layout, max(1, _VALUES_AT_ONCE // (self.layout.slabs * SLAB_VALUES))

        def quantize(start: int) -> None:
            labels = layout.labels[first + start : first + min(start + step, len(matrix))]
            (listed,) = np.nonzero(labels >= 0)
            if not len(listed):
                return
            labels, positions = labels[listed], first + start + listed
            residuals = self.turned(framed(matrix[start + listed], layout.frame) - layout.centres[labels])
            if layout.bits == 8:
                peaks = np.maximum(np.abs(residuals).max(axis=1, keepdims=True), np.float32(2.0**-60))
                stored = codes = np.rint(residuals * (127 / peaks))
            else:
                stored = np.packbits(residuals > 0, axis=1)
                codes = _SIGNS.take(stored, axis=0).reshape(residuals.shape)
            squared, along_code = np.vecdot(residuals, residuals), np.vecdot(residuals, codes)
            # The code's error is then at right angles to the residual, so estimates lean neither way.
            scales = squared / np.where(along_code > 0, along_code, 1)
            biases = -scales * np.vecdot(turned_centres[labels], codes) - squared / 2
            places = slots[positions]
            self._codes[places], self.scales[places], self.positions[places] = stored, scales, positions
            self.biases[places] = 0 if layout.frame.metric is Metric.DOT else biases

        with Progress("coding", len(matrix)) as task:
            for start in range(0, len(matrix), step * _PIECES_AT_ONCE):
                stop = min(start + step * _PIECES_AT_ONCE, len(matrix))
                for_each(quantize, range(start, stop, step), 16 * (stop - start) * matrix.shape[1])
                task.advance(stop - start)


@lru_cache(maxsize=8)
def _rotation(slabs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sign for each value, a matrix that mixes the slabs, and one that mixes the values of each slab."""
    random = np.random.default_rng(0)
    across, within = (np.linalg.qr(random.standard_normal((size, size)))[0] for size in (slabs, SLAB_VALUES))
    flips = random.choice([-1, 1], slabs * SLAB_VALUES)
    return flips.astype(np.float32), across.astype(np.float32), within.astype(np.float32)
