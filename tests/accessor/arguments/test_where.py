from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.reference import assert_exact, nearest, normal

LINE = np.arange(5, dtype=np.float32)[:, None]
COLUMNS = {
    "id": np.arange(5),
    "year": [2019, 2020, None, 2021, 2022],
    "score": np.array([0.5, np.nan, 1.5, 2.0, 3.5]),
    "share": np.float32([0.1, 0.2, 0.3, 0.4, 0.5]),
    "lang": ["en", "fr", "en", None, "de"],
    "open": [True, False, True, False, False],
    "when": np.array(
        ["2020-01-01", "2020-06-01", "2021-01-01", "2021-06-01", "2022-01-01"], "datetime64[us]"
    ),
    "embedding": LINE,
}


def passing(library, where):
    return library.values(ag.gpuvec(library.frame(COLUMNS)).search([0], where=where)["id"])


def test_the_filter_comes_before_the_search(library, backend):
    rows, query = normal(5000, 8), normal(1, 8, seed=1)
    allowed = np.arange(5000) % 200 == 7
    accessor = ag.gpuvec(library.numbered(rows))
    hits = accessor.search(query[0], k=10, where=library.scalars(allowed))
    assert library.values(hits["id"]) == nearest(rows, query[0], 10, allowed=allowed)[1].tolist()
    distances, positions = accessor.kneighbors(query, k=40, where=allowed)
    assert positions.shape == (1, 25)
    assert_exact(distances, positions, rows, query, 40, allowed=allowed)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda flags: flags, id="list"),
        pytest.param(lambda flags: np.array(flags, object), id="objects"),
        pytest.param(lambda flags: np.repeat(np.array(flags, bool), 2)[::2], id="strided"),
        pytest.param(
            lambda flags: np.ma.array([flag is not False for flag in flags], mask=pd.isna(flags)), id="masked"
        ),
        pytest.param(lambda flags: pd.array(flags, "boolean"), id="nullable"),
        pytest.param(lambda flags: pd.Series(flags, dtype="bool[pyarrow]"), id="Arrow-backed"),
        pytest.param(lambda flags: pa.chunked_array([flags[:2], flags[2:]]), id="chunked"),
        pytest.param(
            lambda flags: pytest.importorskip("cupy").array(list(map(bool, flags))),
            id="CuPy",
            marks=pytest.mark.gpu,
        ),
    ],
)
def test_a_mask_goes_by_position_and_null_is_false(library, backend, make):
    assert passing(library, make([False, True, None, True, False])) == [1, 3]


def test_a_mask_of_the_frames_own_library(library, backend):
    assert passing(library, library.scalars([False, True, None, True, False])) == [1, 3]
    assert passing(library, library.scalars([False] * 5)) == []


def test_a_mask_on_a_slice(library, backend):
    part = library.slice(library.frame({**COLUMNS, "open": [True, None, True, False, True]}), 1, 5)
    assert library.values(ag.gpuvec(part).search([0], where=part["open"])["id"]) == [2, 4]


TRIPLES = [
    (("year", ">", 2020), [3, 4]),
    ([("year", ">=", 2020)], [1, 3, 4]),
    ([["year", "<", 2020.5]], [0, 1]),
    ([("year", "<=", np.int64(2019))], [0]),
    ([("year", "!=", 2020)], [0, 3, 4]),
    ([("id", "=", 2)], [2]),
    ([("id", "==", 2.5)], []),
    ([("id", "in", np.array([4, 0, 9]))], [0, 4]),
    ([("id", "in", [1.0, 2.5])], [1]),
    ([("id", "in", range(2))], [0, 1]),
    ([("id", "in", [])], []),
    ([("year", "not in", [])], [0, 1, 3, 4]),
    ([("score", ">", 1)], [2, 3, 4]),
    ([("score", "!=", 2)], [0, 2, 4]),
    ([("score", "not in", [2, None])], [0, 2, 4]),
    ([("share", "<=", 0.2)], [0, 1]),
    ([("share", "in", [0.1, 0.3])], [0, 2]),
    ([("id", ">", pa.scalar(3))], [4]),
    ([("lang", "==", "en")], [0, 2]),
    ([("lang", "!=", "en")], [1, 4]),
    ([("lang", "<", "f")], [0, 2, 4]),
    ([("lang", "in", {"fr", "de", None})], [1, 4]),
    ([("lang", "not in", ("fr",))], [0, 2, 4]),
    ([("open", "==", True)], [0, 2]),
    ([("when", ">=", datetime(2021, 1, 1))], [2, 3, 4]),
    ([("when", "<", np.datetime64("2020-06-01"))], [0]),
    ([("year", ">", 2019), ("lang", "!=", "de")], [1]),
    ([("id", ">", 0), ("id", "<", 4), ("id", "!=", 2)], [1, 3]),
    ([[("year", ">", 2019), ("lang", "==", "de")], [("id", "==", 0)]], [0, 4]),
]


@pytest.mark.parametrize(("where", "expected"), TRIPLES, ids=range(len(TRIPLES)))
def test_triples_mean_the_same_in_every_library(library, where, expected):
    assert passing(library, where) == expected


def test_triples_on_both_back_ends(library, backend):
    assert passing(library, [("lang", "in", library.scalars(["en", "de"])), ("id", ">", 0)]) == [2, 4]


@pytest.mark.parametrize(
    ("where", "kind", "message"),
    [
        ([True, False], ValueError, "where has 2 values and the frame has 5 rows"),
        ([], ValueError, "where has 0 values and the frame has 5 rows"),
        (pa.array([True] * 6), ValueError, "where has 6 values and the frame has 5 rows"),
        (np.ones((5, 1), bool), ValueError, r"one boolean a row.*\(5, 1\)"),
        ([0, 1, 1, 0, 1], TypeError, "boolean mask.*positions"),
        (pd.Series([0, 1, 1, 0, 1]), TypeError, "boolean mask.*series of int64"),
        ("year > 2020", TypeError, "boolean mask or .* triples, and found str"),
        (True, TypeError, "boolean mask or .* triples, and found bool"),
        ([("year", 2020)], TypeError, r"triples, and found \('year', 2020\)"),
        ([("year", ">", 2020), True], TypeError, "triples, and found True"),
        ([("month", ">", 1)], KeyError, "where: there is no column 'month'"),
        ([("year", "like", 1)], ValueError, "unknown operator 'like'.*'not in'"),
        ([("year", "==", "2020")], TypeError, "column 'year' holds .* cannot be tested with == '2020'"),
        ([("year", "in", 2020)], TypeError, "'in' takes a list of values"),
        ([("year", "==", [2020])], TypeError, "takes one value.*use 'in'"),
        ([("year", "==", None)], ValueError, "select nulls with a boolean mask"),
        ([("year", "!=", pa.scalar(None, pa.int64()))], ValueError, "select nulls with a boolean mask"),
        ([("embedding", "==", 1)], TypeError, "column 'embedding' holds vectors"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_wrong_filter_is_explained(library, where, kind, message):
    with pytest.raises(kind, match=message) as caught:
        passing(library, where)
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_a_series_with_another_index_is_refused(indexed_library):
    frame = indexed_library.frame(COLUMNS, index=[4, 3, 2, 1, 0])
    assert indexed_library.labels(frame.gpuvec.search([0], where=frame["id"] > 2)) == [1, 0]
    for shuffled in ((frame["id"] > 2).sort_index(), pd.Series([True] * 5)):
        with pytest.raises(ag.ArrowGpuError, match=r"index differs.*to_numpy"):
            frame.gpuvec.search([0], where=shuffled)
