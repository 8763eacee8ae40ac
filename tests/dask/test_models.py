import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.accessor.matching import mostly_zero
from tests.dask.spreading import assert_same, checked, never_computed, spread
from tests.libraries import Pandas
from tests.reference import normal

ROWS = normal(90, 5) * np.float32([3, 2, 1, 0.5, 0.2]) + np.float32(20) * (np.arange(90) % 3)[:, None].astype(
    "f4"
)
WEIGHTS = np.arange(90) % 4 + 0.0
TARGET = ROWS @ np.arange(5.0) + normal(90, 1, seed=1)[:, 0]
CUTS = (0, 1, 40)


def frame_of(library, nulls=(0, 50)):
    return library.frame({"embedding": ROWS, "target": TARGET, "weight": WEIGHTS}, nulls)


def test_kmeans_labels_are_the_local_ones(indexed_library):
    frame = frame_of(indexed_library)
    options = {"random_state": 0, "sample_weight": "weight"}
    assert_same(checked(spread(frame, CUTS).gpuvec.kmeans(3, **options)), frame.gpuvec.kmeans(3, **options))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_kmeans_model(metric, backend):
    series = Pandas().series(ROWS)
    data = spread(series, CUTS).persist()
    found, expected = (
        ag.KMeans(4, metric=metric, random_state=1, max_iter=4).fit(each) for each in (data, series)
    )
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, 1e-12)
    assert (found.n_iter_, found.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_))
    assert found.score(data) == pytest.approx(-expected.inertia_)
    for labels in (found.labels_, expected.predict(data), pickle.loads(pickle.dumps(found)).predict(data)):
        assert checked(labels).tolist() == expected.labels_.tolist()
    np.testing.assert_allclose(
        checked(found.transform(data)).gpuvec.to_numpy(), expected.transform(series), 1e-5
    )


def test_hdbscan_predicts_each_partition_with_the_fit_that_it_had():
    series = Pandas().series(ROWS, nulls=(0, 50))
    model = ag.HDBSCAN(10).fit(series)
    expected = model.predict(series), model.predict_strength(series)
    lazy = model.predict(spread(series, CUTS)), model.predict_strength(spread(series, CUTS))
    model.fit(ROWS[::-1] * 2)
    for found, values in zip(lazy, expected, strict=True):
        found = checked(found)
        assert np.flatnonzero(found.isna()).tolist() == [0, 50]
        assert found.dropna().tolist() == np.delete(values, [0, 50]).tolist()


def test_umap_places_each_partition_on_the_map_that_it_had():
    series = Pandas().series(ROWS, nulls=(0, 50))
    data = spread(series, CUTS)
    with pytest.raises(ag.ArrowGpuError, match=r"not offered on Dask; fit ag\.UMAP on a computed sample"):
        data.gpuvec.umap()
    model = ag.UMAP(n_epochs=6).fit(data.sample(frac=0.5, random_state=0).compute())
    expected, lazy = model.transform(series), model.transform(data)
    model.fit(ROWS[::-1] * 2)
    found = checked(lazy)
    assert np.flatnonzero(found.isna()).tolist() == [0, 50]
    np.testing.assert_array_equal(found.gpuvec.to_numpy(na_value=np.nan), expected)


def test_pca_coordinates_are_the_local_ones(indexed_library):
    series = frame_of(indexed_library)["embedding"]
    assert_same(checked(spread(series, CUTS).gpuvec.pca(3)), series.gpuvec.pca(3), 1e-4)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_pca_finds_the_float64_variances_far_from_the_origin(solver, backend):
    rows = ROWS + np.float32(1e4)
    data = spread(Pandas().series(rows), range(0, 90, 5) if solver == "auto" else CUTS)
    model = ag.PCA(2, svd_solver=solver).fit(data)
    expected = np.linalg.eigvalsh(np.cov(rows.astype(float).T))[::-1]
    np.testing.assert_allclose(model.explained_variance_, expected[:2], 1e-8)
    assert model.inverse_transform(model.transform(data)).dtype == "tensor[float32, 5]"


def test_ridge_solves_the_normal_equations_of_all_the_rows(indexed_library):
    data, live = spread(frame_of(indexed_library), CUTS), ~np.isin(np.arange(90), (0, 50))
    model = ag.Ridge(2.0).fit(data["embedding"], data["target"], data["weight"])
    design, weights = np.c_[ROWS, np.ones(90)], WEIGHTS * live
    solution = np.linalg.solve(
        design.T * weights @ design + np.diag([2.0] * 5 + [0]), design.T * weights @ TARGET
    )
    np.testing.assert_allclose([*model.coef_, model.intercept_], solution, 1e-8)
    predictions = indexed_library.values(checked(model.predict(data["embedding"])))
    assert [value is not None for value in predictions] == live.tolist()
    np.testing.assert_allclose(np.array(predictions, float)[live], (design @ solution)[live], 1e-8, 1e-8)


def test_ridge_on_sparse_rows_of_parquet_files_with_several_targets(tmp_path):
    frame = pd.DataFrame(
        {"terms": ag.sparse(mostly_zero(90, 12)), "a": TARGET, "b": WEIGHTS, "text": "x" * 300}
    )
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path)
    data = dd.read_parquet(tmp_path)
    found, expected = (ag.Ridge().fit(each["terms"], each[["a", "b"]]) for each in (data, frame))
    np.testing.assert_allclose(found.coef_, expected.coef_, 1e-8)
    assert found.predict(data["terms"]).dtype == "tensor[float64, 2]"
    score = expected.score(frame["terms"], frame[["a", "b"]])
    assert found.score(data["terms"], data[["a", "b"]]) == pytest.approx(score)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_score_is_added_up_from_its_partitions(offset):
    rows, kept = ROWS.copy(), (WEIGHTS > 0) & (np.arange(90) != 45)
    rows[45, 0] = np.nan
    frame = pd.DataFrame({"v": ag.tensor(rows), "y": TARGET + offset, "w": WEIGHTS, "constant": 0.1})
    model, data = ag.Ridge(alpha=500).fit(ROWS, frame["y"]), spread(frame, CUTS)
    errors = np.average((model.predict(ROWS) - frame["y"])[kept] ** 2, weights=WEIGHTS[kept])
    with pytest.warns(ag.VectorWarning, match="first is row 45"):
        found = model.score(data["v"], data["y"], data["w"]), model.score(data["v"], data["constant"])
    assert found == (
        pytest.approx(1 - errors / np.cov(TARGET[kept], aweights=WEIGHTS[kept], ddof=0), 1e-9),
        0,
    )


def test_a_fit_reads_each_partition_once():
    reads = []

    def read(part):
        reads.append(part)
        return Pandas().series(ROWS[part::2])

    ag.KMeans(2, max_iter=2).fit(dd.from_map(read, range(2), meta=Pandas().series(ROWS[:0])))
    assert sorted(reads) == [0, 1]


def test_fitting_again_does_not_change_lazy_results():
    data = spread(Pandas().series(ROWS), CUTS)
    model = ag.PCA(1).fit(ROWS)
    lazy, expected = model.transform(data), model.transform(ROWS)
    model.fit(-3 * ROWS[:, ::-1])
    np.testing.assert_allclose(lazy.compute().gpuvec.to_numpy(), expected, 1e-5)


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: data.gpuvec.kmeans(3),
        lambda data: data.gpuvec.pca(3),
        lambda data: ag.KMeans(3).fit_transform(data[["embedding"]]),
        lambda data: ag.PCA(3).fit_transform(data[["embedding"]]),
    ],
)
def test_unusable_rows_give_one_warning_and_nulls(fit):
    rows = ROWS.copy()
    rows[[45, 70], 0] = np.nan
    with pytest.warns(ag.VectorWarning, match="'embedding': 2 row.*first is row 45") as caught:
        found = fit(spread(Pandas().numbered(rows), CUTS)).compute()
    assert (len(caught), np.flatnonzero(found.isna()).tolist()) == (1, [45, 70])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.gpuvec.kmeans(0), "n_clusters"),
        (lambda data: data.gpuvec.kmeans(2, rounds=3), "unknown argument 'rounds'"),
        (lambda data: data.gpuvec.kmeans(2, sample_weight="w"), "no column 'w'"),
        (lambda data: data.gpuvec.pca(6), "n_features=5"),
        (lambda data: data.gpuvec.pca(2, on="target"), "expected vectors and found float64"),
        (lambda data: ag.Ridge().fit(data["embedding"], TARGET), "must be Dask series"),
        (lambda data: ag.PCA(1).fit(ROWS[:, :3]).transform(data), "expecting 3 features"),
        (lambda data: ag.KMeans().predict(data), "not fitted"),
    ],
)
def test_mistakes_are_found_before_anything_is_computed(call, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        call(never_computed(frame_of(Pandas())))
