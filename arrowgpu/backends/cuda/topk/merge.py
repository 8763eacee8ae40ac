"""Merging two sorted lines of hits for each query, in one launch."""

import cupy

from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.topk.results import unwritten
from arrowgpu.backends.protocol import Neighbours

_THREADS = 256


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
