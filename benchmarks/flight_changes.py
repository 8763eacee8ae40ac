"""Upserts on a server in another process: against the table's size, and against a fresh table."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import arrowgpu as ag
from arrowgpu.vectors.arrays import namespace, to_host
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

_UPSERTED, _UPSERTS = 1000, 140
# Of glosses-1m, about the most that is ever left unmerged.
_UNMERGED_UPSERTS = 122
_REWRITES, _UPSERTS_IN_A_REWRITE = 5, 25
_SINGLE_QUERIES = 40
_PAUSE_SECONDS = 1.5
_MEMORY = {
    "resident_bytes": "Host memory",
    "device_bytes": "Device memory",
    "device_pool_bytes": "The device's pool",
}


def compare(report: Report, rows: Any, queries: Any) -> None:
    report.section("Changes to a served table")
    queries = to_host(queries)
    with tempfile.TemporaryDirectory() as folder, serving([], ["--data", folder]) as (in_memory, on_disk):
        by_size(report, in_memory, rows, queries)
        after_rewrites(report, on_disk, Path(folder), to_host(rows[: len(rows) // 5]), queries)


def by_size(report: Report, client: Any, rows: Any, queries: np.ndarray) -> None:
    """On a tenth of the rows, on all, and on ten times as many."""
    own, tenth = to_host(rows), len(rows) // 10
    client.put("t", table_of(own[:tenth]))
    small = upserts(report, client, tenth, queries, {})
    whole = table_of(own)
    replaced = once_ms(lambda: (client.put("t", whole), client.search("t", queries[0], columns=["id"])))
    beside_a_slow_filter(report, client, own[:tenth], queries)
    fresh = search_ms(client, queries)

    def unmerged() -> None:
        against_fresh(report, f"after {_UNMERGED_UPSERTS} upserts", search_ms(client, queries), fresh)

    upserts(report, client, len(own), queries, {"replacing the table": replaced}, unmerged)
    client.put("t", (table_of(blended(rows, part), part * len(own)) for part in range(10)))
    upserts(report, client, 10 * len(own), queries, {f"on {tenth:,} rows": small})
    client.drop("t")


def upserts(
    report: Report,
    client: Any,
    count: int,
    queries: np.ndarray,
    peers: dict[str, float],
    while_unmerged: Callable[[], None] = lambda: None,
) -> float:
    """Random rows get the values of queries, and the search that follows must find one of them."""
    random, times, found = np.random.default_rng(0), [], 0
    client.search("t", queries[0])
    size = min(_UPSERTED, len(queries))
    for done in range(_UPSERTS):
        if done == _UNMERGED_UPSERTS:
            while_unmerged()
        ids = random.choice(count, size, replace=False)
        values = queries[random.choice(len(queries), size)]
        values += 0.01 * random.standard_normal(values.shape, np.float32)
        table, hits = table_of(values).set_column(0, "id", pa.array(ids)), []

        def upsert_and_search(table: pa.Table = table, query: Any = values[0], hits: list = hits) -> None:
            client.put("t", table, mode="upsert", key="id")
            hits.append(client.search("t", query, 10, columns=["id"]))

        times.append(once_ms(upsert_and_search))
        found += hits[0].slice(0, 1).to_pylist() == [{"id": ids[0], "_distance": 0}]
    first, *times = times
    note = f"mean {statistics.mean(times):.1f} ms, slowest {max(times):.0f} ms"
    work, ms = f"Upsert of {size:,} rows and a search, on {count:,} rows", statistics.median(times)
    report.add(Measurement(work, ms, peers, first, (found, _UPSERTS), note))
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


def after_rewrites(report: Report, client: Any, folder: Path, rows: np.ndarray, queries: np.ndarray) -> None:
    """Each pass gives every id another's vector, in random order. Room is measured after every upsert."""
    random, rooms = np.random.default_rng(0), []
    # A server's own memory, with its libraries loaded, is not the table's.
    client.put("t", table_of(rows[: len(rows) // 10]))
    search_ms(client, queries)
    client.drop("t")
    empty = room_of(client, folder, {})
    client.put("t", table_of(rows))
    fresh, fresh_room = search_ms(client, queries), room_of(client, folder, empty)
    for _ in range(_REWRITES):
        ids = random.permutation(len(rows))
        for part in np.array_split(np.arange(len(rows)), _UPSERTS_IN_A_REWRITE):
            client.put("t", table_of(rows[part]).set_column(0, "id", pa.array(ids[part])), "upsert", key="id")
            client.search("t", queries[0])
            rooms.append(room_of(client, folder, empty))
    after = f"after {_REWRITES} rewrites of {len(rows):,} rows"
    against_fresh(report, f"right {after}", search_ms(client, queries), fresh)
    time.sleep(_PAUSE_SECONDS)
    settled = search_ms(client, queries)
    rooms.append(room_of(client, folder, empty))
    found = client.search("t", queries, 10, columns=["id"])["id"].to_numpy()
    frame = pd.DataFrame({"id": ids, "embedding": ag.tensor(rows)})
    expected = frame.gpuvec.search(queries, 10, columns=["id"])["id"].to_numpy()
    against_fresh(
        report, f"{after} and a pause", settled, fresh, (int((found == expected).sum()), len(found))
    )
    print(f"\n| Room | Fresh, MB | {after.capitalize()} | At most |\n|---|---|---|---|")
    for name, own in fresh_room.items():
        most = max(room[name] for room in rooms)
        print(f"| {name} | {own / 1e6:,.0f} | {rooms[-1][name] / own:.2f}x | {most / own:.2f}x |", flush=True)


def search_ms(client: Any, queries: np.ndarray) -> dict[str, float]:
    singles = itertools.cycle(queries)
    return {
        "One query": median_ms(lambda: client.search("t", next(singles), columns=["id"]), _SINGLE_QUERIES),
        f"{len(queries):,} queries": median_ms(lambda: client.search("t", queries, columns=["id"])),
    }


def against_fresh(
    report: Report, when: str, times: dict[str, float], fresh: dict[str, float], exact: Any = None
) -> None:
    """`exact` is of the batch."""
    for (work, ms), checked in zip(times.items(), (None, exact), strict=True):
        note = f"{ms / fresh[work]:.2f}x as long"
        report.add(Measurement(f"{work}, {when}", ms, {"a fresh table": fresh[work]}, None, checked, note))


def room_of(client: Any, folder: Path, empty: dict[str, int]) -> dict[str, int]:
    memory = client.health()["memory"]
    disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    room = {"Disk": disk, **{name: memory[key] for key, name in _MEMORY.items() if key in memory}}
    return {name: max(1, nbytes - empty.get(name, 0)) for name, nbytes in room.items()}


def blended(rows: Any, part: int) -> np.ndarray:
    """Other rows of the same kind, each between two of these."""
    return to_host(rows if not part else 0.8 * rows + 0.6 * namespace(rows).roll(rows, 7919 * part, axis=0))


def table_of(rows: np.ndarray, first: int = 0) -> pa.Table:
    vectors = pa.FixedShapeTensorArray.from_numpy_ndarray(rows)
    return pa.table({"id": np.arange(first, first + len(rows)), "embedding": vectors})


@contextmanager
def serving(*flags: list[str]) -> Iterator[list[Any]]:
    """The client of a server for each list of flags."""
    with ExitStack() as stack:
        processes = []
        for own in flags:
            command = [sys.executable, "-m", "arrowgpu", "serve", "--port", "0", *own]
            process = subprocess.Popen(
                command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)
        yield [stack.enter_context(ag.connect(process.stdout.readline())) for process in processes]
