"""What must hold on every release of Polars, with extension types or without."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.extensions.arrow.polars_columns import has_extension_types, to_polars

pl = pytest.importorskip("polars")

ROWS = np.arange(1, 121).reshape(20, 6) / 4
LACKING = ["bfloat16"] if hasattr(pl, "Float16") else ["bfloat16", "float16"]


def with_null(column):
    column[12] = None
    return pd.Series(column)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("part", [slice(None), slice(3, 15), slice(8, None), slice(13, None)], ids=str)
@pytest.mark.parametrize(
    "make",
    [ag.tensor, ag.sparse, lambda rows, dtype: ag.tensor(rows.reshape(20, 3, 2), dtype=dtype)],
    ids=["flat", "sparse", "two axes"],
)
def test_a_slice_with_nulls_comes_back_as_it_went(tmp_path, make, part, dtype):
    column = with_null(make(ROWS, dtype=dtype))
    frame = to_polars("v", ag.to_arrow(column)).to_frame()[part]
    if not has_extension_types() and dtype in LACKING:
        column = column.gpuvec.astype("float32")
    expected = column[part].array
    ag.write(frame, tmp_path / "a.parquet")
    assert ag.to_pandas(frame).v.array.equals(expected) and ag.to_pandas(frame["v"]).array.equals(expected)
    assert ag.read(tmp_path / "a.parquet").v.array.equals(expected)
    assert (ag.sparse if make is ag.sparse else ag.tensor)(frame["v"]).equals(expected)


@pytest.mark.parametrize("make", [ag.tensor, ag.sparse])
def test_complex_vectors_are_kept_or_refused_with_a_way_out(make):
    array = ag.to_arrow(pd.Series(make(ROWS * 1j)))
    if has_extension_types():
        assert ag.to_arrow(to_polars("v", array)).equals(array)
    else:
        with pytest.raises(TypeError, match="install Polars 2"):
            to_polars("v", array)


def test_an_enum_keeps_its_order():
    grades = pl.Series("grade", ["high", None, "low"], pl.Enum(["low", "mid", "high"]))
    for column in (ag.to_pandas(grades), ag.to_pandas(grades.to_frame()).grade):
        assert column.cat.ordered and column.cat.categories.tolist() == ["low", "mid", "high"]


def test_a_slice_of_structs_with_nulls():
    records = [None if at % 3 == 0 else {"id": at} for at in range(20)]
    assert ag.to_arrow(pl.from_arrow(pa.table({"r": records}))[7:])["r"].to_pylist() == records[7:]
