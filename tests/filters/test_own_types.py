"""Columns, and ways of sending a filter, that only one library has."""

import datetime as dt
import json
from decimal import Decimal
from enum import Enum
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.extensions.arrow.polars_columns import to_polars
from arrowgpu.flight.server.service import Server
from tests.filters.carriers import line, table_of

Colour = Enum("Colour", "RED BLUE")


def frame_of(values):
    return pd.DataFrame({"id": np.arange(len(values)), "x": values, "v": ag.tensor(line(len(values)))})


def objects(*cells):
    return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)


def passing(frame, op, value):
    hits = ag.gpuvec(frame).search([0], on="v", where=("x", op, value), columns=["id"])
    return (
        (hits.compute(scheduler="synchronous") if hasattr(hits, "compute") else hits)["id"]
        .to_numpy()
        .tolist()
    )


@pytest.mark.parametrize(
    ("values", "op", "value", "expected"),
    [
        (objects("a", 1, None, 2.5), "in", ["a", 2.5], [0, 3]),
        (objects("a", 1, None, 2.5), "!=", 1, [0, 3]),
        (objects("news", ["private"], {"private"}, ("hr",), "private"), "not in", ["private"], [0, 3]),
        (objects(2**70, 2**70 + 1, float(2**70), np.int64(3)), "<=", float(2**70), [0, 2, 3]),
        (objects(np.float32(0.1), np.float32(0.2), np.float32("nan")), "!=", 0.1, [1]),
        (objects(Decimal("NaN"), Decimal("0.1"), Decimal("1e40")), ">=", 0.1, [1, 2]),
        (objects(dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 1), pd.NaT), "==", "2024-01-02", [0]),
        (objects(np.datetime64("2024-01-02"), np.datetime64("NaT")), "!=", "2024-01-03", [0]),
        (objects((1, 2), (2, 1)), "in", [(1, 2)], [0]),
        (objects(Colour.RED, None, Colour.BLUE), "!=", Colour.RED, [2]),
        (objects(None, None), "not in", ["a"], []),
        (objects("\ud800", "a", None), "!=", "a", [0]),
        (np.array([1, 2, 3], ">i4"), ">", 1, [1, 2]),
        (np.array([1, 2, 3], np.longdouble), ">", 1, [1, 2]),
        (np.array([1j, 2, 3]), "==", 1j, [0]),
        (pd.arrays.SparseArray([0, 2**53 + 1, 2**53]), "==", float(2**53), [2]),
        (pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M"), "!=", "2024-01", [2]),
        (pd.cut([1, 5, 9], [0, 3, 6, 9]), ">=", pd.Interval(3, 6), [1, 2]),
        (pd.Categorical([*"abcdefghij", None]), "not in", [*"acegiz"], [1, 3, 5, 7, 9]),
        (pd.Categorical([None, None], ordered=True), ">", "a", []),
        (pd.to_timedelta([1, 2], "D"), ">", "1 day", [1]),
        (pd.to_timedelta([1, 2], "D"), ">", pd.offsets.Hour(24), [1]),
    ],
    ids=lambda value: repr(value)[:16],
)
def test_pandas(values, op, value, expected):
    assert passing(frame_of(values), op, value) == expected


@pytest.mark.parametrize(("op", "value"), [(">", 0), ("not in", [1, dt.date(2024, 1, 2)])])
def test_objects_of_several_types_refuse_what_they_cannot_compare(op, value):
    with pytest.raises(ag.ArrowGpuError, match="holds object and cannot be tested"):
        passing(frame_of(objects("a", 1)), op, value)


def test_polars():
    pl = pytest.importorskip("polars")
    keys = [UUID(int=1), None, UUID(int=2)]
    for column, op, value in [
        (pl.Series([2**100, None, 2**100 + 1], dtype=pl.Int128), ">", float(2**100)),
        (pl.Series(keys, dtype=pl.Object), "!=", str(keys[0])),
        (to_polars("x", pa.array([key and key.bytes for key in keys], pa.uuid())), "!=", str(keys[0])),
        (pl.Series([["a"], None, ["b"]], dtype=pl.List(pl.Categorical)), "not in", ["a"]),
        (pl.Series([["a", "b"], None, ["b", "c"]], dtype=pl.Array(pl.String, 2)), "not in", ["a"]),
    ]:
        assert passing(pl.DataFrame({"id": range(3), "x": column, "v": line(3)}), op, value) == [2]


@pytest.mark.parametrize(
    ("column", "op", "value"),
    [
        (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]), ">", "a"),
        (pa.array([["a"], None, ["b"]], pa.list_view(pa.string())), "not in", ["a"]),
        (pa.array([0, None, 86_400_000], pa.date64()), "==", "1970-01-02"),
        (pa.array(["a", None, "b"]).dictionary_encode(null_encoding="encode"), "!=", "a"),
        (pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, None, 7], "int8")), "==", True),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_pyarrow(column, op, value):
    assert passing(table_of(column), op, value) == [2]


def ordered_chunks(*orders):
    return table_of(
        pa.chunked_array(
            [pa.DictionaryArray.from_arrays(range(len(order)), order, ordered=True) for order in orders]
        )
    )


def test_chunks_that_have_some_of_the_ordered_categories():
    assert passing(ordered_chunks(["low", "mid"], ["mid", "high"], ["high", "top"]), ">", "mid") == [3, 4, 5]


@pytest.mark.parametrize("second", [["high", "top"], ["mid", "low"]])
def test_chunks_that_leave_the_order_in_doubt(second):
    with pytest.raises(ag.ArrowGpuError, match="do not agree on one order"):
        passing(ordered_chunks(["low", "mid"], second), ">", "mid")


def test_a_struct_is_refused_with_a_way_out():
    with pytest.raises(ag.ArrowGpuError, match=r"holds struct.*give a boolean mask"):
        passing(table_of(pa.array([{"a": 1}])), "==", 1)


class TestDask:
    @pytest.fixture
    def dd(self):
        pytest.importorskip("dask", "2025.1")
        return pytest.importorskip("dask.dataframe")

    @pytest.mark.parametrize("make", [list, tuple, set, np.array])
    def test_lists_that_dask_made_text_are_refused_and_both_ways_out_work(self, dd, make):
        import dask

        tags = [[], ["private", "hr"], ["news"]]
        frame = frame_of(objects(*map(make, tags)))
        with pytest.raises(ag.ArrowGpuError, match=r"lists as text.*convert-string.*ArrowDtype"):
            passing(dd.from_pandas(frame, 2), "not in", ["private"])
        with dask.config.set({"dataframe.convert-string": False}):
            kept = dd.from_pandas(frame, 2)
        typed = dd.from_pandas(frame_of(pd.array(tags, pd.ArrowDtype(pa.list_(pa.string())))), 2)
        assert passing(kept, "not in", ["private"]) == passing(typed, "not in", ["private"]) == [0, 2]

    def test_text_in_brackets_is_still_text(self, dd):
        frame = dd.from_pandas(frame_of(["[deleted]", '["a"]', "a"]), 3)
        assert passing(frame, "not in", ["a"]) == [0, 1]

    def test_decimals_that_dask_made_text_are_explained(self, dd):
        with pytest.raises(ag.ArrowGpuError, match="convert-string"):
            passing(dd.from_pandas(frame_of([Decimal("19.99")]), 1), "<=", 19.99)

    def test_categories_that_the_metadata_lacks(self, dd):
        levels = pd.Categorical([3, 1, 2, 3], [3, 2, 1], ordered=True)
        frame = dd.from_pandas(frame_of(levels), 2)
        assert passing(frame.assign(x=frame.x.cat.as_unknown()), ">=", 2) == [1, 2]


@pytest.mark.parametrize(
    ("values", "literal"),
    [
        (pd.to_datetime([0, 1], utc=True), {"timestamp": "1970-01-01T01:00:00.000000001+01:00"}),
        ([dt.date(2024, 1, 1), dt.date(2024, 1, 2)], {"date": "2024-01-02"}),
        ([dt.date(2024, 1, 1), dt.date(2024, 1, 2)], "2024-01-02"),
        ([dt.time(1), dt.time(2)], {"time": "02:00:00"}),
        (pd.to_timedelta([0, -1]), {"duration": "P-1DT23H59M59.999999999S"}),
        (pd.to_timedelta([0, 1], "D"), {"duration": "1 day"}),
        ([Decimal("1.00"), Decimal("1.10")], {"decimal": "1.10"}),
        ([b"", b"\xff"], {"bytes": "/w=="}),
        (pa.array([bytes(16), UUID(int=1).bytes], pa.uuid()), {"uuid": str(UUID(int=1))}),
    ],
    ids=lambda value: repr(value)[:16],
)
def test_literals_from_a_plain_flight_client(values, literal):
    command = {"version": 1, "command": "search", "table": "t", "query": [0], "where": [["x", "==", literal]]}
    server = Server()
    try:
        with ag.connect(server.address) as ours, flight.connect(server.address) as plain:
            ours.put("t", table_of(values if isinstance(values, pa.Array) else pa.array(values)))
            assert plain.do_get(flight.Ticket(json.dumps(command))).read_all()["id"].to_pylist() == [1]
    finally:
        server.close()


def test_dicts_are_refused_as_structs_are():
    frame = pd.DataFrame({"x": [{"private": 1}], "v": ag.tensor([[0.0]])})
    with pytest.raises(ag.ArrowGpuError, match=r"dicts; give a boolean mask"):
        frame.gpuvec.search([0], where=("x", "not in", ["private"]))


def test_a_tensor_of_integers_is_tested_as_lists(device):
    frame = pd.DataFrame(
        {"x": ag.tensor([[1, 2], None, [3, 4]]).to_device(device), "v": ag.tensor([[0.0]] * 3)}
    )
    assert frame.gpuvec.search([0], on="v", where=("x", "not in", [1])).index.tolist() == [2]


@pytest.mark.parametrize(
    "cell",
    [[["private"]], [dt.date(2024, 1, 2)], [Decimal(1)], (UUID(int=1),), [[], [None, "private"]]],
    ids=repr,
)
def test_any_list_that_dask_made_text_of_is_refused(cell):
    pytest.importorskip("dask", "2025.1")
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame({"x": [cell], "v": ag.tensor([[0.0]])}), npartitions=1)
    with pytest.raises(ag.ArrowGpuError, match=r"lists as text.*convert-string"):
        frame.gpuvec.search([0], where=("x", "not in", ["private"])).compute()


@pytest.mark.parametrize(
    ("op", "value", "expected"),
    [
        ("==", "2024-01-02", [1, 2]),
        ("in", ["2024-01-02T05:00", "2024-01-01"], [0, 3]),
        ("!=", "2024-01-02", [0, 3]),
        (">", "2024-01-02", [3]),
        ("<=", "2024-01-02T01:00", [0, 1, 2]),
    ],
)
@pytest.mark.parametrize("null", [None, pd.NaT])
def test_times_among_dates(op, value, expected, null):
    day = dt.date(2024, 1, 2)
    cells = [dt.date(2024, 1, 1), day, pd.Timestamp(day), dt.datetime(2024, 1, 2, 5), null]
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object), "v": ag.tensor([[0.0]] * 5)})
    assert frame.gpuvec.search([0], where=("x", op, value)).index.tolist() == expected


@pytest.mark.parametrize("op", ["in", "not in"])
@pytest.mark.parametrize("make", [str, lambda day: dt.date(2020, 1, 1) + dt.timedelta(day)])
def test_a_long_column_of_objects_against_a_list(make, op):
    cells = [None if at % 11 == 10 else make(at % 97) for at in range(5000)]
    wanted = [make(at) for at in range(0, 120, 4)]
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object), "v": ag.tensor(np.arange(5000.0)[:, None])})
    passing = [at for at, cell in enumerate(cells) if cell is not None and (cell in wanted) == (op == "in")]
    assert frame.gpuvec.search([0], k=5000, where=("x", op, wanted)).index.tolist() == passing
