"""What pandas' suite takes from its top-level conftest, whose other fixtures and hooks are not wanted."""

import operator

import pandas as pd
import pytest


def _choices(name, values):
    return pytest.fixture(name=name, params=values)(lambda request: request.param)


_ARITHMETIC = ["add", "sub", "mul", "floordiv", "truediv", "pow", "mod"]
_REDUCTIONS = ["count", "sum", "max", "min", "mean", "prod", "std", "var", "median", "kurt", "skew", "sem"]
arithmetic = _choices("all_arithmetic_operators", [f"__{r}{op}__" for op in _ARITHMETIC for r in ("", "r")])
comparisons = _choices(
    "comparison_op", [getattr(operator, op) for op in ("eq", "ne", "gt", "ge", "lt", "le")]
)
numeric_reductions = _choices("all_numeric_reductions", _REDUCTIONS)
boolean_reductions = _choices("all_boolean_reductions", ["all", "any"])
accumulations = _choices("all_numeric_accumulations", ["cumsum", "cumprod", "cummin", "cummax"])
sort_keys = _choices("sort_by_key", [None, lambda values: values])
nan_is_na = _choices("using_nan_is_na", [True])


@pytest.fixture(params=["python", "pyarrow"])
def nullable_string_dtype(request):
    return pd.StringDtype(request.param)
