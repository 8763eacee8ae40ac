import base64

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.value_types import BFLOAT16, VALUE_TYPES

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 4


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "array": lambda: X,
    "fortran": lambda: np.asfortranarray(X),
    "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda: X[::-1].copy()[::-1],
    "big-endian": lambda: X.astype(">f4"),
    "read-only": lambda: np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    "unaligned": lambda: unaligned(X),
    "memoryview": lambda: memoryview(X),
    "lists": X.tolist,
    "tuples": lambda: tuple(map(tuple, X.tolist())),
    "generator": lambda: (row for row in X),
    "arrays": lambda: list(X),
    "big-endian arrays": lambda: list(X.astype(">f4")),
    "lists of numpy scalars": lambda: [list(row) for row in X],
    "arrays and lists": lambda: [X[0], X[1].tolist(), X[2], X[3].tolist()],
    "row scalars": lambda: list(ag.tensor(X)),
    "arrow scalars": lambda: list(pa.array(list(X))),
    "object series": lambda: pd.Series(list(X), index=[3, 1, 1, 0]),
    "arrow series": lambda: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(list(X)))),
    "tensor series": lambda: pd.Series(ag.tensor(X)),
    "text": lambda: [str(row) for row in X.tolist()],
    "text array": lambda: np.array([str(row) for row in X]),
    "text series": lambda: pd.Series([str(row) for row in X], dtype="string"),
    "text categories": lambda: pd.Series([str(row) for row in X], dtype="category"),
    "text dictionary": lambda: pa.array([str(row) for row in X]).dictionary_encode(),
    "base64": lambda: [base64.b64encode(row.tobytes()).decode() for row in X],
    "frame": lambda: pd.DataFrame(X, columns=["d2", "d10", "d1"]),
    "nullable frame": lambda: pd.DataFrame(X).astype("Float32"),
    "table": lambda: pa.table({f"d{at}": X[:, at] for at in range(3)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_column(form):
    column = ag.tensor(FORMS[form]())
    assert str(column.dtype) == "tensor[float32, 3]"
    np.testing.assert_array_equal(column.stacked(), X)
    assert column.stacked().flags.c_contiguous and address_of(column.stacked()) % 64 == 0
    assert column._vectors.keeps_copies and not np.shares_memory(column.stacked(), X)
    np.testing.assert_array_equal(ag.tensor(FORMS[form](), copy=False).stacked(), X)


def test_polars_series_and_frames():
    polars = pytest.importorskip("polars")
    for data in (polars.Series(X), polars.Series(list(X)), polars.DataFrame(X)):
        np.testing.assert_array_equal(ag.tensor(data).stacked(), X, strict=True)


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
def test_arrays_keep_their_value_type_and_cell_shape(dtype):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for data in (values, list(values)):
        column = ag.tensor(data)
        assert str(column.dtype) == f"tensor[{dtype.name}, 3x4]"
        assert column.stacked().tobytes() == values.tobytes()


@pytest.mark.parametrize(
    ("rows", "typed", "as_stored"),
    [
        ([[0.5, 1]], "float32", "float64"),
        ([[1, 2]], "int64", "int64"),
        ([[1, 2], [0.5, 1]], "float32", "float64"),
        ([[1, 2], [2**63, 2**63]], "uint64", "uint64"),
        ([[1j, 2]], "complex64", "complex128"),
        ([np.ones(2), [0.5, 1]], "float64", "float64"),
        ([np.ones(2, "float16"), np.ones(2, BFLOAT16)], "float32", "float32"),
    ],
)
def test_python_floats_are_float32_but_are_read_as_stored_for_search(rows, typed, as_stored):
    assert (ag.tensor(rows).stacked().dtype, as_dense(rows).dtype) == (typed, as_stored)
    assert ag.tensor(rows).stacked().tolist() == [np.asarray(row).tolist() for row in rows]


def test_integers_past_int64_keep_every_bit():
    for dtype in (None, "uint64"):
        assert ag.tensor([[1, 2**64 - 1], [2, 3]], dtype=dtype).stacked().tolist() == [[1, 2**64 - 1], [2, 3]]


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, pa.table])
def test_a_frame_of_booleans_needs_a_dtype(convert):
    one_hot = convert(pd.get_dummies(["b", "a", "b"]).assign(weight=[2, 3, 4]))
    rows = pd.Series(ag.tensor(one_hot, dtype="float32")).gpuvec.to_numpy()
    assert (rows.dtype, rows.tolist()) == (np.float32, [[0, 1, 2], [1, 0, 3], [0, 1, 4]])
    with pytest.raises(TypeError, match=r"'a' holds bool.*dtype="):
        ag.tensor(one_hot)


def test_booleans_become_numbers_when_a_dtype_says_so():
    for data in ([[True, False]], np.array([[True, False]])):
        assert ag.tensor(data, dtype="float16").stacked().tolist() == [[1, 0]]


def test_dtype_float64_keeps_every_digit():
    assert ag.tensor([[0.1], None, [1]], dtype="float64").stacked(0).tolist() == [[0.1], [0], [1]]
    assert ag.tensor(["[0.1]"], dtype="float64").stacked().tolist() == [[0.1]]


@pytest.mark.parametrize("form", ["array", "lists", "frame", "text", "arrow series"])
def test_shape_and_dtype_apply_to_any_form(form):
    column = ag.tensor(FORMS[form](), shape=(3, 1), dtype="float16")
    np.testing.assert_array_equal(column.stacked(), X.reshape(4, 3, 1).astype("float16"), strict=True)
    with pytest.raises(ValueError, match="expected rows of 2x2 values, found 3"):
        ag.tensor(FORMS[form](), shape=(2, 2))


@pytest.mark.parametrize("null", [None, np.nan, pd.NA])
@pytest.mark.parametrize("row", [[1.0, 2.0], np.array([1.0, 2.0]), "[1, 2]"], ids=["list", "array", "text"])
def test_null_rows(row, null):
    column = ag.tensor([null, row, null])
    assert column.isna().tolist() == [True, False, True]
    assert column.stacked(-1).tolist() == [[-1, -1], [1, 2], [-1, -1]]


def test_wholly_missing_rows_of_frames_and_masked_arrays_are_null():
    frame = pd.DataFrame({"a": [1, np.nan, 3], "b": [2, np.nan, 4]})
    forms = frame, frame.astype("Int8"), pa.Table.from_pandas(frame), np.ma.masked_invalid(frame.to_numpy())
    for data in forms:
        assert ag.tensor(data).stacked(0).tolist() == [[1, 2], [0, 0], [3, 4]]


def test_nan_is_a_value():
    for data in ([[np.nan, 1.0]], pd.DataFrame({"a": [np.nan], "b": [1.0]})):
        np.testing.assert_array_equal(ag.tensor(data).stacked(), [[np.nan, 1]])


@pytest.mark.parametrize("data", [[], [None, None], pd.Series([np.nan]), pd.Series([None], dtype="string")])
def test_without_a_row_the_shape_must_be_given(data):
    with pytest.raises(ValueError, match="shape="):
        ag.tensor(data)
    column = ag.tensor(data, shape=(2, 2), dtype="int8")
    assert (str(column.dtype), column.isna().sum()) == ("tensor[int8, 2x2]", len(data))


def test_nested_lists_as_pyarrow_gives_them_to_pandas():
    cells = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    series = pa.array(cells.tolist(), pa.list_(pa.list_(pa.float32()))).to_pandas()
    np.testing.assert_array_equal(ag.tensor(series).stacked(), cells, strict=True)


def test_without_a_copy_memory_is_shared_and_nothing_is_cached():
    values = X.copy()
    column = ag.tensor(values, shape=(1, 3), copy=False)
    values[0, 0] = 9
    column[1] = [[7, 7, 7]]
    assert column[0].tolist() == [[9, 0.25, 0.5]] and values[1].tolist() == [7, 7, 7]
    assert not column._vectors.keeps_copies


def test_a_read_only_array_is_never_written():
    values = FORMS["read-only"]()
    column = ag.tensor(values, copy=False)
    assert np.shares_memory(column.stacked(), values)
    column[0] = [5, 5, 5]
    assert column[0].tolist() == [5, 5, 5] and values[0, 0] == 0


def test_a_copy_of_a_column_is_independent():
    series = pd.Series(ag.tensor(X))
    ag.tensor(series)[0] = None
    assert series.notna().all()


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([[1, 2], [1], None, [1, 2], [1, 2, 3]], ValueError, "expected 2 values .* row 1 has 1, row 4 has 3"),
        ([np.ones(1), np.ones(2), np.ones(2)], ValueError, "row 0 has 1"),
        ([np.ones((2, 3)), np.ones((2, 3)), np.ones((3, 2))], ValueError, "2x3 values .* row 2 has 3x2"),
        ([[1, 2], [], [3, 4]], ValueError, "row 1 has 0"),
        ([[1]] * 9 + [[1, 2]] * 8, ValueError, "3 more rows"),
        ([[[1], [2]], [[1], [2, 3]]], ValueError, "row 1 is ragged"),
        ([[], []], ValueError, "empty"),
        (np.ones((2, 0)), ValueError, "empty"),
        ([[1, 2], [1, None]], ValueError, "row 1 has a null"),
        ([[1, 2], [1, pd.NA]], ValueError, "row 1 has a null"),
        ([[[1], [2]], [[1], None]], ValueError, "row 1 has a null"),
        (np.ma.masked_equal([[1, 2], [0, 3]], 0), ValueError, "row 1 has a null"),
        (pd.DataFrame({"a": [1, None], "b": [1, 2]}, dtype="Int8"), ValueError, "row 1 has a null"),
        (pa.table({"a": [1, None], "b": [1, 2]}), ValueError, "row 1 has a null"),
        (pd.DataFrame({"a": [1], "title": ["x"]}), TypeError, "'title' holds"),
        ([[1, 2], ["a", "b"]], TypeError, "row 1: vectors cannot hold"),
        ([[1, 2], "[1, 2]"], TypeError, "row 1 is .* expected a vector"),
        (["[1, 2]", [1, 2]], TypeError, "row 1 is a list"),
        ([1.0, 2.0], TypeError, r"row 0 .*\[vector\]"),
        ([{3: 0.5}], TypeError, r"ag\.sparse"),
        (scipy.sparse.eye_array(2).tocsr(), TypeError, r"ag\.sparse"),
        (np.ones(3), ValueError, r"array\[None\]"),
        (np.ones((2, 2), bool), TypeError, "type bool"),
        (5, TypeError, "of type int"),
        ("[1, 2]", TypeError, "of type str"),
    ],
)
def test_refusals_name_the_cause(data, error, message):
    with pytest.raises(error, match=message) as caught:
        ag.tensor(data)
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_an_odd_row_far_down_a_long_column_is_noticed():
    rows = list(np.arange(6000, dtype=np.float32).reshape(2000, 3))
    rows[600] = None
    assert ag.tensor(rows).stacked(-1)[599:602, 0].tolist() == [1797, -1, 1803]
    rows[1500] = np.array([0.1, 0.2, 0.3])
    assert ag.tensor(rows)[1500].tolist() == [0.1, 0.2, 0.3]
    rows[1500:1502] = np.ones(2, np.float32), np.ones(4, np.float32)
    with pytest.raises(ValueError, match="row 1500 has 2, row 1501 has 4"):
        ag.tensor(rows)


def test_a_lossy_cast_counts_null_rows_too():
    with pytest.raises(ValueError, match="row 2 holds 300"):
        ag.tensor([[1.0], None, [300]], dtype="uint8")


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["plain", "fortran", "strided", "reversed", "rows", "rows and lists"])
def test_device_input_stays_on_the_device(form):
    cupy = pytest.importorskip("cupy")
    data = {
        "plain": lambda: cupy.asarray(X),
        "fortran": lambda: cupy.asarray(X.T.copy()).T,
        "strided": lambda: cupy.asarray(np.repeat(X, 2, axis=1))[:, ::2],
        "reversed": lambda: cupy.asarray(X[::-1].copy())[::-1],
        "rows": lambda: list(cupy.asarray(X)),
        "rows and lists": lambda: [X[0].tolist(), *cupy.asarray(X[1:])],
    }[form]()
    for dtype in ("float32", "float16"):
        column = ag.tensor(data, dtype=dtype)
        assert column.device == "cuda:0" and column._vectors.keeps_copies
        np.testing.assert_array_equal(column.stacked(), X.astype(dtype), strict=True)


@pytest.mark.gpu
def test_a_cudf_frame_stays_on_the_device():
    cudf = pytest.importorskip("cudf")
    column = ag.tensor(cudf.DataFrame({"a": [1.0, None, 3.0], "b": [2.0, None, 4.0]}))
    assert column.device == "cuda:0"
    assert column.stacked(0).tolist() == [[1, 2], [0, 0], [3, 4]]
    with pytest.raises(ValueError, match="row 1 has a null"):
        ag.tensor(cudf.DataFrame({"a": [1.0, None], "b": [2.0, 3.0]}))


ODD = 2**53 + 1


@pytest.mark.parametrize(
    "data",
    [
        [[ODD, 1.0], [-ODD, 2]],
        [f"[{ODD}, 1.0]", f"[-{ODD}.0, +2]"],
        pd.DataFrame({"a": [ODD, -ODD], "b": [1.0, 2.0]}),
        pa.table({"a": [ODD, -ODD], "b": np.array([1, 2], np.uint64)}),
    ],
    ids=["lists", "text", "frame", "table"],
)
def test_large_integers_beside_floats_are_not_rounded(data):
    assert ag.tensor(data, dtype="int64").stacked().tolist() == [[ODD, 1], [-ODD, 2]]


@pytest.mark.gpu
def test_large_integers_beside_floats_in_cudf():
    cudf = pytest.importorskip("cudf")
    frame = cudf.DataFrame({"a": [ODD, None, -ODD], "b": [1.0, None, 2.0]})
    column = pd.Series(ag.tensor(frame, dtype="int64"))
    assert column.isna().tolist() == [False, True, False]
    assert column.dropna().gpuvec.to_numpy().tolist() == [[ODD, 1], [-ODD, 2]]
    with pytest.raises(ValueError, match="row 1"):
        ag.tensor(cudf.DataFrame({"a": [1, ODD], "b": [1.0, 0.5]}), dtype="int64")


@pytest.mark.parametrize(
    "data",
    [
        [[1, 1], [ODD, 0.5]],
        [[1, 1], [2**63, 1.0]],
        ["[1, 1]", f"[{ODD}.5, 1]"],
        ["[1, 1]", f"[{2**63}, 1]"],
        pd.DataFrame({"a": [1, ODD], "b": [1.0, 0.5]}),
    ],
)
def test_large_values_that_are_no_int64_are_refused(data):
    with pytest.raises(ag.ArrowGpuError, match="row 1 holds"):
        ag.tensor(data, dtype="int64")


@pytest.mark.parametrize("fill_value", [0, 1, np.nan])
def test_a_frame_of_pandas_sparse_columns(fill_value):
    frame = pd.DataFrame(X).astype(pd.SparseDtype(np.float32, fill_value))
    np.testing.assert_array_equal(ag.tensor(frame).stacked(), X, strict=True)
    np.testing.assert_array_equal(ag.tensor(ag.sparse(frame)).stacked(), X, strict=True)


@pytest.mark.parametrize("fields", [{"values": ["a", 1]}, {"type": "dense"}])
def test_spark_rows_that_hold_text_are_refused(fields):
    with pytest.raises(ag.ArrowGpuError, match="must hold numbers"):
        ag.tensor([{"type": 1, "size": None, "indices": None, "values": [1.0], **fields}])
