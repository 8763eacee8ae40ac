"""Whatever is cached, a search answers for the column's present values."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.libraries import objects_of
from tests.reference import host, normal

FAR = np.full(16, 50, np.float32)
CHANGED = 1234


@pytest.fixture
def rows():
    return normal(3000, 16)


def nearest_to_far(data):
    distances, positions = map(host, ag.gpuvec(data).kneighbors(FAR, k=1))
    return positions.item(), distances.item()


def assert_sees(data, change):
    before = nearest_to_far(data)
    assert before == nearest_to_far(data) and before[1] > 100
    change()
    assert nearest_to_far(data) == (CHANGED, 0)


def test_a_cell_that_is_set(backend, device, rows):
    frame = pd.DataFrame({"embedding": ag.tensor(rows).to_device(device)})

    def set_cell():
        frame.at[CHANGED, "embedding"] = FAR

    assert_sees(frame, set_cell)
    frame.iat[CHANGED, 0] = None
    assert nearest_to_far(frame)[0] != CHANGED


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda rows: pd.Series(ag.tensor(rows, copy=False), copy=False), id="copy=False"),
        pytest.param(lambda rows: pd.Series(objects_of(rows)), id="objects"),
        pytest.param(pa.FixedShapeTensorArray.from_numpy_ndarray, id="pyarrow"),
        pytest.param(
            lambda rows: ag.to_pandas(pa.FixedShapeTensorArray.from_numpy_ndarray(rows)), id="to_pandas"
        ),
        pytest.param(lambda rows: pytest.importorskip("polars").Series(rows), id="Polars"),
    ],
)
def test_an_array_that_the_column_borrows(backend, rows, wrap):
    assert_sees(wrap(rows), lambda: np.copyto(rows[CHANGED], FAR))


def test_an_array_that_was_copied_is_the_callers_to_change(backend, rows):
    column = pd.Series(ag.tensor(rows))
    before = nearest_to_far(column)
    rows[CHANGED] = FAR
    assert nearest_to_far(column) == before


def test_a_dlpack_loan(backend, rows):
    pytest.importorskip("numpy", "2.1")
    torch = pytest.importorskip("torch")
    column = pd.Series(ag.tensor(rows))
    nearest_to_far(column)
    lent = torch.from_dlpack(column.gpuvec)
    assert_sees(column, lambda: lent[CHANGED].fill_(50))


@pytest.mark.gpu
@pytest.mark.parametrize("holder", ["to_cupy", "dlpack", "cudf"])
def test_a_loan_on_the_gpu(rows, holder):
    cupy = pytest.importorskip("cupy")
    column = pd.Series(ag.tensor(rows)).gpuvec.to_gpu()
    nearest_to_far(column)
    if holder == "cudf":
        pytest.importorskip("cudf")
        shared = ag.to_cudf(column)
        lent = shared.gpuvec.to_cupy(copy=False)
        assert nearest_to_far(shared)[1] > 100
    else:
        lent = column.gpuvec.to_cupy(copy=False) if holder == "to_cupy" else cupy.from_dlpack(column.gpuvec)
    assert_sees(column, lambda: lent[CHANGED].fill(50))
    assert holder != "cudf" or nearest_to_far(shared) == (CHANGED, 0)
