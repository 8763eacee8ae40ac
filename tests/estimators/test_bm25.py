import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

import arrowgpu as ag
from tests.libraries import library

__all__ = ["library"]

TEXTS = ["Red fox", None, "red red wine", "", "a blue sky, über alles"]


def drawn(count, longest, seed):
    """Lists of tokens, some common and most rare. Some lists are empty."""
    rng = np.random.default_rng(seed)
    return [[f"w{at % 500}" for at in rng.zipf(1.3, rng.integers(longest))] for _ in range(count)]


def matrix(column):
    return ag.gpuvec(pd.Series(column)).to_numpy(na_value=0)


@pytest.mark.parametrize(("k1", "b"), [(1.2, 0.75), (0.9, 0.4), (2.0, 1.0), (1.5, 0.0)])
def test_ranks_as_bm25s_does(backend, k1, b):
    bm25s = pytest.importorskip("bm25s")
    documents, queries = drawn(2000, 60, 0), [tokens for tokens in drawn(60, 8, 1) if tokens]
    theirs = bm25s.BM25(k1=k1, b=b, method="lucene", dtype="float64")
    theirs.index(documents, show_progress=False)
    ours = ag.BM25(k1, b)
    frame = pd.DataFrame({"terms": ours.fit_transform([" ".join(tokens) for tokens in documents])})
    asked = ours.queries([" ".join(tokens) for tokens in queries])
    hits = frame.gpuvec.search(asked, k=20, metric="dot")
    for at, tokens in enumerate(queries):
        scores, found = theirs.get_scores(tokens), hits[hits["_query"] == at]
        best = np.sort(scores[scores > 0])[::-1][:20]
        # Their own scores of our hits, so that only what they tie may change places.
        np.testing.assert_allclose(scores[found.index], best, rtol=1e-14)
        np.testing.assert_allclose(-found["_distance"], best, rtol=1e-6)


def test_new_texts_are_weighed_by_the_fitted_ones():
    bm25 = ag.BM25(k1=2, b=0.5).fit(["aa bb", None, "aa aa aa cc", ""])
    assert (bm25.n_samples_, bm25.average_length_) == (3, 2)
    idf = np.log(1 + np.array([1.5 / 2.5, 2.5 / 1.5, 2.5 / 1.5]))
    expected = idf * [2 / 4.5, 0, 1 / 3.5]
    np.testing.assert_allclose(matrix(bm25.transform(["aa cc unseen aa"]))[0], expected, rtol=1e-6)
    assert matrix(bm25.queries("cc unseen AA cc")).tolist() == [[1, 0, 2]]


@pytest.mark.parametrize("method", ["fit_transform", "transform", "queries"])
def test_answers_in_the_callers_library(library, method):
    frame = library.frame({"text": TEXTS}, index=[9, 7, 5, 3, 1] if library.has_index else None)
    call = getattr(ag.BM25().fit(frame["text"]), method)
    expected = matrix(getattr(ag.BM25().fit(TEXTS), method)(TEXTS))
    for given in (frame["text"], frame):
        column = call(given)
        assert type(column) is type(frame["text"])
        made = ag.to_pandas(column)
        assert made.dtype == "sparse_vector[float32, 7]"
        assert made.isna().tolist() == [False, True, False, False, False]
        assert not library.has_index or (made.name, made.index.tolist()) == ("text", [9, 7, 5, 3, 1])
        np.testing.assert_array_equal(matrix(made.gpuvec.to_cpu()), expected)


HOLDERS = {
    "tuple": tuple,
    "iterator": iter,
    "NaN": lambda texts: [np.nan if text is None else text for text in texts],
    "objects": lambda texts: np.array(texts, object),
    "bytes": lambda texts: [text if text is None else text.encode() for text in texts],
    "string": lambda texts: pd.Series(texts, dtype="string"),
    "category": lambda texts: pd.Series(texts, dtype="category"),
    "index": pd.Index,
    "dictionary": lambda texts: pa.array(texts).dictionary_encode(),
    "views": lambda texts: pa.array(texts, pa.string_view()),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_any_holder_of_text(hold):
    made = ag.BM25().fit_transform(hold(TEXTS))
    made = ag.to_pandas(made) if isinstance(made, pa.Array) else pd.Series(made)
    assert made.array.equals(ag.BM25().fit_transform(TEXTS))


@pytest.mark.parametrize("texts", [[], [None], ["", "unseen"], [None, ""]], ids=str)
def test_texts_with_nothing_to_weigh(texts):
    bm25 = ag.BM25(b=1).fit(TEXTS)
    for column in (bm25.transform(texts), bm25.queries(texts), bm25.transform(pd.Series(texts)).array):
        assert column.dtype == "sparse_vector[float32, 7]"
        assert column.isna().tolist() == [text is None for text in texts] and not matrix(column).any()


def test_a_query_with_no_known_term_finds_nothing(backend):
    bm25 = ag.BM25()
    frame = pd.DataFrame({"terms": bm25.fit_transform(TEXTS)})
    hits = frame.gpuvec.search(bm25.queries(["unseen", "wine", ""]), metric="dot")
    assert (hits["_query"].tolist(), hits.index.tolist()) == ([1], [2])


def test_the_vectorizer_gives_the_tokens():
    given = CountVectorizer(analyzer=list, min_df=2)
    bm25 = ag.BM25(vectorizer=given).fit(pa.array([["a b", "c"], None, ["a b", "d", "d"], ["d"]]))
    assert bm25.get_feature_names_out().tolist() == ["a b", "d"] and bm25.average_length_ == 5 / 3
    assert not hasattr(given, "vocabulary_")


def test_hashed_terms_weigh_the_same():
    bm25 = ag.BM25(vectorizer=HashingVectorizer(norm=None, alternate_sign=False))
    hashed, counted = bm25.fit_transform(TEXTS), ag.BM25().fit_transform(TEXTS)
    assert all(sorted(hashed[at].values) == sorted(counted[at].values) for at in (0, 2, 3, 4))
    with pytest.raises(TypeError, match="does not keep its terms"):
        bm25.get_feature_names_out()


def test_pickles_clones_and_pipelines():
    bm25 = ag.BM25(0.9, 0.4, vectorizer=CountVectorizer(ngram_range=(1, 2)))
    column = bm25.fit_transform(TEXTS)
    assert pickle.loads(pickle.dumps(bm25)).transform(TEXTS).equals(column)
    with pytest.raises(NotFittedError):
        clone(bm25).transform(TEXTS)
    assert clone(bm25).fit(TEXTS).transform(TEXTS).equals(column)
    assert bm25.set_params(vectorizer__ngram_range=(1, 1)).fit(TEXTS).idf_.shape == (7,)
    pipeline = make_pipeline(ag.BM25(), ag.Ridge(1e-9)).fit(pd.Series(["red fox", "blue sky"]), [1, 3])
    np.testing.assert_allclose(pipeline.predict(["blue sky"]), [3], rtol=1e-5)


FAULTS = [
    ({"k1": -1}, TEXTS, "k1 must be"),
    ({"b": 1.5}, TEXTS, "b must be a number from 0 to 1"),
    ({"b": np.nan}, TEXTS, "b must be"),
    ({"vectorizer": CountVectorizer}, TEXTS, "vectorizer must be"),
    ({"vectorizer": str.split}, TEXTS, "vectorizer must be"),
    ({"vectorizer": TfidfVectorizer()}, TEXTS, "must count terms"),
    ({"vectorizer": HashingVectorizer(norm=None)}, TEXTS, "alternate_sign=False"),
    ({"vectorizer": CountVectorizer(vocabulary=["green"])}, TEXTS, "no text has a term"),
    ({}, "red fox", "put one text in a list"),
    ({}, {"id": "red fox"}, "found a dict"),
    ({}, None, "found a NoneType"),
    ({}, [None], "at least one text"),
    ({}, ["", "?"], "empty vocabulary"),
    ({}, [b"\xff"], "utf-8"),
    ({}, pd.Series(["red", None, 7], name="t"), "column 't': expected text and found 7 at row 2"),
    ({}, [["red", "fox"]], "analyzer"),
    ({}, pd.Series(ag.tensor([[1.0]])), r"expected text and found tensor"),
    ({}, pd.DataFrame({"a": TEXTS, "b": TEXTS}), "pass one of them"),
]


@pytest.mark.parametrize(("parameters", "texts", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fit_that_is_refused_changes_nothing(parameters, texts, message):
    bm25 = ag.BM25().fit(TEXTS)
    before = dict(vars(bm25.set_params(**parameters)))
    with pytest.raises(ag.ArrowGpuError, match=message):
        bm25.fit(texts)
    assert all(value is before[name] for name, value in vars(bm25).items())


def test_dask_is_refused_with_a_way_out_that_works():
    pytest.importorskip("dask", "2025.1")
    spread = pytest.importorskip("dask.dataframe").from_pandas(pd.Series(TEXTS), npartitions=2)
    with pytest.raises(TypeError, match=r"\.map_partitions\(bm25.transform\)"):
        ag.BM25().fit(spread)
    bm25 = ag.BM25().fit(spread.compute())
    assert spread.map_partitions(bm25.transform).compute().array.equals(bm25.transform(TEXTS))
