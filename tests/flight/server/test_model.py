"""Served tables against a pandas frame. ARROWGPU_ENDURANCE_SECONDS=60 keeps each test going for a minute."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd

import arrowgpu as ag
from tests.flight.model import WIDTH, agrees, as_sent, nearest_rows, rows_of, upserted

SECONDS = float(os.environ.get("ARROWGPU_ENDURANCE_SECONDS", 0))
IDS, STEPS_BETWEEN_KILLS, FEWEST_KILLS = 1500, 40, 2
CLIENTS, TABLES, FEWEST_CALLS = 32, 2, 8


def drawn_change(random, frame, write):
    """A call, the frame after it, and what it returns."""
    kind = random.choice(["upsert", "delete", "append", "replace"], p=[0.55, 0.3, 0.12, 0.03])
    count = int(random.choice([1, 5, 40, 400], p=[0.3, 0.35, 0.3, 0.05]))
    rows = rows_of(random.choice(IDS, 1000 if kind == "replace" else count, replace=False), write)
    if kind == "delete":
        shop = int(random.integers(5))
        after = frame[~(frame["id"].isin(rows["id"]) & (frame["shop"] != shop))]
        where = [("id", "in", rows["id"]), ("shop", "!=", shop)]
        return lambda client: client.delete("t", where), after, len(frame) - len(after)
    after = {"upsert": upserted(frame, rows), "append": pd.concat([frame, rows]), "replace": rows}[kind]
    key = "id" if kind == "upsert" else None
    return lambda client: client.put("t", as_sent(rows), str(kind), key=key), after, len(after)


def drawn_search(random):
    """A call, and the hits that it has in a frame."""
    query, k, shop = (
        random.integers(7, size=WIDTH).astype("f8"),
        int(random.integers(1, 30)),
        int(random.integers(5)),
    )
    options, eligible = [
        ({}, lambda frame: frame),
        ({"where": [("shop", "==", shop)]}, lambda frame: frame[frame["shop"] == shop]),
        ({"exclude": {"shop": shop}}, lambda frame: frame[frame["shop"] != shop]),
        (
            {"distinct": "write"},
            lambda frame: nearest_rows(frame, query, len(frame)).drop_duplicates("write"),
        ),
    ][random.choice(4, p=[0.5, 0.2, 0.15, 0.15])]
    return (
        lambda client, name: client.search(name, query, k, **options),
        lambda frame: nearest_rows(eligible(frame), query, k),
    )


def test_random_changes_searches_and_kills_agree_with_a_frame(backend, spawn, tmp_path):
    random, writes, stop = np.random.default_rng(0), itertools.count(1), time.monotonic() + SECONDS
    possible = []
    for kills in itertools.count():
        process, address = spawn("--data", tmp_path, device=backend, segmented=True)
        with ag.connect(address) as client:
            if not kills:
                possible.append(rows_of(range(1000), 0))
                client.put("t", as_sent(possible[0]))
            found = client.get("t")
            frame = next((frame for frame in possible if agrees(found, frame)), None)
            assert frame is not None, "it is neither the last acknowledged table nor the next"
            for _ in range(STEPS_BETWEEN_KILLS):
                if random.random() < 0.05:
                    client.build_index("t", "flat")
                change, frame, answer = drawn_change(random, frame, next(writes))
                assert change(client) == answer
                search, expected = drawn_search(random)
                assert agrees(client.get("t"), frame) and agrees(search(client, "t"), expected(frame))
            assert client.health()["counters"]["internal_errors"] == 0
            if kills >= FEWEST_KILLS and time.monotonic() >= stop:
                break
            # Where the kill falls is up to the machine, so these changes have their own seed.
            killer, during = (
                threading.Timer(random.uniform(0, 0.1), process.kill),
                np.random.default_rng(kills),
            )
            killer.start()
            with suppress(ConnectionError):
                while True:
                    change, after, _ = drawn_change(during, frame, next(writes))
                    possible = [frame, after]
                    change(client)
                    frame = after
        process.wait()
        assert process.stderr.read() == ""
    print(f"{kills} kills, {next(writes)} changes")


class History:
    """The states that a table has had. Changes take turns here, so that their order is known."""

    def __init__(self, frame):
        self.frames, self.acknowledged, self.turn = [frame], 0, threading.Lock()


def test_32_clients_see_each_change_whole_and_no_deleted_row(backend, spawn, tmp_path):
    """Each answer must be exact for a state that the table had while the call was under way.

    Meanwhile all change a further table at once, each in its own ids.
    """
    address, ready = spawn("--data", tmp_path, device=backend, segmented=True)[1], threading.Barrier(CLIENTS)
    histories = {str(at): History(rows_of(range(1000), 0)) for at in range(TABLES)}
    with ag.connect(address) as client:
        for name in (*histories, "shared"):
            client.put(name, as_sent(rows_of(range(1000), 0)))
        client.build_index("0", "flat")

    def change_in_turn(client, random, name, history):
        with history.turn:
            frame, rows = (
                history.frames[-1],
                rows_of(random.choice(IDS, 30, replace=False), len(history.frames)),
            )
            if random.random() < 0.6:
                history.frames.append(upserted(frame, rows))
                assert client.put(name, as_sent(rows), "upsert", key="id") == len(history.frames[-1])
            else:
                history.frames.append(frame[~frame["id"].isin(rows["id"])])
                assert client.delete(name, ("id", "in", rows["id"])) == len(frame) - len(history.frames[-1])
            history.acknowledged += 1

    def work(at):
        random, first = np.random.default_rng(at), IDS * (at + 1)
        own, is_own = rows_of([], 0), [("id", ">=", first), ("id", "<", first + IDS)]
        with ag.connect(address) as client:
            ready.wait()
            stop = time.monotonic() + SECONDS
            for calls in itertools.count():
                if calls >= FEWEST_CALLS and time.monotonic() >= stop:
                    return own, calls
                name, draw = str(random.integers(TABLES)), random.random()
                history = histories[name]
                if draw < 0.2:
                    change_in_turn(client, random, name, history)
                elif draw < 0.4:
                    rows = rows_of(first + random.choice(40, 10, replace=False), calls)
                    client.put("shared", as_sent(rows), "upsert", key="id")
                    own = upserted(own, rows)[:-3]
                    assert client.delete("shared", ("id", "in", rows["id"][-3:])) == 3
                    hits = client.search("shared", np.zeros(WIDTH), 40, where=is_own)
                    assert agrees(hits, nearest_rows(own, 0, 40))
                else:
                    (search, expected), earliest = drawn_search(random), history.acknowledged
                    hits = search(client, name)
                    assert any(agrees(hits, expected(frame)) for frame in history.frames[earliest:])

    with ThreadPoolExecutor(CLIENTS) as threads, ag.connect(address) as client:
        owns, calls = zip(*threads.map(work, range(CLIENTS)), strict=True)
        for name, history in histories.items():
            assert agrees(client.get(name), history.frames[-1])
        expected = pd.concat([rows_of(range(1000), 0), *owns]).sort_values("id")
        assert agrees(client.get("shared").sort_by("id"), expected)
        counters = client.health()["counters"]
    print(counters)
    assert counters["errors"] == counters["internal_errors"] == 0 and min(calls) >= FEWEST_CALLS
