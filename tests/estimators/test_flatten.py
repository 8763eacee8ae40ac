import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import arrowgpu as ag
from tests.estimators.conventions import check_conventions
from tests.frames.test_plain import in_library
from tests.libraries import library
from tests.reference import normal

__all__ = ["library"]

ROWS, CELLS = normal(5, 2), normal(5, 4, seed=1).reshape(5, 2, 2)
COLUMNS = {"price": np.arange(5, dtype="float32"), "v": ROWS, "new": np.arange(5) > 2, "w": CELLS}
JOINED = np.column_stack([COLUMNS["price"], ROWS, COLUMNS["new"], CELLS.reshape(5, 4)])
NAMES = ["price", "v_0", "v_1", "new", "w_0", "w_1", "w_2", "w_3"]


def test_conventions():
    check_conventions(ag.Flatten())


def test_one_host_matrix_with_names(library):
    model = ag.Flatten()
    matrix = model.fit_transform(library.frame(COLUMNS))
    np.testing.assert_array_equal(matrix, JOINED, strict=True)
    assert model.get_feature_names_out().tolist() == NAMES
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (4, list(COLUMNS))
    wanted = JOINED.copy()
    wanted[1, [1, 2, 4, 5, 6, 7]] = np.nan
    frame = library.frame(COLUMNS, nulls=(1,))
    for start, stop in ((0, 5), (1, 2), (2, 2)):
        np.testing.assert_array_equal(model.transform(library.slice(frame, start, stop)), wanted[start:stop])


def test_any_sparse_column_makes_it_sparse(library):
    frame = pd.DataFrame(
        {
            "n": [0, 7, 1],
            "s": ag.sparse([{2: 1.5}, None, {0: 2.0}], dim=3),
            "v": ag.tensor([[1.0, 0.0], [0.0, 0.0], None]),
        }
    )
    matrix = ag.Flatten().fit_transform(in_library(library, frame))
    assert isinstance(matrix, scipy.sparse.csr_matrix) and matrix.indices.dtype == np.int32
    assert matrix.nnz == 7
    wanted = [[0, 0, 0, 1.5, 1, 0], [7, 0, 0, 0, 0, 0], [1, 2, 0, 0, np.nan, np.nan]]
    np.testing.assert_array_equal(matrix.toarray(), wanted)


def test_a_wide_sparse_column_is_never_written_out():
    column = pd.Series(ag.sparse([{2**31 - 2: 1.0}] * 1000, dim=2**31 - 1, dtype="float16"))
    matrix = ag.Flatten().fit_transform(pd.DataFrame({"n": np.float32(2), "m": np.int8(0), "s": column}))
    assert (matrix.shape, matrix.dtype) == ((1000, 2**31 + 1), np.float32)
    assert matrix[999].indices.tolist() == [0, 2**31]


def test_the_matrix_is_the_callers_own():
    frame = pd.DataFrame({"v": ag.tensor([[1.0]]), "s": ag.sparse([{0: 1.0}], 1)})
    ag.Flatten().fit_transform(frame[["v"]])[:] = 9
    ag.Flatten().fit_transform(frame[["s"]]).data[:] = 9
    assert ag.tensor(frame).stacked().tolist() == [[1, 1]]


def test_null_numbers_are_nan():
    frame = pd.DataFrame(
        {"n": pd.array([3, None]), "flag": pd.array([None, True]), "v": ag.tensor([[1], [2]])}
    )
    for given in (frame, ag.to_arrow(frame)):
        np.testing.assert_array_equal(ag.Flatten().fit_transform(given), [[3, np.nan, 1], [np.nan, 1, 2]])


@pytest.mark.parametrize(
    ("given", "made"),
    [("bfloat16", "float32"), ("float16", "float32"), ("int16", "float32"), ("int32", "float64")],
)
def test_the_narrowest_float_that_holds_the_values(given, made, device):
    matrix = ag.Flatten().fit_transform(ag.tensor([[1, -2]], dtype=given).to_device(device))
    np.testing.assert_array_equal(matrix, np.array([[1, -2]], made), strict=True)


def test_series_and_nameless_columns(library):
    model = ag.Flatten().fit(library.series(ROWS))
    np.testing.assert_array_equal(model.transform(library.series(ROWS)), ROWS)
    name = "x0" if type(library).__name__.startswith("Arrow") else "embedding"
    assert model.get_feature_names_out().tolist() == [f"{name}_0", f"{name}_1"]


def test_an_index_is_no_feature():
    frame = pd.DataFrame({"v": ag.tensor(ROWS)}, index=pd.Index([5, 90, 7, 1, 2], name="id"))
    np.testing.assert_array_equal(ag.Flatten().fit_transform(ag.to_arrow(frame)), ROWS)


def test_other_columns_than_in_fit_are_refused(library):
    model = ag.Flatten().fit(library.frame({"v": ROWS, "w": ROWS[:, :1]}))
    with pytest.raises(
        ValueError, match=r"column 'v': expected 2 value\(s\) in each row, as in fit, and found 1"
    ):
        model.transform(library.frame({"v": ROWS[:, :1], "w": ROWS}))
    with pytest.raises(ValueError, match="must be in the same order"):
        model.transform(library.frame({"w": ROWS[:, :1], "v": ROWS}))
    with pytest.warns(UserWarning, match="feature names"), pytest.raises(TypeError, match="pass the frame"):
        model.transform(ROWS)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["[1]", "[2]"], "column 'c': expected numbers or vectors .*OneHotEncoder"),
        (pd.Categorical([1, 2]), "found category"),
        (pd.to_datetime(["2024-01-01", "2024-01-02"]), "found datetime64"),
        ([[1], [2, 3]], "column 'c': the rows are ragged"),
        (ag.tensor(np.ones((2, 1), complex)), "column 'c': Complex data not supported"),
    ],
)
def test_what_is_no_feature_is_refused(column, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        ag.Flatten().fit(pd.DataFrame({"v": ag.tensor(ROWS[:2]), "c": column}))


def test_fit_needs_each_width_and_names_must_differ():
    with pytest.raises(ValueError, match=r"column 'v': .*shape"):
        ag.Flatten().fit(pa.table({"v": pa.nulls(2, pa.list_(pa.float32()))}))
    model = ag.Flatten().fit(pd.DataFrame({"v": ag.tensor(ROWS), "v_1": 1}))
    with pytest.raises(ValueError, match="2 features would be called 'v_1'"):
        model.get_feature_names_out()


def test_set_output_keeps_the_index(device):
    frame = pd.DataFrame({"v": ag.tensor(ROWS).to_device(device)}, index=list("abcde"))
    wide = ag.Flatten().set_output(transform="pandas").fit_transform(frame)
    pd.testing.assert_frame_equal(wide, pd.DataFrame(ROWS, list("abcde"), ["v_0", "v_1"]))


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_row_with_no_value_takes_the_widths_of_fit(missing):
    model = ag.Flatten().fit(pd.DataFrame({"v": ag.tensor([[1, 2]]), "s": ag.sparse([{1: 1}], dim=1000)}))
    matrix = model.transform(pd.DataFrame({"v": [missing], "s": [missing]}))
    assert (matrix.shape, matrix.indices.tolist(), np.isnan(matrix.data).all()) == ((1, 1002), [0, 1], True)
