"""Dask frames with partitions of the test's choosing, and their comparison with local frames."""

import logging
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.reference import normal

UNEVEN = (0, 1, 9, 9, 40)
"""The first partition is empty, the second has one row, and the fourth is empty."""

PRIVATE = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "memory_limit": None,
    "silence_logs": logging.CRITICAL,
}
"""A cluster's arguments."""


def spread(frame, cuts=UNEVEN):
    """`frame`, cut before each of these rows."""
    if type(frame).__module__.startswith("cudf"):
        pytest.importorskip("dask_cudf")
    parts = [frame.iloc[start:stop] for start, stop in pairwise((0, *cuts, len(frame)))]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(_itself, parts, meta=frame.iloc[:0], enforce_metadata=False)


def with_copies(count=60, width=6):
    """Rows of which each has copies, in other partitions too."""
    return normal(12, width)[np.random.default_rng(1).integers(12, size=count)]


def on_host(data):
    frame = data.to_frame() if data.ndim == 1 else data
    return frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()


def cells(column):
    return [
        None if null else np.asarray(value).tolist()
        for value, null in zip(column, column.isna(), strict=True)
    ]


def assert_same(found, expected, tolerance=0.0):
    """The same library, labels, names and values. Whole numbers may be nullable in one and not the other."""
    assert type(found) is type(expected)
    found, expected = on_host(found), on_host(expected)
    assert list(found.columns) == list(expected.columns)
    assert found.index.tolist() == expected.index.tolist()
    for name in expected.columns:
        ours, theirs = found[name], expected[name]
        assert str(ours.dtype).lower().removesuffix("ean") == str(theirs.dtype).lower().removesuffix("ean")
        assert ours.isna().tolist() == theirs.isna().tolist()
        ours, theirs = ours.dropna(), theirs.dropna()
        if not len(ours):
            continue
        if hasattr(ours.dtype, "value_type"):
            ours, theirs = ours.gpuvec.to_numpy(), theirs.gpuvec.to_numpy()
        elif isinstance(ours.iloc[0], dict):
            ours, theirs = (ag.sparse(column)._vectors.to_dense().values for column in (ours, theirs))
        else:
            ours, theirs = np.array(cells(ours)), np.array(cells(theirs))
        if ours.dtype.kind in "fc":
            slack = 1e-12 if name == "_distance" else tolerance
            np.testing.assert_allclose(ours, theirs, slack, slack, err_msg=str(name))
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=str(name))


def checked(lazy):
    """The computed frame or series, once every partition is seen to be as the metadata says."""
    meta = lazy._meta
    for part in dask.compute(*lazy.to_delayed()):
        assert type(part) is type(meta)
        assert part.index.names == meta.index.names
        if meta.ndim == 1:
            assert (part.name, part.dtype) == (meta.name, meta.dtype)
        else:
            assert list(part.dtypes.items()) == list(meta.dtypes.items())
    return lazy.compute()


def never_computed(meta):
    """A Dask frame or series like `meta`, whose partitions fail the test if they are read."""
    return dd.from_map(_fail, range(2), meta=meta.iloc[:0])


def _fail(_):
    pytest.fail("a partition was computed")


def _itself(partition):
    return partition
