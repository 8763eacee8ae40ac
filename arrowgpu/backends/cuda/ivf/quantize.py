"""Quantizing rows and centres on a GPU, as ivf/ivf_layout.cuh lays them out."""

from collections.abc import Iterable

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES, SEGMENT_BYTES, SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.transfer import upload
from arrowgpu.backends.cuda.topk.eligible import contiguous
from arrowgpu.backends.ivf import GROUP, SLAB_VALUES, IvfFrame, Layout
from arrowgpu.vectors.arrays import device_of
from arrowgpu.vectors.dense import Dense

_FLOAT32 = np.dtype(np.float32)


def quantizer(value_type: np.dtype, bits: int) -> Variant:
    return variant("ivf/ivf_quantize.cu", value_type, HALF=1, BITS=bits)


def framed(matrix: cupy.ndarray, frame: IvfFrame) -> cupy.ndarray:
    out = scratch(matrix.shape, np.float32)
    kernel(quantizer(matrix.dtype, 8), "frame_rows")(
        blocks_for(len(matrix), 8),
        256,
        rows=matrix,
        origin=upload(frame.origin, device_of(matrix)),
        framed=out,
        gain=frame.gain,
        count=len(matrix),
        width=matrix.shape[1],
        metric=METRIC_CODES[frame.metric],
    )
    return out


class IvfCodes:
    """Everything that inverted lists keep on the current device."""

    def __init__(self, layout: Layout, blocks: Iterable[tuple[int, Dense]]) -> None:
        self.layout, self.device = layout, f"cuda:{cupy.cuda.runtime.getDevice()}"
        self.lists, self.width = layout.centres.shape
        self.metric = METRIC_CODES[layout.frame.metric]
        self.origin = upload(layout.frame.origin, self.device)
        centres = upload(layout.centres, self.device)
        self._quantize_centres(centres)

        group_starts = np.append(0, np.cumsum(layout.groups))
        slot_count = int(group_starts[-1]) * GROUP
        self.group_starts = upload(group_starts.astype(np.int32), self.device)
        self.codes = zeroed_scratch((slot_count, layout.slabs * SLAB_VALUES * layout.bits // 8), np.uint8)
        self.scales = zeroed_scratch(slot_count, np.float32)
        self.positions = zeroed_scratch(slot_count, np.int32)
        self.biases = scratch(slot_count, np.float32)
        self.biases.fill(-np.inf)
        slots = layout.slots(group_starts[:-1] * GROUP)
        for start, block in blocks:
            part = slice(start, start + len(block))
            kernel(quantizer(block.dtype, layout.bits), "quantize_ivf_rows")(
                blocks_for(len(block), 8),
                256,
                rows=contiguous(block.matrix),
                labels=upload(layout.labels[part], self.device),
                slots=upload(slots[part], self.device),
                origin=self.origin,
                centres=centres,
                codes=self.codes,
                scales=self.scales,
                biases=self.biases,
                positions=self.positions,
                gain=layout.frame.gain,
                first_position=start,
                count=len(block),
                width=self.width,
                slabs=layout.slabs,
                metric=self.metric,
            )
            del block
        self.nbytes = sum(held.nbytes for held in vars(self).values() if isinstance(held, cupy.ndarray))

    def _quantize_centres(self, centres: cupy.ndarray) -> None:
        self.centre_tiles, self.half_slabs = (
            blocks_for(self.lists, TILE),
            blocks_for(2 * self.width, SEGMENT_BYTES),
        )
        padded_count = self.centre_tiles * TILE
        self.centre_codes = scratch(self.centre_tiles * self.half_slabs * SLAB_BYTES, np.uint8)
        self.centre_steps = scratch(padded_count, np.float32)
        self.centre_biases = upload(
            np.pad(self.layout.centre_biases, (0, padded_count - self.lists)), self.device
        )
        self.centre_lengths = upload(self.layout.centre_lengths.astype(np.float32), self.device)
        # The scan is handed bounds and live rows for each tile, which the centres' epilogue has no use for.
        self.unused = zeroed_scratch((self.centre_tiles, 4), np.float32)
        kernel(quantizer(_FLOAT32, self.layout.bits), "quantize_ivf_centres")(
            padded_count // 4,
            128,
            centres=centres,
            codes=self.centre_codes,
            steps=self.centre_steps,
            count=self.lists,
            width=self.width,
            half_slabs=self.half_slabs,
        )
