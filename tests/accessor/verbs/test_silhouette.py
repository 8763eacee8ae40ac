import io
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import silhouette_samples

import arrowgpu as ag
from arrowgpu import progress
from arrowgpu.cluster import silhouette
from tests.cluster.density_reference import all_distances, blobs
from tests.columns import dense, mostly_zero, sparse
from tests.peaks import peak_on

ROWS = blobs(150, 36, spread=1.5)
# Two large clusters, small ones, and rows alone.
LABELS = np.where(ROWS[:, 0] > 1, ROWS[:, 1] > 0, np.random.default_rng(0).geometric(0.12, 150))


@pytest.fixture(params=["one tile", "many tiles"])
def tiles(request, monkeypatch):
    if request.param == "many tiles":
        for name in ("_ON_THE_CPU", "_ON_A_GPU"):
            monkeypatch.setattr(silhouette, name, (37, 6000))


def naive(distances, labels):
    values = np.zeros(len(labels))
    for row, label in enumerate(labels):
        if (mates := (labels == label) & (np.arange(len(labels)) != row)).any():
            own = distances[row, mates].mean()
            other = min(distances[row, labels == rest].mean() for rest in set(labels) - {label})
            values[row] = (other - own) / (max(own, other) or 1)
    return values


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev"])
def test_it_equals_scikit_learns(backend, device, tiles, metric):
    expected = silhouette_samples(ROWS.astype(np.float64), LABELS, metric=metric)
    assert_allclose(dense(ROWS, device).gpuvec.silhouette(LABELS, metric=metric), expected, 0, 1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_sparse_rows(backend, device, tiles, metric):
    rows = mostly_zero((150, 40))
    rows[~rows.any(axis=1), 3] = metric == "cosine"
    expected = naive(all_distances(rows, metric), LABELS)
    assert_allclose(sparse(rows, device).gpuvec.silhouette(LABELS, metric=metric), expected, 0, 1e-12)


@pytest.mark.parametrize(
    ("dtype", "metric"),
    [("uint8", "bit_jaccard"), ("int8", "cosine"), ("float16", "sqeuclidean"), ("bfloat16", "euclidean")],
)
def test_other_types_and_cells(backend, dtype, metric):
    rows = (abs(ROWS) * 10 + 1).astype(dtype)
    found = pd.Series(ag.tensor(rows.reshape(-1, 6, 6))).gpuvec.silhouette(LABELS, metric=metric)
    assert_allclose(found, naive(all_distances(rows, metric), LABELS), 0, 1e-12)


@pytest.mark.parametrize("make", [dense, sparse])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("shifted", [slice(None), LABELS < 2, LABELS == 5], ids=["all", "many", "few"])
def test_rows_far_from_the_origin_lose_no_digits(backend, make, metric, shifted):
    rows = ROWS.astype(np.float64)
    rows[shifted] += 1e11
    found = make(rows, "cpu").gpuvec.silhouette(LABELS, metric=metric)
    assert_allclose(found, naive(all_distances(rows, metric), LABELS), 0, 1e-12)


def test_rows_that_point_almost_one_way(backend):
    rows = 1 + ROWS.astype(np.float64) * 1e-6
    units = rows.astype(np.longdouble) / np.sqrt((rows.astype(np.longdouble) ** 2).sum(axis=1))[:, None]
    expected = naive(((units[:, None] - units) ** 2).sum(axis=2), LABELS)
    # Rounding a unit row moves it by 1e-10 of these distances. 1 - cos would be off by 1e-4.
    assert_allclose(dense(rows, "cpu").gpuvec.silhouette(LABELS, metric="cosine"), expected, 0, 1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_copies(backend, metric):
    rows, labels = ROWS[np.arange(60) % 3].astype(np.float64) / 7, np.arange(60) % 6 % 4
    found = dense(rows, "cpu").gpuvec.silhouette(labels, metric=metric)
    distances = all_distances(rows, metric) * (rows[:, :1] != rows[:, 0])
    assert_allclose(found, naive(distances, labels), 0, 1e-12)
    assert dense(rows[::3], "cpu").gpuvec.silhouette([0, 1] * 10, metric=metric).tolist() == [0] * 20


def test_noise_and_missing_rows_are_null_in_every_library(library, backend):
    rows, index = np.float32([[0], [7], [2], [10], [50], [3]]), list("fedcca") if library.has_index else None
    frame = library.frame(
        {"v": rows, "topic": [4, 4, 4, 9, -1, -1], "name": [*"aaab", None, None]}, (1,), index
    )
    for data, labels in ((frame, "topic"), (frame, "name"), (frame["v"], frame["topic"])):
        found = ag.gpuvec(data).silhouette(labels)
        assert type(found) is type(frame["topic"])
        values = [None if pd.isna(value) else value for value in library.values(found)]
        assert values == [0.8, None, 0.75, 0, None, None]
        assert not library.has_index or library.labels(found) == index


@pytest.mark.parametrize(
    "labels",
    [
        [2**60, 2**60, 2**60 + 1, None],
        (0.5, 0.5, -2.0, -1.0),
        np.float16([1, 1, 2, np.nan]),
        pd.Categorical([7, 7, 3, -1], [9, 7, 3, -1]),
        pd.array([True, True, False, None]),
        ["a", "a", (1, 2), -1],
        pd.to_datetime(["2020", "2020", "2021", None]),
    ],
    ids=lambda labels: str(labels[2]),
)
def test_labels_of_any_type(labels):
    assert_array_equal(
        pd.Series(ag.tensor([[0], [2], [10], [5]])).gpuvec.silhouette(labels), [0.8, 0.75, 0, np.nan]
    )


def test_unusable_rows_take_no_part_and_give_one_warning(backend):
    rows = ROWS.copy()
    rows[0], rows[1, 3] = 0, np.nan
    with pytest.warns(ag.VectorWarning, match="2 row") as caught:
        found = dense(rows, "cpu").gpuvec.silhouette(LABELS, metric="cosine")
    assert len(caught) == 1 and found[:2].isna().all()
    assert_allclose(found[2:], naive(all_distances(rows[2:], "cosine"), LABELS[2:]), 0, 1e-12)


@pytest.mark.parametrize("count", [0, 3])
def test_nothing_but_noise(library, count):
    found = ag.gpuvec(library.series(ROWS[:count])).silhouette([-1] * count)
    assert [pd.isna(value) for value in library.values(found)] == [True] * count


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_memory_is_bounded_however_many_the_clusters(backend, metric):
    column, labels = dense(blobs(2000, 32), "cpu"), np.arange(2000) % 900
    expected = column.gpuvec.silhouette(labels, metric=metric)
    with ag.option_context(memory_limit=4 << 20), peak_on(backend) as peak:
        found = column.gpuvec.silhouette(labels, metric=metric)
    assert 0 < peak.nbytes < 4 << 20
    assert_allclose(found, expected, 0, 1e-12)


def test_long_work_shows_a_bar_and_can_be_interrupted(backend, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "silhouette" in text and not self.getvalue():
                super().write(text)
                raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    column = dense(ROWS, "cpu")
    with pytest.raises(KeyboardInterrupt):
        column.gpuvec.silhouette(LABELS)
    assert column.gpuvec.silhouette(LABELS).notna().all()


@pytest.mark.parametrize(
    ("labels", "arguments", "message"),
    [
        ("topik", {}, "no column 'topik'"),
        ("v", {}, "one number or category for each row"),
        ({0, 1, 2}, {}, "one number or category for each row"),
        ([[0], [1], [1]], {}, "one number or category for each row"),
        ([0, 1], {}, "each of 3 rows and found 2"),
        (pd.Series([0, 1, 1], [2, 1, 0]), {}, "another index"),
        ([5, 5, -1], {}, "two or more clusters"),
        ([0, 1, 1], {"metric": "dot"}, "metric must be one of 'euclidean'"),
        ([0, 1, 1], {"metric": "bit_hamming"}, "reads uint8"),
        ([0, 1, 1], {"on": "terms", "metric": "l1"}, "needs dense vectors"),
        ([0, 1, 1], {"on": "huge"}, "row 1 are too large for float64"),
        ([0, 1, 1], {"on": "huge", "metric": "sqeuclidean"}, "row 1 are too large for float64"),
    ],
)
def test_mistakes(labels, arguments, message):
    rows = ROWS[:3].astype(np.float64)
    frame = pd.DataFrame({"v": ag.tensor(rows), "terms": ag.sparse(rows), "huge": ag.tensor(rows * 1e200)})
    with pytest.raises(ag.ArrowGpuError, match=message):
        frame.gpuvec.silhouette(labels, **{"on": "v"} | arguments)
