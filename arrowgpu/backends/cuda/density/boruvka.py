"""Each row's nearest rows in other components: one screened search, with its own component masked."""

from dataclasses import dataclass

import numpy as np

from arrowgpu.backends.cuda.knn.screened import ScreenedSearch
from arrowgpu.backends.cuda.knn.search import precisions_for
from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.backends.cuda.runtime.constants import TILE
from arrowgpu.backends.cuda.runtime.launch import kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.runtime.transfer import upload
from arrowgpu.backends.cuda.scan import quantize
from arrowgpu.backends.cuda.topk.eligible import device_rows
from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.vectors.dense import Dense

LINKED_SETS = variant("density/linked_sets.cu")


def knn_boruvka(
    rows: Dense, askers: np.ndarray, components: np.ndarray, question: Question, work_bytes: int
) -> tuple[Neighbours, np.ndarray] | None:
    if not question.metric.is_product or current_card().forced_path() == "direct":
        return None
    job, unproven = _Job(rows, askers, components, question, work_bytes), np.arange(len(askers))
    found = _unwritten(len(askers), question.k)
    for half in precisions_for(rows.width):
        if len(unproven) and (copy := quantize.quantized_copy_of(rows, question.metric, half)) is not None:
            unproven = job.answer(copy, unproven, found)
    return found, unproven


@dataclass(slots=True)
class _Job:
    rows: Dense
    askers: np.ndarray
    components: np.ndarray
    question: Question
    work_bytes: int

    def answer(self, copy: quantize.QuantizedCopy, query_ids: np.ndarray, found: Neighbours) -> np.ndarray:
        """Fill these queries' rows of `found`, and return those that the screen could not prove."""
        rows, device, card, k = self.rows, self.rows.device, current_card(), self.question.k
        allowed = upload(self.components >= 0, device) if self.components.min() < 0 else None
        path = card.path()
        search = ScreenedSearch(card, path, copy, device_rows(rows).matrix, self.question, allowed)
        if not search.feasible:
            return query_ids
        by_slot = scratch(copy.tiles * TILE, np.int32)
        kernel(LINKED_SETS, "order_components")(
            copy.tiles,
            TILE,
            components=upload(self.components, device),
            positions=copy.positions,
            slot_components=by_slot,
        )
        is_first_try = len(query_ids) == len(self.askers)
        hits, unproven = found if is_first_try else _unwritten(len(query_ids), k), []
        step = max(1, self.work_bytes // (search.bytes_per_query + rows.width * rows.dtype.itemsize))
        for start in range(0, len(query_ids), step):
            part = slice(start, start + step)
            askers = self.askers[query_ids[part]]
            masks = {"slot_components": by_slot, "query_components": upload(self.components[askers], device)}
            deferred = search.run_boruvka(
                rows.take(askers).matrix, masks, Neighbours(*(c[part] for c in hits))
            )
            unproven.append(query_ids[part][deferred])
        if not is_first_try:
            which = upload(query_ids, device)
            found.distances[which], found.positions[which] = hits
        return np.concatenate(unproven)


def _unwritten(count: int, k: int) -> Neighbours:
    return Neighbours(scratch((count, k), np.float64), scratch((count, k), np.int64))
