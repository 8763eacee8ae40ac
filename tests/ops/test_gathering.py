"""Gather and scatter by row."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from tests.columns import array_of, assert_column, dense, exact, mostly_zero, on_host, random_values, sparse

both_kinds = pytest.mark.parametrize("make", [dense, sparse])


# Words of each size; rows that end within a block, with one, and after several.
@pytest.mark.parametrize(
    ("dtype", "width"),
    [("int8", 3), ("bfloat16", 5), ("float32", 3), ("complex64", 1), ("float32", 384), ("float64", 2048),
     ("float32", 1023), ("float32", 1025), ("uint8", 5001)],
)  # fmt: skip
@pytest.mark.parametrize("count", [1, 128, 129])
def test_gather_and_take_keep_every_bit(device, dtype, width, count):
    values = random_values((60, width), dtype)
    positions = np.random.default_rng(count).integers(0, 20, count)
    column, expected = dense(values, device)[::-3], values[::-3][positions].tobytes()
    assert array_of(column.take(positions)).tobytes() == expected
    for given in (positions.tolist(), move_array(positions.astype("int32"), device)):
        found = column.gpuvec.gather(given)
        assert array_of(found).tobytes() == expected
        assert (found.gpuvec.device, found.index.tolist()) == (device, list(range(count)))


@both_kinds
@pytest.mark.parametrize("repeats", [1, 5000])
def test_minus_one_and_null_rows_give_null(device, make, repeats):
    values, positions = mostly_zero((5, 4)), np.tile([4, -1, 2, 0], repeats)
    for nulls in ([], [2]):
        found = make(values, device, nulls).gpuvec.gather(positions)
        assert_column(found, values[positions], nulls=np.flatnonzero(np.isin(positions, [-1, *nulls])))


@both_kinds
def test_nothing_to_gather_or_scatter(device, make):
    column = make(mostly_zero((3, 4)), device)
    assert len(column.gpuvec.gather([])) == 0
    assert column[:0].gpuvec.gather([-1]).isna().tolist() == [True]
    assert column.gpuvec.scatter([], np.zeros((0, 4))).equals(column)


@pytest.mark.parametrize("bad", [np.int64(3), np.int8(-2), np.int64(2**40), np.uint64(2**64 - 1)], ids=str)
def test_a_position_out_of_range_is_named_and_nothing_is_written(device, bad):
    column, out = dense(np.ones((3, 2), "f4"), device), move_array(np.zeros((3, 2), "f4"), device)
    positions = move_array(np.array([0, bad, 1], bad.dtype), device)
    with pytest.raises(IndexError, match=rf"rows\[1\] is {bad}.*0 to 2") as caught:
        column.gpuvec.gather(positions, out=out)
    assert isinstance(caught.value, ag.ArrowGpuError)
    assert not on_host(out).any()
    with pytest.raises(IndexError, match=rf"rows\[1\] is {bad}"):
        column.gpuvec.scatter(positions, [5, 5])
    assert (array_of(column) == 1).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda verbs: verbs.scatter([-1], [0, 0]), IndexError, "is -1"),
        (lambda verbs: verbs.gather([0.0]), TypeError, "whole numbers"),
        (lambda verbs: verbs.gather([True, False, True]), TypeError, "flatnonzero"),
        (lambda verbs: verbs.gather([[0]]), ValueError, "two and reduce="),
        (lambda verbs: verbs.gather([[0]], reduce="median"), ValueError, "reduce must be one of"),
        (lambda verbs: verbs.scatter([0], [0, 0], op="mul"), ValueError, "op must be one of"),
        (lambda verbs: verbs.scatter([0, 1, 2], [[0, 0], [1, 1]]), ValueError, "found 2 of shape"),
        (lambda verbs: verbs.scatter([0], [0.5, 1]), ValueError, "values: row 0 holds 0.5"),
    ],
)
def test_faulty_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(dense(np.ones((3, 2), "int32"), "cpu").gpuvec)


def test_gather_into_out(device):
    values = random_values((5, 4))
    shared = move_array(values.copy(), device)
    verbs, out = dense(values, device).gpuvec, move_array(np.zeros((2, 4), "f4"), device)
    assert verbs.gather([3, 1], out=out) is out
    np.testing.assert_array_equal(on_host(out), values[[3, 1]])
    verbs.gather([-1, 0], out=out)
    np.testing.assert_array_equal(on_host(out), [[np.nan] * 4, values[0]])
    pd.Series(ag.tensor(shared, copy=False), copy=False).gpuvec.gather([4, 3, 2, 1, 0], out=shared)
    np.testing.assert_array_equal(on_host(shared), values[::-1])


@both_kinds
@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize("length", [1, 5, 1100])
def test_pooling(device, make, how, length):
    values, bags = mostly_zero((30, 8)), np.random.default_rng(0).integers(0, 30, (6, length))
    found = make(values, device).gpuvec.gather(move_array(bags, device), reduce=how)
    assert_column(found, getattr(exact(values)[bags], how)(axis=1), "float32")

    bags[:, 1::2], bags[:, 0], bags[2], bags[3] = -1, 0, -1, 7
    kept = [bag[(bag >= 0) & (bag != 7)] for bag in bags]
    expected = np.stack([getattr(exact(values)[bag if len(bag) else [0]], how)(axis=0) for bag in kept])
    assert_column(make(values, device, [7]).gpuvec.gather(bags, reduce=how), expected, "float32", [2, 3])


@both_kinds
@pytest.mark.parametrize("op", ["set", "add", "min", "max"])
@pytest.mark.parametrize("given", [1, 25])
def test_scatter(device, make, op, given):
    values, written = mostly_zero((20, 6)), mostly_zero((given, 6), seed=1)
    positions = np.random.default_rng(0).integers(0, 20, 25)
    expected = exact(values)
    for position, row in zip(positions, np.broadcast_to(written, (25, 6)), strict=True):
        combine = {"add": np.add, "min": np.minimum, "max": np.maximum}.get(op, lambda old, new: new)
        expected[position] = combine(expected[position], row)
    column = make(values, device)
    assert_column(column.gpuvec.scatter(positions, make(written, "cpu"), op), expected, "float32")
    assert_column(column, values)


@pytest.mark.parametrize("width", [128, 516, 1001])
def test_adding_to_wide_rows_that_have_few_writers_each(device, width):
    values, written = random_values((9, width)), random_values((12, width), seed=1)
    positions, expected = np.array([8, 0, 3, 3, 3, 3, 3, 1, 1, 5, 5, 5]), exact(values)
    np.add.at(expected, positions, written)
    assert_column(dense(values, device).gpuvec.scatter(positions, written, "add"), expected, "float32")


def test_ten_thousand_rows_scattered_to_one_position(device):
    written, positions = random_values((10_000, 384)), np.full(10_000, 2)
    verbs, expected = dense(np.zeros((4, 384), "float32"), device).gpuvec, np.zeros((4, 384))
    expected[2] = written[-1]
    assert_column(verbs.scatter(positions, written), expected, "float32", roundings=0)
    expected[2] = exact(written).sum(axis=0)
    assert_column(verbs.scatter(positions, written, "add"), expected, "float32")


@both_kinds
def test_scatter_and_nulls(device, make):
    verbs = make(np.ones((5, 2), "f4"), device, [0, 4]).gpuvec
    written = make(np.full((3, 2), 2, "f4"), device, [1])
    assert_column(verbs.scatter([0, 1, 2], written), np.repeat([[2], [0], [2], [1], [0]], 2, 1), "f4", [1, 4])
    assert_column(
        verbs.scatter([0, 1, 2], written, "add"), np.repeat([[0], [0], [3], [1], [0]], 2, 1), "f4", [0, 1, 4]
    )
    assert verbs.scatter([2], None).isna().tolist() == [True, False, True, False, True]


@pytest.mark.parametrize("dtype", ["float16", "uint8", "complex64"])
def test_scatter_keeps_the_value_type(device, dtype):
    found = dense(np.ones((2, 2, 2), dtype), device).gpuvec.scatter([1, 1], 3, "add")
    assert_column(found, np.repeat([1, 7], 4).reshape(2, 2, 2), dtype)


@pytest.mark.parametrize("count", [2**17, 2**18 + 1])
def test_positions_that_are_uploaded_in_pieces(device, count):
    values, positions = random_values((50, 3)), np.random.default_rng(0).integers(-1, 50, count)
    column = dense(values, device)
    assert_column(column.gpuvec.gather(positions), values[positions], nulls=np.flatnonzero(positions < 0))
    positions[-1] = 2**40
    with pytest.raises(IndexError, match=rf"rows\[{count - 1}\]"):
        column.gpuvec.gather(positions)


@both_kinds
def test_results_live_with_the_column_wherever_the_work_is_done(backend, device, make):
    values = mostly_zero((6, 4))
    column = make(values, device)
    for found, expected in [
        (column.gpuvec.gather([2, 0]), values[[2, 0]]),
        (column.gpuvec.scatter(range(6), column, "add"), 2 * values),
        (column.groupby(np.arange(6) // 3).max(), values.reshape(2, 3, 4).max(axis=1)),
        (column.gpuvec.matmul(np.eye(4, dtype="f4")), values),
        (column * 2, 2 * values),
    ]:
        assert_column(found, expected)
        assert found.gpuvec.device == device


@pytest.mark.gpu
def test_a_host_column_over_the_memory_limit_is_not_uploaded():
    column = dense(np.ones((3000, 100), "f4"), "cpu")
    with (
        ag.option_context(device="cuda", memory_limit=1 << 20),
        pytest.raises(MemoryError, match="device='auto'"),
    ):
        column.gpuvec.gather([0])


@pytest.mark.parametrize("count", [1 << 18, (1 << 18) + 1, 1_100_003])
def test_many_host_positions(device, count):
    values = random_values((1000, 3))
    positions = np.random.default_rng(0).integers(0, len(values), count)
    column = pd.Series(ag.tensor(values).to_device(device))
    with ag.option_context(device=device):
        assert np.array_equal(array_of(column.gpuvec.gather(positions)), values[positions])
