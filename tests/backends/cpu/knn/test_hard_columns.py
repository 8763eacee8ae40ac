"""Columns that one centre does not suit: the answers, and how much of the column it takes to find them."""

from collections import Counter

import numpy as np
import pytest

from arrowgpu.backends.cpu import cells
from arrowgpu.backends.cpu.knn import bounds, scan, sort_all
from arrowgpu.backends.cpu.topk import distances, shortlist
from arrowgpu.metrics import Metric
from arrowgpu.search.matches import find_matches
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.vectors.dense import Dense
from benchmarks import everyday_columns
from tests.backends.hard_cases import SEEDS, hard_case
from tests.reference import ABSOLUTE_METRICS, METRICS, assert_exact, assert_matches, distances_to, normal

ROWS, QUERIES = 20_000, 100


@pytest.fixture
def pairs(monkeypatch):
    """How many pairs of a query and a row were screened in each precision, and measured directly."""
    counts, fill, measure = Counter(), bounds.ProductBounds.fill, shortlist.pair_distances

    def filled(self, upper, *rest):
        counts[upper.dtype.name] += upper.size
        return fill(self, upper, *rest)

    def measured(matrix, positions, *rest):
        counts["direct"] += len(positions)
        return measure(matrix, positions, *rest)

    monkeypatch.setattr(bounds.ProductBounds, "fill", filled)
    monkeypatch.setattr(shortlist, "pair_distances", measured)
    return counts


def search(name, borrowed=False):
    values, metric = everyday_columns.make(name, np, ROWS + QUERIES), everyday_columns.METRICS[name]
    rows, queries = values[:ROWS], values[ROWS:]
    found = kneighbors(Dense(rows, borrowed=borrowed), Dense(queries), 10, Metric(metric))
    assert_exact(*(column[::40] for column in found), rows, queries[::40], 10, metric)


@pytest.mark.parametrize("name", everyday_columns.METRICS)
def test_no_everyday_column_is_scanned_in_float64(pairs, name):
    search(name)
    assert pairs["float64"] + pairs["direct"] < ROWS * QUERIES / 20


@pytest.mark.parametrize("name", ["all_equal", "far_groups"])
def test_nor_is_a_column_that_keeps_no_copy(pairs, name):
    search(name, borrowed=True)
    assert pairs["float64"] + pairs["direct"] < ROWS * QUERIES / 20


@pytest.mark.parametrize("name", ["all_equal", "blobs_32", "events", "items", "places", "table"])
def test_most_rows_of_these_are_not_read(use_threads, pairs, name):
    # With more threads, so few rows do not repay as many cells.
    use_threads(1)
    search(name)
    assert 0 < pairs["float32"] < ROWS * QUERIES / 3


def test_a_crowd_without_a_cell_is_redone_alone(monkeypatch, pairs):
    monkeypatch.setattr(cells, "_cheapest_count", lambda *_: 0)
    rows = normal(ROWS, 32).astype(np.float64)
    rows[::10] = rows[0] + 1e-6 * normal(ROWS // 10, 32, 1)
    found = kneighbors(Dense(rows), Dense(rows[:QUERIES]), 10, Metric.EUCLIDEAN)
    assert_exact(*(column[::5] for column in found), rows, rows[:QUERIES:5], 10)
    assert 0 < pairs["float64"] < ROWS * QUERIES / 50 and pairs["direct"] < 40 * QUERIES


def test_a_number_that_marks_missing_values_does_not_blur_the_column(pairs):
    rows = np.where(np.random.default_rng(0).random((50_000, 24)) < 0.02, -99_999, normal(50_000, 24))
    found = kneighbors(Dense(rows), Dense(rows[:QUERIES]), 10, Metric.EUCLIDEAN)
    assert_exact(*(column[::10] for column in found), rows, rows[:QUERIES:10], 10)
    assert pairs["float64"] + pairs["direct"] < len(rows) * QUERIES / 20


@pytest.mark.parametrize("radius", [np.inf, 0.0, -1.0])
def test_a_query_of_zeros_under_dot_takes_the_first_rows_unmeasured(monkeypatch, pairs, radius):
    monkeypatch.setattr("arrowgpu.backends.cpu.knn.in_groups._LARGE_VALUES", 0)
    rows, queries, random = normal(3000, 8), normal(9, 8, 1), np.random.default_rng(0)
    queries[::2] = 0
    groups = np.append(random.integers(0, 2, 2997), [2, 2, 2]), np.arange(9) % 3
    for limits in ({}, {"allowed": random.random(3000) < 0.6}, {"groups": groups}):
        found = find_matches(Dense(rows), Dense(queries), 5, Metric.DOT, max_distance=radius, **limits)
        assert_matches(found, rows, queries, 5, "dot", radius, **limits)
    assert pairs["direct"] < 500


@pytest.mark.parametrize("name", ["far_groups", "flags", "items", "one_hot", "table"])
def test_many_threads_give_the_hits_of_one(use_threads, name):
    values, metric = everyday_columns.make(name, np, ROWS + 300), Metric(everyday_columns.METRICS[name])
    found = []
    for count in (1, 16):
        use_threads(count)
        found.append(kneighbors(Dense(values[:ROWS]), Dense(values[ROWS:]), 10, metric))
    np.testing.assert_array_equal(*found)


def test_a_row_screened_in_both_precisions_counts_once():
    """Six rows stand out, and the other four hits come from a crowd."""
    rows = np.eye(16)[0] + 1e-7 * normal(3000, 16).astype(np.float64)
    rows[:6] /= 2
    rows[1000:] = 5 * normal(2000, 16, 1)
    queries = np.zeros((3, 16))
    assert_exact(
        *kneighbors(Dense(rows, borrowed=True), Dense(queries), 10, Metric.EUCLIDEAN), rows, queries, 10
    )


@pytest.mark.filterwarnings("ignore::arrowgpu.VectorWarning")
@pytest.mark.usefixtures("small_cells")
class TestInSmallCells:
    @pytest.mark.parametrize("metric", METRICS)
    @pytest.mark.parametrize("seed", SEEDS[::3])
    def test_hard_cases(self, seed, metric):
        rows, queries = hard_case(seed + seed // 6 % 3)
        self.check(rows, queries[::2], metric)

    @pytest.mark.parametrize("metric", METRICS)
    @pytest.mark.parametrize("scale", [1e-170, 1e-155, 1e153, 1e170])
    @pytest.mark.parametrize("share", [1, 2, 50])
    def test_squares_that_underflow_or_overflow(self, share, scale, metric):
        rows = normal(400, 3).astype(np.float64)
        rows[::share] *= scale
        self.check(rows, rows[:6], metric)

    @staticmethod
    def check(rows, queries, metric):
        """Against a search for every row, which screens nothing."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sort_all, "repays", lambda *_: True)
            expected = kneighbors(Dense(rows), Dense(queries), 7, Metric(metric))
        for borrowed in (False, True):
            found = kneighbors(Dense(rows, borrowed=borrowed), Dense(queries), 7, Metric(metric))
            np.testing.assert_array_equal(found.positions, expected.positions)
            np.testing.assert_array_equal(found.distances, expected.distances)

    @pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "dot", "manhattan"])
    @pytest.mark.parametrize("k", [1, 5, 300])
    @pytest.mark.parametrize("borrowed", [False, True])
    def test_ties_under_filters_groups_and_a_radius(self, monkeypatch, borrowed, k, metric):
        monkeypatch.setattr("arrowgpu.backends.cpu.knn.in_groups._LARGE_VALUES", 0)
        monkeypatch.setattr(scan, "_MOST_SCORES", 1 << 11)
        random = np.random.default_rng(k)
        rows = (random.random((4000, 6)) < 0.15) + 100.0 * random.integers(0, 3, (4000, 1))
        queries, column = rows[:12] + (np.arange(12) % 2)[:, None], Dense(rows, borrowed=borrowed)
        radius = np.sort(distances_to(rows, queries[0], metric))[700]
        groups = random.integers(0, 3, 4000), np.arange(12) % 3
        for limits in ({}, {"allowed": random.random(4000) < 0.6}, {"allowed": np.arange(4000) % 99 == 0}):
            found = find_matches(column, Dense(queries), k, Metric(metric), **limits)
            assert_matches(found, rows, queries, k, metric, **limits)
        found = find_matches(column, Dense(queries), k, Metric(metric), max_distance=radius, groups=groups)
        assert_matches(found, rows, queries, k, metric, radius, groups=groups)


@pytest.mark.parametrize("metric", [*METRICS, *ABSOLUTE_METRICS])
@pytest.mark.parametrize("width", [1, 2, 7, 130, 513, 9000])
def test_a_sort_of_every_row_gives_the_bits_that_a_scan_gives(width, metric):
    rows = normal(203, width)
    rows[50:90], queries = rows[:40], np.concatenate([rows[:2], normal(3, width, 1)])
    few, most = (kneighbors(Dense(rows), Dense(queries), k, Metric(metric)) for k in (9, 180))
    np.testing.assert_array_equal(most.distances[:, :9], few.distances)
    np.testing.assert_array_equal(most.positions[:, :9], few.positions)
    assert_exact(*most, rows, queries, 180, metric)


@pytest.mark.parametrize("width", [1, 2, 3, 9, 33, 511, 512, 514, 8193, 17_000])
@pytest.mark.parametrize("metric", [Metric.DOT, Metric.COSINE, Metric.EUCLIDEAN])
def test_a_pair_gives_the_same_bits_wherever_it_lies(width, metric):
    row, query = np.random.default_rng(width).normal(size=(2, 1, width))
    found = set()
    for count in (1, 2, 7, 40_000 // width + 3):
        first, tile = np.zeros(count, int), np.empty((min(count, 3), count))
        distances.fill_distances(tile, row, first, query[first[:3]], metric)
        found |= {*tile.ravel(), *distances.pair_distances(row, first, query, first, metric)}
    assert len(found) == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sort_orders_distances_that_differ_in_their_last_bits(sign):
    rows = sign * (1 + np.random.default_rng(0).integers(0, 3000, (2000, 1)) * 2.0**-52)
    found = kneighbors(Dense(rows), Dense(np.ones((1, 1))), 2000, Metric.DOT)
    assert found.positions[0].tolist() == np.argsort(-rows[:, 0], kind="stable").tolist()
