"""Radius work through close pairs gives what naive float64 code does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from threadpoolctl import threadpool_limits

import arrowgpu as ag
from arrowgpu.backends.pairs import CodedRows
from arrowgpu.backends.placement import move, move_array, work_device
from arrowgpu.backends.selection import backend_for
from arrowgpu.matching.duplicates import duplicated
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search import codes, pairs
from arrowgpu.search.matches import find_matches
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from tests.backends.hard_cases import SEEDS, hard_case, in_groups
from tests.peaks import peak_on
from tests.reference import distances_to, normal
from tests.routes import force, force_pairs

METRICS = "euclidean", "sqeuclidean", "cosine"
ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("hopper", "portable", "plain", "t4")]
pytestmark = pytest.mark.filterwarnings("ignore::arrowgpu.VectorWarning", "ignore::RuntimeWarning")


def twins(count=2500, width=150, seed=0):
    """Rows in groups, with twins at many distances, a chain, a crowd, and rows that cannot match."""
    random = np.random.default_rng(seed)
    rows = normal(30, width, seed + 1)[random.integers(0, 30, count)] + normal(count, width, seed)
    copies = random.integers(0, count, (2, count // 3))
    rows[copies[0]] = rows[copies[1]] + normal(count // 3, width, 5) * random.uniform(0, 0.4, (count // 3, 1))
    rows[100:190] = rows[100] + np.arange(90)[:, None] * 0.2 * normal(1, width, 6)
    rows[random.integers(0, count, 60)] = rows[7]
    rows[11, 3], rows[12], rows[13], rows[14] = np.nan, 0, 1e30, 1e30
    return rows


def radius_for(metric, width=150):
    return {"euclidean": 0.3 * width**0.5, "sqeuclidean": 0.09 * width, "cosine": 0.022}[metric]


def all_distances(rows, queries, metric):
    with np.errstate(all="ignore"):
        distances = cdist(queries.astype(np.float64), rows.astype(np.float64), metric)
    return np.maximum(distances, 0)


@pytest.fixture(scope="module")
def column():
    rows = twins()
    return rows, {metric: all_distances(rows, rows, metric) for metric in METRICS}


@pytest.mark.parametrize("make", [hard_case, in_groups])
@pytest.mark.parametrize("seed", SEEDS)
def test_codes_are_no_farther_apart_than_the_reach_of_their_rows(backend, seed, make):
    rows, queries = make(seed)
    rows, operations = rows[:, :300], backend_for(work_device("cpu"))
    both = np.concatenate([rows[:150].astype(np.float64), queries[:, :300]])
    for metric in map(Metric, ("euclidean", "cosine")):
        with operations.activate():
            usable = np.flatnonzero(rows.astype(np.float64).any(axis=1))
            for coder in (
                codes.coders(operations, Dense(rows[usable]), metric, 1 << 28) if len(usable) else ()
            ):
                coded, is_far = map(
                    to_host, coder.code(operations, move_array(both, operations.device), 1 << 28)
                )
                for at in np.flatnonzero(~is_far)[-20:]:
                    distances = distances_to(both, both[at], metric.value)
                    reaches = np.array([coder.reach(distance, metric) for distance in distances])
                    apart = np.linalg.norm(coded - coded[at].astype(float), axis=1)
                    assert not (apart > reaches).any()


@pytest.mark.parametrize("route", ["cpu", *ON_GPU])
@pytest.mark.parametrize(
    ("length", "cells", "sides"), [(128, 1, 1), (128, 300, 1), (384, 9, 1), (256, 1, 2), (128, 20, 2)]
)
@pytest.mark.parametrize(("most_each", "most_pairs"), [(4000, 10**6), (6, 10**6), (4000, 500)])
def test_a_row_that_is_not_cut_has_all_its_pairs(route, length, cells, sides, most_each, most_pairs, request):
    """The cells are arbitrary and the codes vary in few directions, so very many pairs straddle a plane."""
    if route == "t4":
        request.getfixturevalue("stand_in_for")(route)
    elif route != "cpu":
        force(route, request.getfixturevalue("monkeypatch"))
    operations, random = backend_for("cpu" if route == "cpu" else "cuda:0"), np.random.default_rng(cells)
    values = np.clip(normal(3000, 4) @ normal(4, length, 1) * 25, -127, 127).round().astype(np.int8)
    values[::70] = values[0]
    centres, reach, askers = values[:cells], 11.0 * length**0.5, 3000 if sides == 1 else 1300
    wide = values.astype(float)
    labels = (all_squares(wide, wide[:cells]) * random.uniform(1, 1.5, (3000, cells))).argmin(axis=1)
    live, parts = np.flatnonzero(np.arange(3000) % 13), labels + cells * (np.arange(3000) >= askers)
    order = live[np.argsort(parts[live], kind="stable")].astype(np.int32)
    groups = (np.arange(3000) % 5 == 0).astype(np.int32)
    here = [move_array(array, operations.device) for array in (values, centres, order, groups)]
    starts = np.searchsorted(parts[order], np.arange(cells * sides + 1))
    with operations.activate():
        coded = CodedRows(*here[:3], starts, askers, reach, here[3])
        keys, is_cut = map(to_host, operations.pairs.candidates(coded, most_each, most_pairs, 1 << 20))
    squares, is_live = all_squares(wide, wide), np.arange(3000) % 13 > 0
    can_pair = np.triu(np.outer(is_live, is_live) & (groups[:, None] == groups), 1)
    if sides == 2:
        can_pair[askers:], can_pair[:, :askers] = False, False
    listed = np.zeros_like(can_pair)
    listed[keys >> 32, keys & 0xFFFFFFFF] = True
    assert not (listed & ~(can_pair & (squares <= reach**2 + 10))).any()
    wanted = can_pair & (squares <= reach**2)
    assert wanted.sum() > 1000
    assert not (wanted & ~listed & ~np.outer(is_cut, is_cut)).any()
    assert is_cut[:askers].any() == (most_each < 4000 or most_pairs < 10**6)


def all_squares(left, right):
    return (left * left).sum(axis=1)[:, None] + (right * right).sum(axis=1) - 2 * left @ right.T


def greedy(near, order):
    is_duplicate = np.zeros(len(near), bool)
    kept = np.zeros(len(near), bool)
    for row in order:
        is_duplicate[row] = (near[row] & kept).any()
        kept[row] = not is_duplicate[row]
    return is_duplicate


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("how", ["first", "last", "worth", "groups", "crowded"])
def test_duplicates(backend, column, metric, how, monkeypatch):
    found = force_pairs(monkeypatch, 3 if how == "crowded" else 40)
    rows, valid, order = column[0], np.arange(2500) % 50 > 0, np.arange(2500)
    near, options = (column[1][metric] <= radius_for(metric)) & np.outer(valid, valid), {}
    if how == "last":
        options, order = {"keep": "last"}, order[::-1]
    if how == "worth":
        options = {"worth": order % 7}
        order = np.argsort(-options["worth"], kind="stable")
    if how == "groups":
        options = {"groups": order % 2}
        near &= order[:, None] % 2 == order % 2
    assert_array_equal(
        duplicated(Dense(rows, valid), radius_for(metric), Metric(metric), **options), greedy(near, order)
    )
    assert len(found[0].firsts) > 100


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize("how", ["self", "others", "queries", "filtered"])
def test_radius_matches(backend, column, metric, k, how, monkeypatch):
    found, (rows, distances) = force_pairs(monkeypatch, 40), (column[0], column[1][metric].copy())
    whole, options = move(Dense(rows), work_device("cpu") if k else "cpu"), {}
    queries = whole
    if how == "others":
        options = {"exclusive": True}
        np.fill_diagonal(distances, np.nan)
    if how == "queries":
        queries, distances = Dense(rows[::2].astype(np.float64)), distances[::2]
    if how == "filtered":
        allowed, codes = np.arange(2500) % 4 > 0, np.arange(2500) % 3 - 1
        options = {"allowed": allowed, "groups": (codes, codes)}
        distances[~allowed | (codes[:, None] != codes) | (codes < 0)] = np.nan
    matches = find_matches(whole, queries, k, Metric(metric), max_distance=radius_for(metric), **options)
    assert found[0] is not None
    expected = np.argsort(distances, axis=1, kind="stable")[:, :k]
    asked_by, ranks = np.nonzero(np.take_along_axis(distances, expected, 1) <= radius_for(metric))
    assert_array_equal(matches.queries, asked_by)
    assert_array_equal(matches.ranks, ranks)
    assert_allclose(matches.distances, distances[asked_by, expected[asked_by, ranks]], 1e-12, 1e-14)
    assert_allclose(matches.distances, distances[asked_by, matches.positions], 1e-12, 1e-14)
    # The bits and the order of ties are those of an ordinary search.
    monkeypatch.setattr(pairs, "_NARROWEST", 10**6)
    usual = find_matches(whole, queries, k, Metric(metric), max_distance=radius_for(metric), **options)
    for ours, theirs in zip(matches, usual, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("min_samples", "most_each"), [(2, 256), (3, 4), (30, 256)])
def test_dbscan(backend, min_samples, most_each, monkeypatch):
    found, rows = force_pairs(monkeypatch, most_each), np.delete(twins(), [11, 13, 14], axis=0)
    ours = ag.DBSCAN(4.0, min_samples=min_samples).fit(rows)
    theirs = DBSCAN(4.0, min_samples=min_samples, metric="precomputed").fit(
        all_distances(rows, rows, "euclidean")
    )
    assert found[0] is not None
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)


def test_a_column_too_large_for_its_codes_is_joined_part_by_part(backend, monkeypatch):
    rows = normal(30_000, 20)
    rows[1::3] = rows[::-1][2::3] + 0.01
    frame = pd.DataFrame({"v": ag.tensor(rows)})
    expected = frame.gpuvec.duplicated(0.1)
    found = force_pairs(monkeypatch)
    with ag.option_context(memory_limit=10 << 20):
        assert_array_equal(frame.gpuvec.duplicated(0.1), expected)
    assert expected.sum() == 10_000
    assert found[0] is None


@pytest.mark.parametrize(("radius", "is_joined"), [(0.05, True), (1.1, False)])
def test_a_sample_decides_whether_pairs_are_worth_it(backend, radius, is_joined, monkeypatch):
    monkeypatch.setattr(backend_for(work_device("cpu")).pairs, "FEWEST_PAIRS", 0)
    found = pairs.close_pairs((pairs.Side(Dense(normal(6000, 200))),), radius, Metric.COSINE)
    assert (found is not None) == is_joined
    assert found is None or (not len(found.firsts) and not found.is_cut.any())


def test_too_many_pairs_are_refused_as_a_search_refuses_them(backend, column, monkeypatch):
    from arrowgpu.search.radius import limited_to

    force_pairs(monkeypatch)
    rows = Dense(column[0])
    with limited_to(50_000, "the test's limit"), pytest.raises(MemoryError, match="pairs lie within"):
        find_matches(rows, rows, None, Metric.EUCLIDEAN, max_distance=4.0)


@pytest.mark.parametrize("limit", [24 << 20, 60 << 20])
def test_close_pairs_stay_inside_the_limit(backend, limit, monkeypatch):
    found, rows = force_pairs(monkeypatch), normal(24_000, 200)
    monkeypatch.setattr(pairs, "_ROWS_PER_CELL", 4096)
    rows[12_000:] = rows[:12_000] + 0.01
    column = Dense(rows)
    with ag.option_context(memory_limit=limit), threadpool_limits(1), peak_on(backend) as peak:
        is_duplicate = duplicated(column, 0.5, Metric.EUCLIDEAN)
    assert_array_equal(is_duplicate, np.arange(24_000) >= 12_000)
    assert len(found[0].firsts) == 12_000
    assert peak.nbytes <= limit


@pytest.mark.parametrize("label", ["coding", "cells", "close pairs"])
def test_ctrl_c_in_any_stage_leaves_the_next_call_right(backend, column, label, monkeypatch):
    force_pairs(monkeypatch)
    rows, advance = Dense(column[0]), Progress.advance

    def interrupted(task, steps=1):
        if task._label == label:
            raise KeyboardInterrupt
        advance(task, steps)

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(Progress, "advance", interrupted)
        duplicated(rows, 4.0, Metric.EUCLIDEAN)
    assert_array_equal(
        duplicated(rows, 4.0, Metric.EUCLIDEAN), greedy(column[1]["euclidean"] <= 4, range(2500))
    )
