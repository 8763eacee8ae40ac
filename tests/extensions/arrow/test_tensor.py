import io
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.extensions.arrow.tensor import dense_from_arrow, dense_to_arrow, dense_to_lists
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.vectors.value_types import BFLOAT16, VALUE_TYPES

X = np.arange(36, dtype=np.float32).reshape(6, 6)
F32 = pa.float32()
FLAT = {
    "list": pa.list_(F32),
    "large_list": pa.large_list(F32),
    "list_view": pa.list_view(F32),
    "large_list_view": pa.large_list_view(F32),
    "fixed": pa.list_(F32, 6),
}
NESTED = {
    "list of lists": pa.list_(pa.list_(F32)),
    "fixed of fixed": pa.list_(pa.list_(F32, 3), 2),
    "fixed of lists": pa.list_(pa.large_list(F32), 2),
    "views of fixed": pa.list_view(pa.list_(F32, 3)),
}
LAYOUTS = [*FLAT, *NESTED, "canonical"]


def build(layout, nulls=()):
    cells = X.reshape(6, 2, 3) if layout in NESTED else X
    rows = [None if at in nulls else row for at, row in enumerate(cells.tolist())]
    if layout == "canonical":
        return pa.ExtensionArray.from_storage(ag.tensor_type(F32, 6), pa.array(rows, FLAT["fixed"])), rows
    return pa.array(rows, (FLAT | NESTED)[layout]), rows


def read(array, field=None):
    return listed(TensorArray(dense_from_arrow(array, field)))


def listed(column):
    return [None if row is pd.NA else row.tolist() for row in column]


def extension_field(arrow_type, name, metadata):
    return pa.field(
        "v", arrow_type, metadata={"ARROW:extension:name": name, "ARROW:extension:metadata": metadata}
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("nulls", [(), (0, 3), (4, 5)])
def test_sliced_chunked_and_partly_null_columns_give_exactly_their_rows(layout, nulls):
    array, rows = build(layout, nulls)
    assert read(array) == rows
    assert read(array[1:5]) == rows[1:5]
    assert read(array[3:][:2]) == rows[3:5]
    assert read(pa.chunked_array([array[4:], array[:0], array[:3]])) == rows[4:] + rows[:3]


@pytest.mark.parametrize(("layout", "nulls"), [*((layout, ()) for layout in LAYOUTS), ("canonical", (2, 3))])
def test_rows_are_read_in_place_and_never_written(layout, nulls):
    array, rows = build(layout, nulls)
    column = ag.tensor(pa.chunked_array([array[:0], array[2:]]), copy=False)
    assert column._vectors.values.ctypes.data == array.buffers()[-1].address + X[:2].nbytes
    assert not column._vectors.keeps_copies
    column[0] = column[3]
    assert listed(column)[0] == rows[5]
    assert read(array) == rows


def test_list_views_may_overlap_and_come_in_any_order():
    for starts in ([6, 0, 3], [4, 0, 1]):
        views = pa.ListViewArray.from_arrays(starts, [3, 3, 3], pa.array(X.ravel()))
        assert read(views) == [[start, start + 1, start + 2] for start in starts]


def test_a_null_row_may_span_any_number_of_values():
    values = pa.array([1, 2, None, 3, 4], F32)
    array = pa.ListArray.from_arrays([0, 2, 3, 5], values, mask=pa.array([False, True, False]))
    assert read(array) == [[1, 2], None, [3, 4]]


def test_a_sliced_child_and_an_unaligned_buffer():
    buffer = pa.py_buffer(b"\0" + X.tobytes())[1:]
    child = pa.Array.from_buffers(F32, X.size, [None, buffer])[6:]
    rows = dense_from_arrow(pa.FixedSizeListArray.from_arrays(child, 6))
    assert rows.values.flags.aligned
    np.testing.assert_array_equal(rows.values, X[1:])


@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("registered", [True, False])
def test_logical_axis_i_is_physical_axis_permutation_i(permutation, registered):
    physical = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)
    storage = pa.FixedSizeListArray.from_arrays(pa.array(physical.ravel()), 24)
    if registered:
        arrow_type = pa.fixed_shape_tensor(F32, [2, 3, 4], permutation=list(permutation))
        found = dense_from_arrow(pa.ExtensionArray.from_storage(arrow_type, storage)).values
    else:
        metadata = json.dumps({"shape": [2, 3, 4], "permutation": permutation})
        found = dense_from_arrow(
            storage, extension_field(storage.type, "arrow.fixed_shape_tensor", metadata)
        ).values
    assert found.shape[1:] == tuple((2, 3, 4)[axis] for axis in permutation)
    for logical in np.ndindex(found.shape[1:]):
        assert found[1][logical] == physical[1][tuple(logical[permutation.index(axis)] for axis in range(3))]


@pytest.mark.parametrize(
    ("layout", "name", "metadata", "shape"),
    [
        ("large_list", "ray.data.arrow_tensor_v2", "[3, 2]", (3, 2)),
        ("list", "ray.data.arrow_tensor", "[3, 2]", (3, 2)),
        ("list", "ray.data.arrow_tensor", pickle.dumps((3, 2)), (6,)),
        ("list of lists", "datasets.features.features.Array2DExtensionType", '[[2, 3], "float32"]', (2, 3)),
        (
            "list of lists",
            "datasets.features.features.Array2DExtensionType",
            '[[null, 3], "float32"]',
            (2, 3),
        ),
        ("list", "someone.else", "[3, 2]", (6,)),
    ],
)
def test_the_shape_in_a_fields_metadata(layout, name, metadata, shape):
    array, _ = build(layout)
    found = dense_from_arrow(array, extension_field(array.type, name, metadata))
    np.testing.assert_array_equal(found.values, X.reshape(6, *shape))


def test_metadata_that_contradicts_the_rows_is_refused():
    array, _ = build("list")
    with pytest.raises(ValueError, match=r"shape 2x2.* but they hold 6"):
        dense_from_arrow(array, extension_field(array.type, "ray.data.arrow_tensor_v2", "[2, 2]"))


def test_lance_bfloat16():
    item = extension_field(pa.binary(2), "lance.bfloat16", "")
    values = pa.Array.from_buffers(pa.binary(2), X.size, [None, pa.py_buffer(X.astype(BFLOAT16).tobytes())])
    rows = dense_from_arrow(pa.FixedSizeListArray.from_arrays(values, type=pa.list_(item, 6))[2:])
    assert rows.dtype == BFLOAT16
    np.testing.assert_array_equal(rows.values.astype(np.float32), X[2:])


def spark_dense(values):
    return {"type": 1, "size": None, "indices": None, "values": values}


def spark_sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize("wrap", [list, pa.array])
def test_spark_vectors(wrap):
    rows = [spark_dense([1.0, 2.0, 3.0]), None, spark_sparse(3, [2], [5.0]), spark_sparse(3, [], [])]
    assert listed(ag.tensor(wrap(rows[:2]))) == [[1, 2, 3], None]
    assert listed(ag.tensor(wrap(rows))) == [[1, 2, 3], None, [0, 0, 5], [0, 0, 0]]
    assert listed(ag.tensor(wrap(rows)[1:3])) == [None, [0, 0, 5]]
    for bad, message in [
        (spark_sparse(4, [0], [1.0]), "row 4 has 4"),
        (spark_sparse(3, [3], [1.0]), "row 4 has index 3"),
        (spark_sparse(3, [0, 1], [1.0]), "row 4 must have as many"),
    ]:
        with pytest.raises(ValueError, match=message):
            ag.tensor(wrap([*rows, bad]))


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 2], [3, 4], [5], [6, 7, 8]], "expected 2 values .* row 2 has 1, row 3 has 3"),
        ([[1, 2], None, [3, 4], []], "row 3 has 0"),
        ([[1, 2], [3, 4], [5], None], "row 2 has 1"),
        ([[[1], [2]], None, [[1], [2]], [[1], [2, 3]]], "row 3 has 2x2"),
        ([[1, 2], None, [3, 4], [5, None]], "row 3 has a null"),
        ([[[1], [2]], None, [[1], None]], "row 2 has a null"),
        ([[None], [None], [None]], "row 0 has a null"),
        ([[], [], []], "empty"),
    ],
)
def test_faulty_rows_are_named_across_chunks(rows, message, chunked):
    array = pa.array(rows)
    with pytest.raises(ValueError, match=message):
        ag.tensor(pa.chunked_array([array[:2], array[2:]]) if chunked else array)


@pytest.mark.parametrize("rows", [[1.0], [["a"]], [[True]], [b"ab"], [{"indices": [1], "values": [1.0]}]])
def test_other_types_are_refused(rows):
    with pytest.raises(TypeError, match="expected a list of numbers"):
        ag.tensor(pa.array(rows))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_columns_without_a_row(layout):
    array, _ = build(layout, nulls=range(6))
    known = layout in ("fixed", "fixed of fixed", "canonical")
    for data in (array, array[:0], pa.chunked_array([], array.type), pa.chunked_array([array, array])):
        rows = dense_from_arrow(data, fallback_shape=(5,))
        assert (len(rows), rows.width, rows.dtype) == (len(data), 6 if known else 5, np.float32)
        assert TensorArray(rows).isna().all()


def with_a_null(dtype, device):
    column = ag.tensor(np.arange(24).reshape(4, 2, 3).astype(dtype))
    column[1] = None
    return column.to_device(device)


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
def test_every_type_goes_to_arrow_and_back(device, dtype):
    column = with_a_null(dtype, device)
    for view in (column, column[1:], column[::-1], column[:0]):
        array = dense_to_arrow(view._vectors)
        array.validate(full=True)
        assert array.type == ag.tensor_type(dtype, (2, 3))
        assert ag.tensor(array).equals(view)
        assert ag.tensor(dense_to_lists(view._vectors), shape=(2, 3)).equals(view)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float32", "uint8", "complex64"], ids=str)
@pytest.mark.parametrize("rows", [[0, 2, 3], [0, 1, 2], [1], []], ids=["full", "a null", "all null", "none"])
def test_parquet_keeps_the_dtype(device, dtype, rows):
    frame = pd.DataFrame({"v": with_a_null(dtype, device).take(rows)})
    restored = pd.read_parquet(io.BytesIO(frame.to_parquet()))
    assert restored.v.dtype == frame.v.dtype
    assert listed(restored.v) == listed(frame.v)


def test_an_export_shares_memory_and_outlives_writes():
    column = ag.tensor(X)
    array = pa.array(column)
    assert array.buffers()[-1].address == column.stacked().ctypes.data
    np.testing.assert_array_equal(array.to_numpy_ndarray(), X)
    column[:] = X[0]
    assert read(array) == X.tolist()


@pytest.mark.parametrize(
    "arrow_type",
    [pa.list_(pa.float64()), pa.list_(F32, 6), NESTED["list of lists"], ag.tensor_type("int8", (3, 2))],
    ids=str,
)
def test_a_requested_type_is_honoured(arrow_type):
    column = with_a_null("float32", "cpu")
    array = pa.Table.from_pandas(pd.DataFrame({"v": column}), pa.schema([("v", arrow_type)]))["v"]
    assert array.type == arrow_type
    assert ag.tensor(array, shape=(2, 3), dtype="float32").equals(column)


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64"])
def test_a_schema_of_our_own_type_keeps_the_values(dtype):
    frame = pd.DataFrame({"v": with_a_null(dtype, "cpu")})
    table = pa.Table.from_pandas(frame, pa.schema([("v", ag.tensor_type(dtype, (2, 3)))]))
    assert ag.tensor(table["v"]).equals(frame.v.array)


@pytest.mark.parametrize("protocol", ["__arrow_c_array__", "__arrow_c_stream__", "__arrow_c_device_array__"])
@pytest.mark.parametrize("dtype", ["float32", BFLOAT16], ids=str)
def test_capsules_carry_the_column_without_a_copy(protocol, dtype):
    column = with_a_null(dtype, "cpu")
    only_that_protocol = type("Producer", (), {protocol: getattr(column, protocol)})()
    received = ag.tensor(only_that_protocol, copy=False)
    assert received.equals(column)
    assert np.shares_memory(received._vectors.values, column._vectors.values)
