"""Which columns `ag.read` types, its arguments, and Parquet and IPC as containers."""

import base64
import hashlib
import struct
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowgpu as ag

MATRIX = np.random.default_rng(0).normal(size=(6, 8)).astype(np.float32)
DIGESTS = [hashlib.sha256(bytes([at])).digest() for at in range(6)]


@pytest.fixture
def read(tmp_path):
    def read(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet")
        return ag.read(tmp_path / "a.parquet", **options)

    return read


NOT_VECTORS = {
    "tags": [["a"], ["b", "c"]] * 3,
    "token ids": [[1, 2, 3]] * 5 + [[1, 2]],
    "time series": [[0.5] * length for length in range(1, 7)],
    "one number": [[0.5]] * 6,
    "flags": [[True, False]] * 6,
    "empty lists": pa.array([[]] * 6, pa.list_(pa.float32())),
    "all null": pa.array([None] * 6, pa.list_(pa.float32())),
    "word scores": pa.array([{"cat": 0.5}] * 6, pa.map_(pa.string(), pa.float32())),
    "records": [{"x": 0.5, "y": 1.5}] * 6,
    "ids as text": ["[1, 2, 3]", "[4]", "[]", "[5, 6]", "[7]", "[8, 9, 10, 11]"],
    "citations": ["[1] Smith, 1999", "[2, 3] Jones, 2.5 ed."] * 3,
    "one odd title": ["[0.5, 1.5]", *"abcde"],
    "intervals": ["(0.5, 1.0]"] * 6,
    "telephones": ["(555) 123-4567"] * 6,
    "times": ["12:30"] * 6,
    "JSON": ['{"year": 2020}'] * 6,
    "hex digests": [digest.hex() for digest in DIGESTS],
    "base64 digests": [base64.b64encode(digest).decode() for digest in DIGESTS],
    "base64 text": [base64.b64encode(b"the quick brown fox ran.").decode()] * 6,
    "words": ["internationalize"] * 6,
}


@pytest.mark.parametrize("kind", NOT_VECTORS)
def test_a_column_that_is_not_plainly_vectors_is_left_alone(read, kind):
    frame = read({"x": NOT_VECTORS[kind], "y": list(MATRIX)})
    pd.testing.assert_series_equal(frame.x, pa.table({"x": NOT_VECTORS[kind]}).to_pandas().x)
    assert frame.y.dtype == "tensor[float32, 8]"


def test_several_vector_columns_of_any_name(read):
    frame = read(
        {
            "a": list(MATRIX),
            "id": range(6),
            "b": list((MATRIX * 10).astype(np.int8)),
            "c": [base64.b64encode(row.tobytes()).decode() for row in MATRIX],
            "d": ["{1:0.5}/9"] * 6,
            "e": ["{1: 0.5}"] * 6,
            "f": ["[9007199254740993, 1]"] * 6,
            "g": ["[1.0,2.0]"] * 5 + ["(2,[1],[3.0])"],
        },
        dim={"e": 4},
        index_base={"e": 1},
    )
    assert frame.dtypes.astype(str).tolist() == [
        "tensor[float32, 8]",
        "int64",
        "tensor[int8, 8]",
        "tensor[float32, 8]",
        "sparse_vector[float32, 9]",
        "sparse_vector[float32, 4]",
        "tensor[int64, 2]",
        "sparse_vector[float32, 2]",
    ]
    assert frame.c.array.equals(frame.a.array)
    assert (frame.d[0][0], frame.e[0][0], frame.f[0][0]) == (0.5, 0.5, 9007199254740993)


def test_a_name_settles_what_the_rows_leave_open(read):
    frame = read({"embedding": [[Decimal("0.5"), Decimal(2)]] * 2, "vector_ids": [[1, 2], [3]]})
    assert (frame.embedding[1].tolist(), frame.vector_ids.dtype) == ([0.5, 2], object)
    with pytest.raises(ValueError, match="column 'embedding': the rows are ragged"):
        read({"embedding": [[1, 2], [3, 4, 5]]})


def test_vectors_insists_on_some_columns_and_forgives_the_rest(read):
    columns = {
        "ragged": [[0.5, 1.5]] * 5 + [[0.5]],
        "bare": ["1 2"] * 6,
        "pairs": ["1:0.5"] * 6,
        "id": range(6),
    }
    with pytest.raises(ValueError, match=r"column 'ragged': .*row 5 .*vectors="):
        read(columns)
    frame = read(columns, vectors=["bare", "pairs"], dim=3)
    assert frame.dtypes.astype(str).tolist() == [
        "object",
        "tensor[float32, 2]",
        "sparse_vector[float32, 3]",
        "int64",
    ]
    with pytest.raises(ValueError, match="column 'ragged'"):
        read(columns, vectors="ragged")
    with pytest.raises(TypeError, match=r"column 'id': .*int64"):
        read(columns, vectors=["id"])
    with pytest.raises(KeyError, match=r"no column 'embedding'.*'ragged', 'bare'"):
        read(columns, vectors=["embedding"])


@pytest.mark.parametrize(
    "options",
    [{"dim": -1}, {"index_base": 2}, {"vectors": 3}, {"format": "xls"}, {"delimiter": ";;"}, {"header": 0}],
    ids=str,
)
def test_a_bad_argument_is_named(read, options):
    with pytest.raises(ag.ArrowGpuError, match=f"{next(iter(options))} must"):
        read({"y": list(MATRIX)}, **options)


@pytest.mark.parametrize("options", [{"format": ["csv"]}, {"encoding": "undefined"}, {"encoding": "a\0"}])
def test_a_bad_argument_about_text_is_named(tmp_path, options):
    (tmp_path / "a.csv").write_text("id\n1\n")
    with pytest.raises(ag.ArrowGpuError, match=f"{next(iter(options))} must"):
        ag.read(tmp_path / "a.csv", **options)


def test_a_tilde_is_the_home_folder_or_else_part_of_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    ag.write(pd.DataFrame({"id": [7]}), "~draft.parquet")
    assert ag.read("~draft.parquet").id[0] == ag.read("~/~draft.parquet").id[0] == 7


def test_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.csv") as refusal:
        ag.read(tmp_path / "missing.csv")
    assert isinstance(refusal.value, ag.ArrowGpuError)
    with pytest.raises(TypeError, match="path of a file"):
        ag.read(pd.DataFrame())
    with pytest.raises(ValueError, match="no Parquet files"):
        ag.read(tmp_path)
    (tmp_path / "a.xyz").write_text("[0.5, 1.5]\n")
    with pytest.raises(ValueError, match="format="):
        ag.read(tmp_path / "a.xyz")
    assert ag.read(tmp_path / "a.xyz", format="jsonl").vector[0].tolist() == [0.5, 1.5]


def test_the_first_bytes_outrank_the_suffix(tmp_path):
    pq.write_table(pa.table({"y": list(MATRIX)}), tmp_path / "a.csv")
    np.testing.assert_array_equal(ag.read(tmp_path / "a.csv").y.array.stacked(), MATRIX)


def test_a_folder_of_parts_in_counting_order(tmp_path):
    for number, rows in ((10, MATRIX[4:]), (2, MATRIX[:4]), (3, MATRIX[:0])):
        pq.write_table(
            pa.table({"y": pa.array(list(rows), pa.list_(pa.float32()))}), tmp_path / f"part.{number}.parquet"
        )
    pq.write_table(pa.table({"y": [None], "note": ["late"]}), tmp_path / "part.11")
    for other in ("_SUCCESS", ".part.2.parquet.crc", "README.md"):
        (tmp_path / other).write_text("no Parquet")
    frame = ag.read(tmp_path)
    assert frame.y.array.equals(ag.tensor([*MATRIX, None]))
    assert frame.note.dropna().to_dict() == {6: "late"}
    (tmp_path / "part.3.parquet").write_bytes(b"PAR1")
    with pytest.raises(ValueError, match=r"part part\.3\.parquet: .*cut short"):
        ag.read(tmp_path)


def test_parts_that_we_wrote_with_and_without_null_rows(tmp_path):
    column = ag.tensor([*MATRIX.reshape(6, 2, 4), None])
    frame = pd.DataFrame({"y": column, "z": ag.tensor(column, dtype="bfloat16"), "s": ag.sparse(column)})
    for number, part in enumerate((frame[:3], frame[3:6], frame[6:])):
        ag.write(part, tmp_path / f"{number}.parquet")
    pd.testing.assert_frame_equal(ag.read(tmp_path), frame)


def test_partition_folders_become_columns(tmp_path):
    pq.write_to_dataset(pa.table({"y": list(MATRIX), "year": [9] * 2 + [10] * 4}), tmp_path, ["year"])
    frame = ag.read(tmp_path)
    assert frame.year.tolist() == [9] * 2 + [10] * 4
    np.testing.assert_array_equal(frame.y.array.stacked(), MATRIX)


def test_a_delta_table_is_not_a_folder_of_parts(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta Lake"):
        ag.read(tmp_path)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.9])
def test_a_file_cut_short(tmp_path, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    ag.write(pd.DataFrame({"y": ag.tensor(MATRIX)}), path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(ValueError, match="cut short"):
        ag.read(path)


def test_ipc_offsets_that_point_outside_the_file(tmp_path):
    table = pa.table({"y": list(MATRIX)})
    with pa.ipc.new_stream(tmp_path / "a.arrows", table.schema) as writer:
        writer.write(table)
    content = (tmp_path / "a.arrows").read_bytes()
    (tmp_path / "a.arrows").write_bytes(
        content.replace(struct.pack("<3i", 8, 16, 24), struct.pack("<3i", 8, 2**30, 24))
    )
    with pytest.raises(ValueError, match="not valid Arrow IPC"):
        ag.read(tmp_path / "a.arrows")


def test_a_frame_that_was_read_can_be_changed(tmp_path):
    ag.write(pd.DataFrame({"id": range(6), "y": ag.tensor(MATRIX)}), tmp_path / "a.arrow")
    frame = ag.read(tmp_path / "a.arrow")
    frame.at[0, "y"], frame.at[0, "id"] = MATRIX[1], 9
    assert (frame.y[0].tolist(), frame.id[0]) == (MATRIX[1].tolist(), 9)


@pytest.mark.parametrize("layout", ["tensor", "lists", "lists with a null row"])
def test_row_groups_longer_than_a_batch_arrive_whole_and_in_order(tmp_path, layout):
    matrix = np.random.default_rng(0).random((7001, 400), np.float32)
    frame = pd.DataFrame(
        {"kind": pd.Categorical(np.arange(7001).astype(str)), "embedding": ag.tensor(matrix)}
    )
    if "null" in layout:
        frame.iat[3000, 1] = None
    table = ag.to_arrow(frame)
    if layout != "tensor":
        rows = [None if "null" in layout and at == 3000 else row for at, row in enumerate(matrix)]
        table = table.set_column(1, "embedding", pa.array(rows)).replace_schema_metadata(None)
    pq.write_table(table, tmp_path / "long.parquet", row_group_size=6000)
    found = ag.read(tmp_path / "long.parquet")
    assert found.embedding.equals(frame.embedding)
    assert found.kind.tolist() == frame.kind.tolist()
