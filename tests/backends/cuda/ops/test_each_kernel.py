"""Each memory-bound kernel, once and on ragged sizes: small enough for compute-sanitizer."""

import numpy as np
import pandas as pd
import pytest

from tests.columns import assert_column, dense, exact, mostly_zero, on_host, random_values, sparse

pytestmark = pytest.mark.gpu
GPU = "cuda:0"


@pytest.fixture(autouse=True)
def _exact_allocations():
    """A pool would hide an access that runs a little past its array."""
    with pytest.importorskip("cupy").cuda.using_allocator(None):
        yield


# A thread, part of a warp, several warps, and a block that reads its row twice.
@pytest.mark.parametrize("width", [3, 100, 2052, 16388])
def test_generated(width):
    values = random_values((7, width))
    found = pd.DataFrame({"a": dense(values, GPU)}).gpuvec.eval("(a - max(a)) / max(a * a)")
    assert_column(found, (values - values.max(1, keepdims=True)) / (values * values).max(1, keepdims=True))


def test_generated_with_blocks_that_share_a_row():
    values = random_values((3, 9001))
    assert_column(-dense(values, GPU), -values)


@pytest.mark.parametrize("width", [3, 132])
def test_groups(width):
    values, keys = random_values((1501, width)), np.arange(1501) % 2
    expected = np.stack([exact(values)[keys == key].sum(0) for key in (0, 1)])
    assert_column(dense(values, GPU).groupby(keys).sum(), expected, "float32")


@pytest.mark.parametrize("width", [3, 132])
def test_weighted_lists(width):
    values, lists = random_values((9, width)), [np.arange(length) % 9 for length in (0, 5, 4201, 70)]
    expected = np.stack([own @ exact(values)[own] for own in lists])
    found = dense(values, GPU).gpuvec.gather(lists, reduce="sum", weights=lists)
    assert_column(found, expected, "float32", [0])


@pytest.mark.parametrize("width", [3, 132])
@pytest.mark.parametrize("extent", [{"window": 3}, {"window": 530}, {"halflife": 50}], ids=str)
def test_windows(width, extent):
    values = random_values((701, width))
    wide = pd.DataFrame(exact(values))
    expected = (wide.ewm(**extent) if "halflife" in extent else wide.rolling(**extent, min_periods=1)).mean()
    found = dense(values, GPU).to_frame().gpuvec.rolling_mean(**extent)
    assert_column(found, expected.to_numpy(), "float32", scale=1)


@pytest.mark.parametrize("count", [5, 301])
def test_rows(count):
    values, order = random_values((count, 20)), np.arange(count)[::-1]
    column = dense(values, GPU)
    assert_column(column.gpuvec.gather(order), values[order])
    assert_column(column.gpuvec.scatter(pytest.importorskip("cupy").asarray(order), column), values[order])
    assert_column(column.gpuvec.scatter(order, column, "add"), values + values[order])


def test_elements():
    values, entries = random_values((101, 41)), mostly_zero((101, 41), seed=1)
    verbs, pattern = dense(values, GPU).gpuvec, sparse(entries, GPU)
    assert_column(verbs.gather_elements(pattern), np.where(entries, values, 0))
    assert_column(verbs.scatter_elements(pattern), np.where(entries, entries, values))
    assert_column(verbs.scatter_elements(pattern, "add"), values + entries)


def test_pairwise():
    values = random_values((130, 17))
    found = on_host(dense(values, GPU).gpuvec.pairwise(values[:65], metric="cosine"))
    units = exact(values) / np.linalg.norm(exact(values), axis=1, keepdims=True)
    np.testing.assert_allclose(found, 1 - units @ units[:65].T, atol=1e-14)
