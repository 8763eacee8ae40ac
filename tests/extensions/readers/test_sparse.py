"""`ag.sparse` on every kind of input."""

import copy
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.vectors.row_moves import address_of

MATRIX = np.array([[4, 0, 3, 0], [0, 0, 0, 0], [0, 0.5, 0, 0]], np.float32)
DICTS = [{2: 3.0, 0: 4.0}, {}, {1: 0.5}]
PARALLEL = [{"indices": list(row), "values": list(row.values())} for row in DICTS]
SPARK = [
    {"type": 1, "size": None, "indices": None, "values": [4.0, 0.0, 3.0, 0.0]},
    *({"type": 0, "size": 4, **row} for row in PARALLEL[1:]),
]


def dense(column):
    return column.to_device("cpu")._vectors.to_dense().values


class PgvectorRow:
    """The methods of pgvector's `SparseVector`, which counts from 0 in Python."""

    def __init__(self, row):
        self.indices, self.values, self.dimensions = lambda: list(row), lambda: list(row.values()), lambda: 4


WITH_A_WIDTH = {
    **{
        name: scipy.sparse.csr_array(MATRIX).asformat(name)
        for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
    },
    "csr_matrix": scipy.sparse.csr_matrix(MATRIX),
    "one-row matrices": [scipy.sparse.csr_matrix(row[None]) for row in MATRIX],
    "array": MATRIX,
    "big-endian, Fortran order": np.asfortranarray(MATRIX.astype(">f4")),
    "cells": MATRIX.reshape(3, 2, 2),
    "lists": MATRIX.tolist(),
    "series of arrays": pd.Series(list(MATRIX)),
    "tensor column": pd.Series(ag.tensor(MATRIX)),
    "sparse column": pd.Series(ag.sparse(MATRIX)),
    "rows of a column": list(ag.sparse(MATRIX)),
    "frame": pd.DataFrame(MATRIX),
    "pandas' sparse frame": pd.DataFrame(MATRIX).astype(pd.SparseDtype("float32", 0)),
    "Arrow lists": pa.array(list(MATRIX)),
    "Spark": SPARK,
    "Spark objects": [SimpleNamespace(size=4, **row) for row in PARALLEL],
    "pgvector objects": [PgvectorRow(row) for row in DICTS],
    "pgvector text": ["{1:4,3:3}/4", "{}/4", "{2:0.5}/4"],
    "cuDF's rows": [
        {"dim": 4, "entries": [{"index": i, "value": v} for i, v in row.items()]} for row in DICTS
    ],
    "text among dicts": [DICTS[0], {}, "{2:0.5}/4"],
}
WITHOUT = {
    "dicts": DICTS,
    "generator": iter,
    "text keys": [{str(index): value for index, value in row.items()} for row in DICTS],
    "series": pd.Series(DICTS, index=[5, 5, 1]),
    "indices and values": PARALLEL,
    "Qdrant objects": [SimpleNamespace(**row) for row in PARALLEL],
    "pairs": [list(row.items()) for row in DICTS],
    "text": pd.Series(list(map(str, DICTS))),
    "Arrow map": pa.array(DICTS, pa.map_(pa.int32(), pa.float32())),
    "Arrow-backed series": pd.Series(DICTS, dtype=pd.ArrowDtype(pa.map_(pa.int64(), pa.float32()))),
}


@pytest.mark.parametrize("kind", WITH_A_WIDTH)
def test_data_that_states_its_width(kind):
    column = ag.sparse(WITH_A_WIDTH[kind])
    assert str(column.dtype) == "sparse_vector[float32, 4]"
    np.testing.assert_array_equal(dense(column), MATRIX)
    assert column._vectors.csr.indices.tolist() == [0, 2, 1]
    with pytest.raises(ValueError, match=r"dim=5 .* width 4"):
        ag.sparse(WITH_A_WIDTH[kind], dim=5)


@pytest.mark.parametrize("kind", WITHOUT)
def test_data_that_needs_a_width(kind):
    def data():
        return iter(DICTS) if kind == "generator" else WITHOUT[kind]

    column = ag.sparse(data(), dim=4)
    assert str(column.dtype) == "sparse_vector[float32, 4]"
    np.testing.assert_array_equal(dense(column), MATRIX)
    with pytest.raises(ValueError, match="dim=N, with N at least 3"):
        ag.sparse(data())


@pytest.mark.parametrize(
    "row", [DICTS[0], PARALLEL[0], "{1:4,3:3}/4", scipy.sparse.coo_array(MATRIX[0])], ids=str
)
def test_one_row_gives_a_column_of_one(row):
    np.testing.assert_array_equal(dense(ag.sparse(row, dim=4)), MATRIX[:1])


@pytest.mark.parametrize("null", [None, np.nan, pd.NA])
def test_a_null_row_is_not_an_empty_one(null):
    assert ag.sparse([null, {}, {1: 2.0}], dim=3).isna().tolist() == [True, False, False]
    assert ag.sparse([null, null], dim=3).isna().tolist() == [True, True]


def test_no_rows():
    assert ag.sparse([], dim=3).dtype == "sparse_vector[float32, 3]"
    assert len(ag.sparse(scipy.sparse.csr_array((0, 3)))) == 0


@pytest.mark.parametrize("copies", [True, False])
def test_repeats_are_summed_and_the_input_is_untouched(copies):
    matrix = scipy.sparse.csr_array(
        (np.array([1.0, 4, 2]), np.array([2, 0, 2]), np.array([0, 3])), shape=(1, 3)
    )
    rows = [{"indices": np.array([2, 0, 2]), "values": [1, 4, 2]}]
    before = copy.deepcopy(rows)
    assert dense(ag.sparse(matrix, copy=copies)).tolist() == [[4, 0, 3]]
    assert dense(ag.sparse(rows, dim=3, copy=copies)).tolist() == [[4, 0, 3]]
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([2, 0, 2], [1, 4, 2])
    np.testing.assert_equal(rows, before)


def test_small_integers_do_not_wrap_when_coordinates_repeat():
    matrix = scipy.sparse.coo_array((np.array([100, 100], np.int8), ([1, 1], [0, 0])), shape=(2, 2))
    assert dense(ag.sparse(matrix, dtype="int16")).tolist() == [[0, 0], [200, 0]]
    with pytest.raises(ValueError, match="row 1 sum to 200"):
        ag.sparse(matrix)


@pytest.mark.parametrize("indexed_by", [np.int32, np.int64])
def test_csr_is_shared_only_on_request(indexed_by):
    matrix = scipy.sparse.csr_array(MATRIX)
    matrix.indices, matrix.indptr = matrix.indices.astype(indexed_by), matrix.indptr.astype(indexed_by)
    shared, own = ag.sparse(matrix, copy=False), ag.sparse(matrix)
    assert list(map(address_of, shared._vectors.csr)) == list(
        map(address_of, (matrix.indptr, matrix.indices, matrix.data))
    )
    assert (shared._vectors.keeps_copies, own._vectors.keeps_copies) == (False, True)
    matrix.data[0] = 9
    assert (dense(shared)[0, 0], dense(own)[0, 0]) == (9, 4)
    shared[0] = {3: 1.0}
    assert matrix.data.tolist() == [9, 3, 0.5]


def test_a_copy_of_a_column_is_its_own():
    first = ag.sparse(MATRIX)
    second = ag.sparse(first)
    second[0] = None
    assert not first.isna().any()


def test_indices_past_32_bits():
    column = ag.sparse([{2**40: 1.5, 3: 1.0}], dim=2**41)
    assert column._vectors.csr.indices.tolist() == [3, 2**40]
    assert (column[0][2**40], column[0][4]) == (1.5, 0)
    assert repr(column[0]) in repr(pd.DataFrame({"terms": column}))
    assert pa.array(column).type.storage_type.value_type.field("index").type == pa.int64()


def test_index_base():
    assert dense(ag.sparse([{1: 4.0, 3: 3.0}], dim=3, index_base=1)).tolist() == [[4, 0, 3]]
    assert dense(ag.sparse(["{1:4,3:3}/3"], index_base=1)).tolist() == [[4, 0, 3]]


@pytest.mark.parametrize(
    ("rows", "dtype", "expected"),
    [
        ([{0: 0.1}], None, "float32"),
        ([{0: 0.1}], "float64", "float64"),
        ([Counter([0, 0])], None, "int64"),
        ([{0: 1}, {0: 0.5}], None, "float32"),
        ([{0: np.float16(1)}, {}, {0: 2.0}], None, "float16"),
        ([{"indices": [0], "values": np.array([0.1])}], None, "float64"),
        ([{0: 1j}], None, "complex64"),
        ([{0: True}], None, "uint8"),
        (np.array([[True]]), None, "uint8"),
        ([{0: 0.5}], "bfloat16", "bfloat16"),
    ],
)
def test_value_types(rows, dtype, expected):
    assert ag.sparse(rows, dim=1, dtype=dtype).dtype.value_type.name == expected


def test_python_floats_reach_float64_unrounded():
    assert dense(ag.sparse([{0: 0.1}, "{0: 0.1}"], dim=1, dtype="float64")).tolist() == [[0.1], [0.1]]


@pytest.mark.parametrize(
    ("data", "options", "kind", "message"),
    [
        ([{}, {3: 1.0}], {"dim": 3}, ValueError, r"row 1 has index 3, expected 0 to 2.*index_base=1"),
        ([{0: 1.0}, {9: 1.0}], {"dim": 3}, ValueError, r"row 1 has index 9.*dim=10"),
        ([{}, {-1: 1.0}], {"dim": 3}, ValueError, "row 1 has index -1"),
        ([{2**32: 1.0}], {"dim": 3}, ValueError, f"row 0 has index {2**32}"),
        ([{0: 1.0}], {"dim": 3, "index_base": 1}, ValueError, r"row 0 has index 0.*index_base=0"),
        ([{}, {"cat": 1.0}], {"dim": 3}, ValueError, r"row 1 .*whole-number indices"),
        ([{0.5: 1.0}], {"dim": 3}, ValueError, r"row 0 .*whole-number indices"),
        ([{}, {1: None}], {"dim": 3}, ValueError, "row 1 has a null value"),
        ([{1: "x"}], {"dim": 3}, TypeError, r"row 0 .*expected numbers"),
        (
            [{}, {"indices": [0, 1], "values": [1]}],
            {"dim": 3},
            ValueError,
            "row 1 has 2 indices and 1 values",
        ),
        ([{}, {1: 1e50}], {"dim": 3}, ValueError, r"row 1 holds 1e\+50"),
        ([[1, 0], [1, 0, 2], [0, 1]], {}, ValueError, "ragged: row 1 has width 3, expected 2"),
        ([{}, 7], {"dim": 3}, TypeError, "row 1 is not a sparse vector"),
        (MATRIX, {"index_base": 1}, ValueError, "count from 0"),
        (DICTS, {"dim": 4, "index_base": 2}, ValueError, "index_base must be 0 or 1"),
        (DICTS, {"dim": 0}, ValueError, "dim must be at least 1"),
        (DICTS, {"dim": 4.5}, TypeError, "dim must be a whole number"),
        (DICTS, {"dim": 4, "dtype": "str"}, TypeError, "cannot hold values"),
        (3, {}, TypeError, "found a int"),
    ],
)
def test_refusals(data, options, kind, message):
    with pytest.raises(kind, match=message) as refusal:
        ag.sparse(data, **options)
    assert isinstance(refusal.value, ag.ArrowGpuError)


def test_a_damaged_matrix_is_refused():
    matrix = scipy.sparse.csr_array(MATRIX)
    matrix.indptr = np.array([0, 7, 2, 3], np.int32)
    with pytest.raises(ValueError, match="indptr"):
        ag.sparse(matrix)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["to_sparse", "to_sparse_csr", "clone"])
def test_torch(layout):
    torch = pytest.importorskip("torch")
    np.testing.assert_array_equal(dense(ag.sparse(getattr(torch.tensor(MATRIX), layout)())), MATRIX)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dense"])
def test_device_input_stays_on_the_device(layout):
    import cupy
    import cupyx.scipy.sparse

    matrix = cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(MATRIX))
    column = ag.sparse(
        cupy.asarray(MATRIX) if layout == "dense" else matrix.asformat(layout), dtype="float64"
    )
    assert (column.device, column._vectors.keeps_copies) == ("cuda:0", True)
    np.testing.assert_array_equal(dense(column), MATRIX)


@pytest.mark.gpu
def test_cupyx_is_shared_on_request_and_checked_on_the_device():
    import cupy
    import cupyx.scipy.sparse

    matrix = cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(MATRIX))
    shared = ag.sparse(matrix, copy=False)
    assert shared._vectors.to_scipy().data.data.ptr == matrix.data.data.ptr
    assert shared._vectors.csr.indices.data.ptr == matrix.indices.data.ptr
    assert ag.sparse(matrix)._vectors.values.data.ptr != matrix.data.data.ptr
    assert not shared._vectors.keeps_copies
    matrix.indices = cupy.array([2, 2, 1], np.int32)
    assert dense(ag.sparse(matrix, copy=False))[0].tolist() == [0, 0, 7, 0]
    matrix.indices[2] = 4
    with pytest.raises(ValueError, match="row 2 has index 4"):
        ag.sparse(matrix)


@pytest.mark.parametrize(
    ("rows", "dtype", "expected"),
    [
        ([{0: 2**53 + 1}, None, {}, {0: 1.0}], "int64", [2**53 + 1, 1]),
        ([{0: 2**53 + 1, 1: 1.0}], "int64", [2**53 + 1, 1]),
        ([{0: 2**63 + 1}, {0: 1}], None, [2**63 + 1, 1]),
        ([{0: 2**63 + 1, 1: 1}], None, [2**63 + 1, 1]),
    ],
)
def test_large_integers_are_not_rounded(rows, dtype, expected):
    assert ag.sparse(rows, dim=2, dtype=dtype)._vectors.values.tolist() == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (np.ma.array([1, 2], mask=[False, True]), "row 2 has a null value"),
        ({"indices": [0], "values": np.ma.array([1], mask=[True])}, "row 2 has a null value"),
        ({"dim": 2, "entries": 5}, "row 2 is not a sparse vector"),
        ({"type": 0, "size": 2, "values": [1]}, "row 2 has 'values' and no 'indices'"),
        ({0: 0.5}, "row 2 holds 0.5"),
    ],
)
def test_a_damaged_row_is_named(row, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        ag.sparse([{0: 1}, {}, row], dim=2, dtype="int32")


@pytest.mark.parametrize(
    "rows",
    [
        [{"indices": None, "values": None}, {"indices": [1], "values": [0.5]}],
        [{"dim": 2, "entries": None}, {"dim": 2, "entries": [{"index": 1, "value": 0.5}]}],
    ],
)
@pytest.mark.parametrize("holder", [list, pa.array, lambda rows: pa.array(rows).to_pandas()])
def test_a_struct_of_nulls_is_a_null_row(rows, holder):
    column = ag.sparse(holder(rows), dim=2)
    assert column.isna().tolist() == [True, False]
    assert np.asarray(column[1]).tolist() == [0, 0.5]
