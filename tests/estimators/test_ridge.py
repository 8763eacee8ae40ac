import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

import arrowgpu as ag
from arrowgpu.vectors.arrays import device_of, to_host
from tests.estimators import linear_cases
from tests.estimators.conventions import check_conventions, without_a_gpu
from tests.estimators.linear_cases import column, graded, terms, written_out

CASES = {
    "products": (lambda: graded(300, 70, decay=0.98), "auto"),
    "passes": (lambda: graded(300, 70, decay=0.98), "sparse_cg"),
    "few rows": (lambda: graded(25, 20_000), "auto"),
    "narrow sparse": (lambda: terms(300, 30), "auto"),
    "wide sparse": (lambda: terms(200, 600), "auto"),
    "sparse passes": (lambda: terms(300, 30), "lsqr"),
}


def noise(*shape):
    return np.random.default_rng(5).standard_normal(shape) + 7


def assert_fit(model, expected, tolerance=1e-7):
    assert_allclose(model.coef_, expected[0], atol=tolerance * np.abs(expected[0]).max())
    assert_allclose(model.intercept_, expected[1], rtol=10 * tolerance, atol=tolerance)


def test_scikit_learns_conventions(backend):
    check_conventions(ag.Ridge())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("intercept", "weighted", "targets"), [(True, False, ()), (True, True, (3,)), (False, True, (1,))]
)
def test_each_way_to_the_coefficients(backend, case, intercept, weighted, targets):
    make, solver = CASES[case]
    rows = make()
    count = rows.shape[0]
    y, weights = noise(count, *targets), np.arange(count) % 4 * 0.7 if weighted else None
    model = ag.Ridge(0.5, fit_intercept=intercept, solver=solver, tol=1e-13).fit(rows, y, weights)
    assert_fit(model, linear_cases.ridge(rows, y, 0.5, weights, intercept))
    assert_allclose(model.predict(rows), written_out(rows) @ model.coef_.T + model.intercept_, rtol=1e-10)


@pytest.mark.parametrize("case", ["products", "passes", "few rows"])
def test_a_penalty_for_each_target(backend, case):
    make, solver = CASES[case]
    rows = make()
    y, alphas = noise(len(rows), 2), [0.1, 30]
    model = ag.Ridge(alphas, solver=solver).fit(rows, y)
    for at, alpha in enumerate(alphas):
        assert_allclose(model.coef_[at], linear_cases.ridge(rows, y[:, at], alpha)[0], atol=1e-8)


@pytest.mark.parametrize("solver", ["auto", "sparse_cg"])
@pytest.mark.parametrize("shape", [(100, 6), (10, 12), (10, 200), (300, 80)])
def test_no_penalty_gives_the_shortest_least_squares_solution(backend, solver, shape):
    rows = np.random.default_rng(0).standard_normal(shape)
    rows[:, 1], rows[:, 2] = 2 * rows[:, 0], 0.1
    y = noise(len(rows))
    assert_fit(ag.Ridge(0, solver=solver).fit(rows, y), linear_cases.ridge(rows, y, 0))


def test_columns_far_from_the_origin_and_of_very_different_scales(backend):
    scales = np.array([1e-6, 1, 1e7])
    steps = np.random.default_rng(0).standard_normal((500, 3))
    model = ag.Ridge(0).fit((steps + 1e5) * scales, steps @ [1, 2, 3])
    assert_allclose(model.coef_ * scales, [1, 2, 3], rtol=1e-9)


def test_cross_validation_as_in_scikit_learn(backend, device):
    rows, y = load_diabetes(return_X_y=True)
    ours = cross_val_score(ag.Ridge(0.1), pd.Series(column(rows, device)), y, cv=3, error_score="raise")
    assert_allclose(ours, cross_val_score(linear_model.Ridge(0.1), rows, y, cv=3))


@pytest.mark.parametrize("solver", ["auto", "sparse_cg"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_missing_rows_are_left_out_with_their_targets(backend, device, solver, form):
    rows, y = graded(60, 5), noise(61)
    rows[3, 1] = y[3] = y[60] = np.nan
    holed, kept = column(form(rows), device).take([*range(60), -1], allow_fill=True), np.isfinite(y)
    with pytest.warns(ag.VectorWarning, match="row 3") as caught:
        model = ag.Ridge(solver=solver).fit(holed, y)
        predictions, score = model.predict(holed), model.score(holed, y)
    assert len(caught) == 3
    assert_fit(model, linear_cases.ridge(rows[kept[:60]], y[kept], 1))
    assert device_of(predictions) == device
    assert_array_equal(np.isfinite(to_host(predictions)), kept)
    assert score == pytest.approx(1 - np.mean((to_host(predictions) - y)[kept] ** 2) / y[kept].var())


def test_targets_as_a_vector_column_and_weights_as_a_series(backend, device):
    rows, y, weights = graded(40, 5), noise(40, 2), np.arange(40) % 3
    model = ag.Ridge().fit(
        column(rows, device), pd.Series(column(y, device)), pd.Series(weights, dtype="Int8")
    )
    assert_fit(model, linear_cases.ridge(rows, y, 1, weights))


@pytest.mark.parametrize("make", [lambda: graded(9000, 100), lambda: terms(6000, 600)])
def test_a_column_larger_than_the_memory_limit(backend, make):
    rows = make()
    y, weights = noise(rows.shape[0], 2), np.arange(rows.shape[0]) % 3
    whole = ag.Ridge(10).fit(rows, y, weights)
    with ag.option_context(memory_limit=1 << 20):
        streamed = ag.Ridge(10).fit(column(rows), y, weights)
        predictions = streamed.predict(column(rows))
    assert_fit(streamed, (whole.coef_, whole.intercept_))
    assert_allclose(predictions, whole.predict(rows), rtol=1e-8)


def test_too_few_passes_are_reported(backend):
    with pytest.warns(ConvergenceWarning, match="2 passes") as caught:
        assert ag.Ridge(solver="sparse_cg", max_iter=2).fit(graded(50, 20), noise(50)).n_iter_ == 2
    assert caught[0].filename == __file__


@pytest.mark.gpu
def test_fitted_on_a_gpu_and_used_without_one(tmp_path):
    rows = graded(100, 9)
    model = ag.Ridge().fit(column(rows, "cuda:0"), noise(100))
    assert_allclose(without_a_gpu(tmp_path, model, "predict", rows), model.predict(rows))


@pytest.mark.parametrize(
    ("parameters", "y", "weights", "message"),
    [
        *(
            ({"alpha": alpha}, [1, 2, 3], None, "alpha must be")
            for alpha in (-1, np.inf, "1", [], [1, 2], None)
        ),
        ({"solver": "saga"}, [1, 2, 3], None, "solver must be"),
        ({"max_iter": 0}, [1, 2, 3], None, "max_iter must be"),
        ({}, [1, 2], None, "y: .*each of 3 rows"),
        ({}, np.ones((3, 0)), None, "y: .*each of 3 rows"),
        ({}, pd.Series([1, None, 3], dtype="Int64"), None, "y: .*row 1"),
        ({}, pd.Series(["a", "b", "c"]), None, "y: expected numbers"),
        ({}, [1, 2, 3], [1, -1, 1], "sample_weight: .*row 1"),
        ({}, [1, 2, 3], [0, 0, 0], "every weight is zero"),
    ],
)
def test_bad_arguments(parameters, y, weights, message):
    with pytest.raises(ValueError, match=message) as caught:
        ag.Ridge(**parameters).fit(graded(3, 4), y, weights)
    assert isinstance(caught.value, ag.ArrowGpuError)


@pytest.mark.parametrize("shape", [(20,), (20, 1), (20, 2)])
def test_results_have_the_shapes_of_scikit_learns(shape):
    rows, y = noise(20, 3), noise(*shape)
    ours, theirs = ag.Ridge().fit(rows, y), linear_model.Ridge().fit(rows, y)
    for read in (
        lambda model: model.coef_,
        lambda model: model.intercept_,
        lambda model: model.predict(rows),
    ):
        np.testing.assert_allclose(read(ours), read(theirs), atol=1e-9, strict=True)
    assert ours.score(rows, y) == pytest.approx(theirs.score(rows, y))
