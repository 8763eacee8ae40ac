"""Whatever a client sends, it gets an answer or one of our errors, and the server goes on serving."""

import json
from contextlib import closing, contextmanager, suppress
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.server.service import Server
from tests.flight.samples import COMMIT, assert_hits, command, table_of
from tests.fuzz.edits import HEADER_WORDS, WORDS, damaged
from tests.reference import normal

ROWS = normal(30, 3)
KEPT = table_of(ROWS, word=list("abc") * 10, day=pa.array(range(30), pa.date32()))
VALID = [
    {
        "command": "search",
        "table": "t",
        "query": [1, 2, 3],
        "k": 2,
        "where": [["id", "in", [1, 2]]],
        "on": "v",
    },
    {
        "command": "search",
        "table": "t",
        "query": {"indices": [0], "values": [1.5]},
        "metric": "dot",
        "columns": ["id"],
    },
    {"command": "search", "table": "s", "query": {"indices": [2, 0], "values": [1, 2]}, "max_distance": 9},
    {
        "command": "search",
        "table": "t",
        "where": [[["day", ">", {"date": "1970-01-05"}], ["word", "=", "a"]]],
    },
    {"command": "search", "table": "indexed", "query": [1, 2, 3], "effort": 1, "exact": False},
    {
        "command": "join",
        "table": "t",
        "by": ["word"],
        "how": "left",
        "suffixes": ["a", None],
        "max_distance": 1,
    },
    {"command": "join", "table": "indexed", "left_on": "v", "right_on": "v", "k": 2, "fragments": True},
    {"command": "eval", "expression": "v * w + c", "into": "x", "values": {"w": [1, 2, 3], "c": 0.5}},
    {
        "command": "eval",
        "expression": "v * w",
        "into": "v",
        "values": {"w": {"dtype": "int8", "shape": [3], "data": "AQID"}},
    },
    {"command": "get", "table": "t", "columns": ["word"], "fragments": False},
    {"command": "put", "table": "scratch", "mode": "append", "rows": 30, "nbytes": 100},
    {
        "command": "build_index",
        "table": "scratch",
        "kind": "ivf",
        "n_lists": 2,
        "bits": 8,
        "recall": 0.5,
        "random_state": 1,
    },
    {"command": "describe", "table": "t"},
    {"command": "put", "table": "keyed", "mode": "upsert", "key": ["id", "word"]},
    {"command": "delete", "table": "keyed", "where": [["day", "<", "1970-01-03"]]},
    {"command": "get", "table": "keyed", "where": [["word", "!=", "a"]]},
    {"command": "search", "table": "keyed", "query": [1, 2, 3], "diversity": 0.5, "candidates": 12},
    {"command": "search", "table": "keyed", "exclude": {"id": "id"}, "distinct": ["word"], "per_group": 2},
    {"command": "join", "table": "keyed", "one_to_one": True, "exclude": {"day": "day"}, "min_distance": 0.1},
    {
        "command": "hybrid_search",
        "table": "keyed",
        "queries": ["v"],
        "metrics": {"v": "dot"},
        "weights": [2],
        "exclude": {"word": "word"},
        "single": False,
    },
    {"command": "drop_index", "table": "scratch", "on": "v"},
]
NAMES = st.sampled_from(
    sorted({word for valid in VALID for word in valid} | {"v", "id", "word", "day", "t", "in", "<"})
)
TAGS = st.sampled_from(["date", "time", "timestamp", "duration", "decimal", "bytes", "real", "imag"])
LEAVES = st.one_of(
    st.sampled_from(
        [None, True, 0, -1, 1, 2**31, 2**63, 2**64, 10**400, "", "\ud800", "\0", "_distance", "x" * 9000]
    ),
    st.sampled_from(
        [
            "flat",
            "cosine",
            "bit_hamming",
            "maxsim",
            "host",
            "2024-01-01",
            "1e999999",
            "sNaN",
            "P1D",
            "12:00+01:00",
        ]
    ),
    NAMES,
    st.floats(),
    st.integers(),
    st.text(max_size=5),
)
JSON = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(NAMES | TAGS, inner, max_size=2),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def clients():
    with ag.option_context(device="cpu"):
        server = Server(bounds=Limits(1 << 24, 1 << 26, 1 << 22))
    with closing(server), ag.connect(server.address) as ours, flight.connect(server.address) as plain:
        for name in ("t", "indexed", "scratch", "keyed"):
            ours.put(name, KEPT)
        ours.build_index("indexed", n_lists=4)
        ours.put("s", pd.DataFrame({"v": ag.sparse(ROWS)}))
        yield ours, plain
        assert_hits(ours.search("t", ROWS[0]), ROWS, ROWS[0], 10)


@contextmanager
def answered_or_refused():
    try:
        yield
    except flight.FlightServerError as error:
        detail = json.loads(error.extra_info)
        assert detail["kind"] != "internal"
        assert "Traceback" not in str(error) and ".py" not in detail["message"]


def send(plain, text, table=KEPT, metadata=()):
    """Through the kind of call that suits the command, or seems to."""
    call = flight.FlightDescriptor.for_command(text)
    if (
        b'"put"' in text
        or b'"join"' in text
        or b'"eval"' in text
        or b'"hybrid_search"' in text
        or (b'"search"' in text and b'"query"' not in text)
    ):
        writer, reader = plain.do_put(call, table.schema) if b'"put"' in text else plain.do_exchange(call)
        # A write fails with whatever is at hand once the server has refused. Closing says why.
        with writer, suppress(flight.FlightError, OSError, pa.ArrowInvalid):
            if b'"put"' not in text:
                writer.begin(table.schema)
            writer.write_table(table)
            for content in (*metadata, COMMIT):
                writer.write_metadata(content)
            writer.done_writing()
            if b'"put"' not in text:
                for chunk in reader:
                    assert chunk.data is None or chunk.data.validate(full=True) is None
    elif action := next(
        (name for name in ("build_index", "drop_index", "describe", "delete") if name.encode() in text), None
    ):
        list(plain.do_action((action, text)))
    else:
        plain.do_get(flight.Ticket(text)).read_all().validate(full=True)


@st.composite
def changed(draw, value):
    """`value` with one part, at any depth, replaced or added."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 7)) == 0:
        return draw(JSON)
    if isinstance(value, list):
        at = draw(st.integers(0, len(value) - 1))
        return [*value[:at], draw(changed(value[at])), *value[at + 1 :]]
    key = draw(st.sampled_from([*value, *value, draw(NAMES)]))
    return value | {key: draw(changed(value.get(key)))}


def spares_the_fixtures(text):
    changes = any(word in text for word in (b'"put"', b"_index", b"delete"))
    return not changes or not any(name in text for name in (b'"t"', b'"s"'))


def test_the_commands_that_the_fuzzers_start_from_are_valid(clients):
    for valid in VALID:
        send(clients[1], json.dumps({"version": 1} | valid).encode())


@given(st.sampled_from(VALID).flatmap(lambda valid: changed({"version": 1} | valid)))
def test_commands_with_wrong_values(clients, fields):
    text = json.dumps(fields).encode()
    assume(spares_the_fixtures(text))
    with answered_or_refused():
        send(clients[1], text)


@given(
    st.sampled_from([json.dumps({"version": 1} | valid).encode() for valid in VALID]).flatmap(
        lambda text: damaged(text, [word.encode() for word in WORDS] + HEADER_WORDS + [b"[" * 5000])
    )
)
def test_commands_with_damaged_text(clients, text):
    assume(spares_the_fixtures(text))
    with answered_or_refused():
        send(clients[1], text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "expected a JSON object"),
        (b"\x80\x04cos\nsystem\n.", "expected a JSON object"),
        (b'{"command": "get", "table": "t"}', "speaks version 1"),
        (b'{"version": 2, "command": "get", "table": "t"}', "speaks version 1"),
        (command("shutdown"), "unknown command 'shutdown'"),
        (command("get"), "needs the field 'table'"),
        (command("get", table="t", colour=1), "has no field 'colour'"),
        (command("drop", table="t"), "takes the commands search, get"),
        (command("search", table="t"), "needs one query"),
        (command("search", table="t") + b"\0" + bytes(7), "needs one query"),
        (command("search", table="t", query=[[1, 2, 3]] * 2), "use do_exchange"),
        (command("search", table="t", query=[1, 2, 3], where="id > 1"), "triples"),
    ],
)
def test_malformed_commands_are_explained(clients, text, message):
    with pytest.raises(flight.FlightServerError, match=message):
        clients[1].do_get(flight.Ticket(text)).read_all()


@cache
def columns():
    """Three rows each, in every layout that might be taken for vectors, and in some that no server holds."""
    lists, sparse = pa.array([[1.0, 2, 3], None, [4, 5, 6]]), ag.sparse_type("float32", 3)

    def entries(*rows):
        return pa.ExtensionArray.from_storage(sparse, pa.array(rows, sparse.storage_type))

    return [
        *(
            ag.to_arrow(pd.Series(make(ROWS[:3], dtype=dtype)))
            for make in (ag.tensor, ag.sparse)
            for dtype in ("f4", "bfloat16", "c8")
        ),
        *(lists.cast(kind) for kind in (lists.type, pa.large_list(pa.int8()), pa.list_(pa.float32(), 3))),
        pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(pa.float64(), [3, 1], permutation=[1, 0]),
            lists.cast(pa.list_(pa.float64(), 3)),
        ),
        pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(pa.bool_(), [1]), pa.array([[True]] * 3, pa.list_(pa.bool_(), 1))
        ),
        entries([(2, 1), (0, 1), (2, 1)], [], None),
        entries([(3, 1)], [(-1, 1)], []),
        entries([(None, 1)], [None], [(0, None)]),
        *map(
            pa.array,
            (
                [[1.0], [], [1, 2]],
                [[], [], []],
                [[None] * 3] * 3,
                [[1.0, None, np.nan]] * 3,
                [[[1.0], [2], [3]]] * 3,
            ),
        ),
        *map(
            pa.array,
            (
                [None] * 3,
                [1, 2, None],
                [True] * 3,
                ["[1,2,3]", "x", None],
                [b"a"] * 3,
                [{}] * 3,
                [{"a": 1.0}] * 3,
            ),
        ),
        pa.array([{"dim": 3, "entries": [{"index": 1, "value": 1.0}]}] * 3),
        pa.array([{"indices": [1], "values": [1.0]}] * 3),
        pa.array([[(1, 1.0)]] * 3, pa.map_(pa.int32(), pa.float32())),
        pa.array([[]] * 3, pa.list_(pa.float32(), 0)),
        pa.nulls(3, lists.type),
        pa.array(["a", "b", None]).dictionary_encode(),
        pa.array(["a", "b", None]).dictionary_encode(null_encoding="encode"),
        pa.DictionaryArray.from_arrays([0, 2, 2], lists),
        pa.array([2**62, 0, None], pa.timestamp("s", "Nowhere/Land")),
        pa.array([1, 2, 3], pa.decimal128(5, 2)),
        pa.array([(1, 2, 3)] * 3, pa.month_day_nano_interval()),
        pa.array(["a"] * 3, pa.string_view()),
        pa.RunEndEncodedArray.from_arrays([3], [1.0]),
        pa.UnionArray.from_sparse(pa.array([0] * 3, "int8"), [lists]),
    ]


@st.composite
def tables(draw):
    start = draw(st.integers(0, 3))
    rows = slice(start, draw(st.sampled_from([3, 3, min(start + 1, 3)])))
    names = draw(
        st.sampled_from([["v"], ["v", "word"], ["word", "v"], ["v", "_distance"], ["index_right", ""]])
    )
    arrays = [columns()[draw(st.integers(0, len(columns()) - 1))][rows] for _ in names]
    metadata = draw(
        st.sampled_from([None] * 8 + [{"pandas": "{}"}, {"pandas": b"\xff"}, {"arrowgpu:warnings": "{"}])
    )
    table = pa.table(arrays, names, metadata=metadata)
    return pa.concat_tables([table] * draw(st.integers(1, 2)))


def use(clients, table, metadata=()):
    ours, plain = clients
    for text in (
        command("put", table="fuzzed", mode="append"),
        command("search", table="fuzzed", metric="cosine"),
        command("join", table="t", how="left"),
        command("join", table="fuzzed", by="word"),
        command("search", table="s"),
        command("eval", expression="norm(v) + v", into="word"),
    ):
        with answered_or_refused():
            send(plain, text, table, metadata)
    if "fuzzed" in ours.tables():
        assert len(ours.get("fuzzed")) == ours.describe("fuzzed")["rows"]
        for where in (None, [["word", "<", "b"]], [["word", "in", [1]]]):
            with answered_or_refused():
                send(plain, command("search", table="fuzzed", query=[1, 2, 3], where=where))


@settings(max_examples=settings().max_examples // 3)
@given(tables(), tables())
def test_batches_of_any_types(clients, first, second):
    with suppress(KeyError):
        clients[0].drop("fuzzed")
    use(clients, first)
    use(clients, second)


@cache
def packed():
    sink, table = (
        pa.BufferOutputStream(),
        pa.table({"v": columns()[3], "w": columns()[0], "word": ["a", "bc", None]}),
    )
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@given(st.data())
def test_damaged_bytes_of_a_batch(clients, data):
    """Fragments let a test send what Arrow's own writer never would."""
    content, table = b"#" + data.draw(damaged(packed(), HEADER_WORDS)), pa.table({})
    for text in (command("put", table="fuzzed"), command("join", table="s", left_on="v")):
        with answered_or_refused():
            send(clients[1], text, table, [content])
    with answered_or_refused():
        send(clients[1], command("search", table="fuzzed", query=[1, 2, 3], on="v"))


def test_a_key_of_a_type_that_pandas_lacks_is_a_type_error(clients):
    table = pa.table({"v": columns()[0], "word": pa.array([(1, 2, 3)] * 3, pa.month_day_nano_interval())})
    with pytest.raises(TypeError, match="month_day_nano_interval"):
        list(clients[0].stream_join("t", table, by="word"))


def test_offsets_and_indices_out_of_range_never_reach_a_search(clients):
    ours, _ = clients
    offsets = np.array([0, 3, 2, 3], np.int32)
    falling = pa.Array.from_buffers(
        pa.list_(pa.float32()), 3, [None, pa.py_buffer(offsets)], children=[pa.array(ROWS[0])]
    )
    codes = pa.DictionaryArray.from_arrays([0, 9], ["a"], safe=False)
    for column, message in [
        (falling, "not valid Arrow"),
        (codes, "not valid Arrow"),
        (columns()[12], "has index 3"),
    ]:
        table = pa.table({"v": column})
        with pytest.raises(ValueError, match=message):
            ours.put("refused", table)
        with pytest.raises(ValueError, match=message):
            list(ours.stream_join("s", [table]))
    assert "refused" not in ours.tables()
