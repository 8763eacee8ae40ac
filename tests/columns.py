"""Random pandas columns on either device, and their comparison with a plain array."""

import numpy as np
import pandas as pd
import scipy.sparse

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from arrowgpu.vectors.value_types import BFLOAT16

# Twice the rounding of each type.
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2.4e-7, "complex64": 2.4e-7}


def random_values(shape, dtype="float32", seed=0):
    """Normal values, or for an integer type values from all of its range."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def mostly_zero(shape, dtype="float32", seed=0):
    """Its first row is full and its second empty."""
    values = random_values(shape, dtype, seed)
    values[1:][np.random.default_rng(seed + 100).random(values[1:].shape) < 0.7] = 0
    values[1:2] = 0
    return values


def dense(values, device, nulls=()):
    column = ag.tensor(values)
    column[list(nulls)] = None
    return pd.Series(column.to_device(device), copy=False)


def sparse(values, device, nulls=()):
    column = ag.sparse(values)
    column[list(nulls)] = None
    return pd.Series(column.to_device(device), copy=False)


def on_host(array):
    return move_array(array, "cpu")


def exact(values):
    """In the widest type of its kind."""
    values = np.asarray(values.toarray() if scipy.sparse.issparse(values) else values)
    kind = "f" if values.dtype == BFLOAT16 else values.dtype.kind
    return values.astype({"f": "float64", "c": "complex128", "u": "uint64"}.get(kind, "int64"))


def array_of(series):
    """A column of vectors or numbers as one array, with 0 at nulls."""
    if hasattr(series.dtype, "value_type"):
        return series.gpuvec.to_numpy(na_value=0)
    return series.to_numpy(
        getattr(series.dtype, "numpy_dtype", None), na_value=0 if series.dtype.kind in "iu" else np.nan
    )


def assert_close(found, expected, roundings=1, scale=0.0):
    """Integers are equal. Floats are within `roundings`, relative to themselves or to `scale`."""
    assert found.shape == np.shape(expected)
    if found.dtype.kind in "iu":
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = roundings * TOLERANCES.get(found.dtype.name, 4.5e-16)
    smallest = 6e-8 if found.dtype == np.float16 else 0
    np.testing.assert_allclose(exact(found), exact(expected), tolerance, tolerance * scale + smallest)


def assert_column(series, expected, dtype=None, nulls=(), roundings=1, scale=0.0):
    is_null = np.isin(np.arange(len(expected)), list(nulls))
    found = array_of(series)
    assert found.dtype == (expected.dtype if dtype is None else dtype)
    assert series.isna().to_numpy()[is_null].all()
    if found.ndim > 1 or found.dtype.kind in "iu":
        assert not series.isna().to_numpy()[~is_null].any()
    assert_close(found[~is_null], expected[~is_null], roundings, scale)
