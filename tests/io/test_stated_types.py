"""What `column_types`, `vectors` and `dtype` state wins, and what they leave out keeps its values."""

import base64
import datetime as dt
import json
from decimal import Decimal
from uuid import UUID

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag

FORMATS = ["csv", "jsonl", "parquet"]


@pytest.fixture
def read(tmp_path):
    def read(columns, suffix="csv", **options):
        path, frame = tmp_path / f"a.{suffix}", pd.DataFrame(columns, dtype=object)
        if suffix == "jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
        else:
            getattr(frame, f"to_{suffix}")(path, index=False)
        return ag.read(path, **options)

    return read


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("written", "kind", "expected"),
    [
        ("1.10", "string", "1.10"),
        ("NA", str, "NA"),
        ("[0.5, 1.5]", "string", "[0.5, 1.5]"),
        (501, "string", "501"),
        ("007", "int64", 7),
        ("7.0", "Int8", 7),
        ("18446744073709551615", "uint64", 2**64 - 1),
        ("0704.5", "float32", 704.5),
        ("19.99", pa.decimal128(6, 2), Decimal("19.99")),
        ("1", "bool", True),
        ("007", "category", "007"),
        ("2024-01-02", "date32", dt.date(2024, 1, 2)),
        ("2024-01-02 03:04:05.000000006", "timestamp[ns]", pd.Timestamp("2024-01-02 03:04:05.000000006")),
        # Older releases of pyarrow give pandas the bytes of a UUID.
        (str(UUID(int=0xABC)), pa.uuid(), pa.array([UUID(int=0xABC).bytes], pa.uuid()).to_pandas()[0]),
        ("12:30:01", "time32[s]", dt.time(12, 30, 1)),
    ],
)
def test_column_types(read, suffix, written, kind, expected):
    frame = read({"id": [1, 2, 3], "x": [written, None, written]}, suffix, column_types={"x": kind})
    assert (frame.x[0], frame.x.isna().tolist()) == (expected, [False, True, False])
    assert (frame.x.dtype == "category") == (kind == "category")


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "x"], "int64"),
        ([1.0, 1.5], "int64"),
        ([1, 300], "int8"),
        ([1, 2], "bool"),
        ([1.0, 1e50], "float32"),
        (["1.5", "1.555"], pa.decimal128(6, 2)),
        (["2024-01-02", "2024-01-02 03:04:05"], "date32"),
    ],
)
def test_a_value_that_does_not_fit_its_stated_type(read, suffix, cells, kind):
    with pytest.raises(ValueError, match=r"column 'x': row 1 holds .*column_types"):
        read({"id": [1, 2], "x": cells}, suffix, column_types={"x": kind})


def test_stated_types_in_the_spellings_of_each_format(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_text(content)
        return ag.read(tmp_path / name, **options)

    assert read("a.csv", "a;x\n1;0,5\n2;1,234\n", column_types={"x": "float64"}).x.tolist() == [0.5, 1.234]
    assert read("a.csv", "1,2\n3,4\n", column_types={"column_0": "int8"}).column_0.dtype == "int8"
    assert read("a.jsonl", '{"x": 1.10}\n{"x": 2}\n', column_types={"x": str}).x.tolist() == ["1.10", "2"]
    assert read("a.jsonl", '{"x": {"a": 1}}\n{"x": {}}\n', column_types={"x": str}).x[1] == "{}"
    assert read("a.svm", "007 1:2\n", dim=2, index_base=1, column_types={"label": str}).label[0] == "007"
    with pytest.raises(KeyError, match="no column 'zip'"):
        read("a.csv", "a,b\n1,2\n", column_types={"zip": "string"})


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dtype", [None, "float16"])
@pytest.mark.parametrize(
    "cell", [[1700000010.25, 1700000013.5], [48.856613, 2.352222], [2**53 + 1, 7], [0.5, 2.0]], ids=str
)
def test_a_column_that_vectors_leaves_out_keeps_its_values(read, suffix, dtype, cell):
    frame = read({"span": [cell] * 2, "v": [[0.1, 0.2]] * 2}, suffix, vectors=["v"], dtype=dtype)
    assert frame.span[1].tolist() == cell
    assert np.asarray(frame.v[0]).dtype == (dtype or ("float64" if suffix == "parquet" else "float32"))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_float32_is_not_guessed_for_values_whose_units_it_would_lose(read, suffix):
    frame = read({"span": [[1700000010.25, 1700000013.5]] * 2, "v": [[0.1, 0.2]] * 2}, suffix)
    assert (frame.span[0].tolist(), np.asarray(frame.v[0]).dtype) == (
        [1700000010.25, 1700000013.5],
        "float32",
    )


def encoded(matrix):
    return [base64.b64encode(row.tobytes()).decode() for row in matrix]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint8"])
@pytest.mark.parametrize("shape", [(1, 4), (3, 3), (3, 8), (50, 64)])
@pytest.mark.parametrize("scale", [0.03, 1])
def test_base64_of_another_type_is_refused_with_a_way_out(read, dtype, shape, scale):
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
    matrix = np.random.default_rng(0).normal(size=shape) * (30 if kind.kind in "iu" else scale)
    matrix = (abs(matrix) if kind.kind == "u" else matrix).astype(kind)
    for stated in [dtype, None] if shape[0] == 50 and dtype != "uint8" else [dtype]:
        with pytest.raises(ValueError, match=r"base64 .*column_types.*np.frombuffer"):
            read({"v": encoded(matrix)}, "jsonl", vectors=["v"], dtype=stated)
    if shape[1] > 3:
        with pytest.raises(ValueError, match="frombuffer"):
            read({"embedding": encoded(matrix)}, "jsonl", dtype=dtype)
    column = read({"v": encoded(matrix)}, "jsonl", column_types={"v": "string"}).v
    found = ag.tensor([np.frombuffer(base64.b64decode(row), dtype) for row in column])
    assert found.stacked().tobytes() == matrix.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("made_from", ["float64", "bfloat16", "float16", "int8"])
def test_base64_of_float32_is_converted_to_the_stated_type(read, dtype, made_from):
    matrix = (np.random.default_rng(0).normal(size=(6, 32)) * 9).astype(made_from).astype(np.float32)
    found = read({"v": encoded(matrix)}, "jsonl", dtype=dtype).v.array.stacked()
    assert found.tobytes() == matrix.astype(dtype).tobytes()


def test_uuids_as_text_and_text_that_is_no_uuid(tmp_path, read):
    ag.write(pa.table({"x": pa.array([UUID(int=5).bytes, None], pa.uuid())}), tmp_path / "ids.parquet")
    found = ag.read(tmp_path / "ids.parquet", column_types={"x": "string"}).x
    assert (found[0], found.isna().tolist()) == (str(UUID(int=5)), [False, True])
    with pytest.raises(ValueError, match="row 1 holds 'a-b'"):
        read({"x": [str(UUID(int=5)), "a-b"]}, column_types={"x": pa.uuid()})
