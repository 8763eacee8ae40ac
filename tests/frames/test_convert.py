import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.libraries import polars_with_extension_types
from tests.reference import normal

CELLS = normal(5, 6).reshape(5, 2, 3)
FILLED = np.where((np.arange(5) == 1)[:, None, None], np.float32(0), CELLS)
ORDINARY = {"id": [5, 6, 7, 8, 9], "word": list("abcde"), "tokens": [[1], [], [2, 3], [4], [5]]}


def typed_frame(value_type="float32"):
    dense = ag.tensor(
        [None if at == 1 else row for at, row in enumerate(np.arange(12).reshape(3, 2, 2))], dtype=value_type
    )
    sparse = ag.sparse([{3: 1}, None, {0: 2, 9: 3}], dim=10, dtype=value_type)
    return pd.DataFrame(
        {"dense": dense, "n": [1, 2, 3], "sparse": sparse}, index=pd.Index(list("xyx"), name="key")
    )


def test_to_pandas_types_the_vectors_and_leaves_them_where_they_live(library):
    source = library.frame({"embedding": CELLS, **ORDINARY}, nulls=(1,))
    frame = ag.to_pandas(source)
    assert list(frame.columns) == ["embedding", *ORDINARY]
    assert {name: [np.asarray(cell).tolist() for cell in frame[name]] for name in ORDINARY} == ORDINARY
    for column in (frame.embedding, ag.to_pandas(source["embedding"])):
        assert isinstance(column, pd.Series) and column.gpuvec.device == library.device
        assert column.dtype == "tensor[float32, 2x3]"
        assert column.isna().tolist() == [False, True, False, False, False]
        np.testing.assert_array_equal(column.gpuvec.to_numpy(na_value=0), FILLED)


def test_to_arrow_keeps_every_column(library):
    source = library.frame({"embedding": CELLS, **ORDINARY}, nulls=(1,))
    table = ag.to_arrow(source)
    table.validate(full=True)
    assert table.drop_columns("embedding").to_pydict() == ORDINARY
    for column in (table["embedding"], ag.to_arrow(source["embedding"])):
        assert column.type == ag.tensor_type("float32", (2, 3)) or not (library.is_typed or library.has_index)
        assert column.null_count == 1
        np.testing.assert_array_equal(ag.gpuvec(column).to_numpy(na_value=0), FILLED)


@pytest.mark.gpu
def test_to_cudf_makes_nested_lists(library):
    cudf = pytest.importorskip("cudf")
    source = library.frame({"embedding": CELLS, **ORDINARY}, nulls=(1,))
    frame, series = ag.to_cudf(source), ag.to_cudf(source["embedding"])
    expected = [None if at == 1 else cell for at, cell in enumerate(CELLS.tolist())]
    assert (type(frame), type(series)) == (cudf.DataFrame, cudf.Series)
    assert frame.to_arrow().to_pydict() == {"embedding": expected, **ORDINARY}
    assert (series.to_arrow().to_pylist(), series.dtype) == (
        expected,
        cudf.ListDtype(cudf.ListDtype("float32")),
    )


def test_a_series_of_scalars_converts_too(library):
    assert (
        ag.to_pandas(library.scalars([1, 2])).tolist()
        == ag.to_arrow(library.scalars([1, 2])).to_pylist()
        == [1, 2]
    )


def test_an_empty_frame_converts(library):
    hits = ag.gpuvec(library.numbered(CELLS)).search(CELLS[0], where=[False] * 5)
    assert list(ag.to_pandas(hits).columns) == ["id", "embedding", "_distance"]
    assert (len(ag.to_pandas(hits)), ag.to_arrow(hits).num_rows) == (0, 0)


@pytest.mark.parametrize("value_type", ["float32", "float16", "bfloat16", "int8", "complex64"])
def test_types_and_labels_survive_arrow(device, value_type):
    frame = typed_frame(value_type)
    table = ag.to_arrow(frame if device == "cpu" else frame.gpuvec.to_gpu())
    assert table["dense"].type == ag.tensor_type(value_type, (2, 2))
    assert table["sparse"].type == ag.sparse_type(value_type, 10)
    pd.testing.assert_frame_equal(ag.to_pandas(table), frame)
    pd.testing.assert_frame_equal(table.to_pandas(), frame)
    pd.testing.assert_frame_equal(ag.to_pandas(table.select(["key", "dense", "n", "sparse"])), frame)


@pytest.mark.parametrize("value_type", ["float32", "bfloat16"])
def test_types_survive_polars(value_type):
    frame = typed_frame(value_type).reset_index(drop=True)
    in_polars = polars_with_extension_types().from_arrow(ag.to_arrow(frame))
    pd.testing.assert_frame_equal(ag.to_pandas(in_polars), frame)
    pd.testing.assert_series_equal(ag.to_pandas(in_polars["sparse"]), frame["sparse"])


@pytest.mark.gpu
@pytest.mark.parametrize("value_type", ["float32", "uint8"])
def test_types_and_labels_survive_cudf(value_type):
    pytest.importorskip("cudf")
    frame = typed_frame(value_type)
    in_cudf = ag.to_cudf(frame)
    assert in_cudf["sparse"].to_arrow().to_pylist() == [
        {"dim": 10, "entries": [{"index": 3, "value": 1}]},
        None,
        {"dim": 10, "entries": [{"index": 0, "value": 2}, {"index": 9, "value": 3}]},
    ]
    pd.testing.assert_frame_equal(in_cudf.gpuvec.to_cpu(), frame)
    pd.testing.assert_frame_equal(ag.to_pandas(ag.to_arrow(in_cudf)), frame)
    pd.testing.assert_frame_equal(ag.to_cudf(ag.to_arrow(frame)).gpuvec.to_cpu(), frame)


def test_writing_to_the_converted_frame_leaves_the_first():
    frame = typed_frame()
    table = ag.to_arrow(frame)
    for source in (frame, table):
        converted = ag.to_pandas(source)
        converted.iat[0, 0] = np.zeros((2, 2))
        pd.testing.assert_frame_equal(ag.to_pandas(source), typed_frame())


def test_a_column_that_arrow_refuses_is_named():
    with pytest.raises(ag.ArrowGpuError, match=r"Arrow cannot take this frame.*mixed"):
        ag.to_arrow(pd.DataFrame({"mixed": [1, "a"]}))


def test_a_damaged_typed_column_is_not_passed_off_as_lists():
    storage = pa.array([[1, None]], pa.list_(pa.float32(), 2))
    table = pa.table({"embedding": pa.ExtensionArray.from_storage(ag.tensor_type("float32", 2), storage)})
    with pytest.raises(ValueError, match=r"column 'embedding': row 0"):
        ag.to_pandas(table)


@pytest.mark.parametrize("value_type", ["float16", "bfloat16"])
def test_a_type_that_cudf_lacks_points_to_astype(value_type):
    frame = typed_frame(value_type)
    for name, wider in (("dense", "tensor[float32, 2x2]"), ("sparse", "sparse_vector[float32, 10]")):
        with pytest.raises(TypeError, match=f"column '{name}': cuDF has no {value_type}") as caught:
            ag.to_cudf(frame[name])
        assert f"astype('{wider}')" in str(caught.value)
        assert frame[name].astype(wider).dtype == wider


def test_more_values_than_cudf_holds_names_the_way_out():
    # The pages are never touched, so they take no memory.
    frame = pd.DataFrame({"embedding": ag.tensor(np.zeros((2**21, 1024), np.uint8), copy=False)}, copy=False)
    with pytest.raises(ValueError, match=r"'embedding'.*2\^31.*2,147,483,648.*to_gpu"):
        ag.to_cudf(frame)


def test_without_cudf_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cudf", None)
    with pytest.raises(ImportError, match=r"cudf-cu1[23] extra") as caught:
        ag.to_cudf(typed_frame())
    assert isinstance(caught.value, ag.ArrowGpuError)
