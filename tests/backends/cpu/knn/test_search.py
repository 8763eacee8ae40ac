"""What the CPU's search does with memory and threads."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import arrowgpu as ag
from arrowgpu.metrics import Metric
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.vectors.dense import Dense
from tests.reference import assert_exact, normal


@pytest.mark.parametrize("data", ["noise", "equal", "sorted", "apart"])
@pytest.mark.parametrize(("limit", "most"), [(None, 80 << 20), (64 << 20, 64 << 20)])
def test_memory_is_far_below_a_distance_matrix(data, limit, most):
    rows, queries = normal(100_000, 16), normal(400, 16, 1) * 0.01
    if data == "equal":
        rows[:] = rows[0]
    elif data == "sorted":
        rows = rows[np.argsort(-np.linalg.norm(rows, axis=1))]
    elif data == "apart":
        rows[::2] += 1e4
        queries += 1e4
    tracemalloc.start()
    try:
        with ag.option_context(memory_limit=limit), threadpool_limits(2):
            found = kneighbors(Dense(rows), Dense(queries), 5, Metric.EUCLIDEAN)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < most
    assert_exact(*(column[::133] for column in found), rows, queries[::133], 5)


def test_searches_in_several_threads_agree_and_leave_blas_as_it_was():
    rows, queries = Dense(normal(30_000, 32)), Dense(normal(200, 32, 1))
    with threadpool_limits(3), ThreadPoolExecutor(4) as threads:
        before = threadpool_info()

        def search(_):
            with ag.option_context(device="cpu"):
                return kneighbors(rows, queries, 5, Metric.DOT)

        answers = list(threads.map(search, range(8)))
        assert threadpool_info() == before
    assert_exact(*(column[:5] for column in answers[0]), rows.values, queries.values[:5], 5, "dot")
    assert all((answer.distances == answers[0].distances).all() for answer in answers)


def test_a_match_past_two_to_the_31_values():
    random = np.random.default_rng(0)
    rows = np.tile(random.integers(-100, 100, (1 << 15, 512), np.int8), (129, 1))
    rows[-1] = query = random.integers(-100, 100, 512, np.int8)
    assert rows.size > 2**31
    distances, positions = kneighbors(Dense(rows, borrowed=True), Dense(query[None]), 1, Metric.EUCLIDEAN)
    assert (distances.item(), positions.item()) == (0, len(rows) - 1)
