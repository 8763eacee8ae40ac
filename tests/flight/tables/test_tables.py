import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.flight.tables import append_buffer, validation
from arrowgpu.vectors.value_types import BFLOAT16, VALUE_TYPES
from tests.flight.samples import COMMIT, assert_hits, command, descriptor, table_of, wait_until
from tests.reference import normal

ROWS = normal(300, 8)


def test_put_get_list_and_drop(backend, client):
    assert client.tables() == []
    assert (client.put("b", table_of(ROWS)), client.put("a", table_of(ROWS[:5]))) == (300, 5)
    assert client.tables() == ["a", "b"]
    assert client.get("b").equals(table_of(ROWS))
    assert client.get("a", columns="id").to_pydict() == {"id": [0, 1, 2, 3, 4]}
    assert client.put("b", table_of(ROWS[:2])) == 2
    assert client.get("b").equals(table_of(ROWS[:2]))
    client.drop("b")
    assert client.tables() == ["a"]
    assert client.health()["device"].startswith(backend)
    for call in (client.get, client.drop, client.describe, lambda name: client.search(name, [0.0])):
        with pytest.raises(KeyError, match="there is no table 'b'") as raised:
            call("b")
        assert isinstance(raised.value, ag.ArrowGpuError)


@pytest.mark.parametrize("value_type", VALUE_TYPES, ids=str)
def test_tensor_and_sparse_types_survive_both_ways(client, value_type):
    assert_types_survive(client, value_type)


@pytest.mark.gpu
@pytest.mark.parametrize("value_type", [BFLOAT16, np.dtype("complex128")], ids=str)
def test_the_types_that_arrow_lacks_survive_a_gpu(client, value_type):
    assert client.health()["device"].startswith("cuda")
    assert_types_survive(client, value_type)


def assert_types_survive(client, value_type):
    values = (np.arange(24).reshape(4, 2, 3) % 5).astype(value_type)
    frame = pd.DataFrame({"t": ag.tensor(values), "s": ag.sparse(values.reshape(4, 6))})
    frame.iloc[2] = None
    client.put("t", frame)
    client.put("t", frame[::-1].reset_index(drop=True), mode="append")
    expected = pd.concat([frame, frame[::-1]], ignore_index=True)
    pd.testing.assert_frame_equal(ag.to_pandas(client.get("t")), expected)
    if value_type.kind != "c":
        for on in "ts":
            found = ag.to_pandas(client.search("t", frame[on].iloc[1], 3, on=on))
            local = expected.gpuvec.search(frame[on].iloc[1], 3, on=on)
            pd.testing.assert_frame_equal(found, local.reset_index(drop=True))


def test_frames_of_every_library(client, library):
    frame = library.frame({"id": list(range(300)), "word": ["a", "b", "c"] * 100, "v": ROWS})
    client.put("t", frame)
    client.put("t", frame, mode="append")
    assert client.get("t")["word"].to_pylist() == ["a", "b", "c"] * 200
    assert client.search("t", ROWS[7], 2)["id"].to_pylist() == [7, 7]


def test_ordinary_columns_and_a_pandas_index_come_back(client):
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2020-01-01", None, "2024-05-31"], utc=True),
            "kind": pd.Categorical(["b", "a", None]),
            "count": pd.array([1, None, 3], "Int16"),
            "v": ag.tensor([[0.0], [1.0], [2.0]]),
        },
        index=pd.Index(["x", "y", "x"], name="label"),
    )
    client.put("t", frame)
    pd.testing.assert_frame_equal(ag.to_pandas(client.get("t")), frame)
    pd.testing.assert_frame_equal(ag.to_pandas(client.search("t", [9], 2)), frame.gpuvec.search([9], 2))


def test_string_views_are_sent_as_large_strings(client):
    views = pa.array(["a" * 20, None], pa.string_view())
    client.put("t", pa.table({"s": views, "nested": pa.LargeListArray.from_arrays([0, 1, 2], views)}))
    assert client.get("t").to_pydict() == {"s": ["a" * 20, None], "nested": [["a" * 20], [None]]}


def test_a_table_with_no_rows_keeps_its_types_and_can_grow(backend, client):
    assert client.put("t", table_of(ROWS[:0])) == 0
    assert client.get("t").equals(table_of(ROWS[:0]))
    assert client.search("t", ROWS[0]).column_names == ["id", "v", "_distance"]
    assert len(client.search("t", ROWS[:3])) == 0
    assert client.put("t", table_of(ROWS[:0]), mode="append") == 0
    client.put("t", table_of(ROWS), mode="append")
    assert_hits(client.search("t", ROWS[:4], 5), ROWS, ROWS[:4], 5)


def test_each_append_is_searched_and_copies_few_rows_on_average(backend, client, server, monkeypatch):
    copied, copy_into = [], append_buffer.copy_into

    def counting(target, source):
        copied.append(len(source) * (source.ndim == 2))
        copy_into(target, source)

    monkeypatch.setattr(append_buffer, "copy_into", counting)
    for start in range(0, 300, 3):
        assert client.put("t", table_of(ROWS[start : start + 3], start), mode="append") == start + 3
        if start % 45 == 0:
            hits = client.search("t", ROWS[start], 4)
            assert_hits(hits, ROWS[: start + 3], ROWS[start], 4)
            assert hits["v"][0].value.as_py() == ROWS[start].tolist()
    assert client.get("t").equals(table_of(ROWS))
    assert sum(copied) < 6 * len(ROWS)
    assert max(column.num_chunks for column in server._catalog["t"].data.columns) < 8


def test_sparse_rows_grow_too(backend, client):
    matrix = scipy.sparse.random_array((60, 40), density=0.2, format="csr", dtype="f4", random_state=0)
    frame = pd.DataFrame({"id": np.arange(60), "v": ag.sparse(matrix)})
    client.put("t", (frame[start : start + 7] for start in range(0, 28, 7)))
    for start in range(28, 60, 8):
        client.put("t", frame[start : start + 8], mode="append")
    assert_hits(
        client.search("t", matrix[:5], 4, metric="euclidean"), matrix.toarray(), matrix[:5].toarray(), 4
    )


@pytest.mark.parametrize(
    ("appended", "error", "message"),
    [
        (table_of(normal(2, 9)), ValueError, r"column 'v': expected vectors of tensor\[float32, 8\].*32, 9"),
        (table_of(normal(2, 8).reshape(2, 2, 4)), ValueError, "2x4"),
        (table_of(ROWS.astype("f8")), TypeError, r"astype\('float32'\)"),
        (table_of(ROWS).drop_columns("id"), ValueError, "has no column 'id'"),
        (table_of(ROWS, extra=np.zeros(300)), ValueError, "an extra column 'extra'"),
        (table_of(ROWS[:1]).set_column(0, "id", [["7"]]), TypeError, "column 'id'.*int64.*string"),
        (table_of(ROWS[:1]).set_column(0, "id", [[0.5]]), TypeError, "without loss"),
        (pa.table({"id": [1, 2], "v": [[1.0] * 8, [1.0]]}), ValueError, "row 1"),
    ],
)
def test_an_append_that_does_not_fit_changes_nothing(client, appended, error, message):
    client.put("t", table_of(ROWS))
    with pytest.raises(error, match=message):
        client.put("t", appended, mode="append")
    assert client.get("t").equals(table_of(ROWS))
    assert_hits(client.search("t", ROWS[0], 300), ROWS, ROWS[0], 300)


def test_an_append_is_converted_where_nothing_is_lost(backend, client):
    client.put("t", table_of(ROWS[:1], word=["a"], kind=pa.array(["x"]).dictionary_encode()))
    lists = pa.array(ROWS[1:2].tolist(), pa.large_list(pa.float32()))
    words = pa.array(["b"], pa.large_string())
    client.put(
        "t", pa.table({"v": lists, "word": words, "kind": ["y"], "id": pa.array([1], "int8")}), "append"
    )
    client.put("t", pa.table({"id": [2], "word": [None], "kind": [None], "v": [None]}), "append")
    found = client.get("t")
    assert found.drop_columns("v").to_pydict() == {
        "id": [0, 1, 2],
        "word": ["a", "b", None],
        "kind": ["x", "y", None],
    }
    assert found["v"].to_pylist() == [*ROWS[:2].tolist(), None]
    assert client.search("t", ROWS[1])["kind"].to_pylist() == ["y", "x"]


def test_plain_lists_are_vectors_once_they_have_values_and_tags_may_turn_ragged(backend, client):
    schema = pa.schema({"tags": pa.list_(pa.int64()), "v": pa.list_(pa.float64())})
    client.put("t", pa.table({"tags": [[1]], "v": [None]}, schema))
    assert len(client.search("t", [1, 2, 3], on="v")) == 0
    for tags, vector in [([2], [3.0, 4.0]), ([3, 4, 5], None), ([], [0.0, 1.0])]:
        client.put("t", pa.table({"tags": [tags], "v": [vector]}, schema), mode="append")
    assert client.search("t", [0, 0]).to_pylist() == [
        {"tags": [], "v": [0.0, 1.0], "_distance": 1.0},
        {"tags": [2], "v": [3.0, 4.0], "_distance": 5.0},
    ]
    with pytest.raises(ValueError, match=r"float64, 2\].*float64, 3\]"):
        client.put("t", pa.table({"tags": [[1]], "v": [[1.0, 2.0, 3.0]]}, schema), mode="append")
    with pytest.raises(ValueError, match=r"column 'tags'.*row 2"):
        client.search("t", [0], on="tags")


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_a_put_whose_iterator_raises_changes_nothing(client, mode):
    def batches():
        yield table_of(ROWS)
        raise OSError("the source broke")

    client.put("t", table_of(ROWS[:5]))
    with pytest.raises(OSError, match=r"^the source broke$"):
        client.put("t", batches(), mode)
    assert client.get("t").equals(table_of(ROWS[:5]))


def test_failed_puts_and_replaced_tables_are_freed_without_the_cycle_collector(backend, client, monkeypatch):
    buffers, new_rows_on = [], append_buffer.new_rows_on

    def noting(*arguments):
        buffers.append(weakref.ref(made := new_rows_on(*arguments)))
        return made

    def broken():
        yield from [table_of(ROWS)] * 3
        raise OSError

    monkeypatch.setattr(append_buffer, "new_rows_on", noting)
    gc.disable()
    try:
        for frames in (broken(), [table_of(ROWS), table_of(ROWS), table_of(ROWS[:, :2])]):
            with pytest.raises((OSError, ValueError)):
                client.put("t", frames)
        client.put("t", table_of(ROWS))
        client.search("t", ROWS[0], where=[("id", ">", 3)])
        client.search("t", ROWS)
        with pytest.raises(ValueError):
            client.search("t", [1.0])
        list(client.stream_join("t", [table_of(ROWS)]))
        client.put("t", pa.table({"id": [1]}))
        assert len(buffers) > 3
        # A thread of the server may have answered and not yet left its frame.
        wait_until(lambda: all(buffer() is None for buffer in buffers))
    finally:
        gc.enable()


def test_a_plain_client_may_put_no_rows_or_an_answer_with_warnings(client, plain):
    schema = table_of(ROWS).schema.with_metadata({"arrowgpu:warnings": '["stale"]'})
    writer, replies = plain.do_put(descriptor("put", table="t"), schema)
    with writer:
        writer.write_metadata(COMMIT)
        assert replies.read().to_pybytes() == b'{"rows": 0}'
    assert client.get("t").equals(table_of(ROWS[:0]))


def test_a_put_needs_its_commit(client, plain):
    for ending in (b"", b'{"commit": false}', COMMIT):
        assert client.tables() == []
        writer, _ = plain.do_put(descriptor("put", table="t"), table_of(ROWS).schema)
        writer.write_table(table_of(ROWS))
        writer.write_metadata(ending)
        if ending == COMMIT:
            writer.close()
        else:
            with pytest.raises(flight.FlightServerError, match="the table is as it was"):
                writer.close()
    assert client.get("t").equals(table_of(ROWS))


HALF_A_PUT = """
import sys, pyarrow as pa, pyarrow.flight as flight
table, client = pa.table({"v": [[1.0, 2.0]]}), flight.connect(sys.argv[1])
writer, _ = client.do_put(flight.FlightDescriptor.for_command(sys.argv[2]), table.schema)
writer.write_table(table)
sys.stdin.read()
"""


def test_a_put_that_is_cancelled_changes_nothing(server, client, monkeypatch):
    """pyarrow cancels a put only at a deadline, which could pass before any row, or when its process dies."""
    client.put("t", table_of(ROWS[:5]))
    arrived, size_of = [], validation.size_of
    monkeypatch.setattr(validation, "size_of", lambda batch: arrived.append(len(batch)) or size_of(batch))
    arguments = [sys.executable, "-c", HALF_A_PUT, server.address, command("put", table="t")]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE) as process:
        try:
            wait_until(lambda: arrived == [1])
        finally:
            process.kill()
    wait_until(lambda: client.health()["counters"]["errors"])
    assert client.get("t").equals(table_of(ROWS[:5]))


def test_a_put_is_unseen_until_it_ends_and_holds_up_no_other(backend, client):
    half_sent, go_on = threading.Event(), threading.Event()

    def batches():
        yield table_of(ROWS[100:200], 100)
        half_sent.set()
        go_on.wait(60)
        yield table_of(ROWS[200:], 200)

    client.put("t", table_of(ROWS[:5]))
    slow = threading.Thread(target=client.put, args=("t", batches(), "append"))
    slow.start()
    wait_until(lambda: half_sent.is_set() and client.health()["open_streams"])
    assert_hits(client.search("t", ROWS[100]), ROWS[:5], ROWS[100], 10)
    client.put("t", table_of(ROWS[:100]).set_column(0, "id", pa.array(range(100), "int32")))
    go_on.set()
    slow.join()
    assert client.get("t").schema.field("id").type == "int32"
    assert_hits(client.search("t", ROWS[::50]), ROWS, ROWS[::50], 10)


@pytest.mark.parametrize("frame", [[], 7, ROWS, {"v": [1]}, pd.Series([1]), pa.table({}), [ROWS]])
def test_what_is_no_frame_is_refused(client, frame):
    with pytest.raises(ag.ArrowGpuError, match="expected"):
        client.put("t", frame)
    assert client.tables() == []


def test_any_flight_client_can_list_and_fetch(client, plain):
    client.put("t", table_of(ROWS))
    (info,) = plain.list_flights()
    assert (info.descriptor.path, info.total_records) == ([b"t"], 300)
    assert (
        plain.get_flight_info(info.descriptor).schema
        == plain.get_schema(info.descriptor).schema
        == info.schema
    )
    assert plain.do_get(info.endpoints[0].ticket).read_all().equals(table_of(ROWS))
    assert "health" in [action.type for action in plain.list_actions()]


def objects_of(start, stop, word="a"):
    columns = {"word": [word] * (stop - start), "v": list(ROWS[start:stop])}
    return pd.DataFrame({name: pd.Series(cells, dtype=object) for name, cells in columns.items()})


def test_a_column_without_values_takes_its_type_from_later_rows(serve, tmp_path):
    parts, server = [objects_of(0, 0), objects_of(0, 2, None), objects_of(2, 5)], serve(data=tmp_path)
    with ag.connect(server.address) as client:
        assert client.put("at once", iter(parts)) == 5
        assert [client.put("in turn", part, "append") for part in parts] == [0, 2, 5]
        client.put("indexed", parts[1])
        client.build_index("indexed", "flat")
        with pytest.raises(ValueError, match="drop_index first"):
            client.put("indexed", parts[2], "append")
        assert client.describe("indexed")["rows"] == 2
    server.close()
    with ag.connect(serve(data=tmp_path).address) as client:
        for name in ("at once", "in turn"):
            assert client.get(name)["word"].to_pylist() == [None, None, "a", "a", "a"]
            np.testing.assert_array_equal(ag.to_pandas(client.get(name))["v"].gpuvec.to_numpy(), ROWS[:5])
            assert client.search(name, ROWS[3], 1, columns="word").to_pylist() == [
                {"word": "a", "_distance": 0}
            ]


def test_filtered_rows_append_to_a_table_without_labels(client):
    frame = ag.to_pandas(table_of(ROWS[:9]))
    client.put("t", frame)
    client.put("t", frame[frame["id"].isin([1, 2, 7])], "append")
    assert client.get("t")["id"].to_pylist() == [*range(9), 1, 2, 7]
    with pytest.raises(ValueError, match="reset_index"):
        client.put("t", frame.set_axis(list("abcdefghi")), "append")
