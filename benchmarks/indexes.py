"""Time against recall for each kind of index and for cuVS's CAGRA, and inverted lists on ten million rows."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import peers
from benchmarks.report import Measurement, Report, figure
from benchmarks.timing import median_ms, once_ms

_K = 10
_PEER = "cuVS CAGRA"
# All are under half of the lists, from which on an index would answer by exact search.
_LIST_EFFORTS = 8, 16, 32, 64, 128, 256, 512, 1024, 1536
_FAR_EFFORTS = 16, 128, 1024
_GRAPH_EFFORTS = 16, 32, 64, 128, 256
_LARGE_ROWS = 10_000_000


class Point(NamedTuple):
    recall: float
    ms: float


Curves = dict[str, list[Point]]


class _Task:
    """A column, its queries, and the hits of exact search, which other parts check against float64."""

    def __init__(self, rows: Any, queries: Any) -> None:
        from benchmarks.gpu_search import frame_of

        self.rows, self.queries, self.frame = rows, queries, frame_of(rows)
        self.truth = self.exactly()[1].get()
        self.exact_ms = median_ms(self.exactly, 3)

    def exactly(self) -> Any:
        return self.frame.gpuvec.kneighbors(self.queries, _K)

    def recall(self, positions: Any) -> float:
        return float((self.truth[:, :, None] == positions.get()[:, None]).any(axis=2).mean())

    def curve(
        self, positions_at: Callable[[int], Any], efforts: Iterable[int], repeats: int = 3
    ) -> list[Point]:
        return [
            Point(self.recall(positions_at(e)), median_ms(partial(positions_at, e), repeats)) for e in efforts
        ]

    def positions_by(self, index: Any) -> Callable[[int], Any]:
        return lambda effort: index.search(self.queries, _K, effort=effort)[1]

    def effort_for(self, index: Any, recall: float) -> int:
        """The least that reaches `recall` on these queries."""

        def suffices(effort: int) -> bool:
            return self.recall(self.positions_by(index)(effort)) >= recall

        enough = index.effort
        while not suffices(enough):
            enough *= 2
        return bisect_left(range(enough), True, lo=1, key=suffices)

    def true_distances(self, distances: Any, positions: Any) -> tuple[int, int]:
        rows, queries = self.rows[positions.ravel()].get(), self.queries.get().astype(np.float64)
        true = np.linalg.norm(rows.reshape(*positions.shape, -1) - queries[: len(positions), None], axis=2)
        return int((np.abs(distances.get() - true) <= 1e-12 * true).sum()), true.size


def compare(report: Report, rows: Any, queries: Any) -> Curves:
    report.section("Indexes on glosses-1m, 10,000 queries, k=10")
    task, curves = _Task(rows, queries), {}
    peer_builds = {}
    if peers.installed("cuvs"):
        peer_builds[_PEER], curves[_PEER] = _cuvs_cagra(task)

    lists = _built(report, task, "`ivf`", peer_builds)
    for recall in (0.95, 0.99):
        rivals = {name: _ms_at(curve, recall) for name, curve in curves.items()}
        _at_effort(report, task, lists, f"`ivf`, recall {recall}", task.effort_for(lists, recall), rivals)
    curves["ivf"] = task.curve(task.positions_by(lists), _LIST_EFFORTS)
    _tuned(report, task, lists)

    signs = _built(report, task, "`ivf`, `bits=1`", {}, bits=1)
    # The same seed gives the same hits, and this one finds the effort much sooner.
    near = task.frame.gpuvec.build_index("ivf", bits=1, originals="device")
    effort = task.effort_for(near, 0.95)
    _at_effort(report, task, signs, "`ivf`, `bits=1`, originals on the host, recall 0.95", effort, {}, 1)
    curves["ivf, bits=1, originals on the host"] = task.curve(task.positions_by(signs), _FAR_EFFORTS, 1)
    curves["ivf, bits=1, originals on the device"] = task.curve(task.positions_by(near), _LIST_EFFORTS)
    del lists, signs, near

    curves["flat"] = task.curve(task.positions_by(task.frame.gpuvec.build_index("flat")), [1])
    if peers.installed("cuvs"):
        curves["cagra"] = task.curve(
            task.positions_by(task.frame.gpuvec.build_index("cagra")), _GRAPH_EFFORTS
        )
    del task

    task = _Task(_mixtures(rows), queries)
    lists = _built(report, task, "`ivf`, 10M rows", {}, again=False)
    _at_effort(report, task, lists, "`ivf`, 10M rows, recall 0.95", task.effort_for(lists, 0.95), {})
    print("\n| Kind | ms at recall |\n|---|---|")
    for name, curve in curves.items():
        print(f"| {name} | {'; '.join(f'{figure(ms)} at {recall:.4f}' for recall, ms in curve)} |")
    return curves


def draw(curves: Curves, card: str, path: Path) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(8.5, 5), layout="constrained")
    axes = chart.subplots()
    for name, curve in curves.items():
        style = {"color": "0.4", "linestyle": "--"} if name == _PEER else {}
        axes.plot(*zip(*curve, strict=True), marker="o", markersize=4, label=name, **style)
    axes.set(
        xlim=(0.8, 1.003),
        yscale="log",
        xlabel="Recall of the 10 nearest rows",
        ylabel="ms for 10,000 queries",
    )
    axes.set_title(f"Indexes on glosses-1m, {card}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside lower center", ncols=3, frameon=False)
    chart.savefig(path, dpi=110)


def _built(
    report: Report, task: _Task, name: str, rivals: dict[str, float], again: bool = True, **options: Any
) -> Any:
    built = []

    def build() -> None:
        built.clear()
        built.append(task.frame.gpuvec.build_index("ivf", **options))

    ms, cold = once_ms(build), None
    if again:
        ms, cold = once_ms(build), ms
    note = (
        f"holds {built[0].nbytes / len(task.rows):,.0f} bytes a row on the device, of {task.rows[0].nbytes:,}"
    )
    report.add(Measurement(f"Build {name}", ms, rivals, cold, None, note))
    return built[0]


def _at_effort(
    report: Report,
    task: _Task,
    index: Any,
    work: str,
    effort: int,
    rivals: dict[str, float],
    repeats: int = 9,
) -> None:
    search = partial(index.search, task.queries, _K, effort=effort)
    distances, positions = search()
    note = f"effort {effort}, recall {task.recall(positions):.4f}; the hits' distances are checked"
    checked = task.true_distances(distances[:1000], positions[:1000])
    times = rivals | {"exact": task.exact_ms}
    report.add(Measurement(work, median_ms(search, repeats), times, None, checked, note))


def _tuned(report: Report, task: _Task, index: Any) -> None:
    ms = once_ms(lambda: index.tune(0.95))
    recall = task.recall(index.search(task.queries, _K)[1])
    report.add(
        Measurement("`tune(0.95)`", ms, note=f"effort {index.effort}: recall {recall:.4f} on unseen queries")
    )
    for count in (1, 100):
        few = task.queries[:count]
        exact = {"exact": median_ms(partial(task.frame.gpuvec.kneighbors, few, _K), 49)}
        work = "1 query" if count == 1 else f"{count} queries"
        report.add(
            Measurement(f"`ivf` as tuned, {work}", median_ms(partial(index.search, few, _K), 49), exact)
        )


def _cuvs_cagra(task: _Task) -> tuple[float, list[Point]]:
    """The time of a build, and its curve. NN-descent's graph is searched sooner than the default one."""
    import cupy
    from cuvs.common import Resources
    from cuvs.neighbors import cagra

    resources, built = Resources(), []
    building = cagra.IndexParams(build_algo="nn_descent")
    ms = once_ms(lambda: built.append(cagra.build(building, task.rows, resources=resources)))
    positions, distances = (cupy.empty((len(task.queries), _K), kind) for kind in (np.uint32, np.float32))

    def positions_at(effort: int) -> Any:
        settings = cagra.SearchParams(itopk_size=effort)
        cagra.search(settings, built[0], task.queries, _K, positions, distances, resources=resources)
        resources.sync()
        return positions

    return ms, task.curve(positions_at, _GRAPH_EFFORTS)


def _ms_at(curve: list[Point], recall: float) -> float:
    """Between measured points, time and the share of misses follow a power law. Past the last, its time."""
    recalls, times = np.array(sorted(curve)).T
    return float(
        np.exp(np.interp(-np.log1p(-recall), -np.log1p(-np.minimum(recalls, 1 - 1e-6)), np.log(times)))
    )


def _mixtures(rows: Any) -> Any:
    """Each is a + b / 2 for two random rows, brought to length 1."""
    import cupy

    random, mixed = np.random.default_rng(0), cupy.empty((_LARGE_ROWS, rows.shape[1]), rows.dtype)
    for part in cupy.split(mixed, 10):
        first, second = cupy.asarray(random.integers(len(rows), size=(2, len(part))))
        part[:] = rows[first] + rows[second] / 2
        part /= cupy.linalg.norm(part, axis=1, keepdims=True)
    return mixed
