"""32 clients mix puts and searches. Set ARROWGPU_ENDURANCE_SECONDS=60 to keep them at it for a minute."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import arrowgpu as ag
from tests.flight.samples import table_of
from tests.reference import assert_exact, normal

SECONDS = float(os.environ.get("ARROWGPU_ENDURANCE_SECONDS", 0))
CLIENTS, TABLES, BLOCK, MOST_BLOCKS = 32, 4, 500, 6
POOL = normal(20 * BLOCK, 32)
ROUNDS, FEWEST_SEARCHES = 6, 4


def block_of(first, count):
    """Every row says which run of the pool its table is, as of the put that brought it."""
    start = first + count - BLOCK
    return table_of(POOL[start : first + count], start, run=np.full(BLOCK, first))


def write(client, name, random, is_over):
    while True:
        first = BLOCK * int(random.integers(10))
        for blocks in range(1, MOST_BLOCKS + 1):
            mode = "append" if blocks > 1 else "replace"
            assert client.put(name, block_of(first, blocks * BLOCK), mode) == blocks * BLOCK
            query = POOL[first + blocks * BLOCK - 1]
            assert client.search(name, query, 1)["id"].to_pylist() == [first + blocks * BLOCK - 1]
        if is_over():
            return


def search(client, name, random, is_over):
    """Each answer must be exact for some whole number of blocks."""
    count = 0
    while count < FEWEST_SEARCHES or not is_over():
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


def run_round(threads, clients, turn):
    """All start together, and searches go on until the last put, however slow the machine is."""
    ready, stop = threading.Barrier(CLIENTS), time.monotonic() + SECONDS / ROUNDS

    def work(task, at, is_over):
        ready.wait()
        task(clients[at], str(at % TABLES), np.random.default_rng([turn, at]), is_over)

    writers = [threads.submit(work, write, at, lambda: time.monotonic() >= stop) for at in range(TABLES)]
    searchers = [
        threads.submit(work, search, at, lambda: all(writer.done() for writer in writers))
        for at in range(TABLES, CLIENTS)
    ]
    for future in writers + searchers:
        future.result()


def test_no_wrong_answer_and_no_growth_in_memory(backend, spawn):
    address = spawn(device=backend)[1]
    clients = [ag.connect(address) for _ in range(CLIENTS)]
    for table in range(TABLES):
        write(clients[0], str(table), np.random.default_rng(table), lambda: True)
    search(clients[0], "0", np.random.default_rng(0), lambda: True)
    memory = []
    with ThreadPoolExecutor(CLIENTS) as threads:
        for turn in range(ROUNDS):
            run_round(threads, clients, turn)
            memory.append(clients[0].health()["memory"])
    counters = clients[0].health()["counters"]
    print(counters, *memory, sep="\n")
    assert counters["searches"] > ROUNDS * (CLIENTS - TABLES) * FEWEST_SEARCHES
    assert counters["errors"] == counters["internal_errors"] == 0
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
