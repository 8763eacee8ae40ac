"""Search and k-means of the everyday columns on the CPU, beside faiss-cpu and scikit-learn.

Every time includes what a library builds first: our first call on a new column, and the peers' fit or add.
"""

import argparse
import os
import time
import timeit
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors

import arrowgpu as ag
from benchmarks import everyday_columns, peers
from benchmarks.check import exact_hits
from benchmarks.report import Measurement, Report, figure

_ROWS, _QUERIES, _K, _CENTRES, _ROUNDS = 100_000, 1000, 10, 1024, 20
_CHECKED_QUERIES = 8
_PARTS = ("search", "kmeans", "large_k")
_COLUMNS = tuple(everyday_columns.METRICS)


class Timer(NamedTuple):
    clock: Callable[[], float] = time.perf_counter
    repeats: int = 2

    def __call__(self, functions: dict[str, Callable[[], object]]) -> dict[str, float]:
        """Each one's fastest call, in milliseconds. They take turns, so a busy spell slows them alike."""
        rounds = [
            [timeit.timeit(function, timer=self.clock, number=1) for function in functions.values()]
            for _ in range(self.repeats)
        ]
        return dict(zip(functions, 1e3 * np.min(rounds, axis=0), strict=True))


def _faiss(rows: np.ndarray, queries: np.ndarray, metric: str) -> object:
    import faiss

    index = (faiss.IndexFlatL2 if metric == "euclidean" else faiss.IndexFlatIP)(rows.shape[1])
    if metric == "cosine":
        rows, queries = rows.copy(), queries.copy()
        faiss.normalize_L2(rows)
        faiss.normalize_L2(queries)
    index.add(rows)
    return index.search(queries, _K)


def _search(ms: Timer, name: str, rows: np.ndarray, queries: np.ndarray, metric: str) -> Measurement:
    new_columns = [pd.Series(ag.tensor(rows)).gpuvec for _ in range(ms.repeats)]
    column, found = [], []

    def first_call() -> None:
        column[:] = [new_columns.pop()]
        found[:] = later_call()

    def later_call() -> tuple[np.ndarray, np.ndarray]:
        return column[0].kneighbors(queries, _K, metric=metric)

    calls: dict[str, Callable[[], object]] = {"ours": first_call, "later": later_call}
    if peers.installed("faiss"):
        calls["faiss-cpu"] = lambda: _faiss(rows, queries, metric)
    # It has no dot product, and under cosine it sorts whole rows of distances, far behind faiss-cpu.
    if metric == "euclidean" or (metric == "cosine" and "faiss-cpu" not in calls):
        model = NearestNeighbors(n_neighbors=_K, metric=metric)
        calls["scikit-learn"] = lambda: model.fit(rows).kneighbors(queries)
    times = ms(calls)
    checked, (distances, positions) = queries[:_CHECKED_QUERIES], found
    exact = exact_hits(rows, checked, (distances[: len(checked)], positions[: len(checked)]), metric)
    ours, note = times.pop("ours"), f"later calls take {figure(times.pop('later'))} ms"
    return Measurement(f"{name}: {_QUERIES:,} queries", ours, times, None, (exact, _K * len(checked)), note)


def _kmeans(ms: Timer, name: str, rows: np.ndarray, rounds: int) -> Measurement:
    settings = {"n_clusters": _CENTRES, "init": rows[:_CENTRES], "n_init": 1, "max_iter": rounds, "tol": 0}
    ours, theirs = ag.KMeans(**settings), KMeans(**settings)
    with warnings.catch_warnings():
        # Some columns have fewer distinct rows than centres.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", ag.VectorWarning)
        once = ms._replace(repeats=1)
        times = once({"ours": lambda: ours.fit(rows), "scikit-learn": lambda: theirs.fit(rows)})
    note = f"{ours.n_iter_} rounds, and its {theirs.n_iter_}"
    return Measurement(f"{name}: k-means, {_CENTRES:,} centres", times.pop("ours"), times, note=note)


def _large_k(ms: Timer, width: int) -> Measurement:
    values = np.random.default_rng(0).standard_normal((5000 + _QUERIES, width), dtype=np.float32)
    rows, queries = values[:5000], values[5000:]
    column = pd.Series(ag.tensor(rows)).gpuvec

    def full_sort() -> object:
        x, q = rows.astype(np.float64), queries.astype(np.float64)
        distances = np.sqrt(np.maximum((q * q).sum(axis=1)[:, None] - 2 * q @ x.T + (x * x).sum(axis=1), 0))
        order = distances.argsort(axis=1, kind="stable")[:, :4000]
        return np.take_along_axis(distances, order, axis=1), order

    times = ms({"ours": lambda: column.kneighbors(queries, 4000), "NumPy's stable sort": full_sort})
    checked = queries[:_CHECKED_QUERIES]
    exact = exact_hits(rows, checked, column.kneighbors(checked, 4000), "euclidean"), 4000 * len(checked)
    return Measurement(f"k=4,000 of 5,000 rows of width {width}", times.pop("ours"), times, exact=exact)


def _column(name: str, count: int, folder: Path | None) -> tuple[str, np.ndarray]:
    """Its title and its rows, which are real embeddings where it needs some and the folder has them."""
    if everyday_columns.METRICS[name] == "euclidean":
        return name, everyday_columns.make(name, np, count)
    file = f"{name if name in ('e5', 'gpt2') else 'glosses-1m'}.npy"
    if folder is None or not (folder / file).exists():
        return f"{name} (stand-in)", everyday_columns.make(name, np, count)
    return name, everyday_columns.make(name, np, count, base=np.load(folder / file, mmap_mode="r"))


def compare(
    report: Report,
    folder: Path | None,
    ms: Timer | None = None,
    parts: Sequence[str] = _PARTS,
    names: Sequence[str] = _COLUMNS,
    count: int = _ROWS,
    rounds: int = _ROUNDS,
) -> None:
    ms = ms or Timer()
    report.section(f"Everyday columns on the CPU, {len(os.sched_getaffinity(0))} cores: {count:,} rows")
    with ag.option_context(device="cpu"):
        _load_libraries()
        for name in names if {"search", "kmeans"} & {*parts} else ():
            title, values = _column(name, count + _QUERIES, folder)
            rows, queries = np.array(values[:count]), np.array(values[count:])
            if "search" in parts:
                report.add(_search(ms, title, rows, queries, everyday_columns.METRICS[name]))
            if "kmeans" in parts:
                report.add(_kmeans(ms, title, rows, rounds))
        for width in (8, 64, 128, 384) if "large_k" in parts else ():
            report.add(_large_k(ms, width))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday_cpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS, help="the parts to run")
    parser.add_argument("--columns", nargs="+", choices=_COLUMNS, default=_COLUMNS)
    parser.add_argument("--data", type=Path, help="a folder of glosses-1m.npy, e5.npy and gpt2.npy")
    parser.add_argument("--rows", type=int, default=_ROWS)
    parser.add_argument("--rounds", type=int, default=_ROUNDS, help="of k-means")
    parser.add_argument("--repeats", type=int, default=2, help="report the fastest of so many searches")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    given = parser.parse_args()

    report, ms = Report(), Timer(time.process_time if given.cpu_time else time.perf_counter, given.repeats)
    compare(report, given.data, ms, given.only, given.columns, given.rows, given.rounds)
    if not report.all_exact:
        raise SystemExit("some hits were not exact")


def _load_libraries() -> None:
    """So that no import is timed."""
    rows = everyday_columns.make("places", np, 10_000)
    pd.Series(ag.tensor(rows)).gpuvec.kneighbors(rows, _K)
    for model in (ag.KMeans(2), KMeans(2)):
        model.fit(rows)
    if peers.installed("faiss"):
        _faiss(rows, rows[:_QUERIES], "euclidean")


if __name__ == "__main__":
    main()
