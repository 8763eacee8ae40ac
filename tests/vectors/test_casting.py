import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from arrowgpu.vectors.casting import cast_rows, widened
from arrowgpu.vectors.value_types import BFLOAT16


def cast(values, dtype, device, **options):
    return move_array(cast_rows(move_array(values, device), np.dtype(dtype), **options), "cpu")


@pytest.mark.parametrize(
    ("value", "source", "target"),
    [
        (255, "int64", "uint8"),
        (-128, "float32", "int8"),
        (2**63 - 1, "uint64", "int64"),
        (-(2**63), "float64", "int64"),
        (65504, "float32", "float16"),
        (0.1, "float64", "float32"),
        (np.inf, "float64", "float16"),
        (np.nan, "float32", BFLOAT16),
        (3, BFLOAT16, "int8"),
        (1.5, BFLOAT16, "float16"),
        (1.5, "float64", "complex64"),
        (1 + 2j, "complex128", "complex64"),
    ],
    ids=str,
)
def test_a_value_that_fits_is_kept(device, value, source, target):
    values = np.array([[0, value]], source)
    found = cast(values, target, device)
    assert found.dtype == target
    np.testing.assert_array_equal(widened(found), widened(widened(values).astype(target)))


@pytest.mark.parametrize(
    ("value", "source", "target", "reason"),
    [
        (256, "int64", "uint8", "outside uint8's 0 to 255"),
        (-1, "int8", "uint64", "outside uint64's"),
        (2**63, "uint64", "int64", "outside int64's"),
        (2.0**63, "float64", "int64", "outside int64's"),
        (np.inf, "float32", "int8", "outside int8's"),
        (0.5, "float32", "int8", "not a whole number"),
        (np.nan, "float32", "int8", "not a whole number"),
        (70000, "float32", "float16", "too large for float16"),
        (70000, "int64", "float16", "too large for float16"),
        (1e30, BFLOAT16, "float16", "too large for float16"),
        (1e300, "float64", BFLOAT16, "too large for bfloat16"),
        (1e300, "complex128", "complex64", "too large for complex64"),
    ],
    ids=str,
)
def test_a_value_that_would_be_lost_is_refused_with_its_row(device, value, source, target, reason):
    values = np.array([[0, 1], [1, 0], [0, value]], source)
    with pytest.raises(ValueError, match=f"row 2 holds .* {reason}") as caught:
        cast(values, target, device)
    assert isinstance(caught.value, ag.ArrowGpuError)
    assert cast(values, target, device, valid=np.array([True, True, False]))[1, 0] == 1


def test_the_row_is_counted_across_blocks():
    values = np.zeros((100_000, 4))
    values[77_777, 3] = 0.25
    with pytest.raises(ValueError, match=r"row 77777 holds 0\.25"):
        cast(values, "int16", "cpu")


def test_complex_values_do_not_become_real():
    with pytest.raises(TypeError, match="imaginary"):
        cast(np.ones((1, 2), np.complex64), "float32", "cpu")


def test_bfloat16_rounds_to_nearest_even(device):
    ties = np.array([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, -0.0, np.inf], np.float32)
    values = np.concatenate([ties, np.random.default_rng(0).standard_normal(995, np.float32)]).reshape(
        100, 10
    )
    rounded = cast(values, BFLOAT16, device)
    assert rounded.tobytes() == values.astype(BFLOAT16).tobytes()
    np.testing.assert_array_equal(cast(rounded, "float64", device), rounded.astype(np.float64))
