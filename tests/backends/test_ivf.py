"""IVF on each path, over layouts made here, against a float64 search of the lists probed."""

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.backends.ivf import IvfRequest, Layout
from arrowgpu.backends.placement import move, move_array, work_device
from arrowgpu.backends.selection import backend_for
from arrowgpu.index import ivf_training
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.value_types import BFLOAT16
from tests.reference import METRICS, distances_to, host, nearest, normal

BITS = pytest.mark.parametrize("bits", [8, 1])
LEAST_RECALL = {8: 0.995, 1: 0.96}


@pytest.fixture(
    params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("hopper", "portable", "plain"))]
)
def path(request, monkeypatch, _work_on_the_cpu_unless_marked):
    if request.param != "cpu":
        from arrowgpu.backends.cuda.runtime.card import current_card

        if request.param not in current_card().paths:
            pytest.skip(f"this card has no {request.param} path")
        monkeypatch.setenv("ARROWGPU_CUDA_PATH", request.param)
    with ag.option_context(device="cpu" if request.param == "cpu" else "cuda"):
        yield


class IvfCase:
    """With no `labels`, the first rows are the centres. With them, the lists' means are."""

    def __init__(self, rows, lists, bits=8, metric="euclidean", labels=None, far=False):
        self.rows, self.metric, self.bits = rows, metric, bits
        self.backend = backend_for(work_device("cpu"))
        self.frame = ivf_training.frame_for(Dense(rows), Metric(metric), np.random.default_rng(0))
        inside = self.framed(rows)
        if labels is None:
            self.centres = ivf_training.rounded(inside[:lists])
            labels = np.argmin([((inside - centre) ** 2).sum(axis=1) for centre in self.centres], axis=0)
        else:
            sums, sizes = np.zeros((lists + 1, rows.shape[1])), np.bincount(labels + 1, minlength=lists + 1)
            np.add.at(sums, labels + 1, inside)
            self.centres = ivf_training.rounded((sums / np.maximum(sizes, 1)[:, None])[1:])
        self.labels = labels.astype(np.int32)
        near = move(Dense(rows), self.backend.device)
        self.originals = Dense(rows) if far else near
        with self.backend.activate():
            blocks = [(0, near[:100]), (100, near[100:])] if len(rows) > 100 else [(0, near)]
            self.quantized = self.backend.ivf.quantized(
                Layout(self.frame, bits, self.centres, self.labels), blocks
            )

    def framed(self, vectors):
        wide = vectors.astype(np.float64)
        if self.metric == "cosine":
            wide /= np.linalg.norm(wide, axis=1, keepdims=True)
        return (wide - self.frame.origin) * self.frame.gain

    def search(self, queries, k=10, effort=None, allowed=None, work_bytes=1 << 28):
        device = self.backend.device
        mask = None if allowed is None else move_array(allowed, device)
        request = IvfRequest(k, effort or len(self.centres), mask, work_bytes)
        with self.backend.activate():
            found, is_full = self.quantized.search(self.originals, move_array(queries, device), request)
        assert is_full == (host(found.positions) >= 0).all()
        return host(found.distances), host(found.positions)

    def probed(self, query, effort, allowed):
        if effort is None:
            return allowed
        if self.metric == "dot":
            scores = self.centres @ query.astype(np.float64)
        else:
            scores = -((self.centres - self.framed(query[None])) ** 2).sum(axis=1)
        scores[np.bincount(self.labels[allowed], minlength=len(scores)) == 0] = -np.inf
        return allowed & np.isin(self.labels, np.argsort(-scores)[:effort])

    def check(self, queries, k=10, effort=None, allowed=None, **more):
        """The hits have true distances, and are nearly all the nearest of the lists probed."""
        distances, positions = self.search(queries, k, effort, allowed, **more)
        eligible = (self.labels >= 0) & (True if allowed is None else allowed)
        wide, right, wanted = self.rows.astype(np.float64), 0, 0
        for query, reported, hits in zip(queries, distances, positions, strict=True):
            expected, _ = nearest(wide, query, k, self.metric, self.probed(query, effort, eligible))
            reported, hits = reported[hits >= 0], hits[hits >= 0]
            assert len(set(hits)) == len(hits) == len(expected) and eligible[hits].all()
            true = distances_to(wide[hits], query, self.metric)
            np.testing.assert_allclose(reported, true, rtol=1e-10, atol=1e-13 * (self.metric == "cosine"))
            assert (np.lexsort((hits, reported)) == np.arange(len(hits))).all()
            right, wanted = (
                right + (true <= expected[-1] + 1e-12 * abs(expected[-1])).sum(),
                wanted + len(hits),
            )
        assert right >= LEAST_RECALL[self.bits] * wanted
        return distances, positions


def blobs(count, width, seed=0):
    return normal(count, width, seed) + 2 * normal(12, width, 99)[np.arange(count) % 12]


@BITS
@pytest.mark.parametrize("metric", METRICS)
def test_the_nearest_lists_are_searched(backend, bits, metric):
    IvfCase(blobs(1500, 48) + 1, 30, bits, metric).check(blobs(140, 48, 1) + 1, effort=5)


@BITS
@pytest.mark.parametrize("width", [1, 127, 129, 384, 385])
def test_widths_around_a_slab(path, bits, width):
    IvfCase(blobs(600, width), 3, bits).check(blobs(20, width, 1))


@BITS
def test_lists_of_every_length_around_a_group_and_a_tile(path, bits):
    sizes = [0, 1, 31, 32, 33, 0, 127, 128, 129, 2049, 0]
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(-1, len(sizes)), [7, *sizes]))
    rows = normal(len(labels), 20)
    distances, positions = IvfCase(rows, len(sizes), bits, labels=labels).search(rows[labels >= 0], k=1)
    assert positions[:, 0].tolist() == np.flatnonzero(labels >= 0).tolist() and not distances.any()


@pytest.mark.parametrize("count", [1, 17, 63, 65, 129])
def test_a_query_has_the_same_hits_in_any_batch(path, count):
    lists, queries = IvfCase(blobs(900, 200), 2), blobs(300, 200, 1)
    for alone, together in zip(lists.search(queries[-count:]), lists.search(queries), strict=True):
        assert np.array_equal(alone, together[-count:])


@pytest.mark.parametrize(("count", "effort"), [(127, 33), (129, 1), (1100, 257), (1100, 1100), (2400, 9)])
def test_many_short_lists(backend, count, effort):
    IvfCase(normal(2500, 8), count).check(normal(25, 8, 1), k=3, effort=effort)


@pytest.mark.gpu
def test_more_centres_than_shared_memory_holds():
    count = 60_000
    rows = normal(count, 8)
    IvfCase(rows, count, labels=np.arange(count)).check(normal(5, 8, 1), k=3, effort=300)


@BITS
@pytest.mark.parametrize("k", [1, 32, 33, 64, 65, 2048])
def test_any_k(backend, bits, k):
    IvfCase(blobs(4000, 16), 9, bits).check(blobs(6, 16, 1), k)


@pytest.mark.parametrize("value_type", [np.float16, BFLOAT16, np.float64, np.int8, np.uint64])
def test_value_types(backend, value_type):
    rows = np.clip(blobs(420, 19) * 9 + 60, 0, 127).astype(value_type)
    IvfCase(rows[20:], 4).check(rows[:20])


@BITS
def test_a_filter_hides_rows_and_the_lists_that_it_empties(backend, bits):
    lists = IvfCase(blobs(2000, 24), 40, bits)
    allowed = (lists.labels % 5 == 0) & (np.arange(2000) % 3 > 0)
    lists.check(blobs(40, 24, 1), effort=3, allowed=allowed)
    lists.check(blobs(40, 24, 1), allowed=np.arange(2000) % 500 == 7)
    lists.check(blobs(40, 24, 1), effort=3)


@BITS
@pytest.mark.parametrize("work_bytes", [1 << 28, 1 << 19, 2000])
def test_originals_on_the_host_and_little_memory_change_nothing(backend, bits, work_bytes):
    rows, queries = blobs(1200, 40), blobs(30, 40, 1)
    expected = IvfCase(rows, 8, bits).search(queries, effort=3)
    found = IvfCase(rows, 8, bits, far=True).check(queries, effort=3, work_bytes=work_bytes)
    assert np.array_equal(found[1], expected[1]) and np.array_equal(found[0], expected[0])


@BITS
@pytest.mark.parametrize("far", [False, True])
def test_thousands_of_equal_rows_give_the_earliest(backend, bits, far):
    rows = np.tile(np.eye(4, dtype=np.float32), (3000, 1))
    _, positions = IvfCase(rows, 2, bits, far=far).search(rows[:3], k=5, work_bytes=1 << 20)
    assert positions.tolist() == [[first + 4 * i for i in range(5)] for first in range(3)]


@pytest.mark.gpu
@pytest.mark.parametrize("far", [False, True])
def test_a_crowded_query_is_left_to_exact_search(far):
    rows = normal(30_000, 8)
    rows[2000:] = 100
    lists = IvfCase(rows, 2, labels=np.minimum(np.arange(30_000) // 2000, 1), far=far)
    assert lists.search(rows[[7, -1]], k=1, effort=1)[1].tolist() == [[7], [-1]]


def _one_wild_row(rows):
    rows[100] *= 1e6
    return rows


HARD = {
    "far from the origin": lambda rows: rows + 1e4,
    "groups far apart": lambda rows: rows + np.where(np.arange(len(rows))[:, None] % 2, 1e3, -1e3),
    "huge": lambda rows: rows * 3e19,
    "tiny": lambda rows: rows * 1e-25,
    "past float32": lambda rows: rows.astype(np.float64) * 1e120,
    "one wild row": _one_wild_row,
    "one wide dimension": lambda rows: rows * np.append(300, np.ones(63)),
}


@BITS
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("case", HARD)
def test_hard_data_costs_no_recall(backend, bits, metric, case):
    rows = HARD[case](normal(1530, 64))
    IvfCase(rows[30:], 10, bits, metric).check(rows[:30])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("far", [False, True])
def test_unusable_queries_have_no_hits(backend, metric, far):
    queries = normal(5, 6, 1)
    queries[1, 2], queries[2, 0], queries[4] = np.nan, np.inf, 0
    lists = IvfCase(normal(300, 6), 4, metric=metric, far=far)
    assert (lists.search(queries[1:3])[1] == -1).all()
    distances, positions = lists.search(queries, effort=2)
    missing = [False, True, True, False, metric == "cosine"]
    assert ((positions < 0) == np.array(missing)[:, None]).all()
    assert (np.isnan(distances) == (positions < 0)).all()
