import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag

EYE = np.eye(3, dtype=np.float32)


def test_two_vector_columns_need_on(library):
    accessor = ag.gpuvec(library.frame({"id": [0, 1, 2], "title": EYE, "body": EYE[::-1].copy()}))
    with pytest.raises(ValueError, match=r"2 vector columns, \['title', 'body'\]; choose one with on="):
        accessor.search([1, 0, 0])
    hits = accessor.search([1, 0, 0], k=1, on="body")
    assert library.values(hits["id"]) == [2]
    assert library.matrix(hits["title"]).tolist() == [[0, 0, 1]]


def test_lists_that_are_not_vectors_do_not_count(library):
    others = {"tokens": [[1], [2, 3], []], "tags": [["a"], ["b"], ["c"]], "flags": [[True], [False], [True]]}
    hits = ag.gpuvec(library.frame({**others, "embedding": EYE})).search([0, 1, 0], k=1)
    assert library.values(hits["tokens"]) == [[2, 3]]


def test_a_frame_without_vectors_says_how_to_make_them(library):
    with pytest.raises(ag.ArrowGpuError, match=r"no vector column among \['id', 'word'\].*ag\.tensor"):
        ag.gpuvec(library.frame({"id": [1], "word": ["a"]})).search([1])


def test_a_plain_column_is_found_behind_many_nulls(library):
    frame = library.frame({"id": np.arange(101), "embedding": [None] * 100 + [[1.0, 2.0]]})
    assert library.values(ag.gpuvec(frame).search([0, 0])["id"]) == [100]


@pytest.mark.parametrize(
    "cells",
    [
        pytest.param([(1, 0, 0), (0, 1, 0), np.nan], id="tuples"),
        pytest.param(list(ag.tensor([[1, 0, 0], [0, 1, 0], None])), id="rows of a tensor column"),
        pytest.param(
            pd.array([[1, 0, 0], [0, 1, 0], None], pd.ArrowDtype(pa.list_(pa.int8()))), id="Arrow lists"
        ),
    ],
)
def test_other_plain_columns_of_pandas(cells):
    hits = pd.DataFrame({"word": list("abc"), "cells": pd.Series(cells)}).gpuvec.search([0, 1, 0])
    assert hits.word.tolist() == ["b", "a"]


def test_vectors_as_text_are_searched_when_named():
    frame = pd.DataFrame({"cells": ["[1, 0]", "[0, 1]"]})
    assert frame.gpuvec.search([0, 1], on="cells").index.tolist() == [1, 0]


def test_a_polars_column_of_objects():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame([pl.Series("id", [0, 1, 2]), pl.Series("cells", list(EYE), pl.Object)])
    assert frame.gpuvec.search([0, 1, 2])["id"].to_list() == [2, 1, 0]
    assert ag.to_pandas(frame).cells.gpuvec.to_numpy().tolist() == EYE.tolist()


def test_a_name_is_never_a_pattern(library):
    frame = library.frame({"^e.*$": [7, 8, 9], "*": [1, 2, 3], "embedding": EYE})
    hits = ag.gpuvec(frame).search([0, 0, 1], k=1, where=("^e.*$", "<", 9), columns=["*", "^e.*$"])
    assert (library.names(hits), len(hits)) == (["*", "^e.*$", "_distance"], 1)


def test_names_need_not_be_strings():
    frame = pd.DataFrame({0: ag.tensor(EYE), 1: [7, 8, 9], (2, "x"): ag.tensor(EYE[::-1])})
    hits = frame.gpuvec.search([0, 0, 1], on=0, columns=1, where=(1, ">", 7))
    assert hits.to_dict("list") == {1: [9, 8], "_distance": [0, 2**0.5]}
    hits = frame.gpuvec.search([0, 0, 1], k=1, on=(2, "x"), columns=(2, "x"))
    assert (hits.index.tolist(), list(hits.columns)) == ([0], [(2, "x"), "_distance"])


def test_columns_with_two_levels():
    frame = pd.DataFrame({("text", "embedding"): ag.tensor(EYE), ("text", "id"): [7, 8, 9]})
    hits = frame.gpuvec.search([1, 0, 0]).gpuvec.search([0, 0, 1], k=1)
    assert list(hits.columns) == [("text", "embedding"), ("text", "id"), ("_distance", "")]
    assert (hits["text", "id"].tolist(), hits["_distance"].tolist()) == ([9], [0])


@pytest.mark.parametrize("kind", ["pandas", "pyarrow"])
def test_repeated_names_come_along_but_cannot_be_chosen_from(kind):
    table = pa.table([[1, 2, 3], EYE.tolist(), [4, 5, 6]], names=["n", "embedding", "n"])
    accessor = ag.gpuvec(table if kind == "pyarrow" else ag.to_pandas(table))
    hits = ag.to_pandas(accessor.search([0, 1, 0], k=1, columns="n"))
    assert (list(hits.columns), hits.to_numpy().tolist()) == (["n", "n", "_distance"], [[2, 5, 0]])
    with pytest.raises(ValueError, match="where: 2 columns are called 'n'; rename"):
        accessor.search([0, 1, 0], where=("n", ">", 1))
