"""Any lists, weights, window, index or token query gives a sound answer or our own error."""

from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

import arrowgpu as ag
from tests.fuzz.edits import WORDS, damaged

ROWS = np.arange(16.0).reshape(4, 4) ** 2
FRAME = pd.DataFrame(
    {
        "key": [0, 1, 0, 0],
        "time": pd.to_datetime(["2024-03-02", "2024-03-01", "2024-03-02", "2024-03-01"]),
        "day": [date(1, 1, 1), date(9999, 1, 1)] * 2,
        "label": ["b", None, "a", "b"],
        "mixed": [1, "a", 2.5, date(2024, 1, 1)],
        "tags": [[1], [], [2, 3], [1]],
        "v": ag.tensor(ROWS),
    }
)
TOKENS = pd.Series(ag.tensor(ROWS.reshape(4, 2, 2)))
ODD_VALUES = [
    *(None, pd.NA, pd.NaT, np.nan, np.inf, True, 0.5, 1.0, 1j, -2, 4, 2**31, 2**63, 2**64, -(2**70), 10**400),
    *(
        "",
        "1",
        "a",
        "\ud800",
        b"1",
        Decimal(1),
        Fraction(1, 3),
        np.uint64(1),
        np.float16(1),
        np.array(1),
        ...,
    ),
    *(
        date(2024, 1, 1),
        timedelta(1),
        np.timedelta64(1, "s"),
        pa.scalar(1),
        {},
        {0: 1},
        {1},
        range(2),
        object(),
    ),
]
VALUES = st.integers(-1, 3) | st.sampled_from(ODD_VALUES)


def _held(container, items):
    """The items in the container, if it takes them."""
    with suppress(Exception):
        return container(items)
    return items


def _objects(items):
    return np.fromiter(items, object, len(items))


CONTAINERS = st.sampled_from(
    [list, list, tuple, np.array, _objects, pd.Series, pd.array, pd.Index, pa.array, ag.tensor]
)


def lists_of(items, size=None):
    return st.builds(_held, CONTAINERS, st.lists(items, min_size=size or 0, max_size=size or 3))


ANYTHING = st.recursive(VALUES, lists_of, max_leaves=6)
FRAMES = st.builds(
    _held, st.just(pd.DataFrame), st.lists(st.lists(st.integers(-2, 4), max_size=2), max_size=2)
)
LISTS = lists_of(lists_of(VALUES) | VALUES) | FRAMES | ANYTHING


@given(LISTS, st.sampled_from([None, "sum", "max"]))
def test_any_lists(lists, how):
    with suppress(ag.ArrowGpuError):
        assert len(FRAME.v.gpuvec.gather(lists, reduce=how)) == len(lists)


@given(st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=3), st.data())
def test_lists_pool_alike_in_any_container_that_is_accepted(lists, data):
    held = _held(data.draw(CONTAINERS), [_held(data.draw(CONTAINERS), own) for own in lists])
    with suppress(ag.ArrowGpuError):
        found = FRAME.v.gpuvec.gather(held, reduce="sum", weights=held).gpuvec.to_numpy(na_value=0)
        assert found.tolist() == [(np.array(own) @ ROWS[own]).tolist() for own in lists]


@given(lists_of(lists_of(VALUES, 2), 2) | LISTS)
def test_any_weights_of_lists(weights):
    with suppress(ag.ArrowGpuError):
        assert len(FRAME.v.gpuvec.gather([[0, 1], [2, 3]], reduce="mean", weights=weights)) == 2


@given(lists_of(VALUES, 4) | st.sampled_from(list(FRAME)) | ANYTHING)
def test_any_weights_of_rows(weights):
    with suppress(ag.ArrowGpuError):
        assert len(FRAME.gpuvec.aggregate("key", on="v", weights=weights)) == 2


DURATIONS = st.sampled_from(["7D", "1h 30min", "00:01:00", "P1DT2H", "1.5s"])
EXTENTS = (
    DURATIONS
    | DURATIONS.flatmap(lambda text: damaged(text, WORDS))
    | st.timedeltas()
    | st.floats()
    | st.builds(np.timedelta64, st.integers(-5, 2**63 - 1), st.sampled_from(["Y", "W", "s", "ns", "as"]))
    | st.sampled_from([pd.offsets.Hour(), pd.offsets.Week(), pd.offsets.BDay(), pd.DateOffset(days=1)])
    | ANYTHING
)
NAMES = st.none() | st.sampled_from(list(FRAME)) | st.lists(st.sampled_from(list(FRAME)), max_size=2)


def _check_means(**options):
    with suppress(ag.ArrowGpuError):
        means = FRAME.gpuvec.rolling_mean(on="v", **options).gpuvec.to_numpy()
        assert ((means >= ROWS[0]) & (means <= ROWS[-1] + 1e-9)).all()


@given(st.sampled_from(["window", "halflife"]), EXTENTS, st.sampled_from(["time", "day"]))
def test_any_window(argument, extent, order_by):
    _check_means(order_by=order_by, **{argument: extent})


@given(st.sampled_from([2, "1D"]), NAMES | ANYTHING, NAMES | ANYTHING)
def test_any_keys_of_a_window(window, by, order_by):
    _check_means(window=window, by=by, order_by=order_by)


INDICES = st.builds(slice, VALUES, VALUES, VALUES) | st.slices(4) | ANYTHING


@given(st.sampled_from([FRAME.v, FRAME.v.gpuvec.to_sparse(), TOKENS]), INDICES | st.tuples(INDICES, INDICES))
def test_any_index(column, key):
    with suppress(ag.ArrowGpuError):
        found = column.gpuvec[key]
        found = found.gpuvec.to_numpy() if hasattr(found.dtype, "value_type") else found.to_numpy()
        assert len(found) == len(ROWS)
        assert all(np.isin(chosen, row).all() for chosen, row in zip(found, ROWS, strict=True))


MATRICES = lists_of(lists_of(VALUES, 2))


@given(MATRICES | lists_of(MATRICES | VALUES) | ANYTHING)
def test_any_query_of_tokens(queries):
    with suppress(ag.ArrowGpuError):
        distances, positions = TOKENS.gpuvec.kneighbors(queries, 2, metric="maxsim")
        assert distances.shape == positions.shape
        assert ((positions >= -1) & (positions < len(TOKENS))).all()
