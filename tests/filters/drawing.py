"""Random columns, and literals whose meaning is known because they were written from it.

A meaning is a plain Python value that compares exactly: a number, text, bytes, or nanoseconds.
"""

import datetime as dt
import math
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

STEPS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAY = 86_400 * 10**9
A_DATE, A_TIME, A_SPAN = dt.date(2024, 1, 2), dt.time(12), dt.timedelta(1)


class Scalars:
    """`pool` has the meanings that cells take, and `wrong` literals that must be refused."""

    is_ordered = False

    def cell(self, random):
        return random.choice(self.pool)

    def array(self, cells):
        return pa.array(cells, self.type)

    def literal(self, random):
        """As it is written, and what it means."""
        meaning = random.choice(self.pool)
        return meaning, meaning


class Integers(Scalars):
    wrong = ("1", b"1", A_DATE, A_SPAN)

    def __init__(self, name):
        self.type, limits = pa.type_for_alias(name), np.iinfo(name)
        near = (limits.min, -1, 0, 1, 7, 2**24, 2**53, 2**53 + 1, 2**62 + 1, limits.max - 1, limits.max)
        self.pool = [value for value in near if limits.min <= value <= limits.max]

    def literal(self, random):
        near = random.choice(self.pool)
        meaning = random.choice(
            [near, near, near + 1, near - 1, float(near), near + 0.5, -(2**70), 2**64, math.inf, -1e300]
        )
        spellings = [meaning, Decimal(meaning)]
        if isinstance(meaning, float) or abs(meaning) < 2**63:
            spellings += [np.array(meaning)[()], pa.scalar(meaning)]
        return random.choice(spellings), meaning


class Floats(Scalars):
    wrong = ("0.1", A_DATE)

    def __init__(self, name):
        self.type, self.round = pa.type_for_alias(name), lambda value: float(np.dtype(name).type(value))
        self.exact = 2 ** (np.finfo(name).nmant + 1)
        self.written = [0.0, -0.0, 0.1, 0.2, -2.5, 19.99, float(self.exact), math.inf, -math.inf]
        self.pool = [*map(self.round, self.written), math.nan]

    def array(self, cells):
        values = np.array([cell or 0 if cell != 0 else cell for cell in cells], self.type.to_pandas_dtype())
        return pa.array(values, mask=np.array([cell is None for cell in cells], bool))

    def literal(self, random):
        if random.random() < 0.4:
            meaning = random.choice([0, 1, self.exact, self.exact + 1, self.exact - 1, 10**400, 1e300])
            return meaning, meaning
        written = random.choice(self.written)
        return random.choice([written, Decimal(repr(written)), np.float64(written)]), self.round(written)


class Decimals(Scalars):
    wrong = ("19.99", A_DATE)

    def __init__(self, kind):
        most = Decimal(f"{'9' * kind.precision}e-{kind.scale}")
        self.type = kind
        self.pool = [*map(Decimal, ["19.99", "20.00", "0.10", "0.00", "-19.99"]), most, most.copy_negate()]

    def literal(self, random):
        if random.random() < 0.4:
            return super().literal(random)
        text = random.choice(["19.99", "19.985", "19.991", "0.1", "20", "-19.99", "0", "1e60", "-1e-60"])
        return random.choice([float, Decimal])(text), Fraction(text)


class Booleans(Scalars):
    type, pool, wrong = pa.bool_(), (False, True), ("true", 2)

    def literal(self, random):
        meaning = random.choice(self.pool)
        return random.choice([bool, np.bool_, int])(meaning), meaning


class Text(Scalars):
    pool = ("", "a", "A", "a ", "a\0", "a\0b", "ab", "1", "nan", "é", "\uffff", "😀")
    wrong = (1, 1.5, True, A_DATE)

    def __init__(self, kind):
        self.type = kind


class Bytes(Scalars):
    type, pool, wrong = pa.binary(), (b"", b"\0", b"a", b"a\0", b"\x7f", b"\xff"), (1, A_DATE)


class Uuids(Scalars):
    type, wrong = pa.uuid(), ("not-a-uuid", 1, b"short")
    pool = tuple(UUID(int=value).bytes for value in (0, 1, 256, 2**64, 2**127 - 1, 2**127, 2**128 - 1))

    def array(self, cells):
        return pa.ExtensionArray.from_storage(self.type, pa.array(cells, pa.binary(16)))

    def literal(self, random):
        value = UUID(bytes=random.choice(self.pool))
        return random.choice([value, str(value), str(value).upper(), value.hex, value.bytes]), value.bytes


class Counts(Scalars):
    """Dates, times and durations: whole steps of nanoseconds."""

    def array(self, cells):
        counts = [None if cell is None else cell // self.step for cell in cells]
        return pa.array(counts, f"int{self.type.bit_width}").view(self.type)

    def literal(self, random):
        meaning = random.choice(self.pool) + random.choice([0, 0, 0, 1, 1000, self.step - 1])
        return random.choice(self.spellings(random, meaning)), meaning


class Moments(Counts):
    def __init__(self, kind):
        self.type, self.zone = kind, getattr(kind, "tz", None)
        self.step = STEPS[kind.unit] if pa.types.is_timestamp(kind) else DAY
        # The last is when the clocks of Paris go back.
        starts = (0, 19_724 * DAY, -25_000 * DAY, 1_729_990_800 * 10**9)
        self.pool = [(start // self.step + more) * self.step for start in starts for more in (-1, 0, 1)]
        other_zoning = ["2024-01-02", A_DATE, pd.Timestamp(A_DATE)] if self.zone else ["2024-01-02T00:00Z"]
        self.wrong = (20240102, "yesterday", "now", "01/02/2024", "2024-13-01", A_TIME, *other_zoning)

    def spellings(self, random, meaning):
        seconds, rest = divmod(meaning, 10**9)
        moment, stamp = dt.datetime(1970, 1, 1) + dt.timedelta(seconds=seconds), pd.Timestamp(meaning)
        if self.zone:
            zone = ZoneInfo(random.choice(["UTC", "Europe/Paris", "America/St_Johns"]))
            moment, stamp = moment.replace(tzinfo=dt.UTC).astimezone(zone), stamp.tz_localize("UTC")
            stamp = stamp.tz_convert(zone) if meaning > 0 else stamp
        text = moment.isoformat(random.choice("T "))
        found = [
            stamp,
            f"{text[:19]}.{rest:09}{text[19:]}",
            pa.scalar(meaning, pa.timestamp("ns", self.zone)),
        ]
        if not rest % 1000:
            found.append(moment.replace(microsecond=rest // 1000))
        if not self.zone:
            found.append(np.datetime64(meaning, "ns"))
            found += [] if meaning % DAY else [moment.date(), text[:10], np.datetime64(text[:10])]
        return found


class Times(Counts):
    wrong = (12, "noon", "12:00Z", A_DATE)

    def __init__(self, kind):
        self.type, self.step = kind, STEPS[kind.unit]
        self.pool = [0, self.step, DAY // 2, DAY // 2 + self.step, DAY - 10**9]

    def spellings(self, random, meaning):
        seconds, rest = divmod(meaning, 10**9)
        time = dt.time(seconds // 3600, seconds // 60 % 60, seconds % 60)
        found = [f"{time}.{rest:09}", pa.scalar(meaning, pa.time64("ns"))]
        return found if rest % 1000 else [*found, time.replace(microsecond=rest // 1000)]


class Durations(Counts):
    wrong = (90, "90", "P1M", "PT1.5H", A_DATE)

    def __init__(self, unit):
        self.type, self.step = pa.duration(unit), STEPS[unit]
        self.pool = [start + more * self.step for start in (0, 90 * 10**9, -3 * DAY) for more in (-1, 0, 1)]

    def spellings(self, random, meaning):
        seconds, rest = divmod(abs(meaning), 10**9)
        text = f"{'-' * (meaning < 0)}PT{seconds}.{rest:09}S"
        found = [pd.Timedelta(meaning), np.timedelta64(meaning, "ns"), text]
        return found if meaning % 1000 else [*found, dt.timedelta(microseconds=meaning // 1000)]


class Categories:
    """All but the first two of another type's values, backwards."""

    def __init__(self, inner, is_ordered):
        self.inner, self.is_ordered, self.order = inner, is_ordered, list(inner.pool[:1:-1])
        self.type = pa.dictionary(pa.int8(), inner.type, is_ordered)
        self.literal, self.wrong = inner.literal, inner.wrong

    def cell(self, random):
        return random.choice(self.order)

    def array(self, cells):
        codes = pa.array([None if cell is None else self.order.index(cell) for cell in cells], pa.int8())
        return pa.DictionaryArray.from_arrays(codes, self.inner.array(self.order), ordered=self.is_ordered)


class Lists:
    is_ordered = False

    def __init__(self, inner, make=pa.ListArray):
        self.inner, self.make, self.literal, self.wrong = inner, make, inner.literal, inner.wrong
        self.type = self.array([]).type

    def cell(self, random):
        return [
            None if random.random() < 0.02 else self.inner.cell(random) for _ in range(random.randrange(4))
        ]

    def array(self, cells):
        offsets = np.cumsum([0, *(len(cell or ()) for cell in cells)])
        elements = self.inner.array([element for cell in cells for element in cell or ()])
        return self.make.from_arrays(
            offsets, elements, mask=pa.array([cell is None for cell in cells], "bool")
        )


class Words(Text):
    """pandas' hash table for categories ends text at a zero byte."""

    pool = tuple(word for word in Text.pool if "\0" not in word)


TYPES = [
    *map(Integers, ["int8", "uint8", "int32", "int64", "uint64"]),
    *map(Floats, ["float16", "float32", "float64"]),
    *map(Decimals, [pa.decimal128(9, 2), pa.decimal128(18, 2), pa.decimal128(38, 4), pa.decimal256(50, 10)]),
    *map(Text, [pa.string(), pa.large_string(), pa.string_view()]),
    Booleans(),
    Bytes(),
    Uuids(),
    *map(Moments, [pa.date32(), *map(pa.timestamp, STEPS)]),
    *map(Moments, [pa.timestamp("us", "UTC"), pa.timestamp("ns", "Europe/Paris")]),
    *map(Times, [pa.time32("ms"), pa.time64("us"), pa.time64("ns")]),
    *map(Durations, ["s", "ns"]),
    *(
        Categories(inner, is_ordered)
        for inner in (Words(pa.string()), Integers("int64"), Moments(pa.timestamp("ns")))
        for is_ordered in (False, True)
    ),
    *map(Lists, [Text(pa.string()), Integers("int64"), Floats("float64"), Moments(pa.date32())]),
    Lists(Text(pa.string()), pa.LargeListArray),
]
