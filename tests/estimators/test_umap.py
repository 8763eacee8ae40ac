"""UMAP's maps, its places for new rows, and its conventions."""

import io
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

import arrowgpu as ag
from arrowgpu import progress
from tests.cluster.density_reference import blobs
from tests.columns import dense, on_host, random_values, sparse
from tests.estimators.conventions import check_conventions, without_a_gpu
from tests.peaks import peak_on

ROWS, NEW = np.split(blobs(140, 12), [100])
DIGITS, NUMBERS = load_digits(return_X_y=True)


def quick(**parameters):
    return ag.UMAP(**{"n_epochs": 6} | parameters)


def agreement(places, labels, others=None, their_labels=None):
    voters = KNeighborsClassifier(5).fit(places, labels)
    return voters.score(places, labels) if others is None else voters.score(others, their_labels)


def test_conventions(backend):
    check_conventions(ag.UMAP(n_epochs=2))


def test_the_digits_and_new_ones(backend):
    model = ag.UMAP().fit(DIGITS[::2])
    assert trustworthiness(DIGITS[::2], model.embedding_, n_neighbors=15) > 0.98
    assert agreement(model.embedding_, NUMBERS[::2], model.transform(DIGITS[1::2]), NUMBERS[1::2]) > 0.95


@pytest.mark.parametrize(
    ("width", "init"), [(1, "spectral"), (3, "random"), (5, "pca"), (20, "spectral"), (70, "pca")]
)
def test_any_number_of_components(backend, width, init):
    rows, labels = DIGITS[:300], NUMBERS[:300]
    places = ag.UMAP(n_components=width, init=init, n_epochs=60).fit_transform(rows)
    assert (places.shape, places.dtype) == ((300, width), np.float32)
    assert agreement(places, labels) > (0.85 if width == 1 else 0.95)


def test_a_seed_repeats_wherever_the_rows_live_and_the_default_is_fixed(backend, device):
    first, column = quick().fit_transform(ROWS), dense(ROWS, device)
    np.random.seed(1)  # noqa: NPY002
    found = quick().fit_transform(column)
    assert isinstance(found, np.ndarray) == (device == "cpu")
    assert_array_equal(on_host(found), first)
    assert_array_equal(column.gpuvec.umap(n_epochs=6).gpuvec.to_numpy(), first)
    assert column.gpuvec.umap(n_epochs=1).gpuvec.device == device
    assert not np.array_equal(quick(random_state=1).fit_transform(ROWS), first)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [2, 5, 20])
def test_a_large_map_repeats(width):
    rows = blobs(60_000, 24, centres=40, spread=1)
    first, second = (ag.UMAP(n_components=width).fit_transform(rows) for _ in range(2))
    assert_array_equal(first, second)


def test_threads_do_not_change_the_map(monkeypatch):
    from arrowgpu.backends.cpu import umap

    monkeypatch.setattr(umap, "_BLOCK_VALUES", 50)
    first = quick().fit_transform(ROWS)
    monkeypatch.setattr(umap, "for_each", lambda task, blocks, *_: [task(block) for block in blocks[::-1]])
    assert_array_equal(quick().fit_transform(ROWS), first)


@pytest.mark.parametrize("make", [dense, sparse])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_new_rows_place_depends_on_it_alone(backend, device, make, metric):
    model = quick(metric=metric).fit(make(ROWS, device, [3]))
    found = model.transform(make(NEW, device, [5]))
    assert isinstance(found, np.ndarray) == (device == "cpu")
    found = on_host(found)
    assert np.flatnonzero(np.isnan(found).any(axis=1)).tolist() == [5]
    assert_array_equal(model.transform(NEW[:5:-1]), found[:5:-1])
    assert_array_equal(model.transform(scipy.sparse.csr_array(NEW[7:8])), found[7:8])
    assert_array_equal(model.transform(make(ROWS, "cpu", [3])), model.embedding_)
    assert model.transform(make(NEW, "cpu")[:0]).shape == (0, 2)


def test_a_fit_keeps_its_own_rows_map_and_settings(backend, tmp_path):
    rows, model = ROWS.copy(), quick()
    places = model.fit_transform(rows)
    expected = model.transform(NEW)
    rows[:], places[:] = 0, 0
    assert_array_equal(model.set_params(metric="cosine", n_neighbors=3).transform(NEW), expected)
    with ag.option_context(device="cpu"):
        assert_array_equal(without_a_gpu(tmp_path, model, "transform", NEW), model.transform(NEW))


def test_labels_draw_unlike_rows_apart_and_unlabelled_ones_follow_their_neighbours(backend):
    rows = random_values((300, 3))
    sides = (rows[:, 0] > 0).astype(int)
    given = np.where(np.arange(300) % 10, sides, -1)
    found = ag.UMAP(n_epochs=100, target_weight=0.9).fit_transform(rows, given)
    assert agreement(found[given >= 0], sides[given >= 0]) > 0.99
    assert agreement(found[given >= 0], sides[given >= 0], found[given < 0], sides[given < 0]) > 0.8


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", None, -1],
        [2**60, 2**60 + 1, None, -1],
        np.float32([4, -2, np.nan, -1]),
        np.array([[4], [2], [-1], [-1]]),
        pd.Series(["a", "b", None, None], dtype="category"),
        pd.array([True, False, None, None]),
        pa.array([7, 8, None, -1]),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_of_any_type(labels):
    found, expected = (quick(n_neighbors=4).fit(ROWS[:4], y).graph_ for y in (labels, [0, 1, -1, -1]))
    assert_array_equal(found.toarray(), expected.toarray())


@pytest.mark.parametrize("init", ["spectral", "pca"])
def test_groups_that_no_edge_joins_keep_apart_and_keep_their_shape(backend, init):
    groups = np.arange(360) % 12
    rows = random_values((360, 2)) + 1000 * random_values((12, 2), seed=1)[groups]
    places = ag.UMAP(8, init=init, n_epochs=100).fit_transform(rows)
    assert agreement(places, groups) > 0.99
    assert np.mean([trustworthiness(rows[at::12], places[at::12]) for at in range(12)]) > 0.9


@pytest.mark.parametrize("init", ["spectral", "pca", "random"])
@pytest.mark.parametrize(
    "rows",
    [
        np.ones((40, 3)),
        np.zeros((40, 1)),
        ROWS[np.arange(60) % 2],
        ROWS[:, :1],
        ROWS.astype(np.float64) * 1e-150,
        ROWS.astype(np.float64) * 1e140,
        ROWS.astype(np.float64) + 1e12,
        np.vstack([ROWS, ROWS[:1] * 1e12]),
        scipy.sparse.csr_array((40, 1000)),
        scipy.sparse.eye_array(40, 1000, format="csr"),
    ],
    ids=["equal", "zero", "two", "line", "tiny", "huge", "far", "outlier", "empty", "unrelated"],
)
def test_awkward_rows_give_finite_places(backend, rows, init):
    model = quick(init=init, n_components=3).fit(rows)
    assert np.isfinite(model.embedding_).all()
    assert len(np.unique(model.embedding_, axis=0)) == rows.shape[0]
    assert np.isfinite(model.transform(rows[:3] * 2)).all()


@pytest.mark.parametrize("make", [dense, sparse])
def test_unique_maps_the_first_of_equal_rows(backend, device, make):
    which = np.concatenate([[0], np.arange(50) // 2, np.arange(25, 100), [7] * 30])
    model, expected = (
        quick(unique=True, init="random").fit(make(ROWS[which], device, [0])),
        quick(init="random").fit(make(ROWS, device)),
    )
    assert_array_equal(model.embedding_[1:], expected.embedding_[which[1:]])
    assert_array_equal(model.transform(NEW), expected.transform(NEW))
    assert (model.graph_.shape, model.graph_.nnz) == ((156, 156), expected.graph_.nnz)
    with pytest.raises(ag.ArrowGpuError, match="all the rows are equal"):
        model.fit(make(ROWS[[1, 1, 1]], device))


@pytest.mark.parametrize("count", [2, 3, 4, 14])
def test_fewer_rows_than_neighbours(backend, count):
    with pytest.warns(ag.VectorWarning, match=f"n_neighbors=15 is lowered to the {count} rows"):
        model = quick().fit(ROWS[:count])
    assert np.isfinite(model.embedding_).all()
    assert np.isfinite(model.transform(NEW)).all()


def test_rows_with_no_link_stay_finite(backend):
    with pytest.warns(ag.VectorWarning, match="100 row.s. are linked to no other"):
        model = quick(disconnection_distance=1e-3).fit(ROWS)
    assert np.isfinite(model.embedding_).all()
    assert np.isfinite(model.transform(NEW)).all()


def test_unusable_rows_are_missing_in_a_column_and_an_error_in_an_array(backend):
    rows = ROWS.copy()
    rows[2], rows[9, 1] = 0, np.inf
    with pytest.warns(ag.VectorWarning, match="2 row.s. hold NaN or inf, or are zero") as warned:
        found = dense(rows, "cpu").gpuvec.umap(metric="cosine", n_epochs=2)
    assert (np.flatnonzero(found.isna()).tolist(), len(warned)) == ([2, 9], 1)
    with pytest.raises(ag.ArrowGpuError, match="the first is row 9"):
        quick().fit(rows)


def test_from_vectors_to_topics(backend):
    rows, numbers = DIGITS[NUMBERS % 2 == 0][::2], NUMBERS[NUMBERS % 2 == 0][::2]
    topics = dense(rows, "cpu").gpuvec.umap(5, min_dist=0, n_epochs=100).gpuvec.hdbscan(40)
    assert adjusted_rand_score(numbers, topics) > 0.95


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": 1}, "n_neighbors must be a whole number of at least 2"),
        ({"n_components": 0}, "n_components must"),
        ({"metric": "dot"}, "metric must be one of"),
        ({"metric": "maxsim"}, "metric must be one of"),
        ({"metric_kwds": {"w": 1}}, "metric_kwds must be None"),
        ({"n_epochs": [10, 20]}, "n_epochs must"),
        ({"learning_rate": 0}, "learning_rate must"),
        ({"learning_rate": 1e38}, "too large for float32; bring learning_rate"),
        ({"min_dist": 2}, "min_dist must be at most spread"),
        ({"a": 1}, "a and b must be given together"),
        ({"set_op_mix_ratio": 1.5}, "from 0 to 1"),
        ({"negative_sample_rate": 10**9}, "raise repulsion_strength instead"),
        ({"target_metric": "l2"}, "target_metric must be one of 'categorical'"),
        ({"init": "tsne"}, "init, unless it is an array, must be one of"),
        ({"init": np.zeros((100, 3))}, r"init: expected a place for each row, of shape \(100, 2\)"),
        ({"init": np.full((100, 2), np.inf)}, "init: expected finite numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_parameters_leave_the_fit_as_it_was(parameters, message):
    model = quick(n_epochs=2, init="random").fit(ROWS[:20])
    with pytest.raises(ag.ArrowGpuError, match=message):
        model.set_params(**parameters).fit(ROWS)
    assert model.embedding_.shape == (20, 2)


@pytest.mark.parametrize(
    ("rows", "y", "message"),
    [
        (ROWS, ROWS[:, 0], "y: expected categories and found the number"),
        (ROWS, [0, 1], "y: expected a category for each of 100 rows"),
        (ROWS, [{}] * 100, "y: expected one number or text"),
        (ROWS[:1], None, "needs at least 2 row"),
        (ag.tensor([[1.0], None]), None, r"1 more are missing"),
        (np.float64([[1e308], [-1e308], [0]] * 6), None, "scale them down"),
    ],
)
def test_bad_rows_and_labels(backend, rows, y, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        quick().fit(rows, y)


@pytest.mark.parametrize("megabytes", [8, 14])
def test_a_memory_limit_bounds_the_device_and_keeps_the_graph(backend, megabytes):
    rows = blobs(3000, 32, spread=1)
    expected = quick(n_epochs=1).fit(rows).graph_
    with ag.option_context(memory_limit=megabytes << 20), peak_on(backend) as peak:
        found = quick(n_epochs=1).fit(rows).graph_
    assert 0 < peak.nbytes < megabytes << 20
    assert_array_equal(found.indices, expected.indices)
    # Under the lower limit a GPU only searches, and the CPU weighs the edges with its own rounding.
    assert_allclose(found.data, expected.data, 0, 3e-5 if (backend, megabytes) == ("cuda", 8) else 0)


def test_long_work_shows_a_bar_and_can_be_interrupted(backend, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "UMAP: layout" in text and not self.getvalue():
                super().write(text)
                raise KeyboardInterrupt

    model = quick().fit(ROWS[:20])
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", Terminal())
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_epochs=10**6).fit(ROWS)
    assert "epoch" in sys.stderr.getvalue()
    assert model.transform(NEW).shape == (40, 2)
