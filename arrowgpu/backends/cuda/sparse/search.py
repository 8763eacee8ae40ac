"""Exact sparse search on a GPU: the launches around sparse/scan_postings.cu."""

from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.budget import spans_within
from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import Kernel, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.topk.ranking import RankingPlan
from arrowgpu.backends.cuda.topk.results import unwritten
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.postings import Lengths, Postings, Scope, invert
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.row_moves import copy_rows
from arrowgpu.vectors.sparse_csr import Csr

# sparse/postings.cuh and sparse/scan_postings.cu
POSTING_TILE = 4096
_THREADS = 256
# Queries differ widely in cost, so there should be several times more blocks than run at once.
_BLOCKS_PER_MULTIPROCESSOR = 16
_HIT_BYTES = 16
# A query entry's transfer, term, weight and list.
_ENTRY_BYTES = 44
_QUERY_BYTES = 32


def postings(rows: Csr, valid: np.ndarray | None) -> Postings:
    rows = Csr(*map(_contiguous, rows))
    return invert(rows, _lengths(rows.offsets, rows.values), valid)


def sparse_knn(
    postings: Postings, queries: Csr, k: int, metric: Metric, scope: Scope, work_bytes: int
) -> Neighbours:
    offsets = move_array(queries.offsets, "cpu").astype(np.int64)
    count = len(offsets) - 1
    found = unwritten(count, k)
    scan = _Scan(postings, k, metric, scope, count, work_bytes)
    bytes_before = offsets * scan.bytes_per_entry + np.arange(count + 1) * scan.bytes_per_query
    if bytes_before[-1] <= work_bytes:
        scan.run(queries._replace(offsets=offsets), scope.query_groups, found)
        return found
    for batch in spans_within(bytes_before, work_bytes):
        edges = offsets[batch.start : batch.stop + 1]
        entries = slice(int(edges[0]), int(edges[-1]))
        scan.run(
            Csr(edges - edges[0], queries.indices[entries], queries.values[entries]),
            None if scope.query_groups is None else scope.query_groups[batch],
            Neighbours(found.distances[batch], found.positions[batch]),
        )
    return found


class _Scan:
    """The plan for one call's queries. With few of them the column is split, to fill the card."""

    def __init__(
        self, postings: Postings, k: int, metric: Metric, scope: Scope, queries: int, work_bytes: int
    ) -> None:
        self._postings, self._k, self._metric, self._scope = postings, k, metric, scope
        self._work_bytes, self._device = work_bytes, device_of(postings.lengths.squared)
        self._tiles = blocks_for(postings.count, POSTING_TILE)
        self._ranking = RankingPlan(_THREADS, 1 << (k + max(k // 2, _THREADS) - 1).bit_length())
        part_bytes = k * _HIT_BYTES + self._ranking.spill_bytes
        wanted = blocks_for(_BLOCKS_PER_MULTIPROCESSOR * current_card().multiprocessors, queries)
        # One block merges all the parts' hits, so they must be far fewer than the rows.
        self._parts = max(
            1, min(wanted, self._tiles, postings.count // (16 * k), work_bytes // (2 * part_bytes))
        )
        self.bytes_per_query = _QUERY_BYTES + self._parts * part_bytes
        self.bytes_per_entry = _ENTRY_BYTES + 4 * (self._tiles + 1)

    def run(self, queries: Csr, groups: Array | None, found: Neighbours) -> None:
        """Fill `found`. The offsets of `queries` are int64."""
        postings, scope, ranking, k, parts = self._postings, self._scope, self._ranking, self._k, self._parts
        offsets, indices, values = (_contiguous(move_array(array, self._device)) for array in queries)
        count, rows = len(offsets) - 1, postings.rows
        # The merge has fewer blocks than the scan and follows it, so the two share this.
        spill = ranking.spill(count * parts)
        listed = found
        if parts > 1:
            listed = Neighbours(scratch(count * parts * k, np.float64), scratch(count * parts * k, np.int64))
        kernel(variant("sparse/scan_postings.cu", rows.values.dtype, INDEX=rows.indices.dtype))(
            count * parts,
            _THREADS,
            ranking.shared_bytes,
            row_offsets=rows.offsets,
            row_terms=_or_null(rows.indices),
            row_weights=_or_null(rows.values),
            row_squared=postings.lengths.squared,
            row_inverse=postings.lengths.inverse,
            list_positions=_or_null(postings.lists.indices),
            list_weights=_or_null(postings.lists.values),
            allowed=None if scope.allowed is None else _contiguous(scope.allowed),
            row_groups=scope.row_groups,
            query_groups=groups,
            query_offsets=offsets,
            query_squared=_lengths(offsets, values).squared,
            spill=spill,
            distances=listed.distances,
            positions=listed.positions,
            radius=scope.radius,
            longest_row=postings.longest_row,
            row_count=postings.count,
            tiles=self._tiles,
            parts=parts,
            metric=METRIC_CODES[self._metric],
            k=k,
            room=ranking.room,
            **self._looked_up(indices, values),
        )
        if parts > 1:
            kernel(variant("sparse/merge_parts.cu"))(
                count,
                _THREADS,
                ranking.shared_bytes,
                part_distances=listed.distances,
                part_positions=listed.positions,
                spill=spill,
                distances=found.distances,
                positions=found.positions,
                listed=parts * k,
                k=k,
                room=ranking.room,
            )

    def _looked_up(self, indices: cupy.ndarray, values: cupy.ndarray) -> dict[str, Any]:
        """The scan's arguments that have an item for each entry of the queries."""
        postings, count, edges = self._postings, len(values), self._tiles + 1
        if not count:
            return dict.fromkeys(["query_terms", "query_weights", "list_starts", "list_sizes", "splits"])
        terms = {"query_terms": scratch(count, np.int64), "query_weights": scratch(count, np.float64)}
        lists = {"list_starts": scratch(count, np.int64), "list_sizes": scratch(count, np.int32)}
        _step("look_up_terms", values, indices)(
            blocks_for(count, _THREADS),
            _THREADS,
            indices=indices,
            values=values,
            terms=_or_null(postings.terms),
            list_offsets=postings.lists.offsets,
            term_count=len(postings.terms),
            count=count,
            **terms,
            **lists,
        )
        splits = None
        # Only a batch of one very long query can be over the budget.
        if count * self.bytes_per_entry <= self._work_bytes:
            splits = scratch(count * edges, np.int32)
            _step("split_lists", values, indices)(
                blocks_for(count * edges, _THREADS),
                _THREADS,
                list_positions=_or_null(postings.lists.indices),
                splits=splits,
                count=count,
                edges=edges,
                **lists,
            )
        return {**terms, **lists, "splits": splits}


def _lengths(offsets: cupy.ndarray, values: cupy.ndarray) -> Lengths:
    count = len(offsets) - 1
    lengths = Lengths(scratch(count, np.float64), scratch(count, np.float64))
    _step("measure_sparse", values, offsets)(
        blocks_for(count, _THREADS),
        _THREADS,
        offsets=offsets,
        values=_or_null(values),
        squared_lengths=lengths.squared,
        inverse_lengths=lengths.inverse,
        count=count,
    )
    return lengths


def _step(name: str, values: cupy.ndarray, indices: cupy.ndarray) -> Kernel:
    return kernel(variant("sparse/sparse_entries.cu", values.dtype, INDEX=indices.dtype), name)


def _contiguous(array: cupy.ndarray) -> cupy.ndarray:
    return array if array.flags.c_contiguous else copy_rows(array)


def _or_null(array: cupy.ndarray) -> cupy.ndarray | None:
    """An empty array has no memory, and so no device for the launcher to check."""
    return array if array.size else None
