"""Radius search, joins, de-duplication and the metrics that no screen serves, on a GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
import pandas as pd

import arrowgpu as ag
from benchmarks import peers
from benchmarks.check import exact_hits
from benchmarks.gpu_search import card_limits, frame_of
from benchmarks.report import Measurement, Report
from benchmarks.timing import in_turns_ms, median_ms, once_ms

_JOINED = 100_000
_differing_bits = cupy.ReductionKernel(
    "uint64 x, uint64 q", "int32 d", "__popcll(x ^ q)", "a + b", "d = a", "0"
)


def compare(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    report.section("Matching on glosses-1m")
    _radius(report, rows, queries)
    _joins(report, rows)
    _one_to_one(report, rows)
    _duplicates(report, rows)
    _manhattan(report, rows, queries[:1000])
    _hamming(report)


def compare_in_cudf(report: Report, rows: cupy.ndarray) -> None:
    report.section("Joins of cuDF frames on glosses-1m")
    _joins_by(report, rows, 10_000, ["integers", "text"], ag.to_cudf)


def _radius(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    frame = frame_of(rows)
    nearest = frame.gpuvec.kneighbors(queries, 1000)[0]
    radius = float(cupy.sort(nearest.ravel())[10 * len(queries)])
    hits = frame.gpuvec.search(queries, max_distance=radius)
    counts = np.bincount(hits._query, minlength=len(queries))
    # Against the k-nearest search, which is checked against float64 elsewhere.
    agreeing = np.minimum(counts, 1000) == (nearest <= radius).sum(axis=1).get()
    times = {"k=10": median_ms(lambda: frame.gpuvec.search(queries), 9)}
    if peers.installed("torch"):
        times["torch"] = median_ms(peers.torch_within(rows, queries, 1 - radius**2 / 2), 1)
    ms = median_ms(lambda: frame.gpuvec.search(queries, max_distance=radius), 9)
    note = f"{counts.mean():.1f} hits a query, at most {counts.max():,}"
    report.add(
        Measurement(
            "Radius, 10,000 queries, rows returned",
            ms,
            times,
            None,
            (int(counts[agreeing].sum()), len(hits)),
            note,
        )
    )


def _asked(rows: cupy.ndarray) -> cupy.ndarray:
    return rows[:_JOINED] + rows[-_JOINED:] / 2


def _joins(report: Report, rows: cupy.ndarray) -> None:
    asked = _asked(rows)
    left, right = frame_of(asked), frame_of(rows)
    cold = once_ms(lambda: left.gpuvec.join_nearest(right))
    joined = left.gpuvec.join_nearest(right)[:2000]
    found = [cupy.asarray(joined[name].to_numpy()[:, None]) for name in ("_distance", "index_right")]
    exact = exact_hits(rows, asked[:2000], (found[0], found[1]), "euclidean"), 2000
    times = {"torch": once_ms(peers.torch_search(rows, asked, 1))} if peers.installed("torch") else {}
    report.add(
        Measurement(
            "`join_nearest`, 100,000 x 1M",
            median_ms(lambda: left.gpuvec.join_nearest(right)),
            times,
            cold,
            exact,
        )
    )
    _joins_by(report, rows, 10_000, ["integers", "text", "categories"])
    _joins_by(report, rows, 100, ["integers"])


def _joins_by(
    report: Report,
    rows: cupy.ndarray,
    groups: int,
    kinds: list[str],
    convert: Callable[[Any], Any] | None = None,
) -> None:
    asked, random, expected = _asked(rows), np.random.default_rng(0), []
    query_keys, row_keys = (random.integers(0, groups, len(side)) for side in (asked, rows))
    for query_id in range(100):
        members = np.flatnonzero(row_keys == query_keys[query_id])
        squared = ((rows[members] - asked[query_id].astype(np.float64)) ** 2).sum(axis=1)
        expected.append(members[int(squared.argmin())])
    beside = {}
    if peers.installed("torch"):
        beside["torch"] = peers.torch_search_by(rows, row_keys, asked, query_keys)
    names = pd.array([f"shop {key}" for key in range(groups)], "string[pyarrow]")
    values = {"integers": np.arange(groups), "text": names, "categories": pd.Categorical(names)}
    for kind in kinds:
        left, right = frame_of(asked), frame_of(rows)
        left["key"], right["key"] = values[kind].take(query_keys), values[kind].take(row_keys)
        if convert is not None:
            left, right = convert(left), convert(right)
        join = partial(left.gpuvec.join_nearest, right, by="key", columns=["id_left", "id_right"])
        exact = int((join()["id_right"].to_numpy()[:100] == expected).sum()), 100
        work = f"`join_nearest` `by` {groups:,} groups of {kind}, ids returned"
        ms, *times = in_turns_ms(join, *beside.values(), repeats=15)
        report.add(Measurement(work, ms, dict(zip(beside, times, strict=True)), None, exact))


def _one_to_one(report: Report, rows: cupy.ndarray) -> None:
    picked = cupy.asarray(np.random.default_rng(0).permutation(len(rows))[: 2 * _JOINED])
    ours, theirs = rows[picked[:_JOINED]], rows[picked[_JOINED:]]
    lefts = {
        "`one_to_one`, 100,000 x 100,000": ours,
        "The same, where the left is copies of 100 rows": ours[cupy.arange(_JOINED) % 100],
        "The same, where the left is near copies of one row": ours[0] + ours / 100,
    }
    for work, asked in lefts.items():
        report.add(_matched(asked, theirs, work))


def _matched(asked: cupy.ndarray, rows: cupy.ndarray, work: str) -> Measurement:
    left, right = frame_of(asked), frame_of(rows)

    def join(one_to_one: bool = True) -> pd.DataFrame:
        return left.gpuvec.join_nearest(right, one_to_one=one_to_one, columns=["id_left"])

    cold, pairs = once_ms(join), join()
    ours, theirs = np.full(len(asked), np.inf), np.full(len(rows), np.inf)
    ours[pairs.id_left], theirs[pairs.index_right] = pairs._distance, pairs._distance
    # Nearest first is the one choice in which no two rows are nearer to each other than to their partners.
    wide, reached, exact = rows.astype(np.float64), cupy.asarray(theirs), 0
    for query_id, partner in zip(pairs.id_left[::200], pairs.index_right[::200], strict=True):
        distances = cupy.linalg.norm(wide - asked[query_id], axis=1)
        is_true = abs(float(distances[partner]) - ours[query_id]) <= 1e-12 * ours[query_id]
        exact += is_true and not (distances < cupy.minimum(reached, ours[query_id]) * (1 - 1e-12)).any()
    times = {"without it": median_ms(lambda: join(False))}
    note = f"{pairs.index_right.nunique():,} right rows in {len(pairs):,} pairs"
    return Measurement(work, median_ms(join, 3), times, cold, (exact, len(pairs[::200])), note)


def _duplicates(report: Report, rows: cupy.ndarray) -> None:
    frame = frame_of(rows)

    def drop() -> object:
        return frame.gpuvec.drop_duplicates(0.05, metric="cosine")

    cold = once_ms(drop)
    # Greedy in row order is the one choice in which exactly the dropped rows follow a near, kept one.
    is_dropped = frame.gpuvec.duplicated(0.05, metric="cosine").to_numpy()
    pairs = frame.gpuvec.search(rows, max_distance=0.05, metric="cosine", where=~is_dropped, columns=["id"])
    follows = np.zeros(len(rows), bool)
    follows[pairs._query[pairs.id < pairs._query]] = True
    exact = int((follows == is_dropped).sum()), len(rows)
    note = f"{is_dropped.sum():,} rows dropped"
    times = {"torch": once_ms(peers.torch_duplicated(rows, 0.95))} if peers.installed("torch") else {}
    report.add(Measurement("`drop_duplicates` at cosine 0.05", median_ms(drop, 1), times, cold, exact, note))


def _manhattan(report: Report, rows: cupy.ndarray, queries: cupy.ndarray) -> None:
    frame = frame_of(rows)
    ms = median_ms(lambda: frame.gpuvec.kneighbors(queries, metric="manhattan"), 3)
    positions = frame.gpuvec.kneighbors(queries, metric="manhattan")[1]
    expected = [abs(rows - query.astype(np.float64)).sum(axis=1).argsort()[:10] for query in queries[:20]]
    exact = int((positions[:20] == cupy.stack(expected)).sum()), 200
    times = (
        {"torch": median_ms(peers.torch_manhattan(rows, queries, 10), 1)} if peers.installed("torch") else {}
    )
    report.add(Measurement("1,000 `manhattan` queries", ms, times, None, exact))


def _hamming(report: Report) -> None:
    codes = cupy.random.default_rng(0).integers(0, 2**32, (10_000_001, 32), np.uint32).view(np.uint8)
    frame, query = frame_of(codes[:-1]), codes[-1]

    def in_cupy() -> cupy.ndarray:
        return _differing_bits(codes[:-1].view(np.uint64), query.view(np.uint64), axis=1).argsort()[:10]

    ms = median_ms(lambda: frame.gpuvec.kneighbors(query, metric="bit_hamming"), 49)
    exact = int((frame.gpuvec.kneighbors(query, metric="bit_hamming")[1][0] == in_cupy()).sum()), 10
    note = f"{codes.nbytes / ms / card_limits()[1]:.0%} of memory bandwidth"
    report.add(
        Measurement(
            "1 `bit_hamming` query, 10M x 1,024 random bits",
            ms,
            {"CuPy": median_ms(in_cupy)},
            None,
            exact,
            note,
        )
    )
