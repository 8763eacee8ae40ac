import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import arrowgpu as ag

# Two groups, a null row, and a row far from both.
ROWS = np.array([[0, 0], [0, 1], [1, 0], [0, 0], [20, 20], [20, 21], [21, 20], [90, 0]], np.float32)
NULLS, INDEX = (3,), list("hgfeddba")
VERBS = {
    "kmeans": lambda data: ag.gpuvec(data).kmeans(3, init=ROWS[[0, 4, 7]]),
    "dbscan": lambda data: ag.gpuvec(data).dbscan(1.5, min_samples=3),
    "hdbscan": lambda data: ag.gpuvec(data).hdbscan(3),
}


def assert_groups(labels, verb):
    first, second = labels[0], labels[4]
    assert {first, second} == {0, 1}
    assert labels == [first] * 3 + [None] + [second] * 3 + [2 if verb == "kmeans" else -1]


@pytest.mark.parametrize("verb", VERBS)
def test_labels_line_up_with_the_rows_in_every_library(library, backend, verb):
    frame = library.numbered(ROWS, NULLS, INDEX if library.has_index else None)
    for data in (frame, frame["embedding"]):
        labels = VERBS[verb](data)
        assert type(labels) is type(frame["id"])
        assert_groups(library.values(labels), verb)
        assert not library.has_index or library.labels(labels) == INDEX


@pytest.mark.parametrize("verb", VERBS)
def test_a_row_with_nan_gets_null_and_one_warning(backend, verb):
    rows = ROWS.copy()
    rows[3, 1] = np.nan
    with pytest.warns(ag.VectorWarning, match="column 'v'.*row 3") as caught:
        labels = VERBS[verb](pd.DataFrame({"v": ag.tensor(rows)}))
    assert len(caught) == 1
    assert_groups(labels.to_numpy(object, na_value=None).tolist(), verb)


def test_pca_gives_a_tensor_column_in_every_library(library, backend):
    rows = np.array([[0, 0, 1], [7, 7, 7], [6, 8, 1]], np.float32)
    frame = library.numbered(rows, (1,), INDEX[:3] if library.has_index else None)
    for data in (frame, frame["embedding"]):
        reduced = ag.gpuvec(data).pca(1)
        first, missing, last = library.values(reduced)
        assert missing is None
        assert_allclose([np.ravel(first), np.ravel(last)], [[-5], [5]])
        assert ag.gpuvec(reduced).device == library.device
        assert not library.has_index or library.labels(reduced) == INDEX[:3]


def test_pca_of_a_sparse_column_chosen_by_name(backend, device):
    words = ag.sparse([{0: 3.0}, None, {0: 4.0}, {700: 1.0}], dim=1000).to_device(device)
    reduced = pd.DataFrame({"words": words, "other": ag.tensor(np.eye(4))}).gpuvec.pca(2, on="words")
    assert str(reduced.dtype) == "tensor[float32, 2]"
    assert_allclose(reduced.gpuvec.to_numpy(na_value=9), [[3, 0], [9, 9], [4, 0], [0, 1]], atol=1e-6)


def test_weights_by_name_or_by_series(library, backend):
    frame = library.frame({"v": ROWS[[0, 4]], "w": np.array([1, 5])})
    for weights in ("w", frame["w"], [1, 5]):
        assert library.values(ag.gpuvec(frame).dbscan(1, sample_weight=weights)) == [-1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: frame.gpuvec.kmeans(2, rounds=3), "unknown argument 'rounds'.*max_iter"),
        (lambda frame: frame.gpuvec.kmeans(9), "n_clusters=9"),
        (lambda frame: frame.gpuvec.kmeans(2, sample_weight="w"), "no column 'w'"),
        (lambda frame: frame.gpuvec.kmeans(2, sample_weight=pd.Series(range(8), INDEX)), "another index"),
        (lambda frame: frame.gpuvec.pca(3), "n_features=2"),
        (lambda frame: frame[:0].gpuvec.pca(1), "column 'v'.*n_samples=0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        call(pd.DataFrame({"v": ag.tensor(ROWS)}))
