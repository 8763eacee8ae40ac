"""The processes of the Flight benchmark: `python -m benchmarks.flight_processes bare` or `clients`."""

import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import flight

import arrowgpu as ag


class BareServer(flight.FlightServerBase):
    """Keeps one table's batches as they came, and does nothing else."""

    table = pa.table({})

    def do_put(self, context, descriptor, reader, writer):
        self.table = reader.read_all()

    def do_get(self, context, ticket):
        return flight.RecordBatchStream(self.table)


def ask_until(address: str, queries: np.ndarray, start: float, stop: float, client: int) -> list[tuple]:
    """(seconds, query, ids) of each search that one client began and ended between two times."""
    timed, at = [], 97 * client
    with ag.connect(address) as connection:
        while (began := time.time()) < stop:
            at = (at + 1) % len(queries)
            hits = connection.search("glosses", queries[at], 10, columns=["id"])
            if began >= start and (ended := time.time()) <= stop:
                timed.append((ended - began, at, hits))
    return [(seconds, at, hits["id"].to_numpy()) for seconds, at, hits in timed]


def run_clients() -> None:
    """For each order from the benchmark, run some clients, each with a connection of its own."""
    ag.connect  # noqa: B018
    print("ready", flush=True)
    while sys.stdin.buffer.peek(1):
        *order, clients = pickle.load(sys.stdin.buffer)
        with ThreadPoolExecutor(len(clients)) as threads:
            timed = [search for own in threads.map(partial(ask_until, *order), clients) for search in own]
        pickle.dump(timed, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    if sys.argv[1] == "bare":
        with BareServer("grpc://127.0.0.1:0") as server:
            print(f"grpc://127.0.0.1:{server.port}", flush=True)
            sys.stdin.read()
    else:
        run_clients()
