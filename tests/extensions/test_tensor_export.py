import gc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.backends.cuda.runtime import availability

X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def on_gpu(rows=X):
    return ag.tensor(rows).to_device("cuda:0")


def test_a_host_column_is_viewed_read_only():
    column = ag.tensor(X)
    view = column[1:].stacked()
    assert np.shares_memory(view, column._vectors.values) and not view.flags.writeable
    column[1] = [7, 7, 7]
    assert column[1].tolist() == [7, 7, 7]


def test_null_rows_need_a_value(device):
    column = ag.tensor([[1, 2], None, None], dtype="uint8").to_device(device)
    with pytest.raises(ValueError, match=r"null rows \(2, the first being row 1\).*na_value="):
        column.stacked()
    assert column.stacked(na_value=9).tolist() == [[1, 2], [9, 9], [9, 9]]
    assert column.stacked(na_value=[5, 6]).tolist() == [[1, 2], [5, 6], [5, 6]]
    assert column[:1].stacked().tolist() == [[1, 2]]
    assert column.isna().tolist() == [False, True, True]
    for unfit in (np.nan, -1, None, [1, 2, 3]):
        with pytest.raises(ValueError, match="na_value"):
            column.stacked(na_value=unfit)


def nearest_row(series):
    return int(series.gpuvec.kneighbors(np.full((1, 3), 100.0), k=1)[1][0, 0])


def test_a_search_sees_each_write(backend):
    series = pd.Series(ag.tensor(X))
    assert nearest_row(series) == 3
    series.iat[1] = [99, 99, 99]
    assert nearest_row(series) == 1
    pa.array(series)
    series.iat[1] = None
    assert nearest_row(series) == 3


def test_a_search_sees_writes_to_a_shared_array(backend):
    shared = X.copy()
    series = pd.Series(ag.tensor(shared, copy=False), copy=False)
    assert nearest_row(series) == 3
    shared[0] = 99
    assert nearest_row(series) == 0


@pytest.mark.gpu
def test_a_search_sees_writes_through_a_loan(cupy):
    series = pd.Series(on_gpu())
    assert nearest_row(series) == 3
    lent = series.array.to_cupy(copy=False)
    for row in (0, 1):
        lent[row].fill(98 + row)
        assert nearest_row(series) == row
    lent[2].fill(100)
    del lent
    assert nearest_row(series) == 2


def test_a_host_column_has_no_cuda_array_interface():
    assert not hasattr(ag.tensor(X), "__cuda_array_interface__")


@pytest.mark.skipif(availability.why_unusable() is None, reason="this machine has a GPU")
def test_to_cupy_says_why_there_is_no_gpu():
    with pytest.raises(ag.ArrowGpuError, match="a GPU is needed"):
        ag.tensor(X).to_cupy()


@pytest.mark.gpu
def test_to_cupy_copies_by_default(cupy, device):
    column = ag.tensor(X).to_device(device)
    array = column.to_cupy()
    np.testing.assert_array_equal(array.get(), X)
    array.fill(0)
    np.testing.assert_array_equal(column.stacked(), X)
    assert column._vectors.keeps_copies
    column[0] = None
    np.testing.assert_array_equal(column.to_cupy(copy=False, na_value=np.nan).get()[0], [np.nan] * 3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "window", [slice(None), slice(1, 3), slice(1, None, 2), slice(None, None, -1), slice(0)]
)
def test_a_loan_is_the_columns_own_memory(cupy, window):
    column = on_gpu()[window]
    lent = column.to_cupy(copy=False)
    assert lent.data.ptr == column._vectors.values.data.ptr
    np.testing.assert_array_equal(lent.get(), X[window])


@pytest.mark.gpu
def test_a_loan_lasts_as_long_as_any_slice_of_it(cupy):
    column = on_gpu()
    row = column.to_cupy(copy=False)[2]
    gc.collect()
    assert not column._vectors.keeps_copies
    row.fill(7)
    assert column[2].tolist() == [7, 7, 7]
    del row
    gc.collect()
    assert column._vectors.keeps_copies


@pytest.mark.gpu
def test_a_loan_outlives_its_column(cupy):
    lent = on_gpu().to_cupy(copy=False)
    gc.collect()
    others = [cupy.zeros(X.shape, X.dtype) for _ in range(8)]
    assert lent.data.ptr not in [other.data.ptr for other in others]
    np.testing.assert_array_equal(lent.get(), X)


@pytest.mark.gpu
def test_the_cuda_array_interface_in_both_directions(cupy):
    column = on_gpu()
    lent = cupy.asarray(column)
    assert lent.data.ptr == column._vectors.values.data.ptr and not column._vectors.keeps_copies
    np.testing.assert_array_equal(lent.get(), X)

    source = cupy.asarray(X)
    only_that_interface = type(
        "Producer", (), {"__cuda_array_interface__": source.__cuda_array_interface__}
    )()
    received = ag.tensor(only_that_interface, copy=False)
    assert received._vectors.values.data.ptr == source.data.ptr and not received._vectors.keeps_copies


@pytest.mark.gpu
def test_a_device_column_goes_to_pyarrow_through_the_host():
    np.testing.assert_array_equal(pa.array(on_gpu()[1:]).to_numpy_ndarray(), X[1:])


@pytest.mark.gpu
def test_cuvs_searches_a_column(cupy):
    brute_force = pytest.importorskip("cuvs.neighbors.brute_force")
    rows = np.random.default_rng(0).standard_normal((500, 16), dtype=np.float32)
    column = on_gpu(rows)
    queries = column[10:15]
    _, neighbours = brute_force.search(brute_force.build(column), queries, 1)
    assert cupy.asarray(neighbours).get().ravel().tolist() == [10, 11, 12, 13, 14]
