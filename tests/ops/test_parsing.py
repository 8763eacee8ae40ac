"""What an expression may say, and the error for each thing that it may not."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.ops import parsing
from tests.columns import array_of


@pytest.fixture
def df():
    return pd.DataFrame({"a": ag.tensor([[1.0, 2.0]]), "my vector": ag.tensor([[1, 2, 3]]), "word": ["x"]})


@pytest.mark.parametrize(
    "text",
    ["a.real", "np.tanh(a)", "a[0]", "'a'", "None", "[1, 2]", "(a, a)", "lambda: a", "a if a else a",
     "(b := a)", "a @ a", "a is a", "a in a", "f'{a}'", "tanh(*a)", "[a for a in a]", "tanh(a)(a)"],
)  # fmt: skip
def test_other_syntax_is_refused(df, text):
    with pytest.raises(ValueError, match="is not allowed in an expression"):
        df.gpuvec.eval(text)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_comment_ends_with_its_line(df, end):
    text = end.join(["# in `steps", "a * `#`  # scale by `#`", "+ 100  # shift"])
    assert df.gpuvec.eval(text, {"#": 2}).gpuvec.to_numpy().tolist() == [[102, 104]]


def test_names_are_taken_as_written(df):
    micro, mu = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
    found = df.gpuvec.eval(f"{micro} * a + {mu}", {micro: 2, mu: 100})
    assert found.gpuvec.to_numpy().tolist() == [[102, 104]]


def test_nothing_is_run(df, tmp_path):
    target = tmp_path / "made"
    with pytest.raises(ValueError, match="unknown function 'open'"):
        df.gpuvec.eval(f"open({str(target)!r}, 'w')")
    assert not target.exists()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("", ValueError, "is not an expression"),
        ("b = a", ValueError, "is not an expression"),
        ("a\0", ValueError, "is not an expression"),
        (3, TypeError, "as text"),
        ("wort + 1", KeyError, "unknown name 'wort'.*did you mean 'word'"),
        ("tanhh(a)", ValueError, "unknown function 'tanhh'; did you mean tanh"),
        ("tanh(a, a)", ValueError, r"tanh takes 1 argument\(s\) and was given 2"),
        ("max(a, 0)", ValueError, r"maximum\(a, b\)"),
        ("sum(a, axis=1)", ValueError, "no keyword"),
        ("a + `my vector`", ValueError, r"add: cells of shapes \(2,\) and \(3,\) do not broadcast"),
        ("a + word", ValueError, "column 'word'"),
        ("a & 1", TypeError, "bitwise_and is not defined for float32"),
        ("max(a * 1j)", TypeError, "needs real values"),
        ("`my vector` + 0x" + "f" * 4000, ValueError, "out of bounds for int64"),
        ("-" * 65 + "a", ValueError, "nested over 64"),
        ("-" * 9000 + "a", ValueError, "nested over 64"),
        ("(" * 300 + "a" + ")" * 300, ValueError, "nested over 64"),
        (" and ".join(["a"] * 1000), ValueError, "nested over 64"),
        ("0 < (" * 20 + "a" + ") < 1" * 20, ValueError, "over (512 operations|128 names)"),
        ("a" * 10_001, ValueError, "limit is 10,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_each_fault_has_its_error(df, text, error, message):
    with pytest.raises(error, match=message) as caught:
        df.gpuvec.eval(text)
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_nesting_up_to_the_limit(df):
    assert array_of(df.gpuvec.eval("-" * parsing.MOST_NESTING + "a")).tolist() == [[1, 2]]


def test_huge_constants_become_floats(df):
    assert np.isposinf(array_of(df.gpuvec.eval("a * 9 ** 9 ** 9 ** 9"))).all()


def test_backticks_and_line_breaks(df):
    assert array_of(df.gpuvec.eval("\n  `my vector`\n * quoted0", {"quoted0": 2})).tolist() == [[2, 4, 6]]


def test_the_tree_holds_no_name_and_no_value():
    assert parsing.parse("x * 2 + y").tree == parsing.parse("`a b` * 7.5 + z").tree
