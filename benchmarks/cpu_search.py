"""Exact search on the CPU, beside FAISS's flat index."""

import os

import numpy as np
import pandas as pd

import arrowgpu as ag
from benchmarks import peers
from benchmarks.check import exact_hits
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms


def compare(report: Report, rows: np.ndarray, queries: np.ndarray, data: str) -> None:
    rows, queries = rows[:100_000], queries[:1000]
    frame = pd.DataFrame({"id": np.arange(len(rows)), "embedding": ag.tensor(rows)})
    report.section(f"The CPU, {len(os.sched_getaffinity(0))} cores")
    with ag.option_context(device="cpu"):
        cold = once_ms(lambda: frame.gpuvec.kneighbors(queries))
        ms = median_ms(lambda: frame.gpuvec.kneighbors(queries))
        found = frame.gpuvec.kneighbors(queries)
    times = (
        {"faiss-cpu": median_ms(peers.faiss_search(rows, queries, 10))} if peers.installed("faiss") else {}
    )
    exact = exact_hits(rows, queries, found, "euclidean"), found[1].size
    report.add(Measurement(f"1,000 queries, 100,000 rows of {data}", ms, times, cold, exact))
