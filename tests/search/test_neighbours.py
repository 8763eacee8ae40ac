"""Exactness of `kneighbors` on both back ends, on the inputs that other libraries get wrong."""

import warnings

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.metrics import Metric
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.value_types import REAL_TYPES
from tests.reference import METRICS, assert_exact, nearest, normal

pytestmark = pytest.mark.usefixtures("route")
each_metric = pytest.mark.parametrize("metric", METRICS)


def search(rows, queries, k, metric="euclidean", allowed=None):
    rows = rows if isinstance(rows, Dense) else Dense(rows)
    queries = queries if queries is None or isinstance(queries, Dense) else Dense(queries)
    return kneighbors(rows, queries, k, Metric(metric), allowed=allowed)


def check(rows, queries, k, metric="euclidean", allowed=None):
    found = search(rows, queries, k, metric, allowed)
    assert_exact(*found, rows, queries, k, metric, allowed)
    return found


@each_metric
@pytest.mark.parametrize("width", [1, 3, 63, 64, 65, 127, 128, 129, 384, 513, 1100])
def test_any_width(width, metric):
    check(normal(2000, width), normal(9, width, 1), 10, metric)


@pytest.mark.parametrize("count", [1, 2, 127, 128, 129, 255, 257, 4097, 20_000])
def test_any_number_of_rows(count):
    found = check(normal(count, 70), normal(5, 70, 1), 3)
    assert found.positions.shape == (5, min(3, count))


@pytest.mark.parametrize("count", [1, 4, 5, 63, 64, 65, 128, 129, 193, 255, 256, 257, 513])
@pytest.mark.parametrize("width", [80, 700])
def test_any_number_of_queries(count, width):
    check(normal(700, width), normal(count, width, 1), 4)


@each_metric
@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_every_real_value_type(dtype, metric):
    rows = (np.abs(normal(1500, 72)) * 25 + 1).clip(max=120).astype(dtype)
    check(rows, rows[:6], 5, metric)
    check(rows, normal(3, 72, 1).astype(np.float64) * 30, 5, metric)


@pytest.mark.parametrize("k", [1, 31, 33, 100, 1025, 2048, 2049, 6000, 10**12])
def test_any_k(k):
    found = check(normal(6000, 66), normal(6, 66, 1), k)
    assert found.positions.shape == (6, min(k, 6000))


@each_metric
@pytest.mark.parametrize("offset", [1e2, 1e3, 1e4])
def test_rows_far_from_the_origin(offset, metric):
    check(normal(3000, 64) + offset, normal(20, 64, 1) + offset, 10, metric)


@each_metric
@pytest.mark.parametrize("count", [3000, 30_000])
def test_far_apart_groups(count, metric):
    rows = normal(count, 96)
    rows[::2] += 1e3
    rows[1::2] -= 1e3
    check(rows, rows[:12] + normal(12, 96, 1), 10, metric)


@each_metric
def test_batch_size_changes_nothing(metric):
    rows, queries = Dense(normal(9000, 100)), normal(300, 100, 1)
    together = search(rows, queries, 10, metric)
    for size in (1, 7, 65):
        for start in (0, 200):
            apart = search(rows, queries[start : start + size], 10, metric)
            np.testing.assert_array_equal(apart.positions, together.positions[start : start + size])
            np.testing.assert_array_equal(apart.distances, together.distances[start : start + size])


def test_seventy_thousand_queries():
    rows, queries = normal(500, 8), normal(70_000, 8, 1)
    distances, positions = search(rows, queries, 3)
    some = np.r_[0:70_000:499, 65_535, 65_536, 69_999]
    assert_exact(distances[some], positions[some], rows, queries[some], 3)
    np.testing.assert_allclose(distances[:, 0], np.linalg.norm(rows[positions[:, 0]] - queries, axis=1), 1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_row_is_exactly_zero_from_itself(metric):
    rows = np.random.default_rng(0).uniform(0, 255, (3000, 128)).astype(np.float32)
    distances, positions = search(rows, rows[:200], 1, metric)
    assert (distances == 0).all()
    assert positions[:, 0].tolist() == list(range(200))


def test_close_twins_keep_their_order():
    base = normal(1500, 96) * 10
    rows = np.concatenate([base, base + normal(1500, 96, 1) * 1e-4])
    positions = search(rows, rows[1400:1600], 2).positions
    assert positions.tolist() == [[row, (row + 1500) % 3000] for row in range(1400, 1600)]


@each_metric
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("f4", 7e4), ("f4", 3e19), ("f4", 1e-25), ("f4", 1e-42), ("f8", 1e140), ("f8", 1e-140)],
)
def test_extreme_magnitudes(dtype, scale, metric):
    rows, queries = ((normal(n, 80, n).astype("f8") * scale).astype(dtype) for n in (2000, 8))
    assert np.isfinite(check(rows, queries, 5, metric).distances).all()


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_distances_past_float64_tie_in_row_order(scale):
    rows = normal(700, 70).astype("f8") * scale
    check(rows, rows[300:306] * 0.5, 5)


@each_metric
@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e6, 1e30])
def test_queries_on_another_scale(scale, metric):
    check(normal(2000, 80), normal(6, 80, 1).astype("f8") * scale, 5, metric)


@each_metric
def test_float16_integers(metric):
    rows = np.random.default_rng(0).integers(0, 201, (3000, 128)).astype(np.float16)
    assert np.isfinite(check(rows, rows[:10], 10, metric).distances).all()


@each_metric
@pytest.mark.parametrize("factor", [1e6, 1e30])
def test_one_huge_row(factor, metric):
    rows = normal(3000, 80)
    rows[0] *= factor
    check(rows, rows[:10], 10, metric)


@each_metric
def test_ties_go_to_the_earlier_row(metric):
    rows = np.tile(np.eye(4, dtype=np.float32), (50, 1))
    assert search(rows, rows[:1], 5, metric).positions.tolist() == [[0, 4, 8, 12, 16]]


@each_metric
def test_ties_between_different_rows(metric):
    rows = np.random.default_rng(0).integers(0, 2, (12_000, 70)).astype(np.uint8)
    positions = check(rows, rows[:20], 25, metric).positions
    if metric != "cosine":
        assert positions.tolist() == [nearest(rows, row, 25, metric)[1].tolist() for row in rows[:20]]


@pytest.mark.parametrize("direction", [1, -1])
def test_rows_sorted_by_distance(direction):
    rows, query = normal(30_000, 66), normal(1, 66, 1)
    rows = rows[np.argsort(np.linalg.norm(rows - query, axis=1))[::direction]]
    check(rows, query + normal(6, 66, 2) * 1e-3, 10)


@each_metric
def test_all_rows_equal(metric):
    rows = np.tile(normal(1, 70), (40_000, 1))
    assert search(rows, normal(70, 70, 1), 7, metric).positions.tolist() == [list(range(7))] * 70


def test_a_zero_query_ties_every_row_under_dot():
    distances, positions = search(normal(5000, 70), np.zeros((2, 70)), 3, "dot")
    assert positions.tolist() == [[0, 1, 2]] * 2
    assert not np.signbit(distances).any()


@each_metric
@pytest.mark.parametrize("borrowed", [False, True])
@pytest.mark.parametrize("count", [1, 40])
def test_unusable_rows_never_match_and_warn_once(count, borrowed, metric):
    rows, queries = normal(3000, 70), normal(count, 70, 1)
    rows[[17, 900, 2999], [3, 69, 0]] = np.nan, np.inf, -np.inf
    rows[1200] = 0
    column = Dense(rows, borrowed=borrowed)
    for _ in range(2):
        with pytest.warns(
            ag.VectorWarning, match=f"{3 + (metric == 'cosine')} row.*first is row 17"
        ) as caught:
            found = search(column, queries, 10, metric)
        assert len(caught) == 1
        assert_exact(*found, rows, queries, 10, metric)


def test_unusable_rows_narrow_the_result():
    rows = normal(6, 4)
    rows[[1, 4], 0] = np.nan
    with pytest.warns(ag.VectorWarning):
        assert check(rows, rows[:1], 10).positions.shape == (1, 4)
    with pytest.warns(ag.VectorWarning):
        assert check(rows, rows[:1], 10, allowed=np.arange(6) < 3).positions.shape == (1, 2)
    with pytest.warns(ag.VectorWarning):
        assert search(rows * np.nan, rows[:1], 10).positions.shape == (1, 0)


@each_metric
def test_null_rows_never_match_whatever_they_hold(metric):
    rows, queries = normal(3000, 70), normal(8, 70, 1)
    valid = np.random.default_rng(2).random(3000) < 0.6
    rows[np.flatnonzero(~valid)[:10]] = [*queries, np.full(70, np.nan), np.full(70, 3e38)]
    assert_exact(*search(Dense(rows, valid), queries, 10, metric), rows, queries, 10, metric, valid)


@each_metric
def test_a_missing_query_has_no_hits(metric):
    rows, queries = normal(3000, 70), normal(6, 70, 1)
    queries[1, 5], queries[2, 0], queries[3] = np.nan, np.inf, 0
    found = search(rows, Dense(queries.copy(), np.arange(6) != 4), 5, metric)
    queries[4] = np.nan
    assert_exact(*found, rows, queries, 5, metric)


@pytest.mark.parametrize("passing", [0, 1, 9, 25, 500, 4500, 5000])
def test_the_filter_comes_first(passing):
    allowed = np.random.default_rng(3).permutation(5000) < passing
    found = check(normal(5000, 70), normal(12, 70, 1), 10, allowed=allowed)
    assert found.positions.shape == (12, min(10, passing))


def test_nothing_to_search_or_nothing_to_ask():
    assert search(normal(0, 4), normal(2, 4), 3).positions.shape == (2, 0)
    assert search(normal(9, 4), normal(0, 4), 3).distances.shape == (0, 3)
    assert search(normal(0, 4), None, 3).positions.shape == (0, 0)
    assert search(normal(1, 4), None, 3).positions.shape == (1, 0)


def test_cells_with_several_axes_are_flattened():
    rows = normal(900, 72).reshape(900, 3, 4, 6)
    check(rows, rows[:5], 4)


@pytest.mark.parametrize("part", [slice(101, 1900), slice(None, None, 3), slice(None, None, -1)])
def test_a_view_searches_its_own_rows(part):
    rows, queries = normal(2000, 67), normal(5, 67, 1)
    column = Dense(rows)
    search(column, queries, 5)
    assert_exact(*search(column[part], queries, 5), rows[part], queries, 5)
    assert_exact(*search(column, column[part][:9], 5), rows, rows[part][:9], 5)


@each_metric
@pytest.mark.parametrize("filtered", [False, True])
def test_each_rows_neighbours_leave_out_itself(filtered, metric):
    rows = np.tile(normal(60, 70), (6, 1))
    allowed = np.arange(360) % 7 > 0 if filtered else np.ones(360, bool)
    distances, positions = search(rows, None, 3, metric, allowed if filtered else None)
    for row in range(0, 360, 11):
        line, others = slice(row, row + 1), allowed & (np.arange(360) != row)
        assert_exact(distances[line], positions[line], rows, rows[line], 3, metric, others)


def test_self_search_is_as_wide_as_its_fullest_result():
    rows = np.array([[0.0], [1.0], [3.0]])
    assert search(rows, None, 5).positions.tolist() == [[1, 2], [0, 2], [1, 0]]
    filtered = search(rows, None, 5, allowed=np.array([True, True, False]))
    assert filtered.positions.tolist() == [[1, -1], [0, -1], [1, 0]]


@each_metric
def test_a_column_past_the_memory_limit_is_searched_in_blocks(metric):
    rows = np.tile(normal(4000, 100), (3, 1))
    rows[7000, 0] = np.nan
    allowed = np.arange(12_000) % 5 > 0
    with ag.option_context(memory_limit=2 << 20), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(rows, rows[[1, 2, 7000, 11_999]], 8, metric, allowed)
    assert ["first is row 7000" in str(warning.message) for warning in caught] == [True]
