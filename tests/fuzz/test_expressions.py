"""Any text given to `eval` yields a column or our own error, and a valid one agrees with NumPy."""

from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import example, given
from hypothesis import strategies as st

import arrowgpu as ag
from arrowgpu.ops.functions import ALIASES, ARITIES
from tests.fuzz.edits import WORDS, damaged

A, B, W = np.arange(12.0).reshape(4, 3) - 5, np.arange(12.0).reshape(4, 3) % 5, np.arange(4.0)
FRAME = pd.DataFrame(
    {
        "a": ag.tensor(A),
        "b": ag.tensor(B),
        "w": W,
        "i": ag.tensor(B, dtype="uint8"),
        "h": ag.tensor(A, dtype="bfloat16"),
        "c": ag.tensor(A * 1j),
        "m": ag.tensor(np.ones((4, 2, 3), np.int64)),
        "s": ag.sparse(B),
        "flag": W > 1,
        "label": list("wxyz"),
    }
)
OPERATORS = [
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "**",
    "&",
    "|",
    "^",
    "<<",
    ">>",
    "<",
    "<=",
    "==",
    "!=",
    "and",
    "or",
]
NUMBERS = [
    "0",
    "1",
    "-1",
    "2.5",
    "300",
    "1j",
    "1e999",
    "True",
    "9223372036854775808",
    "99999999999999999999999",
    "pi",
    "nan",
]


def _applied(parts):
    calls = st.sampled_from([*ARITIES, *ALIASES]).flatmap(
        lambda name: st.tuples(*[parts] * ARITIES[ALIASES.get(name, name)]).map(
            lambda arguments: f"{name}({', '.join(arguments)})"
        )
    )
    return (
        calls
        | st.builds("({} {} {})".format, parts, st.sampled_from(OPERATORS), parts)
        | st.builds("({} {})".format, st.sampled_from(["-", "+", "~", "not"]), parts)
    )


def _computed(parts):
    """(text, value) pairs, from operations that round alike everywhere."""
    binary = {"({} + {})": np.add, "({} - {})": np.subtract, "({} * {})": np.multiply}
    binary |= {
        "maximum({}, {})": np.maximum,
        "where({0} < {1}, {1}, w)": lambda x, y: np.where(x < y, y, W[:, None]),
    }
    unary = {"(-{})": np.negative, "abs({})": np.abs, "floor({} / 4)": lambda x: np.floor(x / 4)}
    unary |= {"max({} + a)": lambda x: (x + A).max(axis=1, keepdims=True)}

    def apply(operation, *given):
        texts, values = zip(*given, strict=True)
        return operation[0].format(*texts), operation[1](*values)

    return st.builds(apply, st.sampled_from([*binary.items()]), parts, parts) | st.builds(
        apply, st.sampled_from([*unary.items()]), parts
    )


GRAMMATICAL = st.recursive(st.sampled_from([*FRAME.columns, *NUMBERS]), _applied, max_leaves=5)
LEAVES = [("a", A), ("b", B), ("w", W[:, None]), ("2.5", 2.5), ("3", 3)]


@given(GRAMMATICAL | GRAMMATICAL.flatmap(lambda text: damaged(text, [*WORDS, "`", "lambda", "\ud800"])))
@example("not 99999999999999999999999")
def test_any_text(text):
    with suppress(ag.ArrowGpuError):
        assert len(FRAME.gpuvec.eval(text)) == len(FRAME)


@given(st.recursive(st.sampled_from(LEAVES), _computed, max_leaves=8))
def test_a_valid_expression(pair):
    text, expected = pair
    np.testing.assert_array_equal(FRAME.gpuvec.eval(f"{text} + b").gpuvec.to_numpy(), expected + B)
