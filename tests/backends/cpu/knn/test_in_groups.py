"""The CPU's scans and trees that several groups share."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowgpu as ag
from arrowgpu.backends.cpu.knn import in_groups, kdtree, scan, search
from arrowgpu.backends.cpu.knn.pairing import Pairing
from arrowgpu.metrics import Metric
from arrowgpu.search.matches import find_matches
from arrowgpu.vectors.dense import Dense
from tests.peaks import peak_on
from tests.reference import METRICS, assert_matches, normal


@pytest.fixture(autouse=True)
def every_group_repays(monkeypatch):
    monkeypatch.setattr(in_groups, "_LARGE_VALUES", 0)
    monkeypatch.setattr(kdtree, "thread_count", lambda: 1)


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def shuffled_codes(*counts):
    random = np.random.default_rng(0)
    return tuple(random.permutation(np.repeat(np.arange(len(each)), each)) for each in counts)


def check(rows, queries, groups, k, metric="euclidean", radius=np.inf):
    limit = None if radius == np.inf else radius
    found = find_matches(Dense(rows), Dense(queries), k, Metric(metric), max_distance=limit, groups=groups)
    assert_matches(found, rows, queries, k, metric, radius, groups=groups)


@pytest.mark.parametrize("groups", [10, 100, 1000])
def test_the_number_of_scans_does_not_follow_the_number_of_groups(monkeypatch, groups):
    scans = calls_of(monkeypatch, scan._Scan, "run")
    codes = shuffled_codes([30_000 // groups] * groups, [1000 // groups] * groups)
    check(normal(30_000, 8), normal(1000, 8, 1), codes, 2)
    assert 0 < len(scans) <= 20


@pytest.mark.parametrize("metric", [*METRICS, "manhattan"])
@pytest.mark.parametrize("copies", [1, 60])
def test_a_row_equal_to_those_of_other_groups_still_matches_in_its_own(metric, copies):
    rows = np.tile(normal(600 // copies, 12), (5 * copies, 1))
    groups = np.arange(3000) // 600, np.arange(20) % 5
    check(rows, rows[:20], groups, 3, metric)


def test_equal_rows_step_up_in_every_group():
    rows = np.ones((6000, 12), np.float32)
    check(rows, normal(12, 12), shuffled_codes([2000, 1000, 3000], [4, 4, 4]), 5)


def test_groups_whose_first_and_last_rows_span_exactly_their_number():
    # In group order the rows run 0, 2, ... 62, 1, 3, ... 63, which is no slice of the column.
    check(normal(64, 12), normal(6, 12, 1), (np.arange(64) % 2, np.arange(6) % 2), 2)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_distances_that_overflow_stay_inside_their_group(metric):
    rows = np.sign(normal(200, 12)).astype(np.float64) * 1e308
    with np.errstate(over="ignore"):
        check(rows, -rows[:6], shuffled_codes([90, 110], [3, 3]), 4, metric)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("radius", [np.inf, 2])
@pytest.mark.parametrize("values", [1, 30])
def test_narrow_groups_share_a_tree(monkeypatch, metric, radius, values):
    trees, scans = calls_of(monkeypatch, kdtree, "_by_one_tree"), calls_of(monkeypatch, search, "scan")
    groups = shuffled_codes([300, 40, 500, 400, 300], [256, 256, 0, 300, 9])
    grid = np.random.default_rng(0).integers(0, values, (1540, 2)).astype(np.float32)
    check(grid, grid[:821], groups, 4, metric, radius)
    assert [len(pairing.query_ids) for _, _, _, pairing, *_ in trees] == [556]
    assert [len(pairing.query_ids) for _, _, _, pairing, *_ in scans] == [265]


@pytest.mark.parametrize("scale", [1e-170, 1, 1e149])
def test_a_query_farther_away_than_the_groups_lie_apart(scale):
    rows, queries = (normal(count, 2, count).astype(np.float64) * scale for count in (900, 768))
    queries[::7] *= 1e4
    check(rows, queries, shuffled_codes([300] * 3, [256] * 3), 3, "chebyshev")


@pytest.mark.parametrize("width", [2, 40])
def test_many_groups_keep_to_the_memory_limit(width):
    rows, queries, limit = Dense(normal(60_000, width)), Dense(normal(12_000, width, 1)), 16 << 20
    groups = shuffled_codes([1500] * 40, [300] * 40)
    with ag.option_context(memory_limit=limit), peak_on("cpu") as peak:
        found = find_matches(rows, queries, 1, Metric.EUCLIDEAN, groups=groups)
    assert peak.nbytes <= limit
    assert (groups[0][found.positions] == groups[1]).all()


@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1),
    st.integers(1, 50),
    st.integers(0, 900),
)
def test_batches_cover_each_query_once_and_waste_no_more_than_allowed(groups, most_queries, most_foreign):
    sizes, asked = np.array(groups).T
    codes = np.repeat(np.arange(len(groups)), asked)
    pairing = Pairing(np.arange(sizes.sum()), np.cumsum([0, *sizes]), np.arange(len(codes)), codes)
    parts = [pairing.only(batch) for batch in pairing.batches(most_queries, most_foreign)]
    assert np.concatenate([part.query_ids for part in parts]).tolist() == pairing.query_ids.tolist()
    for part in parts:
        assert 0 < len(part.query_ids) <= most_queries
        assert len(part.query_ids) * len(part.positions) - sizes[codes[part.query_ids]].sum() <= most_foreign
