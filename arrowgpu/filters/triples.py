"""The form of a filter: alternatives, each a list of `(column, op, value)` triples that must all hold."""

import operator
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ORDERINGS = ("<", "<=", ">", ">=")
MEMBERSHIPS = ("in", "not in")
NEGATIONS = ("!=", "not in")


class Triple(NamedTuple):
    """`value` is one of Python's or pandas' scalars, or a list of them for a membership. None is null."""

    column: Any
    op: str
    value: Any

    @property
    def literals(self) -> list[Any]:
        return self.value if self.op in MEMBERSHIPS else [self.value]

    def refusal(self, subject: str, type_name: str, reason: Exception) -> InvalidTypeError:
        return InvalidTypeError(
            f"{subject} holds {type_name} and cannot be tested with {self.op} {self.value!r:.80}: {reason}"
        )


Alternatives: TypeAlias = list[list[Triple]]


def read_triples(given: Any, argument: str = "where") -> Alternatives | None:
    """A triple, a list of them, or a list of such lists, as in Parquet's filters. None for anything else."""
    if _is_triple(given):
        given = [[given]]
    elif not _is_filled_list(given) or not isinstance(given[0], list | tuple):
        return None
    elif _is_triple(given[0]):
        given = [given]
    elif not all(map(_is_filled_list, given)) or not _is_triple(given[0][0]):
        raise _not_a_triple(given[0], argument)
    return [[_read_triple(triple, argument) for triple in all_of] for all_of in given]


def expression_library(given: Any) -> str | None:
    """The library, if it is an expression of Polars or pyarrow. Neither is imported to find out."""
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(given).__mro__}
    return next((library for library, _ in bases & {("polars", "Expr"), ("pyarrow", "Expression")}), None)


def columns_tested(alternatives: Alternatives) -> list[Any]:
    return [triple.column for all_of in alternatives for triple in all_of]


def combined(alternatives: Alternatives, passes: Callable[[Triple], Any]) -> Any:
    """The masks or expressions that `passes` gives, joined into one."""
    return reduce(operator.or_, (reduce(operator.and_, map(passes, all_of)) for all_of in alternatives))


def is_null(value: Any) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()
    return not isinstance(value, int | str) and pd.isna(value) is True


def plain(value: Any) -> Any:
    """NumPy's and Arrow's scalars as Python's, or as pandas' where only those keep the nanoseconds."""
    if isinstance(value, pa.Scalar):
        value = (value.cast(pa.string()) if value.type == pa.time64("ns") else value).as_py()
    elif isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, np.timedelta64):
        value = pd.Timedelta(value)
    elif isinstance(value, np.generic):
        value = value.item()
    return _unproxied(value)


def _read_triple(triple: Any, argument: str) -> Triple:
    if not _is_triple(triple):
        raise _not_a_triple(triple, argument)
    column, op, value = triple
    if op in MEMBERSHIPS:
        return Triple(column, op, _members(op, _unproxied(value), argument))
    if op not in COMPARISONS:
        legal = ", ".join(map(repr, [*COMPARISONS, *MEMBERSHIPS]))
        raise InvalidValueError(
            f"{argument}: unknown operator {op!r} for column {column!r}; use one of {legal}"
        )
    value = plain(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        raise InvalidTypeError(f"{argument}: {op!r} takes one value, not a {type(value).__name__}; use 'in'")
    if is_null(value):
        raise InvalidValueError(f"{argument}: no row is {op} {value!r}; select nulls with a boolean mask")
    return Triple(column, op, value)


def _members(op: str, values: Any, argument: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidTypeError(f"{argument}: {op!r} takes a list of values, not {values!r:.80}")
    # Arrow has no type for Polars' objects, nor for its widest integers.
    if hasattr(values, "to_arrow") and not str(getattr(values, "dtype", "")).endswith(("Object", "Int128")):
        values = values.to_arrow()
    if hasattr(values, "to_pylist"):
        values = values if getattr(values, "type", None) == pa.time64("ns") else values.to_pylist()
    elif hasattr(values, "tolist") and getattr(getattr(values, "dtype", None), "kind", "O") in "biuf":
        values = values.tolist()
    values = list(values)
    if set(map(type, values)) <= {int, str}:
        return values
    return [value for value in map(plain, values) if not is_null(value)]


def _unproxied(value: Any) -> Any:
    """What a proxy of `cudf.pandas` holds."""
    return value._fsproxy_wrapped if hasattr(type(value), "_fsproxy_fast_type") else value


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


def _is_triple(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 3 and isinstance(value[1], str)


def _not_a_triple(found: Any, argument: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"{argument}: expected (column, op, value) triples, and found {found!r:.80} in it"
    )
