"""Seeded frames of many column types, with the Python values that every trip must give back.

Frames are built and read with each library's own calls, never with arrowgpu's conversions.
"""

from datetime import date, time
from decimal import Decimal
from functools import partial
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

SEEDS = range(6)
ROWS = 24
BIG = 2**62
ZONE = "Asia/Tokyo"


def _moment(draw, zone=None):
    return pd.Timestamp(1_700_000_000_000_000_000 + draw.randrange(10**15), tz=zone)


def _ids(draw):
    return [draw.choice([None, BIG + draw.randrange(9)]) for _ in range(draw.randrange(4))]


# name: (Arrow type, pandas dtype, a value)
KINDS = {
    "int64": (pa.int64(), "Int64", lambda draw: draw.choice([BIG, -BIG]) + draw.randrange(99)),
    "uint64": (pa.uint64(), "UInt64", lambda draw: 2**64 - 1 - draw.randrange(99)),
    "int8": (pa.int8(), "Int8", lambda draw: draw.randrange(-128, 128)),
    "python_int": (pa.int64(), object, lambda draw: BIG + draw.randrange(99)),
    "python_uint": (pa.uint64(), object, lambda draw: 2**64 - 1 - draw.randrange(99)),
    "arrow_int": (pa.int64(), "int64[pyarrow]", lambda draw: BIG + draw.randrange(99)),
    "flag": (pa.bool_(), "boolean", lambda draw: draw.random() < 0.5),
    "float": (pa.float64(), "float64", lambda draw: 1.7e9 + draw.random()),
    "text": (pa.string(), "string", lambda draw: draw.choice(["007", "7", "", "NA", "nan", "é", "1e3"])),
    "bytes": (pa.binary(), object, lambda draw: draw.randbytes(2) + b"\0"),
    "decimal": (pa.decimal128(24, 2), object, lambda draw: Decimal(10**22 + draw.randrange(999)) / 100),
    "date": (pa.date32(), object, lambda draw: date(draw.choice([1, 2024, 9999]), 1, draw.randrange(1, 9))),
    "time": (pa.time64("us"), object, lambda draw: time(3, 4, 5, draw.randrange(10**6))),
    "moment": (pa.timestamp("ns"), "datetime64[ns]", _moment),
    "python_moment": (pa.timestamp("ns"), object, _moment),
    "zoned": (pa.timestamp("ns", ZONE), f"datetime64[ns, {ZONE}]", partial(_moment, zone=ZONE)),
    "duration": (pa.duration("ns"), "timedelta64[ns]", lambda draw: pd.Timedelta(BIG + draw.randrange(99))),
    "category": (pa.dictionary(pa.int8(), pa.string()), "category", lambda draw: f"0{draw.randrange(99)}"),
    "id_category": (pa.dictionary(pa.int8(), pa.int64()), "category", lambda draw: BIG + draw.randrange(9)),
    "id_list": (pa.list_(pa.int64()), object, _ids),
    "tags": (pa.list_(pa.string()), object, lambda draw: ["a", "007"][: draw.randrange(3)]),
    "record": (
        pa.struct({"id": pa.int64(), "name": pa.string()}),
        object,
        lambda draw: {"id": draw.choice([None, BIG + 1, BIG + 3]), "name": "007"},
    ),
}  # fmt: skip
IN_CUDF = ["int64", "uint64", "int8", "flag", "float", "text", "moment", "duration"]


def drawn(seed, kinds=KINDS):
    """The values of each column. Some have no null, and some many."""
    draw, columns = Random(seed), {}
    for name in kinds:
        share = draw.choice([0, 0.1, 0.6])
        columns[name] = [None if draw.random() < share else KINDS[name][2](draw) for _ in range(ROWS)]
    return columns


def drawn_labels(seed):
    """A named index of each kind in turn."""
    ids = [BIG + 2 * at + 1 for at in range(ROWS)]
    return [
        pd.RangeIndex(100, 100 + ROWS, name="label"),
        pd.RangeIndex(BIG + 1, BIG + 1 - 3 * ROWS, -3, name="label"),
        pd.Index([None, *ids[1:]], dtype="Int64", name="label"),
        pd.MultiIndex.from_arrays(
            [pd.array([*ids[1:], None], "Int64"), ["007", "7"] * (ROWS // 2)], names=["label", "part"]
        ),
        pd.Index([f"{at // 2:03}" for at in range(ROWS)], name="label"),
        pd.RangeIndex(ROWS, name="label"),
    ][seed % 6]


def line(count=ROWS):
    """Vectors in which row i is the nearest to `[i, 0]`."""
    return [[float(at), 0.0] for at in range(count)]


def in_arrow(columns):
    def array(name, values):
        kind = KINDS[name][0] if name in KINDS else None
        if kind is not None and pa.types.is_dictionary(kind):
            return pa.array(values, kind.value_type).dictionary_encode().cast(kind)
        return pa.array(values, kind)

    return pa.table({name: array(name, values) for name, values in columns.items()})


def in_pandas(columns):
    def series(name, values):
        objects, dtype = pd.Series(values, dtype=object), KINDS[name][1] if name in KINDS else object
        if dtype == "category":
            return pd.Series(pd.Categorical(objects, sorted(set(values) - {None})))
        is_numpys = dtype in ("Int64", "UInt64", "Int8", "boolean") and None not in values
        return pd.Series(values, dtype=dtype.lower().removesuffix("ean") if is_numpys else dtype)

    return pd.DataFrame({name: series(name, values) for name, values in columns.items()})


def in_polars(columns):
    return pytest.importorskip("polars").from_arrow(in_arrow(columns))


def in_cudf(columns):
    return pytest.importorskip("cudf").DataFrame.from_arrow(in_arrow(columns))


def plain(value):
    """A cell as Python values, with None for any null. Floats are marked: 2.0**62 equals 2**62."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(part) for part in value]
    if pd.isna(value):
        return None
    if isinstance(value, float | np.floating):
        return "float", float(value)
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    return value.item() if isinstance(value, np.integer | np.bool_) else value


def values_in(frame, name):
    column = frame[name]
    column = column.to_arrow() if hasattr(column, "to_arrow") else column
    if isinstance(column, pd.Series) and column.dtype == "category":
        return [None if code < 0 else plain(column.cat.categories[code]) for code in column.cat.codes]
    return plain(column.to_pylist() if hasattr(column, "to_pylist") else list(column))


def assert_rows(frame, columns, rows=range(ROWS)):
    """`frame` has these rows of `columns`, and nulls for a row of None."""
    for name, values in columns.items():
        assert values_in(frame, name) == plain([None if at is None else values[at] for at in rows]), name


def assert_labels(frame, labels, rows=range(ROWS)):
    assert frame.index.names == labels.names
    assert plain(list(frame.index)) == plain([labels[at] for at in rows])
