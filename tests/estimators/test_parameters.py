"""The arguments that programs written for scikit-learn pass."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, decomposition, linear_model, neighbors

import arrowgpu as ag
from tests.cluster.density_reference import blobs, same_partition

ROWS = blobs(120, 4).astype(np.float64)
THEIRS = [
    cluster.KMeans(),
    cluster.DBSCAN(),
    cluster.HDBSCAN(),
    decomposition.PCA(),
    linear_model.Ridge(),
    neighbors.NearestNeighbors(),
]


@pytest.mark.parametrize("theirs", THEIRS, ids=repr)
def test_every_argument_of_scikit_learn_is_taken_at_its_default(theirs):
    ours = getattr(ag, type(theirs).__name__)(**theirs.get_params())
    assert ours.fit(ROWS, ROWS[:, 0]).n_features_in_ == 4


@pytest.mark.filterwarnings("ignore:Parameter p is found")
@pytest.mark.parametrize("p", [1, 2, 2.0])
def test_minkowski(backend, p):
    for given in ({"p": p}, {"metric_params": {"p": p}}):
        ours, theirs = (module.DBSCAN(1.5, metric="minkowski", **given).fit(ROWS) for module in (ag, cluster))
        assert_array_equal(ours.labels_, theirs.labels_)
        ours, theirs = (
            module.NearestNeighbors(metric="minkowski", **given).fit(ROWS) for module in (ag, neighbors)
        )
        assert_allclose(ours.kneighbors()[0], theirs.kneighbors()[0], 1e-12)
    ours, theirs = (
        module.HDBSCAN(8, 2, metric="minkowski", metric_params={"p": p}, copy=True).fit(ROWS)
        for module in (ag, cluster)
    )
    assert same_partition(ours.labels_, theirs.labels_)
    assert_allclose(ours.probabilities_, theirs.probabilities_, 1e-12)


def test_minkowski_with_no_power_or_an_infinite_one():
    for p, metric in ((None, "euclidean"), (np.inf, "chebyshev")):
        labels = ag.DBSCAN(1, metric="minkowski", p=p).fit_predict(ROWS)
        assert_array_equal(labels, cluster.DBSCAN(1, metric=metric).fit_predict(ROWS))


def test_the_randomized_solvers_arguments_cost_no_accuracy():
    rough = ag.PCA(2, svd_solver="randomized", iterated_power=0, n_oversamples=1).fit(ROWS)
    assert_allclose(rough.components_, decomposition.PCA(2).fit(ROWS).components_, atol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame, scipy.sparse.csr_array])
def test_hdbscan_leaves_out_the_rows_of_a_matrix_that_are_not_finite(backend, form):
    rows = ROWS.copy()
    rows[3, 0], rows[40, 2] = np.nan, -np.inf
    theirs = cluster.HDBSCAN(8, 2, copy=True).fit(rows)
    with pytest.warns(ag.VectorWarning, match="NaN or inf") as caught:
        ours = ag.HDBSCAN(8, 2).fit(form(rows))
    assert len(caught) == 1 and ours.labels_[[3, 40]].tolist() == [-1, -1]
    assert same_partition(ours.labels_, np.maximum(theirs.labels_, -1))
    assert_allclose(ours.probabilities_, np.nan_to_num(theirs.probabilities_), 1e-12)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ag.DBSCAN(metric="minkowski", p=3), "p must be 1, 2 or inf, not 3"),
        (ag.DBSCAN(metric="minkowski", p="2"), "p must be a number"),
        (ag.HDBSCAN(metric="minkowski", metric_params={"p": 0.5}), "p must be 1, 2 or inf"),
        (ag.HDBSCAN(metric_params={"p": 1}), "only 'p' under metric='minkowski'"),
        (ag.NearestNeighbors(metric="minkowski", metric_params={"w": [1, 2, 3, 4]}), "scale the rows"),
        (ag.DBSCAN(metric_params="p"), "metric_params must be None"),
        (ag.PCA(iterated_power="many"), "iterated_power, unless it is 'auto', must be a whole number"),
        (ag.PCA(n_oversamples=0), "n_oversamples must be"),
        (ag.PCA(power_iteration_normalizer="qr"), "'QR', 'LU'"),
        (ag.Ridge(positive=True), "use scikit-learn's Ridge"),
    ],
)
def test_what_would_change_the_answer_is_refused(model, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        model.fit(ROWS, ROWS[:, 0])
