import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.reference import host, normal

ROWS = normal(6, 8)
CELLS = ROWS.reshape(6, 2, 2, 2)
MOSTLY_ZERO = np.where(ROWS > 0.5, ROWS, np.float32(0))


@pytest.mark.parametrize(
    "rows", [ROWS, CELLS, (ROWS * 9).astype(np.int16)], ids=["flat", "three axes", "int16"]
)
def test_to_numpy_gives_the_rows_as_stored(library, rows):
    found = ag.gpuvec(library.series(rows)).to_numpy()
    np.testing.assert_array_equal(found, rows, strict=True)


def test_a_view_of_a_host_column_is_read_only():
    column = pd.Series(ag.tensor(ROWS))
    first, second = column.gpuvec.to_numpy(), column.gpuvec.to_numpy()
    assert np.shares_memory(first, second) and not first.flags.writeable


def test_null_rows_need_na_value(library):
    accessor = ag.gpuvec(library.series(ROWS, nulls=(2, 4)))
    with pytest.raises(ValueError, match=r"null rows \(2, the first being row 2\).*na_value"):
        accessor.to_numpy()
    with pytest.raises(ValueError, match=r"null rows \(2, the first being row 2\).*na_value=0"):
        accessor.to_scipy()
    expected = np.where(np.isin(np.arange(6), (2, 4))[:, None], np.nan, ROWS)
    np.testing.assert_array_equal(accessor.to_numpy(na_value=np.nan), expected)
    np.testing.assert_array_equal(host(accessor.to_scipy(na_value=0).toarray()), np.nan_to_num(expected))


@pytest.mark.gpu
def test_to_cupy_gives_a_copy_unless_asked(library):
    column = library.series(CELLS)
    found = ag.gpuvec(column).to_cupy()
    np.testing.assert_array_equal(found.get(), CELLS, strict=True)
    found.fill(0)
    np.testing.assert_array_equal(library.matrix(column), ROWS)
    if library.device != "cpu":
        ag.gpuvec(column).to_cupy(copy=False)[1] = 7
        assert library.matrix(column)[1].tolist() == [7] * 8


def test_dlpack_exports_the_rows_where_they_live(library):
    accessor = ag.gpuvec(library.series(CELLS))
    consumer = np if library.device == "cpu" else pytest.importorskip("cupy")
    assert accessor.device == library.device
    assert tuple(accessor.__dlpack_device__()) == (1 if consumer is np else 2, 0)
    np.testing.assert_array_equal(host(consumer.from_dlpack(accessor)), CELLS, strict=True)


@pytest.mark.parametrize("nulls", [(), (0, 3)])
def test_dense_to_sparse_and_back(library, nulls):
    dense = library.series(MOSTLY_ZERO, nulls)
    expected = np.where(np.isin(np.arange(6), nulls)[:, None], np.float32(0), MOSTLY_ZERO)
    sparse = ag.gpuvec(dense).to_sparse()
    back = ag.gpuvec(sparse).to_dense()
    matrix = ag.gpuvec(sparse).to_scipy(na_value=0)
    assert (matrix.format, matrix.nnz) == ("csr", np.count_nonzero(expected))
    np.testing.assert_array_equal(host(matrix.toarray()), expected, strict=True)
    for column in (sparse, back):
        assert type(column) is type(dense)
        assert getattr(column, "name", "embedding") == "embedding"
        assert ag.gpuvec(column).device == library.device
        assert [at for at, row in enumerate(library.values(column)) if row is None] == list(nulls)
        np.testing.assert_array_equal(ag.gpuvec(column).to_numpy(na_value=0), expected, strict=True)


def test_a_slice_of_a_sparse_column_is_exactly_its_rows(library):
    sparse = ag.gpuvec(library.series(MOSTLY_ZERO, nulls=(0,))).to_sparse()
    np.testing.assert_array_equal(ag.gpuvec(library.slice(sparse, 2, 5)).to_numpy(), MOSTLY_ZERO[2:5])


def test_conversions_keep_the_index(indexed_library):
    column = indexed_library.numbered(ROWS, index=list("abcdab"))["embedding"]
    assert indexed_library.labels(column.gpuvec.to_sparse().gpuvec.to_dense()) == list("abcdab")


def test_a_column_that_needs_no_conversion_is_still_a_new_one():
    column = pd.Series(ag.tensor(ROWS))
    for result in (column.gpuvec.to_dense(), column.gpuvec.to_cpu()):
        result.iloc[0] = None
    np.testing.assert_array_equal(column.gpuvec.to_numpy(), ROWS)


def test_a_series_of_scalars_is_refused(library):
    with pytest.raises(ag.ArrowGpuError, match=r"column.*expected .* found .*[fF]loat"):
        ag.gpuvec(library.scalars(ROWS[0])).to_numpy()
