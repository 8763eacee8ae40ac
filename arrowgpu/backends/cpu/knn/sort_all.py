"""Exact search for so large a share of the rows that no screen repays: measure every pair, and sort."""

import numpy as np

from arrowgpu.backends.cpu.knn.pairing import Pairing
from arrowgpu.backends.cpu.threads import for_each, thread_count
from arrowgpu.backends.cpu.topk.distances import as_computed, fill_distances
from arrowgpu.backends.cpu.topk.eligible import usable
from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.progress import tracked
from arrowgpu.vectors.arrays import Array, to_host

# Screening and ranking one hit costs as much as measuring and sorting this many rows.
_ROWS_PER_HIT = 6
_MOST_PAIRS = 1 << 18
_BYTES_PER_PAIR = 64
_TASKS_PER_THREAD = 8


def repays(pairing: Pairing, question: Question, work_bytes: int) -> bool:
    rows = len(pairing.positions)
    is_plain = len(pairing.sizes) == 1 and question.radius == np.inf
    return is_plain and rows <= min(_ROWS_PER_HIT * question.k, _pairs_at_once(work_bytes))


def sort_all(
    found: Neighbours,
    matrix: np.ndarray,
    queries: Array,
    pairing: Pairing,
    question: Question,
    work_bytes: int,
) -> None:
    """Write the hits of the queries of `pairing` into their rows of `found`."""
    positions, metric, k = pairing.positions, question.metric, min(question.k, len(pairing.positions))
    step = max(1, min(_MOST_PAIRS, _pairs_at_once(work_bytes)) // (len(positions) + matrix.shape[1]))

    def answer(task: tuple[np.ndarray, np.ndarray]) -> None:
        query_ids, batch = task[0], as_computed(task[1], metric)
        is_usable = usable(batch, metric)
        if is_usable.any():
            distances = np.empty((is_usable.sum(), len(positions)))
            fill_distances(distances, matrix, positions, batch[is_usable], metric)
            distances, order = _sorted(distances)
            query_ids = query_ids[is_usable]
            found.distances[query_ids, :k], found.positions[query_ids, :k] = (
                distances[:, :k],
                positions[order[:, :k]],
            )

    together = step * _TASKS_PER_THREAD * thread_count()
    for start in tracked(range(0, len(pairing.query_ids), together), "search", "batch"):
        query_ids = pairing.query_ids[start : start + together]
        batch = to_host(queries[query_ids])
        tasks = [(query_ids[at : at + step], batch[at : at + step]) for at in range(0, len(batch), step)]
        for_each(answer, tasks, len(batch) * len(positions) * (matrix.shape[1] + 64))


def _pairs_at_once(work_bytes: int) -> int:
    return work_bytes // (_BYTES_PER_PAIR * thread_count())


def _sorted(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row in rising order and the places that it came from, equal values by their place."""
    # Sorting integers is many times as fast as a stable argsort, so the place replaces a value's last bits.
    count = distances.shape[1]
    bits, last_bits = distances.view(np.int64), (1 << (count - 1).bit_length()) - 1
    order = bits & ~last_bits if bits.min() >= 0 else (bits ^ (bits >> 63 & (1 << 63) - 1)) & ~last_bits
    order |= np.arange(count)
    order.sort(axis=1)
    order &= last_bits
    rising = distances.take(order + count * np.arange(len(order))[:, None])
    # Values that differ only in those bits may be out of order.
    for row in np.flatnonzero((rising[:, 1:] < rising[:, :-1]).any(axis=1)):
        mended = np.argsort(rising[row], kind="stable")
        rising[row], order[row] = rising[row, mended], order[row, mended]
    return rising, order
