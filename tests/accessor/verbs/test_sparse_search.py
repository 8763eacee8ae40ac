import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import arrowgpu as ag
from tests.reference import METRICS
from tests.sparse_reference import assert_exact_sparse, documents

ROWS, QUERIES = documents(60, 30, 3).toarray(), documents(3, 30, 3, seed=1)
SMALL = np.array([[0, 1, 0], [2, 0, 0], [3, 0, 1]], np.float32)
HUGE = 2**40


def sparse_series(library, rows, nulls=()):
    return ag.gpuvec(library.series(rows, nulls)).to_sparse()


def frame_of(rows, **options):
    return pd.DataFrame({"terms": ag.sparse(rows, **options)})


@pytest.mark.parametrize("metric", METRICS)
def test_kneighbors_in_every_library(library, metric):
    found = ag.gpuvec(sparse_series(library, ROWS, nulls=(4,))).kneighbors(QUERIES, 7, metric=metric)
    assert_exact_sparse(found, ROWS, QUERIES, 7, metric, np.arange(60) != 4)


def test_search_with_the_librarys_own_rows_and_columns(library):
    column = sparse_series(library, SMALL)
    frame = library.assemble({"id": np.arange(3), "terms": column}, None) if library.device == "cpu" else None
    if frame is None:
        frame = column.to_frame("terms").assign(id=np.arange(3))
    one = ag.gpuvec(frame).search(library.row(column, 1), metric="dot")
    assert "_query" not in library.names(one)
    assert (library.values(one["id"]), library.values(one["_distance"])) == ([2, 1], [-6, -4])
    for batch in (column, frame, [library.row(column, at) for at in range(3)]):
        hits = ag.gpuvec(frame).search(batch, metric="dot", where=("id", "<", 2))
        assert (library.values(hits["_query"]), library.values(hits["id"])) == ([0, 1, 2], [0, 1, 1])


@pytest.mark.parametrize(
    "query",
    [
        {0: 0.1},
        {"indices": [0], "values": [0.1]},
        {"dim": 3, "entries": [{"index": 0, "value": 0.1}]},
        [0.1, 0, 0],
        np.array([0.1, 0, 0]),
        pd.Series([0.1, 0, 0]),
        scipy.sparse.csr_matrix([[0.1, 0, 0]]),
        scipy.sparse.coo_array(np.array([0.1, 0, 0])),
    ],
)
def test_one_query_in_any_form_is_float64(query):
    hits = frame_of(SMALL).gpuvec.search(query, metric="dot")
    assert list(hits.columns) == ["terms", "_distance"]
    assert hits._distance.to_dict() == {2: -3 * 0.1, 1: -2 * 0.1}


@pytest.mark.parametrize(
    "queries", [np.eye(3)[1:], np.eye(3)[1:].tolist(), ag.tensor(np.eye(3)[1:]), [{1: 1}, {2: 1}]]
)
def test_batches_in_any_form(queries):
    assert frame_of(SMALL).gpuvec.search(queries, metric="cosine")._query.to_dict() == {0: 0, 2: 1}


def test_no_query_is_written_out_at_the_columns_width(backend):
    frame = frame_of([{5: 1.0}, {HUGE - 1: 2.0}], dim=HUGE)
    arrow_row = ag.to_arrow(frame.terms)[1]
    for query in ({HUGE - 1: 1.0}, frame.terms[1], arrow_row, [None, arrow_row], frame[1:], frame.terms[1:]):
        assert frame.gpuvec.search(query, metric="dot").index.tolist() == [1]
    for nothing in (None, [], [None, None]):
        assert frame.gpuvec.search(nothing).empty


def test_every_row_within_a_distance(backend):
    hits = frame_of(SMALL).gpuvec.search({0: 2}, metric="sqeuclidean", max_distance=2)
    assert hits._distance.to_dict() == {1: 0, 2: 2}


@pytest.mark.parametrize(
    ("query", "metric", "message"),
    [
        ([1, 2], "dot", r"width 3.*found 2"),
        (scipy.sparse.eye_array(4), "dot", r"width 3.*found 4"),
        ({3: 1.0}, "dot", r"query.*3"),
        ("a text", "dot", r"expected a vector"),
        ([1j, 0, 0], "dot", r"real values"),
        ({0: 1.0}, "manhattan", r"to_dense"),
    ],
)
def test_refusals_name_the_column(query, metric, message):
    with pytest.raises(ag.ArrowGpuError, match=rf"column 'terms'.*{message}"):
        frame_of(SMALL).gpuvec.search(query, metric=metric)
