"""From a frame, an expression and the caller's values to `evaluate`."""

import math
from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any

from arrowgpu.accessor.arguments.operands import column_in, series_beside
from arrowgpu.accessor.verbs.to_device import on_quickest_device
from arrowgpu.errors import InvalidTypeError, UnknownColumnError, about
from arrowgpu.extensions.operands import as_operand, as_out, column_of
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.operands import Operand
from arrowgpu.ops.parsing import parse

_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}


def evaluate_on(frame: Adapter, expression: Any, values: Any, out: Any) -> Any:
    """A name is a key of `values`, else a column, else a constant."""
    tree, leaves = parse(expression)
    values = {} if values is None else values
    if not isinstance(values, Mapping):
        raise InvalidTypeError(
            f"values must map names to numbers, arrays or series, not be a {type(values).__name__}"
        )
    columns, others = {}, {}
    for at, leaf in enumerate(leaves):
        if not isinstance(leaf, str):
            others[at] = leaf
        elif leaf in values:
            with about(f"values[{leaf!r}]"):
                series = series_beside(frame, values[leaf])
                if series is None:
                    others[at] = unwrap(values[leaf])
                else:
                    columns[at] = column_in(series, 0)
        elif leaf in frame.names():
            position = column_named(frame, leaf, "eval")
            with about(frame.describe(position)):
                columns[at] = column_in(frame, position)
        else:
            others[at] = _constant(frame, leaf, values)

    every_column = [
        *columns.values(),
        *(rows for rows in map(column_of, others.values()) if rows is not None),
    ]
    count, rank = len(frame), max([1, *(len(rows.cell_shape) for rows in every_column)])
    operands: list[Operand] = [
        columns[at] if at in columns else _operand(leaf, others[at], count, rank)
        for at, leaf in enumerate(leaves)
    ]
    with about(f"in {expression!r:.80}"):
        work = partial(evaluate, tree, operands, count, as_out(out))
        return on_quickest_device(frame, every_column, work) if out is None else work()


def _operand(name: Any, value: Any, count: int, rank: int) -> Operand:
    with about(f"values[{name!r}]" if isinstance(name, str) else "a constant"):
        operand = as_operand(value, count, rank)
        if operand is None:
            raise InvalidTypeError(
                f"expected a number, an array of numbers or a series and found {value!r:.60}"
            )
        return operand


def _constant(frame: Adapter, name: str, values: Mapping[Any, Any]) -> float:
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    known = [candidate for candidate in (*frame.names(), *values) if isinstance(candidate, str)]
    close = get_close_matches(name, known, n=1)
    raise UnknownColumnError(
        f"unknown name {name!r:.60}: it is neither a column nor a key of values=; "
        + (f"did you mean {close[0]!r}?" if close else f"the names are {known[:20]}")
    )
