"""Each row's nearest rows in other components: one exact search, with its own component hidden."""

import numpy as np

from arrowgpu.backends.cuda.knn.search import KnnJob
from arrowgpu.backends.cuda.runtime.launch import variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.topk.batch import Batch
from arrowgpu.backends.cuda.topk.eligible import contiguous, device_rows
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Allowance, Eligible, Neighbours, Question
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense

LINKED_SETS = variant("density/linked_sets.cu")


def knn_boruvka(
    rows: Dense,
    askers: Array,
    components: Array,
    question: Question,
    work_bytes: int,
    limits: Array | None = None,
) -> tuple[Neighbours, np.ndarray] | None:
    askers, components = (contiguous(move_array(column, rows.device)) for column in (askers, components))
    matrix, shape = device_rows(rows).matrix, (len(askers), question.k)
    queries = matrix.view(f"u{matrix.itemsize}")[askers].view(matrix.dtype)
    eligible = Eligible(len(rows), None, components >= 0)
    job = KnnJob(rows, question, eligible, Allowance(work_bytes, keep_copies=True), components)
    found = Neighbours(scratch(shape, np.float64), scratch(shape, np.int64))
    unanswered = job.answer(Batch(queries, limits, components[askers]), found)
    return None if len(unanswered) == len(askers) else (found, np.sort(unanswered))
