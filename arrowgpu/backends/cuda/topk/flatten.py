"""From lines of hits to a flat list."""

import numpy as np

from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.transfer import upload
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.vectors.arrays import device_of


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
