"""Sparse rows against the dense matrix that they stand for, on each device."""

import gc
import pickle

import numpy as np
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.backends.placement import move, move_array
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import device_of, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr
from arrowgpu.vectors.value_types import VALUE_TYPES

every_value_type = pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)


def sample(dtype="float32", rows=9, dim=7):
    rng = np.random.default_rng(0)
    matrix = rng.integers(1, 50, (rows, dim)) * (rng.random((rows, dim)) < 0.4)
    matrix[[0, 4, rows - 1]] = 0
    return matrix.astype(dtype)


def column(matrix, device, valid=None):
    return Sparse.from_dense(move(Dense(matrix, valid), device))


def dense(rows):
    return move(rows.to_dense(), "cpu").values


def csr_on(device, offsets, indices, values, dtype="float32", indexed_by="int32"):
    arrays = np.array(offsets, indexed_by), np.array(indices, indexed_by), np.array(values).astype(dtype)
    return Csr(*(move_array(array, device) for array in arrays))


@every_value_type
def test_dense_rows_go_there_and_back(device, dtype):
    matrix = sample(dtype)
    rows = column(matrix, device)
    expected = scipy.sparse.csr_array(matrix != 0)
    assert (rows.device, rows.dtype, rows.dim, len(rows)) == (device, dtype, 7, 9)
    assert rows.csr.offsets.dtype == rows.csr.indices.dtype == np.int32
    assert to_host(rows.csr.offsets).tolist() == expected.indptr.tolist()
    assert to_host(rows.csr.indices).tolist() == expected.indices.tolist()
    assert rows.to_dense().device == device
    assert dense(rows).tobytes() == matrix.tobytes()
    assert dense(move(rows, "cpu")).tobytes() == matrix.tobytes()


def test_nan_is_stored_and_null_rows_store_nothing(device):
    rows = column(np.array([[0, np.nan], [5, 6], [-0.0, np.inf]]), device, np.array([True, False, True]))
    assert to_host(rows.csr.offsets).tolist() == [0, 1, 1, 2]
    assert rows.to_dense().valid.tolist() == [True, False, True]
    np.testing.assert_array_equal(to_host(rows.values), [np.nan, np.inf])


def test_the_smallest_float_is_not_zero(device):
    matrix = np.array([[1e-45, -0.0]], np.float32)
    assert to_host(column(matrix, device).values).tolist() == [matrix[0, 0]]


@pytest.mark.parametrize("rows", [0, 3])
def test_a_column_with_no_entries(device, rows):
    empty = column(np.zeros((rows, 4), np.float32), device)
    assert dense(Sparse.concat([empty, empty])).shape == (2 * rows, 4)
    assert empty.take(np.array([-1, -1])).valid.tolist() == [False, False]
    assert len(empty.take(np.array([], np.int64))) == 0
    assert empty.to_scipy().shape == (rows, 4)
    assert empty.astype(np.dtype("int8")).dtype == np.int8
    assert len(move(empty, "cpu")) == rows


@pytest.mark.parametrize(
    "part", [np.s_[2:6], np.s_[::2], np.s_[::-1], np.s_[5:2], np.s_[8:], np.s_[7:1:-3]], ids=str
)
def test_slices(device, part):
    matrix = sample()
    view = column(matrix, device)[part]
    np.testing.assert_array_equal(dense(view), matrix[part])
    np.testing.assert_array_equal(dense(view[::-1]), matrix[part][::-1])
    np.testing.assert_array_equal(dense(view.take(np.arange(len(view))[::-1])), matrix[part][::-1])
    np.testing.assert_array_equal(dense(pickle.loads(pickle.dumps(view))), matrix[part])


@every_value_type
def test_take_and_concat(device, dtype):
    matrix = sample(dtype)
    rows = column(matrix, device)
    taken = rows.take(np.array([8, 1, -1, 1, 3, 0]))
    joined = Sparse.concat([taken, rows[2:4]])
    assert joined.device == device
    assert joined.valid.tolist() == [True, True, False] + [True] * 5
    assert dense(joined).tobytes() == matrix[[8, 1, 0, 1, 3, 0, 2, 3]].tobytes()


def test_a_write_through_a_view_reaches_the_column_and_the_last_writer_wins(device):
    matrix = sample()
    rows = column(matrix, device)
    exported = rows.to_scipy()
    new = column(np.eye(7, dtype=np.float32)[:3], device, np.array([True, True, False]))
    rows[::-2].write(np.array([1, 1, 3]), new)
    assert to_host(exported.data).tolist() == matrix[matrix != 0].tolist()
    matrix[6], matrix[2] = np.eye(7)[1], 0
    np.testing.assert_array_equal(dense(rows), matrix)
    assert np.flatnonzero(~rows.valid).tolist() == [2]
    rows.write(np.array([2, 0]), new[:1])
    assert rows.valid is None
    np.testing.assert_array_equal(dense(rows)[[0, 2]], np.eye(7)[[0, 0]])


def test_a_write_drops_derived_copies(device):
    rows = column(sample(), device)
    assert rows.derived("count", device, lambda: [len(rows.values)]) is rows.already_derived("count")
    rows[:2].write(np.array([0]), rows[1:2])
    assert rows.already_derived("count") is None


@every_value_type
@pytest.mark.parametrize("indexed_by", ["int32", "int64"])
def test_indices_are_sorted_and_repeats_summed(device, dtype, indexed_by):
    given = csr_on(
        device, [0, 3, 3, 4, 11], [2, 0, 2, 2, 1, 1, 0, 1, 1, 1, 1], [1, 4, 2, 9] + [1] * 7, dtype, indexed_by
    )
    before = [to_host(array).tobytes() for array in given]
    offsets, indices, values = map(to_host, sparse_csr.canonical(given, 3))
    assert (offsets.tolist(), indices.tolist()) == ([0, 2, 2, 3, 5], [0, 2, 2, 0, 1])
    assert values.tobytes() == np.array([4, 3, 9, 1, 6]).astype(dtype).tobytes()
    assert [to_host(array).tobytes() for array in given] == before


def test_many_repeats_match_a_float64_sum(device):
    rng = np.random.default_rng(1)
    offsets = np.sort(np.r_[0, rng.integers(0, 20_000, 30), 20_000])
    indices, values = rng.integers(0, 11, 20_000), rng.normal(size=20_000).astype(np.float32)
    expected = np.zeros((31, 11))
    np.add.at(expected, (np.repeat(np.arange(31), np.diff(offsets)), indices), values)
    rows = Sparse(sparse_csr.canonical(csr_on(device, offsets, indices, values), 11), 11)
    np.testing.assert_array_equal(dense(rows), expected.astype(np.float32))


def test_rows_too_wide_for_one_sort_key(device):
    given = csr_on(device, [0, 2, 4, 4], [2**62, 5, 7, 7], [1, 2, 3, 4], indexed_by="int64")
    offsets, indices, values = map(to_host, sparse_csr.canonical(given, 2**62 + 1))
    assert (offsets.tolist(), indices.tolist(), values.tolist()) == ([0, 2, 3, 3], [5, 2**62, 7], [2, 1, 7])


@pytest.mark.parametrize(("dtype", "value"), [("int8", 100), ("int64", 2**62), ("float16", 60_000)])
def test_a_sum_that_overflows_is_refused(device, dtype, value):
    with pytest.raises(ValueError, match=rf"row 1 .*{dtype}"):
        sparse_csr.canonical(csr_on(device, [0, 1, 3], [0, 1, 1], [1, value, value], dtype), 2)


def test_astype_names_the_row_that_does_not_fit(device):
    rows = column(np.array([[1, 2, 3], [0, 0, 0], [0, 0.5, 0]]), device)
    assert dense(rows[:2].astype(np.dtype("uint8"))).tolist() == [[1, 2, 3], [0, 0, 0]]
    with pytest.raises(ValueError, match=r"row 2 holds 0\.5"):
        rows.astype(np.dtype("uint8"))


@every_value_type
def test_to_scipy_holds_the_values_exactly(device, dtype):
    matrix = sample(dtype)
    exported = column(matrix, device)[1:8].to_scipy()
    assert (exported.format, exported.shape, device_of(exported.data)) == ("csr", (7, 7), device)
    on_host = exported if device == "cpu" else exported.get()
    np.testing.assert_array_equal(on_host.toarray(), matrix[1:8].astype(np.complex128))


@pytest.mark.parametrize("indexed_by", ["int32", "int64"])
def test_to_scipy_shares_memory_and_computes(device, indexed_by):
    csr = csr_on(device, [0, 1, 3, 4, 9], [0, 0, 2, 1, 0, 1, 2, 3, 4], range(1, 10), indexed_by=indexed_by)
    rows = Sparse(csr, 5)
    whole, part = rows.to_scipy(), rows[1:2].to_scipy()
    assert [address_of(array) for array in (whole.indptr, whole.indices, whole.data)] == list(
        map(address_of, csr)
    )
    assert address_of(part.data) == address_of(csr.values) + 4
    assert to_host(whole @ move_array(np.ones(5, np.float32), device)).tolist() == [1, 5, 4, 35]


def test_a_host_matrix_is_read_only():
    rows = column(sample(), "cpu")
    with pytest.raises(ValueError, match="read-only"):
        rows.to_scipy().data[0] = 1
    assert rows.keeps_copies


@pytest.mark.gpu
def test_nothing_is_cached_while_a_device_matrix_lives():
    rows = column(sample(), "cuda:0")
    tail = rows.to_scipy().data[1:]
    gc.collect()
    assert not rows.keeps_copies
    del tail
    gc.collect()
    assert rows.keeps_copies


def test_dense_rows_that_cannot_fit_are_refused(device):
    rows = move(Sparse.nulls(1000, 2**45, np.dtype("float32")), device)
    with pytest.raises(MemoryError, match="keep them sparse") as refusal:
        rows.to_dense()
    assert isinstance(refusal.value, ag.ArrowGpuError)


def test_new_host_memory_is_aligned():
    rows = column(sample(), "cpu")
    for made in (rows, rows.copy(), rows.take(np.array([1, 2]))):
        assert [address_of(array) % 64 for array in made.csr] == [0, 0, 0]
