"""pandas' own suite for extension arrays, on sparse columns on the host and on a GPU."""

import pandas as pd
import pytest
from pandas.tests.extension import base
from pandas.tests.extension.conftest import *  # noqa: F403

import arrowgpu as ag
from tests.extensions.conformance import OperationsOnVectors
from tests.extensions.pandas_fixtures import *  # noqa: F403

A, B, C = {}, {4: 1.0, 5: 2.0}, {0: 0.5}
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
    return lambda rows: ag.sparse(rows, dim=6, dtype="float32").to_device(device)


@pytest.fixture
def dtype():
    return pd.api.types.pandas_dtype("sparse_vector[float32, 6]")


@pytest.fixture
def data(column):
    return column([{(row + step) % 6: row + 0.5 for step in range(row % 3 + 1)} for row in range(ROWS)])


@pytest.fixture
def data_missing(column):
    return column([None, B])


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


class TestSparseVectorArray(OperationsOnVectors, base.ExtensionTests):
    pass
