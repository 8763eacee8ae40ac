"""torch ignores DLPack's read-only flag, and its writes must reach nobody but the column that lent."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.libraries import Arrow, ArrowLists, Polars, PolarsTensors
from tests.reference import normal

ROWS = normal(50, 4)


@pytest.fixture
def negate():
    torch = pytest.importorskip("torch")

    def through_torch(column):
        np.testing.assert_array_equal(torch.from_dlpack(ag.gpuvec(column)).neg_()[:3], -ROWS[:3])

    return through_torch


def assert_unchanged(column):
    np.testing.assert_array_equal(ag.gpuvec(column).to_numpy(), ROWS)


@pytest.mark.parametrize("pick", [lambda s: s, lambda s: s.iloc[:9], lambda s: s.rename("w")])
def test_frames_that_share_the_column(negate, pick):
    frame = pd.DataFrame({"v": ag.tensor(ROWS)})
    sibling = frame.copy(deep=False)
    negate(pick(frame["v"]))
    assert_unchanged(frame["v"])
    assert_unchanged(sibling["v"])


def test_an_index_and_an_export(negate):
    column = pd.Series(ag.tensor(ROWS))
    index, exported = column.gpuvec.build_index("flat"), pa.array(column)
    negate(column)
    assert_unchanged(exported)
    assert [part.tolist() for part in index.search(ROWS[7], 1)] == [[[0]], [[7]]]


@pytest.mark.parametrize("library", [Polars, PolarsTensors, Arrow, ArrowLists])
def test_arrow_memory(negate, library):
    column = library().series(ROWS.copy())
    negate(column)
    assert_unchanged(column)


def test_a_mapped_file(negate, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    column = pd.Series(ag.tensor(np.load(tmp_path / "rows.npy", mmap_mode="r"), copy=False), copy=False)
    negate(column)
    assert_unchanged(column)


def test_a_consumer_may_insist_on_a_loan():
    pytest.importorskip("numpy", "2.1")
    frame = pd.DataFrame({"v": ag.tensor(ROWS)})
    frame.gpuvec.build_index("flat")

    class Insisting:
        def __dlpack__(self, **options):
            return frame["v"].gpuvec.__dlpack__(max_version=(1, 0), copy=False)

    assert np.shares_memory(np.from_dlpack(Insisting()), frame["v"].gpuvec.to_numpy())
