import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster, manifold, neighbors
from sklearn.datasets import load_digits

import arrowgpu as ag
from arrowgpu.vectors.arrays import device_of, to_host
from tests.estimators.conventions import check_conventions, without_a_gpu
from tests.estimators.linear_cases import column, graded, terms, written_out

ROWS, QUERIES = graded(120, 6).astype(np.float64), graded(9, 6, seed=1).astype(np.float64)


def distances_to(rows, queries, metric="euclidean"):
    """With no queries, between the rows, and infinite from each to itself."""
    found = cdist(rows if queries is None else queries, rows, metric)
    if queries is None:
        np.fill_diagonal(found, np.inf)
    return found


def test_scikit_learns_conventions(backend):
    check_conventions(ag.NearestNeighbors())


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "itself"])
@pytest.mark.parametrize(
    ("parameters", "metric"),
    [({}, "euclidean"), ({"metric": "cosine"}, "cosine"), ({"metric": "minkowski", "p": 1}, "cityblock")],
)
def test_the_nearest_rows_and_their_graph(backend, device, queries, parameters, metric):
    nearest = ag.NearestNeighbors(4, **parameters).fit(column(ROWS, device))
    every = distances_to(ROWS, queries, metric)
    order = np.argsort(every, axis=1, kind="stable")[:, :4]
    distances, positions = nearest.kneighbors(queries)
    assert device_of(positions) == (device if queries is None else "cpu")
    assert_array_equal(to_host(positions), order)
    assert_allclose(to_host(distances), np.take_along_axis(every, order, axis=1), atol=1e-12)
    graph = nearest.kneighbors_graph(queries, mode="distance")
    assert graph.shape == every.shape
    assert_array_equal(graph.indices, order.ravel())
    assert_array_equal(graph.data, to_host(distances).ravel())
    assert_array_equal(nearest.kneighbors_graph(queries, 2).sum(axis=1), 2)


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "itself"])
def test_the_rows_within_a_radius_and_their_graph(backend, device, queries):
    nearest, every = ag.NearestNeighbors(radius=1.3).fit(column(ROWS, device)), distances_to(ROWS, queries)
    distances, positions = nearest.radius_neighbors(queries)
    assert len({len(hits) for hits in positions}) > 2
    for hits, found, expected in zip(positions, distances, every, strict=True):
        assert_array_equal(hits, np.argsort(expected)[: (expected <= 1.3).sum()])
        assert_allclose(found, expected[hits])
    graph = nearest.radius_neighbors_graph(queries, mode="distance")
    assert_allclose(graph.toarray(), np.where(every <= 1.3, every, 0))


def test_a_symmetric_graph_keeps_the_edges_between_twins(backend):
    graph = ag.NearestNeighbors(1).fit([[0], [0], [0], [4]]).kneighbors_graph(mode="distance", symmetric=True)
    assert graph.indptr.tolist() == [0, 3, 4, 5, 6]
    assert graph.indices.tolist() == [1, 2, 3, 0, 0, 0]
    assert graph.data.tolist() == [0, 0, 4, 0, 0, 4]


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_scikit_learn_takes_the_graphs_as_a_precomputed_metric(backend):
    nearest, y = ag.NearestNeighbors(20).fit(ROWS), ROWS[:, 0]
    graph = nearest.kneighbors_graph(ROWS, mode="distance")
    regressor = neighbors.KNeighborsRegressor(metric="precomputed").fit(graph, y)
    expected = neighbors.KNeighborsRegressor().fit(ROWS, y).predict(QUERIES)
    assert_allclose(regressor.predict(nearest.kneighbors_graph(QUERIES, mode="distance")), expected)
    within = nearest.radius_neighbors_graph(ROWS, 1.2, mode="distance")
    labels = cluster.DBSCAN(1.2, metric="precomputed").fit_predict(within)
    assert_array_equal(labels, cluster.DBSCAN(1.2).fit_predict(ROWS))
    unfolded = manifold.Isomap(metric="precomputed").fit_transform(graph)
    assert_allclose(unfolded, manifold.Isomap().fit_transform(ROWS), atol=1e-6)


def test_umap_takes_the_symmetric_graph():
    umap = pytest.importorskip("umap")
    digits, labels = load_digits(n_class=4, return_X_y=True)
    graph = ag.NearestNeighbors(15).fit(digits).kneighbors_graph(mode="distance", symmetric=True)
    points = umap.UMAP(metric="precomputed", n_epochs=50, random_state=0).fit_transform(graph)
    assert np.mean(labels[distances_to(points, None).argmin(axis=1)] == labels) > 0.98


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_missing_rows_keep_their_places_and_only_fit_warns(backend, device, form):
    rows = column(form(np.array([[1.0], [np.nan], [2], [5]])), device).take([0, 1, -1, 2, 3], allow_fill=True)
    with pytest.warns(ag.VectorWarning, match="row 1"):
        nearest = ag.NearestNeighbors(9).fit(rows)
    assert nearest.kneighbors()[1].tolist() == [[3, 4], [-1, -1], [-1, -1], [0, 4], [3, 0]]
    assert nearest.kneighbors(ag.tensor([[4.0], None]))[1].tolist() == [[4, 3, 0], [-1, -1, -1]]
    assert nearest.kneighbors_graph().indptr.tolist() == [0, 2, 2, 2, 4, 6]
    assert [hits.tolist() for hits in nearest.radius_neighbors(radius=1)[1]] == [[3], [], [], [0], []]
    with pytest.raises(ValueError, match="NaN or inf"):
        nearest.kneighbors([[np.nan]])


def test_sparse_and_dense_rows_meet_either_way(backend):
    rows = terms(50, 20)
    expected = np.argsort(distances_to(written_out(rows), written_out(rows)), axis=1)[:, :3]
    for fitted, asked in ((rows, rows.toarray()), (rows.toarray(), rows)):
        assert_array_equal(ag.NearestNeighbors(3).fit(fitted).kneighbors(asked)[1], expected)


def test_no_queries(backend):
    nearest = ag.NearestNeighbors(3).fit(ROWS)
    assert nearest.kneighbors(ROWS[:0])[1].shape == (0, 3)
    assert (
        nearest.kneighbors_graph(ROWS[:0]).shape == nearest.radius_neighbors_graph(ROWS[:0]).shape == (0, 120)
    )


def test_later_writes_do_not_reach_the_fitted_rows(backend):
    array = np.array([[0.0], [5.0]])
    series = pd.Series(ag.tensor(array))
    models = [ag.NearestNeighbors(1).fit(rows) for rows in (array, series)]
    array[0], series.iat[0] = 9, [9.0]
    assert [model.kneighbors([[1.0]])[0].item() for model in models] == [1, 1]


def test_pickling_leaves_the_rows_where_they_live(device):
    nearest = ag.NearestNeighbors().fit(column(ROWS, device))
    loaded = pickle.loads(pickle.dumps(nearest))
    assert device_of(nearest.kneighbors()[1]) == device
    assert_array_equal(to_host(nearest.kneighbors()[1]), loaded.kneighbors()[1])


@pytest.mark.gpu
def test_fitted_on_a_gpu_and_used_without_one(tmp_path):
    nearest = ag.NearestNeighbors().fit(column(ROWS, "cuda:0"))
    assert_array_equal(
        without_a_gpu(tmp_path, nearest, "kneighbors", QUERIES)[1], nearest.kneighbors(QUERIES)[1]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ag.NearestNeighbors(0).fit(ROWS), "n_neighbors must be"),
        (lambda: ag.NearestNeighbors(radius=-1).fit(ROWS), "radius must be"),
        (lambda: ag.NearestNeighbors(metric="haversine").fit(ROWS), "metric must be one of 'euclidean'"),
        (lambda: ag.NearestNeighbors(metric="minkowski", p=3).fit(ROWS), "1, 2 or inf"),
        (lambda: ag.NearestNeighbors(metric="l1").fit(terms(5, 5)), "needs dense vectors"),
        (lambda: ag.NearestNeighbors().kneighbors(), "not fitted"),
        (lambda: ag.NearestNeighbors().fit(ROWS).kneighbors(ROWS[:, :2]), "expecting 6 features"),
        (lambda: ag.NearestNeighbors().fit(ROWS).kneighbors_graph(mode="weight"), "mode must be"),
        (lambda: ag.NearestNeighbors().fit(ROWS).kneighbors_graph(ROWS, symmetric=True), "leave out X"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert isinstance(caught.value, ag.ArrowGpuError)
