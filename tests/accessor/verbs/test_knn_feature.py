from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

import arrowgpu as ag
from tests.accessor.matching import line, mostly_zero, nullable, ranked, with_sparse
from tests.libraries import Arrow, Pandas, Polars
from tests.reference import normal

ROWS = normal(53, 6)
PRICES = np.random.default_rng(1).integers(100, size=53)
WORDS = np.random.default_rng(2).choice(["ant", "bee", "cat"], 53)
GROUPS = np.random.default_rng(3).integers(12, size=53) * 1000
SHUFFLED = KFold(5, shuffle=True, random_state=0)


def naive(rows, targets, splits, k, weights="uniform", metric="euclidean", sparse=False):
    answers = [None] * len(rows)
    for train, test in splits:
        for at in test:
            near = ranked(rows, rows[at], metric, np.isin(np.arange(len(rows)), train), sparse)[:k]
            shares = [1 / distance if weights == "distance" else 1 for distance, _ in near]
            found = targets[[position for _, position in near]]
            if near and targets.dtype.kind == "U":
                answers[at] = max(found, key=lambda word, f=found, s=shares: np.sum(s, where=f == word))
            elif near:
                answers[at] = pytest.approx(np.average(found, weights=shares), rel=1e-10)
    return answers


def frame_of(library):
    return library.frame({"price": PRICES, "word": WORDS.tolist(), "group": GROUPS, "embedding": ROWS})


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_the_mean_and_the_vote_come_from_other_folds(library, backend, weights):
    frame = frame_of(library)
    for name, targets in (("price", PRICES), ("word", WORDS)):
        feature = ag.gpuvec(frame).knn_feature(name, 4, weights=weights)
        assert type(feature) is type(frame[name])
        assert getattr(feature, "name", f"knn_{name}") == f"knn_{name}"
        assert library.values(feature) == naive(ROWS, targets, SHUFFLED.split(ROWS), 4, weights)


@pytest.mark.parametrize(
    ("cv", "groups"), [(StratifiedKFold(3), None), (GroupKFold(3), "group"), (TimeSeriesSplit(3), None)]
)
def test_a_splitter_or_its_splits_give_the_folds(library, cv, groups):
    splits = list(cv.split(ROWS, WORDS, GROUPS if groups else None))
    for given in (cv, splits):
        feature = ag.gpuvec(frame_of(library)).knn_feature(
            "word", 3, cv=given, groups=groups, metric="cosine"
        )
        assert library.values(feature) == naive(ROWS, WORDS, splits, 3, metric="cosine")


@pytest.mark.parametrize(("cv", "weights"), [(SHUFFLED, "distance"), (StratifiedKFold(3), "uniform")])
def test_a_one_hot_target_gives_each_class_its_share(library, cv, weights):
    one_hot = (WORDS[:, None] == np.unique(WORDS)).astype(np.float32)
    accessor = ag.gpuvec(library.frame({"classes": one_hot, "embedding": ROWS}))
    shares = library.matrix(accessor.knn_feature("classes", 4, on="embedding", cv=cv, weights=weights))
    for found, is_member in zip(shares.T, one_hot.T, strict=True):
        assert found.tolist() == naive(ROWS, is_member.astype(float), cv.split(ROWS, WORDS), 4, weights)


def test_vector_targets_keep_their_shape_and_missing_ones_are_no_neighbours():
    cells = ag.tensor([[[1.0], [2.0]], None, [[np.nan], [0.0]], [[5.0], [8.0]]])
    train = pd.DataFrame({"cells": cells, "embedding": ag.tensor(line(0, 1, 2, 9))})
    asking = pd.DataFrame({"embedding": ag.tensor([[1.0, 0.0], None])})
    feature = asking.gpuvec.knn_feature("cells", 2, reference=train)
    assert (str(feature.dtype), feature.isna().tolist()) == ("tensor[float64, 2x1]", [False, True])
    assert np.asarray(feature[0]).tolist() == [[3], [5]]
    assert asking.gpuvec.knn_feature("cells", reference=train[:0]).isna().all()
    with pytest.raises(TypeError, match=r"target: .*sparse_vector.*to_dense"):
        train.assign(terms=ag.sparse(np.eye(4))).gpuvec.knn_feature("terms", on="embedding", cv=2)


def test_labels_shared_by_near_duplicates_do_not_leak_across_groups(library, backend):
    groups = np.arange(1000) // 5
    labels = np.random.default_rng(0).integers(2, size=200).astype(bool)[groups]
    rows = normal(200, 8)[groups] + normal(1000, 8, seed=1) / 1000
    accessor = ag.gpuvec(library.frame({"label": labels, "group": groups, "embedding": rows}))
    assert np.mean(library.values(accessor.knn_feature("label", 1)) == labels) > 0.95
    assert np.mean(library.values(accessor.knn_feature("label", 1, groups="group")) == labels) < 0.6


def test_a_rows_own_target_never_reaches_it(library):
    changed = library.frame({"price": np.where(np.arange(53) == 7, 10**6, PRICES), "embedding": ROWS})
    before, after = (
        library.values(ag.gpuvec(f).knn_feature("price", 53)) for f in (frame_of(library), changed)
    )
    assert before[7] == after[7] and before != after


def test_null_targets_are_no_neighbours_and_null_vectors_have_none(library, backend):
    targets = {"price": nullable(library, [1, None, 5, 9]), "word": ["a", None, "b", "c"]}
    frame = library.frame(
        {**targets, "rate": [1.0, np.nan, 5.0, 9.0], "embedding": line(0, 1, 5, 0)}, nulls=[3]
    )
    for name, expected in (("price", [5, 1, 1]), ("rate", [5, 1, 1]), ("word", ["b", "a", "a"])):
        assert library.values(ag.gpuvec(frame).knn_feature(name, 1, cv=4)) == [*expected, None]


@pytest.mark.parametrize("other", [None, Pandas, Polars, Arrow])
def test_a_reference_gives_all_the_neighbours(library, other):
    columns = {"price": [10, 20, 60, 100], "word": ["b", "a", "a", "b"], "embedding": line(0, 0, 3, 4)}
    reference = (other() if other else library).frame(columns)
    accessor = ag.gpuvec(library.numbered(line(0, 3.25, 3.75, 0), nulls=[3]))

    def feature(*arguments, **options):
        return library.values(accessor.knn_feature(*arguments, reference=reference, **options))

    assert feature("price", 9) == [47.5, 47.5, 47.5, None]
    assert feature("price", 3, weights="distance")[0] == 15
    assert feature("word", 2) == ["b", "a", "b", None]


def test_the_series_has_the_frames_labels(indexed_library):
    columns = {"price": [1, 2, 3], "word": ["a", "b", "c"], "embedding": line(0, 1, 5)}
    frame = indexed_library.frame(columns, index=[9, 4, 9])
    for name in ("price", "word"):
        assert indexed_library.labels(frame.gpuvec.knn_feature(name, cv=3)) == [9, 4, 9]


def test_the_targets_type_decides_between_mean_and_vote():
    targets = {"class": pd.Categorical([1, 1, 4]), "money": [Decimal(1), Decimal(2), None]}
    frame = Pandas().frame({**targets, "embedding": line(0, 1, 5)})
    voted = frame.gpuvec.knn_feature("class", cv=3)
    assert (voted.dtype, voted.tolist()) == (frame["class"].dtype, [1, 1, 1])
    assert frame.gpuvec.knn_feature("money", cv=3).tolist() == [2, 1, 1.5]


def test_no_rows_and_no_neighbours(library):
    frame = frame_of(library)
    empty = library.slice(frame, 0, 0)
    for name in ("price", "word"):
        assert library.values(ag.gpuvec(empty).knn_feature(name, groups="group")) == []
        assert library.values(ag.gpuvec(frame).knn_feature(name, reference=empty)) == [None] * 53


def test_unusable_rows_warn_once_for_all_folds(library):
    frame = library.frame({"price": [1, 2, 3], "embedding": line(0, np.nan, 5)})
    with pytest.warns(ag.VectorWarning, match="row 1") as caught:
        assert library.values(ag.gpuvec(frame).knn_feature("price", cv=3)) == [3, None, 1]
    assert [warning.category for warning in caught].count(ag.VectorWarning) == 1


def test_sparse_rows(library, backend):
    rows = mostly_zero(53, 40)
    frame = with_sparse(library, library.frame({"price": PRICES}), "terms", rows)
    expected = naive(rows, PRICES, SHUFFLED.split(rows), 5, metric="dot", sparse=True)
    assert library.values(ag.gpuvec(frame).knn_feature("price", metric="dot")) == expected


@pytest.mark.filterwarnings("ignore:The groups parameter")
@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"target": "cost"}, KeyError, "target: there is no column 'cost'"),
        ({"cv": 1}, ValueError, "at least 2"),
        ({"cv": "5"}, TypeError, "a number of folds"),
        ({"cv": 20, "groups": "group"}, ValueError, "at least 20 groups and the frame has 12"),
        ({"cv": KFold(3), "groups": "group"}, ValueError, "group of row .* both sides"),
        ({"cv": GroupKFold(3)}, ValueError, "GroupKFold cannot split"),
        ({"cv": ShuffleSplit(9, random_state=0)}, ValueError, "at most one test set"),
        ({"cv": [([0, 1], [1, 2])]}, ValueError, "row 1 is on both sides"),
        ({"cv": [([0], [53])]}, ValueError, "positions below 53"),
        ({"weights": "rank"}, ValueError, "'uniform' or 'distance'"),
        ({"weights": "distance", "metric": "dot"}, ValueError, "never negative"),
        ({"reference": Arrow().numbered(ROWS)}, KeyError, "the reference: target"),
        ({"reference": frame_of(Arrow()), "groups": "group"}, ValueError, "leave one of them out"),
    ],
)
def test_bad_arguments_are_refused(options, kind, message):
    with pytest.raises(kind, match=message) as caught:
        frame_of(Pandas()).gpuvec.knn_feature(**{"target": "price", **options})
    assert isinstance(caught.value, ag.ArrowGpuError)
