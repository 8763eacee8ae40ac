"""Reductions down the rows, of a column and of its groups."""

import numpy as np
import pandas as pd
import pytest

from tests.columns import (
    array_of,
    assert_close,
    assert_column,
    dense,
    exact,
    mostly_zero,
    random_values,
    sparse,
)

HOWS = ["sum", "mean", "std", "var", "min", "max"]


def reduced(values, how):
    return getattr(exact(values), how)(axis=0, **({"ddof": 1} if how in ("std", "var") else {}))


def by_group(values, keys, how):
    return np.stack([reduced(values[keys == key], how) for key in np.unique(keys)])


@pytest.mark.parametrize("how", HOWS)
def test_a_whole_column_far_from_the_origin(device, how):
    values = random_values((9000, 4, 25)) + np.float32(1e4)
    column = dense(values, device, [0, 77])
    found = np.asarray(getattr(column, how)())
    assert found.dtype == "float32"
    assert_close(found, reduced(np.delete(values, [0, 77], axis=0), how))
    assert getattr(column, how)(skipna=False) is pd.NA
    assert_close(np.asarray(getattr(column[:100:-3], how)()), reduced(values[:100:-3], how))


# A piece is 64 rows where they are wide, and 512 at width 3.
@pytest.mark.parametrize("width", [1, 3, 100, 132, 1000])
def test_groups_of_every_length(device, width):
    keys = np.random.default_rng(0).permutation(
        np.repeat(np.arange(9), [1, 2, 63, 64, 65, 511, 512, 513, 4200])
    )
    values = random_values((len(keys), width))
    found = dense(values, device).groupby(keys).mean()
    assert_column(found, by_group(values, keys, "mean"), "float32")
    assert found.gpuvec.device == device


@pytest.mark.parametrize(
    ("dtype", "how", "result"),
    [
        ("float16", "sum", "float32"),
        ("float16", "mean", "float16"),
        ("bfloat16", "max", "bfloat16"),
        ("float32", "std", "float32"),
        ("float64", "var", "float64"),
        ("int8", "sum", "int64"),
        ("int8", "min", "int8"),
        ("uint8", "mean", "float64"),
        ("uint64", "sum", "uint64"),
        ("int64", "max", "int64"),
        ("complex64", "mean", "complex64"),
    ],
)
def test_value_types(device, dtype, how, result):
    values, keys = random_values((3000, 16), dtype), np.arange(3000) % 3
    found = dense(values, device).groupby(keys).agg(how)
    assert_column(found, by_group(values, keys, how), result, roundings=50 if result == "float64" else 1)


def test_sums_are_repeatable_to_the_bit(device):
    values = random_values((20_000, 8), "float64") * 10.0 ** random_values((20_000, 1)).round()
    keys, column = np.arange(20_000) % 7, dense(values, device)
    assert len({array_of(column.groupby(keys).sum()).tobytes() for _ in range(5)}) == 1
    assert len({np.asarray(column.sum()).tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("make", [dense, sparse])
def test_null_rows_null_keys_and_empty_groups(device, make):
    values = np.array([[1, 2], [3, 4], [5, 6], [7, 8], [9, 9]], "float32")
    keys = pd.Categorical(["a", "a", "b", None, "c"], list("abcd"))
    groups = make(values, device, [1, 4]).groupby(keys, observed=False)
    expected = np.array([[1, 2], [5, 6], [0, 0], [0, 0]], "float32")
    assert_column(groups.sum(), expected)
    assert_column(groups.sum(min_count=1), expected, nulls=[2, 3])
    assert_column(groups.mean(), expected, nulls=[2, 3])
    assert_column(groups.max(), expected, nulls=[2, 3])
    assert groups.std().isna().all()
    assert_column(groups.transform("mean"), expected[[0, 0, 1, 2, 2]], nulls=[3, 4])
    if int(pd.__version__.split(".")[0]) >= 3:
        assert_column(groups.mean(skipna=False), expected, nulls=[0, 2, 3])


@pytest.mark.parametrize("make", [dense, sparse])
def test_no_rows(device, make):
    column = make(np.ones((1, 2), "float32"), device)[:0]
    assert column.mean() is pd.NA
    assert column.sum() == make(np.zeros((1, 2), "float32"), "cpu")[0]
    assert len(column.groupby(np.zeros(0)).mean()) == 0


def test_one_groupby_serves_several_columns_and_sees_a_write(device):
    values, keys = random_values((50, 4)), np.arange(50) % 3
    df = pd.DataFrame({"key": keys, "n": 1.0, "a": dense(values, device), "b": dense(values, device, [0])})
    groups = df.groupby("key")
    means = groups.mean()
    assert_column(means.a, by_group(values, keys, "mean"), "float32")
    assert_column(means.b, by_group(values[1:], keys[1:], "mean"), "float32")
    assert_column(df.a - groups.a.transform("mean"), values - array_of(means.a)[keys])
    df.loc[0, "a"] = None
    assert_column(df.groupby("key").a.mean(), array_of(means.b))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("how", HOWS)
def test_sparse_columns_count_their_zeros(device, how, dtype):
    values, keys = mostly_zero((40, 9), dtype), np.arange(40) % 4
    values[:, 3] = np.abs(values[0, 3])
    column = sparse(values, device)
    found = column.groupby(keys).agg(how)
    assert found.dtype.dim == 9
    assert_close(array_of(found), by_group(values, keys, how), 8)
    assert_close(array_of(pd.Series([getattr(column, how)()], dtype=found.dtype))[0], reduced(values, how), 8)
