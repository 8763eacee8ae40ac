import gc
import pickle

import numpy as np
import pytest

from arrowgpu.backends.placement import move
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.value_types import VALUE_TYPES


def counting(shape, dtype="float32"):
    return (np.arange(np.prod(shape)) % 100).reshape(shape).astype(dtype)


def values_of(rows):
    return move(rows, "cpu").values


def nulls_of(rows):
    return [] if rows.valid is None else np.flatnonzero(~rows.valid).tolist()


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
@pytest.mark.parametrize("cell", [(1,), (3,), (2, 4)])
def test_every_value_type_moves_bit_for_bit(device, dtype, cell):
    size = 7 * np.prod(cell) * dtype.itemsize
    values = np.random.default_rng(0).integers(0, 256, size, np.uint8).view(dtype).reshape(7, *cell)
    rows = move(Dense(values.copy()), device)
    positions = np.array([6, 0, 0, 3])
    made = {
        "take": (rows.take(positions), values[positions]),
        "copy": (rows[::-2].copy(), values[::-2]),
        "concat": (Dense.concat([rows[5:], rows[:0], rows[::3]]), np.concatenate([values[5:], values[::3]])),
    }
    rows.write(np.array([1, 4]), rows[5:])
    made["write"] = rows, values[[0, 5, 2, 3, 6, 5, 6]]
    for name, (found, expected) in made.items():
        assert (found.device, found.dtype, found.cell_shape) == (device, dtype, cell), name
        assert values_of(found).tobytes() == expected.tobytes(), name
        assert name == "write" or address_of(found.values) % 64 == 0


@pytest.mark.parametrize("window", [slice(None), slice(2, 9), slice(1, None, 2), slice(None, None, -1)])
def test_take_counts_from_the_view_and_keeps_nulls(device, window):
    values, valid = counting((10, 3)), np.arange(10) % 4 != 3
    taken = move(Dense(values, valid), device)[window].take(np.array([4, -1, 0, 1]))
    expected_valid = valid[window][[4, 0, 0, 1]] & [True, False, True, True]
    np.testing.assert_array_equal(taken.valid, expected_valid)
    np.testing.assert_array_equal(
        values_of(taken)[expected_valid], values[window][[4, 0, 0, 1]][expected_valid]
    )


def test_take_from_no_rows_gives_nulls_and_of_no_rows_gives_none(device):
    rows = move(Dense(counting((4, 3))), device)
    assert nulls_of(rows[:0].take(np.array([-1, -1]))) == [0, 1]
    assert rows.take(np.array([], np.int64)).values.shape == (0, 3)


def test_the_last_of_many_writers_wins_whole(device):
    rows = move(Dense(counting((3, 64))), device)
    written = np.repeat(np.arange(10_000, dtype=np.float32)[:, None], 64, axis=1)
    rows.write(np.full(10_000, 1), move(Dense(written), device))
    np.testing.assert_array_equal(values_of(rows)[1], written[-1])


def test_a_write_may_read_the_rows_it_replaces(device):
    values = counting((5, 2))
    rows = move(Dense(values.copy()), device)
    rows.write(np.arange(5), rows[::-1])
    np.testing.assert_array_equal(values_of(rows), values[::-1])


def test_views_share_writes_and_nulls(device):
    rows = move(Dense(counting((6, 2))), device)
    view = rows[1::2]
    view.write(np.array([0, 2]), move(Dense.nulls(1, (2,), rows.dtype), device))
    assert (nulls_of(rows), nulls_of(view)) == ([1, 5], [0, 2])
    rows.write(np.array([1, 5]), rows[:1])
    assert rows.valid is None
    assert values_of(view).tolist() == [[0, 1], [6, 7], [0, 1]]


def test_a_write_through_any_view_drops_derived_copies():
    rows = Dense(counting((4, 2)))
    assert rows.derived("total", "cpu", rows.values.sum) == 28
    rows[2:].write(np.array([0]), rows[:1])
    assert rows.derived("total", "cpu", rows.values.sum) == 20


def test_frozen_memory_is_left_alone_and_the_copy_is_cached(device):
    theirs = move(Dense(counting((3, 2))), device)
    rows = Dense(theirs.values, borrowed=True, frozen=True)
    view = rows[1:]
    rows.write(np.array([1]), rows[:1])
    assert values_of(view).tolist() == [[0, 1], [4, 5]]
    np.testing.assert_array_equal(values_of(theirs), counting((3, 2)))
    assert rows.keeps_copies


def test_a_snapshot_shares_memory_and_never_changes(device):
    rows = move(Dense(counting((3, 2))), device)
    snapshot = rows.snapshot()
    assert address_of(snapshot) == address_of(rows.values)
    rows.write(np.array([0]), rows[2:])
    np.testing.assert_array_equal(values_of(Dense(snapshot)), counting((3, 2)))


def test_a_snapshot_of_borrowed_memory_is_a_copy():
    theirs = counting((3, 2))
    snapshot = Dense(theirs, borrowed=True).snapshot()
    theirs[:] = 0
    np.testing.assert_array_equal(snapshot, counting((3, 2)))


def test_nothing_is_cached_during_a_loan():
    rows, loan = Dense(counting((3, 2))), set()
    rows.derived("total", "cpu", rows.values.sum)
    rows.lend(loan, writable=True)[0] = 100
    assert not rows.keeps_copies
    assert rows.derived("total", "cpu", rows.values.sum) == 214
    del loan
    gc.collect()
    assert rows.keeps_copies


def test_a_view_pickles_only_its_own_rows(device):
    values = counting((10_000, 4))
    pickled = pickle.dumps(move(Dense(values, np.arange(10_000) != 6), device)[5:8])
    restored = pickle.loads(pickled)
    assert len(pickled) < 1000
    assert (restored.device, nulls_of(restored)) == (device, [1])
    np.testing.assert_array_equal(values_of(restored), values[5:8])


@pytest.mark.gpu
@pytest.mark.large
def test_rows_past_two_to_the_32_values():
    cupy = pytest.importorskip("cupy")
    count = 2**32 // 1001 + 10
    rows = Dense(cupy.zeros((count, 1001), np.uint8))
    rows.write(np.array([count - 1]), move(Dense(np.full((1, 1001), 7, np.uint8)), rows.device))
    reversed_rows = rows.take(np.arange(count)[::-1])
    assert values_of(reversed_rows[:2]).sum(axis=1).tolist() == [7007, 0]
    assert values_of(reversed_rows[::-1].copy()[-2:]).sum(axis=1).tolist() == [0, 7007]
