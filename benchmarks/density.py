"""DBSCAN and HDBSCAN on a GPU: their speed, and their agreement with scikit-learn."""

from pathlib import Path

import cupy
import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

import arrowgpu as ag
from benchmarks import datasets, peers
from benchmarks.gpu_search import frame_of
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

_EPS, _MIN_SAMPLES, _MIN_CLUSTER_SIZE = 0.2, 5, 25
_HDBSCAN_ROWS, _AXES = 200_000, 16
_CUTS, _LARGEST_SIDE = 32, 512


def compare(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    report.section("Density clustering on glosses-1m")
    _dbscan(report, rows)
    first = rows[:_HDBSCAN_ROWS]
    _hdbscan(report, f"on {_AXES} principal axes", ag.PCA(_AXES).fit_transform(first), beside_flashlib=True)
    _hdbscan(report, "at full width", first, beside_flashlib=False)


def agreement(report: Report, rows: cupy.ndarray, folder: Path) -> None:
    """On samples over which scikit-learn takes a second or two."""
    report.section("Density clustering beside scikit-learn")
    images = cupy.asarray(datasets.fashion_mnist(folder)[1])
    _dbscan_agrees(report, "Fashion-MNIST", images, 1000.5, "euclidean")
    _dbscan_agrees(report, "glosses", rows[:10_000], 0.4, "cosine")
    _hdbscan_agrees(report, "Fashion-MNIST", images[:4000], "euclidean")
    _hdbscan_agrees(report, "glosses", rows[:5000], "cosine")
    _hdbscan_agrees(report, f"glosses on {_AXES} axes", ag.PCA(_AXES).fit_transform(rows[:8000]), "euclidean")


def _dbscan(report: Report, rows: cupy.ndarray) -> None:
    frame = frame_of(rows)

    def label() -> pd.Series:
        return frame.gpuvec.dbscan(_EPS, min_samples=_MIN_SAMPLES, metric="cosine")

    cold, labels = once_ms(label), label().to_numpy()
    exact = int((labels == _labels_from_every_pair(frame, rows)).sum()), len(rows)
    work = f"`dbscan`, cosine {_EPS}, {len(rows):,} rows"
    report.add(Measurement(work, median_ms(label, 1), {}, cold, exact, _summary(labels)))


def _labels_from_every_pair(frame: pd.DataFrame, rows: cupy.ndarray) -> np.ndarray:
    """From the radius search, which is checked elsewhere."""
    pairs, count = frame.gpuvec.search(rows, max_distance=_EPS, metric="cosine", columns=["id"]), len(rows)
    asked, found = pairs._query.to_numpy(), pairs.id.to_numpy()
    is_core = np.bincount(asked, minlength=count) >= _MIN_SAMPLES
    asked, found = asked[is_core[found]], found[is_core[found]]
    linked = is_core[asked]
    graph = coo_array((linked[linked], (asked[linked], found[linked])), (count, count))
    numbers = np.zeros(count, np.int64)
    numbers[is_core] = pd.factorize(csgraph.connected_components(graph, directed=False)[1][is_core])[0]
    labels = np.full(count, count)
    np.minimum.at(labels, asked, numbers[found])
    return np.where(labels == count, -1, labels)


def _hdbscan(report: Report, where: str, rows: cupy.ndarray, beside_flashlib: bool) -> None:
    frame = frame_of(rows)

    def label() -> pd.Series:
        return frame.gpuvec.hdbscan(_MIN_CLUSTER_SIZE, min_samples=_MIN_SAMPLES)

    cold, ms, times = once_ms(label), median_ms(label, 3), {}
    model = ag.HDBSCAN(_MIN_CLUSTER_SIZE, _MIN_SAMPLES).fit(rows)
    note = _summary(model.labels_)
    if beside_flashlib and peers.installed("flashlib"):
        import torch
        from flashlib import flash_hdbscan

        def in_flashlib() -> np.ndarray:
            # Its min_samples does not count the row itself.
            return flash_hdbscan(torch.from_dlpack(rows), _MIN_CLUSTER_SIZE, _MIN_SAMPLES - 1)

        times["flashlib"] = median_ms(in_flashlib, 3)
        theirs = in_flashlib()
        score = adjusted_rand_score(model.labels_, theirs)
        note += f"; flashlib (approximate): {_summary(theirs)}, ARI {score:.3f}"
    exact = _edges_lightest_across_their_cuts(frame, rows, model.minimum_spanning_tree_), _CUTS
    report.add(Measurement(f"`hdbscan`, {len(rows):,} rows {where}", ms, times, cold, exact, note))


def _edges_lightest_across_their_cuts(frame: pd.DataFrame, rows: cupy.ndarray, tree: np.ndarray) -> int:
    """A tree is the least one if each edge is the lightest between its two sides. This tries a sample."""
    count, wide = len(rows), rows.astype(np.float64)
    ends = tree[:, :2].T.astype(np.int64)
    order, parents = csgraph.depth_first_order(
        coo_array((np.ones(count - 1), ends), (count, count)), 0, False
    )
    weights, sizes = np.zeros(count), np.ones(count, np.int64)
    weights[np.where(parents[ends[0]] == ends[1], *ends)] = tree[:, 2]
    for row, parent in zip(order[:0:-1].tolist(), parents[order[:0:-1]].tolist(), strict=True):
        sizes[parent] += sizes[row]
    # The larger a side, the less its edge follows from the rows' nearest neighbours.
    chances = np.where(sizes[order] <= _LARGEST_SIDE, sizes[order] ** 2.0, 0)
    cores, squared = frame.gpuvec.kneighbors(k=_MIN_SAMPLES - 1)[0][:, -1], (wide * wide).sum(axis=1)
    right = 0
    for start in np.random.default_rng(0).choice(count, _CUTS, replace=False, p=chances / chances.sum()):
        side = cupy.asarray(order[start : start + sizes[order[start]]])
        pairs = -2 * wide[side] @ wide.T
        pairs += squared[side, None]
        pairs += squared
        reach = cupy.maximum(cupy.maximum(pairs, cores[side, None] ** 2, out=pairs).min(axis=0), cores**2)
        reach[side] = np.inf
        right += abs(float(reach.min()) - weights[order[start]] ** 2) < 1e-12
    return int(right)


def _dbscan_agrees(report: Report, name: str, rows: cupy.ndarray, eps: float, metric: str) -> None:
    ours, theirs = (
        kind(eps, min_samples=_MIN_SAMPLES, metric=metric) for kind in (ag.DBSCAN, cluster.DBSCAN)
    )
    on_host = rows.get().astype(np.float64)
    ms, times = median_ms(lambda: ours.fit(rows), 3), {"scikit-learn": once_ms(lambda: theirs.fit(on_host))}
    is_core = [np.isin(np.arange(len(rows)), model.core_sample_indices_) for model in (ours, theirs)]
    exact = int(((ours.labels_ == theirs.labels_) & (is_core[0] == is_core[1])).sum()), len(rows)
    report.add(Measurement(f"DBSCAN, {len(rows):,} {name}", ms, times, None, exact, _summary(ours.labels_)))


def _hdbscan_agrees(report: Report, name: str, rows: cupy.ndarray, metric: str) -> None:
    """The exact count is of edges whose weight is that of scikit-learn's."""
    # Its trees are slower than its matrix on wide rows.
    given = {"metric": metric, "algorithm": "brute" if rows.shape[1] > _AXES else "auto", "copy": True}
    ours, theirs = (kind(_MIN_CLUSTER_SIZE, _MIN_SAMPLES, **given) for kind in (ag.HDBSCAN, cluster.HDBSCAN))
    on_host = rows.get().astype(np.float64)
    ms, times = median_ms(lambda: ours.fit(rows), 3), {"scikit-learn": once_ms(lambda: theirs.fit(on_host))}
    same = np.isclose(ours.minimum_spanning_tree_[:, 2], theirs._single_linkage_tree_["value"], 1e-10, 1e-12)
    note = f"{_summary(ours.labels_)}; ARI {adjusted_rand_score(ours.labels_, theirs.labels_):.4f}"
    exact = int(same.sum()), len(same)
    report.add(Measurement(f"HDBSCAN, {len(rows):,} {name}", ms, times, None, exact, note))


def _summary(labels: np.ndarray) -> str:
    return f"{labels.max() + 1:,} clusters, {(labels < 0).mean():.0%} noise"
