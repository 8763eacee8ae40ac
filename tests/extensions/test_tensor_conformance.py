"""pandas' own suite for extension arrays, on the host and on a GPU."""

import operator

import numpy as np
import pandas as pd
import pytest
from pandas.tests.extension import base
from pandas.tests.extension.conftest import *  # noqa: F403

import arrowgpu as ag
from tests.extensions.conformance import OperationsOnVectors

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


def _choices(name, values):
    return pytest.fixture(name=name, params=values)(lambda request: request.param)


# The suite takes these from pandas' top-level conftest, whose other fixtures and hooks are not wanted here.
_ARITHMETIC = ["add", "sub", "mul", "floordiv", "truediv", "pow", "mod"]
_REDUCTIONS = ["count", "sum", "max", "min", "mean", "prod", "std", "var", "median", "kurt", "skew", "sem"]
_arithmetic = _choices("all_arithmetic_operators", [f"__{r}{op}__" for op in _ARITHMETIC for r in ("", "r")])
_comparisons = _choices(
    "comparison_op", [getattr(operator, op) for op in ("eq", "ne", "gt", "ge", "lt", "le")]
)
_numeric_reductions = _choices("all_numeric_reductions", _REDUCTIONS)
_boolean_reductions = _choices("all_boolean_reductions", ["all", "any"])
_accumulations = _choices("all_numeric_accumulations", ["cumsum", "cumprod", "cummin", "cummax"])
_sort_keys = _choices("sort_by_key", [None, lambda values: values])
_nan_is_na = _choices("using_nan_is_na", [True])


@pytest.fixture(params=["python", "pyarrow"])
def nullable_string_dtype(request):
    return pd.StringDtype(request.param)


@pytest.fixture(autouse=True)
def _expect_failures(request):
    if request.node.originalname.startswith("test_plot"):
        pytest.importorskip("matplotlib")
    reason = EXPECTED_FAILURES.get(request.node.originalname)
    if reason:
        request.applymarker(pytest.mark.xfail(reason=reason))


class TestTensorArray(OperationsOnVectors, base.ExtensionTests):
    pass
