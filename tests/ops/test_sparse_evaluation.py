"""Arithmetic, reductions and products on sparse columns, against the same rows made dense."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.columns import array_of, assert_column, dense, exact, mostly_zero, random_values, sparse

A, B = mostly_zero((30, 12)), mostly_zero((30, 12), seed=1)
CELL, WEIGHTS = random_values(12, seed=2), random_values((30, 1), seed=3)


@pytest.mark.parametrize(
    "apply",
    [
        lambda a, b: a * 2.5,
        lambda a, b: -a / 4,
        lambda a, b: a * CELL,
        lambda a, b: a / WEIGHTS,
        lambda a, b: np.tanh(a),
        lambda a, b: np.maximum(a, 0) ** 2,
        lambda a, b: a + b,
        lambda a, b: a - a,
        lambda a, b: a * b,
        lambda a, b: np.minimum(a, b),
        lambda a, b: a + b[0],
        lambda a, b: b[2] * a,
    ],
)
def test_what_keeps_zeros_stays_sparse(device, apply):
    found = apply(sparse(A, device, [5]), sparse(B, device))
    assert (str(found.dtype), found.gpuvec.device) == ("sparse_vector[float32, 12]", device)
    assert_column(found, apply(A, B), nulls=[5], roundings=2)


@pytest.mark.parametrize("wild", [np.inf, np.nan])
@pytest.mark.parametrize("others", [[[0, 3, 4], [0, 0, 0]], [[0, 0, 0], [0, 0, 0]]])
def test_what_one_factor_lacks_is_zero_in_either_order(device, wild, others):
    left, right = np.array([[wild, 2, 0], [0, 0, wild]], np.float32), np.array(others, np.float32)
    a, b, product = sparse(left, device), sparse(right, device), np.nan_to_num(left, posinf=0) * right
    for one, other in [(a, b), (b, a)]:
        assert_column(one * other, product)
        assert one.gpuvec.dot(other).tolist() == product.sum(axis=1).tolist()


def test_a_product_with_a_dense_column(device):
    assert_column(dense(B, device, [0]) * sparse(A, device), A * B, nulls=[0])


@pytest.mark.parametrize(
    "apply", [lambda a: a + 1, np.exp, lambda a: a + CELL, lambda a: 1 / a, lambda a: a**0]
)
def test_what_would_fill_the_zeros_is_refused(apply):
    with pytest.raises(ValueError, match=r"would fill in the zeros.*to_dense"):
        apply(sparse(A, "cpu"))


@pytest.mark.parametrize(("dtype", "summed", "averaged"), [("float32",) * 3, ("int8", "int64", "float64")])
def test_row_reductions_count_the_zeros(device, dtype, summed, averaged):
    values = mostly_zero((30, 12), dtype)
    values[2], values[3], values[4, :3], values[4, 3:] = -1, 1, -1, 0
    verbs, x = sparse(values, device, [7])[::-1].gpuvec, exact(values)[::-1]
    assert_column(verbs.row_sum(), x.sum(1), summed, [22])
    assert_column(verbs.row_mean(), x.mean(1), averaged, [22])
    assert_column(verbs.row_min(), x.min(1), dtype, [22])
    assert_column(verbs.row_max(), x.max(1), dtype, [22])
    assert_column(verbs.row_argmax(), x.argmax(1), "int64", [22])
    lengths = np.linalg.norm(x, axis=1)
    assert_column(verbs.norm(), lengths, averaged, [22])
    assert_column(verbs.normalize(), x / np.where(lengths, lengths, 1)[:, None], averaged, [22], 2)


def test_dot_and_distance(device):
    verbs, x = sparse(A, device).gpuvec, exact(A)
    others = [(CELL, CELL), (sparse(B, "cpu")[2], B[2]), (sparse(B, device), B), (dense(B, device), B)]
    for other, values in others:
        assert_column(verbs.dot(other), (x * values).sum(1), "float32")
        assert_column(verbs.distance(other), np.linalg.norm(x - values, axis=1), roundings=20)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("float32", "float32"), ("float16", "float16"), ("float64", "float64"), ("int32", "int64")],
)
def test_matmul(device, dtype, result):
    values, matrix = mostly_zero((30, 12), dtype), random_values((12, 3), dtype, 1)
    assert_column(
        sparse(values, device, [4]).gpuvec.matmul(matrix), exact(values) @ exact(matrix), result, [4], scale=4
    )


def test_eval(device):
    df = pd.DataFrame({"a": sparse(A, device), "b": sparse(B, device), "w": WEIGHTS[:, 0]})
    expected = np.log1p(abs(A)) * WEIGHTS + np.where(B > 0.5, B, 0) * exact(A).sum(1, keepdims=True)
    found = df.gpuvec.eval("log1p(abs(a)) * w + where(b > 0.5, b, 0) * sum(a)")
    assert_column(found, expected, "float32", roundings=4, scale=1)


def test_rows_with_no_entries(device):
    column = sparse(np.zeros((3, 4), "f4"), device)
    assert not array_of((column + column[::-1].array).gpuvec.normalize()).any()
    assert column.gpuvec.row_max().tolist() == column.gpuvec.row_argmax().tolist() == [0] * 3
    assert not array_of(column.gpuvec.matmul(np.ones((4, 2), "f4"))).any()
    assert len(column[:0].gpuvec.normalize()) == 0


def test_a_width_that_could_never_be_dense(device):
    far = 2**62
    a = pd.Series(ag.sparse([{0: 3.0, far: 4.0}, {5: 2.0}, {far: 2.0}], dim=far + 1).to_device(device))
    b = a.gpuvec.gather([2, 2, 0])
    assert (a + b).gpuvec.row_sum().tolist() == [9, 4, 9]
    assert a.gpuvec.dot(b).tolist() == [8, 0, 8]
    assert a.gpuvec.dot({far: 1.0}).tolist() == [4, 0, 2]
    assert a.gpuvec.normalize().gpuvec.row_max().tolist() == pytest.approx([0.8, 1, 1])
    assert a.groupby(np.array([0, 1, 0])).mean().gpuvec.row_sum().tolist() == [4.5, 2]
