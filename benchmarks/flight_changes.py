"""Upserts on a server in another process: against the table's size, and against a fresh table."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import arrowgpu as ag
from arrowgpu.vectors.arrays import namespace, to_host
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

_UPSERTED, _UPSERTS = 1000, 150
_REWRITES, _UPSERTS_IN_A_REWRITE, _SAMPLES = 5, 40, 8
_SINGLE_QUERIES = 40


def compare(report: Report, rows: Any, queries: Any) -> None:
    report.section("Changes to a served table")
    queries = to_host(queries)
    by_size(report, rows, queries)
    after_rewrites(report, to_host(rows[: len(rows) // 5]), queries)


def by_size(report: Report, rows: Any, queries: np.ndarray) -> None:
    """On a tenth of the rows, on all, and on ten times as many."""
    own, tenth = to_host(rows), len(rows) // 10
    with serving() as client:
        client.put("t", table_of(own[:tenth]))
        small = upserts(report, client, tenth, queries, {})
        whole = table_of(own)
        client.put("t", whole)
        client.search("t", queries[0])
        replaced = once_ms(lambda: (client.put("t", whole), client.search("t", queries[0], columns=["id"])))
        upserts(report, client, len(own), queries, {"replacing the table": replaced})
        beside_a_slow_filter(report, client, own[:tenth], queries)
        client.put("t", (table_of(blended(rows, part), part * len(own)) for part in range(10)))
        upserts(report, client, 10 * len(own), queries, {f"on {tenth:,} rows": small})


def upserts(report: Report, client: Any, count: int, queries: np.ndarray, peers: dict[str, float]) -> float:
    """Random rows get the values of queries, and the search that follows must find one of them."""
    random, times, found = np.random.default_rng(0), [], 0
    client.search("t", queries[0])
    size = min(_UPSERTED, len(queries))
    for _ in range(_UPSERTS + 1):
        ids = random.choice(count, size, replace=False)
        values = queries[:size] + random.normal(0, 0.01, (size, queries.shape[1])).astype(queries.dtype)
        table, hits = table_of(values).set_column(0, "id", pa.array(ids)), []

        def upsert_and_search(table: pa.Table = table, query: Any = values[0], hits: list = hits) -> None:
            client.put("t", table, mode="upsert", key="id")
            hits.append(client.search("t", query, 10, columns=["id"]))

        times.append(once_ms(upsert_and_search))
        found += hits[0].slice(0, 1).to_pylist() == [{"id": ids[0], "_distance": 0}]
    first, *times = times
    note = f"mean {statistics.mean(times):.1f} ms, slowest {max(times):.0f} ms"
    work, ms = f"Upsert of {size:,} rows and a search, on {count:,} rows", statistics.median(times)
    report.add(Measurement(work, ms, peers, first, (found, _UPSERTS + 1), note))
    return ms


def beside_a_slow_filter(report: Report, client: Any, rows: np.ndarray, queries: np.ndarray) -> None:
    """Single queries of another table, while "t" is searched with the longest filter allowed."""
    where = [("id", "!=", at) for at in range(client.health()["limits"]["filter_terms"])]
    client.put("other", table_of(rows))

    def search() -> pa.Table:
        return client.search("other", queries[0], 10, columns=["id"])

    alone, times = median_ms(search, _SINGLE_QUERIES), []
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(once_ms, lambda: client.search("t", queries[0], where=where))
        while not slow.done():
            times.append(once_ms(search))
    client.drop("other")
    work = f"One query, while another table gets a filter of {len(where):,} triples"
    note = f"slowest {max(times):.0f} ms; the filter takes {slow.result():,.0f} ms"
    report.add(Measurement(work, statistics.median(times), {"alone": alone}, note=note))


def after_rewrites(report: Report, rows: np.ndarray, queries: np.ndarray) -> None:
    """Each pass gives every id another's vector, in random order. The last is sampled as it goes."""
    random, samples = np.random.default_rng(0), []
    with (
        tempfile.TemporaryDirectory() as changed_folder,
        tempfile.TemporaryDirectory() as fresh_folder,
        serving("--data", changed_folder) as changed,
        serving("--data", fresh_folder) as fresh,
    ):
        for client in (changed, fresh):
            client.put("t", table_of(rows))
        for turn in range(_REWRITES):
            ids = random.permutation(len(rows))
            for at, part in enumerate(np.array_split(np.arange(len(rows)), _UPSERTS_IN_A_REWRITE)):
                changed.put(
                    "t", table_of(rows[part]).set_column(0, "id", pa.array(ids[part])), "upsert", key="id"
                )
                if turn == _REWRITES - 1 and at >= _UPSERTS_IN_A_REWRITE - _SAMPLES:
                    samples.append(
                        (costs(changed, changed_folder, queries), costs(fresh, fresh_folder, queries))
                    )
        found = changed.search("t", queries, 10, columns=["id"])
    frame = pd.DataFrame({"id": ids, "embedding": ag.tensor(rows)})
    expected = frame.gpuvec.search(queries, 10, columns=["id"])["id"].to_numpy()
    exact = int((found["id"].to_numpy() == expected).sum()), len(expected)
    ratios = {name: [ours[name] / theirs[name] for ours, theirs in samples] for name in samples[0][0]}
    shown = {name: f"{own[-1]:.2f}x, at most {max(own):.2f}x" for name, own in ratios.items()}
    (ours, theirs), after = samples[-1], f"after {_REWRITES} rewrites of {len(rows):,} rows"
    for work, name in ((f"{len(queries):,} queries", "batch"), ("One query", "single")):
        report.add(
            Measurement(
                f"{work}, {after}",
                ours[name],
                {"a fresh table": theirs[name]},
                exact=exact if name == "batch" else None,
                note=shown.pop(name),
            )
        )
    print(f"\nRoom {after}, to a fresh table's: " + "; ".join(map(" ".join, shown.items())), flush=True)


def costs(client: Any, folder: str, queries: np.ndarray) -> dict[str, float]:
    singles = iter(np.resize(queries, (_SINGLE_QUERIES + 1, queries.shape[1])))
    return {
        "batch": median_ms(lambda: client.search("t", queries, 10, columns=["id"]), 3),
        "single": median_ms(lambda: client.search("t", next(singles), 10, columns=["id"]), _SINGLE_QUERIES),
        "disk": sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()),
        **{
            name.removesuffix("_bytes").replace("_", " "): nbytes
            for name, nbytes in client.health()["memory"].items()
            if name in ("resident_bytes", "device_bytes", "device_pool_bytes")
        },
    }


def blended(rows: Any, part: int) -> np.ndarray:
    """Other rows of the same kind, each between two of these."""
    return to_host(rows if not part else 0.8 * rows + 0.6 * namespace(rows).roll(rows, 7919 * part, axis=0))


def table_of(rows: np.ndarray, first: int = 0) -> pa.Table:
    vectors = pa.FixedShapeTensorArray.from_numpy_ndarray(rows)
    return pa.table({"id": np.arange(first, first + len(rows)), "embedding": vectors})


@contextmanager
def serving(*arguments: str) -> Iterator[Any]:
    command = [sys.executable, "-m", "arrowgpu", "serve", "--port", "0", *arguments]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            with ag.connect(process.stdout.readline()) as client:
                yield client
        finally:
            process.terminate()
