"""Exact MaxSim on ColBERTv2 tokens, beside flash-maxsim."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from benchmarks import datasets, peers
from benchmarks.gpu_search import frame_of, peak_bytes
from benchmarks.report import Measurement, Report
from benchmarks.timing import free_memory, in_runs_ms, in_turns_ms, median_ms, once_ms

_K, _CHECKED = 10, 4
_PAGES, _PAGE_TOKENS = 10_000, 1030
_TOKENS_TOGETHER, _TUNED_ON = 1 << 20, 2000


def compare(report: Report, folder: Path) -> None:
    report.section("MaxSim on ColBERTv2 tokens")
    tokens, lengths, queries = datasets.colbert(folder)
    tokens, queries = cupy.asarray(tokens), cupy.asarray(queries)
    is_real = cupy.asarray(np.arange(lengths.max()) < lengths[:, None])
    cells = cupy.zeros((*is_real.shape, tokens.shape[1]), tokens.dtype)
    cells[is_real] = tokens
    work = f"{len(cells):,} documents, {len(tokens):,} tokens"
    for asked in (queries, queries[0]):
        _add(report, work, cells, asked, lengths)
    index = frame_of(cells).gpuvec.build_index("flat", metric="maxsim")
    for asked in (queries, queries[0]):
        report.add(
            Measurement(
                f"The same by a flat index: {_count(asked)}", median_ms(partial(index.search, asked), 9)
            )
        )
    del index

    # Pages need more tokens than there are, so the last are the first over again.
    pages = tokens[cupy.arange(_PAGES * _PAGE_TOKENS) % len(tokens)].reshape(_PAGES, _PAGE_TOKENS, -1)
    _add(report, f"{_PAGES:,} pages of {_PAGE_TOKENS:,} tokens", pages, queries, None)
    del pages
    _ten_times(report, cells, queries)


def _add(report: Report, work: str, cells: Any, queries: Any, lengths: np.ndarray | None) -> None:
    frame_of(cells[:5000]).gpuvec.kneighbors(queries, metric="maxsim")
    search = partial(frame_of(cells).gpuvec.kneighbors, queries, _K, metric="maxsim")
    cold = once_ms(search)
    layouts = _flash(cells, queries, lengths) if peers.installed("flash_maxsim") else []
    ms, *theirs = in_turns_ms(search, *layouts, repeats=99 if queries.ndim == 2 else 5)
    note = ""
    if queries.ndim == 2 and theirs:
        note = f"{ms:.3f} against {min(theirs):.3f} ms where the libraries take turns call by call"
        ms, *theirs = in_runs_ms(search, *layouts)
    times, exact = {"flash-maxsim": min(theirs)} if theirs else {}, _exact(search(), cells, queries)
    report.add(Measurement(f"{work}: {_count(queries)}", ms, times, cold, exact, note))


def _ten_times(report: Report, cells: Any, queries: Any) -> None:
    """Each further copy of the documents has its values in another order, and so is unlike the first."""
    random, (count, _, width) = np.random.default_rng(0), cells.shape
    free_memory()
    many = cupy.empty((10 * count, *cells.shape[1:]), cells.dtype)
    for copy in range(10):
        order = cupy.asarray(random.permutation(width) if copy else np.arange(width))
        for part, target in zip(
            cupy.split(cells, 10), cupy.split(many[copy * count :][:count], 10), strict=True
        ):
            part.take(order, axis=2, out=target)
    searches = [
        partial(frame_of(rows).gpuvec.kneighbors, queries, _K, metric="maxsim") for rows in (cells, many)
    ]
    tenth, ms = (median_ms(search, 3) for search in searches)
    exact = _exact(searches[1](), many, queries[:1])
    del searches
    free_memory()
    working = peak_bytes(partial(frame_of(many).gpuvec.kneighbors, queries, _K, metric="maxsim"))[1]
    note = f"{ms / tenth:.1f}x the time; working memory {working / 1e9:.2f} GB"
    report.add(Measurement(f"Ten times the documents: {_count(queries)}", ms, exact=exact, note=note))


def _count(queries: Any) -> str:
    return "1 query" if queries.ndim == 2 else f"{len(queries):,} queries"


def _flash(cells: Any, queries: Any, lengths: np.ndarray | None) -> list[Callable[[], object]]:
    """Its scores and torch's top-k, in each layout that it takes."""
    import flash_maxsim
    import torch

    documents, asked = torch.from_dlpack(cells), torch.from_dlpack(queries)
    counts = None if lengths is None else torch.from_numpy(lengths.astype(np.int32)).cuda()
    if queries.ndim == 3:
        batched = partial(flash_maxsim.flash_maxsim_batched, asked, documents, counts)
        for pads in (True, False):
            # It tunes itself at the first call, which on all the documents would take minutes.
            flash_maxsim.flash_maxsim_batched(
                asked, documents[:_TUNED_ON], None if counts is None else counts[:_TUNED_ON], pad_lq=pads
            )
        return [lambda pads=pads: batched(pad_lq=pads).topk(_K) for pads in (True, False)]
    packed = documents[documents.any(dim=2)]
    starts = torch.nn.functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
    return [
        lambda: flash_maxsim.flash_maxsim(asked, documents, counts).topk(_K),
        lambda: flash_maxsim.flash_maxsim_packed(asked, packed, starts, cells.shape[1]).topk(_K),
    ]


def _exact(found: tuple[Any, Any], cells: Any, queries: Any) -> tuple[int, int]:
    """Every hit of the first queries, against float64 over all documents."""
    asked = queries.reshape(-1, *queries.shape[-2:])[:_CHECKED].astype(np.float64)
    parts, step = [], _TOKENS_TOGETHER // cells.shape[1]
    for block in (cells[start : start + step] for start in range(0, len(cells), step)):
        products = block.reshape(-1, block.shape[2]).astype(np.float64) @ asked.reshape(-1, asked.shape[2]).T
        products[~block.any(axis=2).ravel()] = -np.inf
        parts.append(-products.reshape(len(block), -1, *asked.shape[:2]).max(axis=1).sum(axis=2))
    true, (distances, positions) = (
        cupy.concatenate(parts).T.get(),
        (column[: len(asked)].get() for column in found),
    )
    expected = np.sort(true)[:, :_K]
    is_right = np.isclose(np.take_along_axis(true, positions, 1), expected, 1e-12, 0)
    return int((is_right & np.isclose(distances, expected, 1e-12, 0)).sum()), expected.size
