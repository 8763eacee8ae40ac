"""Operators and NumPy's ufuncs for vector columns."""

from collections.abc import Callable
from inspect import currentframe
from typing import Any

import numpy as np
import pandas as pd

from arrowgpu.errors import Advice, InvalidTypeError, warn
from arrowgpu.extensions.operands import as_operand, as_out, column_of
from arrowgpu.ops.evaluation import evaluate
from arrowgpu.ops.functions import ALIASES, UFUNCS
from arrowgpu.ops.operands import Cell

_PANDAS_CONTAINERS = (pd.Series, pd.DataFrame, pd.Index)
_DOWN_THE_ROWS = {"add": "sum", "minimum": "min", "maximum": "max"}

_TAKEN_FOR_A_VECTOR = (
    "the series was taken for one vector, with a number for each dimension; for one number a row, use "
    'df.gpuvec.eval("v * w") with your own columns and operator, or give w.to_numpy()[:, None]. '
    "If a vector was meant, w.to_numpy() silences this"
)


def _applied(name: str, inputs: tuple[Any, ...], out: Any = None) -> Any:
    if any(isinstance(value, _PANDAS_CONTAINERS) for value in inputs):
        return NotImplemented
    if name == "divmod":
        return _applied("floor_divide", inputs), _applied("remainder", inputs)
    arrays = [value for value in inputs if column_of(value) is not None]
    count = next((len(array) for array in arrays if len(array) != 1), 1)
    rank = max(len(array._vectors.cell_shape) for array in arrays)
    operands = []
    for value in inputs:
        operand = as_operand(value, count, rank)
        if operand is None:
            raise InvalidTypeError(
                f"cannot apply {name} to a {arrays[0].dtype} column and {value!r:.60}; "
                "give a number, an array of numbers or another vector column"
            )
        operands.append(operand)
    result = evaluate((name, *range(len(operands))), operands, count, as_out(out))
    may_mean_rows = count > 1 and any(
        isinstance(operand, Cell) and operand.row.cell_shape == (count,) for operand in operands
    )
    if may_mean_rows and _came_from_a_series():
        warn(Advice(_TAKEN_FOR_A_VECTOR))
    if out is not None:
        return out
    return next(type(array) for array in arrays if isinstance(array._vectors, type(result)))(result)


def _came_from_a_series() -> bool:
    """Whether pandas called on behalf of a series of numbers. It hands over only the bare values."""
    frame = currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("arrowgpu.", "pandas.")):
        for held in frame.f_locals.values():
            for value in held if isinstance(held, list | tuple) else (held,):
                if isinstance(value, pd.Series) and value.dtype.kind in "biufc":
                    return True
        frame = frame.f_back
    return False


def _is_numpys(ufunc: np.ufunc, name: str) -> bool:
    """Other libraries have ufuncs of the same names."""
    return name in UFUNCS and ufunc is getattr(np, ufunc.__name__, None)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *other: _applied(name, (self, *other))


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), lambda self, other: _applied(name, (other, self))


class Arithmetic:
    """For a pandas array with `_vectors`. `==` and `!=` are not here: they compare whole rows."""

    _vectors: Any
    _reduce: Callable[..., Any]

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __divmod__, __rdivmod__ = _operators("divmod")
    __pow__, __rpow__ = _operators("power")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ALIASES.get(ufunc.__name__, ufunc.__name__)
        if method == "reduce" and name in _DOWN_THE_ROWS and inputs[0] is self and not any(options.values()):
            return self._reduce(_DOWN_THE_ROWS[name], skipna=False)
        if method != "__call__" or not (name == "divmod" or _is_numpys(ufunc, name)):
            called = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            raise InvalidTypeError(f"vector columns do not support {called}; apply it to .gpuvec.to_numpy()")
        (out,) = (None,) if name == "divmod" else options.pop("out", (None,))
        if options:
            raise InvalidTypeError(
                f"{name} takes no {', '.join(options)}= on a vector column; "
                "use .gpuvec.astype(), or where() in eval"
            )
        if name in ("equal", "not_equal") and out is None:
            other = inputs[1] if inputs[0] is self else inputs[0]
            return self.__eq__(other) if name == "equal" else self.__ne__(other)
        if all(column_of(value) is None for value in inputs):
            return NotImplemented
        return _applied(name, inputs, out)
