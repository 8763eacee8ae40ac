"""DBSCAN's labels and core rows, against a naive one."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import cluster, datasets

import arrowgpu as ag
from tests.cluster import density_reference as naive
from tests.cluster.density_reference import all_distances, blobs, radius_for
from tests.columns import dense, sparse
from tests.peaks import peak_on
from tests.reference import ABSOLUTE_METRICS, BIT_METRICS, METRICS, normal
from tests.search.conftest import route  # noqa: F401


def check(data, distances, eps, min_samples, metric="euclidean", weights=None):
    model = ag.DBSCAN(eps, min_samples=min_samples, metric=metric).fit(data, sample_weight=weights)
    labels, cores = naive.dbscan(distances, eps, min_samples, weights)
    np.testing.assert_array_equal(model.core_sample_indices_, cores)
    np.testing.assert_array_equal(model.labels_, labels)
    return model


def clumps(count, size, width, seed=0):
    """Tight clumps, each of which fills its rows' lists, so that only a later search can link them."""
    rng = np.random.default_rng(seed)
    middles = np.repeat(rng.standard_normal((count, 2)), size, axis=0) @ normal(2, width, seed) / width**0.5
    return rng.permutation(middles + 1e-3 * rng.standard_normal(middles.shape)).astype(np.float32)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("width", [2, 70])
def test_links_that_no_list_holds_are_found(width):
    rows = clumps(40, 20, width)
    model = check(rows, all_distances(rows), 0.4, 5)
    assert 1 < model.labels_.max() + 1 < 30


@pytest.mark.parametrize(
    ("neighbours", "min_samples"), [(2, 1), (4, 5), (16, 16), (17, 17), (40, 40), (150, 140)]
)
def test_core_border_and_noise_rows(backend, neighbours, min_samples):
    rows = blobs(700, 3, spread=3)
    distances = all_distances(rows)
    model = check(rows, distances, radius_for(distances, neighbours), min_samples)
    assert min_samples == 1 or len(model.components_) < (model.labels_ >= 0).sum() < len(rows)
    np.testing.assert_array_equal(model.components_, rows[model.core_sample_indices_], strict=True)


@pytest.mark.parametrize("metric", METRICS + ABSOLUTE_METRICS + BIT_METRICS)
def test_every_metric(backend, metric):
    rows = blobs(400, 24, spread=1)
    rows = np.packbits(rows > 0, axis=1) if metric in BIT_METRICS else rows
    distances = all_distances(rows, metric)
    for neighbours in (5, 25):
        check(rows, distances, radius_for(distances, neighbours), 6, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_sparse_rows(device, metric):
    rows = blobs(200, 30, spread=2)
    rows[np.abs(rows) < np.sort(np.abs(rows), axis=1)[:, -3, None]] = 0
    distances = all_distances(rows, metric)
    with ag.option_context(device=device):
        for neighbours in (5, 20):
            model = check(sparse(rows, device), distances, radius_for(distances, neighbours), 6, metric)
    np.testing.assert_array_equal(model.components_.toarray(), rows[model.core_sample_indices_])


@pytest.mark.parametrize(("metric", "short", "far_enough"), [("cosine", 0.999, 1), ("dot", -1e-9, 0)])
def test_sparse_rows_that_share_no_term_are_at_their_true_distance(backend, metric, short, far_enough):
    rows = scipy.sparse.csr_array((np.ones(40), np.arange(40) * 2**33, np.arange(41)), (40, 2**40))
    assert (ag.DBSCAN(short, min_samples=2, metric=metric).fit_predict(rows) == -1).all()
    assert (ag.DBSCAN(far_enough, min_samples=40, metric=metric).fit_predict(rows) == 0).all()


@pytest.mark.parametrize("values", [(0, 1, 2, 7), (1 / 64, 1 / 32), (-3, 1, 1, 2), (0, 0, 0, 0, 0, 0, 0, 1)])
def test_sample_weights(backend, values):
    rows = blobs(600, 2, spread=3)
    weights, distances = np.random.default_rng(0).choice(values, len(rows)), all_distances(rows)
    for neighbours in (6, 200):
        check(rows, distances, radius_for(distances, neighbours), 5, weights=weights)


def test_eps_is_inclusive_and_a_border_row_joins_the_lowest_cluster(backend):
    rows = np.array([[9, 9, 9, 7, 4, 2, 0, 0, 0, 30]]).T
    assert ag.DBSCAN(3, min_samples=4).fit_predict(rows).tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 1, -1]
    assert ag.DBSCAN(2.999, min_samples=4).fit_predict(rows).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 1, -1]


def test_a_long_chain_is_one_cluster(backend):
    rows = np.arange(3000.0)[:, None]
    for order in (rows, rows[::-1], np.random.default_rng(0).permutation(rows)):
        assert (ag.DBSCAN(1, min_samples=3).fit_predict(order) == 0).all()


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17])
def test_few_rows(backend, count):
    rows = normal(count, 3)
    for eps, min_samples in ((np.inf, count), (np.inf, count + 1), (1e-9, 1), (1.5, 3), (1, 10**30)):
        check(rows, all_distances(rows), eps, min_samples)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8"])
def test_value_types_and_cells(device, dtype):
    rows = (4 * blobs(300, 4, spread=3)).astype(dtype)
    distances = all_distances(rows)
    with ag.option_context(device=device):
        check(dense(rows.reshape(-1, 2, 2), device), distances, radius_for(distances, 20), 5)


def test_groups_far_from_each_other_and_the_origin(backend):
    rows = clumps(30, 20, 8).astype(np.float64)
    rows[::2] += 1e7
    check(rows, all_distances(rows), 0.4, 5)


def test_crowds_are_settled_by_a_sample_and_the_rest_by_the_column(backend):
    rows = np.concatenate([clumps(5, 1500, 2), 2 * normal(900, 2)]).round(2)
    expected = cluster.DBSCAN(0.2345, min_samples=6)
    distinct, firsts, copies, counts = np.unique(rows, True, True, True, axis=0)
    order = np.argsort(firsts)
    labels = np.empty(len(order), int)
    labels[order] = expected.fit_predict(distinct[order], sample_weight=counts[order])
    np.testing.assert_array_equal(ag.DBSCAN(0.2345, min_samples=6).fit_predict(rows), labels[copies])


def test_eps_covering_100_000_rows_is_one_cluster_within_the_memory_limit(backend):
    rows, limit = normal(100_000, 8), 64 << 20
    ag.DBSCAN(100).fit(rows[:100])
    with ag.option_context(memory_limit=limit), peak_on(backend) as peak:
        model = ag.DBSCAN(100).fit(rows)
    assert (model.labels_ == 0).all() and len(model.core_sample_indices_) == len(rows)
    assert peak.nbytes <= limit


def test_a_column_larger_than_the_memory_limit(backend):
    rows = clumps(30, 20, 400)
    with ag.option_context(memory_limit=1 << 20):
        check(rows, all_distances(rows), 0.4, 5)


@pytest.mark.parametrize(("metric", "eps"), [("euclidean", 20.1), ("cosine", 0.05)])
def test_digits_get_the_labels_of_scikit_learn(backend, metric, eps):
    digits = datasets.load_digits().data
    found, expected = (kind(eps, metric=metric).fit(digits) for kind in (ag.DBSCAN, cluster.DBSCAN))
    assert expected.labels_.max() >= 9
    np.testing.assert_array_equal(found.core_sample_indices_, expected.core_sample_indices_)
    np.testing.assert_array_equal(found.labels_, expected.labels_)
