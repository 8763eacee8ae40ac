"""Columns that one centre does not suit: the answers, and how much of the column it takes to find them."""

from collections import Counter

import numpy as np
import pytest

from arrowgpu.backends.cpu import cells
from arrowgpu.backends.cpu.knn import bounds, scan, sort_all
from arrowgpu.backends.cpu.topk import shortlist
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
def test_most_rows_of_these_are_not_read(pairs, name):
    search(name)
    assert 0 < pairs["float32"] < ROWS * QUERIES / 3


def test_a_crowd_without_a_cell_is_redone_alone(monkeypatch, pairs):
    monkeypatch.setattr(cells, "_cheapest_count", lambda *_: 0)
    rows = normal(ROWS, 32).astype(np.float64)
    rows[::10] = rows[0] + 1e-6 * normal(ROWS // 10, 32, 1)
    found = kneighbors(Dense(rows), Dense(rows[:QUERIES]), 10, Metric.EUCLIDEAN)
    assert_exact(*(column[::5] for column in found), rows, rows[:QUERIES:5], 10)
    assert 0 < pairs["float64"] < ROWS * QUERIES / 50 and pairs["direct"] < 40 * QUERIES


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


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sort_orders_distances_that_differ_in_their_last_bits(sign):
    rows = sign * (1 + np.random.default_rng(0).integers(0, 3000, (2000, 1)) * 2.0**-52)
    found = kneighbors(Dense(rows), Dense(np.ones((1, 1))), 2000, Metric.DOT)
    assert found.positions[0].tolist() == np.argsort(-rows[:, 0], kind="stable").tolist()
