"""DBSCAN and HDBSCAN as estimators: conventions, missing rows, errors, progress and interruption."""

import io
import sys

import numpy as np
import pytest
import scipy.sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import arrowgpu as ag
from arrowgpu import progress
from tests.cluster.density_reference import blobs
from tests.columns import dense
from tests.estimators.conventions import check_conventions, without_a_gpu

ROWS = blobs(200, 4)


@pytest.fixture(params=["DBSCAN", "HDBSCAN"])
def model(request):
    return ag.DBSCAN(1.5) if request.param == "DBSCAN" else ag.HDBSCAN(10)


@pytest.mark.parametrize("name", ["DBSCAN", "HDBSCAN"])
def test_scikit_learns_checks(backend, name):
    check_conventions(getattr(ag, name)())


def test_in_a_pipeline(backend, model):
    expected = model.fit_predict(StandardScaler().fit_transform(ROWS))
    np.testing.assert_array_equal(make_pipeline(StandardScaler(), model).fit_predict(ROWS), expected)


@pytest.mark.gpu
def test_fitted_on_a_gpu_it_loads_without_one(tmp_path, model):
    model.fit(dense(ROWS, "cuda:0"))
    np.testing.assert_array_equal(without_a_gpu(tmp_path, model, "labels_"), model.labels_)


def test_missing_rows_are_left_out_with_one_warning(device, model):
    rows, missing = ROWS.copy(), [0, 7, 50, 199]
    rows[7, 1], rows[50] = np.nan, 0
    model.set_params(metric="cosine", **({"eps": 0.01} if hasattr(model, "eps") else {}))
    present = np.delete(np.arange(len(rows)), missing)
    expected = dict(vars(model.fit(rows[present])))
    with ag.option_context(device=device), pytest.warns(ag.VectorWarning, match="2 row.*row 7") as caught:
        model.fit(dense(rows, device, nulls=[0, 199]))
    assert len(caught) == 1 and (model.labels_[missing] == -1).all() and model.labels_.max() > 1
    np.testing.assert_array_equal(model.labels_[present], expected["labels_"])
    if isinstance(model, ag.DBSCAN):
        np.testing.assert_array_equal(model.core_sample_indices_, present[expected["core_sample_indices_"]])
    else:
        ends = expected["minimum_spanning_tree_"][:, :2].astype(int)
        np.testing.assert_array_equal(model.minimum_spanning_tree_[:, :2], present[ends])
        assert np.flatnonzero(model.dbscan_clustering(np.inf)).tolist() == missing
        assert not model.probabilities_[missing].any()


def test_the_weights_of_missing_rows_are_left_out_too():
    column = dense(np.array([[0.0], [0.0], [5.0], [9.0]]), "cpu", nulls=[1])
    assert ag.DBSCAN(1).fit_predict(column, sample_weight=[1, 9, 5, 1]).tolist() == [-1, -1, 0, -1]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("DBSCAN", {"eps": 0}, "eps must be a number above 0"),
        ("DBSCAN", {"eps": np.nan, "metric": "dot"}, "eps must be a number"),
        ("DBSCAN", {"eps": "1"}, "eps must be"),
        ("DBSCAN", {"min_samples": 0}, "min_samples must be a whole number of at least 1"),
        ("DBSCAN", {"metric": "precomputed"}, "metric must be one of 'euclidean'"),
        ("DBSCAN", {"metric": "bit_hamming"}, "reads uint8"),
        ("DBSCAN", {"algorithm": "fast"}, "algorithm must be one of"),
        ("HDBSCAN", {"min_cluster_size": 1}, "min_cluster_size must be a whole number of at least 2"),
        ("HDBSCAN", {"min_cluster_size": 201}, "min_cluster_size=201 needs at least 201 row"),
        ("HDBSCAN", {"min_samples": 201}, "min_samples=201 needs at least 201 row"),
        ("HDBSCAN", {"min_samples": 2.5}, "min_samples must be a whole number"),
        ("HDBSCAN", {"metric": "dot"}, "metric must be one of"),
        ("HDBSCAN", {"alpha": 0}, "alpha must be a finite number above 0"),
        ("HDBSCAN", {"cluster_selection_epsilon": -1}, "cluster_selection_epsilon must be"),
        ("HDBSCAN", {"cluster_selection_method": "best"}, "'eom', 'leaf'"),
        ("HDBSCAN", {"max_cluster_size": 0}, "max_cluster_size must be"),
        ("HDBSCAN", {"allow_single_cluster": "no"}, "True or False"),
        ("HDBSCAN", {"store_centers": True}, "store_centers must be one of"),
    ],
)
def test_parameters_out_of_range(name, arguments, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        getattr(ag, name)(**arguments).fit(ROWS)


def test_what_sparse_rows_cannot_do_is_refused():
    for model in (ag.DBSCAN(metric="manhattan"), ag.HDBSCAN(store_centers="medoid")):
        with pytest.raises(ag.ArrowGpuError, match="needs dense vectors"):
            model.fit(scipy.sparse.csr_array(ROWS))


class Terminal(io.StringIO):
    interrupt_at = None

    def isatty(self):
        return True

    def write(self, text):
        if self.interrupt_at and self.interrupt_at in text:
            self.interrupt_at = None
            raise KeyboardInterrupt
        return super().write(text)


def test_long_work_shows_a_bar_and_an_interrupt_leaves_the_last_fit(backend, monkeypatch, model):
    labels, terminal = model.fit(ROWS[:100]).labels_, Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    terminal.interrupt_at = f"{type(model).__name__}: core"
    with pytest.raises(KeyboardInterrupt):
        model.fit(ROWS)
    assert model.labels_ is labels
    assert len(model.fit(ROWS).labels_) == len(ROWS)
    assert f"{type(model).__name__}: core" in terminal.getvalue()
