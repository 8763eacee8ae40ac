from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.accessor.matching import line, mostly_zero, nullable, stand_ins, with_sparse
from tests.libraries import Pandas, Polars
from tests.reference import normal

PICKS = np.random.default_rng(0).integers(15, size=80)
ROWS = normal(15, 8)[PICKS] + normal(80, 8, seed=1) / 10


def greedy(rows, radius, metric, keys, keep, sparse=False):
    return stand_ins(rows, radius, metric, keys, keep, sparse=sparse) == np.arange(len(rows))


@pytest.mark.parametrize(
    ("metric", "radius", "by", "keep"), [("euclidean", 0.4, None, "first"), ("cosine", 0.01, "key", "last")]
)
def test_a_row_is_dropped_only_for_a_kept_one(library, backend, metric, radius, by, keep):
    keys = np.arange(80) % 2
    frame = library.frame({"id": np.arange(80), "key": keys, "embedding": ROWS})
    kept = greedy(ROWS, radius, metric, keys * bool(by), keep)
    assert 15 < kept.sum() < 80
    flags = ag.gpuvec(frame).duplicated(radius, metric=metric, by=by, keep=keep)
    assert type(flags) is type(frame["id"])
    assert library.values(flags) == (~kept).tolist()
    assert all(isinstance(flag, bool | np.bool_) for flag in library.values(flags))
    rest = ag.gpuvec(frame).drop_duplicates(radius, metric=metric, by=by, keep=keep)
    assert (type(rest), library.names(rest)) == (type(frame), library.names(frame))
    assert library.values(rest["id"]) == np.flatnonzero(kept).tolist()
    np.testing.assert_array_equal(library.matrix(rest["embedding"]), ROWS[kept])
    assert ag.gpuvec(rest["embedding"]).device == library.device


def test_every_second_row_of_a_chain_is_kept(library, backend):
    rest = ag.gpuvec(library.numbered(line(*range(9)))).drop_duplicates(1)
    assert library.values(rest["id"]) == [0, 2, 4, 6, 8]


def test_null_vectors_are_kept_and_stay_null(library):
    rest = ag.gpuvec(library.numbered(line(0, 0, 0, 0), nulls=[0, 2])).drop_duplicates(1)
    assert library.values(rest["id"]) == [0, 1, 2]
    assert [row is None for row in library.values(rest["embedding"])] == [True, False, True]
    assert len(ag.gpuvec(library.numbered(line(0, 0), nulls=[0, 1])).drop_duplicates(1, metric="cosine")) == 2


def test_null_keys_equal_each_other(library):
    keys = {"a": nullable(library, [None, 1, None, None, 1]), "b": ["x", None, "x", "y", None]}
    flags = ag.gpuvec(library.frame({**keys, "embedding": line(*[1] * 5)})).duplicated(0, by=["a", "b"])
    assert library.values(flags) == [False, False, True, False, True]


def test_labels_are_kept(indexed_library):
    frame = indexed_library.numbered(line(0, 0, 5), index=[4, 2, 4])
    flags = frame.gpuvec.duplicated(0)
    assert indexed_library.labels(flags) == [4, 2, 4]
    assert indexed_library.labels(frame.gpuvec.drop_duplicates(0)) == [4, 4]
    assert indexed_library.values(frame[~flags]["id"]) == [0, 2]


def test_no_rows(library):
    empty = library.slice(library.numbered(ROWS), 0, 0)
    assert library.values(ag.gpuvec(empty).duplicated(1, by="id")) == []
    assert library.values(ag.gpuvec(empty).duplicate_of(1, prefer="id")) == []
    assert library.names(ag.gpuvec(empty).drop_duplicates(1)) == ["id", "embedding"]


def test_sparse_rows(library, backend):
    rows = mostly_zero(15, 30)[PICKS] * np.arange(1, 81, dtype=np.float32)[:, None]
    frame = with_sparse(library, library.frame({"id": np.arange(80)}), "terms", rows)
    kept = greedy(rows, 0.01, "cosine", np.zeros(80), "first", sparse=True)
    rest = ag.gpuvec(frame).drop_duplicates(0.01, metric="cosine")
    assert library.values(rest["id"]) == np.flatnonzero(kept).tolist()


@pytest.mark.parametrize("keep", ["first", "last"])
@pytest.mark.parametrize("prefer", [None, "stars"])
def test_each_row_is_traced_to_the_nearest_kept_before_it(library, backend, keep, prefer):
    random = np.random.default_rng(0)
    rows, keys = random.integers(9, size=(120, 2)).astype(np.float32), random.integers(2, size=120)
    stars = [None if star == 5 else star for star in random.integers(6, size=120).tolist()]
    columns = {"id": np.arange(120), "key": keys, "stars": nullable(library, stars), "embedding": rows}
    frame, options = library.frame(columns, nulls=[3, 50]), {"by": "key", "keep": keep, "prefer": prefer}
    rows[[3, 50]] = np.nan
    expected = stand_ins(rows, 2, "euclidean", keys, keep, prefer and stars)
    found = ag.gpuvec(frame).duplicate_of(2, **options)
    assert type(found) is type(frame["id"])
    assert library.values(found) == expected.tolist()
    assert library.values(ag.gpuvec(frame).duplicated(2, **options)) == (expected != np.arange(120)).tolist()
    rest = ag.gpuvec(frame).drop_duplicates(2, **options)
    assert library.values(rest["id"]) == np.unique(expected).tolist()


def test_a_nearer_row_that_was_kept_later_does_not_stand_for_a_duplicate(library, backend):
    rows = np.concatenate([np.eye(1, 200), np.zeros((2, 200)), 0.9 * np.eye(200)[1:]])
    found = ag.gpuvec(library.numbered(rows)).duplicate_of(1)
    assert library.values(found) == [0, 0, 0, *range(3, 202)]


def test_duplicates_are_traced_behind_many_nearer_rows_that_were_kept_later(backend):
    # A copy of the centre follows each row, so no cut by position hides the later rows from all of them.
    rows = np.zeros((400, 200))
    rows[::2] = np.eye(200) * np.linspace(1, 0.8, 200)[:, None]
    found = Pandas().numbered(rows).gpuvec.duplicate_of(1)
    assert found.tolist() == (np.arange(400) // 2 * 2).tolist()


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_sparse_rows_are_traced(library, backend, metric):
    rows = mostly_zero(15, 30)[PICKS] * np.linspace(1, 2, 80, dtype=np.float32)[:, None]
    rows += mostly_zero(80, 30, seed=1) / 50
    stars, radius = np.arange(80) * 7 % 11, {"cosine": 0.01, "dot": -1.5, "euclidean": 0.5}[metric]
    frame = with_sparse(library, library.frame({"stars": stars}), "terms", rows)
    expected = stand_ins(rows, radius, metric, worth=stars.tolist(), sparse=True)
    assert library.values(ag.gpuvec(frame).duplicate_of(radius, metric=metric, prefer="stars")) == list(
        expected
    )


@pytest.mark.parametrize(
    ("values", "arrow_type"),
    [
        ([2**62, None, 2**62 + 1, -(2**63)], pa.int64()),
        ([2**63, 0, 2**64 - 1, 5], pa.uint64()),
        ([np.nan, None, -np.inf, np.nan], pa.float64()),
        ([False, None, True, True], pa.bool_()),
        (["B", None, "b", "a"], pa.string()),
        (["b", None, "c", "a"], pa.dictionary(pa.int32(), pa.string())),
        ([5, None, 6, -7], pa.timestamp("ns")),
        ([Decimal("9.5"), None, Decimal("10.1"), Decimal("-11.0")], pa.decimal128(5, 1)),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value),
)
def test_the_largest_value_is_preferred_and_null_is_least(library, values, arrow_type):
    frame = library.frame({"stars": nullable(library, values, arrow_type), "embedding": line(1, 1, 1, 1)})
    assert library.values(ag.gpuvec(frame).duplicate_of(0, prefer="stars")) == [2] * 4


@pytest.mark.parametrize(("ordered", "best"), [(True, 2), (False, 3)])
def test_ordered_categories_are_preferred_by_their_order(library, ordered, best):
    levels = ["low", "medium", "high"]
    grades = pd.Categorical(["low", None, "high", "medium"], levels, ordered)
    if isinstance(library, Polars):
        kind = library.module.Enum(levels) if ordered else library.module.Categorical
        grades = library.module.Series(["low", None, "high", "medium"], dtype=kind)
    elif not isinstance(library, Pandas):
        grades = pa.array(grades)
    frame = library.frame({"grade": grades, "embedding": line(1, 1, 1, 1)})
    assert library.values(ag.gpuvec(frame).duplicate_of(0, prefer="grade")) == [best] * 4


def test_bad_arguments_are_refused(library):
    accessor = ag.gpuvec(library.numbered(ROWS))
    with pytest.raises(ValueError, match="'first' or 'last'"):
        accessor.duplicated(1, keep=False)
    with pytest.raises(TypeError, match="max_distance must be a number"):
        accessor.drop_duplicates(None)
    with pytest.raises(KeyError, match="by: there is no column 'shop'"):
        accessor.duplicated(1, by="shop")
    with pytest.raises(KeyError, match="prefer: there is no column 'stars'"):
        accessor.duplicate_of(1, prefer="stars")
    with pytest.raises(TypeError, match="prefer takes a column's name, not a list"):
        accessor.duplicate_of(1, prefer=["id"])
    with pytest.raises(
        TypeError, match="prefer: expected one number, text or date in each row of column 'emb"
    ):
        accessor.drop_duplicates(1, prefer="embedding")
