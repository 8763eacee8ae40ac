"""A search's results on a GPU: making room for them, merging two, and flattening them."""

from typing import TypeAlias

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import new_array
from arrowgpu.backends.cuda.runtime.transfer import upload
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.vectors.arrays import device_of

_THREADS = 256


def unwritten(queries: int, k: int) -> Neighbours:
    return Neighbours(new_array((queries, k), np.float64), new_array((queries, k), np.int64))


class LazyResults:
    """Results allocated at first use. Only a search's last kernel needs them, and the GPU is busy by then."""

    __slots__ = ("_results", "_shape")

    def __init__(self, queries: int, k: int) -> None:
        self._shape = queries, k
        self._results: Neighbours | None = None

    def allocated(self) -> Neighbours:
        if self._results is None:
            self._results = unwritten(*self._shape)
        return self._results

    @property
    def distances(self) -> cupy.ndarray:
        return self.allocated().distances

    @property
    def positions(self) -> cupy.ndarray:
        return self.allocated().positions


Results: TypeAlias = Neighbours | LazyResults


def merge_sorted(earlier: Neighbours, later: Neighbours, offset: int, k: int) -> Neighbours:
    (queries, earlier_width), later_width = earlier.positions.shape, later.positions.shape[1]
    shape = queries, min(k, earlier_width + later_width)
    merged = unwritten(*shape)
    if merged.positions.size:
        kernel(variant("topk/merge_sorted.cu"))(
            blocks_for(queries * (earlier_width + later_width), _THREADS),
            _THREADS,
            **_as_fields("earlier", earlier),
            **_as_fields("later", later),
            **merged._asdict(),
            queries=queries,
            earlier_width=earlier_width,
            later_width=later_width,
            width=shape[1],
            offset=offset,
        )
    return merged


def _as_fields(prefix: str, found: Neighbours) -> dict[str, cupy.ndarray | None]:
    return {
        f"{prefix}_{name}": cupy.ascontiguousarray(column) if column.size else None
        for name, column in found._asdict().items()
    }


def place_hits(source: Neighbours, runs: np.ndarray, out: Matches) -> None:
    count = runs.shape[1]
    kernel(variant("topk/place_hits.cu"))(
        blocks_for(count, 4),
        128,
        from_distances=source.distances,
        from_positions=source.positions,
        runs=upload(runs, device_of(out.positions)),
        count=count,
        **out._asdict(),
    )
