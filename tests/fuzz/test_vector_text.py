"""Vector text gives the numbers that it spells, or our own error."""

import json
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import arrowgpu as ag
from tests.fuzz.edits import WORDS, damaged

DENSE = [
    "[1.5, -2e-3, 30]",
    "{1.5,-2e-3,30}",
    "(1.5, 2, 3)",
    "[ 1.5 -2.  30. ]",
    "[[1, 2], [3, 4]]",
    "array([1.5, 2. , 3. ], dtype=float32)",
    "tensor([1.5000, 2.0000, 3.0000])",
    "[np.float32(1.5), np.float32(2.0), np.float32(3.0)]",
    "AADAPwAAAEAAAEBA",
]
SPARSE = [
    "{2:0.5,5:2}/50",
    "(50,[1,4],[0.5,2.0])",
    "{1: 0.5, 4: 2}",
    '{"1": 0.5, "4": 2}',
    "[(1, 0.5), (4, 2)]",
    '{"dim": 50, "indices": [1, 4], "values": [0.5, 2]}',
]
SPELLINGS = [
    lambda row: json.dumps(row.tolist()),
    lambda row: str(list(row)),
    lambda row: "{" + ",".join(map(repr, row.tolist())) + "}",
    lambda row: np.array2string(row, floatmode="unique", max_line_width=30),
]


def beside_its_original(originals):
    return st.sampled_from(originals).flatmap(lambda text: st.tuples(st.just(text), damaged(text, WORDS)))


@given(
    arrays(np.float64, st.tuples(st.integers(1, 4), st.integers(1, 9)), elements=st.floats()),
    st.sampled_from(SPELLINGS),
)
def test_any_numbers_come_back(matrix, spell):
    column = pd.Series(ag.tensor([spell(row) for row in matrix], dtype="float64"))
    np.testing.assert_array_equal(column.gpuvec.to_numpy(), matrix)


@given(beside_its_original(DENSE))
def test_a_damaged_dense_row_never_changes_its_neighbours(texts):
    original, text = texts
    with suppress(ag.ArrowGpuError):
        column = ag.tensor([original, text, original], dtype="float64")
        assert column[0] == column[2] == ag.tensor([original], dtype="float64")[0]


@given(damaged(DENSE[0], WORDS))
def test_a_damaged_list_gives_what_python_reads_in_it(text):
    with suppress(ag.ArrowGpuError):
        row = ag.tensor([text], dtype="float64")[0]
        if row is not pd.NA and text.lstrip()[:1] in "[({":
            words = re.findall(r"[^][(){},;\s]+", text.replace("np.float32(", "").split("dtype=")[0])
            np.testing.assert_array_equal(
                np.ravel(row), [float(word.strip("'\"")) for word in words if word.strip("'\"")]
            )


@given(beside_its_original(SPARSE))
def test_a_damaged_sparse_row_is_valid_or_refused(texts):
    original, text = texts
    with suppress(ag.ArrowGpuError):
        column = ag.sparse([original, text, original], dim=50)
        assert column[0] == column[2] == ag.sparse([original], dim=50)[0]
        pd.Series(column).dropna().gpuvec.to_scipy().check_format()


def test_quotes_go_from_around_a_number_and_not_from_inside_it():
    assert np.asarray(ag.tensor(["""['1.5', "-2",'3']"""])[0]).tolist() == [1.5, -2, 3]
    with pytest.raises(ValueError, match="expected a number"):
        ag.tensor(["[1'5, 2]"])
