import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import cluster
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import arrowgpu as ag
from tests.cluster.kmeans_reference import as_clustered, assert_nearest, blobs, lloyd, squared_distances
from tests.columns import dense, mostly_zero, on_host, random_values, sparse
from tests.estimators.conventions import check_conventions, without_a_gpu

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(scope="module")
def digits():
    return load_digits().data


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_conventions():
    check_conventions(ag.KMeans())


@pytest.mark.parametrize("column", [dense, sparse])
@pytest.mark.parametrize(("metric", "weighted"), [("euclidean", True), ("cosine", False)])
def test_rounds_are_lloyds(device, column, metric, weighted):
    values = mostly_zero((402, 30))[2:]
    weights, rows = np.arange(400) % 4 / 3 if weighted else None, as_clustered(values, metric)
    init = random_values((5, 30), seed=1)
    model = ag.KMeans(5, init=init, max_iter=3, tol=0, metric=metric)
    model.fit(column(values, device), sample_weight=weights)
    centres, labels, inertia = lloyd(rows, as_clustered(init, metric), 3, weights, metric == "cosine")
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-9)
    np.testing.assert_array_equal(model.labels_, labels)
    assert model.inertia_ == pytest.approx(inertia / (2 if metric == "cosine" else 1), rel=1e-9)
    assert model.n_iter_ == 3

    later, squared = column(values[::-1], device), squared_distances(rows[::-1], centres)
    np.testing.assert_array_equal(on_host(model.predict(later)), labels[::-1])
    expected = squared / 2 if metric == "cosine" else np.sqrt(squared)
    np.testing.assert_allclose(on_host(model.transform(later)), expected, rtol=1e-6, atol=1e-8)
    assert model.score(column(values, device), sample_weight=weights) == -model.inertia_
    assert isinstance(model.predict(later), np.ndarray) == (device == "cpu")


@pytest.mark.parametrize("tol", [0, 1e-4, 0.1, 1])
def test_it_stops_where_scikit_learn_does(digits, tol):
    ours, theirs = (kind(10, init=digits[:10], tol=tol).fit(digits) for kind in (ag.KMeans, cluster.KMeans))
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1e12)])
def test_rows_far_from_the_origin(dtype, offset):
    values = blobs(900, 8, 3).astype(dtype) + np.dtype(dtype).type(offset)
    model, near = ag.KMeans(3, init=values[:3]).fit(values), as_clustered(values) - offset
    np.testing.assert_array_equal(model.labels_, np.arange(900) % 3)
    means = [near[group::3].mean(axis=0) for group in range(3)]
    np.testing.assert_allclose(model.cluster_centers_ - offset, means, atol=offset * 1e-15)


@pytest.mark.parametrize("factor", [1e6, 1e30])
def test_one_huge_row_costs_the_others_no_precision(factor):
    values = blobs(601, 8, 2)
    values[600] *= factor
    model = ag.KMeans(3, init=values[[0, 1, 600]]).fit(values)
    means = [as_clustered(values[group:600:2]).mean(axis=0) for group in range(2)]
    np.testing.assert_allclose(model.cluster_centers_, [*means, values[600]], rtol=1e-9)


def test_a_small_dimension_keeps_its_precision_beside_a_large_one():
    values = random_values((500, 2)) * np.float32([1e9, 1e-9])
    np.testing.assert_allclose(
        ag.KMeans(1).fit(values).cluster_centers_[0], as_clustered(values).mean(0), rtol=1e-8
    )


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_ten_fits_with_one_seed_are_identical(init):
    values = blobs(2500, 6, 20, apart=1)
    fits = [
        ag.KMeans(7, init=init, n_init=1, max_iter=5, random_state=seed).fit(values)
        for seed in [1] + [0] * 10
    ]
    results = [(fit.cluster_centers_.tobytes(), fit.labels_.tobytes(), fit.inertia_) for fit in fits]
    assert len(set(results[1:])) == 1
    assert results[0] != results[1]


@pytest.mark.parametrize("column", [dense, sparse])
@pytest.mark.parametrize(("metric", "init"), [("euclidean", "k-means++"), ("cosine", "random")])
def test_five_clusters_of_three_points(column, metric, init):
    points = random_values((3, 4), "float64")
    model = ag.KMeans(5, init=init, n_init=1, metric=metric, random_state=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model.fit(column(np.tile(points, (77, 1)), "cpu"))
    assert model.n_iter_ < 6
    assert np.isfinite(model.cluster_centers_).all()
    expected = np.tile(as_clustered(points, metric), (77, 1))
    np.testing.assert_allclose(model.cluster_centers_[model.labels_], expected, atol=1e-14)


@pytest.mark.parametrize("max_iter", [1, 50])
def test_empty_clusters_are_seeded_again(max_iter):
    values = np.repeat(blobs(60, 5, 6), 4, axis=0)
    model = ag.KMeans(6, init=np.full((6, 5), 1e3), max_iter=max_iter).fit(values)
    assert len(np.unique(model.labels_)) == 6
    assert_nearest(model.labels_, as_clustered(values), model.cluster_centers_)


def test_a_cluster_whose_rows_cancel_keeps_its_direction():
    model = ag.KMeans(1, init=[[0, 2]], metric="cosine").fit([[1, 0], [-3, 0]])
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[0, 1]], 2)


def test_seeding_is_about_as_good_as_scikit_learns():
    values = blobs(6000, 16, 40)
    ours, theirs = (
        np.mean([kind(40, max_iter=5, random_state=seed).fit(values).inertia_ for seed in range(6)])
        for kind in (ag.KMeans, cluster.KMeans)
    )
    assert ours < 1.05 * theirs


@pytest.mark.parametrize("column", [dense, sparse])
def test_seeding_finds_lone_far_rows_of_every_size(column):
    values, lone = random_values((20_000, 3)), [5, 7000, 19_999]
    values[lone] = np.float32([[1e4], [1e8], [1e12]])
    labels = ag.KMeans(4, max_iter=1, random_state=0).fit(column(values, "cpu")).labels_
    assert np.bincount(labels)[labels[lone]].tolist() == [1, 1, 1]


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rows_of_no_weight_get_labels_and_no_centre(init):
    values = blobs(3000, 4, 3)
    values[::3] += 1e3
    model = ag.KMeans(4, init=init, n_init=1, max_iter=2, random_state=0).fit(
        values, sample_weight=np.arange(3000) % 3
    )
    assert np.abs(model.cluster_centers_).max() < 100
    assert_nearest(model.labels_, as_clustered(values), model.cluster_centers_)


@pytest.mark.parametrize("column", [dense, sparse])
def test_missing_rows_are_left_out(device, column):
    values = blobs(100, 16, 2)
    values[5, 1], values[6, 0], values[9] = np.nan, np.inf, 0
    rows, live = column(values, device, nulls=[3]), ~np.isin(np.arange(100), [3, 5, 6, 9])
    model, whole = (ag.KMeans(2, init=values[:2], metric="cosine") for _ in range(2))
    with pytest.warns(ag.VectorWarning, match=r"3 row\(s\).* row 5") as caught:
        model.fit(rows)
    assert len(caught) == 1
    np.testing.assert_allclose(model.cluster_centers_, whole.fit(values[live]).cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(model.labels_, np.where(live, np.arange(100) % 2, -1))
    with pytest.warns(ag.VectorWarning) as caught:
        np.testing.assert_array_equal(np.isnan(on_host(model.fit_transform(rows))).any(axis=1), ~live)
    assert len(caught) == 1
    assert model.predict(rows[:0]).shape == (0,)
    assert on_host(model.predict(rows[3:4])).tolist() == [-1]


def test_sparse_rows_stay_sparse():
    count, width = 100_000, 400_000
    terms = np.stack([np.arange(count) % 2, 2 + 3 * np.arange(count)], axis=1)
    matrix = scipy.sparse.csr_array(
        (np.tile([9.0, 1.0], count), terms.ravel(), np.arange(0, 2 * count + 1, 2)), (count, width)
    )
    labels = ag.KMeans(2, init=matrix[:2], max_iter=2).fit(matrix).labels_
    np.testing.assert_array_equal(labels, np.arange(count) % 2)


def test_the_rows_are_not_changed_and_may_change():
    values = blobs(200, 4, 2)
    before, rows = values.copy(), pd.Series(ag.tensor(values, copy=False), copy=False)
    model = ag.KMeans(2, init=before[:2]).fit(rows)
    np.testing.assert_array_equal(values, before)
    values[0] = values[1]
    assert model.predict(rows)[:2].tolist() == [1, 1]


@pytest.mark.parametrize("scale", [1e-140, 1e40])
def test_only_the_ratios_of_weights_matter(scale):
    model = ag.KMeans(2, random_state=0).fit([[0], [4], [100]], sample_weight=np.array([3, 1, 2]) * scale)
    np.testing.assert_allclose(np.sort(model.cluster_centers_.ravel()), [1, 100])
    assert model.inertia_ == pytest.approx(12 * scale, abs=0, rel=1e-8)


def test_in_a_pipeline(digits):
    pipeline = make_pipeline(StandardScaler(), ag.KMeans(10, random_state=0), ag.KMeans(2, random_state=0))
    labels = pipeline.fit_predict(digits[:300])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(digits[:300]), labels)
    assert set(labels) == {0, 1}


def test_a_pickle_loads_without_a_gpu(tmp_path, backend):
    values = blobs(200, 4, 3)
    model = ag.KMeans(3, random_state=0).fit(dense(values, "cpu" if backend == "cpu" else "cuda:0"))
    np.testing.assert_array_equal(without_a_gpu(tmp_path, model, "predict", values), model.labels_)
