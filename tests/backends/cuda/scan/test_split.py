"""Float64 products from int8 digits, against extended precision."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgpu as ag
from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.backends.placement import move_array
from arrowgpu.metrics import Metric
from tests.backends.hard_cases import SEEDS, hard_case, in_groups
from tests.reference import distances_to, normal

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
PRODUCT_METRICS = "euclidean", "sqeuclidean", "cosine", "dot"


@pytest.fixture(autouse=True, params=["t4", "l4"])
def _slow_card(request, stand_in_for):
    stand_in_for(request.param)


def split_distances(rows, others, metric, work_bytes=1 << 30):
    from arrowgpu.backends.cuda.scan import split

    out = move_array(np.full((len(rows), len(others)), -7.0), "cuda:0")
    sides = move_array(rows, "cuda:0"), move_array(others.astype(np.float64), "cuda:0")
    split.distances(*sides, Metric(metric), out, work_bytes)
    return out.get()


def rounding(width):
    return 8 * (width + 8) * 2.0**-53


@pytest.mark.parametrize("make", [hard_case, in_groups])
@pytest.mark.parametrize("seed", SEEDS)
def test_distances_are_within_the_rounding_that_search_allows_for(seed, make):
    rows, others = make(seed)
    x, share = rows.astype(np.float64).astype(np.longdouble), rounding(rows.shape[1])
    found = {metric: split_distances(rows, others, metric) for metric in ("sqeuclidean", "cosine", "dot")}
    for at, y in enumerate(others.astype(np.longdouble)):
        squared, lengths = ((x - y) ** 2).sum(axis=1), np.sqrt((x * x).sum(axis=1) * (y @ y))
        assert (np.abs(found["sqeuclidean"][:, at] - squared) <= share * squared).all()
        error = np.abs(found["dot"][:, at] + x @ y)
        assert (error <= share * np.minimum(lengths, 64 * np.abs(x) @ np.abs(y))).all()
        assert (np.abs(found["cosine"][:, at] - (1 - x @ y / lengths)) <= 2 * share)[lengths > 0].all()


@pytest.mark.parametrize("width", [32, 129, 16_384])
def test_the_worst_digits_stay_within_the_bound(width):
    """Every lower digit is -128 or 127, so the products that are left out, and the sums, are largest."""
    from arrowgpu.backends.cuda.scan import split

    digits = np.array([[127] + [-128] * 5 + [0], [126] + [127] * 5 + [124], [-127] + [127] * 5 + [124]])
    rows = np.repeat((digits @ 256 ** np.arange(6, -1, -1)).astype(np.float64)[:, None], width, axis=1)
    times = split.times(rows.T.copy(), "cuda:0", 1 << 30)
    found = times(ShiftedRows(move_array(rows, "cuda:0"), move_array(np.zeros(width), "cuda:0"))).get()
    exact = width * np.outer(*[rows[:, 0].astype(np.longdouble)] * 2)
    assert (np.abs(found - exact) <= 2.0**-51 * np.abs(exact)).all()


@pytest.mark.parametrize("metric", PRODUCT_METRICS)
def test_pairwise_is_symmetric_and_the_same_in_any_blocks(metric):
    rows = normal(700, 150) + 5
    rows[300] = rows[7]
    whole = split_distances(rows, rows, metric)
    assert_array_equal(whole, whole.T)
    assert_array_equal(whole, split_distances(rows, rows, metric, 1 << 20))
    assert metric == "dot" or (not whole.diagonal().any() and whole[7, 300] == 0)
    assert_allclose(whole[:9], [distances_to(rows, row, metric) for row in rows[:9]], 1e-13, 1e-15)


def test_whole_numbers_tie_exactly():
    rows = np.random.default_rng(0).integers(-3, 4, (300, 70)).astype(np.int8)
    for metric in ("sqeuclidean", "dot"):
        assert_array_equal(
            split_distances(rows, rows, metric), [distances_to(rows, row, metric) for row in rows]
        )


def test_a_huge_value_that_meets_a_zero_hides_nothing():
    rows, others = normal(40, 64).astype(np.float64), normal(30, 64, 1).astype(np.float64)
    rows[:, 0], others[:, 0] = 1e30, 0
    assert_allclose(split_distances(rows, others, "dot"), -rows @ others.T, 1e-11)


@pytest.mark.parametrize("scale", [1e-320, 1e-160, 1e-140, 1e150, 1e200])
@pytest.mark.parametrize("metric", PRODUCT_METRICS)
def test_the_ends_of_the_range_are_those_of_direct_sums(metric, scale, monkeypatch):
    from arrowgpu.backends.cuda.scan import split

    rows = normal(50, 40).astype(np.float64) * scale
    rows[3, 5], rows[12, 0], rows[25] = np.nan, np.inf, 0
    column = pd.Series(ag.tensor(rows)).gpuvec
    found = column.pairwise(metric=metric)
    monkeypatch.setattr(split, "serves", lambda *given: False)
    expected = column.pairwise(metric=metric)
    assert_array_equal(np.isnan(found), np.isnan(expected))
    is_finite = np.isfinite(expected)
    assert_array_equal(np.isfinite(found), is_finite)
    assert_allclose(found[is_finite], expected[is_finite], 1e-11, 1e-14 * (metric == "cosine"))


def test_every_float32_widens_exactly():
    bits = np.random.default_rng(0).integers(0, 1 << 32, 100_000, np.uint32)
    bits[:6] = 0, 1, 0x7FFFFF, 0x800000, 0x7F800000, 0x80000000
    values = move_array(bits.view(np.float32).reshape(-1, 1), "cuda:0")
    from arrowgpu.backends.cuda.linalg.operations import written_out

    found = written_out(ShiftedRows(values, move_array(np.zeros(1), "cuda:0"))).get()
    assert_array_equal(found[:, 0], bits.view(np.float32).astype(np.float64))


def test_models_keep_their_accuracy_far_from_the_origin():
    random = np.random.default_rng(0)
    rows = random.standard_normal((20_000, 150)) * np.geomspace(1, 1e-4, 150) + 1e4
    centred = rows - rows.mean(axis=0)
    pca = ag.PCA(150).fit(rows)
    assert_allclose(pca.singular_values_, np.linalg.svd(centred, compute_uv=False), 1e-7)
    assert_allclose(pca.transform(rows), (rows - pca.mean_) @ pca.components_.T, rtol=0, atol=1e-14)
    y = centred @ np.geomspace(1, 1e4, 150)
    assert_allclose(ag.Ridge(0).fit(rows, y).coef_, np.geomspace(1, 1e4, 150), 1e-11)
