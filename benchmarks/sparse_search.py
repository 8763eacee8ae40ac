"""Sparse search on a GPU, through the public API: TF-IDF of the glosses lines, beside cuSPARSE."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

import arrowgpu as ag
from arrowgpu.vectors.arrays import to_host
from benchmarks import datasets, peers
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

_QUERIES = 1000
_K = 10
_ROUNDING = 1e-12
# (queries, metric)
_JOBS = (_QUERIES, "dot"), (_QUERIES, "cosine"), (_QUERIES, "euclidean"), (1, "dot")


def compare(report: Report, folder: Path) -> None:
    rows, queries = weighted(datasets.lines(folder))
    report.section(f"Sparse search: TF-IDF, {rows.shape[0]:,} x {rows.shape[1]:,}, {rows.nnz:,} entries")
    for count, metric in _JOBS:
        asked = queries[:count]
        frame = pd.DataFrame({"id": np.arange(rows.shape[0]), "terms": ag.sparse(rows)}).gpuvec.to_gpu()
        search = partial(frame.gpuvec.kneighbors, asked, _K, metric=metric, on="terms")
        cold, ms = once_ms(search), median_ms(search, 15)
        distances, positions = map(to_host, search())
        exact = exact_hits(rows, asked, distances, positions, metric), positions.size
        times = {"cuSPARSE SpMM + topk": _cusparse_ms(rows, asked)} if peers.installed("torch") else {}
        report.add(Measurement(f"{count:,} queries, k={_K}, {metric}", ms, times, cold, exact))


def weighted(lines: list[str]) -> tuple[Any, Any]:
    """(rows, queries) of float32. Queries are lines held out at random; lines with no term are dropped."""
    matrix = TfidfVectorizer(dtype=np.float32).fit_transform(lines)
    matrix.sort_indices()
    matrix = matrix[np.diff(matrix.indptr) > 0]
    held_out = np.random.default_rng(0).choice(matrix.shape[0], _QUERIES, replace=False)
    return matrix[np.setdiff1d(np.arange(matrix.shape[0]), held_out)], matrix[held_out]


def exact_hits(rows: Any, queries: Any, distances: np.ndarray, positions: np.ndarray, metric: str) -> int:
    """How many places of the answer are as float64 has them, but for rounding. Weights are positive."""
    rows, queries = rows.astype(np.float64), queries.astype(np.float64)
    by_term, squared = rows.tocsc(), np.asarray(rows.multiply(rows).sum(axis=1)).ravel()

    def right_places(at: int) -> int:
        query, hits, k = queries[at], positions[at], positions.shape[1]
        dots, own = by_term[:, query.indices] @ query.data, query.data @ query.data
        if metric == "euclidean":
            every = squared + own - 2 * dots
            # The rows have length 1, so the expanded form errs by far less than this margin.
            near = np.flatnonzero(every <= np.partition(every, k - 1)[k - 1] + 1e-9)
            differences = rows[near] - query[np.zeros(len(near), int)]
            every[:] = np.inf
            every[near] = np.sqrt(np.asarray(differences.multiply(differences).sum(axis=1)).ravel())
        else:
            every = np.where(
                dots > 0, -dots if metric == "dot" else 1 - dots / np.sqrt(squared * own), np.inf
            )
        expected = np.sort(np.partition(every, k - 1)[:k])
        slack = {"rtol": 0, "atol": _ROUNDING} if metric == "cosine" else {"rtol": _ROUNDING, "atol": 0}
        close = np.isclose(distances[at], expected, **slack) & np.isclose(every[hits], expected, **slack)
        is_first = np.isin(np.arange(k), np.unique(hits, return_index=True)[1])
        return int(np.where(np.isinf(expected), hits == -1, close & is_first & (hits >= 0)).sum())

    with ThreadPoolExecutor() as threads:
        return sum(threads.map(right_places, range(queries.shape[0])))


def _cusparse_ms(rows: Any, queries: Any) -> float:
    """float32 dot products, in the quicker of two layouts. The queries are already dense and on the GPU."""
    import cupy
    import cupyx.cusparse
    import cupyx.scipy.sparse
    import torch

    matrix, asked = cupyx.scipy.sparse.csr_matrix(rows), cupy.asarray(queries.toarray())
    parts = (torch.from_dlpack(part) for part in (matrix.indptr, matrix.indices, matrix.data))
    tensor = torch.sparse_csr_tensor(*parts, size=rows.shape, check_invariants=False)
    by_term = torch.from_dlpack(asked).T.contiguous()

    def a_row_a_query() -> object:
        return torch.from_dlpack(cupyx.cusparse.spmm(matrix, asked.T).T).topk(_K, dim=1)

    def a_column_a_query() -> object:
        return (tensor @ by_term).topk(_K, dim=0)

    return min(median_ms(a_row_a_query), median_ms(a_column_a_query))
