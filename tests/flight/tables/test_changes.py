"""Upserts and deletes: what they mean, what they refuse, and what they cost."""

import datetime as dt
import uuid
from contextlib import closing, contextmanager
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.server.service import Server
from arrowgpu.flight.tables import keys, pauses
from arrowgpu.flight.tables.segment import Marks
from tests.flight.samples import assert_hits, table_of, wait_until
from tests.reference import nearest, normal

ROWS = normal(4000, 8)

pytestmark = pytest.mark.usefixtures("segmented")


@contextmanager
def serving(folder, **options):
    with closing(Server(data=folder, **options)) as server, ag.connect(server.address) as client:
        yield client


def with_ids(rows, ids, **columns):
    return table_of(rows, **columns).set_column(0, "id", pa.array(ids))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_an_upsert_replaces_and_appends_and_may_be_repeated(backend, client, library):
    def frame(ids, first):
        return library.frame({"id": ids, "word": [f"w{first}"] * len(ids), "v": ROWS[first:][: len(ids)]})

    assert client.put("t", frame(list(range(100)), 0), "upsert", key="id") == 100
    for _ in range(2):
        assert client.put("t", frame([7, 100, 3], 100), "upsert", key="id") == 101
        found = client.get("t")
        assert found["id"].to_pylist() == [*(at for at in range(100) if at not in (3, 7)), 7, 100, 3]
        assert found["word"].to_pylist()[-4:] == ["w0", "w100", "w100", "w100"]
        assert client.search("t", ROWS[100], 1, columns="id").to_pylist() == [{"id": 7, "_distance": 0}]
        assert sorted(client.search("t", ROWS[7], 200)["id"].to_pylist()) == list(range(101))
        assert not len(client.search("t", ROWS[7], max_distance=0))


def test_delete_and_get_take_filters(backend, client, plain):
    client.put("t", table_of(ROWS[:100], year=np.arange(100) % 20))
    assert client.delete("t", [("year", "==", 0)]) == 5
    assert client.delete("t", [[("year", "==", 0)], [("id", "in", [1, 1000])]]) == 1
    assert client.delete("t", [("id", "in", [])]) == 0
    assert client.get("t", where=("id", "<", 4), columns="year").to_pydict() == {"year": [2, 3]}
    assert client.get("t", where=("id", "<", 0)).schema == client.get("t").schema
    assert client.describe("t")["rows"] == client.health()["rows"] == 94
    assert next(plain.list_flights()).total_records == 94
    live = (np.arange(100) % 20 > 0) & (np.arange(100) != 1)
    assert_hits(client.search("t", ROWS[:3], 100), ROWS[:100], ROWS[:3], 100, allowed=live)
    assert client.delete("t", [("id", ">=", 0)]) == 94
    assert len(client.get("t")) == len(client.search("t", ROWS[0])) == 0
    assert client.put("t", table_of(ROWS[:5], year=np.arange(5)), "upsert", key="id") == 5
    assert_hits(client.search("t", ROWS[:3]), ROWS[:5], ROWS[:3], 10)


def test_equal_distances_go_to_the_row_written_first(backend, client):
    client.put("t", table_of(np.ones((100, 8), "f4")))
    client.put("t", with_ids(np.ones((3, 8), "f4"), [2, 0, 200]), "upsert", key="id")
    assert client.search("t", np.ones(8), 200)["id"].to_pylist() == [1, *range(3, 100), 2, 0, 200]


@pytest.mark.parametrize("count", [1, 30, 100])
def test_a_query_whose_nearest_rows_are_all_deleted_still_gets_k_hits(backend, client, count):
    gone = nearest(ROWS, ROWS[0], 200)[1]
    client.put("t", table_of(ROWS))
    client.delete("t", [("id", "in", gone)])
    live = ~np.isin(np.arange(4000), gone)
    for queries in (ROWS[:count], -ROWS[:count]):
        assert_hits(client.search("t", queries), ROWS, queries, 10, allowed=live)


def test_every_earlier_row_of_a_key_goes_and_null_keys_stay(client):
    client.put("t", with_ids(ROWS[:4], [0, None, 0, 1]))
    client.put("t", with_ids(ROWS[4:5], [0]), "append")
    assert client.put("t", with_ids(ROWS[5:6], [0]), "upsert", key="id") == 3
    assert client.get("t")["id"].to_pylist() == [None, 1, 0]


KEYS = {
    "large integers": pa.array([2**63 - 1, 2**63 - 2, -(2**63)]),
    "unsigned": pa.array([2**64 - 1, 2**63, 0], pa.uint64()),
    "narrow": pa.array([3, -1, 2], pa.int8()),
    "text": pa.array(["a", "a\0", ""]),
    "large text": pa.array(["é", "e", "E"], pa.large_string()),
    "bytes": pa.array([b"\xff\0", b"\xff", b"\0"]),
    "floats": pa.array([0.5, 0.25, float("inf")], pa.float32()),
    "halves": pa.array(np.array([0.5, 0.25, 3], np.float16)),
    "categories": pa.array(["x", "y", "z"]).dictionary_encode(),
    "dates": pa.array([dt.date(2024, 1, day) for day in (3, 2, 1)]),
    "nanoseconds": pa.array([2, 1, 3], pa.timestamp("ns", "UTC")),
    "decimals": pa.array([Decimal("19.99"), Decimal("-19.99"), Decimal("20.00")]),
    "uuids": pa.ExtensionArray.from_storage(
        pa.uuid(), pa.array([uuid.UUID(int=at).bytes for at in (256, 1, 0)], pa.binary(16))
    ),
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_every_type_are_compared_exactly(client, kind):
    ids = KEYS[kind]
    client.put("t", pa.table({"id": ids[:2], "at": [0, 1]}))
    assert client.put("t", pa.table({"id": ids.take([2, 0]), "at": [2, 3]}), "upsert", key="id") == 3
    assert client.get("t")["at"].to_pylist() == [1, 2, 3]
    with pytest.raises(ValueError, match="rows 0 and 2 of the put both have id="):
        client.put("t", pa.table({"id": ids.take([1, 0, 1]), "at": [0] * 3}), "upsert", key="id")
    with pytest.raises(ValueError, match="'id' is null or NaN in row 1"):
        client.put("t", pa.table({"id": ids.take([1, None]), "at": [0] * 2}), "upsert", key="id")


def test_the_two_zeros_are_one_key_and_nan_is_none(client):
    client.put("t", pa.table({"id": [0.0, np.nan]}))
    assert client.put("t", pa.table({"id": [-0.0]}), "upsert", key="id") == 2
    with pytest.raises(ValueError, match="null or NaN"):
        client.put("t", pa.table({"id": [np.nan]}), "upsert", key="id")


@pytest.mark.parametrize("hashes_collide", [False, True])
def test_a_key_of_several_columns(client, monkeypatch, hashes_collide):
    if hashes_collide:
        monkeypatch.setattr(keys, "_hashes", lambda frame, key: np.zeros(len(frame), np.int64))
    client.put("t", pa.table({"doc": ["a", "a", "b"], "part": [0, 1, 0], "at": [0, 1, 2]}))
    later = pa.table({"doc": ["b", "a"], "part": pa.array([1, 1], pa.int8()), "at": [3, 4]})
    assert client.put("t", later, "upsert", key=["doc", "part"]) == 4
    assert client.get("t")["at"].to_pylist() == [0, 2, 3, 4]
    assert client.put("t", later[1:], "upsert", key="doc") == 3


def test_a_named_index_is_a_key_and_labels_stay_with_their_rows(tmp_path):
    frame = ag.to_pandas(table_of(ROWS[:40], 100, at=np.arange(40))).set_index("id")
    with serving(tmp_path) as client:
        client.put("named", frame)
        client.put("named", frame[:2], "upsert", key="id")
        with pytest.warns(UserWarning, match="unnamed range"):
            client.put("unnamed", frame.set_axis(pd.RangeIndex(100, 140)))
        client.put("unnamed", frame[:2].reset_index(drop=True), "upsert", key="at")
        before = [ag.to_pandas(client.get(name)) for name in ("named", "unnamed")]
    with serving(tmp_path) as client:
        after = [ag.to_pandas(client.get(name)) for name in ("named", "unnamed")]
    for named, unnamed in (before, after):
        pd.testing.assert_frame_equal(named, pd.concat([frame[2:], frame[:2]]))
        pd.testing.assert_frame_equal(unnamed, named.reset_index(drop=True))


@pytest.mark.parametrize("name", ["t", "absent"])
@pytest.mark.parametrize(
    ("frames", "options", "error", "message"),
    [
        (table_of(ROWS[:2]), {}, ValueError, "needs the column or columns that identify a row"),
        (table_of(ROWS[:2]), {"key": []}, ValueError, "needs the column"),
        (table_of(ROWS[:2]), {"key": "id", "mode": "append"}, ValueError, "key applies to mode='upsert'"),
        (table_of(ROWS[:2]), {"key": "di"}, KeyError, "key: there is no column 'di'"),
        (table_of(ROWS[:0]), {"key": "di"}, KeyError, "key: there is no column 'di'"),
        (table_of(ROWS[:2]), {"key": 0}, TypeError, "key must be text"),
        (table_of(ROWS[:2]), {"key": "v"}, TypeError, "key: expected one number, text or date"),
        (table_of(ROWS[:2]).drop_columns("id"), {"key": "id"}, (KeyError, ValueError), "no column 'id'"),
        (with_ids(ROWS[:2], [1, None]), {"key": "id"}, ValueError, "null or NaN in row 1"),
        (with_ids(ROWS[:2], [None, None]), {"key": "id"}, ValueError, "null or NaN in row 0"),
        ([table_of(ROWS[:2]), table_of(ROWS[:2], 1)], {"key": "id"}, ValueError, "rows 1 and 2 .* id=1"),
    ],
)
def test_a_bad_key_changes_nothing(client, name, frames, options, error, message):
    client.put("t", table_of(ROWS[:50]))
    with pytest.raises(error, match=message):
        client.put(name, frames, **{"mode": "upsert", **options})
    assert client.tables() == ["t"] and client.get("t").equals(table_of(ROWS[:50]))


def test_rows_that_do_not_fit_and_bad_filters_remove_nothing(client):
    client.put("t", table_of(ROWS[:50]))
    with pytest.raises(ValueError, match="expected vectors of"):
        client.put("t", table_of(ROWS[:2, :3]), "upsert", key="id")
    for where, error in [
        (None, ValueError),
        ([], TypeError),
        (np.ones(50, bool), TypeError),
        ([("di", "==", 1)], KeyError),
        ([[("id", "==", 1)], [("id", "==", "1")]], TypeError),
    ]:
        with pytest.raises(error, match="where"):
            client.delete("t", where)
    with pytest.raises(KeyError, match="there is no table 'u'"):
        client.delete("u", [("id", "==", 1)])
    assert client.get("t").equals(table_of(ROWS[:50]))


def test_only_live_rows_count_against_the_limit(tmp_path):
    def table(count, length):
        return table_of(ROWS[:count], text=["x" * length] * count)

    bounds = Limits(table_bytes=table(400, 20).nbytes + 200)
    with serving(tmp_path, bounds=bounds) as client:
        client.put("t", table(400, 20))
        for count in (400, 30, 30, 30):
            assert client.put("t", table(count, 20), "upsert", key="id") == 400
        with pytest.raises(ValueError, match="--max-table-bytes"):
            client.put("t", table(30, 40), "upsert", key="id")
    with serving(tmp_path, bounds=bounds) as client:
        assert client.describe("t")["rows"] == 400


def test_a_change_leaves_the_other_rows_and_their_copies_alone(backend, serve, tmp_path):
    server = serve(data=tmp_path)
    with ag.connect(server.address) as client:
        client.put("t", table_of(ROWS))
        client.search("t", ROWS[:300])
        rows, (path,) = server._catalog["t"].form(1), tmp_path.rglob("rows-*")
        copies, written, size = dict(rows.cache._entries), path.read_bytes(), size_of(tmp_path)
        client.put("t", table_of(-ROWS[:10]), "upsert", key="id")
        client.put("t", table_of(ROWS[:10], 5000), "append")
        client.delete("t", [("id", "in", [20, 21])])
        assert client.search("t", ROWS[:300], 1)["id"].to_pylist()[9:11] == [5009, 10]
    assert server._catalog["t"].form(1) is rows and copies
    assert all(rows.cache._entries[name] is entry for name, entry in copies.items())
    assert path.read_bytes().startswith(written) and size_of(tmp_path) - size < 4000


@pytest.mark.parametrize("order", ["in turn", "shuffled", "the same few"])
def test_room_is_reclaimed_as_it_builds_up(backend, serve, tmp_path, order):
    server, random, rows = serve(data=tmp_path), np.random.default_rng(0), ROWS[:2000].copy()
    with ag.connect(server.address) as client:
        client.put("t", table_of(rows))
        fresh, nbytes, files = size_of(tmp_path), client.describe("t")["nbytes"], set()
        for _ in range(5):
            ids = random.permutation(2000) if order == "shuffled" else np.arange(2000)
            for part in np.split(ids % (125 if order == "the same few" else 2000), 16):
                rows[part] = random.standard_normal((len(part), 8))
                client.put("t", with_ids(rows[part], part), "upsert", key="id")
                segments = server._catalog["t"].segments
                assert len(segments) <= 3 and sum(map(len, segments)) <= 2000 * 8 / 7
                assert size_of(tmp_path) < 1.6 * fresh
                files |= set(tmp_path.rglob("rows-*"))
        assert len(files) <= 16
        assert client.describe("t")["nbytes"] == pytest.approx(nbytes, 0.01)
        assert_hits(client.search("t", ROWS[:20]), rows, ROWS[:20], 10)


def test_a_pause_after_many_changes_leaves_one_segment(backend, server, client, monkeypatch):
    monkeypatch.setattr(pauses, "PAUSE_SECONDS", 0)
    for name in ("few", "many"):
        client.put(name, table_of(ROWS))
        client.put(name, table_of(ROWS[:10]), "upsert", key="id")
    # These are merged at once, with the removed rows left in place.
    client.put("many", table_of(ROWS[:600], 4000), "append")
    wait_until(lambda: server._catalog["many"].is_compact)
    assert len(server._catalog["few"].segments) == 2
    assert client.get("many")["id"].to_pylist() == [*range(10, 4000), *range(10), *range(4000, 4600)]
    assert client.search("many", ROWS[3], 2)["id"].to_pylist() == [3, 4003]


def test_a_few_large_rows_are_reclaimed_too(serve, tmp_path):
    server = serve(data=tmp_path)
    with ag.connect(server.address) as client:
        client.put("t", table_of(ROWS[:100], text=["x" * 100_000] + [""] * 99))
        client.delete("t", [("id", "==", 0)])
    assert size_of(tmp_path) < 10_000 and server._catalog["t"].data.nbytes < 10_000


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "flat"},
        {"n_lists": 32, "recall": 0.95},
        {"n_lists": 32, "bits": 1, "originals": "host", "recall": 0.95},
    ],
    ids=["flat", "ivf", "one bit"],
)
def test_an_index_follows_changes_and_restarts(backend, tmp_path, options):
    assert_an_index_follows(tmp_path, options)


@pytest.mark.gpu
def test_a_graph_follows_too(tmp_path):
    pytest.importorskip("cuvs")
    assert_an_index_follows(tmp_path, {"kind": "cagra"})


def assert_an_index_follows(folder, options):
    """Every row moves far from where the index was trained, and a tenth go."""
    rows, live, random = ROWS.copy(), np.ones(4000, bool), np.random.default_rng(0)

    def check(client):
        queries = rows[random.choice(4000, 30)] + 0.01
        found = client.search("t", queries)["id"].to_numpy().reshape(30, 10)
        best = [nearest(rows, query, 10, allowed=live)[1] for query in queries]
        assert live[found].all() and np.mean(list(map(np.isin, found, best))) > 0.85
        assert_hits(client.search("t", queries, exact=True), rows, queries, 10, allowed=live)
        assert client.describe("t")["vectors"]["v"]["index"]["kind"] == options.get("kind", "ivf")

    with serving(folder) as client:
        client.put("t", table_of(rows))
        client.delete("t", [("id", "==", 0)])
        live[0] = False
        client.build_index("t", **options)
    for half in np.split(random.permutation(4000), 2):
        with serving(folder) as client:
            check(client)
            for part in np.split(half, 8):
                rows[part], live[part] = 3 * rows[part] + 20, True
                client.put("t", with_ids(rows[part], part), "upsert", key="id")
                live[part[:25]] = False
                assert client.delete("t", [("id", "in", part[:25])]) == 25
                check(client)
    with serving(folder) as client:
        if options.get("n_lists"):
            # One list holds a small share of the rows, so the centres have moved with them.
            queries = rows[live][:50]
            probed, exact = (
                client.search("t", queries, **how)["id"] for how in ({"effort": 1}, {"exact": True})
            )
            assert np.mean(probed.to_numpy() == exact.to_numpy()) < 0.8
        client.delete("t", [("id", ">=", 0)])
        assert not len(client.search("t", ROWS[0]))
    with serving(folder) as client:
        client.put("t", table_of(ROWS[:2000]), "upsert", key="id")
        assert client.search("t", ROWS[:5], 1)["id"].to_pylist() == list(range(5))


def test_an_emptied_index_of_plain_lists_keeps_their_length(tmp_path):
    with serving(tmp_path) as client:
        client.put("t", pa.table({"id": range(100), "v": ROWS[:100].tolist()}))
        client.build_index("t", "flat")
        client.delete("t", [("id", ">=", 0)])
    with serving(tmp_path) as client:
        with pytest.raises(ValueError, match="expected vectors of"):
            client.put("t", pa.table({"id": [1], "v": [[1.0]]}), "append")
        client.put("t", pa.table({"id": [1], "v": ROWS[:1].tolist()}), "append")
        assert client.search("t", ROWS[0])["id"].to_pylist() == [1]


def test_lists_that_are_even_only_where_an_index_reaches_still_load(tmp_path):
    with serving(tmp_path) as client:
        client.put("t", table_of(ROWS[:100], scores=[[1.0]] * 99 + [[1.0, 2.0]]))
        client.delete("t", [("id", "==", 99)])
        client.build_index("t", "flat")
        client.put("t", table_of(ROWS[:1], 99, scores=[[1.0, 2.0, 3.0]]), "append")
    with serving(tmp_path) as client:
        assert client.search("t", ROWS[0], 2)["scores"].to_pylist() == [[1.0], [1.0, 2.0, 3.0]]


def test_deleting_the_uneven_rows_makes_lists_searchable(backend, client):
    client.put("t", pa.table({"id": range(101), "v": [*ROWS[:100].tolist(), [1.0]]}))
    client.delete("t", [("id", "in", [0, 100])])
    assert_hits(client.search("t", ROWS[:3]), ROWS[:100], ROWS[:3], 10, allowed=np.arange(100) > 0)


def test_a_column_without_values_has_no_hits_under_any_constraint(backend, client):
    client.put("t", pa.table({"id": range(100), "v": pa.nulls(100, pa.list_(pa.float32()))}))
    client.delete("t", [("id", "==", 0)])
    for options in ({"exclude": {"id": [1, 2]}}, {"distinct": "id"}, {"where": [("id", ">", 3)]}):
        assert not len(client.search("t", ROWS[0], diversity=0.5, **options))
        assert not len(client.search("t", ROWS[:2], **options))
        assert not len(client.hybrid_search("t", {"v": ROWS[:2]}, **options))
    client.put("t", pa.table({"id": [5], "v": ROWS[:1].tolist()}), "upsert", key="id")
    assert client.search("t", ROWS[0])["id"].to_pylist() == [5]


def test_categories_keep_their_order_and_outgrow_their_codes(backend, tmp_path):
    def frame(first, levels, categories, tags):
        level = pd.Categorical(levels, categories, ordered=True)
        return ag.to_pandas(table_of(ROWS[first:][: len(levels)], first)).assign(
            level=level, tag=pd.Categorical(tags)
        )

    def check(client):
        high = client.get("t", where=[("level", ">", "mid")])
        assert high["id"].to_pylist() == [*range(200), 1, 0][2:]
        assert high["tag"].to_pylist() == [*map(str, range(2, 200)), "b", "a"]
        hits = client.search("t", ROWS[0], 300, where=[("level", ">=", "low")])
        assert len(hits) == 200 and hits["tag"][0].as_py() == "a"

    with serving(tmp_path) as client:
        client.put("t", frame(0, ["low"] * 300, ["low", "mid", "high"], ["x"] * 300))
        client.build_index("t", "flat")
        for first in (0, 100):
            tags = list(map(str, range(first, first + 100)))
            client.put("t", frame(first, ["high"] * 100, ["high"], tags), "upsert", key="id")
        assert client.delete("t", [("level", "<", "mid")]) == 100
        for first, tag in ((1, "b"), (0, "a")):
            client.put("t", frame(first, ["high"], ["high"], [tag]), "upsert", key="id")
        check(client)
    with serving(tmp_path) as client:
        check(client)


def test_an_upsert_may_give_a_column_its_type(tmp_path):
    with serving(tmp_path) as client:
        client.put("t", table_of(ROWS[:50], word=[None] * 50))
        client.delete("t", [("id", ">", 47)])
        client.put("t", table_of(ROWS[:1], word=["a"]), "upsert", key="id")
        client.put("u", table_of(ROWS[:2], word=[None] * 2))
        assert client.put("u", table_of(ROWS[:1], word=["a"]), "upsert", key="word") == 3
    with serving(tmp_path) as client:
        assert client.get("t")["id"].to_pylist() == [*range(1, 48), 0]
        assert client.get("t")["word"].to_pylist() == [None] * 47 + ["a"]


def test_warnings_count_only_live_rows_as_get_numbers_them(backend, client):
    rows = ROWS[:100].copy()
    rows[[4, 70]] = np.nan
    client.put("t", table_of(rows))
    client.delete("t", [("id", "in", [0, 4])])
    with pytest.warns(ag.VectorWarning, match=r"1 row\(s\) hold NaN.*row 68"):
        client.search("t", ROWS[0])
    client.put("t", table_of(ROWS[:1], 70), "upsert", key="id")
    assert client.search("t", ROWS[0], 1)["id"].to_pylist() == [70]


@pytest.mark.parametrize("count", [1, 63, 64, 65, 1000])
def test_marks_count_the_removed_rows_before_each(count):
    removed, every = np.random.default_rng(count).random(count) < 0.4, np.arange(count)
    marks = Marks.all_live(count).without(np.flatnonzero(removed), 0)
    assert (marks.mask("cpu") == ~removed).all() and (marks.are_live(every) == ~removed).all()
    assert (marks.removed_before(every) == np.cumsum(removed) - removed).all()
