import datetime
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.flight.tables.catalog import Catalog
from tests.flight.samples import assert_hits, table_of, wait_until
from tests.reference import nearest, normal

ROWS, QUERIES = normal(2000, 24), normal(40, 24, seed=1)
YEARS = np.arange(2000) % 30


@pytest.fixture
def filled(client):
    client.put("t", table_of(ROWS, year=YEARS))
    return client


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "bit_hamming"])
def test_hits_are_the_float64_ones(backend, client, metric):
    rows, queries = ((40 * abs(x)).astype(np.uint8) if "bit" in metric else x for x in (ROWS, QUERIES))
    client.put("t", table_of(rows))
    assert_hits(client.search("t", queries, 7, metric=metric), rows, queries, 7, metric)
    assert_hits(client.search("t", queries[0], 7, metric=metric), rows, queries[0], 7, metric)


@pytest.mark.parametrize(
    "query",
    [
        ROWS[3, :6].tolist(),
        ROWS[3, :6].reshape(2, 3),
        ROWS[3, :6].reshape(1, 2, 3),
        ROWS[:4, :6],
        ROWS[:0, :6],
        (1, 2, 3, 4, 5, 6),
        [[1, 2, 3], [4, 5, 6]],
        [ROWS[0, :6], None],
        [np.nan] * 6,
        {1: 2.0},
        None,
        [],
        ag.tensor(ROWS[:2, :6]),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("options", [{}, {"max_distance": 1.5}, {"k": 3, "max_distance": 1, "columns": "id"}])
def test_every_form_of_query_gives_the_local_answer(client, query, options):
    table = table_of(ROWS[:200, :6].reshape(-1, 2, 3))
    client.put("t", table)
    assert client.search("t", query, **options).equals(ag.gpuvec(table).search(query, **options))


def test_a_query_too_wide_for_a_ticket_keeps_the_tables_own_numbering(client):
    rows = normal(3, 140_000)
    frame = pd.DataFrame({"_query": ["a", "b", "c"], "_rank": [7, 8, 9], "vector": ag.tensor(rows)})
    client.put("wide", frame)
    hits = client.search("wide", rows[1], k=1)
    assert hits.drop_columns("vector").to_pylist() == [{"_query": "b", "_rank": 8, "_distance": 0.0}]


def test_sparse_queries_give_the_local_answer(backend, client):
    matrix = scipy.sparse.random_array((200, 5000), density=0.01, format="csr", dtype="f4", random_state=0)
    table = ag.to_arrow(pd.DataFrame({"id": np.arange(200), "v": ag.sparse(matrix)}))
    client.put("t", table)
    for query in (matrix[[3]], matrix[:4], {int(matrix.indices[0]): 1.0}, matrix[[3]].toarray()[0], {}, None):
        assert client.search("t", query, metric="dot").equals(ag.gpuvec(table).search(query, metric="dot"))


def test_a_query_on_the_gpu_or_the_host(device, filled):
    queries = pd.Series(ag.tensor(QUERIES))
    assert_hits(
        filled.search("t", queries.gpuvec.to_gpu() if device != "cpu" else queries), ROWS, QUERIES, 10
    )


@pytest.mark.parametrize(
    ("where", "allowed"),
    [
        (("year", ">", np.int64(20)), YEARS > 20),
        ([("year", "in", {1, 2}), ("id", "<", 100)], np.isin(YEARS, [1, 2]) & (np.arange(2000) < 100)),
        ([[("year", "==", 1)], [("year", "not in", np.arange(29))]], np.isin(YEARS, [1, 29])),
    ],
)
def test_filters(backend, filled, where, allowed):
    assert_hits(filled.search("t", QUERIES, where=where), ROWS, QUERIES, 10, allowed=allowed)
    assert_hits(filled.search("t", QUERIES[0], where=where), ROWS, QUERIES[0], 10, allowed=allowed)
    filled.put("t", table_of(ROWS[:60], year=YEARS[:60]))
    assert_hits(filled.search("t", QUERIES[0], where=where), ROWS[:60], QUERIES[0], 10, allowed=allowed[:60])


@pytest.mark.parametrize(
    "values",
    [
        pd.to_datetime(["2024-05-31T01:02:03.000000001", "2024-05-31T01:02:03.000000002"]),
        pd.to_datetime(["2024-05-31", "2024-06-01"]).tz_localize("Europe/Paris"),
        pd.to_timedelta([1, 2], unit="ns"),
        [datetime.date(2024, 5, 30), datetime.date(2024, 5, 31)],
        [datetime.time(1, 2), datetime.time(1, 3)],
        [Decimal("1.10"), Decimal("1.11")],
        [b"\x00", b"\xff"],
        ["é", "😀"],
        [False, True],
        [0.0, np.inf],
    ],
    ids=range(10),
)
def test_filter_values_that_json_lacks(client, values):
    table = table_of(ROWS[:2], key=pa.array(values))
    client.put("t", table)
    for where in ([("key", "==", values[1])], [("key", "in", [values[1]])], [("key", ">", values[0])]):
        assert client.search("t", ROWS[0], where=where).equals(ag.gpuvec(table).search(ROWS[0], where=where))
    assert client.search("t", ROWS[0], where=[("key", "==", values[1])])["id"].to_pylist() == [1]


@pytest.mark.parametrize("query", [QUERIES[0], QUERIES], ids=["one", "batch"])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, ValueError, "k must be at least 1"),
        ({"k": 1.5}, TypeError, "k must be a whole number"),
        ({"k": 10_001}, ValueError, "limit is 10,000"),
        ({"metric": "l3"}, ValueError, "unknown metric 'l3'"),
        ({"on": "w"}, KeyError, "there is no column 'w'"),
        ({"on": "id"}, TypeError, "expected a vector in each row"),
        ({"columns": ["w"]}, KeyError, "there is no column 'w'"),
        ({"where": YEARS > 3}, TypeError, "triples"),
        ({"where": [("year", "~", 1)]}, ValueError, "unknown operator"),
        ({"where": [("year", "<", "x")]}, TypeError, "holds int64"),
        ({"where": [("year", "<", object())]}, TypeError, "cannot send"),
        ({"effort": 4}, ValueError, "effort applies to an index"),
        ({"metric": "bit_hamming"}, TypeError, "uint8"),
        ({"on": ["v"]}, TypeError, "on must be text"),
    ],
)
def test_a_mistake_raises_what_it_would_locally(filled, query, options, error, message):
    with pytest.raises(error, match=message) as raised:
        filled.search("t", query, **options)
    assert isinstance(raised.value, ag.ArrowGpuError)
    assert "Traceback" not in str(raised.value) and ".py" not in str(raised.value)


@pytest.mark.parametrize("query", [[1.0, 2.0], normal(3, 25)])
def test_a_wrong_width_is_named_and_leaves_the_server_serving(backend, filled, query):
    with pytest.raises(ValueError, match="column 'v': expected a query of 24 values"):
        filled.search("t", query)
    assert_hits(filled.search("t", QUERIES[0]), ROWS, QUERIES[0], 10)


def test_warnings_reach_the_caller(backend, client):
    rows = ROWS[:50].copy()
    rows[[4, 9], 0] = np.nan
    client.put("t", table_of(rows))
    for call in (
        lambda: client.search("t", ROWS[0]).schema.metadata,
        lambda: client.search("t", ROWS[:2]).schema.metadata,
        lambda: next(client.stream_join("t", [table_of(ROWS[:2])])).schema.metadata,
        lambda: client.build_index("t", "flat"),
    ):
        with pytest.warns(ag.VectorWarning, match=r"2 row\(s\) hold NaN or inf.*row 4") as caught:
            assert not call()
        assert [warning.filename for warning in caught] == [__file__]


def together(server, monkeypatch, calls):
    """The outcome of each call, all of which are made to arrive during one earlier scan; and their scans."""
    batcher, look_up, held = server._batcher, Catalog.__getitem__, []

    def holding(catalog, name):
        if name == "hold":
            held.append(True)
            wait_until(lambda: batcher._waiting.qsize() == len(calls))
        return look_up(catalog, name)

    before, client = batcher.scans, ag.connect(server.address)
    with monkeypatch.context() as patch, client, ThreadPoolExecutor(len(calls) + 1) as threads:
        patch.setattr(Catalog, "__getitem__", holding)
        threads.submit(client.search, "hold", [0.0])
        wait_until(lambda: held)
        futures = [threads.submit(client.search, "t", *arguments, **options) for arguments, options in calls]
    return [future.exception() or future.result() for future in futures], batcher.scans - before


def test_concurrent_queries_share_a_scan_and_get_their_own_answers(backend, filled, server, monkeypatch):
    queries = [*QUERIES[:20], np.full(24, np.nan), QUERIES[0].tolist()]
    calls = [((query, 1 + at % 5), {"columns": [None, "id"][at % 2]}) for at, query in enumerate(queries)]
    calls += [((query,), {"where": [("year", "<", 3)]}) for query in QUERIES[:5]]
    calls += [((query,), {"metric": "cosine", "max_distance": 0.4}) for query in QUERIES[:5]]
    found, scans = together(server, monkeypatch, calls)
    assert scans == 3
    for hits, (arguments, options) in zip(found, calls, strict=True):
        assert hits.equals(filled.search("t", *arguments, **options))
    assert_hits(found[3], ROWS, QUERIES[3], 4)


def test_sparse_queries_share_a_scan_too(backend, client, server, monkeypatch):
    matrix = scipy.sparse.random_array((200, 300), density=0.02, format="csr", random_state=0)
    matrix.data[matrix.indptr[-2] :] = 0  # A row with no direction, which the search warns of.
    client.put("t", pd.DataFrame({"v": ag.sparse(matrix)}))
    calls = [((matrix[[at]],), {"metric": "cosine", "max_distance": 0.9, "k": 5}) for at in range(8)]
    with pytest.warns(ag.VectorWarning):
        found, scans = together(server, monkeypatch, calls)
        alone = [client.search("t", *arguments, **options) for arguments, options in calls]
    assert scans == 1
    assert found == alone


def test_one_bad_query_fails_only_itself(backend, filled, server, monkeypatch):
    calls = [((query,), {}) for query in QUERIES[:12]]
    calls[2], calls[7], calls[8] = (
        (([1.0],), {}),
        ((QUERIES[7], 10**6), {}),
        ((QUERIES[8],), {"columns": "w"}),
    )
    found, _ = together(server, monkeypatch, calls)
    assert [at for at, hits in enumerate(found) if isinstance(hits, ag.ArrowGpuError)] == [2, 7, 8]
    for at in {*range(12)} - {2, 7, 8}:
        assert_hits(found[at], ROWS, QUERIES[at], 10)


def recall(hits, rows, queries):
    found = hits["id"].to_numpy().reshape(len(queries), 10)
    return np.mean(
        [np.isin(own, nearest(rows, query, 10)[1]) for own, query in zip(found, queries, strict=True)]
    )


def test_an_index_is_used_follows_appends_and_goes_with_a_replace(backend, filled, server, monkeypatch):
    filled.build_index("t", n_lists=32, random_state=0)
    assert filled.describe("t")["vectors"]["v"]["index"]["kind"] == "ivf"
    assert recall(filled.search("t", QUERIES, effort=1), ROWS, QUERIES) < 0.9
    assert_hits(filled.search("t", QUERIES, exact=True), ROWS, QUERIES, 10)
    assert_hits(filled.search("t", QUERIES, metric="dot"), ROWS, QUERIES, 10, "dot")
    joined = next(filled.stream_join("t", [table_of(QUERIES)], 10, effort=1))
    assert joined["id_right"].to_pylist() == filled.search("t", QUERIES, effort=1)["id"].to_pylist()

    calls = [((query, 1 + 20 * (at % 2)), {}) for at, query in enumerate(QUERIES[:8])]
    assert together(server, monkeypatch, calls) == ([filled.search("t", *call[0]) for call in calls], 2)

    filled.put("t", table_of(QUERIES, 2000, year=YEARS[:40]), mode="append")
    assert filled.search("t", QUERIES, 1, effort=2)["id"].to_pylist() == list(range(2000, 2040))
    filled.put("t", table_of(ROWS))
    assert filled.describe("t")["vectors"]["v"]["index"] is None


def test_an_index_can_be_tuned_and_dropped(backend, filled):
    filled.build_index("t", n_lists=32, random_state=0, recall=0.95)
    assert recall(filled.search("t", QUERIES), ROWS, QUERIES) > 0.9
    with pytest.raises(ValueError, match="unknown kind of index"):
        filled.build_index("t", "tree")
    with pytest.raises(TypeError, match="expected a vector in each row"):
        filled.build_index("t", on="id")
    filled.drop_index("t")
    assert_hits(filled.search("t", QUERIES), ROWS, QUERIES, 10)
    with pytest.raises(ValueError, match="has no index"):
        filled.drop_index("t")


@pytest.mark.filterwarnings("ignore::arrowgpu.VectorWarning")
def test_a_list_of_nan_is_one_missing_query_of_a_sparse_column(client):
    table = ag.to_arrow(pd.DataFrame({"s": ag.sparse(np.eye(3))}))
    client.put("t", table)
    for found in (client.search("t", [np.nan] * 3), ag.gpuvec(table).search([np.nan] * 3)):
        assert (len(found), found.schema.names) == (0, ["s", "_distance"])
