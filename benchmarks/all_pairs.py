"""De-duplication of up to 50M rows, and search of host columns through a quantized copy on the GPU."""

from collections.abc import Iterator
from math import sqrt

import cupy
import numpy as np

import arrowgpu as ag
from arrowgpu.backends.cuda.runtime import memory, staging
from arrowgpu.vectors import cache
from arrowgpu.vectors.host_memory import physical_memory
from benchmarks.check import direct_distances, exact_hits, pairs_within
from benchmarks.gpu_search import blended_blocks, frame_of
from benchmarks.report import Measurement, Report
from benchmarks.streaming import with_peak
from benchmarks.timing import median_ms, once_ms

_RADIUS, _TWIN_SHARE = 0.05, 0.05
_CHECKED_ROWS, _CHECKED_QUERIES, _ROWS_AT_ONCE = 500, 200, 2_000_000


def duplicates(report: Report, rows: cupy.ndarray, millions: tuple[int, ...] = (10, 50)) -> None:
    report.section(f"`drop_duplicates` at cosine {_RADIUS}, each on a new column")
    _duplicates(report, "glosses-1m", rows, np.empty((2, 0), np.int64))
    for count in millions:
        dtype = np.dtype(np.float32 if count <= 10 else np.float16)
        _free_memory()
        if 2.05 * count * 1e6 * rows.shape[1] * dtype.itemsize > memory.free_bytes():
            print(f"| {count}M blended rows | | | | | too large for this card |")
            continue
        _duplicates(report, f"{count}M blended rows of {dtype}", *_with_twins(rows, count * 10**6, dtype))


def _free_memory() -> None:
    cache.evict("cuda:0")
    cupy.get_default_memory_pool().free_all_blocks()


def _with_twins(rows: cupy.ndarray, count: int, dtype: np.dtype) -> tuple[cupy.ndarray, np.ndarray]:
    """Twins lie at cosine distances spread evenly up to a little past the radius."""
    column = cupy.empty((count, rows.shape[1]), dtype)
    for start, block in blended_blocks(rows, count):
        column[start : start + len(block)] = block
    planted = np.sort(
        np.random.default_rng(1).choice(count, (2, int(count * _TWIN_SHARE)), False, shuffle=True), 0
    )
    random = cupy.random.default_rng(1)
    for part in np.array_split(planted, planted.shape[1] // 250_000 + 1, axis=1):
        sources, twins = cupy.asarray(part)
        lengths = cupy.sqrt(2.3 * _RADIUS * random.random((len(twins), 1), np.float32) / rows.shape[1])
        column[twins] = column[sources] + lengths * random.standard_normal(
            (len(twins), rows.shape[1]), np.float32
        )
    return column, planted


def _duplicates(report: Report, name: str, rows: cupy.ndarray, planted: np.ndarray) -> None:
    is_dropped = np.ones(len(rows), bool)

    def drop() -> None:
        is_dropped[frame_of(rows).gpuvec.drop_duplicates(_RADIUS, metric="cosine").id] = False

    ms = median_ms(drop, 3) if len(rows) < 5e6 else once_ms(drop)
    _free_memory()
    flagged = np.zeros(len(rows), bool)
    if len(rows) < 5e6:
        _within_clusters(rows, flagged)
    peers = {"within clusters": once_ms(lambda: _within_clusters(rows, flagged))}
    missed = (is_dropped & ~flagged).sum() / is_dropped.sum()
    note = f"{is_dropped.sum():,} rows dropped, of which the peer misses {missed:.1%}"
    report.add(Measurement(name, ms, peers, None, _checked(rows, is_dropped, planted), note))


def _within_clusters(rows: cupy.ndarray, flagged: np.ndarray) -> None:
    """The usual method, on our k-means: flags each row that follows a near one in its own cluster."""
    clusters = int(sqrt(len(rows)))
    means = ag.KMeans(clusters, init="random", n_init=1, max_iter=10, random_state=0)
    means.fit(rows[:: max(1, len(rows) // (256 * clusters))].copy())
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    labels = cupy.concatenate([cupy.asarray(means.predict(rows[at : at + _ROWS_AT_ONCE])) for at in starts])
    order, found = labels.argsort(), cupy.zeros(len(rows), bool)
    edges = cupy.searchsorted(labels[order], cupy.arange(clusters + 1)).get()
    for members in cupy.split(order, edges[1:-1].tolist()):
        own = rows[members].astype(np.float32)
        own = (own / cupy.linalg.norm(own, axis=1, keepdims=True)).astype(np.float16)
        if len(own) > 1:
            found[members] = (own @ own.T >= 1 - _RADIUS).argmax(axis=1) < cupy.arange(len(own))
    flagged[:] = found.get()


def _checked(rows: cupy.ndarray, is_dropped: np.ndarray, planted: np.ndarray) -> tuple[int, int]:
    """Greedy in row order is the one choice in which exactly the dropped rows follow a near, kept one.

    A planted twin that follows its near, kept source shows that by itself. Some other dropped twins,
    and some random rows, are compared with every row.
    """
    sources, twins = planted
    is_near = direct_distances(rows, cupy.asarray(sources), rows, cupy.asarray(twins), "cosine") <= _RADIUS
    is_settled, random = is_near & ~is_dropped[sources], np.random.default_rng(0)
    doubtful = twins[~is_settled & is_dropped[twins]][:_CHECKED_ROWS]
    asked = np.concatenate([doubtful, random.choice(len(rows), _CHECKED_ROWS)])
    radii = cupy.full(len(asked), _RADIUS)
    asked_by, near, distances = pairs_within(rows, rows[cupy.asarray(asked)], radii, "cosine", None)
    follows = np.zeros(len(asked), bool)
    follows[asked_by[(distances <= _RADIUS) & (near < asked[asked_by]) & ~is_dropped[near]]] = True
    right = is_dropped[twins[is_settled]].sum() + (follows == is_dropped[asked]).sum()
    return int(right), int(is_settled.sum()) + len(asked)


def resident(report: Report, rows: cupy.ndarray, queries: cupy.ndarray, millions: int = 100) -> None:
    report.section("Host columns whose quantized copy stays on the GPU")
    blocks = [(0, rows)]
    _search(report, "glosses-1m, `memory_limit` 1 GiB", rows.get(), iter(blocks), queries, 1 << 30)
    count, limit = millions * 10**6, millions * 5 * 10**8
    _free_memory()
    if limit > memory.free_bytes() or 2.2 * count * rows.shape[1] > physical_memory():
        print(f"| {millions}M rows of float16 | | | | | too large for this machine |")
        return
    on_host = np.empty((count, rows.shape[1]), np.float16)
    for start, block in _as_float16(rows, count):
        cupy.cuda.get_current_stream().synchronize()
        staging.start_download(block, on_host[start : start + len(block)]).wait()
    name = f"{millions}M blended rows of float16, `memory_limit` {limit / 1e9:.0f} GB"
    _search(report, name, on_host, _as_float16(rows, count), queries, limit)


def _as_float16(rows: cupy.ndarray, count: int) -> Iterator[tuple[int, cupy.ndarray]]:
    return ((start, block.astype(np.float16)) for start, block in blended_blocks(rows, count))


def _search(
    report: Report,
    name: str,
    on_host: np.ndarray,
    blocks: Iterator[tuple[int, cupy.ndarray]],
    queries: cupy.ndarray,
    limit: int,
) -> None:
    """`blocks` are the same rows on the GPU, for the check."""
    verbs, asked, times = frame_of(on_host).gpuvec, queries.get(), {}
    with ag.option_context(memory_limit=limit):
        cold_ms = once_ms(lambda: verbs.kneighbors(asked[:1]))
        for count in (1, len(asked)):
            times[count] = median_ms(lambda count=count: verbs.kneighbors(asked[:count]), 3)
        found, peak = with_peak(lambda: verbs.kneighbors(asked), limit)
    checked, (distances, positions) = queries[:_CHECKED_QUERIES], (part[:_CHECKED_QUERIES] for part in found)
    radii = cupy.asarray(distances[:, -1])
    near = [start + pairs_within(block, checked, radii, "euclidean", None)[1] for start, block in blocks]
    near = np.unique(np.concatenate([positions.ravel(), *near]))
    hits = cupy.asarray(distances), cupy.asarray(np.searchsorted(near, positions))
    exact = exact_hits(cupy.asarray(on_host[near]), checked, hits, "euclidean"), positions.size
    report.add(Measurement(f"{name}: 1 query", times[1], {}, cold_ms))
    report.add(
        Measurement(f"{len(asked):,} queries", times[len(asked)], {}, None, exact, f"beside the copy, {peak}")
    )
