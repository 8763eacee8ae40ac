"""Sparse columns to Arrow and back, through other libraries, and from others' layouts."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowgpu as ag
from arrowgpu.extensions.arrow.sparse import is_sparse_layout
from arrowgpu.vectors.value_types import VALUE_TYPES
from tests.libraries import polars_with_extension_types

ROWS = [{1: 9}, {2: 3, 0: 4}, None, {}, {3: 5}]
PAIR = pa.struct([("index", pa.int32()), ("value", pa.float32())])


def each(make):
    return [None if row is None else make(row) for row in ROWS]


def pairs(row):
    return [{"index": index, "value": value} for index, value in row.items()]


def parallel(row):
    return {"indices": list(row), "values": list(row.values())}


SPARK = pa.struct(
    [
        ("type", pa.int8()),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.int32())),
        ("values", pa.list_(pa.float32())),
    ]
)
LAYOUTS = {
    "ours": pa.array(ag.sparse(ROWS, dim=4, dtype="float32")),
    "map": pa.array(ROWS, pa.map_(pa.uint32(), pa.float32())),
    "map of text": pa.array(
        each(lambda row: [(str(k), v) for k, v in row.items()]), pa.map_(pa.string(), pa.float32())
    ),
    "pairs": pa.array(each(pairs), pa.list_(PAIR)),
    "pairs, value first": pa.array(each(pairs), pa.large_list(pa.struct(list(PAIR)[::-1]))),
    "cuDF": pa.array(
        each(lambda row: {"dim": 4, "entries": pairs(row)}),
        pa.struct([("dim", pa.int64()), ("entries", pa.list_(PAIR))]),
    ),
    "Pinecone": pa.array(each(parallel)),
    "Spark": pa.array(
        [{"type": 1, "values": [0, 9, 0, 0]}, *each(lambda row: {"type": 0, "size": 4, **parallel(row)})[1:]],
        SPARK,
    ),
    "a field an index": pa.array(each(lambda row: {str(index): value for index, value in row.items()})),
    "text": pa.array(each(str)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_exactly_its_rows_sliced_or_chunked(layout):
    array, expected = LAYOUTS[layout], ag.sparse(ROWS, dim=4, dtype="float32")
    chunked = pa.chunked_array([array[:2], array[2:2], array[2:]])
    for data, part in (
        (array, np.s_[:]),
        (array[1:4], np.s_[1:4]),
        (chunked, np.s_[:]),
        (array[:0], np.s_[:0]),
    ):
        assert ag.sparse(data, dim=4, dtype="float32").equals(expected[part])


def test_a_null_row_that_still_spans_entries_has_none():
    entries = pa.array([{"index": 99, "value": 1}, {"index": 1, "value": 2}], PAIR)
    lists = pa.ListArray.from_arrays([0, 1, 2], entries, mask=pa.array([True, False]))
    assert ag.sparse(lists, dim=2).equals(ag.sparse([None, {1: 2.0}], dim=2))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"indices": [0, 1], "values": [1.0]}, "row 3 has 2 indices and 1 values"),
        ({"indices": [0], "values": [None]}, "row 3 has a null value"),
        ({"indices": [None], "values": [1.0]}, "row 3 has a null value"),
        ({"indices": [4], "values": [1.0]}, "row 3 has index 4"),
    ],
)
def test_errors_count_rows_across_chunks(second, message):
    good = {"indices": [0], "values": [1.0]}
    rows = pa.array([good, good, good, second])
    with pytest.raises(ValueError, match=message):
        ag.sparse(pa.chunked_array([rows[:2], rows[2:]]), dim=4)


@pytest.mark.parametrize(
    "other",
    [
        pa.map_(pa.int32(), pa.string()),
        pa.struct([("x", pa.float32())]),
        pa.struct([("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.string()))]),
        pa.list_(pa.float32()),
    ],
    ids=str,
)
def test_other_types_are_not_sparse(other):
    assert not is_sparse_layout(other)


def test_the_type():
    kind = ag.sparse_type(pa.float32(), 50)
    assert (kind.extension_name, kind.storage_type) == ("arrowgpu.sparse_vector", pa.large_list(PAIR))
    assert json.loads(kind.__arrow_ext_serialize__()) == {"dim": 50, "dtype": "float32"}
    assert len({kind, ag.sparse_type("float32", 50), ag.sparse_type("float32", 51)}) == 2
    assert ag.sparse_type("bfloat16", 50) != ag.sparse_type("uint16", 50)
    assert ag.sparse_type("float32", 2**31 + 1).storage_type.value_type.field("index").type == pa.int64()


def test_arrow_shares_the_entries_and_later_writes_do_not_reach_it():
    column = ag.sparse(ROWS, dim=4, dtype="float32")
    array = pa.array(column)
    entries = array.storage.values
    assert entries.field("index").buffers()[1].address == column._vectors.csr.indices.ctypes.data
    assert entries.field("value").buffers()[1].address == column._vectors.values.ctypes.data
    assert ag.sparse(array, copy=False)._vectors.values.ctypes.data == column._vectors.values.ctypes.data
    column[0] = {0: 1.0}
    assert array[0].as_py() == [{"index": 1, "value": 9}]


def test_a_requested_type():
    column = ag.sparse(ROWS, dim=4)
    schema = pa.schema([("terms", ag.sparse_type("int8", 4))])
    table = pa.Table.from_pandas(pd.DataFrame({"terms": column}), schema)
    assert ag.sparse(table["terms"]).equals(ag.sparse(ROWS, dim=4, dtype="int8"))
    assert pa.array(column, pa.list_(PAIR))[1].as_py() == pairs({0: 4, 2: 3})
    with pytest.raises(TypeError, match="cannot become"):
        column.__arrow_array__(pa.int8())


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
def test_the_type_survives_parquet_and_ipc(dtype, device, tmp_path):
    expected = pd.DataFrame({"terms": ag.sparse(ROWS, dim=4, dtype=dtype)})
    frame = pd.DataFrame({"terms": expected.terms.array.to_device(device)})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.arrow")
    assert pq.read_schema(tmp_path / "a.parquet").field("terms").type == ag.sparse_type(dtype, 4)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), expected)
    pd.testing.assert_frame_equal(pd.read_feather(tmp_path / "a.arrow"), expected)
    bare = pa.table({"terms": pa.array(frame.terms.array)})
    pd.testing.assert_frame_equal(bare.to_pandas(), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_the_type_survives_polars(dtype, tmp_path):
    polars = polars_with_extension_types()
    column = ag.sparse(ROWS, dim=4, dtype=dtype)
    frame = polars.from_arrow(pa.table({"terms": pa.array(column)})).reverse()
    assert ag.sparse(frame["terms"]).equals(column[::-1])
    frame.write_parquet(tmp_path / "a.parquet")
    assert ag.read(tmp_path / "a.parquet").terms.array.equals(column[::-1])


def test_storage_that_does_not_match_the_metadata_is_refused():
    storage = pa.array(each(pairs), pa.large_list(PAIR))
    kind = type(ag.sparse_type("float32", 4))(np.dtype("float64"), 4, storage.type)
    with pytest.raises(TypeError, match="must be stored as"):
        ag.sparse(pa.ExtensionArray.from_storage(kind, storage))


@pytest.mark.parametrize("other", [pa.float64(), pa.uint64()])
def test_a_numbered_field_keeps_large_integers_beside_another_type(other):
    rows = pa.array([{"0": 2**53 + 1, "2": 3}], pa.struct([("0", pa.int64()), ("2", other)]))
    assert ag.sparse(rows, dim=3, dtype="int64")[0].values.tolist() == [2**53 + 1, 3]
