"""Sparse columns of Polars and pyarrow keep their posting lists after `to_gpu`."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.extensions.arrow.polars_columns import from_polars, to_polars
from arrowgpu.frames import arrow_columns, sparse_mirrors
from tests.columns import mostly_zero, sparse
from tests.libraries import polars_with_extension_types, shared_slices

ROWS = mostly_zero((20, 6))


def plain_array(nulls=(), dtype="float32"):
    return ag.to_arrow(sparse(ROWS, "cpu", nulls).gpuvec.astype(dtype))


def read(array):
    return arrow_columns.read(from_polars(array) if isinstance(array, pl.Series) else array, None, None)


def mirrored_array(nulls=(), dtype="float32"):
    return arrow_columns.write(sparse_mirrors.mirrored(read(plain_array(nulls, dtype))))


@pytest.mark.parametrize(("nulls", "dtype"), [((), "float32"), ((6,), "float64"), ((6,), "bfloat16")])
@pytest.mark.parametrize("held", [lambda array: array, partial(to_polars, "v")], ids=["pyarrow", "Polars"])
def test_a_mirrored_column_and_its_slices_keep_their_lists(nulls, dtype, held):
    if dtype == "bfloat16" and isinstance(held, partial):
        polars_with_extension_types()
    array, plain = held(mirrored_array(nulls, dtype)), plain_array(nulls, dtype)
    for part in shared_slices(nulls and isinstance(array, pl.Series)):
        found = ag.gpuvec(array[part]).kneighbors(ROWS[:3], 4)
        np.testing.assert_array_equal(found, ag.gpuvec(plain[part]).kneighbors(ROWS[:3], 4))
        assert read(array[part]).already_derived(("postings", "cpu")) is not None


def test_the_same_entries_in_other_rows_are_not_mistaken_for_it():
    array = mirrored_array()
    lists, (indices, values) = array.storage, array.storage.values.flatten()
    offsets, zeros = lists.offsets, pa.array(np.zeros(len(indices), np.int32))
    others = [
        pa.LargeListArray.from_arrays(offsets.to_numpy()[::2].copy(), lists.values),
        pa.LargeListArray.from_arrays(offsets, lists.values, mask=pa.array(np.arange(20) == 1)),
        pa.LargeListArray.from_arrays(
            offsets, pa.StructArray.from_arrays([zeros, values], ["index", "value"])
        ),
    ]
    for other in others:
        assert sparse_mirrors.rows_in(pa.ExtensionArray.from_storage(array.type, other)) is None
    assert sparse_mirrors.rows_in(pa.ExtensionArray.from_storage(ag.sparse_type("float32", 7), lists)) is None


def test_a_write_to_its_pandas_copy_does_not_reach_it():
    array = mirrored_array()
    column = ag.to_pandas(array)
    column.iat[0] = {0: 9.0}
    assert column.gpuvec.kneighbors({0: 9.0}, 1)[0] == 0
    assert ag.gpuvec(array).kneighbors({0: 9.0}, 1)[0] > 0
    np.testing.assert_array_equal(ag.gpuvec(array).to_numpy(), ROWS)


def test_the_mirror_ends_with_the_column():
    before = len(sparse_mirrors._mirrored)
    part = mirrored_array()[2:4]
    assert len(sparse_mirrors._mirrored) == before + 1
    del part
    assert len(sparse_mirrors._mirrored) <= before


@pytest.mark.gpu
def test_to_gpu_mirrors():
    table = ag.gpuvec(ag.to_arrow(pd.DataFrame({"v": ag.sparse(ROWS)}))).to_gpu()
    assert ag.gpuvec(table).kneighbors(ROWS[0], 1)[1] == 0
    assert read(table["v"]).already_derived(("postings", "cuda:0")) is not None
