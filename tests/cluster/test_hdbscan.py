"""HDBSCAN's spanning tree against a naive one, and its clusters against scikit-learn's."""

import numpy as np
import pytest
from sklearn import cluster, datasets
from sklearn.metrics import adjusted_rand_score

import arrowgpu as ag
from tests.cluster import density_reference as naive
from tests.cluster.density_reference import all_distances, blobs, same_partition
from tests.columns import dense, sparse
from tests.reference import ABSOLUTE_METRICS, BIT_METRICS, normal
from tests.search.conftest import route  # noqa: F401


def check_tree(data, distances, min_samples, metric="euclidean", alpha=1.0, same_edges=True):
    model = ag.HDBSCAN(5, min_samples, metric=metric, alpha=alpha).fit(data)
    found, expected = model.minimum_spanning_tree_, naive.spanning_tree(distances, min_samples, alpha)
    np.testing.assert_allclose(found[:, 2], expected[:, 2], 1e-12, 1e-12 * (metric == "cosine"))
    if same_edges:
        np.testing.assert_array_equal(found[:, :2], expected[:, :2])
    assert (model.dbscan_clustering(np.inf, 1) == 0).all()
    assert ((model.probabilities_ >= 0) & (model.probabilities_ <= 1)).all()
    return model


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("count", "width"), [(127, 2), (513, 70)])
def test_the_tree_is_the_least_one(count, width):
    rows = blobs(count, width, centres=12)
    check_tree(rows, all_distances(rows), 5)


@pytest.mark.parametrize(("min_samples", "alpha"), [(1, 1), (2, 1), (40, 1), (400, 1), (5, 0.5), (5, 3)])
def test_core_distances_and_alpha(backend, min_samples, alpha):
    rows = blobs(400, 10, spread=2)
    check_tree(rows, all_distances(rows), min_samples, alpha=alpha)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", *ABSOLUTE_METRICS, *BIT_METRICS])
def test_every_metric(backend, metric):
    rows = blobs(300, 24)
    rows = np.packbits(rows > 0, axis=1) if metric in BIT_METRICS else rows
    check_tree(rows, all_distances(rows, metric), 4, metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_some_of_which_share_no_term(device, metric):
    rows = blobs(150, 60)
    rows[np.abs(rows) < np.sort(np.abs(rows), axis=1)[:, -3, None]] = 0
    rows = np.concatenate([np.pad(rows, ((0, 0), (0, 3))), np.eye(3, 63, 60, np.float32)])
    with ag.option_context(device=device):
        check_tree(sparse(rows, device), all_distances(rows, metric), 4, metric, same_edges=False)


def test_ties_go_to_the_shorter_edge_and_then_the_earlier_rows(backend):
    rng = np.random.default_rng(0)
    rows = (rng.integers(0, 6, (500, 3)) + 20 * rng.integers(0, 2, (500, 3))).astype(np.int8)
    for min_samples in (1, 6):
        check_tree(rows, all_distances(rows), min_samples)


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_20_copies_of_some_rows_stay_together_and_give_no_nan(backend, method):
    rows = blobs(300, 4)
    rows = np.concatenate([rows, np.repeat(rows[:6], 19, axis=0)])
    check_tree(rows, all_distances(rows), 5)
    model = ag.HDBSCAN(5, cluster_selection_method=method, store_centers="both").fit(rows)
    assert (model.labels_[:6] >= 0).all() and (model.probabilities_[300:] == 1).all()
    np.testing.assert_array_equal(model.labels_[300:], np.repeat(model.labels_[:6], 19))
    assert all(
        np.isfinite(values).all() for values in (model.probabilities_, model.centroids_, model.medoids_)
    )


def test_all_rows_equal(backend):
    rows = np.ones((300, 5))
    assert (check_tree(rows, all_distances(rows), 5).labels_ == -1).all()
    model = ag.HDBSCAN(allow_single_cluster=True).fit(rows)
    assert (model.labels_ == 0).all() and (model.probabilities_ == 1).all()


@pytest.mark.parametrize("count", [2, 3, 13, 14, 15])
def test_few_rows(backend, count):
    rows = normal(count, 3)
    check_tree(rows, all_distances(rows), 2)


def test_groups_far_from_each_other_and_the_origin(backend):
    rows = blobs(400, 8).astype(np.float64)
    rows[::2] += 1e7
    check_tree(rows, all_distances(rows), 5)


def test_distances_that_overflow_are_the_heaviest_edges(backend):
    rows = np.concatenate([normal(30, 2) + offset for offset in (0.0, np.float64(1e200))])
    model = ag.HDBSCAN(20, 3).fit(rows)
    assert model.minimum_spanning_tree_[-1].tolist() == [0, 30, np.inf]
    assert model.labels_.tolist() == [0] * 30 + [1] * 30 and np.isfinite(model.probabilities_).all()


def test_a_column_larger_than_the_memory_limit(backend):
    rows = blobs(400, 500)
    with ag.option_context(memory_limit=1 << 20):
        check_tree(rows, all_distances(rows), 5)


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"min_cluster_size": 2},
        {"min_cluster_size": 15},
        {"min_cluster_size": 250, "allow_single_cluster": True},
        {"min_cluster_size": 600, "allow_single_cluster": True},
        {"allow_single_cluster": True},
        {"max_cluster_size": 30},
        {"max_cluster_size": 3},
        {"max_cluster_size": 200, "allow_single_cluster": True},
    ],
    ids=str,
)
def test_selection_is_that_of_scikit_learn_where_no_edges_tie(method, arguments):
    for rows in (blobs(500, 2, spread=4), normal(300, 3)):
        given = {"min_samples": 2, "cluster_selection_method": method, "copy": True, **arguments}
        found, expected = (kind(**given).fit(rows) for kind in (ag.HDBSCAN, cluster.HDBSCAN))
        assert same_partition(found.labels_, expected.labels_)
        np.testing.assert_allclose(found.probabilities_, expected.probabilities_, 1e-9)
        numbers, firsts = np.unique(found.labels_, return_index=True)
        assert (np.diff(firsts[numbers >= 0]) > 0).all()
        assert same_partition(found.dbscan_clustering(0.4, 4), expected.dbscan_clustering(0.4, 4))


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize(
    ("epsilon", "single", "expected"),
    [
        (4, False, [0, 1, 2, 3, -1]),
        (10, False, [0, 0, 1, 2, -1]),
        (30, False, [0, 0, 1, 1, -1]),
        (500, False, [0, 0, 1, 1, -1]),
        (500, True, [0, 0, 0, 0, -1]),
    ],
)
def test_clusters_that_part_within_epsilon_are_merged(method, epsilon, single, expected):
    # Runs of five rows 1 apart, with gaps of 6, 86 and 16, and then one far row.
    rows = (np.array([0, 10, 100, 120, 2000])[:, None] + np.arange(5)).reshape(-1, 1)[:21]
    model = ag.HDBSCAN(4, 1, epsilon, cluster_selection_method=method, allow_single_cluster=single).fit(rows)
    np.testing.assert_array_equal(model.labels_, np.repeat(expected, 5)[:21])


def test_centroids_and_medoids(device):
    rows = blobs(300, 5)
    with ag.option_context(device=device):
        model = ag.HDBSCAN(10, store_centers="both").fit(dense(rows, device))
    assert len(model.centroids_) == len(model.medoids_) == model.labels_.max() + 1 > 2
    for label, (centroid, medoid) in enumerate(zip(model.centroids_, model.medoids_, strict=True)):
        members, weights = rows[model.labels_ == label], model.probabilities_[model.labels_ == label]
        np.testing.assert_allclose(centroid, np.average(members, axis=0, weights=weights))
        np.testing.assert_array_equal(medoid, members[(all_distances(members) @ weights).argmin()])
    assert not hasattr(model.set_params(store_centers="centroid").fit(rows), "medoids_")
    assert ag.HDBSCAN(200, store_centers="both").fit(rows).medoids_.shape == (0, 5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_digits_get_the_tree_and_clusters_of_scikit_learn(backend, metric):
    digits = datasets.load_digits().data
    found, expected = (
        kind(25, 5, metric=metric, copy=True).fit(digits) for kind in (ag.HDBSCAN, cluster.HDBSCAN)
    )
    np.testing.assert_allclose(
        found.minimum_spanning_tree_[:, 2], expected._single_linkage_tree_["value"], 1e-11
    )
    assert adjusted_rand_score(found.labels_, expected.labels_) >= 0.99
