"""pandas' own suite for extension arrays, on the host and on a GPU."""

import numpy as np
import pandas as pd
import pytest
from pandas.tests.extension import base
from pandas.tests.extension.conftest import *  # noqa: F403

import arrowgpu as ag
from tests.extensions.conformance import OperationsOnVectors
from tests.extensions.pandas_fixtures import *  # noqa: F403

A, B, C = [1.0, 2.0, 3.0], [1.0, 5.0, 0.0], [4.0, 0.0, 0.5]
PANDAS = int(pd.__version__.split(".")[0])
ROWS = 10 if PANDAS >= 3 else 100

EXPECTED_FAILURES = {
    "test_combine_le": "one vector is not less than another",
    "test_plot_on_y_axis": "a vector is not a number on an axis",
}
if PANDAS < 3:
    EXPECTED_FAILURES["test_array_interface_copy"] = "pandas 2 wants a warning where copy=False cannot be met"


@pytest.fixture
def column(device):
    return lambda rows: ag.tensor(rows, dtype="float32").to_device(device)


@pytest.fixture
def dtype():
    return pd.api.types.pandas_dtype("tensor[float32, 3]")


@pytest.fixture
def data(column):
    return column(np.arange(3 * ROWS).reshape(ROWS, 3) / 2)


@pytest.fixture
def data_missing(column):
    return column([None, A])


@pytest.fixture
def data_for_sorting(column):
    return column([B, C, A])


@pytest.fixture
def data_missing_for_sorting(column):
    return column([B, None, A])


@pytest.fixture
def data_for_grouping(column):
    return column([B, B, None, None, A, A, B, C])


@pytest.fixture(autouse=True)
def _expect_failures(request):
    if request.node.originalname.startswith("test_plot"):
        pytest.importorskip("matplotlib")
    reason = EXPECTED_FAILURES.get(request.node.originalname)
    if reason:
        request.applymarker(pytest.mark.xfail(reason=reason))


class TestTensorArray(OperationsOnVectors, base.ExtensionTests):
    def _supports_accumulation(self, ser, op_name):
        return op_name == "cumsum"

    def check_accumulate(self, ser, op_name, skipna):
        found = ser.cumsum(skipna=skipna)
        assert found.dtype == ser.dtype
        np.testing.assert_array_equal(found.gpuvec.to_numpy(), ser.gpuvec.to_numpy().cumsum(axis=0))
