from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import arrowgpu as ag
from tests.accessor.matching import line, mostly_zero, ranked, with_sparse
from tests.libraries import Pandas
from tests.reference import normal

ROWS, QUERIES = normal(150, 8), normal(3, 8, seed=1)
TERMS, TERM_QUERIES = mostly_zero(150, 30), mostly_zero(3, 30, seed=1)
METRICS = {"embedding": "cosine", "terms": "dot"}


def fused(at, k, weights=(1, 1), candidates=100, allowed=True):
    rankings = (
        ranked(ROWS, QUERIES[at], "cosine", allowed),
        ranked(TERMS, TERM_QUERIES[at], "dot", allowed, True),
    )
    scores = Counter()
    for ranking, weight in zip(rankings, weights, strict=True):
        for rank, (_, position) in enumerate(ranking[:candidates], 1):
            scores[position] += Fraction(weight) / (60 + rank)
    return sorted(scores.items(), key=lambda hit: (-hit[1], hit[0]))[:k]


def assert_fused(library, hits, expected):
    assert library.values(hits["id"]) == [position for position, _ in expected]
    np.testing.assert_allclose(library.values(hits["_score"]), [float(score) for _, score in expected], 1e-14)


def frame_of(library):
    return with_sparse(library, library.numbered(ROWS), "terms", TERMS)


def test_dense_and_sparse_rankings_are_fused(library, backend):
    frame = frame_of(library)
    queries = {"embedding": QUERIES[0], "terms": TERM_QUERIES[0]}
    hits = ag.gpuvec(frame).hybrid_search(queries, metrics=METRICS)
    assert (type(hits), library.names(hits)) == (type(frame), ["id", "embedding", "terms", "_score"])
    assert_fused(library, hits, fused(0, 10))
    assert ag.gpuvec(hits["embedding"]).device == library.device
    options = {"weights": {"terms": 0.5}, "candidates": 7, "where": [("id", ">=", 40)], "columns": ["id"]}
    hits = ag.gpuvec(frame).hybrid_search(queries, 50, metrics=["cosine", "dot"], **options)
    assert library.names(hits) == ["id", "_score"]
    assert_fused(library, hits, fused(0, 50, (1, 0.5), 7, np.arange(150) >= 40))


def test_a_batch_is_ordered_by_query_and_rank(library, backend):
    queries = {"embedding": QUERIES, "terms": TERM_QUERIES}
    hits = ag.gpuvec(frame_of(library)).hybrid_search(queries, 4, metrics=METRICS, columns=["id", "_score"])
    assert library.names(hits) == ["id", "_query", "_rank", "_score"]
    assert library.values(hits["_query"]) == np.repeat(range(3), 4).tolist()
    assert library.values(hits["_rank"]) == [0, 1, 2, 3] * 3
    assert_fused(library, hits, [hit for at in range(3) for hit in fused(at, 4)])


def test_a_column_named_as_those_of_a_batch_is_kept_beside_one_query(library):
    frame = library.frame({"_rank": np.array([7, 8]), "v": line(5, 0)})
    hits = ag.gpuvec(frame).hybrid_search({"v": [0, 0]}, columns=["_rank", "_query"])
    assert library.names(hits) == ["_rank", "_score"]
    assert library.values(hits["_rank"]) == [8, 7]


def test_equal_scores_go_to_the_earlier_row(library):
    columns = {name: line(*np.roll(range(7), shift)) for shift, name in enumerate("abcdefg")}
    frame = library.frame({"id": np.arange(7), **columns})
    hits = ag.gpuvec(frame).hybrid_search(dict.fromkeys(columns, (0, 0)), weights=0.1)
    assert library.values(hits["id"]) == list(range(7))
    assert len(set(library.values(hits["_score"]))) == 1


def test_a_row_that_is_null_in_one_column_is_found_by_the_other(library):
    columns = {
        "id": np.arange(2),
        "a": library.vectors(line(0, 1), [0]),
        "b": library.vectors(line(0, 1), ()),
    }
    hits = ag.gpuvec(library.assemble(columns, None)).hybrid_search({"a": [0, 0], "b": [0, 0]})
    assert_fused(library, hits, [(1, 1 / 61 + 1 / 62), (0, 1 / 61)])
    assert library.values(hits["a"])[1] is None


def test_hits_can_be_searched_again_and_may_be_none(library):
    hits = ag.gpuvec(library.numbered(ROWS)).hybrid_search({"embedding": QUERIES[0]}, 120)
    assert len(hits) == 120
    for frame, query in ((hits, None), (library.slice(hits, 0, 0), QUERIES[0])):
        none = ag.gpuvec(frame).hybrid_search({"embedding": query})
        assert (len(none), library.names(none)) == (0, ["id", "embedding", "_score"])


def test_labels_are_kept(indexed_library):
    frame = indexed_library.numbered(line(2, 1, 0), index=[5, 8, 5])
    assert indexed_library.labels(frame.gpuvec.hybrid_search({"embedding": [0, 0]}, 2)) == [5, 8]


def test_an_index_takes_the_place_of_its_column_and_gives_the_metric(library, backend):
    frame = ag.gpuvec(frame_of(library))
    dense = frame.build_index(on="embedding", metric="cosine", n_lists=4, random_state=0)
    both = {"embedding": dense, "terms": frame.build_index(on="terms", kind="flat", metric="dot")}
    queries, allowed = {"embedding": QUERIES, "terms": TERM_QUERIES}, np.arange(150) >= 40
    # More candidates than rows leave the index nothing to miss.
    hits = frame.hybrid_search(queries, 4, using=both, where=allowed, candidates=150)
    assert_fused(library, hits, [hit for at in range(3) for hit in fused(at, 4, (1, 1), 150, allowed)])
    dense.remove(np.flatnonzero(~allowed))
    hits = frame.hybrid_search({"embedding": QUERIES[0]}, 150, using={"embedding": dense}, metrics="cosine")
    assert library.values(hits["id"]) == [at for _, at in ranked(ROWS, QUERIES[0], "cosine", allowed)]
    hits = frame.hybrid_search(queries, 4, using={"terms": both["terms"]}, metrics={"embedding": "cosine"})
    assert_fused(library, hits, [hit for at in range(3) for hit in fused(at, 4)])


def test_an_index_that_does_not_fit_is_refused(library):
    frame = ag.gpuvec(library.frame({"a": ROWS, "b": ROWS[::-1].copy()}))
    index, queries = frame.build_index(on="a", kind="flat"), {"a": QUERIES[0], "b": QUERIES[0]}
    with pytest.raises(ValueError, match=r"column 'b': row \d+ is not the one that the index holds"):
        frame.hybrid_search(queries, using={"b": index})
    with pytest.raises(ValueError, match="column 'a': the index ranks by 'euclidean'"):
        frame.hybrid_search(queries, using={"a": index}, metrics="cosine")
    with pytest.raises(TypeError, match=r"using must be a dict.*write \{'column': index\}"):
        frame.hybrid_search(queries, using=index)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"queries": QUERIES[0]}, TypeError, "expected a dict"),
        ({"queries": {}}, ValueError, "at least one column"),
        ({"queries": {"text": [0]}}, KeyError, "no column 'text'"),
        ({"queries": {"embedding": [0]}}, ValueError, "column 'embedding': expected a query of 8"),
        ({"queries": {"embedding": QUERIES, "terms": TERMS}}, ValueError, "3 for 'embedding', 150 for"),
        ({"metrics": {"terms": "dot"}}, KeyError, "'terms' has no query"),
        ({"metrics": "near"}, ValueError, "unknown metric"),
        ({"weights": [1, 2]}, ValueError, "one for each"),
        ({"weights": {"embedding": -1}}, ValueError, "0 or more, for column 'embedding'"),
        ({"weights": "heavy"}, TypeError, "expected a number"),
        ({"using": {"terms": None}}, KeyError, "using: column 'terms' has no query"),
        ({"using": {"embedding": "ivf"}}, TypeError, "column 'embedding': using must be an Index"),
        ({"candidates": 0}, ValueError, "candidates must be at least 1"),
        ({"candidates": 1.5}, TypeError, "candidates must be a whole number"),
    ],
)
def test_bad_arguments_are_refused(options, kind, message):
    with pytest.raises(kind, match=message) as caught:
        frame_of(Pandas()).gpuvec.hybrid_search(**{"queries": {"embedding": QUERIES[0]}, **options})
    assert isinstance(caught.value, ag.ArrowGpuError)
