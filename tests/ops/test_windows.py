"""`rolling_mean` and `cumsum`, against pandas on the expanded columns."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.columns import array_of, assert_column, dense, exact, random_values, sparse

START = pd.Timestamp("2024-03-01")
both_ends = pytest.mark.parametrize("closed", ["right", "left"])
EXTENTS = [
    *({"window": window} for window in (None, 1, 3, 7, 20, 150, 700, "90s", "1h", "1D")),
    *({"halflife": halflife} for halflife in (0.3, 40, "2min", "1D")),
]


def drawn(seed, count, width=3):
    """Unsorted rows in groups of very different sizes, with nulls, and times that tie and leap."""
    rng = np.random.default_rng(seed)
    seconds = rng.choice([0, 30, 60, 100_000], count, p=[0.5, 0.3, 0.195, 0.005]).cumsum()
    seconds[count // 2 : count // 2 + count // 8] = seconds[count // 2]
    keys = pd.DataFrame(
        {
            "user": rng.choice(5, count, p=[0.8, 0.1, 0.07, 0.02, 0.01]),
            "time": START + pd.to_timedelta(rng.permutation(seconds), "s"),
        }
    )
    nulls = np.flatnonzero(rng.random(count) < rng.choice([0, 0.05, 0.6]))
    return keys, random_values((count, width), "float64", seed), nulls.tolist()


def by_pandas(keys, values, nulls, window=None, halflife=None, closed="right"):
    wide = pd.DataFrame(exact(values).astype("float64"))
    wide.iloc[nulls] = np.nan
    means = np.full(wide.shape, np.nan)
    for _, group in keys.sort_values("time", kind="stable").groupby("user"):
        own, times = wide.iloc[group.index].set_axis(group.time), group.time.to_numpy()
        if window is not None:
            means[group.index] = own.rolling(window, min_periods=1, closed=closed).mean()
            continue
        in_time = isinstance(halflife, str)
        so_far = own.ewm(halflife=halflife, times=times if in_time else None) if halflife else own.expanding()
        earlier = times.searchsorted(times) if in_time else np.arange(len(own))
        padded = np.vstack([np.full(wide.shape[1], np.nan), so_far.mean()])
        means[group.index] = padded[earlier] if closed == "left" else padded[1:]
    return means


def assert_means(found, expected, dtype="float64"):
    nulls = np.flatnonzero(np.isnan(expected).all(axis=1))
    # pandas' own sums drift, since it subtracts.
    assert_column(found, expected, dtype, nulls, roundings=200 if dtype == "float64" else 1, scale=1)


def rolled(values, device, *arguments, nulls=(), **options):
    return dense(values, device, nulls).to_frame("v").gpuvec.rolling_mean(*arguments, **options)


@both_ends
@pytest.mark.parametrize("extent", EXTENTS, ids=str)
@pytest.mark.parametrize(("seed", "count"), [(0, 40), (1, 900), (4, 5000), (11, 2500)])
def test_drawn_frames(device, seed, count, extent, closed):
    keys, values, nulls = drawn(seed, count)
    frame = keys.assign(v=dense(values, device, nulls))
    found = frame.gpuvec.rolling_mean(by="user", order_by="time", closed=closed, **extent)
    assert_means(found, by_pandas(keys, values, nulls, closed=closed, **extent))
    assert (found.name, found.gpuvec.device) == ("v", device)


@pytest.mark.parametrize("extent", [{"window": 3}, {"window": "1h"}, {"halflife": "2min"}], ids=str)
def test_every_library(library, backend, extent):
    keys, values, _ = drawn(3, 80)
    columns = {
        "user": [f"user {user}" for user in keys.user],
        "time": keys.time.to_numpy("M8[us]"),
        "v": values,
    }
    frame = library.frame(columns, [2, 9], np.arange(80)[::-1])
    found = ag.gpuvec(frame).rolling_mean(by="user", order_by="time", closed="left", **extent)
    expected = by_pandas(keys, values, [2, 9], closed="left", **extent)
    rows = [np.full(3, np.nan) if row is None else np.asarray(row) for row in library.values(found)]
    np.testing.assert_allclose(rows, expected, atol=1e-13)
    assert [row is None for row in library.values(found)] == np.isnan(expected[:, 0]).tolist()
    if library.has_index:
        assert library.labels(found) == list(range(79, -1, -1))


@pytest.mark.parametrize("extent", [{"window": 3}, {"window": 100}, {"halflife": 9}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "width", "result"),
    [("float32", 384, "float32"), ("float32", 70, "float32"), ("float16", 8, "float16"),
     ("bfloat16", 5, "bfloat16"), ("int8", 4, "float64")],
)  # fmt: skip
def test_types_and_widths(device, dtype, width, result, extent):
    keys, values = drawn(0, 300)[0], random_values((300, width), dtype)
    found = keys.assign(v=dense(values, device)).gpuvec.rolling_mean(by="user", order_by="time", **extent)
    expected = by_pandas(keys, values, [], **extent)
    assert_column(found, expected, result, roundings=4000 if dtype == "int8" else 1, scale=1)


def test_complex_cells_with_two_axes_in_a_strided_view(device):
    values = random_values((20, 2, 3), "complex64")
    found = dense(values, device)[::-2].to_frame("v").gpuvec.rolling_mean(2)
    own = exact(values)[::-2]
    assert_column(found, np.concatenate([own[:1], (own[1:] + own[:-1]) / 2]), "complex64", scale=1)


@pytest.mark.parametrize("huge", [1e30, -3e38])
@pytest.mark.parametrize("window", [3, 20, 1000, "3s", "300s"])
def test_a_huge_value_leaves_no_trace_outside_its_windows(device, window, huge):
    values = random_values((4000, 4))
    frame = pd.DataFrame({"time": pd.date_range(START, periods=4000, freq="s"), "v": dense(values, device)})
    plain = array_of(frame.gpuvec.rolling_mean(window, order_by="time"))
    values = values.copy()
    values[517] = huge
    found = array_of(frame.assign(v=dense(values, device)).gpuvec.rolling_mean(window, order_by="time"))
    length = int(window[:-1]) if isinstance(window, str) else window
    holds_it = np.isin(np.arange(4000), np.arange(517, 517 + length))
    assert found[~holds_it].tobytes() == plain[~holds_it].tobytes()
    assert (np.abs(found[holds_it]) > 1e26).all()


@pytest.mark.parametrize("extent", [{}, {"window": 5}, {"window": "1h"}, {"halflife": "1h"}], ids=str)
def test_closed_left_holds_nothing_of_a_row_or_of_later_ones(device, extent):
    keys, values, _ = drawn(2, 600)
    options = {"by": "user", "order_by": "time", "closed": "left", **extent}
    before = keys.assign(v=dense(values, device)).gpuvec.rolling_mean(**options)
    row = keys.index[keys.time == keys.time.mode()[0]][0]
    unseen = (keys.time >= keys.time[row]).to_numpy()
    after = keys.assign(v=dense(np.where(unseen[:, None], 1e9, values), device)).gpuvec.rolling_mean(
        **options
    )
    assert after[row] == before[row]
    assert after[~unseen].equals(before[~unseen])


@both_ends
@pytest.mark.parametrize("extent", [{}, {"window": 2}, {"window": "1h"}, {"halflife": "1s"}], ids=str)
def test_values_that_are_not_finite_are_left_out_one_by_one(device, extent, closed):
    keys, values, _ = drawn(5, 400, 4)
    rng = np.random.default_rng(0)
    values[rng.random(400) < 0.1] = np.nan
    values[rng.random(400) < 0.4, 1], values[::7, 3] = np.nan, np.inf
    frame = keys.assign(v=dense(values, device, [8, 9]))
    found = frame.gpuvec.rolling_mean(by="user", order_by="time", closed=closed, **extent)
    assert_means(found, by_pandas(keys, values, [8, 9], closed=closed, **extent))


def test_nothing_to_average(device):
    values = np.ones((3, 2), "f4")
    assert rolled(values[:0], device, 2).dtype == dense(values, "cpu").dtype
    assert rolled(values, device, 2, nulls=[0, 1, 2]).isna().all()
    assert rolled(values * np.nan, device, halflife=2).isna().all()
    assert rolled(values[:1], device, closed="left").isna().all()
    assert rolled(values, device, 10**30).tolist() == dense(values, "cpu").tolist()


def test_null_keys_are_a_group_and_several_keys_combine():
    frame = pd.DataFrame(
        {"a": [None, "x", None, "x"], "b": [1, 1, 1, 2], "v": ag.tensor([[1], [2], [3], [4]])}
    )
    assert array_of(frame.gpuvec.rolling_mean(by="a")).ravel().tolist() == [1, 2, 2, 3]
    assert array_of(frame.gpuvec.rolling_mean(by=["a", "b"])).ravel().tolist() == [1, 2, 2, 4]


@pytest.mark.parametrize(
    "order",
    [
        ["c", "a", "b"],
        [2.5, -1.0, 0.0],
        np.array([2**64 - 1, 0, 2**64 - 2], "uint64"),
        pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"], ordered=True),
        pd.PeriodIndex(["2024-03", "2024-01", "2024-02"], freq="M"),
    ],
    ids=["text", "floats", "uint64", "categories", "periods"],
)
def test_any_column_orders_the_rows(device, order):
    frame = pd.DataFrame({"tie": 0, "order": order, "v": dense(np.array([[8], [2], [4]]), device)})
    for names in ("order", ["tie", "order"]):
        assert array_of(frame.gpuvec.rolling_mean(2, order_by=names)).ravel().tolist() == [6, 2, 3]


DAYS = [date(2024, 3, day) for day in (4, 1, 2)]


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        pd.to_datetime(DAYS).as_unit("s"),
        pd.to_datetime(DAYS).as_unit("ns").tz_localize("Asia/Tokyo"),
        pd.Series(list(pd.to_datetime(DAYS)), dtype=object),
        pd.to_timedelta([3, 0, 1], "D"),
        pd.arrays.ArrowExtensionArray(pa.array(DAYS, pa.date32())),
        pd.arrays.ArrowExtensionArray(pa.array(DAYS, pa.date64())),
    ],
    ids=["dates", "seconds", "zoned", "objects", "durations", "date32", "date64"],
)
def test_kinds_of_time_and_of_duration(times):
    verbs = pd.DataFrame({"time": times, "v": ag.tensor([[8], [2], [4]])}).gpuvec

    def means(window, closed="right"):
        return array_of(verbs.rolling_mean(window, order_by="time", closed=closed)).ravel().tolist()

    for window in ("2D", "2d", "48h", timedelta(2), np.timedelta64(2, "D"), pd.offsets.Day(2)):
        assert (means(window), means(window, "left")) == ([8, 2, 3], [4, 0, 2])
    assert means(pd.Timedelta("2D 1ns")) == [6, 2, 3]
    assert means(pd.Timedelta("2D") - pd.Timedelta("1ns"), "left") == [0, 0, 2]


def test_times_at_both_ends_of_their_range(device):
    times = pd.DatetimeIndex([pd.Timestamp.min, pd.Timestamp.max - pd.Timedelta(1), pd.Timestamp.max])
    verbs = pd.DataFrame({"time": times, "v": dense(np.array([[9], [2], [4]]), device)}).gpuvec
    for window, expected in [
        ("1ns", [9, 2, 4]),
        ("2ns", [9, 2, 3]),
        (np.timedelta64(10**6, "D"), [9, 5.5, 5]),
    ]:
        assert array_of(verbs.rolling_mean(window, order_by="time")).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": "7D"}, ValueError, "window is a duration, so order_by must name.*none"),
        ({"halflife": "7D"}, ValueError, "halflife is a duration"),
        ({"window": "7D", "order_by": "step"}, TypeError, r"timestamps.*column 'step' \(int64\)"),
        ({"window": "7D", "order_by": ["time", "step"]}, TypeError, "one column"),
        ({"window": 2, "order_by": "gaps"}, ValueError, "column 'gaps' is null in row 1"),
        ({"window": 2, "order_by": "mixed"}, TypeError, "mixes kinds|one number, text or date"),
        ({"window": 2, "order_by": "v"}, TypeError, "order_by: expected one number"),
        ({"by": "nobody"}, KeyError, "by: there is no column 'nobody'"),
        ({"window": 2, "halflife": 2}, ValueError, "not both"),
        ({"closed": "both"}, ValueError, "closed must be"),
        *(({"window": bad}, TypeError, "positive whole number") for bad in (2.5, True, [2])),
        *(({"window": bad}, ValueError, "positive whole number") for bad in (0, -1)),
        *(({"halflife": bad}, ValueError, "positive number") for bad in (0, np.nan, np.inf, 10**400)),
        *(
            ({"window": bad, "order_by": "time"}, ValueError, "is no duration")
            for bad in (
                "7",
                "1mo",
                "0D",
                "-1D",
                "NaT",
                "",
                pd.offsets.MonthEnd(),
                np.timedelta64(1, "M"),
                np.timedelta64(7),
            )
        ),
    ],
)
def test_faulty_arguments(options, error, message):
    frame = pd.DataFrame(
        {
            "step": [1, 2],
            "time": [START, START],
            "gaps": [START, pd.NaT],
            "mixed": pd.Series([date(2024, 1, 1), START], dtype=object),
            "v": ag.tensor([[1], [2]]),
        }
    )
    with pytest.raises(error, match=message) as caught:
        frame.gpuvec.rolling_mean(**options)
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_sparse_rows_are_refused_with_a_way_out():
    column = sparse(np.eye(2, dtype="f4"), "cpu")
    for call in (column.cumsum, column.to_frame().gpuvec.rolling_mean):
        with pytest.raises(TypeError, match=r"to_dense\(\)"):
            call()


def test_the_result_lives_with_the_column_wherever_the_work_is_done(backend, device):
    column = dense(np.arange(6.0).reshape(3, 2), device)
    for found in (column.cumsum(), column.to_frame().gpuvec.rolling_mean()):
        assert found.gpuvec.device == device
        assert found[0] == column[0]


@pytest.mark.parametrize("skipna", [True, False])
@pytest.mark.parametrize("seed", [1, 4])
def test_cumsum(device, seed, skipna):
    keys, values, _ = drawn(seed, 3000)
    nulls, groups = [700, 701, 2000], keys.user.where(keys.user != 3)
    column, wide = dense(values, device, nulls), pd.DataFrame(values.copy())
    wide.iloc[nulls] = np.nan
    for found, expected in [
        (column.cumsum(skipna=skipna), wide.cumsum(skipna=skipna)),
        (column.to_frame("v").cumsum(skipna=skipna).v, wide.cumsum(skipna=skipna)),
        (column.groupby(groups).cumsum(skipna=skipna), wide.groupby(groups).cumsum(skipna=skipna)),
    ]:
        gaps = np.flatnonzero(expected[0].isna())
        assert_column(found, expected.to_numpy(), "float64", gaps, roundings=100, scale=50)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("int8", "int64"), ("uint32", "uint64"), ("float16", "float32"), ("float32",) * 2, ("complex64",) * 2],
)
def test_cumsum_adds_up_in_64_bits(device, dtype, result):
    values = random_values((500, 2, 2), dtype)
    assert_column(dense(values, device).cumsum(), exact(values).cumsum(axis=0), result)
    assert dense(values[:0], device).cumsum().dtype.value_type == result


def test_cumsum_keeps_large_integers_exact_and_carries_nan_on(device):
    assert array_of(dense(np.array([[2**62 + 1], [2]]), device).cumsum())[1, 0] == 2**62 + 3
    found = array_of(dense(np.array([[1, 1], [np.nan, 1], [1, 1]]), device).cumsum())
    np.testing.assert_array_equal(found, [[1, 1], [np.nan, 2], [np.nan, 3]])


def test_a_long_column_takes_every_level_of_totals(device):
    values = np.random.default_rng(0).integers(-99, 99, (150_001, 2))
    sums = np.vstack([[0, 0], values.cumsum(axis=0)])
    assert_column(dense(values, device).cumsum(), sums[1:])
    stops = np.arange(1, len(sums))
    starts = np.maximum(stops - 70_003, 0)
    expected = (sums[stops] - sums[starts]) / (stops - starts)[:, None]
    assert_column(rolled(values, device, 70_003), expected, roundings=0)
