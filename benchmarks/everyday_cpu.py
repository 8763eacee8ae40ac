"""Search and k-means of the everyday columns on the CPU, beside faiss-cpu and scikit-learn.

Every time includes what a library builds first: our first call on a new column, and the peers' fit or add.
"""

import argparse
import time
import timeit
import warnings
from collections.abc import Callable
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

_QUERIES, _K, _CENTRES = 1000, 10, 1024
_CHECKED_QUERIES = 8
_PARTS = ("search", "kmeans", "large_k")


class Timer(NamedTuple):
    clock: Callable[[], float]
    repeats: int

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


def _search(ms: Timer, name: str, rows: np.ndarray, queries: np.ndarray, metric: str) -> bool:
    new_columns, column = [pd.Series(ag.tensor(rows)).gpuvec for _ in range(ms.repeats)], []

    def first_call() -> None:
        column[:] = [new_columns.pop()]
        later_call()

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
    distances, positions = (part[:_CHECKED_QUERIES] for part in later_call())
    is_exact = exact_hits(rows, queries[:_CHECKED_QUERIES], (distances, positions), metric) == positions.size
    note = f"later calls {times.pop('later'):,.0f} ms{'' if is_exact else ', NOT EXACT'}"
    _print(f"search, {name}", times, note)
    return is_exact


def _kmeans(ms: Timer, name: str, rows: np.ndarray, rounds: int) -> None:
    settings = {"n_clusters": _CENTRES, "init": rows[:_CENTRES], "n_init": 1, "max_iter": rounds, "tol": 0}
    ours, theirs = ag.KMeans(**settings), KMeans(**settings)
    with warnings.catch_warnings():
        # Some columns have fewer distinct rows than centres.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", ag.VectorWarning)
        times = ms({"ours": lambda: ours.fit(rows), "scikit-learn": lambda: theirs.fit(rows)})
    _print(f"k-means, {name}", times, f"{ours.n_iter_} rounds, and its {theirs.n_iter_}")


def _large_k(ms: Timer, width: int) -> bool:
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
    is_exact = exact_hits(rows, checked, column.kneighbors(checked, 4000), "euclidean") == 4000 * len(checked)
    _print(f"k=4,000 of 5,000, width {width}", times, "" if is_exact else "NOT EXACT")
    return is_exact


def _print(work: str, times: dict[str, float], note: str) -> None:
    our_ms, others = times["ours"], {peer: ms for peer, ms in times.items() if peer != "ours"}
    ratio = f"{our_ms / min(others.values()):.2f}" if others else ""
    listed = ", ".join(f"{peer}: {their_ms:,.0f}" for peer, their_ms in others.items())
    print(f"| {work} | {our_ms:,.0f} | {listed} | {ratio} | {note} |", flush=True)


def _real_rows(folder: Path | None, name: str) -> np.ndarray | None:
    stem = name if name in ("e5", "gpt2") else "glosses-1m"
    return None if folder is None else np.load(folder / f"{stem}.npy", mmap_mode="r")


def main() -> None:
    names = list(everyday_columns.METRICS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday_cpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS, help="the parts to run")
    parser.add_argument("--columns", nargs="+", choices=names, default=names)
    parser.add_argument("--data", type=Path, help="a folder of glosses-1m.npy, e5.npy and gpt2.npy")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=20, help="of k-means")
    parser.add_argument("--repeats", type=int, default=1, help="report the fastest of so many calls")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    arguments = parser.parse_args()

    ms = Timer(time.process_time if arguments.cpu_time else time.perf_counter, arguments.repeats)
    if arguments.data is None:
        print("Synthetic rows stand in for glosses, e5 and gpt2.\n")
    print("| Work | ms | Peers, ms | Our time over the fastest | Notes |\n|---|---|---|---|---|")
    exact = []
    with ag.option_context(device="cpu"):
        _load_libraries()
        for name in arguments.columns if {"search", "kmeans"} & {*arguments.only} else ():
            values = everyday_columns.make(
                name, np, arguments.rows + _QUERIES, base=_real_rows(arguments.data, name)
            )
            rows, queries = np.array(values[:-_QUERIES]), np.array(values[-_QUERIES:])
            if "search" in arguments.only:
                exact.append(_search(ms, name, rows, queries, everyday_columns.METRICS[name]))
            if "kmeans" in arguments.only:
                _kmeans(ms, name, rows, arguments.rounds)
        if "large_k" in arguments.only:
            exact += [_large_k(ms, width) for width in (8, 64, 128, 384)]
    if not all(exact):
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
