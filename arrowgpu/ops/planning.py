"""From a tree and the kinds of its operands to a typed program. Values play no part, so plans are kept."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.program import Program, Step, carrier
from arrowgpu.errors import InvalidValueError
from arrowgpu.ops import promotion
from arrowgpu.ops.functions import UFUNCS, Tree
from arrowgpu.ops.promotion import BOOL, FLOAT64, UINT8, Promotable

_SAME_FOR_INTEGERS = ("floor", "ceil", "trunc")


class Kind(NamedTuple):
    role: str
    """A leaf of a program: "column", "cell" or "constant". Or "number", for a Python one."""
    dtype: Promotable
    shape: tuple[int, ...] = ()


class Plan(NamedTuple):
    program: Program
    slots: tuple[tuple[int, np.dtype | None], ...]
    """For each slot, its operand; and for a constant, the type to which it is rounded."""


class _Term(NamedTuple):
    """A value in the making. It has the type `dtype` by NumPy's rules, and is held in that type's carrier."""

    at: int
    """Its step; or its operand, for a Python number, which has no step until it meets a type."""
    dtype: Promotable
    shape: tuple[int, ...] = ()


@lru_cache(maxsize=1024)
def plan(tree: Tree, kinds: tuple[Kind, ...], result_type: np.dtype | None = None) -> Plan:
    """Without a `result_type`, comparisons give uint8, and one number a row is at least float32."""
    planner = _Planner(kinds)
    result = planner.fixed(planner.term(tree))
    if result_type is None:
        result_type = UINT8 if result.dtype == BOOL else np.dtype(result.dtype)
        result_type = result_type if result.shape else carrier(result_type)
    if planner.steps[-1].dtype != result_type or result.at != len(planner.steps) - 1 or result.at == 0:
        planner.steps.append(Step("cast", (result.at,), result_type, result.shape))
    return Plan(Program(tuple(planner.steps)), tuple(planner.slots))


class _Planner:
    def __init__(self, kinds: tuple[Kind, ...]) -> None:
        self.kinds = kinds
        self.steps: list[Step] = []
        self.slots: list[tuple[int, np.dtype | None]] = []
        self._known: dict[Step, int] = {}

    def term(self, tree: Tree) -> _Term:
        if isinstance(tree, int):
            role, dtype, shape = self.kinds[tree]
            return self._leaf(role, tree, dtype, shape) if isinstance(dtype, np.dtype) else _Term(tree, dtype)
        name, *arguments = tree
        terms = [self.term(argument) for argument in arguments]
        if name in UFUNCS:
            return self._ufunc(name, *terms)
        if name.startswith("as "):
            return self._cast(terms[0], np.dtype(name.removeprefix("as ")))
        if name == "where":
            return self._where(*terms)
        if name == "dot":
            return self._dot(*terms)
        if name == "cosine":
            return self._step(name, terms, FLOAT64)
        first = self.fixed(terms[0])
        if name in ("real", "imag"):
            return self._part(name, first)
        if name == "norm":
            return self._norm(first, *terms[1:])
        return self._reduction(name, first)

    def fixed(self, term: _Term) -> _Term:
        return self._cast(term, np.dtype(term.dtype))

    def _leaf(self, role: str, operand: int, dtype: np.dtype, shape: tuple[int, ...] = ()) -> _Term:
        slot = operand, dtype if role == "constant" else None
        if not any(known[0] == operand and (role != "constant" or known[1] == dtype) for known in self.slots):
            self.slots.append(slot)
        stored = carrier(dtype) if role == "constant" else dtype
        at = self._add(Step(role, (), stored, shape, self.slots.index(slot)))
        return self._cast(_Term(at, dtype, shape), dtype)

    def _cast(self, term: _Term, dtype: np.dtype) -> _Term:
        if not isinstance(term.dtype, np.dtype):
            return self._leaf("constant", term.at, dtype)
        if self.steps[term.at].dtype == carrier(dtype):
            return term._replace(dtype=dtype)
        return self._step("cast", [term], dtype)

    def _step(
        self, op: str, terms: list[_Term], dtype: np.dtype, shape: tuple[int, ...] | None = None
    ) -> _Term:
        shape = _broadcast(op, terms) if shape is None else shape
        return _Term(
            self._add(Step(op, tuple(term.at for term in terms), carrier(dtype), shape)), dtype, shape
        )

    def _add(self, step: Step) -> int:
        if step not in self._known:
            self._known[step] = len(self.steps)
            self.steps.append(step)
        return self._known[step]

    def _ufunc(self, name: str, *terms: _Term) -> _Term:
        *types, result = promotion.loop_types(name, [term.dtype for term in terms])
        typed = [self._cast(term, dtype) for term, dtype in zip(terms, types, strict=True)]
        if (
            name == "positive"
            or (name == "conjugate" and result.kind != "c")
            or (name in _SAME_FOR_INTEGERS and result.kind in "iu")
        ):
            return typed[0]
        if name == "invert" and result == BOOL:
            name = "logical_not"
        return self._step("power" if name == "float_power" else name, typed, result)

    def _where(self, condition: _Term, chosen: _Term, other: _Term) -> _Term:
        dtype = promotion.common_type(chosen.dtype, other.dtype)
        terms = [self._cast(condition, BOOL), self._cast(chosen, dtype), self._cast(other, dtype)]
        return self._step("where", terms, dtype)

    def _part(self, name: str, term: _Term) -> _Term:
        dtype = np.dtype(term.dtype)
        if name == "real" and dtype.kind != "c":
            return term
        part = self._step(name, [self._cast(term, promotion.common_type(dtype, complex))], _part_of(dtype))
        return self._cast(part, promotion.part_type(dtype))

    def _reduction(self, name: str, term: _Term) -> _Term:
        dtype = np.dtype(term.dtype)
        if name in ("sum", "mean"):
            result = promotion.sum_type(dtype) if name == "sum" else promotion.mean_type(dtype)
            total = promotion.total_type(result)
            return self._cast(self._step(name, [self._cast(term, total)], total, ()), result)
        promotion.require_real(dtype, name)
        ordered = self._cast(term, UINT8) if dtype == BOOL else term
        if name == "argmax":
            return self._step(name, [ordered], promotion.INT64, ())
        return self._cast(self._step(name, [ordered], np.dtype(ordered.dtype), ()), dtype)

    def _dot(self, left: _Term, right: _Term) -> _Term:
        result = promotion.sum_type(promotion.common_type(left.dtype, right.dtype))
        total = promotion.total_type(result)
        products = self._ufunc("multiply", self._cast(left, total), self._cast(right, total))
        return self._cast(self._step("sum", [products], total, ()), result)

    def _norm(self, term: _Term, order: _Term | None = None) -> _Term:
        """The 2-norm, or that of a finite `order` above 0."""
        result = promotion.mean_type(np.dtype(term.dtype))
        wide = self._cast(term, promotion.total_type(result) if order is None else _widest(result))
        if order is None:
            sizes = self._ufunc("absolute", wide) if result.kind == "c" else wide
            squares = self._ufunc("square", sizes)
            length = self._ufunc("sqrt", self._step("sum", [squares], np.dtype(squares.dtype), ()))
        else:
            order = self._cast(order, FLOAT64)
            total = self._step(
                "sum", [self._ufunc("power", self._ufunc("absolute", wide), order)], FLOAT64, ()
            )
            length = self._ufunc("power", total, self._ufunc("reciprocal", order))
        return self._cast(length, promotion.part_type(result))


def _widest(dtype: np.dtype) -> np.dtype:
    return promotion.common_type(dtype, FLOAT64)


def _part_of(dtype: np.dtype) -> np.dtype:
    return promotion.part_type(promotion.common_type(dtype, complex))


def _broadcast(op: str, terms: list[_Term]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(term.shape for term in terms))
    except ValueError:
        shapes = " and ".join(str(term.shape) for term in terms if term.shape)
        raise InvalidValueError(
            f"{op}: cells of shapes {shapes} do not broadcast together; a 1-D array is one cell, "
            'and a number for each row is a column in df.gpuvec.eval("v * w"), or w[:, None] of an array: '
            "w.to_numpy()[:, None] of a series"
        ) from None
