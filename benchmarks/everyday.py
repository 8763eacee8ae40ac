"""Search, k-means, IVF and HDBSCAN on a GPU, on each of the everyday columns."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import cupy
import numpy as np
from cupyx.scipy.spatial import KDTree

import arrowgpu as ag
from benchmarks import datasets, everyday_columns, kmeans
from benchmarks.gpu_search import forced, frame_of, measure, peer_times
from benchmarks.report import Measurement, Report
from benchmarks.timing import in_turns_ms, median_ms, once_ms

_K, _CLUSTERS, _ROUNDS, _RECALL = 10, 1024, 20, 0.95
_DENSITY_ROWS, _MIN_CLUSTER_SIZE, _MIN_SAMPLES = 100_000, 25, 5
# DBSCAN's radius for each narrow column.
_NARROW = {"places": 0.02, "layout": 0.2}

Columns = Callable[[str, int], cupy.ndarray]
"""Makes so many rows of the column of this name."""


def columns_from(folder: Path) -> Columns:
    """e5 and gpt2 are real if the folder has e5.npy and gpt2.npy."""

    def make(name: str, count: int) -> cupy.ndarray:
        path = folder / f"{name if name in ('e5', 'gpt2') else 'glosses-1m'}.npy"
        is_real = everyday_columns.METRICS[name] != "euclidean" and path.exists()
        if name in everyday_columns.STAND_INS and not is_real:
            print(f"| {name} is a stand-in, since there is no {path.name} | | | | | |")
        return everyday_columns.make(name, cupy, count, base=cupy.asarray(np.load(path)) if is_real else None)

    return make


def compare(report: Report, make: Columns, names: Iterable[str] = everyday_columns.METRICS) -> None:
    report.section("Everyday columns: 1,000,000 rows")
    for name in names:
        column, metric = make(name, datasets.ROWS + datasets.QUERIES), everyday_columns.METRICS[name]
        rows, queries = column[: datasets.ROWS], column[datasets.ROWS :]
        _search(report, name, rows, queries, metric)
        _kmeans(report, name, rows)
        _ivf(report, name, rows, queries, metric)
        fit = partial(_hdbscan, rows[:_DENSITY_ROWS], "cosine" if metric == "cosine" else "euclidean")
        report.add(Measurement(f"{name}: HDBSCAN of {_DENSITY_ROWS:,} rows", median_ms(fit, 1)))


def narrow(report: Report, make: Columns) -> None:
    report.section("Narrow columns, building included")
    for name, eps in _NARROW.items():
        rows, times = make(name, 10 * datasets.ROWS), {}
        jobs = {
            "every row's 10 nearest": lambda part: frame_of(part).gpuvec.kneighbors(k=_K),
            f"DBSCAN, eps {eps}": partial(_dbscan, eps=eps),
            "HDBSCAN": partial(_hdbscan, metric="euclidean"),
        }
        tenth = rows[: datasets.ROWS]
        peer = {"KDTree": median_ms(lambda tenth=tenth: KDTree(tenth).query(tenth, _K + 1), 3)}
        for work, job in jobs.items():
            times[work] = median_ms(partial(job, tenth), 3)
            report.add(Measurement(f"{name}, 1M rows: {work}", times[work], peer if len(times) == 1 else {}))
            ms = median_ms(partial(job, rows), 1)
            report.add(Measurement(f"{name}, 10M rows: {work}", ms, note=f"{ms / times[work]:.1f}x the time"))


def _search(report: Report, name: str, rows: cupy.ndarray, queries: cupy.ndarray, metric: str) -> None:
    # Loads the kernels, so that the first call on the next frame counts only what the column needs.
    frame_of(rows).gpuvec.kneighbors(queries, _K, metric=metric)
    # The check lists every row that ties with the last hit.
    options = {"metric": metric, "checked": 4 if name == "all_equal" else 200}
    times = peer_times(["cuVS"], _float32(rows), _float32(queries), _K)
    report.add(measure(f"{name}: 10,000 queries", rows, queries, against=times, **options))
    with forced("portable"):
        frame_of(rows).gpuvec.kneighbors(queries, _K, metric=metric)
        report.add(measure(f"{name}: the same, portable path", rows, queries, against=times, **options))


def _kmeans(report: Report, name: str, rows: cupy.ndarray) -> None:
    model = ag.KMeans(_CLUSTERS, init=rows[:_CLUSTERS].get(), max_iter=_ROUNDS, tol=0)
    model.fit(frame_of(rows).embedding)
    fit = partial(model.fit, frame_of(rows).embedding)
    cold, ms = once_ms(fit), median_ms(fit, 3)
    # flashlib would tune its kernels afresh for each width.
    times, note = kmeans.peer_times(_float32(rows), model, flashlib=False)
    report.add(Measurement(f"{name}: k-means, {model.n_iter_} rounds", ms, times, cold, note=note))


def _ivf(report: Report, name: str, rows: cupy.ndarray, queries: cupy.ndarray, metric: str) -> None:
    frame = frame_of(rows)
    index = frame.gpuvec.build_index("ivf", metric=metric)
    index.tune(_RECALL)
    exactly = partial(frame.gpuvec.kneighbors, queries, _K, metric=metric)
    # By distance, so that a row which ties with the last true hit counts as one.
    recall = float((index.search(queries, _K)[0] <= exactly()[0][:, -1:]).mean())
    ms, exact_ms = in_turns_ms(partial(index.search, queries, _K), exactly)
    note = f"recall {recall:.3f} at effort {index.effort:,}"
    report.add(Measurement(f"{name}: `ivf` tuned to {_RECALL}", ms, {"exact": exact_ms}, note=note))


def _float32(rows: cupy.ndarray) -> cupy.ndarray:
    """cuVS searches no float64."""
    return rows.astype(np.float32, copy=False)


def _hdbscan(rows: cupy.ndarray, metric: str) -> object:
    return frame_of(rows).gpuvec.hdbscan(_MIN_CLUSTER_SIZE, min_samples=_MIN_SAMPLES, metric=metric)


def _dbscan(rows: cupy.ndarray, eps: float) -> object:
    return frame_of(rows).gpuvec.dbscan(eps, min_samples=_MIN_SAMPLES)
