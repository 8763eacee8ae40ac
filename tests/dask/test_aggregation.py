import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.accessor.matching import mostly_zero
from tests.dask.spreading import assert_same, checked, never_computed, spread
from tests.libraries import Pandas
from tests.reference import normal

ROWS = normal(60, 4)
# Group 5 has one row, and group 6 only a null one.
KEYS = np.concatenate([[6, 5], np.arange(58) % 4])
HOWS = ["mean", "sum", "std", "var", "min", "max"]


@pytest.mark.parametrize("how", HOWS)
def test_each_reduction_is_the_local_one(indexed_library, how):
    frame = indexed_library.frame({"key": KEYS, "embedding": ROWS}, nulls=[0, 30])
    found = checked(spread(frame).gpuvec.aggregate("key", how))
    assert_same(found, frame.gpuvec.aggregate("key", how), 1e-6)


@pytest.mark.parametrize("how", ["mean", "std", "min"])
@pytest.mark.parametrize(
    "column",
    [
        ag.sparse(mostly_zero(60, 9)),
        ag.tensor((ROWS * 30).astype(np.int8)),
        ag.tensor(ROWS.astype(np.float16)),
    ],
    ids=["sparse", "int8", "float16"],
)
def test_other_kinds_of_column(column, how):
    frame = pd.DataFrame({"key": KEYS, "vector": column})
    assert_same(checked(spread(frame).gpuvec.aggregate("key", how)), frame.gpuvec.aggregate("key", how), 1e-6)


def test_the_spread_of_rows_far_from_the_origin_through_many_partitions(backend):
    rows = ROWS + np.float32(1e5)
    frame = pd.DataFrame({"key": np.arange(60) % 2, "vector": ag.tensor(rows)})
    found = spread(frame, range(3, 60, 3)).gpuvec.aggregate("key", "std").compute()["vector"]
    expected = [rows[first::2].astype(float).std(axis=0, ddof=1) for first in (0, 1)]
    np.testing.assert_allclose(found.gpuvec.to_numpy(), expected, 1e-6)


@pytest.mark.parametrize("dropna", [True, False])
def test_several_keys_with_nulls(dropna):
    frame = pd.DataFrame({"name": ["b", None, "a"] * 20, "size": KEYS / 2, "vector": ag.tensor(ROWS)})
    found = spread(frame).gpuvec.aggregate(["name", "size"], dropna=dropna).compute()
    assert_same(found, frame.gpuvec.aggregate(["name", "size"], dropna=dropna), 1e-6)


def test_mistakes_are_found_before_anything_is_computed():
    data = never_computed(Pandas().numbered(ROWS))
    for arguments, message in ((["key"], "no column 'key'"), (["id", "median"], "how must be one of")):
        with pytest.raises(ag.ArrowGpuError, match=message):
            data.gpuvec.aggregate(*arguments)


def test_dasks_own_group_mean_with_as_many_groups_as_a_row_has_values():
    keys = np.repeat(np.arange(4), [5, 10, 15, 30])
    frame = pd.DataFrame({"key": keys, "vector": ag.tensor(ROWS), "number": ROWS[:, 0]})
    expected = [ROWS[keys == key].mean(axis=0, dtype=float) for key in range(4)]
    grouped = spread(frame).groupby("key")
    for means in (
        grouped["vector"].mean(),
        grouped.mean()["vector"],
        grouped.agg({"vector": "mean"})["vector"],
    ):
        assert means.dtype == "tensor[float32, 4]"
        np.testing.assert_allclose(means.compute().sort_index().gpuvec.to_numpy(), expected, atol=1e-6)
    for numbers in (grouped["number"].mean(), grouped.mean(numeric_only=True)["number"]):
        np.testing.assert_allclose(numbers.compute().sort_index(), np.array(expected)[:, 0], atol=1e-6)
    np.testing.assert_allclose(
        grouped.agg({"number": "std"}).compute().sort_index(), frame.groupby("key")[["number"]].std(), 1e-5
    )


def test_dasks_own_group_variance_is_refused_with_the_way_out():
    grouped = never_computed(Pandas().numbered(ROWS)).groupby("id")
    for call in (
        grouped["embedding"].std,
        grouped.var,
        lambda: grouped.agg({"embedding": ["mean", "var"]}).dtypes,
    ):
        with pytest.raises(TypeError, match=r"gpuvec\.aggregate"):
            call()


def test_dasks_own_sum_and_mean_of_a_whole_column():
    data, present = spread(Pandas().series(ROWS, nulls=[0, 30])), np.delete(ROWS, [0, 30], axis=0)
    np.testing.assert_allclose(np.asarray(data.sum().compute()), present.sum(axis=0, dtype=float), atol=1e-5)
    np.testing.assert_allclose(
        np.asarray(data.mean().compute()), present.mean(axis=0, dtype=float), atol=1e-6
    )


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize("make", [ag.tensor, ag.sparse, lambda rows: ag.tensor((rows * 30).astype(np.int8))])
def test_weights_are_a_name_or_a_dask_series(how, make):
    # The weights of group 0 add up to 0 within a partition, and those of group 5 in all.
    weights = np.concatenate([[1, 0, 2, 1, 1, np.nan, -2], np.arange(53) / 7])
    frame = pd.DataFrame({"key": KEYS, "w": weights, "vector": make(ROWS)})
    frame.loc[[0, 30], "vector"] = None
    data, expected = spread(frame, [7, 7, 20]), frame.gpuvec.aggregate("key", how, weights="w")
    for given in ("w", data["w"] * 1):
        assert_same(checked(data.gpuvec.aggregate("key", how, weights=given)), expected, 1e-6)


def test_faulty_weights_are_found_before_anything_is_computed():
    data = never_computed(Pandas().numbered(ROWS))
    for options, message in [
        ({"weights": np.ones(60)}, "a column's name or a Dask series"),
        ({"weights": "w"}, "no column 'w'"),
        ({"weights": "id", "how": "max"}, "weights need how="),
    ]:
        with pytest.raises(ag.ArrowGpuError, match=message):
            data.gpuvec.aggregate("id", **options)


def test_the_way_out_for_a_rolling_mean():
    frame = pd.DataFrame({"key": KEYS, "time": np.arange(60)[::-1], "vector": ag.tensor(ROWS)})
    data, options = spread(frame), {"window": 3, "by": "key", "order_by": "time"}
    with pytest.raises(ag.ArrowGpuError, match=r"shuffle\(by\).map_partitions"):
        data.gpuvec.rolling_mean(**options)
    found = data.shuffle("key").map_partitions(
        lambda part: part.assign(mean=part.gpuvec.rolling_mean(**options))
    )
    assert_same(
        found.compute().sort_index()["mean"], frame.gpuvec.rolling_mean(**options).rename("mean"), 1e-6
    )


def test_dasks_own_cumsum():
    frame = Pandas().frame({"key": KEYS, "vector": ROWS.astype(float)}, nulls=[8, 30])
    data = spread(frame, [9, 9, 30])
    assert_same(data["vector"].cumsum().compute(), frame["vector"].cumsum(), 1e-12)
