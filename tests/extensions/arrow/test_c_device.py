import gc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag

pytestmark = pytest.mark.gpu

X = np.arange(36, dtype=np.float32).reshape(6, 6)
ROWS = {
    "flat": X.tolist(),
    "nested": X.reshape(6, 2, 3).tolist(),
    "nulls": [None, *X[1:3].tolist(), None, *X[4:].tolist()],
}


@pytest.fixture
def plc():
    return pytest.importorskip("pylibcudf")


def on_gpu(rows, dtype="float32"):
    return ag.tensor(rows, dtype=dtype).to_device("cuda:0")


def listed(column):
    return [None if row is pd.NA else row.tolist() for row in column]


def through_capsules(column):
    only_that_protocol = type("Producer", (), {"__arrow_c_device_array__": column.__arrow_c_device_array__})()
    return ag.tensor(only_that_protocol, shape=column.dtype.cell_shape, copy=False)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_out_and_in(rows, dtype):
    column = on_gpu(ROWS[rows], dtype)
    for view in (column, column[2:], column[::-2], column[:1], column[:0]):
        received = through_capsules(view)
        assert received.device == "cuda:0" and received.equals(view)


def test_the_values_are_shared_and_neither_side_sees_the_others_writes():
    column = on_gpu(X)
    received, written = through_capsules(column), through_capsules(column)
    assert received._vectors.values.data.ptr == column._vectors.values.data.ptr
    written[0] = X[5]
    column[1] = X[5]
    np.testing.assert_array_equal(received.stacked(), X)


@pytest.mark.parametrize("rows", ROWS)
def test_pylibcudf_takes_a_column_that_then_goes_away(plc, rows):
    theirs = plc.Column.from_arrow(on_gpu(ROWS[rows])[1:])
    gc.collect()
    overwriting = [on_gpu(X * 0) for _ in range(8)]
    assert theirs.to_arrow().to_pylist() == ROWS[rows][1:]
    assert not overwriting[0].stacked().any()


@pytest.mark.parametrize("rows", ROWS)
def test_pylibcudf_columns_are_read_sliced_or_whole(plc, rows):
    theirs = plc.Column.from_arrow(pa.array(ROWS[rows]))
    assert listed(ag.tensor(theirs)) == ROWS[rows]
    column = ag.tensor(plc.copying.slice(theirs, [2, 5])[0])
    assert column.device == "cuda:0" and listed(column) == ROWS[rows][2:5]


def test_pylibcudf_shares_the_values_in_both_directions(plc):
    column = on_gpu(X)
    back = ag.tensor(plc.Column.from_arrow(column), copy=False)
    assert back._vectors.values.data.ptr == column._vectors.values.data.ptr


@pytest.mark.parametrize(("last", "message"), [([5.0], "row 2 has 1"), ([5.0, None], "row 2 has a null")])
def test_faulty_device_rows_are_named(plc, last, message):
    with pytest.raises(ValueError, match=message):
        ag.tensor(plc.Column.from_arrow(pa.array([[1.0, 2.0], [3.0, 4.0], last])))


def test_a_cudf_series():
    cudf = pytest.importorskip("cudf")
    column = ag.tensor(cudf.Series(ROWS["nulls"])[2:])
    assert column.device == "cuda:0" and listed(column) == ROWS["nulls"][2:]
