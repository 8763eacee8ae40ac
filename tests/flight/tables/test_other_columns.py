"""Ids, labels and keys come through a server unchanged."""

import json
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.flight.server.service import Server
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
)

GOLDEN = Path(__file__).parents[1] / "golden" / "version1_ranges"
MATCHED = [5, None, 0, 5, 9, None, 23]
ASKING = pa.table({"w": [[-50.0 if at is None else float(at), 0.0] for at in MATCHED]})


@contextmanager
def serving(folder):
    with closing(Server(data=folder)) as server, ag.connect(server.address) as client:
        yield client


def with_ids(ids):
    return pd.DataFrame({"id": ids, "v": ag.tensor([[float(at), 0.0] for at in ids])}).set_index("id")


def as_range(start, stop):
    return with_ids(list(range(start, stop))).set_axis(pd.RangeIndex(start, stop, name="id"))


def assert_one_schema_a_file(folder):
    """The first release can open no other file."""
    for path in folder.glob("tables/*/rows-*"):
        with pa.OSFile(str(path)) as file:
            streams = []
            while file.tell() < file.size():
                streams.append(pa.ipc.open_stream(file).read_all())
        pa.concat_tables(streams).unify_dictionaries()


def labels_in(table):
    return ag.to_pandas(table).index.tolist()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("hold", [in_pandas, in_arrow, in_polars])
def test_columns(tmp_path, hold, seed):
    columns = drawn(seed)
    frame = hold(columns | {"v": line()})
    with serving(tmp_path) as client:
        client.put("t", [frame[:9], frame[9:15]])
        client.put("t", frame[15:], "append")
    with serving(tmp_path) as client:
        (joined,) = client.stream_join("t", ASKING, right_on="v", how="left", max_distance=0.1)
        (echoed,) = client.stream_eval(frame, "v * 2", "v")
        for table, rows in (
            (client.get("t"), range(ROWS)),
            (client.search("t", [ROWS, 0], 16, on="v"), range(ROWS - 1, 7, -1)),
            (joined, MATCHED),
            (echoed, range(ROWS)),
        ):
            assert_rows(table, columns, rows)
            assert_rows(ag.to_pandas(table), columns, rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_labels(tmp_path, seed):
    labels = drawn_labels(seed)
    frame = pd.DataFrame({"v": ag.tensor(line())}, index=labels)
    with serving(tmp_path) as client:
        client.put("t", [frame.iloc[:9], frame.iloc[9:15]])
        client.put("t", frame.iloc[15:], "append")
        client.put("two", pa.table({"w": [[2.0, 0.0], [7.0, 0.0]]}))
    with serving(tmp_path) as client:
        assert_labels(ag.to_pandas(client.get("t")), labels)
        assert_labels(ag.to_pandas(client.search("t", [ROWS, 0], 2)), labels, [ROWS - 1, ROWS - 2])
        assert_labels(ag.to_pandas(*client.stream_join("two", frame, max_distance=0.1)), labels, [2, 7])
        assert_labels(ag.to_pandas(*client.stream_eval(frame, "v * 2", "v")), labels)


def test_ids_append_whether_or_not_pandas_made_a_range_of_them(client):
    client.put("t", as_range(100, 103))
    assert labels_in(client.search("t", [102, 0], 1)) == [102]
    client.put("t", with_ids([5, 90, 7]), "append")
    client.put("t", as_range(0, 2), "append")
    assert labels_in(client.get("t")) == [100, 101, 102, 5, 90, 7, 0, 1]


def test_rows_without_labels_follow_a_named_range_with_null_ones(client):
    client.put("t", as_range(BIG + 1, BIG + 3))
    with pytest.warns(UserWarning, match="lack the table's index 'id'"):
        client.put("t", with_ids([5]).reset_index(drop=True), "append")
    assert labels_in(client.get("t")) == [BIG + 1, BIG + 2, pd.NA]


def test_a_table_with_unnamed_labels_takes_them_from_a_range_too(client):
    client.put("t", with_ids([5, 90, 7]).rename_axis(None))
    client.put("t", as_range(100, 102).rename_axis(None), "append")
    assert labels_in(client.get("t")) == [5, 90, 7, 100, 101]


@pytest.mark.parametrize(("skipped", "expected"), [(0, [104]), (1, [0])])
def test_a_plain_clients_range_counts_while_it_fits_the_rows(client, plain, skipped, expected):
    table = pa.Table.from_pandas(as_range(100, 105)).slice(skipped)
    command = json.dumps({"version": 1, "command": "put", "table": "t"})
    writer, _ = plain.do_put(flight.FlightDescriptor.for_command(command), table.schema)
    with writer:
        writer.write_table(table, max_chunksize=2)
        writer.write_metadata(b'{"commit": true}')
    assert labels_in(client.search("t", [104, 0], 1)) == expected


def test_ranges_that_the_first_release_stored(tmp_path):
    """It put ids 100 to 102 in both tables, indexed "once", and appended 103 and 104 to "twice"."""
    folder = shutil.copytree(GOLDEN, tmp_path / "data")
    with serving(folder) as client:
        pd.testing.assert_frame_equal(ag.to_pandas(client.get("once")), as_range(100, 103))
        assert labels_in(client.search("once", [102, 0], 1)) == [102]
        client.put("once", as_range(200, 202), "append")
        assert client.get("twice").column_names == ["v"]
        with pytest.warns(UserWarning, match="lost its index 'id'.*replace"):
            assert client.put("twice", as_range(105, 107), "append") == 7
    assert_one_schema_a_file(folder)
    with serving(folder) as client:
        assert labels_in(client.get("once")) == [100, 101, 102, 200, 201]
        assert labels_in(client.search("once", [201, 0], 1)) == [201]
        assert client.describe("once")["vectors"]["v"]["index"]["kind"] == "flat"
        assert labels_in(client.get("twice")) == list(range(7))


@pytest.mark.parametrize("later", ["category", "object"])
@pytest.mark.parametrize("sizes", [(100, 100), (3, 200, 3), (60, 60, 60, 40_000)])
def test_categories_may_outgrow_their_codes(tmp_path, sizes, later):
    names = [f"{at:05}" for at in range(sum(sizes))]
    frame = pd.DataFrame({"c": names, "v": ag.tensor(line(len(names)))})
    first, *rest = (frame.iloc[part] for part in np.split(np.arange(len(names)), np.cumsum(sizes)[:-1]))
    parts = [first.astype({"c": "category"}), *(part.astype({"c": later}) for part in rest)]

    def check(client):
        for name in ("in turn", "at once"):
            assert ag.to_pandas(client.get(name))["c"].tolist() == names
            assert client.search(name, [-1, 0], 200)["c"].to_pylist() == names[:200]
            assert client.search(name, [0, 0], where=[("c", "==", names[-1])])["c"].to_pylist() == names[-1:]
        assert client.describe("in turn")["vectors"]["v"]["index"]["kind"] == "flat"

    with serving(tmp_path) as client:
        client.put("at once", parts)
        client.put("in turn", parts[0])
        client.build_index("in turn", "flat")
        for part in parts[1:]:
            client.put("in turn", part, "append")
        check(client)
    assert_one_schema_a_file(tmp_path)
    with serving(tmp_path) as client:
        check(client)


def test_codes_stay_narrow_while_they_suffice(client):
    client.put("t", pd.DataFrame({"c": pd.Categorical(["a", "b"])}))
    client.put("t", pa.table({"c": pa.array(["c"]).dictionary_encode()}), "append")
    assert client.get("t")["c"].type.index_type == pa.int8()


def test_an_append_may_place_a_new_category_within_the_order(client):
    for values, order in ((["high", "low"], ["low", "high"]), (["mid"], ["low", "mid", "high"])):
        client.put("t", pd.DataFrame({"c": pd.Categorical(values, order, ordered=True)}), "append")
    column = ag.to_pandas(client.get("t"))["c"]
    assert (column.tolist(), column.sort_values().tolist()) == (
        ["high", "low", "mid"],
        ["low", "mid", "high"],
    )


def test_empty_lists_take_their_type_from_other_rows(client):
    tags = [[], ["a"], []]
    for cell in tags:
        client.put("t", pd.DataFrame({"tags": [cell], "v": ag.tensor(line(1))}), "append")
    assert client.get("t")["tags"].to_pylist() == tags


def test_an_unnamed_range_of_ids_is_not_let_go_in_silence(client):
    frame = as_range(100, 103).rename_axis(None)
    with pytest.warns(UserWarning, match=r"unnamed range.*rename_axis\('id'\)"):
        client.put("t", frame)
    client.put("t", frame.rename_axis("id"))
    assert labels_in(client.search("t", [102, 0], 1, columns="id")) == [102]


def test_the_bins_of_a_cut(client):
    frame = pd.DataFrame({"bin": pd.cut([1, 5, 9], [0, 3, 6, 10]), "v": ag.tensor(line(3))})
    client.put("t", frame)
    assert ag.to_pandas(client.search("t", [2, 0], 1))["bin"].tolist() == [pd.Interval(6, 10)]


def test_equally_long_lists_of_ids_can_be_filtered(backend, client):
    frame = pd.DataFrame({"tags": [[1, 2], None, [3, BIG + 1]], "v": ag.tensor(line(3))})
    client.put("t", frame.assign(id=range(3)))
    for op, values, expected in (("not in", [1, BIG], [2]), ("in", [2], [0])):
        asked = {"on": "v", "where": ("tags", op, values)}
        assert client.search("t", [0, 0], **asked)["id"].to_pylist() == expected
        for held in (frame, ag.to_pandas(frame)):
            assert held.gpuvec.search([0, 0], **asked).index.tolist() == expected
