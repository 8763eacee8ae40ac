"""Finding repeated rows on the CPU."""

import numpy as np
import pytest

from arrowgpu.backends.cpu.backend import CpuBackend
from arrowgpu.vectors.dense import Dense


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int64"])
@pytest.mark.parametrize(("count", "width"), [(0, 3), (1, 1), (500, 1), (3000, 7), (3000, 64)])
def test_each_row_names_its_first_copy_and_a_null_itself(dtype, count, width):
    random = np.random.default_rng(0)
    values = (random.random((count, width)) < 2 / (width + 3)).astype(dtype)
    valid, seen = random.random(count) < 0.9, {}
    expected = [seen.setdefault(row.tobytes(), at) if valid[at] else at for at, row in enumerate(values)]
    found = CpuBackend().first_copies(Dense(values, valid))
    assert found.dtype == np.int32
    assert found.tolist() == expected


def test_zeros_of_either_sign_are_equal_and_nan_equals_nothing():
    values = np.array([[0.0, 1], [np.nan, 1], [-0.0, 1], [np.nan, 1]])
    assert CpuBackend().first_copies(Dense(values)).tolist() == [0, 1, 0, 3]
