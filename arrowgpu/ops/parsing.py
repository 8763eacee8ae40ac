"""An expression's text as a tree. Python's parser reads it, only listed syntax passes, and nothing is run."""

import ast
import re
import warnings
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.ops.functions import ALIASES, ARITIES, Tree

MOST_NESTING = 64
MOST_OPERATIONS = 512
# A kernel's arguments must fit in 4 KiB.
MOST_OPERANDS = 128
MOST_CHARACTERS = 10_000

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
    ast.Not: "logical_not",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_WAYS_OUT: dict[type, str] = {
    ast.IfExp: "write where(condition, a, b)",
    ast.Attribute: "call functions by their bare names, as in tanh(x)",
    ast.List: "pass the array in values= and use its name",
}
_OF_TWO_VALUES = {"min": "minimum", "max": "maximum"}
_QUOTED_OR_COMMENT = re.compile(r"`([^`]*)`|#[^\r\n]*")


class Parsed(NamedTuple):
    tree: Tree
    leaves: tuple[str | int | float | complex, ...]
    """For each operand, its name or its literal value. The tree is thus the same whatever the constants."""


def parse(text: Any) -> Parsed:
    if not isinstance(text, str):
        raise InvalidTypeError(f"expected an expression as text, such as 'a * 2', and found {text!r:.60}")
    if len(text) > MOST_CHARACTERS:
        raise _too_much(f"has {len(text):,} characters and the limit is {MOST_CHARACTERS:,}")
    return _parse(text)


@lru_cache(maxsize=1024)
def _parse(text: str) -> Parsed:
    reader = _Reader(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(reader.source, mode="eval")
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", str(error))
        if "too many nested" in reason:
            raise _too_deep() from None
        raise InvalidValueError(
            f"{text!r:.80} is not an expression ({reason}); write one such as 'tanh((a - mu) / sd)', "
            "with backticks around a name that is no identifier"
        ) from None
    return Parsed(reader.read(syntax.body, 0), tuple(reader.leaves))


class _Reader:
    def __init__(self, text: str) -> None:
        self.leaves: list[Any] = []
        self._operations = 0
        self._quoted: dict[str, str] = {}
        self._stem = "quoted"
        while self._stem in text:
            self._stem += "_"
        # Once the lines are joined, a comment would take in all that follow it.
        self.source = " ".join(_QUOTED_OR_COMMENT.sub(self._stand_in, text).split())

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return " "
        name = f"{self._stem}{len(self._quoted)}"
        self._quoted[name] = match[1]
        return f" {name} "

    def read(self, node: ast.expr, depth: int) -> Tree:
        if isinstance(node, ast.Name):
            # As written: `node.id` is normalised, which makes the micro sign a Greek mu.
            name = self.source.encode()[node.col_offset : node.end_col_offset].decode()
            return self._leaf(self._quoted.get(name, name))
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float | complex):
            return self._leaf(node.value)
        if depth >= MOST_NESTING:
            raise _too_deep()
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            return self._call(node.func.id, node, depth)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return self._applied(_OPERATORS[type(node.op)], [node.left, node.right], depth)
        if isinstance(node, ast.UnaryOp):
            return self._applied(_OPERATORS[type(node.op)], [node.operand], depth)
        if isinstance(node, ast.BoolOp):
            *earlier, last = node.values
            left = earlier[0] if len(earlier) == 1 else ast.BoolOp(node.op, earlier)
            return self._applied(_OPERATORS[type(node.op)], [left, last], depth)
        if isinstance(node, ast.Compare) and all(type(op) in _OPERATORS for op in node.ops):
            sides = [node.left, *node.comparators]
            if len(sides) == 2:
                return self._applied(_OPERATORS[type(node.ops[0])], sides, depth)
            links: list[ast.expr] = [
                ast.Compare(sides[at], [op], [sides[at + 1]]) for at, op in enumerate(node.ops)
            ]
            return self.read(ast.BoolOp(ast.And(), links), depth)
        way_out = _WAYS_OUT.get(
            type(node.func if isinstance(node, ast.Call) else node),
            "use names, numbers, arithmetic, comparisons and calls such as tanh(x)",
        )
        found = ast.get_source_segment(self.source, node)
        raise InvalidValueError(f"{found!r:.60} is not allowed in an expression; {way_out}")

    def _call(self, written: str, node: ast.Call, depth: int) -> Tree:
        name = ALIASES.get(written, written)
        if name not in ARITIES:
            close = get_close_matches(written, [*ARITIES, *ALIASES], n=1)
            raise InvalidValueError(
                f"unknown function {self._quoted.get(written, written)!r:.60}; "
                + (
                    f"did you mean {close[0]}?"
                    if close
                    else f"the functions are {', '.join(sorted(ARITIES))}"
                )
            )
        if node.keywords:
            raise InvalidValueError(f"{written} takes no keyword arguments; give them by position")
        if len(node.args) != ARITIES[name]:
            hint = f"; {_OF_TWO_VALUES[name]}(a, b) compares two values" if name in _OF_TWO_VALUES else ""
            raise InvalidValueError(
                f"{written} takes {ARITIES[name]} argument(s) and was given {len(node.args)}{hint}"
            )
        return self._applied(name, node.args, depth)

    def _applied(self, name: str, arguments: list[ast.expr], depth: int) -> Tree:
        self._operations += 1
        if self._operations > MOST_OPERATIONS:
            raise _too_much(f"has over {MOST_OPERATIONS} operations, the limit")
        trees = [self.read(argument, depth + 1) for argument in arguments]
        return ("minimum", ("maximum", *trees[:2]), trees[2]) if name == "clip" else (name, *trees)

    def _leaf(self, leaf: Any) -> int:
        if isinstance(leaf, str) and leaf in self.leaves:
            return self.leaves.index(leaf)
        if len(self.leaves) == MOST_OPERANDS:
            raise _too_much(f"has over {MOST_OPERANDS} names and numbers, the limit")
        self.leaves.append(leaf)
        return len(self.leaves) - 1


def _too_deep() -> InvalidValueError:
    return _too_much(f"is nested over {MOST_NESTING} operations deep, the limit")


def _too_much(fault: str) -> InvalidValueError:
    return InvalidValueError(f"the expression {fault}; compute a part of it as a column first")
