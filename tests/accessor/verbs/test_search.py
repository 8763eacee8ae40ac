import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.reference import METRICS, assert_exact, host, nearest, normal

ROWS = normal(200, 8)
QUERIES = normal(3, 8, seed=1)


def assert_hits(library, hits, rows, query, k, metric="euclidean", allowed=None):
    distances, positions = nearest(rows, query, k, metric, allowed)
    assert library.values(hits["id"]) == positions.tolist()
    np.testing.assert_allclose(library.values(hits["_distance"]), distances, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
def test_one_query_gives_the_nearest_rows_in_the_callers_library(library, backend, metric):
    frame = library.numbered(ROWS)
    hits = ag.gpuvec(frame).search(QUERIES[0], k=5, metric=metric)
    assert type(hits) is type(frame)
    assert library.names(hits) == ["id", "embedding", "_distance"]
    assert_hits(library, hits, ROWS, QUERIES[0], 5, metric)
    np.testing.assert_array_equal(library.matrix(hits["embedding"]), ROWS[library.values(hits["id"])])
    assert ag.gpuvec(hits["embedding"]).device == library.device


def test_a_batch_is_ordered_by_query_and_rank(library, backend):
    hits = ag.gpuvec(library.numbered(ROWS)).search(QUERIES, k=2)
    assert library.names(hits) == ["id", "embedding", "_query", "_rank", "_distance"]
    assert library.values(hits["_query"]) == [0, 0, 1, 1, 2, 2]
    assert library.values(hits["_rank"]) == [0, 1] * 3
    assert library.values(hits["id"]) == [at for query in QUERIES for at in nearest(ROWS, query, 2)[1]]


def test_k_is_ten_unless_max_distance_is_given(library, backend):
    line = np.arange(100, dtype=np.float32)[:, None] * np.float32([3, 4])
    search = ag.gpuvec(library.numbered(line)).search
    assert library.values(search([0, 0])["id"]) == list(range(10))
    assert library.values(search([0, 0], max_distance=400)["id"]) == list(range(81))
    assert library.values(search([0, 0], k=3, max_distance=400)["id"]) == [0, 1, 2]
    assert library.values(search([0, 0], k=3, max_distance=5)["id"]) == [0, 1]


def test_the_input_is_unchanged(library, backend):
    frame = library.numbered(ROWS)
    ag.gpuvec(frame).search(QUERIES, metric="cosine")
    assert library.names(frame) == ["id", "embedding"]
    np.testing.assert_array_equal(library.matrix(frame["embedding"]), ROWS)


def test_other_columns_come_along_with_their_types(library, backend):
    columns = {
        "word": ["a", None, "c"],
        "tags": [["x"], [], ["y", "z"]],
        "when": np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[ms]"),
        "small": np.int8([1, 2, 3]),
    }
    frame = library.frame({**columns, "embedding": np.eye(3, dtype=np.float32)})
    hits = ag.gpuvec(frame).search([0, 1, 2])
    for name in columns:
        assert library.values(hits[name]) == library.values(frame[name])[::-1]
    for name in [*columns, "embedding"]:
        assert getattr(hits[name], "dtype", None) == getattr(frame[name], "dtype", None)


def test_fewer_rows_than_k_are_not_padded(library, backend):
    assert_hits(
        library, ag.gpuvec(library.numbered(ROWS[:3])).search(QUERIES[0], k=5), ROWS[:3], QUERIES[0], 5
    )


@pytest.mark.parametrize("nulls", [(), (0, 1)], ids=["no rows", "only null rows"])
def test_nothing_to_match_gives_the_usual_columns(library, backend, nulls):
    accessor = ag.gpuvec(library.numbered(ROWS[: len(nulls)], nulls))
    one, batch = accessor.search(QUERIES[0]), accessor.search(QUERIES)
    assert (len(one), library.names(one)) == (0, ["id", "embedding", "_distance"])
    assert (len(batch), library.names(batch)) == (0, ["id", "embedding", "_query", "_rank", "_distance"])
    assert [found.shape for found in accessor.kneighbors(QUERIES)] == [(3, 0), (3, 0)]


@pytest.mark.parametrize("queries", [QUERIES[:0], []], ids=["array", "list"])
def test_no_queries_give_the_usual_columns(library, backend, queries):
    hits = ag.gpuvec(library.numbered(ROWS)).search(queries)
    assert (len(hits), library.names(hits)) == (0, ["id", "embedding", "_query", "_rank", "_distance"])
    assert library.values(hits["embedding"]) == []


def test_null_rows_never_match(library, backend):
    nulls = (0, 7, 8, 199)
    hits = ag.gpuvec(library.numbered(ROWS, nulls)).search(ROWS[7], k=200)
    assert_hits(library, hits, ROWS, ROWS[7], 200, allowed=~np.isin(np.arange(200), nulls))
    np.testing.assert_array_equal(library.matrix(hits["embedding"]), ROWS[library.values(hits["id"])])


def test_a_row_with_nan_is_left_out_with_one_warning_at_the_callers_line(library, backend):
    rows = ROWS.copy()
    rows[5, 2] = np.nan
    with pytest.warns(ag.VectorWarning, match=r"'embedding'.*5") as caught:
        hits = ag.gpuvec(library.numbered(rows)).search(ROWS[5], k=200)
    assert [warning.filename for warning in caught if warning.category is ag.VectorWarning] == [__file__]
    assert_hits(library, hits, rows, ROWS[5], 200)


@pytest.mark.parametrize("nulls", [(), (3, 13, 14, 60)])
@pytest.mark.parametrize("cell", [(8,), (2, 4)])
def test_a_slice_is_exactly_its_rows(library, backend, nulls, cell):
    whole = library.numbered(ROWS.reshape(-1, *cell), nulls)
    ag.gpuvec(whole).search(QUERIES[0])
    hits = ag.gpuvec(library.slice(whole, 11, 50)).search(QUERIES[0], k=200)
    inside = np.isin(np.arange(200), range(11, 50)) & ~np.isin(np.arange(200), nulls)
    assert_hits(library, hits, ROWS, QUERIES[0], 200, allowed=inside)
    np.testing.assert_array_equal(library.matrix(hits["embedding"]), ROWS[library.values(hits["id"])])


def test_chunks_are_exactly_their_rows(library, backend):
    whole = library.numbered(ROWS, nulls=(70,))
    frame = library.concat([library.slice(whole, *ends) for ends in [(0, 60), (60, 60), (60, 61), (61, 200)]])
    hits = ag.gpuvec(frame).search(QUERIES[0], k=150)
    assert_hits(library, hits, ROWS, QUERIES[0], 150, allowed=np.arange(200) != 70)
    np.testing.assert_array_equal(library.matrix(hits["embedding"]), ROWS[library.values(hits["id"])])


@pytest.mark.parametrize("value_type", ["float64", "uint8", "int64"])
def test_rows_are_read_as_stored(library, backend, value_type):
    rows = (np.abs(ROWS) * 50).astype(value_type) + np.array(1e-9).astype(value_type)
    assert_hits(library, ag.gpuvec(library.numbered(rows)).search(QUERIES[0], k=5), rows, QUERIES[0], 5)


def test_columns_chooses_and_orders_what_is_returned(library, backend):
    search = ag.gpuvec(
        library.frame({"id": np.arange(200), "embedding": ROWS, "twice": np.arange(200) * 2})
    ).search
    best = nearest(ROWS, QUERIES[0], 1)[1][0]
    hits = search(QUERIES[0], k=1, columns=["twice", "id", "twice", "_distance"])
    assert library.names(hits) == ["twice", "id", "_distance"]
    assert (library.values(hits["twice"]), library.values(hits["id"])) == ([2 * best], [best])
    assert library.names(search(QUERIES[0], columns="id")) == ["id", "_distance"]
    bare = search(QUERIES[0], k=4, columns=[])
    assert (len(bare), library.names(bare)) == (4, ["_distance"])


def test_hits_can_be_searched_again(library, backend):
    first = ag.gpuvec(library.numbered(ROWS)).search(QUERIES[:1], k=50)
    second = ag.gpuvec(first).search(QUERIES[1], k=5)
    assert library.names(second) == ["id", "embedding", "_query", "_rank", "_distance"]
    assert_hits(
        library, second, ROWS, QUERIES[1], 5, allowed=np.isin(np.arange(200), library.values(first["id"]))
    )


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(100, 70, -10, name="countdown"),
        pd.Index([7, 7, 3]),
        pd.Index(["x", "y", "x"], name="word"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["letter", "number"]),
        pd.date_range("2020-01-01", periods=3),
    ],
    ids=["range", "repeated", "text", "two levels", "dates"],
)
def test_index_labels_are_kept(indexed_library, backend, index):
    frame = indexed_library.numbered(np.eye(3, dtype=np.float32), index=index)
    hits = frame.gpuvec.search([[0, 1, 2], [0, 0, 1]], k=2)
    assert indexed_library.labels(hits) == index[[2, 1, 2, 0]].tolist()
    assert list(hits.index.names) == list(index.names)
    assert list(frame.gpuvec.search([9, 9, 9], max_distance=1).index.names) == list(index.names)


def test_kneighbors_gives_arrays_where_the_column_lives(library, backend):
    frame = library.numbered(ROWS)
    for holder in (frame, frame["embedding"]):
        distances, positions = ag.gpuvec(holder).kneighbors(QUERIES, k=4, metric="cosine")
        assert (
            isinstance(distances, np.ndarray)
            == isinstance(positions, np.ndarray)
            == (library.device == "cpu")
        )
        assert_exact(distances, positions, ROWS, QUERIES, 4, "cosine")
    assert ag.gpuvec(frame).kneighbors(QUERIES[0])[1].shape == (1, 10)


def test_kneighbors_without_queries_leaves_each_row_itself_out(library, backend):
    distances, positions = map(host, ag.gpuvec(library.numbered(ROWS[:20], nulls=(4,))).kneighbors(k=3))
    for at in set(range(20)) - {4}:
        others = ~np.isin(np.arange(20), [at, 4])
        assert positions[at].tolist() == nearest(ROWS[:20], ROWS[at], 3, allowed=others)[1].tolist()
    assert positions[4].tolist() == [-1] * 3 and np.isnan(distances[4]).all()


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"query": [1.0] * 7}, ValueError, r"'embedding'.*8 values.*found 7; embed"),
        ({"query": np.ones((2, 4))}, ValueError, r"'embedding'.*8 values.*found 4"),
        ({"k": 0}, ValueError, "k must be at least 1, not 0"),
        ({"k": 2.5}, TypeError, "k must be a whole number"),
        ({"metric": "l2"}, ValueError, "unknown metric 'l2'.*'euclidean'"),
        ({"max_distance": "near"}, TypeError, "max_distance must be a number"),
        ({"on": "vector"}, KeyError, r"on: there is no column 'vector'.*\['id', 'embedding'\]"),
        ({"on": "id"}, TypeError, r"column 'id': expected .* found .*[iI]nt64; name another"),
        ({"on": ["embedding"]}, TypeError, "on takes a column's name, not a list"),
        ({"columns": ["title"]}, KeyError, "columns: there is no column 'title'"),
    ],
)
def test_a_wrong_argument_is_explained(library, arguments, kind, message):
    with pytest.raises(kind, match=message) as caught:
        ag.gpuvec(library.numbered(ROWS)).search(**{"query": QUERIES[0], **arguments})
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_ragged_rows_are_refused_by_row(library):
    frame = library.frame({"embedding": [[1.0, 2.0], None, [1.0], [1.0, 2.0, 3.0], [3.0, 4.0]]})
    with pytest.raises(
        ag.ArrowGpuError, match=r"column 'embedding'.*ragged: expected 2 .*row 2 has 1, row 3 has 3"
    ):
        ag.gpuvec(frame).search([1, 2])


def test_a_null_inside_a_row_is_refused(library):
    frame = library.frame({"embedding": [None, [1.0, 2.0], [None, 4.0]]})
    with pytest.raises(ag.ArrowGpuError, match=r"column 'embedding'.*row 2.*null"):
        ag.gpuvec(frame).search([1, 2])
