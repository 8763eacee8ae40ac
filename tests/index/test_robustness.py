"""Threads, forks, many small changes, and memory that runs out."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.index import originals
from arrowgpu.index.kinds import kind_named
from arrowgpu.vectors import cache
from tests.index.kinds import COUNT, QUERIES, ROWS, assert_same, assert_sound, clustered
from tests.processes import run_python
from tests.reference import assert_exact, host


@contextmanager
def in_this_thread(kind):
    own_stream = (
        nullcontext() if kind.backend == "cpu" else import_module("cupy").cuda.Stream(non_blocking=True)
    )
    with ag.option_context(device=kind.backend), own_stream:
        yield


def test_eight_threads_see_an_add_whole_or_not_at_all(kind):
    index, done = kind.usual(), threading.Event()
    # Each add brings a row nearer to every query than any before it. Large ones change the structure.
    adds = [
        np.concatenate([QUERIES + np.float32(0.1 / (turn + 1)), clustered(600 * (turn % 2), seed=turn) + 9])
        for turn in range(6)
    ]
    states = [copy.copy(index)]

    def nearest_in(state):
        return [host(part).tolist() for part in state.search(QUERIES, 1)]

    def search():
        with in_this_thread(kind):
            answers = [nearest_in(index)]
            while not done.is_set():
                answers.append(nearest_in(index))
        return answers

    with ThreadPoolExecutor(8) as threads:
        searching = [threads.submit(search) for _ in range(8)]
        try:
            for more in adds:
                last = index.add(more)[: len(QUERIES)]
                states.append(copy.copy(index))
        finally:
            done.set()
    legal = list(map(nearest_in, states))
    for future in searching:
        turns = list(map(legal.index, future.result()))
        assert turns == sorted(turns)
    assert np.mean(np.ravel(legal[-1][1]) == last) >= 0.9


def test_threads_that_add_at_once_lose_nothing(backend):
    with ag.option_context(device=backend):
        index = pd.Series(ag.tensor(ROWS[:10])).gpuvec.build_index("flat")

    def add(at):
        with ag.option_context(device=backend):
            return index.add(ROWS[at])[0]

    with ThreadPoolExecutor(8) as threads:
        positions = list(threads.map(add, range(10, 110)))
    assert host(index.search(ROWS[10:110], 1)[1])[:, 0].tolist() == positions


def test_small_adds_copy_each_row_a_bounded_number_of_times(monkeypatch):
    index, copied, joined = pd.Series(ag.tensor(ROWS)).gpuvec.build_index("flat"), [], originals.joined
    monkeypatch.setattr(originals, "joined", lambda parts: copied.extend(map(len, parts)) or joined(parts))
    more = clustered(2200, seed=1)
    for start in range(0, len(more), 2):
        index.add(more[start : start + 2])
    assert sum(copied) < 25 * len(more)
    assert_exact(*index.search(QUERIES), np.concatenate([ROWS, more]), QUERIES, 10)


FORK = """
import multiprocessing, numpy as np, pandas as pd, arrowgpu as ag
index = pd.Series(ag.tensor(np.eye(40))).gpuvec.build_index()
index.search(np.eye(40))

def in_child(_):
    try:
        return index.add(np.full(40, 2.0)).tolist(), index.search(np.full(40, 2.0), 1)[1].tolist()
    except ag.ArrowGpuError as error:
        return str(error)

# As if another thread were adding at that moment.
with index._changing, multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(in_child, [0]).get(60), len(index))
"""


def test_a_forked_child_works_on_a_cpu_and_advises_spawn_on_a_gpu(backend):
    said = run_python(FORK, ARROWGPU_DEVICE=backend)
    assert said == "([40], [[40]]) 40" if backend == "cpu" else "'spawn'" in said


def test_a_search_short_of_memory_tries_again_with_less(kind, monkeypatch):
    if kind.is_exact:
        pytest.skip("exact search has tests of its own")
    index, structure = kind.usual(), kind_named(kind.name)
    expected, search, room = index.search(QUERIES), structure.search, 20 << 20

    def cramped(self, rows, probe):
        if probe.work_bytes > room:
            raise MemoryError
        return search(self, rows, probe)

    monkeypatch.setattr(structure, "search", cramped)
    assert_same(index.search(QUERIES), expected)
    room = 0
    with pytest.raises(MemoryError, match="out of memory") as raised:
        index.search(QUERIES)
    assert isinstance(raised.value, ag.ArrowGpuError)


def test_an_add_that_fails_changes_nothing(kind, monkeypatch):
    def no_room(*arguments):
        raise MemoryError

    index = kind.usual()
    expected = index.search(QUERIES)
    with monkeypatch.context() as patch, pytest.raises(ag.ArrowGpuError, match="out of memory"):
        patch.setattr(kind_named(kind.name), "extended", no_room)
        index.add(ROWS[:2000])
    assert_same(index.search(QUERIES), expected)
    assert index.add(QUERIES[0]).tolist() == [COUNT]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["flat", "ivf"])
def test_a_gpu_that_is_full_gives_an_answer_or_a_clear_error_and_recovers(name):
    import cupy

    rows, pool = clustered(200_000, width=64), cupy.cuda.MemoryPool()
    series, queries = pd.Series(ag.tensor(rows)), rows[:5]
    index = series.gpuvec.build_index(name)
    pool.set_limit(rows.nbytes * 3 // 4)
    with cupy.cuda.using_allocator(pool.malloc):
        assert_sound(index.search(queries), rows, queries, 10)
        if name == "flat":
            assert_exact(*series.gpuvec.build_index(name).search(queries), rows, queries, 10)
        for attempt in (lambda: index.add(rows), lambda: series.gpuvec.build_index(name, originals="device")):
            with pytest.raises(MemoryError) as raised:
                attempt()
            assert isinstance(raised.value, ag.ArrowGpuError)
    assert index.add(rows[:9000])[0] == len(rows)
    assert host(index.search(queries, 1)[1])[:, 0].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["flat", "ivf"])
def test_originals_on_the_host_leave_no_copy_on_the_device(name, device):
    index = pd.Series(ag.tensor(ROWS).to_device(device)).gpuvec.build_index(name, originals="host")
    index.add(QUERIES)
    rows, before = np.concatenate([ROWS, QUERIES]), cache.cached_bytes("cuda:0")
    few = np.arange(len(rows)) % 100 == 0
    assert_exact(*index.search(QUERIES, effort=10**6), rows, QUERIES, 10)
    assert_exact(*index.search(QUERIES, where=few), rows, QUERIES, 10, allowed=few)
    assert cache.cached_bytes("cuda:0") <= before
    assert index.nbytes < ROWS.nbytes * (name == "ivf") * 4 + 1
    assert isinstance(index.search(QUERIES)[1], np.ndarray) == (device == "cpu")


@pytest.mark.gpu
def test_a_column_on_the_gpu_is_shared_until_it_is_written():
    import cupy

    series = pd.Series(ag.tensor(ROWS).to_device("cuda:0"))
    address = series.array._vectors.values.data.ptr
    index = series.gpuvec.build_index("flat")
    assert index._snapshot.body.rows.values.data.ptr == address
    series.gpuvec.to_cupy(copy=False)[:] = 0
    allowed = np.arange(COUNT) % 2 == 0
    where = cupy.asarray(np.repeat(allowed, 2))[::2]
    assert_exact(*index.search(cupy.asarray(QUERIES), where=where), ROWS, QUERIES, 10, allowed=allowed)


@pytest.mark.gpu
@pytest.mark.parametrize(("built_on", "searched_on"), [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize("name", ["flat", "ivf"])
def test_an_index_follows_the_device_option(name, built_on, searched_on):
    with ag.option_context(device=built_on):
        index = pd.Series(ag.tensor(ROWS[:-10])).gpuvec.build_index(name)
    with ag.option_context(device=searched_on):
        index.add(ROWS[-10:])
        index.remove([0])
        live = np.arange(COUNT) > 0
        assert assert_sound(index.tune(0.95).search(QUERIES), ROWS, QUERIES, 10, allowed=live) >= 0.85
