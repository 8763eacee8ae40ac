"""Exact search on a GPU, through the public API, on a frame of an integer id and a device column."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import pandas as pd

from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.vectors.dense import Dense
from benchmarks import datasets, peers
from benchmarks.check import exact_hits
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

METRICS = "euclidean", "sqeuclidean", "cosine", "dot"
# For one multiprocessor, by compute capability.
_INT8_OPERATIONS_A_CYCLE = {75: 2048, 80: 4096, 86: 2048, 89: 2048, 90: 8192}


def frame_of(rows: cupy.ndarray) -> pd.DataFrame:
    """As `ag.tensor(rows)` makes it, less the copy, for which the largest column leaves no room."""
    return pd.DataFrame({"id": np.arange(len(rows)), "embedding": TensorArray(Dense(rows))}, copy=False)


def peer_times(names: Sequence[str], rows: Any, queries: Any, k: int) -> dict[str, float]:
    repeats = _repeats(len(queries) * len(rows))
    times = {}
    if "cuVS" in names and peers.installed("cuvs"):
        settings = peers.cuvs_searches(rows, queries, k)
        times["cuVS"] = median_ms(min(settings, key=lambda call: median_ms(call, repeats // 3)), repeats)
    if "torch" in names and peers.installed("torch"):
        times["torch"] = median_ms(peers.torch_search(rows, queries, k), repeats)
    if "flashlib" in names and peers.installed("flashlib"):
        times["flashlib"] = median_ms(peers.flashlib_search(rows, queries, k), repeats)
    return times


def measure(
    work: str,
    rows: cupy.ndarray,
    queries: cupy.ndarray,
    *,
    against: Sequence[str] | dict[str, float] = (),
    k: int = 10,
    metric: str = "euclidean",
    allowed: Any = None,
    checked: int | None = None,
) -> Measurement:
    """`kneighbors` on a new frame. The first `checked` queries, or all, are checked against float64."""
    frame = frame_of(rows)

    def search() -> tuple[Any, Any]:
        return frame.gpuvec.kneighbors(queries, k, metric=metric, where=allowed)

    cold = once_ms(search)
    ms = median_ms(search, 99 if once_ms(search) < 1 else 7)
    distances, positions = (column[:checked] for column in search())
    exact = exact_hits(rows, queries[:checked], (distances, positions), metric, allowed), positions.size
    times = against if isinstance(against, dict) else peer_times(against, rows, queries, k)
    return Measurement(work, ms, times, cold, exact)


def headline(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    int8_rate, byte_rate = card_limits()
    print(f"\nThis card: int8 peak {int8_rate / 1e9:,.0f} TOP/s, copies at {byte_rate / 1e9:.2f} TB/s.")
    report.section("glosses-1m")

    def add(measured: Measurement, count: int) -> None:
        # The floor: one int8 product at the peak rate, or one read of the rows as int8.
        floor = max(2 * count * rows.size / int8_rate, rows.size / byte_rate)
        measured.note = f"{floor / measured.ms:.0%} of the card's limit"
        report.add(measured)

    times = peer_times(["cuVS", "torch", "flashlib"], rows, queries, 10)
    for metric in METRICS:
        add(measure(f"10,000 queries, {metric}", rows, queries, against=times, metric=metric), len(queries))
    add(measure("10,000 queries, k=100", rows, queries, against=["cuVS", "torch"], k=100), len(queries))
    for count, work in ((100, "100 queries"), (1, "1 query")):
        add(measure(work, rows, queries[:count], against=["cuVS", "torch"]), count)

    frame, one = frame_of(rows), queries[0]
    report.add(
        Measurement("10,000 queries, rows returned", median_ms(lambda: frame.gpuvec.search(queries), 7))
    )
    report.add(Measurement("1 query, rows returned", median_ms(lambda: frame.gpuvec.search(one), 99)))
    ms = median_ms(frame.gpuvec.kneighbors, 3)
    add(Measurement("Every row's 10 nearest", ms, exact=_check_self_search(frame, rows)), len(rows))
    for path in current_card().paths[1:-1]:
        with forced(path):
            report.add(measure(f"10,000 queries, {path} path", rows, queries, against=times))


def shapes(report: Report, rows: cupy.ndarray, queries: cupy.ndarray, folder: Path) -> None:
    report.section("Other shapes: 10,000 queries")
    images = map(cupy.asarray, datasets.fashion_mnist(folder))
    report.add(measure("Fashion-MNIST, 60,000 x 784", *images, against=["cuVS"]))
    for width in (100, 128, 768, 1536):
        resized = _at_width(rows, width), _at_width(queries, width)
        report.add(measure(f"glosses at width {width:,}", *resized, against=["cuVS"], checked=1000))
    for width in (100, 128, 384, 768, 1536):
        noise = _noise(len(rows), width, 0), _noise(len(queries), width, 1)
        report.add(measure(f"Noise at width {width:,}", *noise, against=["cuVS"], checked=1000))


def awkward(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    report.section("Awkward jobs: 1,000 queries")
    queries = queries[:1000]
    report.add(measure("Noise at width 3", _noise(len(rows), 3, 0), _noise(1000, 3, 1), against=["torch"]))
    report.add(measure("10,000 rows", rows[:10_000], queries, against=["torch"]))
    report.add(measure("k=1,000", rows, queries, against=["torch"], k=1000))
    for share, metric in product((0.001, 0.1, 0.9), ("dot", "euclidean")):
        allowed = cupy.asarray(np.random.default_rng(0).random(len(rows)) < share)
        times = {}
        if peers.installed("torch"):
            same_job = peers.torch_search(rows, queries, 10, allowed, metric == "euclidean")
            times["torch"] = median_ms(same_job, _repeats(share * len(rows) * len(queries)))
        work = f"A filter passing {share:.1%}, {metric} on both sides"
        report.add(measure(work, rows, queries, against=times, metric=metric, allowed=allowed))
    equal = cupy.repeat(rows[:1], len(rows), axis=0)
    report.add(measure("All rows equal", equal, queries, against=["torch"], checked=4))
    sides = (cupy.arange(len(rows), dtype=np.float32) % 2 * 2e3 - 1e3)[:, None]
    apart = _noise(len(rows), 384, 0) + sides, _noise(1000, 384, 1) + sides[:1000]
    report.add(measure("Two far-apart groups", *apart, against=["torch"], checked=100))


def scale(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    report.section("Ten times the rows: 10,000 queries")
    for width in (384, 768):
        _free_cached_memory()
        if 10 * len(rows) * width * 7 > cupy.cuda.Device().mem_info[0]:
            print(f"| 10M blended rows of {width} | | | | | too large for this card |")
            continue
        large = _blended(_at_width(rows, width), 10 * len(rows))
        asked = _at_width(queries, width)
        tenth = measure(f"1M blended rows of {width}", large[: len(rows)], asked, checked=500)
        whole = measure(f"10M blended rows of {width}", large, asked, checked=500)
        whole.note = f"{whole.ms / tenth.ms:.1f}x the time"
        report.add(tenth)
        report.add(whole)
        del large
    _free_cached_memory()


def peak_bytes(search: Callable[[], tuple[Any, Any]]) -> tuple[int, int]:
    """What a first search keeps on the device, and the most that it uses beside that and its result."""
    pool, peak = cupy.cuda.MemoryPool(), 0

    def allocate(size: int) -> Any:
        nonlocal peak
        memory = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(allocate):
        result = sum(column.nbytes for column in search())
    return pool.used_bytes(), peak - pool.used_bytes() - result


def working_memory(rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    for asked in (queries, None):
        copies, working = peak_bytes(partial(frame_of(rows).gpuvec.kneighbors, asked))
        print(
            f"\n{len(rows if asked is None else asked):,} queries: quantized copies {copies / 1e9:.2f} GB, "
            f"working memory at most {working / 1e9:.2f} GB."
        )


def _check_self_search(frame: pd.DataFrame, rows: cupy.ndarray) -> tuple[int, int]:
    """Checks the last 1,000 rows' results, with each row put back among its own neighbours."""
    distances, positions = (column[-1000:].get() for column in frame.gpuvec.kneighbors())
    distances = np.column_stack([np.zeros(1000), distances])
    positions = np.column_stack([np.arange(len(rows) - 1000, len(rows)), positions])
    order = np.lexsort((positions, distances))
    found = [cupy.asarray(np.take_along_axis(column, order, 1)) for column in (distances, positions)]
    return exact_hits(rows, rows[-1000:], (found[0], found[1]), "euclidean"), positions.size


def card_limits() -> tuple[float, float]:
    """int8 operations a millisecond at the card's top clock, and bytes a millisecond in a measured copy."""
    source = cupy.random.default_rng(0).integers(0, 256, 1 << 30, np.uint8)
    target = cupy.empty_like(source)
    card, kilohertz = current_card(), cupy.cuda.Device().attributes["ClockRate"]
    int8_rate = _INT8_OPERATIONS_A_CYCLE.get(card.capability, np.nan) * card.multiprocessors * kilohertz
    return int8_rate, 2 * source.nbytes / median_ms(lambda: cupy.copyto(target, source))


def _free_cached_memory() -> None:
    cupy.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def _repeats(pairs: float) -> int:
    return 3 if pairs > 5e9 else 7 if pairs > 2e8 else 99


def _noise(count: int, width: int, seed: int) -> cupy.ndarray:
    return cupy.random.default_rng(seed).standard_normal((count, width), np.float32)


def _at_width(vectors: cupy.ndarray, width: int) -> cupy.ndarray:
    """Unit rows from a fixed random projection, which keeps the neighbourhoods of real text."""
    if width == vectors.shape[1]:
        return vectors
    projected = vectors @ _noise(vectors.shape[1], width, 2)
    projected /= cupy.linalg.norm(projected, axis=1, keepdims=True)
    return projected


def _blended(rows: cupy.ndarray, count: int) -> cupy.ndarray:
    blended = cupy.empty((count, rows.shape[1]), np.float32)
    for start, block in blended_blocks(rows, count):
        blended[start : start + len(block)] = block
    return blended


def blended_blocks(rows: cupy.ndarray, count: int) -> Iterator[tuple[int, cupy.ndarray]]:
    """Rows that are each a normalised a + b / 2 of two random ones; each block after its start."""
    pairs = cupy.asarray(np.random.default_rng(0).integers(0, len(rows), (2, count)))
    for start in range(0, count, 500_000):
        first, second = pairs[:, start : start + 500_000]
        part = rows[first] + rows[second] / 2
        yield start, part / cupy.linalg.norm(part, axis=1, keepdims=True)


@contextmanager
def forced(path: str) -> Iterator[None]:
    os.environ["ARROWGPU_CUDA_PATH"] = path
    try:
        yield
    finally:
        del os.environ["ARROWGPU_CUDA_PATH"]
