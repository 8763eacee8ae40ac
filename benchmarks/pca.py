"""PCA and Ridge on a GPU: their times, and their axes against scikit-learn's on real data."""

import cupy
import numpy as np
import scipy.linalg
from sklearn import decomposition

import arrowgpu as ag
from benchmarks import peers
from benchmarks.gpu_search import frame_of
from benchmarks.report import Measurement, Report
from benchmarks.timing import median_ms, once_ms

_AXES = 64
_SAMPLE = 20_000
_LARGEST_ANGLE = 1e-7


def compare(
    report: Report, rows: cupy.ndarray, queries: cupy.ndarray, images: np.ndarray | None = None
) -> None:
    """`images` are Fashion-MNIST's."""
    report.section("Linear models on glosses-1m")
    _fit(report, rows, "PCA fit, 64 components")
    _fit(report, rows + 1000, "The same with 1,000 added to every value")
    _transform(report, rows)
    _ridge(report, rows, queries[0])
    _against_scikit_learn(report, rows[:_SAMPLE].get(), f"{_SAMPLE:,} glosses")
    if images is not None:
        _against_scikit_learn(report, images, "Fashion-MNIST")


def _fit(report: Report, rows: cupy.ndarray, work: str) -> None:
    column, pca = frame_of(rows).iloc[:, -1], ag.PCA(_AXES)
    cold = once_ms(lambda: pca.fit(column))
    expected = np.linalg.eigh(_centred_products(rows))[1][:, -_AXES:].T
    angles, times = _angles(pca.components_, expected), {}
    note = f"largest angle to the float64 subspace {angles.max():.0e}"
    if peers.installed("flashlib"):
        import torch
        from flashlib import PCA, flash_pca

        tensor = torch.from_dlpack(rows)
        times["flashlib"] = median_ms(lambda: PCA(_AXES).fit(tensor), 9)
        times["flashlib without centring"] = median_ms(lambda: flash_pca(tensor, _AXES), 9)
    exact = int((angles < _LARGEST_ANGLE).sum()), _AXES
    report.add(Measurement(work, median_ms(lambda: pca.fit(column), 9), times, cold, exact, note))


def _transform(report: Report, rows: cupy.ndarray) -> None:
    column = frame_of(rows).iloc[:, -1]
    pca = ag.PCA(_AXES).fit(column)
    cold = once_ms(lambda: pca.transform(column))
    expected = (rows[-_SAMPLE:].get() - pca.mean_) @ pca.components_.T
    right = np.isclose(pca.transform(column)[-_SAMPLE:].get(), expected, rtol=1e-7, atol=1e-12).all(axis=1)
    mean, axes = (cupy.asarray(array, np.float32) for array in (pca.mean_, pca.components_.T))
    times = {"CuPy in float32": median_ms(lambda: (rows - mean) @ axes)}
    ms = median_ms(lambda: pca.transform(column))
    report.add(Measurement("PCA transform", ms, times, cold, (int(right.sum()), _SAMPLE)))


def _ridge(report: Report, rows: cupy.ndarray, query: cupy.ndarray) -> None:
    column, y, model = frame_of(rows).iloc[:, -1], (rows @ query) ** 2, ag.Ridge()
    cold = once_ms(lambda: model.fit(column, y))
    products = _centred_products(cupy.concatenate([rows, y[:, None]], axis=1))
    expected = np.linalg.solve(products[:-1, :-1] + np.eye(rows.shape[1]), products[:-1, -1])
    exact = int(np.isclose(model.coef_, expected, rtol=1e-8, atol=1e-12).sum()), len(expected)
    report.add(Measurement("Ridge fit", median_ms(lambda: model.fit(column, y)), {}, cold, exact))


def _against_scikit_learn(report: Report, rows: np.ndarray, name: str) -> None:
    column, ours, wide = frame_of(cupy.asarray(rows)).iloc[:, -1], ag.PCA(_AXES), rows.astype(np.float64)
    theirs = decomposition.PCA(_AXES, svd_solver="covariance_eigh")
    times = {"scikit-learn in float64": once_ms(lambda: theirs.fit(wide))}
    ms = median_ms(lambda: ours.fit(column))
    angles = _angles(ours.components_, theirs.components_)
    note = f"largest angle to scikit-learn's subspace {angles.max():.0e}"
    report.add(
        Measurement(f"PCA fit, {name}", ms, times, None, (int((angles < _LARGEST_ANGLE).sum()), _AXES), note)
    )


def _centred_products(rows: cupy.ndarray) -> np.ndarray:
    centred = rows.astype(np.float64)
    centred -= centred.T @ cupy.full(len(rows), 1 / len(rows))
    return (centred.T @ centred).get()


def _angles(axes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return scipy.linalg.subspace_angles(axes.T, others.T)
