"""JSON Lines, by pyarrow's reader and by the careful one."""

import gzip
import json

import pandas as pd
import pytest
from sklearn.feature_extraction import DictVectorizer

import arrowgpu as ag

RECORDS = [
    {"id": 1, "day": "2024-01-02", "embedding": None, "tags": ["a"]},
    {"id": 2, "day": "2024-03-04", "embedding": [1, 2.5], "tags": []},
    {"id": 3, "day": "2024-05-06", "embedding": [0.1, -4], "tags": ["b", "c"]},
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.jsonl", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ag.read(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        lines(RECORDS),
        lines(RECORDS).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lines(RECORDS).encode("utf-16"),
        gzip.compress(lines(RECORDS).encode()),
        json.dumps(RECORDS, indent=2),
        json.dumps({"rows": RECORDS}),
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
        lines(RECORDS).replace("[1, 2.5]", '["1", "2.5"]').replace("[0.1, -4]", '["0.1", "-4"]'),
        lines(RECORDS).replace("[1, 2.5]", '"[1,2.5]"'),
    ],
    ids=["clean", "Windows", "UTF-16", "gzip", "array", "wrapped", "indented", "numbers as text", "mixed"],
)
def test_the_same_records_however_they_were_saved(read, content):
    frame = read(content)
    assert frame.columns.tolist() == list(RECORDS[0])
    assert frame.embedding.array.equals(ag.tensor([record["embedding"] for record in RECORDS]))
    assert (frame.id.tolist(), frame.day[0], list(map(list, frame.tags))) == (
        [1, 2, 3],
        "2024-01-02",
        [["a"], [], ["b", "c"]],
    )


def test_dtype_keeps_every_digit(read):
    assert read(lines(RECORDS), dtype="float64").embedding[2].tolist() == [0.1, -4]


def test_lines_that_are_only_vectors(read):
    assert read("[1.5, 2]\nnull\n[3, 4]\n").vector.array.equals(ag.tensor([[1.5, 2], None, [3, 4]]))


@pytest.mark.parametrize("nulls", [{}, {"size": None, "indices": None}])
def test_spark_vectors(read, nulls):
    rows = [{"features": {"type": 1, **nulls, "values": [1.5, 0]}}] * 2
    assert read(lines(rows)).features.array.equals(ag.tensor([[1.5, 0]] * 2))
    rows.append({"features": {"type": 0, "size": 2, "indices": [1], "values": [3.5]}})
    assert read(lines(rows)).features.array.equals(ag.sparse([[1.5, 0], [1.5, 0], [0, 3.5]]))


def test_sparse_rows_with_many_distinct_indices(read):
    rows = [{}, None, *({str(at * 50 + step): 0.5 for step in range(50)} for at in range(2000))]
    frame = read(lines({"terms": row} for row in rows), dim=100_000)
    assert frame.terms.array.equals(ag.sparse(rows, dim=100_000))


def test_other_columns_lose_nothing(read):
    frame = read(
        lines([{"hash": 2**64 - 1, "any": 1, "meta": {"a": 1}}, {"hash": 1, "any": "x", "big": 2**53 + 1}])
    )
    assert frame["hash"].tolist() == [2**64 - 1, 1]
    assert (frame["any"].tolist(), frame.meta[0], frame.big[1]) == (["1", "x"], {"a": 1}, 2**53 + 1)


@pytest.mark.parametrize("saved", [lines, json.dumps])
def test_dates_and_identifiers_inside_objects_and_lists_stay_as_written(read, saved):
    meta = {"day": "2024-01-02", "source": {"n": 1, "seen": "2024-01-02T03:04:05+02:00"}}
    frame = read(saved([{"meta": meta, "days": ["2024-01-02"], "log": [meta], "nothing": [None]}] * 2))
    assert (frame.meta[1], list(frame.days[1]), list(frame.log[1])) == (meta, ["2024-01-02"], [meta])
    for cell in ({"hash": 2**64 - 1}, [{"hash": 2**64 - 1}]):
        assert json.loads(read(saved([{"meta": cell}] * 2)).meta[1]) == cell


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "empty"),
        (lines(RECORDS)[:-20], r"row 2 is not valid JSON.*line 3.*truncated"),
        (lines(RECORDS) + "7\n", "row 3 is '7', expected a JSON object"),
        (lines(RECORDS).replace("2.5", "null"), "column 'embedding': row 1 has a null value"),
        (lines(RECORDS).replace("-4]", '"n/a"]'), r"column 'embedding': row 2 .*'n/a'"),
        (lines(RECORDS).replace("2.5", "1e50"), r"row 1 holds 1e\+50"),
        (pd.DataFrame(RECORDS).to_json(), "orient='records'"),
        (pd.DataFrame(RECORDS).to_json(orient="split"), "orient='records'"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(ValueError, match=message) as refusal:
        read(content)
    assert isinstance(refusal.value, ag.ArrowGpuError)


OWN_KEYS = {
    "token weights": [{f"t{row}_{at}": 0.5 for at in range(20)} for row in range(2000)],
    "a key that comes late": [{"a": 1}] * 100 + [{"a": 1, "b": "x"}],
    "a key that is missing late": [{"a": 1, "b": 2**53 + 1}] * 100
    + [{"a": 1}, {"a": 1, "b": None}, None, {}],
    "tokens that are numbers": [{"2020": 0.5, "cat": 1.5}, {"7": 0.5}],
    "deeper": [{"in": {"a": 1}}, {"in": {"b": 1.5}}],
    "in lists": [[{"a": 1}], [{"b": 2}, {"a": True}]],
    "objects that come late": [None] * 100 + [{"a": 1}, {"b": 1}],
    "the vector's key": [{"embedding": [1.5]}, {"other": [2.5]}],
    "long identifiers beside nulls": [{"id": 2**53 + 1}, {"id": None}],
}


@pytest.mark.parametrize("kind", OWN_KEYS)
@pytest.mark.parametrize("saved", [lines, json.dumps])
@pytest.mark.parametrize("columns", [None, ["meta", "embedding"]])
def test_each_object_keeps_its_own_keys(read, kind, saved, columns):
    cells = OWN_KEYS[kind]
    records = [{"id": at, "meta": cell, "embedding": [at, 0.5]} for at, cell in enumerate(cells)]
    frame = read(saved(records), columns=columns)
    assert json.dumps(frame.meta.tolist()) == json.dumps(cells)
    assert frame.embedding.array.stacked().tolist() == [record["embedding"] for record in records]


def test_token_weights_are_not_yet_vectors(read):
    content = lines([{"terms": {"cat": 0.5}}, {"terms": {"dog": 1.5}}])
    with pytest.raises(TypeError, match=r"names for keys.*DictVectorizer"):
        read(content, vectors=["terms"])
    assert ag.sparse(DictVectorizer().fit_transform(read(content).terms)).equals(
        ag.sparse([[0.5, 0], [0, 1.5]], dtype="float64")
    )


def test_rows_that_share_no_keys_are_not_a_table(read):
    with pytest.raises(ValueError, match="40,000 different keys"):
        read(lines(OWN_KEYS["token weights"]))


@pytest.mark.parametrize(
    ("first", "late", "expected"),
    [
        (1, 2.5, [1, 2.5]),
        (2**53 + 1, 0.5, ["9007199254740993", "0.5"]),
        (0.5, 2**53 + 1, ["0.5", "9007199254740993"]),
        (-1, 2**64, ["-1", "18446744073709551616"]),
        (0.5, True, ["0.5", "true"]),
        (1, "007", ["1", "007"]),
        ("2024-01-02", "2024-01-03", ["2024-01-02", "2024-01-03"]),
    ],
)
@pytest.mark.parametrize("columns", [None, ["x"]])
@pytest.mark.parametrize("others", [{}, {"meta": {"a": 1}, "v": [0.5, 1.5]}])
def test_all_rows_decide_a_type(read, first, late, expected, columns, others):
    frame = read(lines([{"x": first, **others}] * 100 + [{"x": late, **others}]), columns=columns)
    assert frame.x.tolist()[-2:] == expected


@pytest.mark.parametrize("others", [{}, {"meta": {"a": 1}}])
def test_columns(read, others):
    records = [{"id": 1, "embedding": [0.5, 1.5], **others}] * 100 + [{"embedding": [0.5], "late": "x"}]
    frame = read(lines(records), columns=["late", "id"])
    assert (frame.columns.tolist(), frame.late[100], frame.id.count()) == (["late", "id"], "x", 100)
    assert len(read(lines(records), columns=["id"])) == 101
    assert read(lines(records), vectors=[]).late[100] == "x"
    with pytest.raises(KeyError, match=r"'m'.*'id', 'embedding'"):
        read(lines(records), columns=["m"])
