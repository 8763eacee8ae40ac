"""Gather and scatter between dense and sparse columns."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.selection import backend_for
from arrowgpu.vectors.sparse_csr import Csr
from tests.columns import array_of, assert_column, dense, exact, mostly_zero, on_host, random_values, sparse

TYPES = ["float16", "bfloat16", "float32", "float64", "int8", "complex64", "complex128"]


@pytest.mark.parametrize("dtype", TYPES)
def test_gather_and_scatter(device, dtype):
    values, entries = random_values((200, 5, 8), dtype), mostly_zero((100, 40), dtype, 1)
    column, flat = dense(values, device, [6])[::2].reset_index(drop=True), values[::2].reshape(100, 40)
    pattern, stored = sparse(entries, device, [5]), entries != 0
    found = column.gpuvec.gather_elements(pattern)
    assert (found.dtype.dim, found.gpuvec.device) == (40, device)
    assert_column(found, np.where(stored, exact(flat), 0), dtype, [3, 5], roundings=0)
    written = np.where(stored, entries, flat).reshape(100, 5, 8)
    assert_column(column.gpuvec.scatter_elements(pattern), written, dtype, [3, 5], roundings=0)
    added = (flat + entries).reshape(100, 5, 8)
    assert_column(column.gpuvec.scatter_elements(pattern, "add"), added, dtype, [3, 5], roundings=0)


@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize(
    "counts",
    [
        [511],
        [512],
        [513],
        [2047],
        [2048, 1],
        [4095],
        [4096, 1],
        [0, 31, 0, 0, 33, 1, 90] * 40,
        [1] * 70 + [0] * 30 + [3] * 700,
        [3000, 0, 1],
        [255] + [0] * 99,
        [257] + [0] * 99,
        [0] * 5000 + [2] + [0] * 5000 + [1500],
        [1, 0, 2] * 3000,
    ],
    ids=lambda counts: f"{sum(counts)} in {len(counts)}",
)
def test_back_ends_take_unsorted_indices_and_rows_of_any_length(device, index_type, counts):
    rng, width = np.random.default_rng(0), max(counts) + 1
    matrix = rng.integers(-100, 100, (len(counts), width), "int8")
    offsets = np.append(0, np.cumsum(counts)).astype(index_type)
    indices = np.concatenate([rng.permutation(width)[:count] for count in counts if count]).astype(index_type)
    places = np.repeat(np.arange(len(counts)), counts), indices
    target, *arrays = (
        move_array(a.copy(), device) for a in (matrix, offsets, indices, np.zeros(len(indices), "i1"))
    )
    backend, entries = backend_for(device), Csr(*arrays)
    backend.gather_elements(target, entries)
    np.testing.assert_array_equal(on_host(entries.values), matrix[places])
    backend.scatter_elements(target, entries, True)
    matrix[places] *= 2
    np.testing.assert_array_equal(on_host(target), matrix)


@pytest.mark.gpu
@pytest.mark.parametrize("most", [4, 30, 150, 250, 500])
def test_a_large_scatter_at_each_spacing(most):
    import cupy

    rng, count, width = cupy.random.default_rng(0), 70_000, 512
    stored = rng.random((count, width), "f4") < rng.random((count, 1), "f4") * (most / width)
    values, expected = cupy.zeros((count, width), "f4"), (rng.random((count, width), "f4") + 1) * stored
    column, pattern = (pd.Series(ag.tensor(values)), pd.Series(ag.sparse(expected)))
    written = column.gpuvec.scatter_elements(pattern)
    assert cupy.array_equal(written.gpuvec.to_cupy(), expected)
    found = written.gpuvec.gather_elements(pattern).gpuvec.to_dense()
    assert cupy.array_equal(found.gpuvec.to_cupy(), expected)


def test_one_unsorted_row_serves_for_all(device):
    column = dense(np.arange(8, dtype="f4").reshape(2, 4), device)
    pattern = ag.sparse([{"indices": [3, 0], "values": [30, 10]}], dim=4)
    assert array_of(column.gpuvec.gather_elements(pattern)).tolist() == [[0, 0, 0, 3], [4, 0, 0, 7]]
    assert array_of(column.gpuvec.scatter_elements(pattern)).tolist() == [[10, 1, 2, 30], [10, 5, 6, 30]]


def test_an_index_out_of_range_is_named(device):
    verbs = dense(np.ones((2, 4), "f4"), device).gpuvec
    for verb in (verbs.gather_elements, verbs.scatter_elements):
        with pytest.raises(IndexError, match=r"sparse row 1 has index 7.*0 to 3"):
            verb(ag.sparse([{0: 1}, {1: 1, 7: 1}], dim=9))
        with pytest.raises(ValueError, match=r"width 4.*found 9"):
            verb(ag.sparse([{0: 1}, {1: 1}], dim=9))
        with pytest.raises(TypeError, match="expected a sparse column"):
            verb(pd.Series(ag.tensor(np.ones((2, 4)))))


def test_borrowed_indices_are_checked_afresh():
    matrix = scipy.sparse.csr_array(np.eye(2, 4, dtype="f4"))
    pattern = ag.sparse(matrix, copy=False)
    matrix.indices[1] = 4
    with pytest.raises(IndexError, match="sparse row 1 has index 4"):
        dense(np.ones((2, 4), "f4"), "cpu").gpuvec.scatter_elements(pattern)


@pytest.mark.gpu
@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize("dtype", TYPES)
def test_agreement_with_cusparse(dtype, index_type):
    from benchmarks.cusparse_vectors import SparseVector

    values, entries = random_values((50, 40), dtype), mostly_zero((50, 40), dtype, 1)
    places = np.flatnonzero(entries != 0)
    shuffle = np.random.default_rng(0).permutation(len(places))
    flat, indices, theirs = (
        move_array(array, "cuda:0")
        for array in (values.ravel(), places[shuffle].astype(index_type), entries.ravel()[places][shuffle])
    )
    verbs, pattern = dense(values, "cuda:0").gpuvec, sparse(entries, "cuda:0")
    with SparseVector(flat, indices, theirs) as vector:
        vector.scatter()
        assert array_of(verbs.scatter_elements(pattern)).tobytes() == on_host(flat).tobytes()
    with SparseVector(move_array(values.ravel(), "cuda:0"), indices, theirs) as vector:
        vector.gather()
        assert (
            array_of(verbs.gather_elements(pattern)).ravel()[places][shuffle].tobytes()
            == on_host(theirs).tobytes()
        )
