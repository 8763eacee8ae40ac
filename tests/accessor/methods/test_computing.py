"""Each verb that computes, on every dataframe library."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.columns import on_host

ROWS = np.array([[3, 4], [1, 0], [0, 2], [6, 8]], "float32")


def listed(library, column):
    """Vectors as lists, with None at nulls."""
    values = library.values(column)
    return [None if value is None else np.asarray(value).tolist() for value in values]


def test_numbers_for_each_row(library):
    series = library.series(ROWS, nulls=[1])
    verbs = ag.gpuvec(series)
    assert type(verbs.norm()) is type(series)
    assert listed(library, verbs.norm()) == [5, None, 2, 10]
    assert listed(library, verbs.row_argmax()) == [1, None, 1, 1]
    assert listed(library, verbs.dot(series)) == [25, None, 4, 100]
    assert listed(library, verbs.distance(library.row(series, 0))) == [0, None, 13**0.5, 5]
    np.testing.assert_array_equal(verbs.row_sum(out=np.zeros(4, "f4")), [7, np.nan, 2, 14])


def test_vectors_for_each_row(library):
    series = library.series(ROWS, nulls=[0, 3])
    verbs = ag.gpuvec(series)
    assert type(verbs.normalize()) is type(series)
    assert ag.gpuvec(verbs.normalize()).device == library.device
    assert listed(library, verbs.normalize()) == [None, [1, 0], [0, 1], None]
    assert listed(library, verbs.matmul(np.ones((2, 1), "f4"))) == [None, [1], [2], None]
    assert listed(library, verbs.astype("int16")) == [None, [1, 0], [0, 2], None]
    assert ag.gpuvec(verbs.reshape((2, 1))).to_numpy(na_value=0).shape == (4, 2, 1)
    assert on_host(verbs.pairwise(series, metric="sqeuclidean"))[1, 2] == 5


@pytest.mark.parametrize("count", [0, 2])
def test_a_column_with_no_value(library, count):
    frame = library.slice(library.numbered(ROWS, nulls=[0, 1]), 0, count)
    verbs = ag.gpuvec(frame["embedding"])
    for found in (
        verbs.norm(),
        verbs.dot([1, 2]),
        ag.gpuvec(frame).eval("sum(embedding - mu)", {"mu": [1, 2]}),
    ):
        assert listed(library, found) == [None] * count


def test_gather_and_scatter(library):
    series = library.series(ROWS)
    verbs, positions = ag.gpuvec(series), library.scalars(np.array([2, 2, 0, 1]))
    assert listed(library, verbs.gather([3, -1])) == [[6, 8], None]
    assert listed(library, verbs.gather(positions)) == ROWS[[2, 2, 0, 1]].tolist()
    assert listed(library, verbs.gather([[0, 1]], reduce="sum")) == [[4, 4]]
    assert listed(library, verbs.scatter(positions, series, "add")) == [[3, 6], [7, 8], [4, 6], [6, 8]]
    assert listed(library, series) == ROWS.tolist()


def test_sparse_columns(library):
    series = library.series(ROWS)
    pattern = ag.gpuvec(library.series(np.eye(4, 2, dtype="f4"))).to_sparse()
    found = ag.gpuvec(series).gather_elements(pattern)
    assert listed(library, ag.gpuvec(found).row_sum()) == [3, 0, 0, 0]
    assert ag.gpuvec(ag.gpuvec(found).normalize()).to_numpy()[0].tolist() == [1, 0]
    assert listed(library, ag.gpuvec(series).scatter_elements(pattern))[:2] == [[1, 4], [1, 1]]


def test_eval(library):
    weights = np.array([1, 2, 3, 4], "float32")
    frame = library.frame({"a": ROWS, "w": weights, "keep": weights > 1}, nulls=[3])
    found = ag.gpuvec(frame).eval("(a - mu) * w * keep + other", {"mu": ROWS[1], "other": frame["a"]})
    assert type(found) is type(frame["a"])
    assert listed(library, found) == [[3, 4], [1, 0], [-3, 8], None]
    assert listed(library, ag.gpuvec(frame).eval("norm(a) > w")) == [1, 0, 0, None]


def test_a_null_number_gives_a_null_row(library):
    weights = (
        pd.array([1, None, 3, 4], "Float32") if "Pandas" in type(library).__name__ else [1.0, None, 3.0, 4.0]
    )
    found = ag.gpuvec(library.frame({"a": ROWS, "w": weights})).eval("a * w")
    assert listed(library, found) == [[3, 4], None, [0, 6], [24, 32]]


def test_integers_and_booleans_that_may_be_null_stay_exact(library):
    big, flags = [2**60 + 1, None, 3, 4], [True, True, None, False]
    if "Pandas" in type(library).__name__:
        big, flags = pd.array(big, "Int64"), pd.array(flags, "boolean")
    found = ag.gpuvec(library.frame({"big": big, "flags": flags})).eval("big + flags")
    assert listed(library, found) == [2**60 + 2, None, None, 4]


def test_labels_are_kept_and_gathered_rows_numbered_afresh(indexed_library):
    frame = indexed_library.numbered(ROWS, index=[7, 5, 5, 1])
    verbs = frame["embedding"].gpuvec
    for result in (
        verbs.norm(),
        verbs.normalize(),
        verbs.scatter([0], [1, 1]),
        frame.gpuvec.eval("embedding * id"),
    ):
        assert indexed_library.labels(result) == [7, 5, 5, 1]
    assert indexed_library.labels(verbs.gather([3, 3])) == [0, 1]
    assert verbs.norm().name == "embedding"
    with pytest.raises(ValueError, match="column 'embedding': other: the series has another index"):
        verbs.dot(indexed_library.series(ROWS))


def test_aggregate(library):
    frame = library.frame({"word": ["b", "a", "b", None], "n": np.array([1, 1, 0, 0]), "embedding": ROWS})
    found = ag.gpuvec(frame).aggregate("word")
    assert type(found) is type(frame)
    assert library.names(found) == ["word", "embedding"]
    assert library.values(found["word"]) == ["a", "b"]
    assert listed(library, found["embedding"]) == [[1, 0], [1.5, 3]]

    found = ag.gpuvec(frame).aggregate(["n", "word"], "sum", dropna=False)
    assert library.values(found["word"]) == ["b", None, "a", "b"]
    assert listed(library, found["embedding"]) == [[0, 2], [6, 8], [1, 0], [3, 4]]
    assert len(ag.gpuvec(frame).aggregate(["n", "word"], "max")) == 3


@pytest.mark.parametrize(
    "keys",
    [
        np.array([0.0, np.nan, -0.0, np.nan]),
        pd.arrays.ArrowExtensionArray(pa.array([0.0, np.nan, -0.0, None])),
        pd.arrays.FloatingArray(np.array([0.0, np.nan, -0.0, 1]), np.array([False, False, False, True])),
    ],
    ids=["numpy", "arrow", "nullable"],
)
def test_aggregate_takes_nan_as_null_and_both_zeros_as_one_key(keys):
    verbs = pd.DataFrame({"key": keys, "v": ag.tensor([[1], [2], [4], [8]])}).gpuvec
    assert verbs.aggregate("key", "sum").v.gpuvec.to_numpy().tolist() == [[5]]
    assert verbs.aggregate("key", "sum", dropna=False).v.gpuvec.to_numpy().tolist() == [[5], [10]]


@pytest.mark.parametrize(
    "keys",
    [
        np.array([10**6, 1, 10**6], ">i8"),
        np.array([2.5, 1, 2.5], ">f8"),
        pa.array(["b", "a", "b"], pa.string_view()),
        pa.array([b"b", b"a", b"b"], pa.binary_view()),
    ],
    ids=["swapped integers", "swapped floats", "string views", "binary views"],
)
def test_keys_that_pandas_cannot_hash_as_they_are(keys):
    frame = pd.DataFrame({"v": ag.tensor([[1], [2], [4]])})
    is_arrow = isinstance(keys, pa.Array)
    if not is_arrow and pd.__version__.startswith("2."):
        pytest.skip("pandas 2 cannot take rows of the other byte order")
    frame = ag.to_arrow(frame).append_column("key", keys) if is_arrow else frame.assign(key=keys)
    verbs = ag.gpuvec(frame)
    assert ag.gpuvec(verbs.aggregate("key", "sum")["v"]).to_numpy().tolist() == [[2], [5]]
    assert np.asarray(verbs.duplicated(5, by="key")).tolist() == [False, False, True]
    assert np.asarray(verbs.join_nearest(frame, 2, on="v", by="key")["index_right"]).tolist() == [
        0,
        2,
        1,
        2,
        0,
    ]


def test_aggregate_keeps_the_order_of_categories():
    keys = pd.Categorical(["a", "b", None, "b"], ["b", "unused", "a"])
    found = pd.DataFrame({"key": keys, "v": ag.tensor([[1], [2], [4], [8]])}).gpuvec.aggregate("key", "sum")
    assert (found.key.tolist(), found.v.gpuvec.to_numpy().tolist()) == (["b", "a"], [[10], [1]])


def test_aggregate_refuses_what_it_cannot_do(library):
    verbs = ag.gpuvec(library.numbered(ROWS))
    with pytest.raises(ValueError, match="how must be one of"):
        verbs.aggregate("id", "median")
    with pytest.raises(ValueError, match="by must name"):
        verbs.aggregate("embedding")
    with pytest.raises(TypeError, match="by: expected one number, text or date in each row of column 'tags'"):
        ag.gpuvec(library.frame({"v": ROWS, "tags": [["a"], ["b"], [], ["a"]]})).aggregate("tags", on="v")
    with pytest.raises(TypeError, match="by: expected one number, text or date in each row of column 'w'"):
        ag.gpuvec(library.frame({"v": ROWS, "w": ROWS})).aggregate("w", on="v")
    with pytest.raises(KeyError, match="no column 'topic'"):
        verbs.aggregate("topic")
