import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.metrics import Metric
from arrowgpu.search.matches import find_matches
from arrowgpu.vectors.dense import Dense
from tests.reference import METRICS, nearest, normal

pytestmark = pytest.mark.usefixtures("backend")
LINE = Dense(np.arange(3000.0)[:, None])


def lists(matches):
    return [column.tolist() for column in matches]


def test_hits_are_ordered_by_query_and_rank():
    found = find_matches(LINE, Dense(np.array([[5.25], [np.nan], [0.0]])), 2, Metric.EUCLIDEAN)
    assert lists(found) == [[0, 0, 2, 2], [0, 1, 0, 1], [5, 6, 0, 1], [0.25, 0.75, 0, 1]]


def test_no_k_means_ten():
    assert find_matches(LINE, LINE[:1], None, Metric.EUCLIDEAN).positions.tolist() == list(range(10))


@pytest.mark.parametrize(("k", "expected"), [(2, [7, 6]), (50, [7, 6, 8, 5, 9]), (None, [7, 6, 8, 5, 9])])
def test_a_row_exactly_on_the_radius_is_a_hit(k, expected):
    assert find_matches(LINE, LINE[7:8], k, Metric.EUCLIDEAN, max_distance=2).positions.tolist() == expected


@pytest.mark.parametrize("radius", [-1, 0, 62, 63, 64, 511, 512, 2998, np.inf])
def test_no_k_with_a_radius_means_every_row_within_it(radius):
    found = find_matches(
        LINE, Dense(np.array([[0.0], [-1e9], [2999.0]])), None, Metric.EUCLIDEAN, max_distance=radius
    )
    count = int(min(radius, 2999)) + 1
    assert np.bincount(found.queries, minlength=3).tolist() == [count, 3000 * (radius == np.inf), count]
    assert found.positions[:count].tolist() == found.ranks[:count].tolist() == list(range(count))


@pytest.mark.parametrize("metric", METRICS)
def test_a_radius_with_a_filter_agrees_with_float64(metric):
    rows, queries, allowed = normal(4000, 6), normal(30, 6, 1), np.arange(4000) % 3 > 0
    radius = nearest(rows, queries[0], 150, metric, allowed)[0][-2:].mean()
    found = find_matches(
        Dense(rows), Dense(queries), None, Metric(metric), allowed=allowed, max_distance=radius
    )
    for at, query in enumerate(queries):
        distances, positions = nearest(rows, query, 4000, metric, allowed)
        assert found.positions[found.queries == at].tolist() == positions[distances <= radius].tolist()


def test_a_radius_with_more_hits_than_the_limit_holds_is_refused():
    with ag.option_context(memory_limit=1 << 20), pytest.raises(MemoryError, match="lower max_distance"):
        find_matches(LINE, LINE[:200], None, Metric.EUCLIDEAN, max_distance=1e9)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"k": 0}, ValueError, "at least 1, not 0"),
        ({"k": 2.5}, TypeError, "whole number"),
        ({"k": True}, TypeError, "whole number"),
        ({"max_distance": "1"}, TypeError, "must be a number"),
        ({"max_distance": np.nan}, ValueError, "not NaN"),
        ({"queries": Dense(np.zeros((1, 2)))}, ValueError, "query of 1 values.*found 2"),
        ({"queries": Dense(np.zeros((1, 1), complex))}, TypeError, "real values"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=message) as raised:
        find_matches(**{"rows": LINE, "queries": LINE[:1], "k": 1, "metric": Metric.DOT, **arguments})
    assert isinstance(raised.value, ag.ArrowGpuError)
