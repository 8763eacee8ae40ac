import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import arrowgpu as ag
from tests.libraries import lists_of, objects_of
from tests.reference import nearest, normal

ROWS = normal(50, 8)
CELLS = ROWS.reshape(50, 2, 4)
ONE, THREE = ROWS[17], ROWS[[17, 3, 40]]


def frame_of(rows):
    return pd.DataFrame({"embedding": ag.tensor(rows)})


def imported(name):
    return pytest.importorskip(name)


def on_gpu(make, name):
    return pytest.param(make, id=name, marks=pytest.mark.gpu)


ARRAYS = [
    pytest.param(lambda values: values.tolist(), id="list"),
    pytest.param(lambda values: tuple(values), id="tuple"),
    pytest.param(lambda values: values.astype(">f8"), id="big-endian"),
    pytest.param(lambda values: np.repeat(values, 2, axis=-1)[..., ::2], id="strided"),
    pytest.param(np.asfortranarray, id="Fortran order"),
    pytest.param(lambda values: np.broadcast_to(values, values.shape), id="read-only"),
    pytest.param(lambda values: values.astype(object), id="objects"),
    pytest.param(np.ma.masked_invalid, id="masked"),
    pytest.param(scipy.sparse.csr_matrix, id="sparse matrix"),
    pytest.param(lambda values: imported("torch").tensor(values, requires_grad=True), id="torch"),
    pytest.param(
        lambda values: imported("jax").device_put(values, imported("jax").devices("cpu")[0]), id="JAX"
    ),
    on_gpu(lambda values: imported("cupy").asarray(values), "CuPy"),
    on_gpu(lambda values: list(imported("cupy").asarray(values)), "list of CuPy"),
]


@pytest.mark.parametrize("make", ARRAYS)
def test_an_array_of_any_kind_is_one_query_or_a_batch(backend, make):
    search = frame_of(ROWS).gpuvec.search
    one, batch = search(make(ONE), k=1), search(make(THREE), k=1)
    assert (one.index.tolist(), one._distance.tolist(), "_query" in one) == ([17], [0], False)
    assert (batch.index.tolist(), batch._distance.tolist()) == ([17, 3, 40], [0, 0, 0])
    assert batch._query.tolist() == [0, 1, 2]


def test_a_batch_of_one_is_still_a_batch():
    frame = frame_of(ROWS)
    for batch in (ONE[None], [ONE.tolist()], frame.embedding.iloc[17:18], ag.tensor(ONE[None])):
        assert frame.gpuvec.search(batch, k=1)[["_query", "_rank"]].to_dict("index") == {
            17: {"_query": 0, "_rank": 0}
        }


def test_a_list_is_float64(backend):
    query = [1 + 2**-30, 0]
    assert frame_of(np.eye(2, dtype=np.float32)).gpuvec.search(query, k=1)._distance.tolist() == [2**-30]


@pytest.mark.parametrize("rows", [ROWS, CELLS], ids=["flat", "two axes"])
def test_a_row_of_a_column_is_one_query(library, backend, rows):
    frame = library.numbered(rows)
    hits = ag.gpuvec(frame).search(library.row(frame["embedding"], 17), k=3)
    assert library.names(hits) == ["id", "embedding", "_distance"]
    assert library.values(hits["id"]) == nearest(ROWS, ONE, 3)[1].tolist()


@pytest.mark.parametrize("rows", [ROWS, CELLS], ids=["flat", "two axes"])
def test_a_column_or_its_frame_or_rows_are_a_batch_whose_nulls_get_no_hits(library, backend, rows):
    asked = library.numbered(rows[[17, 0, 40]], nulls=(1,))
    listed = [library.row(asked["embedding"], at) for at in range(3)]
    for queries in (asked["embedding"], asked, listed):
        hits = frame_of(rows).gpuvec.search(queries, k=1)
        assert (hits.index.tolist(), hits._query.tolist()) == ([17, 40], [0, 2])
    distances, positions = frame_of(rows).gpuvec.kneighbors(asked["embedding"], k=1)
    np.testing.assert_array_equal(distances, [[0], [np.nan], [0]])
    assert positions.tolist() == [[17], [-1], [40]]


def test_a_null_row_as_the_query_gets_no_hits(library, backend):
    frame = library.numbered(ROWS, nulls=(2,))
    hits = ag.gpuvec(frame).search(library.row(frame["embedding"], 2))
    assert (len(hits), library.names(hits)) == (0, ["id", "embedding", "_distance"])


def test_a_series_of_numbers_is_one_query(library, backend):
    hits = frame_of(ROWS).gpuvec.search(library.scalars(ONE), k=1)
    assert (hits.index.tolist(), "_query" in hits) == ([17], False)


def test_a_null_among_a_series_of_numbers_is_refused(library):
    query = library.scalars(pd.array([1, None], "Int64") if library.has_index else [1, None])
    with pytest.raises(ValueError, match=r"query: .*null value inside"):
        frame_of(np.eye(2)).gpuvec.search(query)


@pytest.mark.parametrize(
    ("query", "is_batch"),
    [
        (CELLS[17], False),
        (CELLS[17].tolist(), False),
        (ONE, False),
        (CELLS[17:18], True),
        (CELLS[17:18].tolist(), True),
        (ONE[None], True),
    ],
)
def test_a_cell_with_several_axes_is_given_whole_or_flat(query, is_batch):
    hits = frame_of(CELLS).gpuvec.search(query, k=1)
    assert (hits.index.tolist(), hits._distance.tolist(), "_query" in hits) == ([17], [0], is_batch)


def test_cells_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"'embedding'.*2x4 values.*found 4x2"):
        frame_of(CELLS).gpuvec.search(ROWS.reshape(50, 4, 2))


def test_sparse_rows_are_queries_against_a_dense_column():
    frame, sparse = frame_of(np.eye(4)), pd.Series(ag.sparse(np.eye(4)[[2, 1]]))
    for one in (sparse.iloc[0], {2: 1.0}, {"indices": [2], "values": [1.0]}, ag.to_arrow(sparse)[0]):
        assert frame.gpuvec.search(one, k=1, columns=[]).to_dict() == {"_distance": {2: 0}}
    for batch in (sparse, sparse.array, list(sparse), [{2: 1.0}, {1: 1.0}]):
        assert frame.gpuvec.search(batch, k=1).index.tolist() == [2, 1]


@pytest.mark.parametrize("make", [objects_of, lists_of, lambda rows: pa.chunked_array([lists_of(rows)])])
def test_a_bare_column_of_rows_is_a_batch(make):
    assert frame_of(ROWS).gpuvec.search(make(THREE), k=1).index.tolist() == [17, 3, 40]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("a red bicycle", "found 'a red bicycle'; embed it"),
        (["a red", "bicycle"], "found text; embed it"),
        (np.array(["a", "b"]), "found text; embed it"),
        (3, "expected a vector, or several, and found 3"),
        (np.array(3.0), "expected a vector, or several, and found 3"),
        ({1.0, 2.0}, "expected a vector"),
        ([1.0, None, 2.0], "number at position 1 and found None"),
        ([1.0, [2.0]], "number at position 1"),
        ([[1.0] * 8, [1.0] * 8, [1.0] * 7], "ragged.*row 2"),
        ([1j] * 8, "real values"),
        (pd.DataFrame(THREE), r"one vector column and this has 0.*ag\.tensor"),
    ],
)
def test_what_is_no_query_is_explained(query, message):
    with pytest.raises(ag.ArrowGpuError, match=f"column 'embedding': .*{message}"):
        frame_of(ROWS).gpuvec.search(query)
