import numpy as np
import pytest

import arrowgpu as ag
from tests.accessor.matching import line, mostly_zero, nullable, ranked, with_sparse
from tests.reference import normal

PICKS = np.random.default_rng(0).integers(15, size=80)
ROWS = normal(15, 8)[PICKS] + normal(80, 8, seed=1) / 10


def greedy(rows, radius, metric, keys, keep, sparse=False):
    kept = np.zeros(len(rows), bool)
    for at in range(len(rows))[:: 1 if keep == "first" else -1]:
        near = ranked(rows, rows[at], metric, kept & (keys == keys[at]), sparse)
        kept[at] = not near or near[0][0] > radius
    return kept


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
    assert library.names(ag.gpuvec(empty).drop_duplicates(1)) == ["id", "embedding"]


def test_sparse_rows(library, backend):
    rows = mostly_zero(15, 30)[PICKS] * np.arange(1, 81, dtype=np.float32)[:, None]
    frame = with_sparse(library, library.frame({"id": np.arange(80)}), "terms", rows)
    kept = greedy(rows, 0.01, "cosine", np.zeros(80), "first", sparse=True)
    rest = ag.gpuvec(frame).drop_duplicates(0.01, metric="cosine")
    assert library.values(rest["id"]) == np.flatnonzero(kept).tolist()


def test_bad_arguments_are_refused(library):
    accessor = ag.gpuvec(library.numbered(ROWS))
    with pytest.raises(ValueError, match="'first' or 'last'"):
        accessor.duplicated(1, keep=False)
    with pytest.raises(TypeError, match="max_distance must be a number"):
        accessor.drop_duplicates(None)
    with pytest.raises(KeyError, match="by: there is no column 'shop'"):
        accessor.duplicated(1, by="shop")
