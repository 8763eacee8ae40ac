"""Ids, labels and keys come through conversions, searches and joins unchanged."""

import datetime as dt
from copy import deepcopy
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.other_columns import (
    BIG,
    IN_CUDF,
    ROWS,
    SEEDS,
    assert_labels,
    assert_rows,
    drawn,
    drawn_labels,
    in_arrow,
    in_cudf,
    in_pandas,
    in_polars,
    line,
    plain,
    values_in,
)

HOLDERS = [in_pandas, in_arrow, in_polars]
each_seed = pytest.mark.parametrize("seed", SEEDS)
NEAREST_TO_THE_LAST = [ROWS - 1, ROWS - 2, ROWS - 3]


@each_seed
@pytest.mark.parametrize("hold", HOLDERS)
def test_conversions_and_searches(hold, seed):
    columns = drawn(seed)
    frame = hold(columns | {"v": line()})
    for converted in (ag.to_pandas(frame), ag.to_arrow(frame)):
        assert_rows(converted, columns)
        assert_rows(ag.to_arrow(ag.to_pandas(converted)), columns)
    for convert in (ag.to_pandas, ag.to_arrow):
        assert_rows({name: convert(frame[name]) for name in columns}, columns)
    hits = ag.gpuvec(frame).search([ROWS, 0], 3, on="v")
    assert_rows(hits, columns, NEAREST_TO_THE_LAST)


@each_seed
@pytest.mark.parametrize("hold_right", HOLDERS)
@pytest.mark.parametrize("hold_left", HOLDERS)
def test_joins(hold_left, hold_right, seed):
    columns = drawn(seed)
    full = hold_right(columns | {"v": line()})
    for rows in ([5, None, 0, 5, 9, None, 17, 3], [None, None], list(range(ROWS))):
        left = hold_left({"v": [[-50.0 if at is None else float(at), 0.0] for at in rows]})
        joined = ag.gpuvec(left).join_nearest(full, on="v", how="left", max_distance=0.1)
        assert_rows(joined, columns, rows)
    right = hold_left({"v": [[2.0, 0.0], [7.0, 0.0]]})
    assert_rows(ag.gpuvec(full).join_nearest(right, on="v", max_distance=0.1), columns, [2, 7])


@each_seed
def test_labels(seed):
    labels = drawn_labels(seed)
    frame = pd.DataFrame({"v": ag.tensor(line())}, index=labels)
    # pyarrow's own conversion leaves a range in the metadata.
    for table in (ag.to_arrow(frame), pa.Table.from_pandas(frame)):
        assert_labels(ag.to_pandas(table), labels)
        assert_labels(ag.to_pandas(ag.gpuvec(table).search([ROWS, 0], 3)), labels, NEAREST_TO_THE_LAST)
        joined = ag.gpuvec(table).join_nearest(pa.table({"w": [[2.0, 0.0], [7.0, 0.0]]}), max_distance=0.1)
        assert_labels(ag.to_pandas(joined), labels, [2, 7])
        joined = pd.DataFrame({"w": [[7.0, 0.0]]}).gpuvec.join_nearest(table)
        assert values_in(joined, "label") == plain([labels.get_level_values(0)[7]])


@each_seed
@pytest.mark.parametrize("hold", HOLDERS)
def test_the_right_frames_labels_in_a_left_join(hold, seed):
    labels = drawn_labels(seed)
    right = pd.DataFrame({"v": ag.tensor(line())}, index=labels)
    left = hold({"w": [[7.0, 0.0], [-9.0, 0.0], [0.0, 0.0], [ROWS - 1.0, 0.0]]})
    found = values_in(ag.gpuvec(left).join_nearest(right, how="left", max_distance=0.1), "index_right")
    found = [list(label.values()) if isinstance(label, dict) else label for label in found]
    assert found == plain([labels[7], None, labels[0], labels[-1]])


@pytest.mark.gpu
@each_seed
def test_cudf(seed):
    columns = drawn(seed, IN_CUDF)
    frame = in_cudf(columns | {"v": line()})
    for converted in (ag.to_pandas(frame), frame.gpuvec.to_cpu(), ag.to_arrow(frame)):
        assert_rows(converted, columns)
    assert_rows({name: ag.to_pandas(frame[name]) for name in columns}, columns)
    assert_rows(frame.gpuvec.search([ROWS, 0], 3), columns, NEAREST_TO_THE_LAST)
    left = pd.DataFrame({"w": [[5.0, 0.0], [-9.0, 0.0], [0.0, 0.0]]})
    assert_rows(left.gpuvec.join_nearest(frame, how="left", max_distance=0.1), columns, [5, None, 0])


@pytest.mark.gpu
def test_cudfs_labels():
    frame = in_cudf({"label": [BIG + 1, None, BIG + 3], "v": line(3)}).set_index("label")
    assert plain(list(ag.to_pandas(frame).index)) == [BIG + 1, None, BIG + 3]
    frame.index = pytest.importorskip("cudf").RangeIndex(100, 103, name="label")
    assert ag.to_arrow(frame)["label"].to_pylist() == [100, 101, 102]


def test_a_range_named_as_a_column_keeps_both():
    frame = pd.DataFrame({"id": [7, 8, 9], "v": ag.tensor(line(3))}, pd.RangeIndex(100, 103, name="id"))
    hit = ag.to_pandas(ag.gpuvec(ag.to_arrow(frame)).search([2, 0], 1))
    assert (hit.index.name, hit.index.tolist(), hit["id"].tolist()) == ("id", [102], [9])


def test_a_range_that_no_longer_fits_the_rows_makes_up_no_ids():
    table = pa.Table.from_pandas(pd.DataFrame({"x": [1, 2, 3]}, pd.RangeIndex(100, 103, name="id")))
    assert ag.to_arrow(table.slice(1)).column_names == ["x"]


def test_chunks_with_more_categories_than_their_codes_can_tell():
    parts = [pa.table({"c": pd.Categorical(np.arange(start, start + 100))}) for start in (0, 100)]
    assert ag.to_pandas(pa.concat_tables(parts))["c"].tolist() == list(range(200))


def test_times_keep_their_nanoseconds_and_zones():
    moment = pd.Timestamp(1_700_000_000_000_000_001)
    table = pa.table(
        {
            "time": pa.array([1_001, None], pa.time64("ns")),
            "record": pa.array([{"at": moment}, None], pa.struct({"at": pa.timestamp("ns")})),
            "list": pa.array([[0], []], pa.list_(pa.timestamp("s", "Asia/Tokyo"))),
            "map": pa.array([[("a", BIG + 1), ("b", None)], None], pa.map_(pa.string(), pa.int64())),
        }
    )
    frame = ag.to_pandas(table)
    assert ag.to_arrow(frame["time"]).cast(pa.int64()).to_pylist() == [1_001, None]
    assert frame["record"].tolist() == [{"at": moment}, None]
    assert frame["list"][0][0].isoformat() == "1970-01-01T09:00:00+09:00"
    assert frame["map"][0] == [("a", BIG + 1), ("b", None)]


@pytest.mark.parametrize("cell", [[BIG + 1, 0.5], [2**64 - 1, -1], [2**70 + 1, 1]])
def test_lists_that_no_tensor_holds_exactly_stay_lists(cell):
    assert ag.to_pandas(pd.DataFrame({"ids": [cell, cell]}))["ids"].tolist() == [cell, cell]


@pytest.mark.parametrize("cell", [[2**64 - 1, 1], [BIG + 1, -1]])
def test_equally_long_lists_of_ids_stay_exact(cell):
    assert [row.tolist() for row in ag.to_pandas(pd.DataFrame({"ids": [cell, cell]}))["ids"]] == [cell, cell]


def test_whole_numbers_that_arrow_cannot_hold_name_their_column():
    with pytest.raises(ag.ArrowGpuError, match=r"column 'id'.*astype\(str\)"):
        ag.to_arrow(pd.DataFrame({"id": [10**20, 1]}))


@pytest.mark.parametrize(
    "cells",
    [[UUID(int=7), UUID(int=9), None], [2**64 - 1, BIG + 1, None], ["007", "7", None]],
    ids=["UUIDs", "whole numbers", "text"],
)
def test_python_objects_in_polars_come_as_values_and_not_as_addresses(cells):
    pl = pytest.importorskip("polars")
    if isinstance(cells[0], UUID):
        pytest.importorskip("pyarrow", minversion="27", reason="the oldest pyarrow refuses UUID objects")

    def held(cells):
        return pl.DataFrame({"id": pl.Series(deepcopy(cells), dtype=pl.Object), "v": line(3)})

    frame = held(cells)
    assert values_in(ag.to_pandas(frame), "id") == cells == ag.to_arrow(frame["id"]).to_pylist()
    assert values_in(pd.DataFrame({"w": line(3)}).gpuvec.join_nearest(frame), "id") == cells
    assert frame.gpuvec.join_nearest(held(cells[::-1]), by="id")["index_right"].to_list() == [2, 1, 0]
    hits = frame.gpuvec.search([0, 0], where=("id", "not in", held(cells)["id"][:1]))
    assert hits["id"].to_list() == cells[1:2]


def test_polars_widest_integers_convert_or_are_refused():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"id": pl.Series([2**64 - 1, None, 2**100], dtype=pl.Int128)})
    assert values_in(ag.to_pandas(frame[:2]), "id") == [2**64 - 1, None]
    with pytest.raises(ag.ArrowGpuError, match=r"column 'id'.*cast\(str\)"):
        ag.to_arrow(frame)
    assert ag.to_arrow(frame["id"].cast(str))[2].as_py() == str(2**100)


@pytest.mark.parametrize(
    "categories",
    [
        pd.interval_range(0, 2),
        pd.period_range("2024", periods=2, freq="M"),
        pd.date_range("2024", periods=2, tz="Asia/Tokyo"),
    ],
    ids=["intervals", "periods", "zoned times"],
)
def test_categories_keep_their_own_type(categories):
    frame = pd.DataFrame({"c": pd.Categorical.from_codes([1, -1, 0], categories, ordered=True)})
    table, sink = ag.to_arrow(frame), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    coded = pa.DictionaryArray.from_arrays(pa.array([1, None, 0], pa.int8()), pa.array(categories.array))
    for source in (pa.ipc.open_stream(sink.getvalue()).read_all(), pa.table({"c": coded})):
        assert values_in(ag.to_pandas(source), "c") == [categories[1], None, categories[0]]


@pytest.mark.parametrize(
    "cells",
    [
        [dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 5)],
        [pd.Timestamp("2024"), pd.Timestamp("2024", tz="Asia/Tokyo")],
        [dt.time(1, tzinfo=dt.UTC), None],
    ],
)
def test_times_that_no_one_arrow_type_holds_are_refused(cells):
    with pytest.raises(ag.ArrowGpuError, match=r"column 'at'.*(to_datetime|astype)"):
        ag.to_arrow(pd.DataFrame({"at": pd.Series(cells, dtype=object)}))
