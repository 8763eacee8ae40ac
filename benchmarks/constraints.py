"""`exclude`, `distinct` and `diversity` on a GPU, each against the same call without it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from arrowgpu.vectors.arrays import namespace, to_host
from arrowgpu.vectors.sorting import argsort
from benchmarks.gpu_search import frame_of
from benchmarks.report import Measurement, Report
from benchmarks.timing import in_turns_ms

_K, _SEEN, _CANDIDATES, _DIVERSITY = 10, 100, 100, 0.5
_CLUSTERS, _GROUP_ROWS = 1000, 10
_CHECKED = 20


def compare(report: Report, rows: Any, queries: Any) -> None:
    report.section("Constraints on glosses-1m")
    frame, count = frame_of(rows), len(rows)
    frame["cluster"] = clusters = frame.gpuvec.kmeans(_CLUSTERS, random_state=0).to_numpy(np.int64)
    # Each row joins the nearest of a tenth of the rows.
    frame["group"] = groups = to_host(frame[::_GROUP_ROWS].gpuvec.kneighbors(rows, 1)[1])[:, 0]
    frame["most"] = most = np.where(clusters < 0.9 * _CLUSTERS, 0, clusters)
    seen = to_host(frame.gpuvec.kneighbors(queries, _SEEN)[1])
    search, work = partial(frame.gpuvec.search, queries, k=_K, columns=["id"]), f"{len(queries):,} queries"

    def add(work: str, call: Callable[..., Any], asked: Any, expected: Any, **arguments: Any) -> None:
        plain = partial(call, k=_CANDIDATES) if "diversity" in arguments else call
        constrained = partial(call, **arguments)
        exact = _exact(constrained(), rows, asked, expected)
        ms, without = in_turns_ms(constrained, plain)
        report.add(
            Measurement(work, ms, {"without it": without}, None, exact, f"{ms / without:.2f}x as long")
        )

    def unseen(query: int, order: np.ndarray, _: np.ndarray) -> np.ndarray:
        return order[~np.isin(order, seen[query])]

    add(f"{work} that exclude their {_SEEN} nearest rows", search, queries, unseen, exclude={"id": seen})
    add(f"{work}, `distinct` over groups of ten", search, queries, partial(_firsts, groups), distinct="group")
    add("The same, where one group has most rows", search, queries, partial(_firsts, most), distinct="most")
    varied = partial(_varied, rows)
    add(f"{work}, `diversity`, against k={_CANDIDATES}", search, queries, varied, diversity=_DIVERSITY)

    asked = rows[: count // 10]
    left = frame_of(asked).assign(cluster=clusters[: len(asked)], most=most[: len(asked)])

    def join(**arguments: Any) -> pd.DataFrame:
        pairs = left.gpuvec.join_nearest(frame, columns=["id_left", "id_right"], **arguments)
        return pairs.rename(columns={"id_left": "_query", "id_right": "id"})

    work = f"`join_nearest` of {len(asked):,} rows that exclude their own cluster of {_CLUSTERS:,}"
    add(work, join, asked, partial(_nearest_other, clusters), exclude="cluster")
    add(
        "The same, where one cluster has most rows",
        join,
        asked,
        partial(_nearest_other, most),
        exclude="most",
    )


def _exact(hits: pd.DataFrame, rows: Any, queries: Any, expected: Callable[..., Any]) -> tuple[int, int]:
    """`expected` picks a query's hits from all rows in order. Rows at one distance may swap."""
    exact = checked = 0
    for query in range(0, len(queries), len(queries) // _CHECKED):
        distances = _distances(rows, queries[query])
        order, distances = to_host(argsort(distances)), to_host(distances)
        wanted = expected(query, order, distances)[:_K]
        found, checked = hits.id[hits._query == query].to_numpy(), checked + len(wanted)
        if len(found) == len(wanted):
            exact += int(np.isclose(distances[found], distances[wanted], 1e-12, 0).sum())
    return exact, checked


def _distances(rows: Any, query: Any) -> Any:
    return namespace(rows).linalg.norm(rows - query.astype(np.float64), axis=1)


def _firsts(groups: np.ndarray, _: int, order: np.ndarray, __: np.ndarray) -> np.ndarray:
    return order[np.sort(np.unique(groups[order], return_index=True)[1])]


def _nearest_other(keys: np.ndarray, query: int, order: np.ndarray, _: np.ndarray) -> np.ndarray:
    return order[keys[order] != keys[query]][:1]


def _varied(rows: Any, _: int, order: np.ndarray, distances: np.ndarray) -> np.ndarray:
    near, picks = order[:_CANDIDATES], [0]
    vectors = to_host(rows[namespace(rows).asarray(near)])
    while len(picks) < _K:
        to_picks = np.min([_distances(vectors, vectors[at]) for at in picks], axis=0)
        scores = (1 - _DIVERSITY) * distances[near] - _DIVERSITY * to_picks
        scores[picks] = np.inf
        picks.append(int(scores.argmin()))
    return near[picks]
