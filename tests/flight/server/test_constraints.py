"""Constraints, hybrid search and joins on a served table give what the local verbs give on its rows."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.flight.protocol import limits
from arrowgpu.flight.server import search
from arrowgpu.flight.tables import segment
from tests.accessor.verbs.test_constraints import LINE, assert_exclusions_keep_in_step
from tests.flight.samples import command, table_of
from tests.reference import normal

# Whole numbers, so that many rows tie.
ROWS = np.random.default_rng(0).integers(-2, 3, (1100, 6)).astype("f4")
TERMS = scipy.sparse.random_array((1100, 40), density=0.2, format="csr", dtype="f4", random_state=0)
QUERIES = ROWS[[3, 500, 1010, 1099]]
DAY = pd.Timestamp("2024-01-01")


def rows_of(part, ids):
    frame = pd.DataFrame({"id": ids, "shop": [None if at % 7 == 0 else f"s{at % 7}" for at in ids]})
    frame["day"] = DAY + pd.to_timedelta(frame["id"] % 3, "D")
    return ag.to_arrow(frame.assign(v=ag.tensor(ROWS[part]), s=ag.sparse(TERMS[part])))


@pytest.fixture(params=["fresh", "changed", "indexed"])
def local(request, segmented, backend, client):
    """The rows of the served table "t"."""
    client.put("t", rows_of(slice(1000), range(1000)))
    if request.param == "indexed":
        client.build_index("t", "flat", on="v")
        client.build_index("t", "flat", on="s", metric="dot")
    if request.param != "fresh":
        client.put("t", rows_of(slice(1000, 1090), range(0, 1800, 20)), "upsert", key="id")
        client.put("t", rows_of(slice(1090, 1100), range(0, 20, 2)), "upsert", key="id")
        client.delete("t", [("id", "in", [3, 5, 40, 999])])
        assert len(request.getfixturevalue("server")._catalog["t"].segments) == 3
    return client.get("t")


def assert_same(found, expected):
    assert found.schema.names == expected.schema.names
    for name in found.schema.names:
        if name == "_distance":
            np.testing.assert_allclose(np.array(found[name]), np.array(expected[name]), 1e-12)
        else:
            assert found[name].to_pylist() == expected[name].to_pylist()


CONSTRAINTS = [
    {},
    {"where": [("shop", "!=", "s1"), ("id", "<", 1500)]},
    {"distinct": "shop"},
    {"distinct": ["shop", "day"], "per_group": 2, "k": 30},
    {"min_distance": 2},
    {"min_distance": 1, "max_distance": 2.5},
    {"distinct": "shop", "per_group": 3, "max_distance": 3, "where": [("id", ">", 10)]},
]


def test_searches(client, local):
    for query, exclusions in [
        (QUERIES[1], [{"id": 500}, {"id": []}, {"shop": ["s3", None], "day": DAY}]),
        (QUERIES[:1], [{"id": [[3, 500]]}]),
        (
            QUERIES,
            [
                {"id": np.array([3, 500, 200, 18])},
                {"id": [[], list(range(900)), None, [18.0]], "shop": ["s1", "s2", None, "none"]},
                {"day": pd.Series([DAY] * 4), "shop": pd.Categorical(["s1", "s2"] * 2)},
            ],
        ),
    ]:
        diverse = [{"diversity": 0.5}, {"diversity": 0.9, "candidates": 20, "k": 5, "distinct": "id"}]
        for options in CONSTRAINTS + diverse + [{"exclude": exclude} for exclude in exclusions]:
            expected = ag.gpuvec(local).search(query, on="v", **options)
            assert len(expected)
            assert_same(client.search("t", query, on="v", **options), expected)
    for options in ({"distinct": "shop"}, {"diversity": 0.3}, {"exclude": {"id": [1, 2, 4]}}):
        options |= {"on": "s", "metric": "dot"}
        assert_same(client.search("t", TERMS[1:4], **options), ag.gpuvec(local).search(TERMS[1:4], **options))
    for query in (None, [None, None]):
        assert not len(client.search("t", query, on="v", exclude={"id": [1, 2]}, distinct="shop"))


def test_hybrid_searches(client, local):
    one, many = {"v": QUERIES[0], "s": TERMS[[7]]}, {"s": TERMS[:4], "v": QUERIES}
    for queries, options in [
        (one, {}),
        (one, {"exclude": {"id": [7, 3]}, "columns": ["id"], "k": 3}),
        (one | {"v": None}, {}),
        (many, {"weights": np.array([2, 0.5]), "candidates": 7, "where": [("shop", "==", "s2")]}),
        (many, {"weights": {"v": 3}, "distinct": "shop", "per_group": 2, "columns": "shop"}),
        (many | {"v": [None, *QUERIES[1:]]}, {"exclude": {"shop": [["s1"], [], ["s2", "s3"], [None]]}}),
        (many | {"v": [None] * 4}, {}),
    ]:
        expected = ag.gpuvec(local).hybrid_search(queries, metrics={"s": "dot"}, **options)
        assert len(expected)
        assert_same(client.hybrid_search("t", queries, metrics={"s": "dot"}, **options), expected)


def test_joins(client, local):
    seen = [[3, 500], [], None, list(range(500))] * 5
    left = table_of(np.tile(QUERIES, (5, 1)), shop=["s1", "s2", None, "s9"] * 5, seen=seen)
    for options in [
        *CONSTRAINTS,
        {"exclude": "shop", "k": 3},
        {"exclude": {"id": "seen"}, "k": 3, "columns": ["id_right", "seen"]},
        {"by": "shop", "k": 2, "how": "left"},
        {"how": "semi", "max_distance": 0, "where": [("id", ">", 100)]},
        {"how": "anti", "max_distance": 0, "where": [("id", ">", 100)], "columns": "id"},
        {"one_to_one": True},
        {"one_to_one": True, "how": "left", "max_distance": 1.5, "where": [("id", "<", 600)]},
    ]:
        expected = ag.gpuvec(left).join_nearest(local, on="v", **options)
        assert len(expected)
        assert_same(next(client.stream_join("t", [left], on="v", **options)), expected)


@pytest.mark.parametrize(
    ("verb", "query", "options"),
    [
        ("search", QUERIES, {"exclude": {"id": [1]}}),
        ("search", QUERIES, {"exclude": [1, 2, 3, 4]}),
        ("search", QUERIES[0], {"exclude": {"di": 1}}),
        ("search", QUERIES[0], {"exclude": {"id": "1"}}),
        ("search", QUERIES[0], {"exclude": {"v": 1}}),
        ("search", QUERIES[0], {"distinct": "v"}),
        ("search", QUERIES[0], {"distinct": []}),
        ("search", [None], {"distinct": "di"}),
        ("search", QUERIES[0], {"per_group": 2}),
        ("search", QUERIES[0], {"distinct": "id", "per_group": 0}),
        ("search", QUERIES[0], {"min_distance": np.nan}),
        ("search", QUERIES[0], {"diversity": 2}),
        ("search", QUERIES[0], {"candidates": 20}),
        ("search", QUERIES, {"diversity": 0.5, "candidates": 2}),
        ("search", QUERIES[0, :5], {"distinct": "id"}),
        ("hybrid_search", QUERIES, {}),
        ("hybrid_search", {}, {}),
        ("hybrid_search", {"w": QUERIES}, {}),
        ("hybrid_search", {"id": QUERIES}, {}),
        ("hybrid_search", {"v": QUERIES[:, :5]}, {}),
        ("hybrid_search", {"v": QUERIES, "s": TERMS[:3]}, {}),
        ("hybrid_search", {"v": QUERIES}, {"weights": [1, 2]}),
        ("hybrid_search", {"v": QUERIES}, {"weights": -1}),
        ("hybrid_search", {"v": QUERIES}, {"metrics": {"s": "dot"}}),
        ("hybrid_search", {"v": QUERIES}, {"metrics": "nearest"}),
    ],
)
def test_mistakes_get_the_local_refusal(client, verb, query, options):
    table = rows_of(slice(50), range(50))
    client.put("t", table)
    client.delete("t", [("id", "==", 1)])
    options = options | ({"on": "v"} if verb == "search" else {})
    with pytest.raises(ag.ArrowGpuError) as local:
        getattr(ag.gpuvec(table), verb)(query, **options)
    with pytest.raises(type(local.value)) as remote:
        getattr(client, verb)("t", query, **options)
    assert str(remote.value)[-30:] == str(local.value)[-30:]


def test_hybrid_search_uses_a_columns_index(backend, client):
    rows = normal(2000, 16)
    client.put("t", table_of(rows))
    client.build_index("t", n_lists=64, recall=0.3)
    for exact in (False, True):
        found = client.hybrid_search("t", {"v": rows[:20]}, candidates=10, exact=exact)
        assert found["id"] == client.search("t", rows[:20], exact=exact)["id"]
    assert found["id"] != client.search("t", rows[:20])["id"]


def test_a_search_while_another_thread_is_importing_scipy(client, monkeypatch):
    client.put("t", table_of(ROWS))
    monkeypatch.delattr(scipy.sparse, "issparse")
    assert client.search("t", ROWS[9], 1, exclude={"id": [0]})["id"].to_pylist() == [9]


def test_the_limits_are_stated_and_kept(client, plain):
    client.put("t", table_of(ROWS))
    stated = client.health()["limits"]
    terms, values = [["id", "!=", at] for at in range(stated["filter_terms"] + 1)], stated["excluded_values"]
    assert client.search("t", ROWS[0], 1, where=terms[1:])["id"].to_pylist() == [0]
    assert client.search("t", ROWS[0], exclude={"id": range(1, values + 1)})["id"].to_pylist() == [0]
    with pytest.raises(ValueError, match="4,097 triples and the limit is 4,096"):
        client.delete("t", [[term] for term in terms])
    with pytest.raises(flight.FlightServerError, match="4,097 triples"):
        plain.do_get(flight.Ticket(command("get", table="t", where=terms)))
    with pytest.raises(ValueError, match="100,001 values"):
        client.search("t", ROWS[0], exclude={"id": range(values + 1)})
    with pytest.raises(ValueError, match="100,001 values"):
        left = table_of(ROWS[:1], seen=[list(range(limits.EXCLUDED_VALUES + 1))])
        next(client.stream_join("t", [left], on="v", exclude={"id": "seen"}))
    with pytest.raises(ValueError, match="candidates is 20,000"):
        client.search("t", ROWS[0], 2000, diversity=0.5)
    with pytest.raises(ValueError, match="candidates is 20,000"):
        client.hybrid_search("t", {"v": ROWS[0]}, candidates=20_000)
    with pytest.raises(flight.FlightServerError, match="use do_exchange"):
        plain.do_get(flight.Ticket(command("search", table="t", query=[0] * 6, exclude={"id": "seen"})))


@pytest.mark.parametrize(
    ("module", "function", "options"),
    [(segment, "allowed_rows", {"where": [("id", ">", 5)]}), (search, "read_conditions", {"distinct": "id"})],
)
def test_a_slow_filter_or_constraint_holds_up_no_other_call(server, monkeypatch, module, function, options):
    begun, may_end, own = threading.Event(), threading.Event(), getattr(module, function)

    def slowly(*arguments, **more):
        begun.set()
        assert may_end.wait(60)
        return own(*arguments, **more)

    monkeypatch.setattr(module, function, slowly)
    with ag.connect(server.address, timeout=30) as client, ThreadPoolExecutor(1) as thread:
        client.put("t", table_of(ROWS))
        slow = thread.submit(client.search, "t", ROWS[9], 1, **options)
        try:
            assert begun.wait(60)
            assert client.delete("t", [("id", "==", 0)]) == 1
            assert client.search("t", ROWS[1], 1)["id"].to_pylist() == [1]
        finally:
            may_end.set()
        assert slow.result()["id"] == pa.chunked_array([[9]])


def test_exclusions_in_another_order_than_the_queries_are_refused(client):
    client.put("t", LINE)
    verbs = SimpleNamespace(
        search=partial(client.search, "t"), hybrid_search=partial(client.hybrid_search, "t")
    )
    assert_exclusions_keep_in_step(verbs, with_positions=False)
