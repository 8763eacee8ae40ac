"""A server in another process, over loopback: against the local call, and against a bare Flight server."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.vectors.arrays import to_host
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

_CLIENTS = 64
_CLIENT_PROCESSES = min(16, os.cpu_count() or 1)
_SETTLING_SECONDS = 0.3
_SINGLE_QUERIES = 1000
_MESSAGE_BYTES = 4 << 20


@dataclass
class Started:
    address: str
    bare_address: str
    workers: list[subprocess.Popen]


def compare(report: Report, rows: Any, queries: Any) -> None:
    report.section("Flight on glosses-1m")
    frame = pd.DataFrame({"id": np.arange(len(rows)), "embedding": ag.tensor(rows, copy=True)})
    with started() as processes:
        # This leaves the table on the server.
        transfers(report, processes, ag.to_arrow(frame))
        batch_search(report, processes, frame, to_host(queries))
        single_queries(report, processes, frame, to_host(queries))


@contextmanager
def started() -> Iterator[Started]:
    with ExitStack() as stack:

        def start(*arguments: str) -> subprocess.Popen:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments], cwd=Path(__file__).parents[1], **pipes
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        servers = [start("arrowgpu", "serve", "--port", "0"), start("benchmarks.flight_processes", "bare")]
        workers = [start("benchmarks.flight_processes", "clients") for _ in range(_CLIENT_PROCESSES)]
        lines = [process.stdout.readline().decode().strip() for process in servers + workers]
        yield Started(lines[0], lines[1], workers)


def transfers(report: Report, processes: Started, table: pa.Table) -> None:
    """Both servers get batches of 4 MiB, at which Flight is fastest. Each is timed once, after a warm-up."""
    with ag.connect(processes.address) as ours, flight.connect(processes.bare_address) as bare:

        def bare_put() -> None:
            writer, _ = bare.do_put(flight.FlightDescriptor.for_path("glosses"), table.schema)
            with writer:
                writer.write_table(table, max_chunksize=_MESSAGE_BYTES * len(table) // table.nbytes)

        cold, _ = once_ms(lambda: ours.put("glosses", table)), bare_put()
        ms, times = once_ms(lambda: ours.put("glosses", table)), {"bare Flight": once_ms(bare_put)}
        report.add(Measurement("`put`", ms, times, cold, None, f"{table.nbytes / ms / 1e6:.2f} GB/s"))
        same = int(_are_same(ours.get("glosses"), table)) * len(table), len(table)
        times = {"bare Flight": once_ms(lambda: bare.do_get(flight.Ticket(b"")).read_all())}
        ms = once_ms(lambda: ours.get("glosses"))
        report.add(Measurement("`get`", ms, times, None, same, f"{table.nbytes / ms / 1e6:.2f} GB/s"))


def batch_search(report: Report, processes: Started, frame: pd.DataFrame, queries: np.ndarray) -> None:
    """The local search, which is checked against float64 elsewhere, also starts from queries on the host."""
    with ag.connect(processes.address) as client:

        def remote() -> pa.Table:
            return client.search("glosses", queries, 10, columns=["id"])

        def local() -> pd.DataFrame:
            return frame.gpuvec.search(queries, 10, columns=["id"])

        cold, local_ms, ms = once_ms(remote), median_ms(local, 9), median_ms(remote, 9)
        found, expected = remote().to_pandas(), local().reset_index(drop=True)
    exact = int(((found.id == expected.id) & np.isclose(found._distance, expected._distance, 1e-12, 0)).sum())
    note = f"{ms - local_ms:.1f} ms over the local call"
    work = f"{len(queries):,} queries, ids and distances"
    report.add(Measurement(work, ms, {"local": local_ms}, cold, (exact, len(expected)), note))


def single_queries(
    report: Report, processes: Started, frame: pd.DataFrame, queries: np.ndarray, seconds: float = 1.0
) -> None:
    queries, rates = queries[:_SINGLE_QUERIES], []
    expected = to_host(frame.gpuvec.kneighbors(queries, 10)[1])
    with ag.connect(processes.address) as client:
        client.search("glosses", queries[0], 10, columns=["id"])
        for count in (1, _CLIENTS):
            before = client.health()["counters"]
            timed = _from_clients(processes, queries, count, seconds)
            asked, scans = (
                client.health()["counters"][name] - before[name]
                for name in ("single_queries", "single_query_scans")
            )
            p50, p99 = np.percentile([1e3 * search[0] for search in timed], [50, 99])
            exact = sum(int((ids == expected[at]).sum()) for _, at, ids in timed), 10 * len(timed)
            rates.append(len(timed) / seconds)
            note = f"{rates[-1]:,.0f} queries/s, p50 {p50:.2f} ms, p99 {p99:.2f} ms"
            if count > 1:
                note += f"; {rates[-1] / rates[0]:.1f}x one client, {asked / scans:.0f} queries a scan"
            report.add(
                Measurement(
                    f"Single queries from {count} client{'s' * (count > 1)}", p50, {}, None, exact, note
                )
            )


def _from_clients(processes: Started, queries: np.ndarray, count: int, seconds: float) -> list[tuple]:
    start, workers = time.time() + _SETTLING_SECONDS, processes.workers[:count]
    for at, worker in enumerate(workers):
        pickle.dump(
            (processes.address, queries, start, start + seconds, range(at, count, len(workers))), worker.stdin
        )
        worker.stdin.flush()
    return [search for worker in workers for search in pickle.load(worker.stdout)]


def _are_same(found: pa.Table, table: pa.Table) -> bool:
    """Arrow's own comparison of tensors visits each value, and takes seconds."""
    rows, start = ag.gpuvec(table["embedding"]).to_numpy(), 0
    for batch in found.to_batches():
        own = ag.gpuvec(batch["embedding"]).to_numpy()
        if not np.array_equal(own, rows[start : start + len(own)]):
            return False
        start += len(own)
    return found["id"].equals(table["id"])
