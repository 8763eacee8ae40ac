"""The kernels around a graph search, which need no cuVS."""

import ml_dtypes
import numpy as np
import pytest

from arrowgpu.backends.placement import move, move_array
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from tests.reference import METRICS, assert_exact, normal

pytestmark = pytest.mark.gpu


def points_of(rows, metric="euclidean", valid=None):
    from arrowgpu.backends.cuda.cagra.points import Points

    return Points(move(Dense(rows, valid), "cuda:0"), Metric(metric))


def on_gpu(array):
    return move_array(array, "cuda:0")


@pytest.mark.parametrize(
    ("rows", "is_shared"),
    [
        (normal(50, 8), True),
        (normal(50, 8).astype(np.float16), True),
        ((9 * normal(50, 16)).astype(np.int8), True),
        (normal(50, 7), False),
        (normal(50, 8) + np.float32(1e4), False),
        (normal(50, 8) * np.float32(3e19), False),
        (normal(50, 8) * np.float32(1e-25), False),
        (normal(50, 33).astype(np.float64), False),
        (normal(50, 8).astype(ml_dtypes.bfloat16), False),
    ],
)
def test_points_keep_the_ratios_of_distances(rows, is_shared):
    points = points_of(rows)
    matrix, wide = points.matrix.get().astype(np.float64), rows.astype(np.float64)
    assert points.is_shared == is_shared and points.matrix[0].nbytes % 16 == 0 and np.abs(matrix).max() < 100
    ratios = np.linalg.norm(matrix[1:] - matrix[0], axis=1) / np.linalg.norm(wide[1:] - wide[0], axis=1)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-5)
    asked = points.asked(on_gpu(rows))
    np.testing.assert_array_equal(asked.points.get(), points.matrix.get())
    assert asked.faithful.get().all()


def test_queries_that_no_point_stands_for():
    queries = np.full((5, 16), 255.0)
    queries[1:, 15] = 0.5, 256, -1, np.nan
    asked = points_of(np.ones((9, 16), np.uint8)).asked(on_gpu(queries))
    assert asked.faithful.get().tolist() == [True, False, False, False, False]
    assert asked.points.get()[:, 15].tolist() == [255, 0, 255, 0, 0]


@pytest.mark.parametrize("count", [31, 32, 33, 257])
def test_a_bit_for_each_point(count):
    valid, allowed = np.arange(count + 2) > 1, np.random.default_rng(0).random(count + 2) < 0.5
    bits = points_of(normal(count + 2, 4), valid=valid).bits_of(on_gpu(allowed)).get()
    assert np.unpackbits(bits.view(np.uint8), bitorder="little")[:count].tolist() == allowed[2:].tolist()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 10, 256])
def test_found_points_are_ranked_truly_and_once(metric, k):
    rows, queries, random = normal(200, 9), normal(4, 9, seed=1), np.random.default_rng(0)
    rows[150], queries[3, 0] = rows[20], np.inf
    valid, allowed = np.arange(200) % 9 > 0, np.arange(200) % 4 < 3
    points = points_of(rows, metric, valid)
    nodes = np.array([*range(len(points) + 3), *range(90), 2**32 - 1], np.uint32)
    found = on_gpu(np.array([random.permutation(nodes) for _ in queries]))
    hits = points.ranked(found, points.asked(on_gpu(queries)), k, on_gpu(allowed))
    assert_exact(*hits, rows, queries, k, metric, valid & allowed)
