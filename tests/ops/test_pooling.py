"""Pooling lists of any lengths, and weighted aggregates, against pandas on the expanded columns."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from tests.columns import array_of, assert_column, dense, exact, mostly_zero, on_host, random_values, sparse

both_kinds = pytest.mark.parametrize("make", [dense, sparse])
ROWS = np.array([[1, 2], [3, 4], [5, 8]], "f4")


def drawn_lists(seed, rows, count=60):
    """Log-normal lengths, with empty and null lists, -1, and null positions and weights."""
    rng = np.random.default_rng(seed)
    lengths = rng.lognormal(2, 1.8, count).astype(int)
    lists = [rng.integers(-1, rows, length).tolist() for length in lengths]
    weights = [rng.uniform(0.1, 2, length).tolist() for length in lengths]
    for own in (*lists[::3], *weights[::4]):
        own[1:2] = [None] * len(own[1:2])
    lists[5] = weights[5] = None
    return lists, weights


def by_pandas(values, nulls, owners, positions, how, weights, count):
    """Each owner's row, and those that have none."""
    table = pd.DataFrame({"owner": owners, "at": positions, "w": 1.0 if weights is None else weights})
    table = table.astype(float).dropna().query("at >= 0 and at not in @nulls")
    terms = pd.DataFrame(exact(values)[table["at"].astype(int)] * table.w.to_numpy()[:, None], table.owner)
    pooled = terms.groupby("owner").agg("sum" if how == "mean" else how)
    pooled = pooled.div(table.groupby("owner").w.sum(), axis=0) if how == "mean" else pooled
    pooled = pooled.reindex(np.arange(count, dtype=float)).to_numpy()
    return pooled, np.flatnonzero(np.isnan(pooled[:, 0]))


@both_kinds
@pytest.mark.parametrize(
    ("how", "is_weighted"),
    [("sum", False), ("mean", False), ("min", False), ("max", False), ("sum", True), ("mean", True)],
)
@pytest.mark.parametrize(("seed", "width"), [(0, 3), (1, 132), (2, 384)])
def test_drawn_lists(device, make, seed, width, how, is_weighted):
    values, nulls = mostly_zero((40, width), seed=seed), [3, 17][:seed]
    lists, weights = drawn_lists(seed, 40)
    found = make(values, device, nulls).gpuvec.gather(
        lists, reduce=how, weights=weights if is_weighted else None
    )
    long = pd.DataFrame({"at": lists, "w": weights}).explode(["at", "w"])
    factors = long.w.to_numpy() if is_weighted else None
    expected, empty = by_pandas(values, nulls, long.index, long["at"].to_numpy(), how, factors, len(lists))
    assert_column(found, expected, "float32", empty, scale=1e-6)
    assert found.gpuvec.device == device


def test_list_columns_of_every_library(library, backend):
    column = library.series(ROWS, [1])
    for lists, weights, expected in [
        ([[0, 2], [], [2, 1, 2]], [[1.0, 3.0], [], [1.0, 9.0, 2.0]], [[4, 6.5], None, [5, 8]]),
        ([[0, None], None, [1]], [[1.0, 3.0], None, [1.0]], [[1, 2], None, None]),
    ]:
        given = [library.slice(library.scalars([each[0], *each]), 1, 4) for each in (lists, weights)]
        found = ag.gpuvec(column).gather(given[0], reduce="mean", weights=given[1])
        assert [row if row is None else np.asarray(row).tolist() for row in library.values(found)] == expected


LISTS = [[0, 2], [], [1]]


@pytest.mark.parametrize(
    "lists",
    [
        [(0, 2), range(0), {1}],
        [np.array([0, 2], "uint8"), np.array([]), [np.int64(1)]],
        [np.array([0, None, 2], object), np.nan, [pd.NA, 1]],
        pd.Series([np.array(each, "int32") for each in LISTS], [7, 8, 9]),
        pd.array(LISTS, pd.ArrowDtype(pa.list_(pa.int16()))),
        pa.chunked_array([LISTS[:1], [], LISTS[1:]], pa.large_list(pa.uint64())),
        pa.array([[0, 2], None, [1, None]], pa.list_(pa.int8(), 2)),
        pa.ListArray.from_arrays([0, 2, 4, 5], [0, 2, 99, 99, 1], mask=pa.array([False, True, False])),
        ag.tensor([[0, 2], None, [1, -1]]),
        np.array([[0, 2], [-1, -1], [-1, 1]]),
    ],
    ids=lambda lists: type(lists).__name__,
)
def test_forms_of_lists(device, lists):
    assert_column(
        dense(ROWS, device).gpuvec.gather(lists, reduce="sum"),
        np.array([[6, 10], [0, 0], [3, 4]], "f4"),
        nulls=[1],
    )


def test_a_matrix_of_weights_on_either_device_and_out(device):
    positions, weights = np.array([[0, 1], [2, 2], [0, 1]]), np.array([[2, 1], [1, -1], [1, np.nan]], "f2")
    given, out = [move_array(each, device) for each in (positions, weights)], move_array(ROWS * 0, device)
    verbs = dense(ROWS, device).gpuvec
    assert_column(
        verbs.gather(given[0], reduce="sum", weights=given[1]), np.array([[5, 8], [0, 0], [1, 2]], "f4")
    )
    assert verbs.gather(given[0], reduce="mean", weights=given[1], out=out) is out
    np.testing.assert_array_equal(on_host(out), np.array([[5 / 3, 8 / 3], [np.nan] * 2, [1, 2]], "f4"))


@both_kinds
@pytest.mark.parametrize(
    ("dtype", "of_sum", "of_mean"),
    [("int8", "float64", "float64"), ("float16", "float32", "float16"), ("complex64",) * 3],
)
def test_types_of_weighted_results(device, make, dtype, of_sum, of_mean):
    values = random_values((3, 4), dtype)
    total = (exact(values)[0] * 0.5 + exact(values)[2] * 1.5)[None]
    for how, expected, result in (("sum", total, of_sum), ("mean", total / 2, of_mean)):
        found = make(values, device).gpuvec.gather([[0, 2]], reduce=how, weights=[[0.5, 1.5]])
        assert_column(found, expected, result)


@both_kinds
@pytest.mark.parametrize("lists", [[], [[]], [None, []], [[-1], [None]], np.zeros((2, 0), int)], ids=str)
def test_nothing_to_pool(device, make, lists):
    for column in (make(ROWS, device), make(ROWS[:0], device)):
        for weights in (None, lists):
            found = column.gpuvec.gather(lists, reduce="mean", weights=weights)
            assert (found.isna().tolist(), found.dtype) == ([True] * len(lists), column.dtype)


@pytest.mark.parametrize("width", [2, 128])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_lists_that_finish_at_every_level(device, width, is_weighted):
    values, rng = np.random.default_rng(0).integers(-9, 9, (50, width)).astype("f4"), np.random.default_rng(1)
    lengths = [0, 1, 64, 65, 0, 2048, 2049, 4096, 4097, 270_000, 3, 129, 0]
    lists = [rng.integers(0, 50, length) for length in lengths]
    weights = [rng.integers(1, 4, length) if is_weighted else np.ones(length) for length in lengths]
    counts = np.stack([np.bincount(own, factors, 50) for own, factors in zip(lists, weights, strict=True)])
    found = dense(values, device).gpuvec.gather(
        lists, reduce="mean", weights=weights if is_weighted else None
    )
    expected = counts @ exact(values) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    assert_column(found, expected.astype("f4"), nulls=[0, 4, 12], roundings=0)


@pytest.mark.parametrize(
    ("lists", "options", "error", "message"),
    [
        ([[0], [], [1, 3]], {}, IndexError, r"rows\[2, 1\] is 3, which is out of range.*0 to 2"),
        ([[0, -2]], {}, IndexError, r"rows\[0, 1\] is -2"),
        (np.array([[0, 1], [7, 0]]), {}, IndexError, r"rows\[1, 0\] is 7"),
        ([[2**64 - 1], []], {}, IndexError, r"rows\[0, 0\] is 18446744073709551615"),
        ([[], [2**70]], {}, TypeError, "at most 64 bits in list 1"),
        ([[0.5], []], {}, TypeError, "whole numbers"),
        ([[True], []], {}, TypeError, "whole numbers"),
        ([["a"], []], {}, TypeError, "lists of string"),
        ([[[0]], []], {}, TypeError, "flat lists"),
        ([0, 1], {}, ValueError, "list of numbers for each row.*found 0 as item 0"),
        (np.arange(2), {}, ValueError, r"found shape \(2,\)"),
        (LISTS, {"reduce": None}, ValueError, "add reduce="),
        (pa.array(LISTS), {"reduce": None}, ValueError, "add reduce="),
        ([0], {"reduce": None, "weights": [1]}, ValueError, "add reduce="),
        (LISTS, {"weights": [[1, 1], [1], []]}, ValueError, "weights: expected 0 in list 1.*found 1"),
        (LISTS, {"weights": [[1, 1]]}, ValueError, "weights: expected 3 lists.*found 1"),
        (LISTS, {"weights": [1, 1, 1]}, ValueError, "weights: expected a flat list"),
        (LISTS, {"weights": [[1j, 1], [], [1]]}, TypeError, "weights: expected real"),
        (LISTS, {"weights": LISTS, "reduce": "max"}, ValueError, "weights need reduce='sum' or 'mean'"),
    ],
)
def test_faulty_lists(device, lists, options, error, message):
    with pytest.raises(error, match=message) as caught:
        dense(ROWS, device).gpuvec.gather(lists, **{"reduce": "sum", **options})
    assert isinstance(caught.value, ag.ArrowGpuError)


@both_kinds
@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize(("seed", "width"), [(0, 3), (2, 132)])
def test_drawn_weighted_aggregates(device, make, seed, width, how):
    rng, values, nulls = np.random.default_rng(seed), mostly_zero((900, width), seed=seed), [3, 17][:seed]
    keys = rng.choice([0, 1, 2, np.nan], 900, p=[0.8, 0.1, 0.05, 0.05])
    weights = np.where(rng.random(900) < 0.1, np.nan, rng.uniform(-0.2, 2, 900))
    frame = pd.DataFrame({"key": keys, "w": weights, "v": make(values, device, nulls)})
    found = frame.gpuvec.aggregate("key", how, weights="w")
    assert (found.key.tolist(), list(found)) == ([0, 1, 2], ["key", "v"])
    assert_column(
        found.v, by_pandas(values, nulls, keys, np.arange(900), how, weights, 3)[0], "float32", scale=1e-6
    )


@both_kinds
@pytest.mark.parametrize("keys", [[], [np.nan, np.nan], [1, 1]], ids=str)
def test_nothing_to_weigh(device, make, keys):
    frame = pd.DataFrame({"key": np.array(keys), "w": np.nan, "v": make(ROWS[: len(keys)], device)})
    assert frame.gpuvec.aggregate("key", weights="w").v.isna().tolist() == [True] * (1 in keys)


def test_weighted_aggregates_in_every_library(library, backend):
    frame = library.frame({"key": list("ababc"), "w": [3, 1, 1, -1, None], "v": ROWS[[0, 0, 2, 1, 1]]})
    for how, expected in (("mean", [[2, 3.5], None, None]), ("sum", [[8, 14], [-2, -2], [0, 0]])):
        for weights in ("w", frame["w"], [3, 1, 1, -1, None]):
            found = library.values(ag.gpuvec(frame).aggregate("key", how, weights=weights)["v"])
            assert [row if row is None else np.asarray(row).tolist() for row in found] == expected


def test_lists_and_weights_in_two_orders_are_refused():
    lists = pd.Series([[0, 1], [1, 2]], ["bo", "ann"])
    weights = pd.Series([[0, 1], [1, 0]], ["ann", "bo"])
    gather = pd.Series(ag.tensor(ROWS)).gpuvec.gather
    with pytest.raises(ag.ArrowGpuError, match="weights: the series has another index"):
        gather(lists, reduce="sum", weights=weights)
    pooled = gather(lists, reduce="sum", weights=weights.reindex(lists.index))
    assert array_of(pooled).tolist() == ROWS[[0, 2]].tolist()


@pytest.mark.parametrize(
    "form", [lambda matrix: matrix, ag.sparse, lambda matrix: pd.Series(ag.sparse(matrix))]
)
def test_the_counts_of_a_sparse_matrix_are_not_taken_for_positions(form):
    counts = scipy.sparse.csr_array([[0, 0, 2], [1, 0, 1]])
    gather = pd.Series(ag.tensor(ROWS)).gpuvec.gather
    with pytest.raises(ag.ArrowGpuError, match=r"rows: expected lists and found sparse rows; .*tolil"):
        gather(form(counts), reduce="sum")
    lists = counts.tolil()
    assert array_of(gather(lists.rows, reduce="sum", weights=lists.data)).tolist() == (counts @ ROWS).tolist()


@pytest.mark.parametrize("weights", [[Decimal(3), None, Decimal(1)], pd.array([3, None, 1])])
def test_kinds_of_weights(weights):
    frame = pd.DataFrame({"key": 0, "w": weights, "v": ag.tensor(ROWS)})
    assert array_of(frame.gpuvec.aggregate("key", weights="w").v).tolist() == [[2, 3.5]]
    assert frame[:0].gpuvec.aggregate("key", weights="w").empty


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weights": [1, 2]}, ValueError, "weights: expected a value for each of 3 rows and found 2"),
        ({"weights": "key"}, TypeError, "weights: expected real numbers and found '1'"),
        ({"weights": [1j, 1, 1]}, TypeError, "weights: expected real numbers"),
        ({"weights": "v"}, TypeError, "weights: expected one number"),
        ({"weights": "w"}, KeyError, "weights: there is no column 'w'"),
        ({"weights": pd.Series([1, 2, 3], [2, 1, 0])}, ValueError, "another index"),
        ({"weights": [1, 1, 1], "how": "std"}, ValueError, "weights need how='sum' or 'mean'"),
    ],
)
def test_faulty_weights(options, error, message):
    with pytest.raises(error, match=message) as caught:
        pd.DataFrame({"key": "1", "v": ag.tensor(ROWS)}).gpuvec.aggregate("key", **options)
    assert isinstance(caught.value, ag.ArrowGpuError)


@pytest.mark.parametrize("how", ["sum", "mean"])
def test_a_streamed_weighted_aggregate_has_the_same_bits(backend, how):
    rng = np.random.default_rng(0)
    keys = rng.choice(3, 6000, p=[0.9, 0.095, 0.005])
    frame = pd.DataFrame(
        {"key": keys, "w": rng.random(6000), "v": dense(random_values((6000, 128), "f8"), "cpu", [4])}
    )
    with ag.option_context(memory_limit=2 << 20):
        streamed = frame.gpuvec.aggregate("key", how, weights="w")
    assert streamed.equals(frame.gpuvec.aggregate("key", how, weights="w"))
