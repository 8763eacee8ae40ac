"""`columns` and `filters`: the rows and types of the whole file, for the cost of those asked for."""

import io
import operator
from datetime import date
from decimal import Decimal
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowgpu as ag
from arrowgpu.io import parquet

ROWS = 40
LEVELS = ["low", "mid", "high"]
# name: (Arrow type, the values it draws from, in their order)
KINDS = {
    "id": (pa.int64(), [-(2**62), 0, 2**62, 2**62 + 1]),
    "unsigned": (pa.uint64(), [0, 2**63 - 1, 2**63, 2**64 - 1]),
    "small": (pa.uint8(), [0, 127, 128, 255]),
    "score": (pa.float64(), [-np.inf, -0.0, 0.0, 0.1, np.nan]),
    "flag": (pa.bool_(), [False, True]),
    "a.b": (pa.string(), ["", "007", "7", "z" * 5000, "é"]),
    "price": (pa.decimal128(6, 2), [Decimal("-1.50"), Decimal("19.99"), Decimal("20.00")]),
    "day": (pa.date32(), [date(1960, 1, 1), date(2024, 1, 2), date(2024, 1, 3)]),
    "at": (pa.timestamp("ns", "UTC"), [pd.Timestamp(at, tz="UTC") for at in (-1, 10**18, 10**18 + 1)]),
    "level": (pa.dictionary(pa.int8(), pa.string(), ordered=True), LEVELS),
    "tags": (pa.list_(pa.string()), [[], ["hr"], ["hr", "private"], ["news"]]),
}
OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}


def drawn_columns(draw):
    """In runs, so that the statistics of row groups differ."""
    columns = {}
    for name, (_, values) in KINDS.items():
        choices = values + [None] * draw.randrange(2)
        runs = [[draw.choice(choices)] * draw.choice([1, 4, 9]) for _ in range(ROWS)]
        columns[name] = [value for run in runs for value in run][:ROWS]
    return columns


def table_of(columns):
    arrays = {name: pa.array(values, KINDS[name][0]) for name, values in columns.items() if name != "level"}
    codes = pa.array([level and LEVELS.index(level) for level in columns["level"]], pa.int8())
    arrays["level"] = pa.DictionaryArray.from_arrays(codes, LEVELS, ordered=True)
    arrays["a"] = [{"b": row, "c": -row} for row in range(ROWS)]
    arrays["tokens"] = [[row] * (2 if row < ROWS - 4 else 3) for row in range(ROWS)]
    arrays["embedding"] = [None if row < 8 else [row, 0.5] for row in range(ROWS)]
    return pa.table({"row": range(ROWS), **arrays})


def drawn_triple(draw):
    name = draw.choice(list(KINDS))
    values = ["hr", "private", "none"] if name == "tags" else [v for v in KINDS[name][1] if v == v]
    op = draw.choice(["in", "not in"] + ([] if name == "tags" else list(OPERATORS)))
    return name, op, draw.sample(values, draw.randrange(3)) if op.endswith("in") else draw.choice(values)


def passes(cell, name, op, value):
    if cell is None or cell != cell:
        return False
    if op.endswith("in"):
        return any(one in value for one in (cell if name == "tags" else [cell])) == (op == "in")
    return OPERATORS[op](*(map(LEVELS.index, (cell, value)) if name == "level" else (cell, value)))


@pytest.mark.parametrize("layout", ["row groups", "parts", "partitions", "ipc"])
@pytest.mark.parametrize("seed", range(4))
def test_a_filter_gives_the_passing_rows_of_the_whole(tmp_path, monkeypatch, layout, seed):
    draw = Random(seed)
    columns = drawn_columns(draw)
    table, path = table_of(columns), tmp_path / "a.parquet"
    monkeypatch.setattr(parquet, "_SMALLEST_GROUP_READ_ALONE", (seed % 2) << 30)
    monkeypatch.setattr(parquet, "_ROW_GROUP_ROWS", 3)
    if layout == "row groups":
        pq.write_table(table, path, row_group_size=4, write_statistics=seed != 3)
    elif layout == "parts":
        path.mkdir()
        for start in range(0, ROWS, 12):
            pq.write_table(table[start : start + 12], path / f"{start}.parquet", row_group_size=4)
    elif layout == "partitions":
        ag.write(table, path, partition_by=[["id"], ["level", "flag"], ["day"], ["at", "price"]][seed])
    else:
        ag.write(table, path := tmp_path / "a.arrow")
    whole = ag.read(path)
    for _ in range(15):
        filters = [
            [drawn_triple(draw) for _ in range(draw.choice([1, 1, 2]))] for _ in range(draw.choice([1, 2]))
        ]
        shown = draw.choice([None, draw.sample(table.column_names, 4)])
        kept = [
            any(all(passes(columns[triple[0]][row], *triple) for triple in all_of) for all_of in filters)
            for row in whole.row
        ]
        expected = whole.loc[kept, shown or whole.columns].reset_index(drop=True)
        pd.testing.assert_frame_equal(
            ag.read(path, columns=shown, filters=filters), expected, obj=repr(filters)
        )


class Counting(io.FileIO):
    count = 0

    def read(self, size=-1):
        content = super().read(size)
        self.count += len(content)
        return content


def share_read(path, **options):
    with Counting(path) as file:
        return ag.read(file, **options), file.count / path.stat().st_size


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_other_columns_are_not_read(tmp_path, suffix):
    frame = pd.DataFrame(np.random.default_rng(0).random((5000, 100))).add_prefix("c")
    ag.write(frame, tmp_path / f"a.{suffix}")
    found, share = share_read(tmp_path / f"a.{suffix}", columns=["c70", "c3"])
    pd.testing.assert_frame_equal(found, frame[["c70", "c3"]])
    assert 0.01 < share < 0.06


@pytest.mark.parametrize(
    "filters",
    [("row", "in", [700, 799]), ("tags", "in", ["rare"]), ("mixed", "==", 1), ("id", "==", 1750)],
    ids=["by statistics", "a list", "within every group's range", "a range index"],
)
def test_row_groups_without_a_match_are_not_read(tmp_path, filters):
    rows = np.arange(2000)
    frame = pd.DataFrame(
        {
            "row": rows,
            "tags": [["rare"] if row == 750 else ["common"] for row in rows],
            "mixed": np.where(rows == 750, 1, rows % 2 * 2),
            "embedding": list(np.random.default_rng(0).random((2000, 200))),
        },
        pd.RangeIndex(1000, 3000, name="id"),
    )
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    found, share = share_read(tmp_path / "a.parquet", filters=filters)
    assert found.index.tolist() == ([1700, 1799] if filters[0] == "row" else [1750])
    np.testing.assert_array_equal(found.embedding.array.stacked(), np.stack(frame.embedding[found.index]))
    assert share < 0.15


def test_a_partition_that_is_ruled_out_may_be_damaged(tmp_path):
    ag.write(pd.DataFrame({"year": [2019, 2020], "id": [1, 2]}), tmp_path, partition_by="year")
    (tmp_path / "year=2019" / "part-0.parquet").write_bytes(b"PAR1")
    assert ag.read(tmp_path, filters=("year", ">", 2019)).to_dict("list") == {"year": [2020], "id": [2]}
    with pytest.raises(ValueError, match=r"year=2019.*cut short"):
        ag.read(tmp_path, filters=("id", "==", 2))


def test_a_filter_is_read_in_the_type_that_all_the_parts_give(tmp_path):
    parts = [{"x": pa.array([0.1], pa.float32()), "n": [1]}, {"x": [0.1], "n": [2], "late": [2**62 + 1]}]
    for at, part in enumerate(parts):
        pq.write_table(pa.table(part), tmp_path / f"{at}.parquet")
    assert ag.read(tmp_path, filters=("x", ">", 0.1)).n.tolist() == [1]
    assert ag.read(tmp_path, filters=("late", "!=", 0), columns="n").n.tolist() == [2]
    for n, late in ((1, pd.NA), (2, 2**62 + 1)):
        found = ag.read(tmp_path, filters=("n", "==", n), columns="late")
        pd.testing.assert_series_equal(found.late, pd.Series([late], dtype="Int64", name="late"))


@pytest.fixture(params=["parquet", "arrow", "arrows", "csv", "jsonl", "npz"])
def shops(request, tmp_path):
    path = tmp_path / f"a.{request.param}"
    frame = pd.DataFrame(
        {"zip": [501, 7, 90], "year": [1, 2, 3], "vector": [[0.5, at] for at in (0.0, 1.0, 2.0)]}
    )
    if request.param == "npz":
        np.savez(path, **{name: frame[name].tolist() for name in frame})
    elif request.param == "csv":
        frame.to_csv(path, index=False)
    elif request.param == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        ag.write(frame, path)
    return path


@pytest.mark.parametrize("copies", [1, 2])
def test_every_format_takes_the_same_arguments(shops, copies):
    source = shops if copies == 1 else [shops] * 2
    whole = ag.read(source)
    for shown in (["vector", "zip"], ["year"], []):
        for filters, kept in (
            (None, whole.year > 0),
            ([], whole.year > 0),
            (("year", ">", 1), whole.year > 1),
            (("year", ">", 3), whole.year > 3),
        ):
            expected = whole.loc[kept, shown].reset_index(drop=True)
            found = ag.read(source, "vector", columns=shown, filters=filters)
            pd.testing.assert_frame_equal(found, expected, check_column_type=bool(shown))
    as_text = {"column_types": {"zip": "string"}, "filters": ("zip", ">", "6")}
    assert ag.read(source, **as_text).zip.tolist() == ["7", "90"] * copies
    assert ag.read(source, columns="year", **as_text).year.tolist() == [2, 3] * copies


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["zip", "town"]}, "no column 'town'; the columns are 'zip', 'year', 'vector'"),
        ({"columns": "zip", "filters": ("town", "==", 1)}, "no column 'town'; the columns are 'zip', 'year'"),
        ({"column_types": {"town": "string"}}, "no column 'town'"),
        ({"columns": 3}, "columns must be a list"),
        ({"filters": "year > 1"}, "filters must be triples"),
        ({"filters": [True, False, True]}, "filters must be triples"),
        ({"filters": ("year", "~", 1)}, "unknown operator"),
        ({"filters": ("year", "in", ["1"])}, "filters: column 'year' holds int64"),
        ({"filters": [("zip", "<", 0), ("year", "==", "1")]}, "filters: column 'year' holds int64"),
    ],
    ids=str,
)
def test_a_bad_selection_is_named(shops, options, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        ag.read(shops, **options)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(100, 103, name="id"), pd.Index([5, 90, 7], name="id"), pd.RangeIndex(7, 10)],
    ids=str,
)
def test_labels_stay_with_their_rows(tmp_path, suffix, index):
    frame, path = pd.DataFrame({7: [1, 2, 3], 8: [4, 5, 6]}, index), tmp_path / f"a.{suffix}"
    for write in (ag.write, pd.DataFrame.to_parquet):
        write(frame, path)
        pd.testing.assert_frame_equal(ag.read(path, columns=[8], filters=(7, ">", 1)), frame[[8]][1:])
        if index.name:
            pd.testing.assert_frame_equal(ag.read(path, filters=("id", "==", index[2])), frame[2:])
            pd.testing.assert_frame_equal(ag.read(path, columns=["id", 7]), frame[[7]])
            assert ag.read(path, column_types={"id": "string"}).index.tolist() == list(map(str, index))


def test_a_faulty_column_that_is_left_out_is_no_fault(tmp_path):
    pq.write_table(pa.table({"id": [1, 2], "embedding": [[0.5, 1], [2, 3, 4]]}), tmp_path / "a.parquet")
    assert ag.read(tmp_path / "a.parquet", columns="id").id.tolist() == [1, 2]
