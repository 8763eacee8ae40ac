"""Memory, threads and very large columns on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move, move_array
from arrowgpu.metrics import Metric
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.vectors.dense import Dense
from tests.reference import assert_exact, normal
from tests.routes import force

pytestmark = pytest.mark.gpu


@pytest.fixture
def pool():
    """A pool that serves every allocation of the test, and records the most that it had lent."""
    import cupy

    class Watched(cupy.cuda.MemoryPool):
        peak = 0

        def watched_malloc(self, size):
            memory = self.malloc(size)
            self.peak = max(self.peak, self.used_bytes())
            return memory

    watched = Watched()
    with cupy.cuda.using_allocator(watched.watched_malloc):
        yield watched


def test_working_memory_does_not_grow_with_the_queries(pool):
    rows, queries = normal(100_000, 96), normal(200_000, 96, 1)
    found = kneighbors(Dense(rows), Dense(queries), 3, Metric.EUCLIDEAN)
    assert pool.peak < 1.3e9
    assert_exact(*(column[::20_001] for column in found), rows, queries[::20_001], 3)


@pytest.mark.parametrize("equal", [False, True])
def test_the_memory_limit_holds(pool, equal):
    rows, queries = normal(200_000, 96), normal(2000, 96, 1)
    if equal:
        rows[1000:] = rows[0]
    with ag.option_context(memory_limit=40 << 20):
        found = kneighbors(Dense(rows), Dense(queries), 5, Metric.EUCLIDEAN)
    assert pool.peak <= 40 << 20
    assert_exact(*(column[::500] for column in found), rows, queries[::500], 5)


def test_running_out_of_memory_means_smaller_tiles(pool):
    rows, queries = normal(200_000, 96), normal(3000, 96, 1)
    pool.set_limit(50 << 20)
    found = kneighbors(Dense(rows), Dense(queries), 5, Metric.EUCLIDEAN)
    assert_exact(*(column[::1000] for column in found), rows, queries[::1000], 5)


def test_no_memory_at_all_is_an_error_and_the_next_call_works(pool):
    rows, queries = Dense(normal(50_000, 96)), Dense(normal(300, 96, 1))
    pool.set_limit(4096)
    with pytest.raises(MemoryError, match="out of memory") as raised:
        kneighbors(rows, queries, 5, Metric.EUCLIDEAN)
    assert isinstance(raised.value, ag.ArrowGpuError)
    pool.set_limit(0)
    found = kneighbors(rows, queries, 5, Metric.EUCLIDEAN)
    assert_exact(*(column[:3] for column in found), rows.values, queries.values[:3], 5)


def test_threads_on_their_own_streams_share_one_column():
    import cupy

    rows, queries = normal(60_000, 96), normal(8 * 70, 96, 1).reshape(8, 70, 96)
    column = Dense(rows)

    def search(batch):
        with cupy.cuda.Stream(non_blocking=True):
            return [kneighbors(column, Dense(batch), 5, Metric.COSINE) for _ in range(5)]

    with ThreadPoolExecutor(8) as threads:
        for batch, answers in zip(queries, threads.map(search, queries), strict=True):
            assert_exact(*(part[:2] for part in answers[0]), rows, batch[:2], 5, "cosine")
            assert all((answer.positions == answers[0].positions).all() for answer in answers)


def test_another_stream_waits_for_a_copy_that_is_still_queued(monkeypatch):
    import cupy

    from arrowgpu.backends.cuda.scan import quantize

    spin = cupy.ElementwiseKernel("", "int64 t", "t = clock64(); while (clock64() - t < 200000000LL);")
    write, column = quantize._Survey.quantized, move(Dense(normal(9000, 96)), "cuda:0")

    def delayed(*arguments):
        spin(size=1)
        return write(*arguments)

    monkeypatch.setattr(quantize._Survey, "quantized", delayed)
    building, reading = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    for stream in (building, reading):
        with stream:
            quantize.quantized_copy_of(column, Metric.COSINE, half=False)
    reading.synchronize()
    assert quantize.quantized_copy_of(column, Metric.COSINE, half=False).written.done


@pytest.mark.large
@pytest.mark.parametrize("forced", ["", "portable", "direct"])
def test_a_match_past_two_to_the_32_values(forced, monkeypatch):
    import cupy

    force(forced or "auto", monkeypatch)
    random = np.random.default_rng(0)
    block = move_array(random.integers(-100, 100, (1 << 16, 512), np.int8), "cuda:0")
    values = cupy.empty((129, *block.shape), np.int8)
    for part in values:
        part[...] = block
    values = values.reshape(-1, 512)
    planted = random.integers(-100, 100, (8, 512), np.int8)
    values[-8:] = cupy.asarray(planted)
    assert values.size > 2**32
    column = Dense(values)
    for count in (1, 8):
        distances, positions = kneighbors(column, Dense(planted[-count:]), 1, Metric.EUCLIDEAN)
        assert positions.get().ravel().tolist() == list(range(len(values) - count, len(values)))
        assert not distances.any()
    del values, column, part
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("size", [0, 1, (8 << 20) - 1, 8 << 20, (100 << 20) + 3])
def test_an_upload_arrives_whole(size):
    values = np.random.default_rng(0).integers(0, 256, (size, 1), np.uint8)
    assert (move(move(Dense(values), "cuda:0"), "cpu").values == values).all()


def test_the_launcher_refuses_a_wrong_array():
    import cupy

    from arrowgpu.backends.cuda.runtime.launch import kernel, variant

    arrays = {
        "live": cupy.zeros(4, np.uint32),
        "allowed": cupy.zeros(128, bool),
        "restricted": cupy.zeros(4, np.uint32),
    }
    for wrong in (cupy.zeros(128, np.int64), cupy.zeros(256, np.int32)[::2]):
        with pytest.raises(TypeError, match="positions must be contiguous int32"):
            kernel(variant("scan/restrict_live.cu"))(1, 128, positions=wrong, **arrays)
