"""A host column under a `memory_limit` of a quarter of its size, and plain copies to and from the GPU."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import pandas as pd
import pyarrow as pa

import arrowgpu as ag
from benchmarks.check import exact_hits
from benchmarks.conversion import SETTLING_SECONDS
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

_BATCH_ROWS = 65_536
_CHECKED_QUERIES = 100


def compare(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    report.section("Streaming glosses-1m from the host, with memory_limit a quarter of the column")
    frame = pd.DataFrame({"id": np.arange(len(rows)), "vector": ag.tensor(rows)}, copy=False).gpuvec.to_cpu()
    time.sleep(SETTLING_SECONDS)
    for count in (1, 100, len(queries)):
        _search(report, f"{count:,} queries" if count > 1 else "1 query", frame, rows, queries[:count])
    _copies(report, frame, rows)
    _elementwise(report, frame, rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "glosses.arrow"
        table = ag.to_arrow(frame)
        # Not `ag.write`, which would wait for the disk.
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, _BATCH_ROWS)
        _search(report, "100 queries, a mapped file", ag.read(path, memory_map=True), rows, queries[:100])


def _copies(report: Report, frame: pd.DataFrame, rows: cupy.ndarray) -> None:
    on_host, on_gpu = frame.vector.gpuvec.to_numpy(), frame.gpuvec.to_gpu()
    if not (on_gpu.vector.gpuvec.to_cupy() == rows).all():
        raise AssertionError("the column changed on its way to the host and back")
    copies = {
        "to_gpu": (frame.gpuvec.to_gpu, lambda: cupy.asarray(on_host)),
        "to_cpu": (on_gpu.gpuvec.to_cpu, rows.get),
    }
    for name, (ours, theirs) in copies.items():
        ms = median_ms(ours, 5)
        report.add(Measurement(f"`{name}`, no limit", ms, {"CuPy": once_ms(theirs)}, note=_rate(rows, ms)))


def _search(
    report: Report, work: str, frame: pd.DataFrame, rows: cupy.ndarray, queries: cupy.ndarray
) -> None:
    asked, checked = queries.get(), slice(0, _CHECKED_QUERIES)
    with ag.option_context(memory_limit=rows.nbytes // 4):
        cold_ms = once_ms(lambda: frame.gpuvec.search(asked))
        ms = median_ms(lambda: frame.gpuvec.search(asked), 5)
        found, peak = with_peak(lambda: frame.gpuvec.kneighbors(asked), rows.nbytes // 4)
    found = tuple(cupy.asarray(part[checked]) for part in found)
    exact = exact_hits(rows, queries[checked], found, "euclidean"), found[1].size
    report.add(Measurement(f"Search, {work}", ms, {}, cold_ms, exact, f"{_rate(rows, ms)}; {peak}"))


def _elementwise(report: Report, frame: pd.DataFrame, rows: cupy.ndarray) -> None:
    expected = pd.Series(ag.tensor(rows)).gpuvec.normalize().gpuvec.to_cupy()
    out = np.zeros(rows.shape, rows.dtype)

    def normalize() -> None:
        frame.gpuvec.eval("vector / norm(vector)", out=out)

    with ag.option_context(device="cuda", memory_limit=rows.nbytes // 4):
        ms = median_ms(normalize, 3)
        _, peak = with_peak(normalize, rows.nbytes // 4)
    if not cupy.allclose(cupy.asarray(out), expected, rtol=1e-6, atol=0):
        raise AssertionError("the streamed rows differ from those normalised on the GPU")
    peers = {"the CPU": once_ms(normalize)}
    report.add(
        Measurement("`vector / norm(vector)`, out=", ms, peers, note=f"{_rate(rows, ms)} each way; {peak}")
    )


def with_peak(call: Callable[[], Any], limit: int) -> tuple[Any, str]:
    pool, peak = cupy.cuda.MemoryPool(), 0

    def malloc(size: int) -> Any:
        nonlocal peak
        memory = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(malloc):
        result = call()
    return (
        result,
        f"peak {peak / 1e6:.0f} MB, {'inside' if peak <= limit else 'OVER'} the limit of {limit / 1e6:.0f}",
    )


def _rate(rows: cupy.ndarray, ms: float) -> str:
    return f"{rows.nbytes / 1e6 / ms:.1f} GB/s"
