import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.matching import duplicates
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from tests.reference import distances_to, normal

pytestmark = pytest.mark.usefixtures("backend")


def naive(rows, radius, metric, groups=None):
    kept = np.zeros(len(rows), bool)
    for at, row in enumerate(rows):
        rivals = kept if groups is None else kept & (groups == groups[at]) & (groups >= 0)
        kept[at] = not (distances_to(rows[rivals], row, metric) <= radius).any()
    return ~kept


@pytest.fixture(params=[300, 16384])
def block_rows(request, monkeypatch):
    monkeypatch.setattr(duplicates, "_BLOCK_ROWS", request.param)


@pytest.mark.parametrize(
    ("metric", "radius"),
    [("euclidean", 0.3), ("euclidean", 1.5), ("cosine", 0.01), ("dot", -4), ("manhattan", 0.5)],
)
@pytest.mark.parametrize("grouped", [False, True])
def test_a_row_is_dropped_only_for_a_kept_one(block_rows, grouped, metric, radius):
    rows = normal(1000, 3)
    rows[400:600] = rows[400] + normal(200, 3, 1) * 0.01
    groups = np.arange(1000) % 4 - 1 if grouped else None
    found = duplicates.duplicated(Dense(rows), radius, Metric(metric), groups=groups)
    assert found.tolist() == naive(rows, radius, metric, groups).tolist()


@pytest.mark.parametrize("keep", ["first", "last"])
def test_every_second_row_of_a_chain_is_kept(block_rows, keep):
    found = duplicates.duplicated(
        Dense(np.arange(1000.0)[:, None], borrowed=True), 1, Metric.EUCLIDEAN, keep=keep
    )
    assert found.tolist() == ([False, True] if keep == "first" else [True, False]) * 500


def test_a_million_equal_rows_leave_one():
    rows = Dense(np.ones((1_000_000, 4), np.float32))
    assert np.flatnonzero(~duplicates.duplicated(rows, 0, Metric.EUCLIDEAN)).tolist() == [0]


@pytest.mark.parametrize(("keep", "expected"), [("first", [4]), ("last", [0])])
def test_missing_rows_are_never_duplicates(keep, expected):
    rows = Dense(np.array([[1.0], [np.nan], [1], [np.nan], [1], [1]]), np.array([1, 1, 0, 1, 1, 0], bool))
    with pytest.warns(ag.VectorWarning, match="2 row.*first is row 1") as caught:
        assert (
            np.flatnonzero(duplicates.duplicated(rows, 0, Metric.EUCLIDEAN, keep=keep)).tolist() == expected
        )
    assert len(caught) == 1


def test_no_rows_and_a_wrong_keep():
    assert duplicates.duplicated(Dense(normal(0, 3)), 1, Metric.COSINE).tolist() == []
    with pytest.raises(ValueError, match="'first' or 'last', not False"):
        duplicates.duplicated(Dense(normal(2, 3)), 1, Metric.COSINE, keep=False)
