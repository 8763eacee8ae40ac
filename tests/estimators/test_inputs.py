import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import arrowgpu as ag
from arrowgpu.estimators.inputs import read_numbers, read_samples
from arrowgpu.estimators.parameters import generator_from
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import device_of, to_host
from tests.libraries import library
from tests.transfers import transfers

__all__ = ["library", "transfers"]

ROWS = np.array([[0, 0, 1], [3, 4, 1], [6, 8, 1]], np.float32)
NAMED = dict(zip("abc", ROWS.T, strict=True))


def assert_reads(data):
    assert_allclose(to_host(ag.PCA(1, center=True).fit_transform(data)).ravel(), [-5, 0, 5], atol=1e-6)


def test_a_column_or_a_frame_of_any_library(library, backend):
    for data in (library.series(ROWS), library.numbered(ROWS), library.frame(NAMED)):
        assert_reads(data)
    assert device_of(ag.PCA(1).fit_transform(library.series(ROWS))) == library.device
    assert ag.PCA(1).fit(library.frame(NAMED)).feature_names_in_.tolist() == ["a", "b", "c"]
    assert not hasattr(ag.PCA(1).fit(library.numbered(ROWS)), "feature_names_in_")


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        list,
        scipy.sparse.coo_array,
        scipy.sparse.csc_matrix,
        lambda rows: rows.astype(">f8"),
        lambda rows: rows.astype(object),
        lambda rows: rows.astype(np.longdouble),
        lambda rows: rows[:, None, :],
        lambda rows: pd.DataFrame(rows).astype({2: bool, 0: "Int64"}),
        lambda rows: pd.DataFrame(rows).astype(object),
        lambda rows: pd.DataFrame(rows).astype(pd.SparseDtype("float32", 0)),
        lambda rows: pytest.importorskip("torch").tensor(rows, requires_grad=True),
        lambda rows: pytest.importorskip("torch").tensor(rows).to_sparse(),
        pytest.param(lambda rows: pytest.importorskip("cupy").asarray(rows), marks=pytest.mark.gpu),
    ],
)
def test_arrays_and_matrices(form):
    assert_reads(form(ROWS))


def test_dummy_columns_of_any_library(library):
    flags = {"a": np.array([True, False, True]), "b": np.array([0.5, 1, 2])}
    assert to_host(read_samples(library.frame(flags)).rows.matrix).tolist() == [[1, 0.5], [0, 1], [1, 2]]


def test_rows_are_read_in_place():
    typed = ag.tensor(ROWS)
    assert read_samples(pd.DataFrame({"v": typed}, copy=False)).rows.values is typed._vectors.values
    assert np.shares_memory(read_samples(ROWS).rows.values, ROWS)


@pytest.mark.gpu
def test_a_host_column_is_uploaded_once_and_an_array_once_a_call(transfers):
    rows = np.random.default_rng(0).standard_normal((5000, 8))
    for data, uploads in ((ag.tensor(rows), 1), (rows, 2)):
        transfers["upload"].clear()
        ag.PCA(2).fit_transform(data)
        ag.PCA(3).fit_transform(data)
        assert transfers["upload"].count(rows.nbytes) == uploads


def test_an_array_changed_between_calls_is_read_afresh(backend):
    rows, pca = ROWS.copy(), ag.PCA(1)
    pca.fit(rows)
    rows *= 2
    assert_allclose(pca.fit(rows).explained_variance_, [100])


def test_a_plain_column_with_no_value_has_any_width():
    blank = pd.Series([None, None], dtype=object)
    assert_array_equal(ag.PCA(2).fit(ROWS).transform(blank), np.full((2, 2), np.nan))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_matrix_may_hold_zero_rows_under_cosine_and_never_nan(backend, form):
    rows = np.array([[1.0, 0], [0, 0], [0, 2]])
    with pytest.warns(ag.VectorWarning, match="no cosine.*row 1"):
        assert read_samples(form(rows)).find_missing(Metric.COSINE).tolist() == [True, False, True]
    rows[2, 0] = np.nan
    with pytest.raises(ValueError, match=r"1 row\(s\) hold NaN.*row 2"):
        read_samples(form(rows)).find_missing(Metric.COSINE)


def test_numbers_of_any_library_with_nan_for_null(library):
    for values in ([1, None, 0], [True, None, False], [1.0, None, 0.0]):
        assert_array_equal(to_host(read_numbers(library.scalars(values))), [1, np.nan, 0])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.Series([1.0, 2.0]), "Reshape your data"),
        ([1, 2], "Reshape your data"),
        (pd.DataFrame({"a": ag.tensor(ROWS), "b": ag.tensor(ROWS)}), "one vector column"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), "'b' holds"),
        (pa.table({"a": [1, None], "b": [2, None]}), "row 1"),
        ([[1, 2], None], "row 1"),
        ([[1, 2], [3]], "row 1"),
        (ag.tensor(ROWS, dtype="complex64"), "Complex data"),
        (np.array([["1", "2"]]), "expected numbers"),
        ("text", "found data of type str"),
        (None, "found data of type NoneType"),
    ],
)
def test_what_holds_no_rows_is_refused(data, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        ag.PCA(1).fit(data)


def test_a_seed_repeats_and_a_random_state_moves_on():
    state = np.random.RandomState(0)
    assert generator_from(3).random() == generator_from(np.int8(3)).random()
    assert generator_from(state).random() != generator_from(state).random()


@pytest.mark.parametrize("column", [ag.tensor(ROWS), ag.tensor(ROWS[:, :, None]), ag.sparse(ROWS)])
def test_a_cell_is_one_row(column):
    distances, positions = ag.NearestNeighbors(2).fit(column).kneighbors(column[2])
    assert (distances.tolist(), positions.tolist()) == ([[0, 5]], [[2, 1]])
    assert_allclose(ag.PCA(1, center=True).fit(column).transform(column[2]), [[5]])
