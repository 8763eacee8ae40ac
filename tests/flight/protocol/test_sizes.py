"""Messages stay under 4 MiB, which the client's own channel enforces; and the stated limits hold."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.vectors.host_memory import physical_memory
from tests.flight.samples import assert_hits, command, table_of
from tests.reference import normal

MIB = 1 << 20
FEW = normal(12, 4)


def large(kind):
    if kind == "many rows":
        return table_of(normal(2500, 1024))
    if kind == "uneven rows":
        return table_of(FEW, blob=[b""] * 8 + [bytes([at]) * 3 * MIB for at in range(4)])
    if kind == "one huge row":
        return table_of(FEW, blob=[b"x" * 9 * MIB] + [b""] * 11)
    if kind == "huge vectors":
        return table_of(normal(2, MIB + 1))
    if kind == "huge schema":
        return table_of(FEW).replace_schema_metadata({"note": "x" * 5 * MIB})
    words = pa.DictionaryArray.from_arrays(np.arange(12) % 5, [letter * MIB for letter in "abcde"])
    return table_of(
        FEW, word=words if kind == "huge dictionary" else pa.ListArray.from_arrays(range(13), words)
    )


@pytest.mark.parametrize(
    "kind",
    [
        "many rows",
        "uneven rows",
        "one huge row",
        "huge vectors",
        "huge schema",
        "huge dictionary",
        "nested one",
    ],
)
def test_anything_large_passes_both_ways(client, kind):
    table = large(kind)
    rows = ag.gpuvec(table["v"]).to_numpy()

    def assert_same(found):
        assert found.schema.equals(table.schema, check_metadata=True)
        assert found.drop_columns("v").equals(table.drop_columns("v"))
        assert np.array_equal(ag.gpuvec(found["v"]).to_numpy(), rows)

    client.put("t", table)
    assert_same(client.get("t"))
    assert_same(client.search("t", rows[0], len(rows)).sort_by("id").drop_columns("_distance"))
    assert client.search("t", rows[:2], 1)["id"].to_pylist() == [0, 1]
    small, found, again = client.stream_eval([table.select(["id"]), table, table], "id + 1", "next")
    assert len(small) == len(again) == len(table)
    assert_same(pa.Table.from_batches([found]).drop_columns("next"))


@pytest.mark.parametrize("kind", ["many rows", "uneven rows"])
def test_a_plain_client_that_takes_4_mib_gets_every_row(client, plain, kind):
    table = large(kind)
    client.put("t", table)
    assert plain.do_get(flight.Ticket(command("get", table="t"))).read_all().drop_columns(
        "v"
    ) == table.drop_columns("v")
    query = table["v"][0].value.as_py()
    assert len(
        plain.do_get(flight.Ticket(command("search", table="t", query=query, k=9999))).read_all()
    ) == len(table)


def test_a_result_far_larger_than_its_batch_is_one_batch(backend, client):
    rows = normal(600, 512)
    client.put("t", table_of(rows))
    (joined,) = client.stream_join("t", [table_of(rows[:5])], 600)
    assert joined.nbytes > 8 * MIB
    hits = pa.table({"id": joined["id_right"], "_distance": joined["_distance"]})
    assert_hits(hits, rows, rows[:5], 600)
    assert np.array_equal(ag.gpuvec(joined["v_right"]).to_numpy(), rows[hits["id"].to_numpy()])


def test_queries_in_several_messages_are_numbered_as_one_batch_and_warn_once(backend, client):
    rows, queries = normal(20, 2048), normal(1200, 2048, seed=1)
    rows[3] = np.nan
    client.put("t", table_of(rows))
    with pytest.warns(ag.VectorWarning) as caught:
        hits = client.search("t", queries, 2, columns="id")
    assert len(caught) == 1
    assert hits["_query"].to_pylist() == np.repeat(range(1200), 2).tolist()
    assert_hits(hits.filter(np.repeat(np.arange(1200) % 25 == 24, 2)), rows, queries[24::25], 2)
    with pytest.raises(ValueError, match="expected a query of 2048 values"):
        client.search("t", queries[:, 1:])


@pytest.mark.large
@pytest.mark.skipif(physical_memory() < 16 << 30, reason="needs 16 GiB of memory")
def test_a_table_of_over_2_gib_and_2_to_the_31_values(backend, serve):
    rows = np.zeros((2**21 + 1000, 1024), np.uint8)
    rows[:, 0], rows[-1] = np.arange(len(rows)) % 251, 7
    with ag.connect(serve(bounds=Limits(table_bytes=3 << 30, total_bytes=3 << 30)).address) as client:
        assert client.put("t", table_of(rows)) == len(rows)
        start = 0
        for batch in client.get("t").to_batches():
            assert np.array_equal(ag.gpuvec(batch["v"]).to_numpy(), rows[start : start + len(batch)])
            start += len(batch)
        assert start == len(rows)
        if backend != "cpu":
            assert client.search("t", rows[-1], 1)["id"].to_pylist() == [len(rows) - 1]


@pytest.fixture
def bounded(serve):
    with ag.connect(serve(bounds=Limits(2 * MIB, 3 * MIB, result_bytes=MIB, k=500)).address) as client:
        client.put("t", table_of(normal(1000, 300)))
        yield client
        assert client.tables() == ["t"] and client.describe("t")["rows"] == 1000


def test_the_limits_on_tables(bounded):
    with pytest.raises(
        ValueError, match="limit is 2,097,152; put fewer rows, or raise its --max-table-bytes"
    ):
        bounded.put("t", table_of(normal(1000, 300)), mode="append")
    with pytest.raises(ValueError, match="--max-total-bytes"):
        bounded.put("u", table_of(normal(1700, 300)))
    with pytest.raises(ValueError, match="--max-table-bytes"):
        bounded.put("t", pa.table({"nothing": pa.nulls(10**9)}))
    bounded.put("t", table_of(normal(1000, 500)))


def test_an_endless_put_is_stopped(bounded):
    with pytest.raises(ValueError, match="--max-table-bytes"):
        bounded.put("t", iter(lambda: table_of(normal(100, 300)), None))


def test_null_lists_count_as_the_rows_that_they_become(bounded):
    lists = pa.chunked_array([[[1.0] * 10_000], pa.nulls(100_000, pa.list_(pa.float64()))])
    for column in (lists, pa.chunked_array(lists.chunks[::-1])):
        with pytest.raises(ValueError, match="--max-table-bytes"):
            bounded.put("u", pa.table({"v": column}))
    bounded.put("u", pa.table({"v": lists.chunk(0)}))
    with pytest.raises(ValueError, match="--max-table-bytes"):
        bounded.put("u", pa.table({"v": lists.chunk(1)}), mode="append")
    bounded.drop("u")
    with pytest.raises(ValueError, match="limit"):
        list(bounded.stream_eval(pa.table({"v": lists.combine_chunks()}), "norm(v)", "n"))


def test_the_limits_on_k_and_on_results(backend, bounded):
    queries = normal(100, 300)
    assert len(bounded.search("t", queries[0], 500)) == 500
    assert len(bounded.search("t", queries, 100, columns=["id"])) == 10_000
    with pytest.raises(ValueError, match="k is 501 and this server's limit is 500"):
        bounded.search("t", queries[0], 501)
    for call in (
        lambda: bounded.search("t", queries, 100),
        lambda: bounded.search("t", queries[0], max_distance=np.inf),
        lambda: bounded.search("t", queries, max_distance=np.inf, columns=[]),
        lambda: list(bounded.stream_join("t", table_of(queries), 100)),
        lambda: list(bounded.stream_join("t", table_of(queries[:1], blob=[bytes(50_000)]), 100)),
        lambda: list(bounded.stream_eval(table_of(queries[:, :1]), "v * w", "w", {"w": np.ones(20_000)})),
        lambda: list(bounded.stream_eval(table_of(normal(1000, 300)), "id", "w")),
        lambda: list(bounded.stream_join("t", pd.DataFrame({"v": ag.sparse([{}] * 10, dim=10**9)}))),
    ):
        with pytest.raises(ag.ArrowGpuError, match="--max-result-bytes"):
            call()


def test_one_wide_row_counts_only_where_it_is_a_hit(bounded):
    bounded.put("t", table_of(np.arange(1000.0)[:, None], blob=[bytes(300_000)] + [b"x"] * 999))
    assert len(bounded.search("t", np.full((50, 1), 999.0), 10)) == 500
    with pytest.raises(ValueError, match="--max-result-bytes"):
        bounded.search("t", np.zeros((50, 1)), 1)


def test_the_limit_on_commands(client, plain):
    client.put("t", table_of(FEW))
    with pytest.raises(ValueError, match="the limit is 1,048,576"):
        client.search("t", FEW[0], where=[("id", "in", range(200_000))])
    with pytest.raises(flight.FlightServerError, match="the limit is 1,048,576"):
        plain.do_get(flight.Ticket(command("get", table="t") + b" " * MIB))
    assert len(client.search("t", FEW[0], where=[("id", "in", range(100_000))])) == 10


def test_the_limit_on_columns(client):
    with pytest.raises(ValueError, match="4,097 columns and the limit is 4,096"):
        client.put("t", pa.table([pa.array([1])] * 4097, list(map(str, range(4097)))))
    with pytest.raises(ValueError, match="several columns are called 'a'"):
        client.put("t", pa.table([[1], [2]], ["a", "a"]))
