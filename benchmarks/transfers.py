"""Row-wise verbs on Polars and pyarrow columns, against an upload and a download of the column."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import arrowgpu as ag
from arrowgpu.backends import placement
from arrowgpu.vectors.arrays import device_of, to_host
from benchmarks.peers import installed
from benchmarks.report import Measurement, Report
from benchmarks.timing import in_turns_ms, once_ms

_CHUNKS, _CHECKED, _REPEATS = 8, 1000, 5


def compare(report: Report, rows: Any) -> None:
    """`rows` lie on the GPU."""
    report.section("`normalize` of Polars and pyarrow columns, glosses-1m")
    # Of lengths other than 1, so that a copy is no right answer.
    host = to_host(rows) * np.linspace(1, 3, len(rows), dtype=rows.dtype)[:, None]
    round_trip = partial(_round_trip, host, device_of(rows))

    def add(work: str, normalize: Callable[[], Any]) -> None:
        exact = _right(normalize(), host)
        ms, trip = in_turns_ms(normalize, round_trip, repeats=_REPEATS)
        note = f"{ms / trip:.2f} of their time"
        report.add(Measurement(work, ms, {"an upload and a download": trip}, None, exact, note))

    typed = pa.array(pd.Series(ag.tensor(host, copy=False), copy=False))
    step = -(-len(typed) // _CHUNKS)
    chunked = pa.chunked_array([typed[start : start + step] for start in range(0, len(typed), step)])
    add("pyarrow, after `to_gpu()`", ag.gpuvec(ag.gpuvec(typed).to_gpu()).normalize)
    add("pyarrow", ag.gpuvec(typed).normalize)
    add(f"pyarrow, in {_CHUNKS} chunks", ag.gpuvec(chunked).normalize)
    if installed("polars"):
        import polars as pl

        series = pl.Series("v", typed.storage)
        add("Polars, after `to_gpu()`", series.gpuvec.to_gpu().gpuvec.normalize)
        add("Polars", series.gpuvec.normalize)
        parts = pl.concat([pl.Series("v", chunk.storage) for chunk in chunked.chunks], rechunk=False)
        add(f"Polars, in {_CHUNKS} chunks", parts.gpuvec.normalize)
    with ag.option_context(device="cpu"):
        report.add(Measurement("pyarrow, on the CPU", once_ms(ag.gpuvec(typed).normalize)))


def _round_trip(host: np.ndarray, device: str) -> np.ndarray:
    """By arrowgpu's own transfers, which are several times as fast as CuPy's."""
    return placement.move_array(placement.move_array(host, device), "cpu")


def _right(result: Any, host: np.ndarray) -> tuple[int, int]:
    some = slice(None, None, max(1, len(host) // _CHECKED))
    wanted = host[some].astype(np.float64)
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
    return int(np.isclose(ag.gpuvec(result).to_numpy()[some], wanted, 1e-6, 0).all(axis=1).sum()), len(wanted)
