"""Operators and ufuncs on tensor columns do what NumPy does to the stacked array."""

import itertools
import operator

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from arrowgpu.vectors.value_types import BFLOAT16, VALUE_TYPES
from tests.columns import array_of, assert_column, dense, random_values

A, B = random_values((6, 2, 3)), random_values((6, 2, 3), seed=1)
NUMPY_TYPES = [dtype for dtype in VALUE_TYPES if dtype != BFLOAT16]
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_each_operator_from_either_side(name):
    apply, values = getattr(operator, name), np.arange(1, 7, dtype="int32").reshape(3, 2)
    column = dense(values, "cpu", [1]).array
    for found, expected in [(apply(column, 3), apply(values, 3)), (apply(3, column), apply(3, values))]:
        assert_column(pd.Series(found), expected, "uint8" if expected.dtype == bool else None, [1])


@pytest.mark.parametrize(
    "other", [2, B[0], B[0, 0], B[0, :, :1], B[:, :1, :1], B[:1], B, B[0, 0].tolist()], ids=np.shape
)
def test_broadcasting(device, other):
    column = dense(A, device, [4])
    assert_column(column - other, A - other, nulls=[4])
    assert (column - other).gpuvec.device == device


def test_arrays_and_rows_on_the_left(device):
    column = dense(A, device)
    assert_column(B[0] - column, B[0] - A)
    assert_column(column[0] - column, A[0] - A)
    assert_column(column - move_array(B, device)[::-1], A - B[::-1])
    assert np.array_equal(column[0] - column[1] * 2, A[0] - A[1] * 2)


def test_a_vector_as_long_as_the_column_is_still_a_cell():
    values = random_values((3, 3))
    assert_column(dense(values, "cpu") * values[0], values * values[0])
    assert_column(dense(values, "cpu") * values[0][:, None], values * values[0][:, None])


def test_columns_are_aligned_by_pandas_and_may_live_apart(device):
    left, right = dense(A, "cpu", [0]).rename("v"), dense(B, device)[:0:-1].rename("v")
    found = left - right
    assert_column(found, A - B, nulls=[0])
    assert (found.name, found.gpuvec.device) == ("v", device)


def test_promotion_is_numpys():
    for left, right in itertools.product(NUMPY_TYPES, [*NUMPY_TYPES, int, float, complex]):
        values = np.ones((1, 2), left)
        other = np.ones(2, right) if isinstance(right, np.dtype) else right(1)
        for apply in (operator.add, operator.truediv):
            assert apply(ag.tensor(values), other).dtype.value_type == apply(values, other).dtype


@pytest.mark.parametrize(
    ("other", "result"),
    [("int8", "bfloat16"), ("float16", "float32"), ("int16", "float32"), ("float64", "float64")],
)
def test_bfloat16_promotes_as_float16_does(other, result):
    assert (ag.tensor(np.ones((1, 2), BFLOAT16)) + np.ones(2, other)).dtype.value_type.name == result


def test_ufuncs(device):
    column, out = dense(A, device, [1]), np.zeros_like(A)
    assert_column(np.tanh(column), np.tanh(A), nulls=[1], roundings=2)
    assert_column(np.maximum(column, dense(B, device)), np.maximum(A, B), nulls=[1])
    assert_column(abs(-column), abs(A), nulls=[1])
    assert_column(divmod(column, 2)[1], A % 2, nulls=[1])
    np.negative(dense(A, device).array, out=out)
    assert np.array_equal(out, -A)
    assert np.equal(column, column).tolist() == (column == column).tolist() == [True, False, *[True] * 4]


def test_only_an_augmented_assignment_changes_a_column():
    column = dense(A, "cpu")
    assert_column(column + 1, A + 1)
    assert_column(column, A)
    column += 1
    assert_column(column, A + 1)


def test_a_null_operand_gives_nulls():
    found = dense(A, "cpu") * pd.NA
    assert (found.isna().all(), array_of(found).dtype) == (True, A.dtype)


@pytest.mark.parametrize(
    ("apply", "error", "message"),
    [
        (lambda s: s * np.ones(6), ValueError, r"\(2, 3\) and \(6,\) do not broadcast.*w\[:, None\]"),
        (lambda s: s * np.ones((5, 1, 1)), ValueError, "does not broadcast against 6 rows"),
        (lambda s: s.array + s.array[:4], ValueError, "6 rows and found 4"),
        (lambda s: s + "a", TypeError, "cannot apply add"),
        (lambda s: s.gpuvec.reshape(6) & 1, TypeError, None),
        (lambda s: (s > 0) + 256, ValueError, "256 is out of bounds for uint8"),
        (np.frexp, TypeError, "do not support frexp"),
        (lambda s: np.tanh(s, dtype="f8"), TypeError, "takes no dtype="),
    ],
)
def test_errors(apply, error, message):
    with pytest.raises(error, match=message):
        apply(dense(A, "cpu"))
