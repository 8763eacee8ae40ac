"""Calls that are answered as asked, with a warning that something else was probably meant."""

import operator
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.flight.server.service import Server
from tests.libraries import polars_frame
from tests.reference import normal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# The second row is the nearest to the query, and shares no term with it. The last is near the other query.
TERMS = pd.DataFrame({"id": [0, 1, 2], "t": ag.sparse([{0: 9.0, 1: 9.0}, {5: 0.1}, {7: 8.0}], dim=9)})
QUERY, SHARING = {0: 1.0}, {7: 8.0}


def asking(query):
    return pd.DataFrame({"t": ag.sparse([query], dim=9)})


def spread(frame, partitions=None):
    pytest.importorskip("dask", minversion="2026.1")
    return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=partitions or len(frame))


def ids(hits):
    return ag.to_arrow(hits.compute() if hasattr(hits, "compute") else hits)["id"].to_pylist()


def assert_warns_of_unshared_terms(search):
    """`search(query, **metric)` gives the id of the nearest row."""
    with pytest.warns(UserWarning, match="(column 't'|the index).*shares no term.*metric=\"dot\"") as caught:
        assert search(QUERY) == [1]
    assert [warning.category for warning in caught] == [UserWarning]
    assert search(SHARING) == [2]
    assert search(QUERY, metric="euclidean") == [1]
    assert search(QUERY, metric="dot") == [0]


HOLDERS = [
    pytest.param(lambda frame: frame, id="pandas"),
    pytest.param(ag.to_arrow, id="pyarrow"),
    pytest.param(lambda frame: polars_frame(ag.to_arrow(frame)), id="polars"),
    pytest.param(lambda frame: frame.gpuvec.to_gpu(), id="device", marks=pytest.mark.gpu),
    pytest.param(
        lambda frame: pytest.importorskip("cudf") and ag.to_cudf(frame), id="cudf", marks=pytest.mark.gpu
    ),
]


@pytest.mark.parametrize("hold", [*HOLDERS, pytest.param(spread, id="dask")])
def test_term_weights_with_no_metric(hold):
    frame = hold(TERMS)
    for search in (
        lambda query, **metric: ids(ag.gpuvec(frame).search(query, 1, **metric)),
        lambda query, **metric: ids(ag.gpuvec(frame).search([SHARING, query], 1, **metric))[1:],
        lambda query, **metric: ag.gpuvec(frame).kneighbors(query, 1, **metric)[1][0].tolist(),
        lambda query, **metric: ids(asking(query).gpuvec.join_nearest(frame, **metric)),
    ):
        assert_warns_of_unshared_terms(search)


def test_term_weights_with_an_index_or_in_a_hybrid_search():
    def indexed(query, **metric):
        return ids(TERMS.gpuvec.search(query, 1, using=TERMS.gpuvec.build_index("flat", **metric), **metric))

    def hybrid(query, metric=None):
        return ids(TERMS.gpuvec.hybrid_search({"t": query}, 1, metrics=metric, candidates=1))

    def alone(query, **metric):
        return TERMS.gpuvec.build_index("flat", **metric).search(query, 1)[1][0].tolist()

    assert_warns_of_unshared_terms(indexed)
    assert_warns_of_unshared_terms(alone)
    assert_warns_of_unshared_terms(hybrid)


def test_term_weights_on_a_server():
    with closing(Server()) as server, ag.connect(server.address) as client:
        client.put("t", TERMS)
        for search in (
            lambda query, **metric: ids(client.search("t", query, 1, **metric)),
            lambda query, **metric: ids(client.search("t", [SHARING, query], 1, **metric))[1:],
            lambda query, **metric: ids(*client.stream_join("t", asking(query), **metric)),
        ):
            assert_warns_of_unshared_terms(search)


def weighted(count, width):
    return pd.DataFrame({"v": ag.tensor(normal(count, width)), "w": np.arange(1.0, count + 1)})


@pytest.mark.parametrize(
    "apply",
    [operator.mul, operator.truediv, lambda v, w: w * v, np.multiply, np.maximum],
)
@pytest.mark.parametrize("width", [3, 1])
def test_a_series_with_a_number_for_each_dimension(apply, width):
    frame = weighted(3, width)
    with pytest.warns(UserWarning, match=r'eval\("v \* w"\)') as caught:
        found = apply(frame.v, frame.w)
    assert [warning.filename for warning in caught if "eval" in str(warning.message)] == [__file__]
    np.testing.assert_allclose(found.gpuvec.to_numpy(), apply(normal(3, width), frame.w.to_numpy()))
    assert apply(frame.v, frame.w.to_numpy()).equals(found.rename("v"))


def test_a_series_of_another_length_names_the_ways_that_work():
    frame = weighted(5, 3)
    with pytest.raises(ValueError, match=r'eval\("v \* w"\).*w\.to_numpy\(\)\[:, None\]'):
        frame.v * frame.w
    for found in (frame.gpuvec.eval("v * w"), frame.v * frame.w.to_numpy()[:, None]):
        np.testing.assert_allclose(found.gpuvec.to_numpy(), normal(5, 3) * np.arange(1, 6)[:, None])


def test_a_dask_series_does_too():
    frame = spread(weighted(5, 3))
    with pytest.raises(ValueError, match=r'eval\("v \* w"\)'):
        frame.v * frame.w


def test_a_row_or_a_list_is_plainly_one_vector():
    frame = weighted(3, 3)
    np.testing.assert_allclose((frame.v - frame.v.mean()).gpuvec.to_numpy().sum(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose((frame.v * [1, 0, 0]).gpuvec.to_numpy(), normal(3, 3) * [1, 0, 0])


PRICES = np.arange(30.0) % 7


def test_a_fit_to_a_frame_names_the_columns_left_out(library):
    frame = library.frame({"price": PRICES, "v": normal(30, 4)})
    with pytest.warns(UserWarning, match=r"only column 'v' is used, and \['price'\] left out") as caught:
        model = ag.Ridge().fit(frame, PRICES)
    assert len(caught) == 1
    np.testing.assert_array_equal(model.coef_, ag.Ridge().fit(frame["v"], PRICES).coef_)
    assert len(model.predict(frame)) == 30


@pytest.mark.parametrize(
    "model", [ag.KMeans(2), ag.PCA(2), ag.DBSCAN(), ag.HDBSCAN(), ag.NearestNeighbors()], ids=repr
)
def test_every_model_does(model):
    frame = pd.DataFrame({"price": PRICES, "v": ag.tensor(normal(30, 4))})
    with pytest.warns(UserWarning, match=r"\['price'\] left out"):
        model.fit(frame)
    assert model.fit(frame[["v"]]).n_features_in_ == 4


@pytest.mark.parametrize("model", [ag.KMeans(2), ag.PCA(2)], ids=repr)
def test_a_step_of_a_pipeline_does(model):
    with pytest.warns(UserWarning, match=r"\['price'\] left out") as caught:
        model.fit_transform(pd.DataFrame({"price": PRICES, "v": ag.tensor(normal(30, 4))}))
    assert len(caught) == 1


def test_a_fit_to_a_dask_frame_does():
    frame = spread(pd.DataFrame({"price": PRICES, "v": ag.tensor(normal(30, 4))}), 2)
    with pytest.warns(UserWarning, match=r"\['price'\] left out"):
        assert ag.Ridge().fit(frame, frame.price).n_features_in_ == 4
    assert len(frame.gpuvec.kmeans(2).compute()) == 30


def test_an_arrow_tables_labels_are_no_column_left_out():
    table = pa.Table.from_pandas(pd.DataFrame({"v": ag.tensor(normal(3, 2))}, index=[5, 9, 7]))
    assert ag.PCA(1).fit(table).n_features_in_ == 2
