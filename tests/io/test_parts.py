"""Ids, labels and keys come through files, folders of parts and partitions unchanged."""

import os
from datetime import date
from decimal import Decimal
from pathlib import Path
from random import Random
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import arrowgpu as ag
from tests.other_columns import (
    BIG,
    ROWS,
    SEEDS,
    assert_labels,
    assert_rows,
    drawn,
    drawn_labels,
    in_arrow,
    in_pandas,
    in_polars,
    line,
    plain,
)

each_seed = pytest.mark.parametrize("seed", SEEDS)
each_library = pytest.mark.parametrize("hold", [in_pandas, in_arrow, in_polars])
KEYS = ["int64", "uint64", "flag", "float", "text", "decimal", "date", "moment", "zoned", "category"]


def cuts(seed):
    inner = sorted(Random(seed).choices(range(ROWS), k=3))
    return list(zip([0, *inner], [*inner, ROWS], strict=True))


def write_parts(folder, frames, write=ag.write):
    for at, frame in enumerate(frames):
        write(frame, folder / f"{at}.parquet")
    return folder


@each_seed
@each_library
def test_columns_through_one_file(tmp_path, hold, seed):
    columns = drawn(seed)
    for suffix in ("parquet", "arrow", "arrows"):
        ag.write(hold(columns | {"v": line()}), tmp_path / f"a.{suffix}")
        assert_rows(ag.read(tmp_path / f"a.{suffix}"), columns)


@each_seed
@each_library
def test_columns_through_parts_that_were_each_typed_alone(tmp_path, hold, seed):
    columns = drawn(seed) | {"v": line()}
    write_parts(
        tmp_path, [hold({name: values[a:b] for name, values in columns.items()}) for a, b in cuts(seed)]
    )
    assert_rows(ag.read(tmp_path), drawn(seed))


@each_seed
def test_columns_through_parts_from_several_libraries(tmp_path, seed):
    columns, holders = (
        drawn(seed) | {"v": line()},
        Random(seed).choices([in_pandas, in_arrow, in_polars], k=4),
    )
    pieces = [{name: values[a:b] for name, values in columns.items()} for a, b in cuts(seed)]
    write_parts(tmp_path, [hold(piece) for hold, piece in zip(holders, pieces, strict=True)])
    assert_rows(ag.read(tmp_path), drawn(seed))


@each_seed
@each_library
def test_columns_through_partitions(tmp_path, hold, seed):
    columns = drawn(seed)
    frame, keys = hold(columns | {"v": line(), "row": list(range(ROWS))}), [KEYS[seed], KEYS[-1 - seed]]
    ag.write(frame, tmp_path / "whole.parquet")
    ag.write(frame, tmp_path / "parts", partition_by=keys)
    found = ag.read(tmp_path / "parts").sort_values("row", ignore_index=True)
    assert_rows(found, columns)
    assert (
        found.dtypes.astype(str).to_dict() == ag.read(tmp_path / "whole.parquet").dtypes.astype(str).to_dict()
    )
    assert found.columns.tolist() == [*columns, "v", "row"]


@each_seed
def test_labels_through_every_trip(tmp_path, seed):
    labels = drawn_labels(seed)
    frame = pd.DataFrame({"row": range(ROWS), "key": np.arange(ROWS) % 3, "v": ag.tensor(line())}, labels)
    for suffix in ("parquet", "arrow"):
        ag.write(frame, tmp_path / f"a.{suffix}")
        assert_labels(ag.read(tmp_path / f"a.{suffix}"), labels)
        assert_labels(
            ag.read(tmp_path / f"a.{suffix}", columns="v", filters=("key", "==", 1)),
            labels,
            range(1, ROWS, 3),
        )
    # pandas itself, like the first release, notes a range in the metadata alone.
    for name, write in (("ours", ag.write), ("pandas", pd.DataFrame.to_parquet)):
        (tmp_path / name).mkdir()
        folder = write_parts(tmp_path / name, [frame.iloc[a:b] for a, b in cuts(seed)], write)
        assert_labels(ag.read(folder), labels)
        assert_labels(ag.read(folder, filters=("row", ">", 20)), labels, range(21, ROWS))
    for key in ("key", "label"):
        ag.write(frame, tmp_path / "split", partition_by=key)
        assert_labels(ag.read(tmp_path / "split").sort_values("row"), labels)


def named(labels, dtype=None):
    return pd.Index(labels, dtype, name="id")


INDEXES = {
    "ids and a range": (
        [named([5, 90, 7]), pd.RangeIndex(100, 103, name="id")], named([5, 90, 7, 100, 101, 102])
    ),
    "a range and ids": ([pd.RangeIndex(2, name="id"), named([BIG + 1])], named([0, 1, BIG + 1])),
    "row numbers": ([pd.RangeIndex(2), pd.RangeIndex(3)], pd.RangeIndex(5)),
    "slices": ([pd.RangeIndex(10, 12), pd.RangeIndex(20, 22)], pd.Index([10, 11, 20, 21])),
    "a slice and a choice": ([pd.RangeIndex(2), pd.Index([9, 4, 6])], pd.Index([0, 1, 9, 4, 6])),
    "unsigned": ([named([BIG + 1]), named([2**64 - 1], "uint64")], named([BIG + 1, 2**64 - 1], "uint64")),
    "no integer type": ([named([-1]), named([2**64 - 1], "uint64")], named([-1, 2**64 - 1], object)),
    "a null": ([named([BIG + 1]), named([None], "Int64")], named([BIG + 1, None], "Int64")),
    "floats": ([named([BIG + 1]), named([0.5])], named([BIG + 1, 0.5], object)),
    "text": ([pd.RangeIndex(7, 8, name="id"), named(["007"])], named([7, "007"])),
    "other names": ([named([5]), pd.Index([6], name="key")], pd.Index([5, 6])),
    "an empty part": ([pd.RangeIndex(0), named([BIG + 1])], named([BIG + 1])),
}  # fmt: skip


@pytest.mark.parametrize("write", [ag.write, pd.DataFrame.to_parquet], ids=["ours", "pandas"])
@pytest.mark.parametrize("kind", INDEXES)
def test_parts_with_different_kinds_of_index(tmp_path, kind, write):
    indexes, expected = INDEXES[kind]
    found = ag.read(write_parts(tmp_path, [pd.DataFrame({"x": 1}, index) for index in indexes], write))
    pd.testing.assert_index_equal(found.index, expected)
    assert (plain(list(found.index)), list(found)) == (plain(list(expected)), ["x"])


@pytest.mark.parametrize("order", [1, -1])
def test_an_id_that_is_the_index_of_only_some_parts(tmp_path, order):
    frame = pd.DataFrame({"id": [100, 101, 102, BIG + 1], "x": range(4)})
    write_parts(tmp_path, [frame[:3].set_index("id"), frame[3:].reset_index(drop=True)][::order])
    pd.testing.assert_frame_equal(ag.read(tmp_path, columns="x").sort_values("x"), frame.set_index("id"))
    assert ag.read(tmp_path, filters=("id", ">", 101)).sort_values("x").x.tolist() == [2, 3]


def test_indexes_of_different_depths_become_columns(tmp_path):
    frame = pd.DataFrame({"id": [BIG + 1, BIG + 3], "n": [BIG + 5, BIG + 7], "x": 1})
    found = ag.read(
        write_parts(tmp_path, [frame[:1].drop(columns="n").set_index("id"), frame[1:].set_index(["id", "n"])])
    )
    assert_rows(found, {"id": [BIG + 1, BIG + 3], "n": [None, BIG + 7]}, range(2))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1], pa.int8()), pa.array([BIG + 1, None])),
        (pa.array([BIG + 1]), pa.array([2**64 - 1], pa.uint64())),
        (pa.array([None], pa.float64()), pa.array([BIG + 1])),
        (pa.array([None], pa.float64()), pa.array(["007"])),
        (pa.array(["007"]).dictionary_encode(), pa.array(["7"], pa.large_string())),
    ],
    ids=str,
)
def test_a_column_whose_type_differs_between_parts(tmp_path, first, second):
    write_parts(tmp_path, [pa.table({"id": first}), pa.table({"id": second}), pa.table({"other": [1]})])
    assert_rows(
        ag.read(tmp_path),
        {"id": (expected := [*first.to_pylist(), *second.to_pylist(), None])},
        range(len(expected)),
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([BIG + 1], [0.5]),
        ([Decimal(BIG + 1)], [0.5]),
        ([7], ["007"]),
        ([-1], np.array([2**64 - 1], np.uint64)),
    ],
    ids=str,
)
def test_parts_that_no_type_holds_are_refused_with_a_way_out(tmp_path, first, second):
    write_parts(tmp_path, [pa.table({"id": first}), pa.table({"id": second})])
    with pytest.raises(ValueError, match=r"disagree about column 'id'.*column_types"):
        ag.read(tmp_path)
    assert ag.read(tmp_path, column_types={"id": "string"}).id.tolist() == [str(first[0]), str(second[0])]


def test_categories_that_differ_between_parts(tmp_path):
    def read(*orders):
        frames = [pd.DataFrame({"c": pd.Categorical(order, order, ordered=True)}) for order in orders]
        found = ag.read(write_parts(tmp_path, frames)).c
        assert found.tolist() == [value for order in orders for value in order]
        return found.cat.categories.tolist() if found.cat.ordered else None

    assert read(["mid", "high"], ["low", "mid", "high"]) == ["low", "mid", "high"]
    assert read(["mid", "high"], ["low", "mid"]) is None
    assert ag.read(tmp_path, filters=("c", ">=", "mid")).c.tolist() == ["mid", "high", "mid"]
    assert len(read(*([f"{part}{at}" for at in range(100)] for part in "ab"))) == 200


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["007", "7"], ["007", "7"]),
        (["007"], ["007"]),
        (["0x10", "16"], ["0x10", "16"]),
        (["-0", "0"], ["-0", "0"]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        ([str(BIG + 1), str(BIG + 2)], [str(BIG + 1), str(BIG + 2)]),
        (["-3", "7", "__HIVE_DEFAULT_PARTITION__"], [-3, 7, None]),
        (["a%2Fb", "100%", "", "%FF", "a=b"], ["a/b", "100%", "", "%FF", "a=b"]),
    ],
    ids=str,
)
def test_a_folders_key_is_as_written(tmp_path, texts, expected):
    for row, text in enumerate(texts):
        (tmp_path / f"shop={text}").mkdir()
        ag.write(pd.DataFrame({"row": [row]}), tmp_path / f"shop={text}" / "a.parquet")
    for source in (tmp_path, tmp_path / "*" / "*.parquet", list(tmp_path.iterdir())):
        assert_rows(ag.read(source).sort_values("row"), {"shop": expected}, range(len(texts)))
        assert ag.read(source, filters=("shop", "==", expected[0])).row.tolist() == [0]


def test_a_keys_type_can_be_stated(tmp_path):
    pq.write_to_dataset(
        pa.table({"row": [0, 1], "zip": [7, 90], "day": ["2024-01-02", "2024-01-10"]}),
        tmp_path,
        ["zip", "day"],
    )
    assert ag.read(tmp_path).zip.dtype == "int32"
    found = ag.read(
        tmp_path, column_types={"zip": "string", "day": "date32"}, filters=("day", ">", date(2024, 1, 2))
    )
    assert found.to_dict("list") == {"row": [1], "zip": ["90"], "day": [date(2024, 1, 10)]}


def test_partitions_from_pandas_keep_text_and_ids(tmp_path):
    frame = pd.DataFrame({"row": [0, 1], "zip": ["7", "90"], "id": pd.array([BIG + 1, None], "Int64")})
    frame.to_parquet(tmp_path, partition_cols=["zip", "id"])
    assert_rows(ag.read(tmp_path), {"zip": ["7", "90"], "id": [BIG + 1, None]}, range(2))


def test_partitions_from_polars(tmp_path):
    columns = {"shop": ["007", "7", None, "a/b"], "id": [BIG + 1, None, 3, 4], "row": [0, 1, 2, 3]}
    frame = pytest.importorskip("polars").DataFrame(columns | {"v": line(4)})
    frame.write_parquet(tmp_path, partition_by=["shop", "id"])
    found = ag.read(tmp_path).sort_values("row")
    assert_rows(found, columns, range(4))
    assert (list(found), found.v.dtype) == ([*columns, "v"], "tensor[float64, 2]")
    assert ag.read(tmp_path, filters=("shop", "==", "7"), columns="row").row.tolist() == [1]


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00002-5f0c.gz.metadata.json", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_not_a_folder_of_parts(tmp_path, record, name):
    table = tmp_path / "lake" / "table"
    part = table / ("data" if name == "Iceberg" else "") / "year=2020" / "a.parquet"
    for path in (table / record, part):
        path.parent.mkdir(parents=True)
        path.touch()
    ag.write(pd.DataFrame({"id": [1]}), part)
    for source in (
        table,
        [table],
        table.parent,
        part.parent,
        part.parent / "*.parquet",
        tmp_path / "**" / "*.parquet",
    ):
        with pytest.raises(ValueError, match=f"{name} table, whose files include deleted rows"):
            ag.read(source)
    assert ag.read([part]).to_dict("list") == {"id": [1], "year": [2020]}


def test_a_folder_called_metadata_is_no_table(tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "train.metadata.json").write_text("{}")
    assert len(ag.read(write_parts(tmp_path, [pd.DataFrame({"id": [1]})]))) == 1


@pytest.mark.parametrize(
    "keys",
    [
        ["..", "../up", "a/b", "a\\b", "", " ", "%2F", "a=b", "é\n", "__HIVE_DEFAULT_PARTITION__", None],
        ["7", "8"],
        [None, None],
        [0.1, -0.0, 0.0, np.inf],
        [UUID(int=1), None],
        pd.Categorical(["mid", None, "low"], ["low", "mid", "high"], ordered=True),
        pd.Categorical([7, 3], [7, 5, 3]),
        pd.array([1, 2], "Int8"),
        pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz="Europe/Oslo"),
    ],
    ids=lambda keys: repr(keys[0]),
)
def test_any_key_comes_back_with_its_type(tmp_path, keys):
    frame = pd.DataFrame({"_a/b": keys, "row": range(len(keys))})
    if isinstance(keys[0], UUID):
        frame = pa.table({"_a/b": pa.array([keys[0].bytes, None], pa.uuid()), "row": [0, 1]})
    ag.write(frame, tmp_path / "out", partition_by="_a/b")
    pd.testing.assert_frame_equal(
        ag.read(tmp_path / "out").sort_values("row", ignore_index=True), ag.to_pandas(frame)
    )
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert len(list(tmp_path.glob("out/*/part-0.parquet"))) == len(set(map(repr, keys)))


def test_a_folder_that_was_added_by_hand_keeps_its_key(tmp_path):
    ag.write(pd.DataFrame({"shop": [7, 8], "row": [0, 1]}), tmp_path, partition_by="shop")
    (tmp_path / "shop=8").rename(tmp_path / "shop=007")
    assert ag.read(tmp_path).sort_values("row").shop.tolist() == ["7", "007"]


SALES = pd.DataFrame(
    {"year": pd.array([2020, 2021, 2020], "Int64"), "id": [1, 2, 3], "v": ag.tensor([[0.5, 1], None, [2, 3]])}
)


def test_other_tools_open_the_partitions(tmp_path):
    polars, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    ag.write(SALES, tmp_path, partition_by="year")
    expected = [(2020, 1), (2020, 3), (2021, 2)]
    assert list(pd.read_parquet(tmp_path)[["year", "id"]].itertuples(index=False)) == expected
    assert polars.read_parquet(tmp_path).select("year", "id").rows() == expected
    query = "select year, id from read_parquet(?) order by all"
    assert duckdb.execute(query, [f"{tmp_path}/*/*.parquet"]).fetchall() == expected


def test_partitions_replace_all_the_old_ones(tmp_path):
    for frame in (SALES[::2], SALES[:0], SALES[1:2]):
        ag.write(frame, tmp_path / "out", partition_by="year")
        pd.testing.assert_frame_equal(ag.read(tmp_path / "out"), frame, check_index_type=False)
    assert [str(path.relative_to(tmp_path)) for path in sorted(tmp_path.rglob("*"))] == [
        "out",
        "out/year=2021",
        "out/year=2021/part-0.parquet",
    ]


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "stranger", ["notes.txt", "a.parquet", "year=2020/notes.txt", "_delta_log/0.json", ".git/HEAD"]
)
def test_a_folder_with_other_files_is_not_replaced(tmp_path, stranger):
    ag.write(SALES, tmp_path, partition_by="year")
    (tmp_path / stranger).parent.mkdir(exist_ok=True)
    (tmp_path / stranger).touch()
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"it holds '{stranger}'"):
        ag.write(SALES[:1], tmp_path, partition_by="year")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (SALES.assign(year=["a", "b", "c" * 300]), {}, "too long"),
        (pa.table({"year": [1], "x": pa.array([{}], pa.struct([]))}), {}, "cannot be stored"),
        (SALES, {"partition_by": "v"}, "a folder's name cannot give back"),
        (SALES, {"partition_by": "month"}, "no column 'month'"),
        (SALES[["year"]], {}, "every column"),
        (SALES, {"partition_by": 3}, "partition_by must be"),
        (SALES, {"compression": "zip"}, "compression must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_write_leaves_the_old_partitions(tmp_path, is_local, frame, options, message):
    subtree = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    where = {"path": tmp_path / "out"} if is_local else {"path": "out", "filesystem": subtree}
    ag.write(SALES, partition_by="year", **where)
    before = contents(tmp_path)
    with pytest.raises(ag.ArrowGpuError, match=message):
        ag.write(frame, **{"partition_by": "year"} | options, **where)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("partition_by", [None, "year"])
def test_a_file_system_that_fails_at_any_step_keeps_the_old_data(tmp_path, partition_by):

    class Failing(pytest.importorskip("fsspec.implementations.memory").MemoryFileSystem):
        cachable, steps = False, -1

        def step(self):
            self.steps -= 1
            if self.steps == 0:
                raise OSError("the connection was lost")

        def mv(self, *paths, **options):
            self.step()
            return super().mv(*paths, **options)

        def _open(self, path, mode="rb", **options):
            if "w" in mode:
                self.step()
            return super()._open(path, mode, **options)

    memory, top = Failing(), f"/{tmp_path.name}"
    options = {"path": f"{top}/out.parquet", "partition_by": partition_by, "filesystem": memory}
    ag.write(SALES, **options)
    before = memory.cat(top, recursive=True, on_error="omit")
    for memory.steps in range(1, 7 if partition_by else 3):
        with pytest.raises(OSError, match="connection was lost"):
            ag.write(SALES.assign(year=[2021, 2022, 2022]), **options)
        assert memory.cat(top, recursive=True, on_error="omit") == before
    memory.rm(top, recursive=True)


def test_an_interrupt_between_the_renames_leaves_the_old_partitions(tmp_path, monkeypatch):
    ag.write(SALES, tmp_path / "out", partition_by="year")
    before, rename = contents(tmp_path), os.rename

    def interrupted(source, target):
        if source.endswith(".tmp"):
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(os, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ag.write(SALES[:1], tmp_path / "out", partition_by="year")
    assert contents(tmp_path) == before


def test_partitions_need_a_folder(tmp_path):
    ag.write(SALES, tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="it is a file"):
        ag.write(SALES, tmp_path / "a.parquet", partition_by="year")
    with pytest.raises(ValueError, match=r"leave \.arrow off"):
        ag.write(SALES, tmp_path / "a.arrow", partition_by="year")


def test_the_working_folder_is_refilled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for frame in (SALES, SALES[1:2]):
        ag.write(frame, ".", partition_by="year")
    assert (ag.read(".").id.tolist(), os.listdir()) == ([2], ["year=2021"])


def test_a_folder_whose_files_were_left_half_moved_is_refused(tmp_path):
    ag.write(SALES, tmp_path, partition_by="year")
    (tmp_path / ".arrowgpu.0.tmp").mkdir()
    assert len(ag.read(tmp_path)) == 3
    (tmp_path / ".arrowgpu.1.old").mkdir()
    with pytest.raises(ValueError, match=r"cut off; move the old ones back from \.arrowgpu\.1\.old"):
        ag.read(tmp_path)


@pytest.mark.parametrize("partition_by", [None, "year"])
def test_a_name_that_fsspec_would_take_for_a_glob_is_not_written(partition_by):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    with pytest.raises(ValueError, match="for a glob"):
        ag.write(SALES, "/sales*/a.parquet", partition_by=partition_by, filesystem=memory)


def test_more_categories_than_any_part_has_codes_for(tmp_path):
    names = [f"{at:03}" for at in range(200)]
    write_parts(tmp_path, [pd.DataFrame({"c": pd.Categorical(names[at : at + 100])}) for at in (0, 100)])
    assert ag.read(tmp_path).c.tolist() == names


def test_views_are_partitioned(tmp_path):
    text = pa.array(["007", "7"], pa.string_view())
    ag.write(pa.table({"key": text, "other": text}), tmp_path, partition_by="key")
    assert ag.read(tmp_path).to_dict("list") == {"key": ["007", "7"], "other": ["007", "7"]}


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "parts"])
def test_nanoseconds_and_zones_within_lists_and_records(tmp_path, name):
    moment = pd.Timestamp("2024-01-02 03:04:05.000000006", tz="Asia/Tokyo")
    zoned, clock = pa.timestamp("ns", "Asia/Tokyo"), pa.array([1001, None], pa.time64("ns"))
    columns = {
        "key": [1, 2],
        "visits": pa.array([[moment], None], pa.list_(zoned)),
        "event": pa.array([{"at": moment}, None], pa.struct({"at": zoned})),
        "clock": clock,
    }
    ag.write(pa.table(columns), tmp_path / name, partition_by="key" if name == "parts" else None)
    found = ag.read(tmp_path / name)
    assert (found.visits.tolist(), found.event.tolist()) == ([[moment], None], [{"at": moment}, None])
    assert pa.table(found[["clock"]])[0].combine_chunks().equals(clock)


def golden_frame():
    """What the golden folder holds. It must never change."""
    columns = {
        "level": pd.Categorical(["high", "low", "low"], ["low", "mid", "high"], ordered=True),
        "v": ag.tensor([[0.5, 1.5], None, [2.5, 3.5]]),
        "shop": pd.array([7, 7, None], "Int16"),
    }
    return pd.DataFrame(columns, pd.RangeIndex(100, 103, name="id"))


def test_partitions_of_earlier_releases():
    found = ag.read(Path(__file__).parent / "golden" / "version1_partitions")
    pd.testing.assert_frame_equal(found, golden_frame())
