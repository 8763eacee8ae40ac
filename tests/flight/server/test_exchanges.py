import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.flight.samples import descriptor, table_of
from tests.reference import nearest, normal

CENTRES, ROWS = normal(20, 6), normal(100, 6, seed=1)
SIZES = [0, 30, 1, 0, 69]


def batches(**columns):
    table = table_of(ROWS, **columns)
    return [table.slice(start, size) for start, size in zip(np.cumsum([0, *SIZES]), SIZES, strict=False)]


def test_a_join_with_centres_labels_each_batch(backend, client):
    client.put("centres", table_of(CENTRES).rename_columns(["label", "centre"]))
    joined = list(client.stream_join("centres", iter(batches())))
    assert [(type(batch), len(batch)) for batch in joined] == [(pa.RecordBatch, size) for size in SIZES]
    whole = pa.Table.from_batches(joined)
    assert whole.column_names == ["id", "v", "label", "centre", "index_right", "_distance"]
    assert whole["label"].to_pylist() == [nearest(CENTRES, row, 1)[1][0] for row in ROWS]
    assert whole.select(["id", "v"]).equals(table_of(ROWS))


@pytest.mark.parametrize(
    "options",
    [
        {"k": 3, "metric": "cosine"},
        {"max_distance": 2.0},
        {"max_distance": 1.5, "how": "semi"},
        {"max_distance": 1.5, "how": "anti"},
        {"k": 1, "max_distance": 1.5, "how": "left", "suffixes": (None, "_centre")},
        {"k": 2, "by": "key", "left_on": "v", "right_on": "v"},
    ],
)
def test_joins_are_the_local_ones(backend, client, options):
    centres, sent = table_of(CENTRES, key=np.arange(20) % 3), batches(key=np.arange(100) % 4)
    client.put("centres", centres)
    for found, batch in zip(client.stream_join("centres", sent, **options), sent, strict=True):
        assert pa.Table.from_batches([found]).equals(ag.gpuvec(batch).join_nearest(centres, **options))


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("tanh((v - mu) / sd) * id", {"mu": ROWS.mean(axis=0), "sd": 2}),
        ("norm(v) * w", {"w": np.float64(0.1)}),
        ("v * w", {"w": [1, 2, 3, 4, 5, 6]}),
        ("v * z", {"z": 2j}),
        ("where(flags, v, low)", {"flags": np.arange(6) < 3, "low": -np.inf}),
    ],
)
@pytest.mark.parametrize("into", ["v", "new"])
def test_expressions_are_the_local_ones(client, expression, values, into):
    for found, batch in zip(client.stream_eval(batches(), expression, into, values), batches(), strict=True):
        assert found.column_names == ["id", "v", "new"][: 2 + (into == "new")]
        assert found[into].equals(ag.gpuvec(batch).eval(expression, values).combine_chunks())


def test_an_expression_on_each_back_end(backend, client):
    found = pa.Table.from_batches(client.stream_eval(batches(), "v * w", "v", {"w": ROWS[0]}))
    assert found.equals(table_of(ROWS * ROWS[0]))


def test_frames_of_every_library(client, library):
    client.put("centres", table_of(CENTRES))
    frame = library.frame({"n": list(range(100)), "v": ROWS})
    (joined,), (scaled,) = client.stream_join("centres", frame), client.stream_eval([frame], "v * 2", "w")
    assert joined["id"].to_pylist() == [nearest(CENTRES, row, 1)[1][0] for row in ROWS]
    np.testing.assert_array_equal(ag.gpuvec(scaled["w"]).to_numpy(), ROWS * 2)


def test_sparse_columns_and_pandas_labels_survive(backend, client):
    frame = pd.DataFrame({"s": ag.sparse([{1: 3.0, 4: 4.0}, None], dim=9)}, index=["a", "b"])
    (found,) = client.stream_eval([frame], "s * 2", "s")
    pd.testing.assert_frame_equal(ag.to_pandas(found), frame * 2)
    client.put("t", frame.reset_index(drop=True))
    (found,) = client.stream_join("t", [frame], metric="dot")
    pd.testing.assert_frame_equal(
        ag.to_pandas(found), frame.gpuvec.join_nearest(client.get("t"), metric="dot")
    )


def test_batches_may_differ_in_their_types(client):
    sent = [pa.table({"v": pa.array([], pa.list_(pa.float64()))}), pa.table({"v": [[1.0, 2.0]], "w": ["a"]})]
    assert [batch.to_pylist() for batch in client.stream_eval(sent, "v + 1", "v")] == [
        [],
        [{"v": [2.0, 3.0], "w": "a"}],
    ]


def test_a_batch_is_read_only_when_its_result_is_wanted(client, server):
    read = []
    endless = (read.append(at) or table_of(ROWS) for at in itertools.count())
    stream = client.stream_eval(endless, "v", "w")
    assert read == []
    assert [len(next(stream)), len(next(stream)), len(read)] == [100, 100, 2]
    stream.close()
    assert client.health()["counters"]["evals"] == 2
    # Closing the server waits for every call, so the stream has ended there too.
    server.close()


def test_closing_the_client_ends_its_streams(client, server):
    stream = client.stream_eval(itertools.repeat(table_of(ROWS)), "v", "w")
    next(stream)
    client.close()
    server.close()
    with pytest.raises(ValueError, match="is closed"):
        next(stream)


def test_the_callers_own_error_passes_through(client):
    def broken():
        yield table_of(ROWS)
        raise pa.ArrowInvalid("mine")

    stream = client.stream_eval(broken(), "v", "w")
    next(stream)
    with pytest.raises(pa.ArrowInvalid, match=r"^mine$"):
        next(stream)


def test_a_bad_batch_ends_the_stream_after_the_good_ones(backend, client):
    client.put("centres", table_of(CENTRES))
    stream = client.stream_join("centres", [table_of(ROWS), table_of(ROWS[:, :5])])
    assert len(next(stream)) == 100
    with pytest.raises(ValueError, match=r"has 5 values in a row where .* has 6"):
        next(stream)
    assert client.tables() == ["centres"]


def test_each_batch_meets_the_table_as_it_is_then(client):
    client.put("centres", table_of(CENTRES))
    stream = client.stream_join("centres", itertools.repeat(table_of(CENTRES[:1])))
    assert next(stream)["id_right"].to_pylist() == [0]
    client.put("centres", table_of(CENTRES, 50))
    assert next(stream)["id_right"].to_pylist() == [50]
    client.drop("centres")
    with pytest.raises(KeyError):
        next(stream)


def test_mistakes_show_without_any_batch(client):
    with pytest.raises(KeyError, match="no table 'absent'"):
        list(client.stream_join("absent", []))
    with pytest.raises(ValueError, match="not allowed in an expression"):
        list(client.stream_eval([], "__import__('os').getcwd()", "w"))
    with pytest.raises(ValueError, match="k must be at least 1"):
        client.stream_join("t", [], 0)
    with pytest.raises(TypeError, match="as a column of the batches"):
        client.stream_eval([], "w", "w", {"w": pd.Series([1])})
    assert list(client.stream_eval([], "v", "w")) == []


def test_a_plain_client_may_send_ahead_of_what_it_reads(client, plain):
    client.put("centres", table_of(CENTRES))
    writer, reader = plain.do_exchange(descriptor("join", table="centres", k=2))
    with writer:
        writer.begin(table_of(ROWS).schema)
        writer.write_table(table_of(ROWS), max_chunksize=40)
        writer.done_writing()
        answers = [(len(batch), json.loads(note.to_pybytes())) for batch, note in reader]
    assert answers == [(80, {}), (80, {}), (40, {})]


def test_object_columns_without_values_keep_the_streams_types(client):
    cells = {"word": ["a", None], "v": [np.float32([3, 4]), None]}
    frame = pd.DataFrame({name: pd.Series(column, dtype=object) for name, column in cells.items()})
    found = pa.Table.from_batches(client.stream_eval([frame[:1], frame[:0], frame[1:]], "v * 2", "v"))
    assert found.to_pylist() == [{"word": "a", "v": [6, 8]}, {"word": None, "v": None}]
