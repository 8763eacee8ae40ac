"""k-means on a GPU: against its peers, against one read of the column, and its seeding against its rounds."""

from functools import partial
from typing import Any

import cupy
import numpy as np

import arrowgpu as ag
from arrowgpu.cluster.kmeans import Lloyd
from arrowgpu.cluster.kmeans_rows import ClusteredColumn
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from benchmarks import peers
from benchmarks.gpu_search import frame_of
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

_ROUNDS = 20
_CHECKED_AT_ONCE = 1 << 16


def compare(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    report.section("k-means on glosses-1m")
    for clusters in (1024, 16):
        frame = frame_of(rows)
        model = ag.KMeans(clusters, init=rows[:clusters].get(), max_iter=_ROUNDS, tol=0)
        fit = partial(model.fit, frame.embedding)
        cold, ms = once_ms(fit), median_ms(fit)
        times, note = peer_times(rows, model) if clusters > 16 else _reads(frame.embedding, rows, model, ms)
        work = f"k={clusters:,}, {model.n_iter_} rounds from the first rows"
        report.add(Measurement(work, ms, times, cold, _exact_labels(rows, model), note))
        _seeding(report, rows, model, ms)
    _streamed(report, rows)


def peer_times(rows: cupy.ndarray, model: ag.KMeans, flashlib: bool = True) -> tuple[dict[str, float], str]:
    times, note, first = {}, f"inertia {model.inertia_:,.0f}", rows[: model.n_clusters]
    if peers.installed("cuvs"):
        from cuvs.cluster import kmeans

        settings = kmeans.KMeansParams(
            n_clusters=len(first), init_method="Array", max_iter=_ROUNDS, tol=1e-30
        )
        _, inertia, _ = kmeans.fit(settings, rows, first.copy())
        times["cuVS"] = once_ms(lambda: kmeans.fit(settings, rows, first.copy()))
        note += f", {model.inertia_ / inertia - 1:+.4%} from cuVS's" if inertia else ""
    if flashlib and peers.installed("flashlib"):
        import torch
        from flashlib import flash_kmeans

        halves = torch.from_dlpack(rows).half()
        times["flashlib, float16 rows"] = median_ms(
            lambda: flash_kmeans(
                halves, len(first), max_iters=_ROUNDS, init_centroids=halves[None, : len(first)].clone()
            ),
            3,
        )
    return times, note


def _reads(column: Any, rows: cupy.ndarray, model: ag.KMeans, ms: float) -> tuple[dict[str, float], str]:
    target = cupy.empty_like(rows)
    read_ms = median_ms(lambda: target.data.copy_from_device_async(rows.data, rows.nbytes)) / 2
    one_round = ag.KMeans(model.n_clusters, init=model.init, max_iter=1)
    each = (ms - median_ms(partial(one_round.fit, column))) / (model.n_iter_ - 1) / read_ms
    whole = ms / model.n_iter_ / read_ms
    return {}, f"a further round takes {each:.2f} reads of the column; the whole fit, {whole:.2f} a round"


def _seeding(report: Report, rows: cupy.ndarray, model: ag.KMeans, rounds_ms: float) -> None:
    """The public API has no call that only seeds."""
    vectors, clusters = Dense(rows), model.n_clusters

    def seed() -> cupy.ndarray:
        column = ClusteredColumn(vectors, Metric.EUCLIDEAN, clusters)
        return Lloyd(column, column.survey().sizes).seeds("k-means++", clusters, np.random.default_rng(0))

    ms = median_ms(seed, 3)
    seeded = ag.KMeans(clusters, init=seed(), max_iter=_ROUNDS, tol=0).fit(rows)
    rounds = ms / rounds_ms * model.n_iter_
    note = f"costs {rounds:.1f} rounds; inertia {seeded.inertia_:,.0f} after {seeded.n_iter_}"
    report.add(Measurement(f"k-means++, k={clusters:,}", ms, note=note))


def _streamed(report: Report, rows: cupy.ndarray) -> None:
    on_host, model = ag.tensor(rows.get()), ag.KMeans(1024, init=rows[:1024].get(), max_iter=3, tol=0)
    labels, centres = model.fit(rows).labels_, model.cluster_centers_
    with ag.option_context(memory_limit=rows.nbytes // 4):
        ms = median_ms(lambda: model.fit(on_host), 1)
    same = int((model.labels_ == labels).sum()) if np.array_equal(model.cluster_centers_, centres) else 0
    work = "k=1,024, 3 rounds, from the host with `memory_limit` a quarter of the column"
    report.add(Measurement(work, ms, exact=(same, len(rows)), note="checked against the fit in memory"))


def _exact_labels(rows: cupy.ndarray, model: ag.KMeans) -> tuple[int, int]:
    """The labels that a float64 product confirms, to its rounding; none if the inertia is off."""
    centres, labels, exact, inertia = (
        cupy.asarray(model.cluster_centers_),
        cupy.asarray(model.labels_),
        0,
        0.0,
    )
    for start in range(0, len(rows), _CHECKED_AT_ONCE):
        part = rows[start : start + _CHECKED_AT_ONCE].astype(np.float64)
        squared = (part * part).sum(axis=1)[:, None] + (centres * centres).sum(axis=1) - 2 * part @ centres.T
        own = squared[cupy.arange(len(part)), labels[start : start + len(part)]]
        exact += int((own <= squared.min(axis=1) + 1e-12).sum())
        inertia += float(own.sum())
    return exact if np.isclose(inertia, model.inertia_, rtol=1e-10) else 0, len(rows)
