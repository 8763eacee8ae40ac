"""Each kernel behind the linear models, on each path and about each tile size."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import arrowgpu as ag
from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.backends.placement import move, move_array, work_device
from arrowgpu.backends.selection import backend_for
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.sparse import Sparse

ON_GPU = "fastest", "plain", "t4", "l4"


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in ON_GPU)])
def operations(request, monkeypatch, _work_on_the_cpu_unless_marked):
    if request.param in ("t4", "l4"):
        request.getfixturevalue("stand_in_for")(request.param)
    elif request.param != "cpu":
        monkeypatch.setenv("ARROWGPU_CUDA_PATH", "plain" if request.param == "plain" else "")
    with ag.option_context(device="cpu" if request.param == "cpu" else "cuda"):
        yield backend_for(work_device("cpu")).linalg


def here(array):
    return None if array is None else move_array(array, work_device("cpu"))


@pytest.mark.parametrize(
    ("count", "width", "targets"),
    [
        (1, 1, 0),
        (15, 31, 1),
        (16, 33, 0),
        (17, 64, 2),
        (255, 127, 0),
        (256, 128, 0),
        (257, 128, 1),
        (530, 129, 0),
        (40, 250, 9),
        (9000, 40, 1),
    ],
)
@pytest.mark.parametrize(("dtype", "scaled"), [(np.float32, False), (np.float64, True), (np.uint8, True)])
def test_products_of_shifted_rows(operations, count, width, targets, dtype, scaled):
    random = np.random.default_rng(count)
    matrix = random.uniform(0, 200, (2 * count, width)).astype(dtype)
    beside, shift = random.standard_normal((count, targets)), random.uniform(90, 110, width + targets)
    scales = np.arange(1, count + 1) % 3 * 0.75 if scaled else np.ones(count)
    expected = (np.hstack([matrix[::2], beside]) - shift) * scales[:, None]
    beside[scales == 0] = np.nan
    matrix[::2][scales == 0] = 0 if dtype == np.uint8 else np.inf
    rows = ShiftedRows(
        here(matrix)[::2], here(shift), here(scales) if scaled else None, here(beside) if targets else None
    )
    with np.errstate(invalid="ignore"):
        assert_array_equal(to_host(operations.written_out(rows)), expected)
        for work_bytes in (1 << 16, 1 << 21, 1 << 30):
            totals = to_host(operations.products(rows, work_bytes))
            assert_allclose(totals, np.vstack([expected.T, scales]) @ expected, rtol=1e-12, atol=1e-7)


@pytest.mark.parametrize(
    ("count", "width", "columns"), [(1, 32, 2), (130, 129, 1), (700, 384, 131), (9, 7, 3)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_times_factors_whatever_the_units_of_each_column(operations, count, width, columns, dtype):
    random = np.random.default_rng(count)
    units = 10 ** random.uniform(-12, 12, width)
    matrix, shift = ((random.standard_normal((count, width)) + 100) * units).astype(dtype), 100 * units
    factors = random.standard_normal((width, columns)) / units[:, None] * 10 ** random.uniform(-9, 9, columns)
    factors[3] = 0
    shifted = (matrix - shift).astype(np.longdouble)
    for work_bytes in (1 << 21, 1 << 30):
        times = operations.times(factors, work_device("cpu"), work_bytes)
        error = to_host(times(ShiftedRows(here(matrix), here(shift)))) - shifted @ factors
        assert (np.abs(error) <= 4e-15 * (np.abs(shifted) @ np.abs(factors))).all()


@pytest.mark.parametrize("count", [1, 255, 256, 257, 600])
@pytest.mark.parametrize(("columns", "index_type"), [(1, np.int32), (37, np.int64)])
def test_sparse_products(operations, count, columns, index_type):
    random = np.random.default_rng(count)
    written = random.standard_normal((count, 20)) * (random.random((count, 20)) < 0.2)
    written[:, 3], written[:, [0, 19]] = 2, 0
    csr = ag.sparse(scipy.sparse.csr_array(written))._vectors.csr
    csr = csr._replace(offsets=csr.offsets.astype(index_type), indices=csr.indices.astype(index_type))
    rows = move(Sparse(csr, 20), work_device("cpu"))
    right, left = random.standard_normal((20, columns)), random.standard_normal((count, columns))
    assert_allclose(to_host(operations.sparse_times(rows, here(right))), written @ right, atol=1e-12)
    assert_allclose(to_host(operations.transposed_times(rows, here(left))), written.T @ left, atol=1e-11)


def test_sparse_rows_with_no_entries(operations):
    rows = move(ag.sparse(scipy.sparse.csr_array((3, 5)))._vectors, work_device("cpu"))
    assert_array_equal(to_host(operations.sparse_times(rows, here(np.ones((5, 2))))), np.zeros((3, 2)))
    assert_array_equal(to_host(operations.transposed_times(rows, here(np.ones((3, 2))))), np.zeros((5, 2)))
