"""32 clients mix puts and searches. Set ARROWGPU_ENDURANCE_SECONDS=60 for the full minute."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import arrowgpu as ag
from tests.flight.tables import table_of
from tests.reference import assert_exact, normal

SECONDS = float(os.environ.get("ARROWGPU_ENDURANCE_SECONDS", 3))
CLIENTS, TABLES, BLOCK, MOST_BLOCKS = 32, 4, 500, 6
POOL = normal(20 * BLOCK, 32)
ROUNDS = 6


def block_of(first, count):
    """Every row says which run of the pool its table is, as of the put that brought it."""
    start = first + count - BLOCK
    return table_of(POOL[start : first + count], start, run=np.full(BLOCK, first))


def write(client, name, random, stop):
    while True:
        first = BLOCK * int(random.integers(10))
        for blocks in range(1, MOST_BLOCKS + 1):
            mode = "append" if blocks > 1 else "replace"
            assert client.put(name, block_of(first, blocks * BLOCK), mode) == blocks * BLOCK
            query = POOL[first + blocks * BLOCK - 1]
            assert client.search(name, query, 1)["id"].to_pylist() == [first + blocks * BLOCK - 1]
        if time.monotonic() > stop:
            return 1


def search(client, name, random, stop):
    """Each answer must be exact for some whole number of blocks."""
    count = 0
    while time.monotonic() < stop:
        queries = random.standard_normal((int(random.choice([1, 1, 1, 5])), 32))
        hits = client.search(name, queries if len(queries) > 1 else queries[0], 8)
        (first,), ids = set(hits["run"].to_pylist()), hits["id"].to_numpy()
        assert np.array_equal(ag.gpuvec(hits["v"]).to_numpy(), POOL[ids])
        # The hits are the best of the table, so of its shortest start that holds them, too.
        rows = POOL[first : ids.max() // BLOCK * BLOCK + BLOCK]
        assert_exact(
            hits["_distance"].to_numpy().reshape(-1, 8), (ids - first).reshape(-1, 8), rows, queries, 8
        )
        count += 1
    return count


def test_no_wrong_answer_and_no_growth_in_memory(backend, spawn):
    address = spawn(device=backend)[1]
    clients = [ag.connect(address) for _ in range(CLIENTS)]
    for table in range(TABLES):
        write(clients[0], str(table), np.random.default_rng(table), 0)
    search(clients[0], "0", np.random.default_rng(0), time.monotonic() + 0.1)
    memory, calls = [], 0
    with ThreadPoolExecutor(CLIENTS) as threads:
        for turn in range(ROUNDS):
            stop = time.monotonic() + SECONDS / ROUNDS
            work = [
                threads.submit(
                    search if at >= TABLES else write,
                    client,
                    str(at % TABLES),
                    np.random.default_rng([turn, at]),
                    stop,
                )
                for at, client in enumerate(clients)
            ]
            calls += sum(future.result() for future in work)
            memory.append(clients[0].health()["memory"])
    counters = clients[0].health()["counters"]
    print(counters, *memory, sep="\n")
    assert calls > CLIENTS and counters["errors"] == counters["internal_errors"] == 0
    # Each round ends with tables of one size. Allocators keep some slack, by thread and by size.
    slack = {
        "table_bytes": 0,
        "arrow_bytes": 1 << 20,
        "device_bytes": 16 << 20,
        "device_pool_bytes": 32 << 20,
    }
    for name, last in memory[-1].items():
        assert last <= max(earlier[name] for earlier in memory[: ROUNDS // 2]) + slack.get(name, 24 << 20), (
            name
        )
