"""MaxSim on served tables, against the float64 reference."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import flight

import arrowgpu as ag
from tests.flight.samples import command
from tests.maxsim_reference import assert_nearest, padded, token_rows

ROWS, QUERIES = token_rows(260, 8, 6), token_rows(3, 8, 4, seed=1)
LISTS = pa.list_(pa.list_(pa.float32()))

pytestmark = pytest.mark.usefixtures("segmented")


def column_of(rows, layout="lists"):
    if layout == "tensor":
        return ag.to_arrow(pd.DataFrame({"v": ag.tensor(padded(rows, 6))}))["v"]
    return pa.array([None if row is None else row.tolist() for row in rows], LISTS)


def table_of(ids, rows, layout="lists"):
    return pa.table({"id": ids, "v": column_of(rows, layout)})


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("layout", ["tensor", "lists"])
def test_every_search_through_changes_and_a_restart(backend, serve, tmp_path, layout, is_indexed):
    held = {}

    def upsert(client, ids, rows):
        client.put("t", table_of(ids, rows, layout), "upsert", key="id")
        for at, row in zip(ids, rows, strict=True):
            held.pop(at, None)
            held[at] = row

    def check(client):
        ids, rows, table = list(held), list(held.values()), client.get("t")
        assert table.equals(table_of(ids, rows, layout))
        batch = client.search("t", QUERIES, 5, metric="maxsim", exclude={"id": [[ids[0]]] * 3}).to_pandas()
        left = pa.table({"v": column_of(QUERIES)})
        joined = next(client.stream_join("t", [left], 5, metric="maxsim")).to_pandas()
        for at, query in enumerate(QUERIES):
            hits, own = client.search("t", query, 5, metric="maxsim"), batch[batch["_query"] == at]
            assert_nearest(hits["_distance"], list(map(ids.index, hits["id"].to_pylist())), rows, query, 5)
            is_eligible = np.arange(len(ids)) > 0
            assert_nearest(own["_distance"], list(map(ids.index, own["id"])), rows, query, 5, is_eligible)
            own = joined[len(hits) * at :][: len(hits)]
            assert_nearest(own["_distance"], own["index_right"], rows, query, 5)
        for query in (QUERIES[0], [None, *QUERIES], None):
            found = client.hybrid_search("t", {"v": query}, metrics="maxsim", columns="id")
            assert found.equals(ag.gpuvec(table).hybrid_search({"v": query}, metrics="maxsim", columns="id"))
        options = {"metric": "maxsim", "one_to_one": True}
        found, local = (
            next(client.stream_join("t", [left], **options)),
            ag.gpuvec(left).join_nearest(table, **options),
        )
        assert found["index_right"].to_pylist() == local["index_right"].to_pylist()

    server = serve(data=tmp_path)
    with ag.connect(server.address) as client:
        # One row is as long as all are.
        upsert(client, [0], ROWS[:1])
        if is_indexed:
            client.build_index("t", "flat", metric="maxsim")
        upsert(client, range(1, 200), ROWS[1:200])
        check(client)
        upsert(client, range(0, 200, 4), ROWS[200:250])
        upsert(client, [7, 300, 301], [QUERIES[0] * 3, *ROWS[250:252]])
        assert client.delete("t", [("id", "==", 7)]) == 1
        del held[7]
        check(client)
    server.close()
    with ag.connect(serve(data=tmp_path).address) as client:
        check(client)
        if is_indexed:
            assert client.describe("t")["vectors"]["v"]["index"]["metric"] == "maxsim"


def test_a_column_keeps_its_tokens_between_searches_and_changes(backend, client, server):
    client.put("t", table_of(range(200), ROWS[:200]))
    client.search("t", QUERIES[0], metric="maxsim")
    (tokens,) = server._catalog["t"].tokens(1)
    client.put("t", table_of([3], [None]), "upsert", key="id")
    assert len(client.search("t", QUERIES[0], 300, metric="maxsim")) == 199
    assert server._catalog["t"].tokens(1)[0] is tokens and tokens.cache._entries


def test_tokens_of_another_width(backend, client):
    narrow = table_of([500], [ROWS[0][:, :5]])
    client.put("even", table_of([0], ROWS[:1]))
    client.put("indexed", table_of(range(200), ROWS[:200]))
    client.build_index("indexed", "flat", metric="maxsim")
    for name in ("even", "indexed"):
        with pytest.raises(ValueError, match="column 'v': expected"):
            client.put(name, narrow, "append")
        with pytest.raises(ValueError, match="expected query tokens of 8 values"):
            client.search(name, QUERIES[0][:, :5], metric="maxsim")
    # Without an index, uneven lists are just lists until they are searched.
    client.put("t", [table_of(range(200), ROWS[:200]), narrow])
    client.delete("t", [("id", "==", 0)])
    with pytest.raises(ValueError, match="row 199 has one of 5"):
        client.search("t", QUERIES[0], metric="maxsim")
    client.delete("t", [("id", "==", 500)])
    hits = client.search("t", QUERIES[0], metric="maxsim")
    assert_nearest(hits["_distance"], hits["id"], ROWS[:200], QUERIES[0], 10, np.arange(200) > 0)


def test_a_ticket_takes_a_matrix(backend, client, plain):
    client.put("t", table_of(range(200), ROWS[:200]))
    ticket = command("search", table="t", metric="maxsim", query=QUERIES[0].tolist())
    hits = plain.do_get(flight.Ticket(ticket)).read_all()
    assert_nearest(hits["_distance"], hits["id"], ROWS[:200], QUERIES[0], 10)
    with pytest.raises(ValueError, match="maxsim needs a matrix"):
        client.search("t", QUERIES[0][0], metric="maxsim")
