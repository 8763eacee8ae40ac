"""Rows that lie in several arrays act as if they were joined, and are joined only on demand."""

import itertools
import pickle

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.vectors.dense import Dense

VALUES = np.arange(23 * 6, dtype=np.float32).reshape(23, 2, 3)
VALID = np.arange(23) % 5 != 3


def in_chunks(values=VALUES, valid=VALID, cuts=(1, 8, 8, 9, 20)):
    parts = zip(np.split(values, cuts), np.split(valid, cuts), strict=True)
    return Dense.of_chunks([Dense(*part) for part in parts])


def test_every_slice_gives_the_rows_of_the_joined_array():
    bounds = (None, 0, 1, 8, 12, 22, -1)
    for part in itertools.starmap(slice, itertools.product(bounds, bounds, (1, 2, 9, -1, -4))):
        view = in_chunks()[part]
        np.testing.assert_array_equal(np.concatenate(view.runs()), VALUES[part])
        assert all(np.shares_memory(run, VALUES) for run in view.runs() if len(run))
        for rows in (view.copy(), view.apart(), view):
            np.testing.assert_array_equal(rows.values, VALUES[part])
            assert rows.has_nulls == (not VALID[part].all())


def test_taking_casting_and_copying_join_nothing():
    rows, positions = in_chunks(), np.array([22, 0, -1, 9, 9, 3, 7])
    taken = rows[::-1].take(positions)
    np.testing.assert_array_equal(taken.values[positions >= 0], VALUES[::-1][positions[positions >= 0]])
    assert taken.valid.tolist() == ((positions >= 0) & VALID[::-1][positions]).tolist()
    np.testing.assert_array_equal(rows.astype(np.dtype("int16")).values, VALUES)
    np.testing.assert_array_equal(rows.reshape((6,)).values, VALUES.reshape(23, 6))
    np.testing.assert_array_equal(rows.snapshot(), VALUES)
    assert np.shares_memory(rows[9:20].values, VALUES)
    assert rows.in_chunks
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rows)).values, VALUES)


def test_a_failed_cast_names_the_row_in_the_whole_column():
    with pytest.raises(ag.ArrowGpuError, match="row 21"):
        in_chunks().astype(np.dtype("int8"))


def test_a_write_leaves_the_chunks_as_they_were():
    source = VALUES.copy()
    rows = in_chunks(source)
    view = rows[5:10]
    view.write(np.array([1]), Dense(np.zeros((1, 2, 3), np.float32)))
    assert not rows.values[6].any()
    np.testing.assert_array_equal(np.delete(rows.values, 6, 0), np.delete(VALUES, 6, 0))
    np.testing.assert_array_equal(source, VALUES)
