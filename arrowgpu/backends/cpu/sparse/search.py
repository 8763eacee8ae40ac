"""Exact sparse search on the CPU: SciPy sums the products along posting lists, then each query is ranked."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from arrowgpu.backends.budget import spans_within
from arrowgpu.backends.cpu.sparse.ranking import Query, Ranking
from arrowgpu.backends.cpu.threads import for_each, thread_count
from arrowgpu.backends.cpu.topk.results import no_hits
from arrowgpu.backends.postings import Lengths, Postings, Scope, invert
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric, has_direction
from arrowgpu.vectors import sparse_csr, sparse_scipy
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.sparse_csr import Csr

_MOST_PAIRS = 1 << 22
_BYTES_PER_PAIR = 64


def postings(rows: Csr, valid: np.ndarray | None) -> Postings:
    rows = _terms_of(rows)
    return invert(rows, _lengths(rows), valid)


def sparse_knn(
    postings: Postings, queries: Csr, k: int, metric: Metric, scope: Scope, work_bytes: int
) -> Neighbours:
    queries = _terms_of(Csr(*map(to_host, queries)))
    lengths, count = _lengths(queries), len(queries.offsets) - 1
    usable = ~np.isnan(lengths.inverse if metric is Metric.COSINE else lengths.squared)
    found = no_hits(count, k)
    ranking = Ranking(postings, k, metric, scope)
    known = _by_list(queries, postings.terms)

    def answer(batch: slice) -> None:
        products = _shared_products(sparse_csr.window(known, batch.start, batch.stop), postings)
        for at, (positions, dots) in enumerate(products, batch.start):
            group = None if scope.query_groups is None else scope.query_groups[at]
            if usable[at] and group != -1:
                own = slice(queries.offsets[at], queries.offsets[at + 1])
                query = Query(queries.indices[own], queries.values[own], lengths.squared[at], group)
                distances, hits = ranking.nearest(query, positions, dots)
                found.distances[at, : len(hits)], found.positions[at, : len(hits)] = distances, hits

    starts = postings.lists.offsets
    pairs_before = sparse_csr.offsets_from(starts[known.indices + 1] - starts[known.indices])[known.offsets]
    most_pairs = min(_MOST_PAIRS, work_bytes // (_BYTES_PER_PAIR * thread_count()))
    for_each(answer, spans_within(pairs_before, most_pairs), int(pairs_before[-1]))
    return found


def _terms_of(csr: Csr) -> Csr:
    """In float64, without explicit zeros."""
    values = csr.values.astype(np.float64, copy=False)
    return _kept(csr._replace(values=values), values != 0)


def _by_list(queries: Csr, terms: np.ndarray) -> Csr:
    """The entries whose term some row holds, each indexed by that term's posting list."""
    lists = np.asarray(np.searchsorted(terms, queries.indices))
    held = lists < len(terms)
    held[held] = terms[lists[held]] == queries.indices[held]
    return _kept(queries._replace(indices=lists), held)


def _kept(csr: Csr, keep: np.ndarray) -> Csr:
    if keep.all():
        return csr
    return Csr(sparse_csr.offsets_from(keep)[csr.offsets], csr.indices[keep], csr.values[keep])


def _lengths(csr: Csr) -> Lengths:
    # Summed by SciPy as the products are, so that a row's product with itself has the same bits.
    entries = len(csr.values)
    squared = _matrix(csr._replace(indices=np.arange(entries)), entries) @ csr.values
    broken = np.flatnonzero(~np.isfinite(csr.values))
    squared[np.searchsorted(csr.offsets, broken, "right") - 1] = np.nan
    return Lengths(squared, np.where(has_direction(squared), 1 / np.sqrt(squared), np.nan))


def _shared_products(queries: Csr, postings: Postings) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each query, the rows that share a term with it, in any order, and their dot products."""
    needed, renumbered = np.unique(queries.indices, return_inverse=True)
    queries, lists = queries._replace(indices=renumbered), _whole_rows(postings.lists, needed)
    products = _matrix(queries, len(needed)) @ _matrix(lists, postings.count)
    shared = None
    # SciPy drops a sum that cancels or underflows to zero, though its row shares a term.
    least = queries.values.min(initial=np.inf), lists.values.min(initial=np.inf)
    if not (least[0] > 0 and least[0] * least[1] > 0):
        shared = _pattern(queries, len(needed)) @ _pattern(lists, postings.count)
    for at in range(len(queries.offsets) - 1):
        own = slice(products.indptr[at], products.indptr[at + 1])
        positions, dots = products.indices[own], products.data[own]
        if shared is not None and shared.indptr[at + 1] - shared.indptr[at] > len(positions):
            every = shared.indices[shared.indptr[at] : shared.indptr[at + 1]]
            dropped = np.setdiff1d(every, positions, assume_unique=True)
            positions, dots = np.append(positions, dropped), np.append(dots, np.zeros(len(dropped)))
        yield positions, dots


def _whole_rows(csr: Csr, chosen: np.ndarray) -> Csr:
    """As `sparse_csr.take`, for rows so long that copying each whole is quicker."""
    starts, stops = csr.offsets[chosen], csr.offsets[chosen + 1]
    spans = [slice(0, 0), *map(slice, starts.tolist(), stops.tolist())]
    indices, values = (np.concatenate([array[span] for span in spans]) for array in csr[1:])
    return Csr(sparse_csr.offsets_from(stops - starts), indices, values)


def _pattern(csr: Csr, dim: int) -> Any:
    return _matrix(csr._replace(values=np.ones(len(csr.values), bool)), dim)


def _matrix(csr: Csr, dim: int) -> Any:
    return sparse_scipy.host_matrix(sparse_csr.packed(csr, dim), dim)
