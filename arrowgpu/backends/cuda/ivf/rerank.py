"""True distances for a pipeline's candidates, from originals on the device or on the host."""

import cupy
import numpy as np

from arrowgpu.backends.cuda.ivf.launches import IvfPipeline
from arrowgpu.backends.cuda.runtime.launch import kernel, variant
from arrowgpu.backends.cuda.runtime.status_flag import status_flag
from arrowgpu.backends.cuda.runtime.transfer import download, gathered, upload
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.vectors.arrays import device_of
from arrowgpu.vectors.dense import Dense

_MOST_BYTES_SENT = 128 << 20


class Ranker:
    """The last launch of a pipeline that has run, for originals of one value type."""

    def __init__(self, pipeline: IvfPipeline, value_type: np.dtype, metric: int) -> None:
        plan, self.pipeline, self._any_short = pipeline.plan, pipeline, status_flag()
        ranking = plan_ranking(plan.card, plan.k, pipeline.count)
        self._launch = kernel(variant("ivf/ivf_rerank.cu", value_type), "rank_candidates").bind(
            pipeline.count,
            ranking.threads,
            ranking.shared_bytes,
            rows=None,
            held=None,
            queries=pipeline.exact,
            candidates=pipeline.candidates,
            counts=pipeline.counts,
            spill=ranking.spill(pipeline.count),
            distances=None,
            positions=None,
            any_short=self._any_short.on_device,
            held_count=0,
            resumes=False,
            capacity=plan.capacity,
            width=pipeline.exact.shape[1],
            metric=metric,
            k=plan.k,
            room=ranking.room,
        )

    def run(self, originals: Dense, found: Neighbours, work_bytes: int) -> bool:
        """Fill `found`, wait for the GPU, and say whether every result is full."""
        outputs = {"distances": found.distances, "positions": found.positions}
        if originals.device == "cpu":
            self._from_host(originals, outputs, min(work_bytes, _MOST_BYTES_SENT))
        else:
            self._launch(rows=originals.matrix, held=None, resumes=False, **outputs)
        return not self._any_short.take()

    def _from_host(self, originals: Dense, outputs: dict[str, cupy.ndarray], most_bytes: int) -> None:
        """Only the candidates' rows travel: each once, in the column's order, a piece at a time."""
        wanted, device = self._distinct_candidates(), device_of(self.pipeline.counts)
        if not len(wanted):
            self._launch(rows=None, held=None, resumes=False, **outputs)
        step = max(1, most_bytes // (originals.width * originals.dtype.itemsize + wanted.itemsize))
        for first in range(0, len(wanted), step):
            piece = wanted[first : first + step]
            rows, held = gathered(originals, piece, device), upload(piece, device)
            self._launch(rows=rows, held=held, held_count=len(piece), resumes=first > 0, **outputs)
            del rows, held

    def _distinct_candidates(self) -> np.ndarray:
        counts, capacity = download(self.pipeline.counts), self.pipeline.plan.capacity
        counts[counts > capacity] = 0
        # Where each candidate lies among the results, found without a pass over their unused room.
        shifts = np.arange(len(counts)) * capacity - (np.cumsum(counts) - counts)
        places = np.repeat(shifts, counts) + np.arange(counts.sum())
        wanted = np.sort(download(self.pipeline.candidates).ravel()[places])
        return wanted[np.diff(wanted, prepend=-1) > 0]
