"""Copies through pinned buffers, and what a full device or a fork does to them."""

import gc
import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.placement import move_array
from arrowgpu.vectors import cache
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.value_types import BFLOAT16
from tests.reference import assert_exact, normal

pytestmark = pytest.mark.gpu

MIB = 1 << 20


@pytest.fixture(scope="module")
def noise():
    return np.frombuffer(np.random.default_rng(0).bytes(160 * MIB), np.uint8)


@pytest.mark.parametrize("size", [0, 1, 8 * MIB - 1, 8 * MIB, 17 * MIB + 3, 160 * MIB - 5])
def test_bytes_arrive_whole_in_both_directions(noise, size):
    there = move_array(noise[5 : 5 + size], "cuda:0")
    assert np.array_equal(there.get(), noise[5 : 5 + size])
    assert np.array_equal(move_array(there, "cpu"), noise[5 : 5 + size])


@pytest.mark.parametrize(
    "view",
    [
        lambda words: words.reshape(-1, 1024)[::-3],
        lambda words: words.reshape(-1, 1024).T,
        lambda words: words.reshape(2, -1)[:, ::2],
        lambda words: words.view(BFLOAT16).reshape(-1, 8, 128)[::2],
        lambda words: np.broadcast_to(words[:1000], (9000, 1000)),
    ],
)
def test_a_strided_array_arrives_as_a_plain_copy(noise, view):
    source = view(noise[: 60 * MIB].view(np.uint16))
    there = move_array(source, "cuda:0")
    assert (there.shape, there.dtype) == (source.shape, source.dtype)
    assert np.array_equal(there.view(np.uint16).get(), source.view(np.uint16))


def test_threads_copy_at_once(noise):
    def there_and_back(part):
        return all(np.array_equal(move_array(move_array(part, "cuda:0"), "cpu"), part) for _ in range(3))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(there_and_back, np.split(noise, 8)))


def test_ctrl_c_during_a_copy_leaves_the_next_one_whole(noise):
    def upload_for_ever():
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        while True:
            move_array(noise, "cuda:0")

    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            upload_for_ever()
    finally:
        signal.signal(signal.SIGALRM, before)
    assert np.array_equal(move_array(noise[::-1][: 40 * MIB], "cuda:0").get(), noise[::-1][: 40 * MIB])


def test_a_column_larger_than_the_free_memory_is_streamed_with_no_limit_set():
    import cupy

    rows, queries, pool = normal(300_000, 96), normal(20, 96, 1), cupy.get_default_memory_pool()
    column = pd.Series(ag.tensor(rows))
    with cupy.cuda.using_allocator(pool.malloc):
        cache.evict("cuda:0")
        gc.collect()
        pool.free_all_blocks()
        pool.set_limit(pool.total_bytes() + 64 * MIB)
        try:
            spare = pool.get_limit() - pool.used_bytes()
            assert Blocks(Dense(rows), Budget.on("cuda:0")).whole == (spare > 1.25 * rows.nbytes)
            found = column.gpuvec.kneighbors(queries, 5)
            with ag.option_context(device="cuda"):
                doubled = (column * 2).array.stacked()
        finally:
            pool.set_limit(0)
    assert_exact(*(part[:3] for part in found), rows, queries[:3], 5)
    assert np.array_equal(doubled, rows * 2)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_is_told_to_spawn_and_can_still_use_the_cpu():
    on_host = pd.Series(ag.tensor(normal(20_000, 96)))
    on_gpu, query = on_host.gpuvec.to_gpu(), normal(20_000, 96)[7:8]
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def child():
        said = []
        for call in (
            on_gpu.gpuvec.to_cpu,
            on_host.gpuvec.to_gpu,
            lambda: on_host.gpuvec.kneighbors(query, 1),
        ):
            try:
                call()
            except ag.ArrowGpuError as error:
                said.append(str(error))
        with ag.option_context(device="cpu"):
            writer.send((said, on_host.gpuvec.kneighbors(query, 1)[1].item()))

    process = context.Process(target=child, daemon=True)
    process.start()
    assert reader.poll(20)
    said, nearest = reader.recv()
    process.join(20)
    assert (["spawn" in message for message in said], nearest) == ([True] * 3, 7)
