"""`s.gpuvec[...]` and `pack_bits`, against NumPy on each cell."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from tests.columns import array_of, assert_column, dense, exact, mostly_zero, random_values, sparse

both_kinds = pytest.mark.parametrize("make", [dense, sparse])
at = np.s_


def each_cell(values, key):
    return np.stack([cell[key] for cell in values])


@both_kinds
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "complex128"])
@pytest.mark.parametrize(
    "key",
    [at[:8], at[3:6], at[-2:99], at[1::3], at[::-2], at[...], [5, -1, 0, 5], np.arange(12) % 5 == 0],
    ids=str,
)
def test_slices_and_lists(device, make, dtype, key):
    values = mostly_zero((14, 12), dtype)
    column = make(values, device, [4])[::-1]
    found = column.gpuvec[key]
    assert_column(found, each_cell(values[::-1], key), nulls=[9], roundings=0)
    assert (type(found.dtype), found.gpuvec.device) == (type(column.dtype), device)
    assert found.index.equals(column.index)


@pytest.mark.parametrize(
    "key", [1, at[:, :2], at[..., -1], at[None, 0], at[[0, 2], [1, 3]], at[[0, 1], :, None], (2, 3)], ids=str
)
def test_cells_with_two_axes(device, key):
    values = random_values((5, 3, 4))
    assert_column(dense(values, device).gpuvec[key], each_cell(values, key), roundings=0)


@both_kinds
@pytest.mark.parametrize(("dtype", "result"), [("float64",) * 2, ("bfloat16", "float32"), ("int16",) * 2])
def test_one_value_gives_numbers(device, make, dtype, result):
    values = mostly_zero((6, 4), dtype)
    assert_column(make(values, device, [2]).gpuvec[-2], values[:, 2], result, [2], roundings=0)


def test_indices_of_other_libraries_and_a_result_of_its_own(backend, device):
    values = random_values((3, 4))
    column = dense(values, device)
    for key in (pd.Series([3, 0]), move_array(np.array([3, 0]), device)):
        assert_column(column.gpuvec[key], values[:, [3, 0]])
    part = column.gpuvec[:]
    part[0] = np.zeros(4)
    assert_column(column, values)


def test_a_sparse_row_of_billions_is_never_written_out(device):
    column = pd.Series(ag.sparse([{5: 1.0, 2**39: 2.0}, {}], dim=2**40).to_device(device))
    expected = pd.Series(ag.sparse([{2**39 - 6: 2.0}, {}], dim=2**40 - 6))
    assert column.gpuvec[6:].gpuvec.to_cpu().equals(expected)
    assert column.gpuvec[2**39].tolist() == [2, 0]


def test_every_library(library, backend):
    values = random_values((4, 11))
    verbs = ag.gpuvec(library.series(values, [1]))
    for found, expected in [
        (verbs[:4], values[:, :4]),
        (verbs[[9, 2]], values[:, [9, 2]]),
        (verbs.pack_bits(), np.packbits(values > 0, axis=1)),
    ]:
        rows = library.values(found)
        assert rows.pop(1) is None
        np.testing.assert_array_equal(rows, expected[[0, 2, 3]])


@both_kinds
@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (4, IndexError, r"cells of shape \(4,\).*index 4 is out of bounds"),
        ([0, -5], IndexError, "index -5 is out of bounds"),
        (at[:, :2], TypeError, "not for the rows"),
        ("a", TypeError, "give slices"),
        (at[:1.5], TypeError, "give slices"),
        (at[4:], ValueError, "chooses no value"),
        ([], ValueError, "chooses no value"),
    ],
)
def test_faulty_indices(make, key, error, message):
    with pytest.raises(error, match=message) as caught:
        make(np.ones((2, 4), "f4"), "cpu").gpuvec[key]
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_the_accessor_is_no_sequence():
    with pytest.raises(TypeError, match="not iterable"):
        list(dense(np.ones((2, 4)), "cpu").gpuvec)


@both_kinds
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "uint64"])
@pytest.mark.parametrize("width", [1, 13, 384])
def test_pack_bits(device, make, dtype, width):
    values = mostly_zero((9, width), dtype)
    found = make(values, device, [3]).gpuvec.pack_bits()
    assert_column(found, np.packbits(exact(values) > 0, axis=1), nulls=[3])
    assert found.gpuvec.device == device


def test_bits_of_odd_values_and_of_matrices(device):
    values = np.array([[[np.nan, -0.0, 5e-324], [np.inf, -np.inf, 0]]])
    assert array_of(dense(values, device).gpuvec.pack_bits()).tolist() == [[[0b00100000], [0b10000000]]]
    with pytest.raises(TypeError, match="pack_bits needs real values"):
        dense(values.astype(complex), device).gpuvec.pack_bits()


@both_kinds
def test_no_rows(device, make):
    verbs = make(np.ones((0, 20), "f4"), device).gpuvec
    assert (array_of(verbs[:3]).shape, array_of(verbs.pack_bits()).shape) == ((0, 3), (0, 3))


def test_packed_bits_are_searched_by_hamming_distance(device):
    values = random_values((30, 64))
    bits = dense(values, device).gpuvec.pack_bits()
    found = bits.gpuvec.distance(bits[0], "bit_hamming")
    assert found.tolist() == ((values > 0) != (values[0] > 0)).sum(axis=1).tolist()


def test_a_column_over_the_memory_limit_streams(backend):
    values = random_values((6000, 100))
    verbs = dense(values, "cpu").gpuvec
    with ag.option_context(memory_limit=1 << 20):
        found = verbs[10:50], verbs[[7, 1]], verbs.pack_bits()
    for column, expected in zip(
        found, (values[:, 10:50], values[:, [7, 1]], np.packbits(values > 0, axis=1)), strict=True
    ):
        assert_column(column, expected, roundings=0)
