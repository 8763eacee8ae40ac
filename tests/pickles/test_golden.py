"""Pickles that the first release wrote still load, and work."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import arrowgpu as ag
from tests.pickles.samples import GROUPS, NULL, ROWS, TARGET, TERMS
from tests.reference import assert_exact, host

GOLDEN = Path(__file__).parent / "golden" / "version1"
QUERIES = ROWS[::9] + np.float32(0.25)
PRESENT = np.arange(len(ROWS)) != NULL

pytestmark = pytest.mark.usefixtures("backend")


def load(name):
    return pickle.loads((GOLDEN / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(("name", "rows"), [("dense", ROWS.reshape(60, 2, 3)), ("sparse", TERMS)])
def test_a_column_is_whole_and_can_be_searched_and_changed(name, rows):
    column, make = pd.Series(load(name)), ag.tensor if name == "dense" else ag.sparse
    assert column.dtype == make(rows).dtype
    assert column.notna().tolist() == PRESENT.tolist()
    assert column[PRESENT].array.equals(make(rows[PRESENT]))
    queries = rows[::9] + np.float32(0.25)
    assert_exact(
        *column.gpuvec.kneighbors(make(queries), k=4, metric="euclidean"), rows, queries, 4, allowed=PRESENT
    )
    column.array[NULL] = make(rows)[NULL]
    assert column.array.equals(make(rows))


def test_a_frame_keeps_its_labels():
    # The names of its columns are of pandas' own `str` dtype.
    pytest.importorskip("pandas", "2.3")
    frame = load("frame")
    assert frame.gpuvec.search(ROWS[3], k=1, on="dense").index.tolist() == [156]
    assert frame["sparse"].array.equals(ag.sparse(TERMS))


def test_rows_and_types():
    assert load("dense_row").tolist() == ROWS[3].tolist()
    assert load("sparse_row").to_dict() == {"dim": 6, "indices": [3], "values": [TERMS[3, 3]]}
    assert load("dtypes") == (ag.tensor(ROWS).dtype, ag.sparse(TERMS).dtype)
    assert load("arrow_types") == (ag.tensor_type("bfloat16", (2, 3)), ag.sparse_type("float32", 6))


@pytest.mark.parametrize(
    ("name", "rows"), [("flat_index", ROWS), ("ivf_index", ROWS), ("sparse_index", TERMS)]
)
def test_an_index_searches_and_grows(name, rows):
    index, make = load(name), ag.sparse if name == "sparse_index" else ag.tensor
    assert_exact(*index.search(make(QUERIES), k=3), rows, QUERIES, 3)
    index.add(make(QUERIES))
    assert host(index.search(make(QUERIES), k=1)[1]).ravel().tolist() == list(range(60, 60 + len(QUERIES)))


@pytest.mark.parametrize("name", ["KMeans", "DBSCAN", "HDBSCAN"])
def test_a_clustering_keeps_its_labels_and_fits_again(name):
    model = load(name)
    assert adjusted_rand_score(GROUPS, model.labels_) == 1
    assert adjusted_rand_score(GROUPS, model.fit(ROWS).labels_) == 1


@pytest.mark.parametrize("name", ["KMeans", "DBSCAN", "HDBSCAN", "PCA", "Ridge", "NearestNeighbors"])
def test_an_estimator_has_the_parameters_that_came_later(name):
    model = load(name)
    assert vars(model).keys() >= getattr(ag, name)().get_params().keys()
    assert repr(clone(model)) == repr(model)


def test_kmeans_predicts():
    model = load("KMeans")
    nearest = np.linalg.norm(QUERIES[:, None] - model.cluster_centers_, axis=2).argmin(axis=1)
    assert model.predict(QUERIES).tolist() == nearest.tolist()


def test_hdbscan_cuts_its_tree():
    assert adjusted_rand_score(GROUPS, load("HDBSCAN").dbscan_clustering(10)) == 1


def test_hdbscan_says_to_fit_again_before_it_predicts():
    model = load("HDBSCAN")
    labels = model.labels_
    for method in (model.predict, model.predict_strength):
        with pytest.raises(ag.ArrowGpuError, match=r"did not keep the fitted rows.*call fit again"):
            method(QUERIES)
    assert model.fit(ROWS).predict(QUERIES).tolist() == labels[::9].tolist()


def test_pca_transforms():
    centred = ROWS - ROWS.mean(axis=0, dtype="float64")
    expected = centred @ np.linalg.svd(centred)[2][:2].T
    np.testing.assert_allclose(abs(load("PCA").transform(ROWS)), abs(expected), atol=1e-4)


def test_ridge_predicts():
    np.testing.assert_allclose(load("Ridge").predict(ROWS), TARGET, rtol=1e-6)


@pytest.mark.parametrize(("name", "rows"), [("NearestNeighbors", ROWS), ("sparse_NearestNeighbors", TERMS)])
def test_nearest_neighbours_keeps_its_rows(name, rows):
    assert_exact(*load(name).kneighbors(QUERIES), rows, QUERIES, 3)
