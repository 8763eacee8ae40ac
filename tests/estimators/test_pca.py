import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline

import arrowgpu as ag
from arrowgpu.vectors.arrays import device_of, to_host
from arrowgpu.vectors.value_types import REAL_TYPES
from tests.estimators import linear_cases
from tests.estimators.conventions import check_conventions, without_a_gpu
from tests.estimators.linear_cases import column, graded, terms, written_out


def assert_axes(pca, data, count, centred=True, tolerance=1e-7):
    mean, singular, vectors = linear_cases.axes(data, centred)
    rows = written_out(data)
    variances = (rows @ vectors[:count].T).var(axis=0, ddof=1)
    assert (pca.n_components_, pca.n_samples_) == (count, len(rows))
    assert_allclose(pca.mean_, mean, rtol=1e-12, atol=1e-12)
    assert_allclose(pca.singular_values_, singular[:count], rtol=tolerance)
    assert_allclose(pca.components_, vectors[:count], atol=tolerance)
    assert_allclose(pca.explained_variance_, variances, rtol=tolerance)
    assert_allclose(pca.explained_variance_ratio_, variances / rows.var(axis=0, ddof=1).sum(), rtol=tolerance)


def test_scikit_learns_conventions(backend):
    check_conventions(ag.PCA())


@pytest.mark.parametrize("whiten", [False, True])
def test_digits_as_in_scikit_learn(backend, whiten):
    digits = load_digits().data
    ours, theirs = ag.PCA(20, whiten=whiten), decomposition.PCA(20, whiten=whiten, svd_solver="full")
    coordinates = ours.fit_transform(digits)
    assert_allclose(coordinates, theirs.fit_transform(digits), atol=1e-9)
    assert_allclose(ours.inverse_transform(coordinates), theirs.inverse_transform(coordinates), atol=1e-9)
    for name in [
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "noise_variance_",
    ]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)


@pytest.mark.parametrize("solver", ["covariance_eigh", "arpack"])
@pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1e11, np.float64)])
def test_rows_far_from_the_origin(backend, solver, offset, dtype):
    rows = (np.random.default_rng(0).standard_normal((5000, 4)) * [3, 2, 1, 0.5] + offset).astype(dtype)
    variances = ag.PCA(svd_solver=solver).fit(rows).explained_variance_
    assert_allclose(variances, [9, 4, 1, 0.25], rtol=0.06)
    assert_allclose(variances, np.linalg.eigvalsh(np.cov((rows - dtype(offset)).T))[::-1], rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-25, 3e19])
@pytest.mark.parametrize("solver", ["covariance_eigh", "arpack"])
def test_values_whose_squares_leave_float32(backend, scale, solver):
    rows = graded(200, 90) * np.float32(scale)
    pca = ag.PCA(3, svd_solver=solver).fit(rows)
    assert_allclose(pca.singular_values_, linear_cases.axes(rows)[1][:3], rtol=1e-9)


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_each_value_type(backend, dtype):
    rows = (np.random.default_rng(1).integers(0, 10, (60, 2, 3)) * [1, 3, 9]).astype(dtype)
    pca = ag.PCA(3).fit(ag.tensor(rows))
    flat = rows.reshape(60, 6).astype(np.float64)
    assert_axes(pca, flat, 3)
    coordinates = pca.transform(ag.tensor(rows))
    assert coordinates.dtype == (np.float32 if dtype.itemsize <= 2 or dtype == np.float32 else np.float64)
    assert_allclose(coordinates, (flat - pca.mean_) @ pca.components_.T, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "solver"),
    [((400, 70), "auto"), ((400, 300), "arpack"), ((30, 30_000), "auto"), ((150, 2000), "auto")],
)
@pytest.mark.parametrize("center", [True, False])
def test_each_way_to_the_axes(backend, shape, solver, center):
    rows = graded(*shape)
    assert_axes(ag.PCA(5, svd_solver=solver, center=center).fit(rows), rows, 5, center, tolerance=1e-6)


@pytest.mark.parametrize("shape", [(300, 40), (20, 5000), (300, 900)])
@pytest.mark.parametrize("share", [0.5, 0.999])
def test_a_share_of_the_variance(backend, shape, share):
    rows = graded(*shape)
    squares = linear_cases.axes(rows)[1] ** 2
    assert_axes(
        ag.PCA(share).fit(rows),
        rows,
        1 + int((np.cumsum(squares) <= share * squares.sum()).sum()),
        tolerance=1e-6,
    )


@pytest.mark.parametrize("shape", [(50, 8), (12, 3000)])
def test_every_axis_of_rows_that_span_few(backend, shape):
    random = np.random.default_rng(0)
    rows = random.standard_normal((shape[0], 3)) @ random.standard_normal((3, shape[1])) + 5
    pca = ag.PCA(whiten=True)
    coordinates = pca.fit_transform(rows)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(min(shape)), atol=1e-10)
    assert_allclose(coordinates.var(axis=0, ddof=1), np.arange(min(shape)) < 3, atol=1e-10)
    assert_allclose(pca.inverse_transform(coordinates), rows, atol=1e-9)


def test_axes_beyond_the_rank_and_of_equal_variance_by_passes(backend):
    rows = np.zeros((400, 600))
    rows[np.arange(400), np.arange(400) % 4] = 1
    pca = ag.PCA(6, svd_solver="arpack").fit(rows)
    assert_allclose(pca.singular_values_, [10, 10, 10, 0, 0, 0], atol=1e-6)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(6), atol=1e-10)


@pytest.mark.parametrize("solver", ["auto", "arpack"])
@pytest.mark.parametrize("count", [1, 9])
def test_rows_that_are_all_equal(backend, solver, count):
    pca = ag.PCA(0.9, whiten=True, svd_solver=solver)
    assert_array_equal(pca.fit_transform(np.full((count, 5), 0.1)), np.zeros((count, 1)))
    assert pca.explained_variance_.tolist() == pca.explained_variance_ratio_.tolist() == [0]


@pytest.mark.parametrize("width", [40, 700])
@pytest.mark.parametrize("center", [None, True])
def test_sparse_rows(backend, device, width, center):
    rows = terms(500, width)
    pca = ag.PCA(6, center=center)
    coordinates = pca.fit_transform(column(rows, device))
    assert_axes(pca, rows, 6, centred=bool(center), tolerance=1e-6)
    assert device_of(coordinates) == device
    assert_allclose(to_host(coordinates), (written_out(rows) - pca.mean_) @ pca.components_.T, atol=1e-5)


def test_sparse_rows_give_scikit_learns_truncated_svd(backend):
    rows = terms(300, 900).astype(np.float64)
    ours, theirs = ag.PCA(4), decomposition.TruncatedSVD(4, algorithm="arpack")
    assert_allclose(ours.fit_transform(rows), theirs.fit_transform(rows), atol=1e-6)
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)


def test_sparse_rows_that_would_not_fit_if_dense(backend):
    count, top = 100_000, [900.0, 800.0]
    rows = scipy.sparse.diags_array(np.concatenate([top, np.ones(count - 2)])).tocsr()
    assert_allclose(ag.PCA(2).fit(rows).singular_values_, top)
    with pytest.raises(MemoryError, match="more than this machine has"):
        ag.PCA().fit(scipy.sparse.eye_array(10**6))
    for model in (ag.PCA(1), ag.Ridge()):
        with pytest.raises(MemoryError, match="make the rows narrower"):
            model.fit(ag.sparse([{0: 1.0}, {5: 1.0}], dim=1 << 40), [1, 2])


@pytest.mark.parametrize("solver", ["auto", "arpack"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_missing_rows_of_a_column_are_left_out(backend, device, solver, form):
    rows = graded(100, 9)
    rows[[7, 50], 2] = np.nan, np.inf
    holed = column(form(rows), device).take([*range(100), -1], allow_fill=True)
    pca = ag.PCA(3, center=True, svd_solver=solver)
    with pytest.warns(ag.VectorWarning, match=r"2 row\(s\).*row 7") as caught:
        coordinates = to_host(pca.fit_transform(holed))
    assert len(caught) == 1
    assert_axes(pca, np.delete(rows, [7, 50], axis=0), 3)
    assert np.flatnonzero(np.isnan(coordinates).any(axis=1)).tolist() == [7, 50, 100]
    with pytest.raises(ag.ArrowGpuError, match=r"NaN or inf.*row 7"):
        pca.fit(form(rows))


@pytest.mark.parametrize(
    "make", [lambda: graded(9000, 100), lambda: graded(200, 3000), lambda: terms(6000, 500)]
)
def test_a_column_larger_than_the_memory_limit(backend, make):
    rows = make()
    whole, streamed = ag.PCA(4), ag.PCA(4)
    expected = whole.fit_transform(rows)
    with ag.option_context(memory_limit=1 << 20):
        assert_allclose(streamed.fit_transform(column(rows)), expected, atol=1e-5)
    assert_allclose(streamed.components_, whole.components_, atol=1e-7)
    assert_allclose(streamed.explained_variance_ratio_, whole.explained_variance_ratio_, rtol=1e-11)


@pytest.mark.parametrize("make", [lambda: graded(3000, 150), lambda: terms(2000, 600)])
def test_the_same_bits_each_time(backend, make):
    rows = make()
    first, second = ag.PCA(5), ag.PCA(5)
    assert_array_equal(first.fit_transform(rows), second.fit_transform(rows))
    assert_array_equal(first.components_, second.components_)


def test_a_strided_slice_and_no_rows(backend, device):
    rows = graded(90, 7)
    pca = ag.PCA(2).fit(column(rows, device)[::-2])
    assert_axes(pca, rows[::-2], 2)
    assert pca.transform(column(rows, device)[:0]).shape == (0, 2)


def test_in_a_pipeline_beside_other_columns(backend, device):
    rows = graded(80, 6)
    frame = pd.DataFrame({"vector": column(rows, device), "year": np.arange(80.0)})
    price = written_out(rows)[:, 0] + frame.year
    features = make_column_transformer((ag.PCA(), ["vector"]), remainder="passthrough")
    model = make_pipeline(features, ag.Ridge(alpha=0)).set_output(transform="pandas").fit(frame, price)
    assert_allclose(model.predict(frame), price, atol=1e-5)
    assert features.get_feature_names_out()[0] == "pca__pca0"


@pytest.mark.gpu
def test_fitted_on_a_gpu_and_used_without_one(tmp_path):
    rows = graded(100, 9)
    pca = ag.PCA(3).fit(column(rows, "cuda:0"))
    assert_allclose(without_a_gpu(tmp_path, pca, "transform", rows), pca.transform(rows), atol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 5}, "n_features=4"),
        ({"n_components": 4}, "needs at least 4 row"),
        *(
            ({"n_components": size}, "n_components must be")
            for size in (0, -1, 1.0, 2.5, True, "mle", np.nan)
        ),
        ({"svd_solver": "lobpcg"}, "one of 'auto'"),
        ({"whiten": "yes"}, "True or False"),
        ({"tol": -1}, "at least 0"),
        ({"random_state": "x"}, "random_state must be"),
    ],
)
def test_parameters_out_of_range(parameters, message):
    with pytest.raises(ValueError, match=message) as caught:
        ag.PCA(**parameters).fit(graded(3, 4))
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_a_failed_fit_leaves_the_last_one(backend):
    pca = ag.PCA(1).fit([[0.0, 0.0], [6.0, 8.0]])
    with pytest.raises(ValueError, match="overflow float64"):
        pca.fit([[1e200, 0, 0], [-1e200, 0, 0]])
    with pytest.raises(ValueError, match=r"n_samples=0 \(2 more are missing\)"):
        pca.fit(ag.tensor([None, None], shape=3))
    with pytest.raises(ValueError, match="expected 1 coordinates"):
        pca.inverse_transform([[1, 2]])
    assert_allclose(pca.transform([[9.0, 12.0]]), [[10]])
