"""Sparse rows against dense centres, every distance in float64."""

import cupy
import numpy as np

from arrowgpu.backends.cuda.kmeans.rows import ClusterRows
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import blocks_for
from arrowgpu.backends.cuda.runtime.memory import scratch, zeroed_scratch


class SparseAssignment(ClusterRows):
    _prepared: tuple[cupy.ndarray, dict[str, cupy.ndarray]] = None, {}

    def assign(self, centres: cupy.ndarray) -> None:
        self.now_about(centres)
        self._measure(centres, slice(0, self.count), None)

    def distances(self, centres: cupy.ndarray, part: slice) -> cupy.ndarray:
        found = zeroed_scratch((part.stop - part.start, len(centres)), np.float64)
        self._measure(centres, part, found)
        return found

    def _measure(self, centres: cupy.ndarray, part: slice, all_distances: cupy.ndarray | None) -> None:
        if centres is not self._prepared[0]:
            self._prepared = None, {}
            squares = scratch((len(centres), 3), np.float64)
            self.kernel("kmeans/assign_sparse.cu", "square_centres")(
                len(centres), 1024, centres=centres, squares=squares, width=self.width
            )
            self._prepared = centres, {"squares": squares, "by_term": cupy.ascontiguousarray(centres.T)}
        self.kernel("kmeans/assign_sparse.cu")(
            blocks_for(part.stop - part.start, 4),
            128,
            distances=self.own_distances,
            all_distances=all_distances,
            first=part.start,
            end=part.stop,
            clusters=len(centres),
            metric=METRIC_CODES[self.metric],
            **self._prepared[1],
            **self.arguments,
        )
