"""UMAP, alone and before HDBSCAN: its time and the quality of its maps, beside cuML and umap-learn.

`python -m benchmarks.maps` runs the comparisons that need no GPU.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import arrowgpu as ag
from benchmarks import datasets, peers
from benchmarks.report import Measurement, Report
from benchmarks.timing import free_memory, median_ms, once_ms

_JUDGED_ROWS, _NEIGHBOURS = 2000, 15
_VALUES_AT_ONCE = 1 << 27
_WARM_UP_ROWS, _CPU_ROWS = 2000, 20_000
# As BERTopic sets them, but for the size of a cluster.
_FOR_TOPICS = {"n_components": 5, "min_dist": 0.0}
_MIN_CLUSTER_SIZE, _MIN_SAMPLES = 25, 5


class Judge:
    """Trustworthiness at 15 neighbours and the share of them kept, for sampled rows ranked among all."""

    def __init__(self, rows: Any, judged: int = _JUDGED_ROWS) -> None:
        matrix = torch.from_dlpack(rows)
        count, device = len(matrix), matrix.device
        self._judged = torch.as_tensor(np.random.default_rng(0).choice(count, judged, False), device=device)
        self._step = max(1, _VALUES_AT_ONCE // count)
        self._ranks = torch.empty((judged, count), dtype=torch.int32, device=device)
        squares = torch.linalg.vector_norm(matrix, dim=1) ** 2
        places = torch.arange(1, count + 1, dtype=torch.int32, device=device)
        for own, ranks in zip(self._judged.split(self._step), self._ranks.split(self._step), strict=True):
            distances = torch.addmm(squares, matrix[own], matrix.T, alpha=-2).scatter_(
                1, own[:, None], np.inf
            )
            ranks.scatter_(1, distances.argsort(dim=1), places.expand_as(ranks))

    def scores(self, places: Any) -> tuple[float, float]:
        coordinates, found = torch.from_dlpack(places).to(self._ranks.device).T.contiguous(), []
        for own, ranks in zip(self._judged.split(self._step), self._ranks.split(self._step), strict=True):
            distances = sum((values - values[own, None]).square_() for values in coordinates)
            nearest = distances.scatter_(1, own[:, None], np.inf).topk(_NEIGHBOURS, largest=False).indices
            found.append(ranks.gather(1, nearest))
        excess = (torch.cat(found) - _NEIGHBOURS).clamp(min=0).double()
        worst = len(places) - (3 * _NEIGHBOURS + 1) / 2
        return 1 - float(excess.mean()) / worst, float((excess == 0).double().mean())

    def says(self, places: Any) -> str:
        return "trustworthiness {:.4f}, kept {:.3f}".format(*self.scores(places))


def compare(report: Report, rows: Any, folder: Path) -> None:
    """`rows` is glosses-1m on a GPU."""
    ten_million(report, rows)
    two_dimensions(report, rows, folder)
    topics(report, rows)


def two_dimensions(report: Report, rows: Any, folder: Path) -> None:
    import cupy

    report.section("UMAP to two dimensions, with default arguments")
    _beside_cuml(report, "Fashion-MNIST", cupy.asarray(np.concatenate(datasets.fashion_mnist(folder))))
    _beside_cuml(report, "glosses-1m", rows)


def topics(report: Report, rows: Any, beside_cuml: bool = True) -> None:
    report.section("From vectors to topics: UMAP to five dimensions, then HDBSCAN")

    def labels(umap: Any, hdbscan: Any, rows: Any) -> Any:
        return hdbscan.fit(umap(**_FOR_TOPICS).fit_transform(rows)).labels_

    def ours() -> np.ndarray:
        return labels(ag.UMAP, ag.HDBSCAN(_MIN_CLUSTER_SIZE, _MIN_SAMPLES), rows)

    (cold, first), times = _timed(ours), {}
    ms, note = median_ms(ours, 3), f"{_summary(first)}; {_repeats(first, ours())}"
    if beside_cuml and peers.installed("cuml"):
        import cuml

        # Its min_samples does not count the row itself.
        model = cuml.cluster.HDBSCAN(min_cluster_size=_MIN_CLUSTER_SIZE, min_samples=_MIN_SAMPLES - 1)
        labels(cuml.UMAP, model, rows[:_WARM_UP_ROWS])
        times["cuML"], theirs = _timed(lambda: labels(cuml.UMAP, model, rows))
        note += f"; cuML: {_summary(theirs)}"
    report.add(Measurement(f"glosses, {len(rows):,} rows", ms, times, cold, note=note))


def ten_million(report: Report, rows: Any, count: int = 10_000_000) -> None:
    import cupy

    from benchmarks.gpu_search import blended_blocks

    report.section("UMAP of a large column")
    free_memory()
    column = cupy.empty((count, rows.shape[1]), rows.dtype)
    for start, block in blended_blocks(rows, count):
        column[start : start + len(block)] = block
    ag.UMAP().fit(column[:_WARM_UP_ROWS])
    ms, places = _timed(lambda: ag.UMAP().fit_transform(column))
    free_memory()
    judged = _JUDGED_ROWS // 10
    note = f"{Judge(column, judged).says(places)}, over {judged} rows"
    report.add(Measurement(f"{count:,} blended rows, one call", ms, note=note))


def on_the_cpu(report: Report, folder: Path) -> None:
    report.section("UMAP, and HDBSCAN's new rows, on the CPU")
    images, new_images = datasets.fashion_mnist(folder)
    rows, times = images[:_CPU_ROWS], {}
    with ag.option_context(device="cpu"), warnings.catch_warnings():
        ag.UMAP().fit(rows[:_WARM_UP_ROWS])
        model, judge = ag.UMAP(), Judge(rows)
        ms, places = _timed(lambda: model.fit_transform(rows))
        note = judge.says(places)
        if peers.installed("umap"):
            warnings.filterwarnings("ignore", "n_jobs value|compatibility_layout")
            import umap

            # Enough rows that it compiles its approximate search too.
            umap.UMAP(random_state=0).fit(rows[:5000])
            times["umap-learn"], theirs = _timed(lambda: umap.UMAP(random_state=0).fit_transform(rows))
            note += f"; umap-learn with a seed: {judge.says(theirs)}"
        report.add(Measurement(f"Fashion-MNIST, {len(rows):,} rows", ms, times, note=note))
        if peers.installed("hdbscan"):
            _new_rows(report, places.astype(np.float64), model.transform(new_images).astype(np.float64))


def _beside_cuml(report: Report, name: str, rows: Any) -> None:
    def ours() -> Any:
        return ag.UMAP().fit_transform(rows)

    (cold, places), times, theirs = _timed(ours), {}, None
    ms, repeats = median_ms(ours, 3), _repeats(places, ours())
    if peers.installed("cuml"):
        import cuml

        cuml.UMAP().fit_transform(rows[:_WARM_UP_ROWS])
        times["cuML"], theirs = _timed(lambda: cuml.UMAP().fit_transform(rows))
    judge = Judge(rows)
    note = f"{judge.says(places)}; {repeats}" + ("" if theirs is None else f"; cuML: {judge.says(theirs)}")
    report.add(Measurement(f"{name}, {len(rows):,} rows", ms, times, cold, note=note))
    del judge
    free_memory()


def _new_rows(report: Report, places: np.ndarray, new: np.ndarray) -> None:
    """A new row counts where the two fits agree on all the rows that it may hang from."""
    import hdbscan

    ours = ag.HDBSCAN(_MIN_CLUSTER_SIZE, _MIN_SAMPLES).fit(places)
    theirs = hdbscan.HDBSCAN(
        _MIN_CLUSTER_SIZE, _MIN_SAMPLES - 1, prediction_data=True, approx_min_span_tree=False
    ).fit(places)
    ms, found = _timed(lambda: ours.predict(new))
    their_ms, expected = _timed(lambda: hdbscan.approximate_predict(theirs, new)[0])
    # Our number for each of its clusters, and last for its noise.
    numbers = [
        np.bincount(ours.labels_[theirs.labels_ == at] + 1).argmax() - 1
        for at in range(theirs.labels_.max() + 1)
    ]
    numbers = np.array([*numbers, -1])
    fits_agree, agrees = numbers[theirs.labels_] == ours.labels_, numbers[expected] == found
    nearest = ag.NearestNeighbors(2 * (_MIN_SAMPLES - 1)).fit(places).kneighbors(new, return_distance=False)
    counted = fits_agree[nearest].all(axis=1)
    note = (
        f"fits agree on {fits_agree.mean():.2%} of their rows; labels on {agrees[counted].mean():.2%} "
        f"of the {counted.sum():,} new rows among those, and on {agrees.mean():.2%} of all"
    )
    report.add(
        Measurement(f"`predict` of {len(new):,} rows on that map", ms, {"hdbscan": their_ms}, note=note)
    )


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    results = []
    return once_ms(lambda: results.append(function())), results[0]


def _repeats(first: Any, second: Any) -> str:
    return "two runs give the same bits" if first.tobytes() == second.tobytes() else "TWO RUNS DIFFER"


def _summary(labels: Any) -> str:
    return f"{int(labels.max()) + 1:,} clusters, {float((labels < 0).mean()):.0%} noise"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.maps", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/arrowgpu-benchmarks")
    data = parser.parse_args().data
    datasets.fetch(data)
    on_the_cpu(Report(), data)
