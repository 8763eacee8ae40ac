"""Filters that the libraries' own comparisons get wrong, or differ on."""

import datetime as dt
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag

TAGS = pa.array([["private", "hr"], ["news"], [], None])
LEVELS = pa.DictionaryArray.from_arrays(
    pa.array([2, 0, 1, None], "int8"), ["low", "mid", "high"], ordered=True
)
DAYS = pa.array([dt.date(2024, 1, 1), dt.date(2024, 1, 2), None, dt.date(2024, 1, 3)])
NOON = pd.Timestamp("2024-01-02T12:00").value
NAIVE = pa.array([NOON - 1, NOON, NOON + 1, None], pa.timestamp("ns"))
ZONED = NAIVE.cast(pa.timestamp("ns", "Europe/Paris"))
PRICES = pa.array([*map(Decimal, ["19.98", "19.99", "20.00"]), None], pa.decimal128(6, 2))
IDS = pa.array([1, 2**53, 2**53 + 1, None])
KEYS = [UUID(int=value) for value in (1, 2**100, 2**127, 256)]

ANSWERED = [
    (TAGS, "not in", ["private"], [1, 2]),
    (TAGS, "in", ["private", "news"], [0, 1]),
    (pa.array([[1, 2], [3, 4], [2, 5], [6, 7]]), "not in", [2], [1, 3]),
    (pa.array([[["a"], []], [["b"]], [], [["c", "a"]]]), "in", ["a"], [0, 3]),
    (LEVELS, ">=", "mid", [0, 2]),
    (LEVELS, "<", "high", [1, 2]),
    (LEVELS, "!=", "unheard of", [0, 1, 2]),
    (DAYS, "==", "2024-01-02", [1]),
    (DAYS, "==", pd.Timestamp("2024-01-02"), [1]),
    (DAYS, "<", "2024-01-02T00:00:01", [0, 1]),
    (DAYS, "in", pd.Series(pd.to_datetime(["2024-01-03", None])), [3]),
    (DAYS, ">=", "2024", [0, 1, 3]),
    (DAYS, ">", "2024/1/2", [3]),
    (DAYS, ">", "Jan 2, 2024", [3]),
    (DAYS, "==", "2024Q1", [0]),
    (NAIVE, ">", "2024-01-02 12:00:00.000000000", [2]),
    (NAIVE, "<", dt.date(9999, 1, 1), [0, 1, 2]),
    (ZONED, "==", "2024-01-02T07:00-05:00", [1]),
    (PRICES, "<=", 19.99, [0, 1]),
    (PRICES, "in", [19.99, 20], [1, 2]),
    (IDS, "==", float(2**53), [1]),
    (IDS, "not in", [0.5, 2**53 + 1], [0, 1]),
    (pa.array([key.bytes for key in KEYS]), "not in", [str(KEYS[0]), KEYS[3]], [1, 2]),
    (pa.array(list(map(str, KEYS))), "==", KEYS[2], [2]),
    (pa.array(["a", "é", "b", None]), "==", "é".encode(), [1]),
]

REFUSED = [
    (IDS, "in", ["1"], "found the str '1'; give a number"),
    (TAGS, "!=", "private", "test its elements with 'in' or 'not in'"),
    (TAGS, "not in", [1], "give text"),
    (LEVELS, ">", "unheard of", "no place in their order.*'low', 'mid', 'high'"),
    (DAYS, "==", "01/02/2024", "ISO text"),
    (ZONED, ">", "2024-01-02", "the column has a time zone and the value has none"),
    (NAIVE, ">", "2024-01-02T00:00Z", "the value has a time zone and the column has none"),
]


def loaded(carrier, column):
    if not carrier.holds(column.type):
        pytest.skip(f"this way of holding a column has no {column.type}")
    return carrier.load(column)


def name(case):
    return f"{case[0].type} {case[1]} {case[2]!r:.30}"


@pytest.mark.parametrize(("column", "op", "value", "expected"), ANSWERED, ids=map(name, ANSWERED))
def test_the_rows_that_pass(carrier, column, op, value, expected):
    assert loaded(carrier, column)(("x", op, value)) == expected


@pytest.mark.parametrize(("column", "op", "value", "message"), REFUSED, ids=map(name, REFUSED))
def test_the_same_refusal(carrier, column, op, value, message):
    with pytest.raises(TypeError, match=f"column 'x' holds .*{message}") as caught:
        loaded(carrier, column)(("x", op, value))
    assert isinstance(caught.value, ag.ArrowGpuError)
