"""The metrics that no screen serves: manhattan, chebyshev and those of packed bits."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move
from arrowgpu.metrics import Metric
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.vectors.dense import Dense
from tests.reference import ABSOLUTE_METRICS, BIT_METRICS, assert_exact, distances_to, host, nearest, normal

pytestmark = pytest.mark.usefixtures("backend")


def random_bytes(count, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, width), np.uint8)


@pytest.mark.parametrize("metric", ABSOLUTE_METRICS)
@pytest.mark.parametrize("asked", [1, 6, 7, 65])
@pytest.mark.parametrize(("width", "dtype"), [(1, "f4"), (36, "f4"), (37, "f4"), (130, "f8"), (48, "f2")])
def test_absolute_differences(width, dtype, asked, metric):
    rows, queries = (normal(4200, width) + 100).astype(dtype), normal(asked, width, 1) + 100
    distances, positions = kneighbors(Dense(rows), Dense(queries), 6, Metric(metric))
    assert_exact(distances[-3:], positions[-3:], rows, queries[-3:], 6, metric)


@pytest.mark.parametrize("metric", ABSOLUTE_METRICS)
@pytest.mark.parametrize("asked", [1, 9])
def test_a_nan_anywhere_in_a_row_makes_it_missing(asked, metric):
    rows = normal(300, 40)
    queries = rows[:asked].copy()
    rows[[0, 1, 2], [0, 39, 7]] = np.nan, np.nan, np.inf
    with pytest.warns(ag.VectorWarning, match="3 row"):
        found = kneighbors(Dense(rows), Dense(queries), 300, Metric(metric))
    assert_exact(*found, rows, queries, 300, metric)


@pytest.mark.parametrize("metric", BIT_METRICS)
@pytest.mark.parametrize("asked", [1, 70])
@pytest.mark.parametrize("width", [1, 7, 8, 16, 128, 136])
def test_packed_bits_with_their_many_ties(width, asked, metric):
    rows, queries = random_bytes(4200, width), random_bytes(asked, width, 1)
    # As doubles, these words would be NaN, infinite and zero.
    rows[:3], rows[3], queries[-1] = 255, 0, 0
    rows[4, -2:] = (0xF0, 0x7F)[-width:]
    distances, positions = kneighbors(Dense(rows), Dense(queries), 9, Metric(metric))
    for at in {0, asked - 1}:
        expected = nearest(rows, queries[at], 9, metric)
        assert (distances[at].tolist(), positions[at].tolist()) == tuple(part.tolist() for part in expected)


def test_packed_bits_at_an_odd_address(device):
    flat = move(Dense(random_bytes(1 + 50 * 16, 1)), device).values
    column = Dense(flat[1:].reshape(50, 16), borrowed=True)
    with ag.option_context(device=device):
        assert kneighbors(column, column[7:8], 1, Metric.BIT_HAMMING).positions.tolist() == [[7]]


def test_a_list_of_bytes_is_a_query_and_other_values_are_not():
    frame = pd.DataFrame({"code": ag.tensor(np.array([[0, 0], [255, 1], [3, 0]], np.uint8))})
    assert frame.gpuvec.search([1, 0], metric="bit_hamming")._distance.to_dict() == {0: 1, 2: 1, 1: 8}
    assert frame.gpuvec.search([0, 0], metric="bit_jaccard")._distance.tolist() == [0, 1, 1]
    for query in ([256, 0], [0.5, 0], [-1, 0]):
        with pytest.raises(ValueError, match="packed bits"):
            frame.gpuvec.search(query, metric="bit_hamming")
    with pytest.raises(TypeError, match=r"column 'v'.*hold float32.*packbits"):
        pd.DataFrame({"v": ag.tensor([[1.0, 0.0]])}).gpuvec.search([1, 0], metric="bit_hamming")


@pytest.mark.parametrize("metric", ABSOLUTE_METRICS + BIT_METRICS)
def test_pairwise_and_distance_agree_with_search(metric):
    rows = random_bytes(150, 24)
    rows[5] = 0
    series = pd.Series(ag.tensor(rows))
    expected = np.array([distances_to(rows, row, metric) for row in rows])
    np.testing.assert_array_equal(host(series.gpuvec.pairwise(metric=metric)), expected)
    np.testing.assert_array_equal(series.gpuvec.distance(rows[5].tolist(), metric), expected[5])
    others = pd.Series(ag.tensor(rows[::-1]))
    np.testing.assert_array_equal(series.gpuvec.distance(others, metric), expected[:, ::-1].diagonal())
