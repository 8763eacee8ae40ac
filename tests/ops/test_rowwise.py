"""The verbs that work within a row, against float64."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from arrowgpu.vectors.arrays import device_of
from tests.columns import (
    array_of,
    assert_close,
    assert_column,
    dense,
    exact,
    mostly_zero,
    on_host,
    random_values,
    sparse,
)

METRICS = ["euclidean", "sqeuclidean", "cosine", "dot"]


def distances(a, b, metric):
    a, b = np.broadcast_arrays(a.astype("f8"), b.astype("f8"))
    if metric == "dot":
        return -(a * b).sum(-1)
    if metric == "cosine":
        return 1 - (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))
    return ((a - b) ** 2).sum(-1) ** (0.5 if metric == "euclidean" else 1)


@pytest.mark.parametrize(
    ("dtype", "shape", "summed", "averaged"),
    [
        ("float16", (384,), "float32", "float32"),
        ("bfloat16", (100,), "float32", "float32"),
        ("float32", (3,), "float32", "float32"),
        ("float64", (5, 7), "float64", "float64"),
        ("int8", (4100,), "int64", "float64"),
        ("uint32", (20_001,), "uint64", "float64"),
    ],
)
def test_row_reductions(device, dtype, shape, summed, averaged):
    values = random_values((21, *shape), dtype)
    verbs, x = dense(values, device, [4]).gpuvec, exact(values).reshape(21, -1)
    own, scale = "float32" if "float16" in dtype else dtype, np.abs(x).mean()
    assert_column(verbs.row_sum(), x.sum(1), summed, [4], 4, scale * 20)
    assert_column(verbs.row_mean(), x.mean(1), averaged, [4], 4, scale)
    assert_column(verbs.row_min(), x.min(1), own, [4])
    assert_column(verbs.row_max(), x.max(1), own, [4])
    assert_column(verbs.row_argmax(), x.argmax(1), "int64", [4])
    assert_column(verbs.norm(), np.linalg.norm(x.astype("f8"), axis=1), averaged, [4], 4)


def test_small_types_do_not_overflow_while_adding(device):
    halves = dense(np.full((2, 384), 200, "float16"), device).gpuvec
    assert halves.row_sum().tolist() == [76800] * 2
    assert_column(halves.normalize(), np.full((2, 384), 384**-0.5), "float16")
    pixels = dense(np.full((2, 384), 255, "uint8"), device)
    assert pixels.gpuvec.dot(pixels).tolist() == [384 * 255**2] * 2


def test_nan_and_ties(device):
    rows = np.array([[1, np.nan, np.nan], [2, 2, 1], [-np.inf] * 3], "float32")
    verbs = dense(rows, device).gpuvec
    assert verbs.row_argmax().tolist() == [1, 0, 0]
    np.testing.assert_array_equal(verbs.row_max(), [np.nan, 2, -np.inf])
    np.testing.assert_array_equal(verbs.row_min(), [np.nan, 1, -np.inf])


@pytest.mark.parametrize("order", [0, 1, 3, np.inf])
def test_other_norms(device, order):
    values = np.array([[3, -4, 0, -128]], "int8")
    expected = np.linalg.norm(values.astype("f8"), order, axis=1)
    assert_column(dense(values, device).gpuvec.norm(order), expected, roundings=4)


@pytest.mark.parametrize("order", [-1, "fro", np.nan, None])
def test_unknown_norms(order):
    with pytest.raises(ValueError, match="ord must be"):
        dense(np.ones((1, 2)), "cpu").gpuvec.norm(order)


def test_normalize_at_any_scale(device):
    values = random_values((5, 100)) * np.array([1, 3e19, 1e-25, 7e4, 0], "float32")[:, None]
    lengths = np.linalg.norm(exact(values), axis=1, keepdims=True)
    assert_column(dense(values, device).gpuvec.normalize(), values / np.where(lengths, lengths, 1), "float32")


def test_complex_rows(device):
    values = random_values((5, 6), "complex64")
    verbs = dense(values, device).gpuvec
    assert_column(verbs.row_mean(), exact(values).mean(1), "complex64")
    assert_column(verbs.norm(), np.linalg.norm(exact(values), axis=1), "float32")
    with pytest.raises(TypeError, match="real values"):
        verbs.distance(values[0])


def test_dot_with_a_vector_and_with_a_column(device):
    a, b = random_values((9, 4, 5)), random_values((9, 4, 5), seed=1)
    verbs = dense(a, device, [0]).gpuvec
    assert_column(verbs.dot(b[2]), (exact(a) * b[2]).sum((1, 2)), "float32", [0])
    assert_column(verbs.dot(b[2].ravel()), (exact(a) * b[2]).sum((1, 2)), "float32", [0])
    assert_column(verbs.dot(dense(b, "cpu", [3])), (exact(a) * b).sum((1, 2)), "float32", [0, 3])
    with pytest.raises(ValueError, match=r"rows' shape, \(4, 5\), and found \(5,\)"):
        verbs.dot(b[0, 0])
    with pytest.raises(ValueError, match="9 rows and found 4"):
        verbs.dot(b[:4])


@pytest.mark.parametrize("metric", METRICS)
def test_distances_far_from_the_origin_agree_with_search(device, metric):
    values = random_values((129, 33)) + np.float32(1e4)
    column, expected = dense(values, device), distances(values[:, None], values[None, :65], metric)
    close = {"rtol": 1e-12, "atol": 1e-14 if metric == "cosine" else 0}
    matrix = column.gpuvec.pairwise(values[:65], metric=metric)
    assert device_of(matrix) == device
    np.testing.assert_allclose(on_host(matrix), expected, **close)
    found = column.gpuvec.distance(values[7], metric)
    np.testing.assert_allclose(found, expected[:, 7], **close)
    searched, positions = map(on_host, column.gpuvec.kneighbors(values[7], 129, metric=metric))
    np.testing.assert_allclose(on_host(matrix)[positions[0], 7], searched[0], **close)
    if metric != "dot":
        assert found[7] == 0
        assert not on_host(matrix).diagonal().any()


def test_pairwise_marks_missing_rows(device):
    values = random_values((12, 3), "float16")
    values[2], values[4, 1] = 0, np.inf
    found = on_host(dense(values, device, [6])[::2].gpuvec.pairwise(metric="cosine"))
    missing = np.isin(np.arange(6), [1, 2, 3])
    assert (np.isnan(found) == (missing[:, None] | missing)).all()
    kept = values[::2][~missing]
    np.testing.assert_allclose(
        found[~missing][:, ~missing], distances(kept[:, None], kept, "cosine"), atol=1e-14
    )


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "dot", "cosine"])
def test_pairwise_of_sparse_rows(device, metric, monkeypatch):
    monkeypatch.setattr("arrowgpu.search.sparse_pairs._HITS_AT_ONCE", 120)
    values = mostly_zero((20, 6))
    values[4, 1] = np.inf
    missing = np.isin(np.arange(20), [4, 6]) | ((metric == "cosine") & ~values.any(axis=1))
    with np.errstate(all="ignore"):
        expected = np.where(missing[:, None] | missing, np.nan, distances(values[:, None], values, metric))
    for kind, other in [(sparse, sparse), (sparse, dense), (dense, sparse)]:
        found = kind(values, device, [6]).gpuvec.pairwise(other(values[:9], "cpu", [6]), metric=metric)
        assert device_of(found) == device
        np.testing.assert_allclose(on_host(found), expected[:, :9], 1e-12, 1e-14)
        found = kind(values[:9], device, [6]).gpuvec.pairwise(other(values, "cpu", [6]), metric=metric)
        np.testing.assert_allclose(on_host(found), expected[:9], 1e-12, 1e-14)
    found = sparse(values, device, [6]).gpuvec.pairwise(metric=metric)
    np.testing.assert_allclose(on_host(found), expected, 1e-12, 1e-14)


def test_pairwise_of_sparse_rows_never_makes_them_dense():
    column = pd.Series(ag.sparse([{0: 3.0}, {2**40: 4.0}], dim=2**41))
    assert column.gpuvec.pairwise().tolist() == [[0, 5], [5, 0]]
    with pytest.raises(ag.ArrowGpuError, match="manhattan needs dense vectors"):
        column.gpuvec.pairwise(metric="manhattan")


def test_pairwise_of_a_host_column_in_blocks(backend):
    values = random_values((700, 8))
    with ag.option_context(memory_limit=1 << 20):
        found = dense(values, "cpu").gpuvec.pairwise()
    np.testing.assert_allclose(found, distances(values[:, None], values, "euclidean"), 1e-12)


@pytest.mark.parametrize(
    ("dtype", "matrix_type", "result"),
    [
        ("float32", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float16", "float16", "float16"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("int8", "int8", "int64"),
        ("complex64", "float32", "complex64"),
    ],
)
def test_matmul(device, dtype, matrix_type, result):
    values, matrix = random_values((14, 300), dtype), random_values((300, 5), matrix_type, 1)
    found = dense(values, device, [2])[::2].gpuvec.matmul(matrix)
    scale = 1 if "float16" in dtype else 100
    assert_column(found, exact(values)[::2] @ exact(matrix), result, [1], scale=scale)
    assert found.gpuvec.device == device


def test_matmul_of_cells_with_two_axes(device):
    values, last, flat = (random_values(shape, "float64") for shape in [(4, 2, 3), (3, 5), (6, 1)])
    verbs = dense(values, device).gpuvec
    assert_column(verbs.matmul(last), values @ last, scale=10)
    assert_column(verbs.matmul(flat), values.reshape(4, 6) @ flat, scale=10)
    with pytest.raises(ValueError, match=r"shape \(6, k\).*found \(5, 3\)"):
        verbs.matmul(last.T)


def test_reshape(device):
    values = random_values((4, 6))
    verbs = dense(values, device, [1]).gpuvec
    assert_column(verbs.reshape((-1, 2)), values.reshape(4, 3, 2), nulls=[1])
    assert_column(verbs.reshape(np.array([2, -1])), values.reshape(4, 2, 3), nulls=[1])
    with pytest.raises(ValueError, match="multiply to 6"):
        verbs.reshape((4, -1))


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "float16"), ("float64", "bfloat16"), ("bfloat16", "float64"), ("uint8", "float32")],
)
def test_astype_rounds_as_numpy_does(device, source, target):
    values = random_values((5, 8), source)
    found = dense(values, device, [3]).gpuvec.astype(target)
    assert_column(found, values.astype(target), nulls=[3], roundings=0)


def test_astype_keeps_subnormals_and_refuses_overflow(device):
    column = dense(np.array([[1e-40, 1], [1e5, 0.5]], "float32"), device)
    assert array_of(column.gpuvec.astype("float64"))[0, 0] == np.float32(1e-40)
    with pytest.raises(ValueError, match="row 1 holds 100000"):
        column.gpuvec.astype("float16")
    with pytest.raises(ValueError, match="not a whole number"):
        column.gpuvec.astype("int32")


def test_results_share_no_memory_with_the_input(device):
    column = dense(np.ones((2, 3), "float32"), device)
    for result in (column.gpuvec.astype("float32"), column.gpuvec.reshape(3), +column):
        result.array[0] = None
    assert not column.isna().any()


def test_each_takes_out(device):
    values = random_values((6, 4))
    verbs, out = pd.Series(ag.tensor(move_array(values, device))).gpuvec, move_array(np.zeros(6), device)
    assert verbs.row_argmax(out=out) is out
    assert_close(on_host(out), values.argmax(1))
    assert verbs.distance([0, 0, 0, 0], out=out) is out
    assert_close(on_host(out), np.linalg.norm(exact(values), axis=1), 2)
