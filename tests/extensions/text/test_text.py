"""Dense and sparse vectors as text."""

import base64
import json

import numpy as np
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.extensions.text import dense, sparse
from arrowgpu.extensions.text.dense import parse_dense

ROW = np.array([1, -2.5, 0.25], np.float32)


@pytest.mark.parametrize(
    "written",
    [
        "[1, -2.5, 0.25]",
        "[1,-2.5,.25]",
        " [ 1.   -2.5\n  2.5e-01]\r\n",
        "[+1, \N{MINUS SIGN}2.5E0, 0.25]",
        "{1,-2.5,0.25}",
        "[0:2]={1,-2.5,0.25}",
        "(1, -2.5, 0.25)",
        "1 -2.5 0.25",
        "1,-2.5,0.25",
        '["1", "-2.5", "0.25"]',
        str(list(ROW)),
        repr(ROW),
        "tensor([ 1.0000, -2.5000,  0.2500], device='cuda:0', grad_fn=<AddBackward0>)",
        "[tensor(1.), tensor(-2.5000), tensor(0.2500, dtype=torch.float16)]",
        "[Decimal('1'), Decimal('-2.5'), Decimal('0.25')]",
        "DenseVector([1.0, -2.5, 0.25])",
        base64.b64encode(ROW.tobytes()).decode(),
    ],
)
def test_a_dense_form(written):
    rows = parse_dense(pa.array([None, written, "", "\\N", "None", written]))
    assert rows.dtype == np.float32
    assert rows.valid.tolist() == [False, True, False, False, False, True]
    np.testing.assert_array_equal(rows.values[rows.valid], [ROW, ROW])


@pytest.mark.parametrize("shape", [(2, 3), (1, 3), (3, 1), (2, 2, 3)])
@pytest.mark.parametrize(
    "write",
    [
        str,
        repr,
        lambda cell: str(list(cell)),
        lambda cell: json.dumps(cell.tolist(), indent=1),
        lambda cell: str(cell.tolist()).replace("[", "{").replace("]", "}"),
    ],
    ids=["str", "repr", "list of arrays", "JSON", "Postgres"],
)
def test_nested_cells(shape, write):
    cells = np.arange(2 * np.prod(shape), dtype=np.float32).reshape(2, *shape) - 2.5
    np.testing.assert_array_equal(parse_dense(pa.array(map(write, cells))).values, cells, strict=True)


def test_nan_and_infinities():
    rows = parse_dense(pa.array(["[nan, inf, -inf]", "{NaN,Infinity,-Infinity}", "[ nan  inf -inf]"]))
    np.testing.assert_array_equal(rows.values, [[np.nan, np.inf, -np.inf]] * 3)


@pytest.mark.parametrize(
    ("dtype", "written", "expected"),
    [
        ("float64", "[0.1, 1e300]", [0.1, 1e300]),
        ("int64", "[9007199254740993, -1]", [9007199254740993, -1]),
        ("uint8", "[255., 0.]", [255, 0]),
        ("bfloat16", "[0.5, -3]", [0.5, -3]),
    ],
)
def test_value_types(dtype, written, expected):
    rows = parse_dense(pa.array([written]), dtype)
    assert (rows.dtype.name, rows.values[0].tolist()) == (dtype, expected)


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
    ids=str,
)
def test_many_blocks_and_chunks(kind, monkeypatch):
    monkeypatch.setattr(dense, "BLOCK_BYTES", 500)
    matrix = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
    written = [None if 20 <= at < 90 else json.dumps(row) for at, row in enumerate(matrix.tolist())]
    strings = pa.array(written, kind)
    rows = parse_dense(pa.chunked_array([strings[:0], strings[10:150], strings[150:]]))
    assert np.flatnonzero(~rows.valid).tolist() == list(range(10, 80))
    np.testing.assert_array_equal(rows.values[rows.valid], matrix[10:][rows.valid])
    written[250] = "[1, 2, x, 4, 5]"
    with pytest.raises(ValueError, match=r"row 250 .*'x'"):
        parse_dense(pa.array(written, kind))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["[1]", "[1, 2]", "[3, 4]"], "ragged: row 0 has 1 values, expected 2"),
        (["[1, 2]", None, "[]"], "ragged: row 2 has 0 values"),
        (["[[1, 2], [3, 4]]", "[[1], [2, 3, 4]]"], "row 1 is ragged"),
        (["[[1, 2], [3, 4]]", "[[1, 2, 3, 4]]"], "row 1 has 1x4 values, expected 2x2"),
        ([None, str(np.arange(2000.0))], "row 1 is truncated"),
        ([str(np.ones((100, 100)))], "row 0 is truncated"),
        ([repr(np.ones(2000, np.float32))], "row 0 is truncated"),
        (["[1, 2]", "[1, 2"], r"row 1 is truncated.*closing bracket"),
        (["[1, 2]", "[1, null]"], "row 1 has a null value"),
        (["{1,NULL}"], "row 0 has a null value"),
        (["[1,,2]"], r"row 0 .*nothing between"),
        (["[0,5; 1,5]"], r"row 0 .*'5; 1'"),
        (["[1, 2]", "[[1, 2]]"], "row 1 is not a vector"),
        (["[1, 2]", "failed"], r"row 1 .*'failed'"),
        (["[1, 1e50]"], r"row 0 holds 1e\+50"),
        (["[exp(1), 2]"], "row 0 is not a vector"),
        (["[1 + 1, 2]"], "row 0 is not a vector"),
        (["AACAPwAAIMAAAIA+", "AACAPwAAIMA="], "row 1 has 2 values, expected 3"),
        (["AACAPwAAIMAAAIA+", "AACAPwAAIMAAAI"], r"row 1 .*base64"),
        (["[]"], "row 0 is empty"),
        ([None, ""], "width is unknown"),
        (["[" * 100], "nest 100 deep"),
    ],
)
def test_dense_refusals(rows, message):
    with pytest.raises(ValueError, match=message) as refusal:
        parse_dense(pa.array(rows, pa.string()))
    assert isinstance(refusal.value, ag.ArrowGpuError)


@pytest.mark.parametrize(
    "written",
    [
        "{1:4,3:-0.5}/5",
        "{0: 4, 2: -0.5}",
        '{"2" : -5e-1, "0":4.0}',
        "{0=4.0, 2=-0.5}",
        "{np.int64(0): np.float32(4.0), np.int64(2): np.float32(-0.5)}",
        "{'indices': [2, 0, 2], 'values': [-1, 4, 0.5]}",
        "{'indices': array([0, 2], dtype=uint32), 'values': array([ 4. , -0.5],\n dtype=float32)}",
        '{"values": [4, -0.5], "indices": [0, 2]}',
        "indices=[0, 2] values=[4.0, -0.5]",
        "SparseVector(indices=[0, 2], values=[4.0, -0.5])",
        "SparseVector(5, {0: 4.0, 2: -0.5})",
        "SparseVector({0: 4.0, 2: -0.5}, 5)",
        "(5,[0,2],[4.0,-0.5])",
        "[4.0,0.0,-0.5,0.0,0.0]",
        "{'type': 0, 'size': 5.0, 'indices': array([0, 2], dtype=int32), 'values': array([ 4. , -0.5])}",
        "{'type': 1, 'size': None, 'indices': None, 'values': array([ 4. , 0. , -0.5, 0. , 0. ])}",
        "[(0, 4.0), (2, -0.5)]",
        "[[0, 4.0], [2, -0.5]]",
        "[{'index': 0, 'value': 4.0}, {'index': 2, 'value': -0.5}]",
        "0:4 2:-0.5",
    ],
)
def test_a_sparse_form(written):
    column = ag.sparse(["", written, "{}", None, written], dim=5)
    row = {0: 4.0, 2: -0.5}
    assert column.equals(ag.sparse([None, row, {}, None, row], dim=5))


def test_sparse_forms_mixed_over_blocks_keep_their_order(monkeypatch):
    monkeypatch.setattr(sparse, "BLOCK_ROWS", 3)
    written = [f"{{{at}: 1}}" if at % 2 else f"(9,[{at}],[1])" for at in range(9)]
    assert ag.sparse(written).equals(ag.sparse(np.eye(9, dtype=np.float32)))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["{1:1}/5", "{1:1}/6", "{}/5"], "ragged: row 1 has width 6, expected 5"),
        (["{}/5", "{0:1}/5"], "row 1 has index 0, expected 1 to 5"),
        (["{1:1}/5", "{1: 1}"], r"row 0 is pgvector text.*row 1 is not"),
        (["{}", "{1: 1, 2}"], r"row 1 .*index:value, found '2'"),
        (["{1.5: 1}"], r"row 0 .*whole-number index"),
        (["{0: 4, 2: 3, ...}"], "row 0 is truncated"),
        (["{}", "{1: None}"], "row 1 has a null value"),
        (["{}", "{'indices': [1, 2], 'values': [1]}"], "row 1 has 2 indices and 1 values"),
        (["{}", "{1: 0.5"], "row 1 is not a sparse vector"),
    ],
)
def test_sparse_refusals(rows, message):
    with pytest.raises(ValueError, match=message):
        ag.sparse(rows, dim=5)


def test_text_is_never_evaluated(tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, 'w').write('1')"
    with pytest.raises(ValueError, match="row 0"):
        ag.tensor([f"[{call}]"])
    with pytest.raises(ValueError, match="row 0"):
        ag.sparse([f"{{0: {call}}}"], dim=1)
    assert not list(tmp_path.iterdir())


def test_hexadecimal_is_no_number():
    with pytest.raises(ag.ArrowGpuError, match=r"row 1 .*'0xFF'"):
        ag.tensor(["[1, 2]", "[0xFF, 1]"], dtype="int8")
    with pytest.raises(ag.ArrowGpuError, match=r"row 1 .*'0X10'"):
        ag.sparse(["{1: 1}", "{0X10: 1}"], dim=20)
