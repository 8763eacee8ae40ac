"""Sparse columns in everyday pandas work."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag

ROWS = [{0: 4.0, 2: 3.0}, None, {}, {1: 0.1}]


@pytest.fixture
def frame(device):
    return pd.DataFrame({"key": [3, 1, 2, 0], "terms": ag.sparse(ROWS, dim=3).to_device(device)})


@pytest.mark.parametrize(
    ("work", "rows"),
    [
        (lambda frame: frame.take([3, 0]), [3, 0]),
        (lambda frame: frame[frame.key > 1], [0, 2]),
        (lambda frame: frame.sort_values("key"), [3, 1, 2, 0]),
        (lambda frame: pd.DataFrame({"key": [0, 9]}).merge(frame, how="left"), [3, 1]),
        (lambda frame: pd.concat([frame[2:], frame[:1]]), [2, 3, 0]),
        (lambda frame: frame.assign(other=1), [0, 1, 2, 3]),
        (lambda frame: pickle.loads(pickle.dumps(frame[::-1])), [3, 2, 1, 0]),
    ],
    ids=["take", "filter", "sort", "merge", "concat", "assign", "pickle"],
)
def test_a_column_stays_where_it_is(frame, device, work, rows):
    column = work(frame).terms.array
    assert column.device == device
    assert column.equals(ag.sparse([ROWS[row] for row in rows], dim=3))


def test_a_row(frame):
    row = frame.terms.iloc[0]
    assert np.asarray(row).tolist() == [4, 0, 3]
    assert (row.indices.tolist(), row.values.tolist(), row.dim) == ([0, 2], [4, 3], 3)
    assert frame.terms.iloc[1] is pd.NA
    assert "{0: 4, 2: 3}" in repr(frame)


def test_setting_a_row(frame, device):
    frame.at[1, "terms"] = frame.terms.iloc[0]
    frame.iat[2, 1] = {1: 7.0}
    frame.at[0, "terms"] = None
    frame.at[3, "terms"] = np.array([0, 0, 5])
    assert frame.terms.array.device == device
    assert frame.terms.array.equals(ag.sparse([None, ROWS[0], {1: 7.0}, {2: 5.0}], dim=3))


def test_a_failed_write_changes_nothing(frame):
    with pytest.raises(ValueError, match="index 3"):
        frame.terms.array[[0, 1]] = [{0: 1.0}, {3: 1.0}]
    assert frame.terms.array.equals(ag.sparse(ROWS, dim=3))


def test_a_stored_zero_does_not_make_rows_differ():
    column = pd.Series(ag.sparse([{0: 0.0, 1: 2.0}, {1: 2.0}, {0: 2.0}], dim=2))
    assert column.duplicated().tolist() == [False, True, False]
    assert (column == column.iloc[1]).tolist() == [True, True, False]
    assert len(set(column)) == 2


def test_rows_sort_as_dense_ones_do():
    matrix = np.random.default_rng(0).integers(-1, 2, (60, 4))
    order = pd.Series(ag.sparse(matrix)).sort_values(kind="stable").index
    assert order.tolist() == np.lexsort(matrix.T[::-1]).tolist()


def test_astype_to_and_from_other_vector_types():
    column = pd.Series(ROWS).astype("sparse_vector[float64, 3]")
    tensors = column.astype("tensor[float64, 3]")
    assert np.asarray(tensors.iloc[3]).tolist() == [0, 0.1, 0]
    assert tensors.astype(column.dtype).equals(column)
    assert pd.concat([column, column.astype("sparse_vector[float16, 3]")]).dtype == column.dtype


def test_text_exports_read_back_exactly(frame):
    expected = frame.terms.array
    assert ag.sparse(pd.read_csv(io.StringIO(frame.to_csv())).terms).equals(expected)
    records = io.StringIO(frame.to_json(orient="records", double_precision=15))
    assert ag.sparse(pd.read_json(records).terms).equals(expected)


@pytest.mark.parametrize("make", [ag.sparse, ag.tensor])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_nan_equals_nothing_except_as_a_key(make, dtype):
    column = make([[np.nan, 0], [np.nan, 0], [1, 0], None], dtype=dtype)
    assert (column == column).tolist() == [False, False, True, False]
    assert column.duplicated().tolist() == [False, True, False, False]


@pytest.mark.parametrize("make", [ag.sparse, ag.tensor])
def test_isin_takes_an_iterator(make):
    assert make([[1, 0], [0, 2]]).isin(iter([[0, 2]])).tolist() == [False, True]
