"""Radius, groups and exclusion, alone and together, against a naive search."""

import re

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move
from arrowgpu.metrics import Metric
from arrowgpu.search.matches import find_matches
from arrowgpu.vectors.dense import Dense
from tests.reference import METRICS, assert_matches, nearest, normal


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [None, 20])
@pytest.mark.parametrize("hits", [3, 200])
def test_a_radius_through_the_screen(route, hits, k, metric):
    rows, queries = normal(9000, 70) + 2, normal(12, 70, 1) + 2
    radius = nearest(rows, queries[0], hits + 1, metric)[0][-2:].mean()
    found = find_matches(Dense(rows), Dense(queries), k, Metric(metric), max_distance=radius)
    assert_matches(found, rows, queries, k, metric, radius)


@pytest.mark.parametrize(
    ("metric", "radius"),
    [("sqeuclidean", 24), ("euclidean", 5), ("dot", -25), ("manhattan", 24), ("euclidean", 0)],
)
def test_rows_exactly_on_the_radius_are_hits(route, metric, radius):
    rows = np.random.default_rng(0).integers(0, 2, (6000, 70)).astype(np.float32)
    found = find_matches(Dense(rows), Dense(rows[:8]), None, Metric(metric), max_distance=radius)
    assert (found.distances == radius).any()
    assert_matches(found, rows, rows[:8], None, metric, radius)


@pytest.fixture(params=["small", "large", "mixed"])
def grouping(request, backend, monkeypatch):
    """Where the boundary between small and large groups falls."""
    rows = {"small": 10**9, "large": 1, "mixed": 300}[request.param]
    if backend == "cpu":
        for name, value in {"_LARGE_VALUES": 0, "_PAIRS_PER_HIT": 0, "_PAIRS_PER_QUERY": rows}.items():
            monkeypatch.setattr(f"arrowgpu.backends.cpu.knn.in_groups.{name}", value)
    else:
        for name in ("_LARGE_ROWS", "_SHARED_ROWS"):
            monkeypatch.setattr(f"arrowgpu.backends.cuda.knn.in_groups.{name}", rows)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev"])
@pytest.mark.parametrize(
    ("k", "radius"), [(1, None), (7, None), (10**9, None), (4, 0.9), (None, 0.9), (None, 9)]
)
def test_a_query_matches_only_its_group(grouping, k, radius, metric):
    random = np.random.default_rng(0)
    rows, queries = normal(3000, 8) * 0.4, normal(40, 8, 1) * 0.4
    rows[5, 0] = queries[3, 0] = np.nan
    groups = np.minimum(random.geometric(0.3, 3000), 12) - 2, random.integers(-1, 14, 40)
    valid, allowed = np.arange(3000) % 9 > 0, np.arange(3000) % 4 > 0
    with pytest.warns(ag.VectorWarning, match="first is row 5"):
        found = find_matches(
            Dense(rows, valid),
            Dense(queries),
            k,
            Metric(metric),
            allowed=allowed,
            max_distance=radius,
            groups=groups,
        )
    assert_matches(found, rows, queries, k, metric, radius or np.inf, valid & allowed, groups)


@pytest.mark.parametrize(
    ("metric", "k", "radius", "width"),
    [
        ("euclidean", 1, None, 70),
        ("cosine", 10, None, 130),
        ("dot", 129, None, 70),
        ("sqeuclidean", 128, None, 9),
        ("euclidean", None, 9, 70),
        ("manhattan", 3, None, 70),
    ],
)
def test_large_groups_of_every_size_together(route, metric, k, radius, width):
    random = np.random.default_rng(0)
    sizes, asked = [4097, 3, 255, 256, 257, 700, 4096, 383, 900], [1, 9, 9, 8, 129, 0, 65, 64, 7]
    groups = tuple(random.permutation(np.repeat([*range(8), -1], counts)) for counts in (sizes, asked))
    rows, queries = normal(sum(sizes), width), normal(sum(asked), width, 1)
    # So many equal rows overflow a list of candidates, and make their queries step up.
    rows[np.flatnonzero(groups[0] == 6)[::2]] = queries[np.flatnonzero(groups[1] == 6)[0]]
    allowed = np.arange(len(rows)) % 50 > 0 if metric == "cosine" else None
    found = find_matches(
        Dense(rows),
        move(Dense(queries), "cpu" if route == "cpu" or width == 70 else "cuda:0"),
        k,
        Metric(metric),
        allowed=allowed,
        max_distance=radius,
        groups=groups,
    )
    assert_matches(found, rows, queries, k, metric, radius or np.inf, allowed, groups)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize(
    ("metric", "width", "dtype"),
    [
        ("euclidean", 3, "float32"),
        ("cosine", 128, "float32"),
        ("cosine", 131, "float64"),
        ("dot", 280, "float16"),
        ("manhattan", 144, "int8"),
    ],
)
def test_small_groups_of_every_size_together(backend, metric, width, dtype, k):
    random = np.random.default_rng(0)
    sizes, asked = [1, 31, 128, 129, 255, 0, 40, 9], [17, 16, 1, 33, 15, 2, 100, 20]
    groups = tuple(random.permutation(np.repeat([*range(7), -1], counts)) for counts in (sizes, asked))
    rows, queries = np.split((9 * normal(sum(sizes + asked), width)).astype(dtype), [sum(sizes)])
    rows[np.flatnonzero(groups[0] == 4)[5::40]] = queries[np.flatnonzero(groups[1] == 4)[0]]
    found = find_matches(Dense(rows), Dense(queries), k, Metric(metric), groups=groups)
    assert_matches(found, rows, queries, k, metric, groups=groups)


def test_groups_of_packed_bits(grouping):
    rows, codes = np.random.default_rng(0).integers(0, 256, (900, 16), np.uint8), np.arange(900) % 5
    found = find_matches(Dense(rows), Dense(rows[:9]), 4, Metric.BIT_JACCARD, groups=(codes, codes[:9]))
    assert_matches(found, rows, rows[:9], 4, "bit_jaccard", groups=(codes, codes[:9]))


@pytest.mark.parametrize("row_code", [-1, 0])
def test_no_query_has_a_group(backend, row_code):
    rows, groups = Dense(normal(9, 3)), (np.full(9, row_code), np.array([-1, 4]))
    assert find_matches(rows, rows[:2], 3, Metric.DOT, groups=groups).positions.tolist() == []


def test_groups_and_a_radius_in_blocks(backend):
    rows, codes = normal(9000, 100), np.arange(9000) // 7 % 400
    groups = codes, codes[:30]
    with ag.option_context(memory_limit=2 << 20):
        found = find_matches(
            Dense(rows), Dense(rows[:30]), 9, Metric.EUCLIDEAN, max_distance=14, groups=groups
        )
    assert_matches(found, rows, rows[:30], 9, "euclidean", 14, groups=groups)


@pytest.mark.parametrize(("k", "radius"), [(1, None), (3, None), (500, None), (None, 0), (2, 0)])
def test_an_exclusive_match_is_the_twin_and_never_itself(backend, k, radius):
    rows = np.tile(normal(12, 5), (5, 1))
    found = find_matches(Dense(rows), Dense(rows), k, Metric.EUCLIDEAN, max_distance=radius, exclusive=True)
    assert_matches(found, rows, rows, k, "euclidean", np.inf if radius is None else radius, exclusive=True)


def test_a_radius_whose_padding_outgrows_the_memory_limit_though_its_hits_do_not(backend):
    rows = np.concatenate([np.arange(1500.0), 2000 + np.arange(1100) / 2000])[:, None]
    queries = rows[np.r_[0:700, 1500:1503, 700:900]]
    with ag.option_context(memory_limit=1 << 20):
        found = find_matches(Dense(rows), Dense(queries), None, Metric.EUCLIDEAN, max_distance=1)
    assert_matches(found, rows, queries, None, "euclidean", 1)


def test_too_many_pairs_are_refused_early_with_their_number(backend):
    rows = np.arange(8000.0)[:, None]
    with ag.option_context(memory_limit=256 << 20), pytest.raises(MemoryError, match="about") as raised:
        find_matches(Dense(rows), Dense(rows), None, Metric.EUCLIDEAN, max_distance=2000)
    pairs = int(re.search(r"about ([\d,]+) pairs", str(raised.value))[1].replace(",", ""))
    assert pairs == pytest.approx(8000 * 4001 - 2000 * 2001, rel=0.1)
