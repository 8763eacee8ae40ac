import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.vectors.value_types import VALUE_TYPES

X = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.fixture
def frame(device):
    return pd.DataFrame({"id": range(5), "key": [2, 0, 1, 0, 2], "v": ag.tensor(X).to_device(device)})


def listed(column):
    return [None if row is pd.NA else row.tolist() for row in column]


VERBS = {
    "take": (lambda df: df.take([4, 0, -2]), [4, 0, 3]),
    "filter": (lambda df: df[df.key == 0], [1, 3]),
    "filter none": (lambda df: df[df.key == 9], []),
    "slice": (lambda df: df.iloc[::-2], [4, 2, 0]),
    "sort": (lambda df: df.sort_values("key", kind="stable"), [1, 3, 2, 0, 4]),
    "sort by vector": (lambda df: df.sort_values("v", ascending=False), [4, 3, 2, 1, 0]),
    "merge": (lambda df: pd.DataFrame({"id": [3, 9, 0]}).merge(df, how="left"), [3, None, 0]),
    "merge with no rows": (lambda df: pd.DataFrame({"id": [3]}).merge(df[:0], how="left"), [None]),
    "concat": (lambda df: pd.concat([df[3:], df[:1]]), [3, 4, 0]),
    "concat with a gap": (lambda df: pd.concat([df[["id"]][:1], df[4:]]), [None, 4]),
    "concat with the host": (lambda df: pd.concat([pd.DataFrame({"v": ag.tensor(X[:1])}), df[4:]]), [0, 4]),
    "assign": (lambda df: df[["id"]].assign(v=df.v[::-1][:2]), [None, None, None, 3, 4]),
    "reindex": (lambda df: df.reindex([1, 7]), [1, None]),
    "copy": (lambda df: df.copy(), [0, 1, 2, 3, 4]),
    "pickle": (lambda df: pickle.loads(pickle.dumps(df[1:3])), [1, 2]),
    "shift": (lambda df: df.shift(2), [None, None, 0, 1, 2]),
    "where": (lambda df: df.v.where(df.key == 0).to_frame(), [None, 1, None, 3, None]),
    "ffill": (lambda df: df.reindex([1, 7]).ffill(), [1, 1]),
    "fillna": (lambda df: df.reindex([1, 7]).fillna({"v": df.v[0]}), [1, 0]),
    "dropna": (lambda df: df.reindex([7, 1]).dropna(), [1]),
    "drop_duplicates": (lambda df: df.take([2, 0, 2]).drop_duplicates("v"), [2, 0]),
    "mode": (lambda df: df.v.take([2, 1, 0, 2, 0]).mode().to_frame(), [0, 2]),
    "first": (lambda df: df.groupby("key").first(), [1, 2, 0]),
    "last": (lambda df: df.groupby("key").last(min_count=2), [3, None, 4]),
}


@pytest.mark.parametrize("verb", VERBS)
def test_pandas_verbs_keep_the_dtype_and_the_device(frame, device, verb):
    apply, rows = VERBS[verb]
    result = apply(frame).v
    assert (result.dtype, result.array.device) == (frame.v.dtype, device)
    assert listed(result) == [None if row is None else X[row].tolist() for row in rows]


def test_concat_promotes_value_types(frame, device):
    joined = pd.concat([frame.v[:1].astype("tensor[int8, 3]"), frame.v[1:]])
    assert joined.array.device == device
    np.testing.assert_array_equal(joined.array.stacked(), X, strict=True)


@pytest.mark.parametrize("row", [[9, 8, 7], np.array([9.0, 8, 7]), ag.tensor([[9, 8, 7]])[0], None])
def test_at_and_iat_set_one_row(frame, device, row):
    frame.at[1, "v"] = row
    frame.iat[3, 2] = row
    written = None if row is None else [9, 8, 7]
    assert listed(frame.v) == [X[0].tolist(), written, X[2].tolist(), written, X[4].tolist()]
    assert frame.v.array.device == device


@pytest.mark.parametrize("wrap", [list, np.ndarray.tolist, ag.tensor])
def test_iloc_sets_several_rows(frame, wrap):
    series = frame.v.copy()
    series.iloc[[0, 4, 0]] = wrap(X[1:4])
    np.testing.assert_array_equal(series.array.stacked(), X[[3, 1, 2, 3, 2]])
    np.testing.assert_array_equal(frame.v.array.stacked(), X)


def test_one_row_is_told_from_as_many_rows_as_it_has_values(frame):
    column = frame.v.array.copy()
    column[:3] = X[4]
    np.testing.assert_array_equal(column.stacked(), X[[4, 4, 4, 3, 4]])
    column[:3] = X[:3]
    np.testing.assert_array_equal(column.stacked(), X)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (0, [1, 2], "expected rows of 3 values, found 2"),
        (0, 1.5, "expected a vector"),
        (0, [1e300, 0, 0], "too large for float32"),
        ([0, 1], X[:3], "cannot set 2 rows"),
        ([0, 5], X[:2], "index 5 is out of bounds"),
    ],
)
def test_a_refused_write_changes_nothing(frame, key, value, message):
    column = frame.v.array
    with pytest.raises(ag.ArrowGpuError, match=message):
        column[key] = value
    np.testing.assert_array_equal(column.stacked(), X)


def test_a_row_is_an_unchanging_hashable_array(frame):
    row = frame.v.iloc[1]
    frame.at[1, "v"] = [0, 0, 0]
    np.testing.assert_array_equal(np.asarray(row), X[1], strict=True)
    assert not np.asarray(row).flags.writeable
    assert (len(row), row.shape, row[-1], list(row)) == (3, (3,), 5, [3, 4, 5])
    assert row == [3, 4, 5] and row != [3, 4] and row != 3
    assert {row: "found"}[ag.tensor([[3, 4, 5]])[0]] == "found"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "complex64"])
def test_equality_gives_one_boolean_a_row(device, dtype):
    series = pd.Series(ag.tensor([[1, 2], [1, 3], None], dtype=dtype).to_device(device))
    assert (series == series[0]).tolist() == [True, False, False]
    assert (series != series[0]).tolist() == [False, True, True]
    assert (series == ag.tensor([[1, 2], [1, 3], [0, 0]])).tolist() == [True, True, False]
    assert (series.array == [1, 2.5]).tolist() == (series == "text").tolist() == [False] * 3
    assert series.isin([[1, 3], "text"]).tolist() == [False, True, False]


def test_a_row_as_it_was_given_equals_the_row_as_stored():
    for dtype in ("float16", "float32", "float64"):
        assert (ag.tensor([[0.1], [0.2]], dtype=dtype) == [0.1]).tolist() == [True, False]


def test_signed_zeros_and_nans_group_together():
    column = ag.tensor([[0.0, np.nan], [-0.0, -np.nan], None, [0.0, 1.0], None])
    assert column.factorize()[0].tolist() == [0, 0, -1, 1, -1]
    assert len({column[0], column[1]}) == 1
    assert column.equals(column.copy())


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
def test_every_value_type_prints(device, dtype):
    column = ag.tensor([np.arange(100).reshape(10, 10).astype(dtype), None]).to_device(device)
    first = "0+0j, 1+0j, 2+0j, ..., 99+0j" if dtype.kind == "c" else "0, 1, 2, ..., 99"
    lines = [" ".join(line.split()) for line in repr(pd.Series(column)).splitlines()]
    assert lines == [f"0 [[{first}]]", "1 <NA>", f"dtype: tensor[{dtype.name}, 10x10]"]


def test_a_long_frame_prints_short_rows(device):
    values = np.full((10_000, 384), -0.012345678, np.float32)
    lines = repr(pd.DataFrame({"v": ag.tensor(values).to_device(device)})).splitlines()
    assert len(lines) == 14
    assert lines[1].endswith("[-0.01235, -0.01235, -0.01235, ..., -0.01235]")


def test_csv_and_json_hold_every_value(device):
    values = np.random.default_rng(0).standard_normal((2, 2000), dtype=np.float32)
    frame = pd.DataFrame({"id": range(3), "v": ag.tensor([*values, None]).to_device(device)})
    restored = pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype={"v": frame.v.dtype})
    assert restored.v.array.equals(frame.v.array)
    written = [record["v"] for record in json.loads(frame.to_json(orient="records"))]
    np.testing.assert_allclose(written[:2], values, atol=1e-9)
    assert written[2] is None
    assert json.loads(frame.v.to_json(orient="values"))[0] in (written[0], {"values": written[0]})


def test_astype_to_a_number_points_to_the_accessor(frame):
    with pytest.raises(TypeError, match=r"gpuvec\.to_numpy"):
        frame.v.astype("float32")
