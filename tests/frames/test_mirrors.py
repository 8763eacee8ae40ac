"""The bookkeeping of mirrored columns, which is the same whichever device holds the copy."""

import numpy as np
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.extensions.arrow.polars_columns import from_polars
from arrowgpu.frames import arrow_columns, mirrors
from arrowgpu.vectors.dense import Dense
from tests.libraries import polars_frame, shared_slices
from tests.reference import normal

ROWS = normal(20, 4)


def mirrored_array(valid=None):
    return arrow_columns.write(mirrors.mirrored(Dense(ROWS, valid), "cpu"))


def found_in(array):
    return mirrors.original_of(arrow_columns.read(array, None, None))


@pytest.mark.parametrize("valid", [None, np.arange(20) != 6])
@pytest.mark.parametrize("through_polars", [False, True])
def test_a_mirrored_column_and_its_slices_keep_copies(valid, through_polars):
    array = mirrored_array(valid)
    array = polars_frame(pa.table({"v": array}))["v"] if through_polars else array
    for part in shared_slices(through_polars and valid is not None):
        rows = found_in(from_polars(array[part]) if through_polars else array[part])
        assert rows.keeps_copies
        np.testing.assert_array_equal(rows.values, ROWS[part])


def test_mirroring_again_copies_nothing():
    first = mirrored_array()
    second = arrow_columns.write(mirrors.mirrored(arrow_columns.read(first, None, None), "cpu"))
    assert second.buffers()[-1].address == first.buffers()[-1].address
    del first
    assert found_in(second).keeps_copies


def test_the_same_memory_read_another_way_is_not_mistaken_for_it():
    flat = mirrored_array().storage.values
    with_a_null = pa.FixedSizeListArray.from_arrays(flat, 4, mask=pa.array(np.arange(20) == 3))
    others = [(flat, 2), (flat[2:-2], 4), (flat.view(pa.int32()), 4)]
    for array in (with_a_null, *(pa.FixedSizeListArray.from_arrays(*other) for other in others)):
        assert not found_in(array).keeps_copies


def test_the_mirror_ends_with_the_column():
    before = len(mirrors._mirrored)
    part = mirrored_array()[2:4]
    assert len(mirrors._mirrored) == before + 1
    del part
    assert len(mirrors._mirrored) <= before


def test_a_dlpack_loan_ends_it():
    pytest.importorskip("numpy", "2.1")
    array = mirrored_array()
    np.from_dlpack(ag.gpuvec(array))
    assert found_in(array).keeps_copies
    ag.gpuvec(array).__dlpack__(max_version=(1, 0), copy=False)
    assert not found_in(array).keeps_copies
