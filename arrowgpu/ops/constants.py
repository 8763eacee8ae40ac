"""The numbers in an expression. They reach a kernel as arguments, so that new ones compile nothing."""

from typing import Any

import numpy as np

from arrowgpu.backends.program import carrier
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.ops.functions import UFUNCS, Tree

PYTHON_NUMBERS = (int, float, complex)
_MAY_LEAVE_INTEGERS = ("add", "subtract", "multiply", "square", "power")


def fold(tree: Tree, operands: list[Any]) -> Tree:
    """`tree` with each part that holds only Python numbers, such as `-1` or `1 / 3`, added to `operands`.

    Such a part stays a Python number, and so leaves a float32 column float32.
    """
    if isinstance(tree, int):
        return tree
    name, arguments = tree[0], [fold(argument, operands) for argument in tree[1:]]
    if name not in UFUNCS or not all(
        isinstance(argument, int) and type(operands[argument]) in PYTHON_NUMBERS for argument in arguments
    ):
        return name, *arguments
    operands.append(_apply(name, [operands[argument] for argument in arguments]))  # type: ignore[index]
    return len(operands) - 1


def as_scalar(value: Any, dtype: np.dtype) -> np.generic:
    """`value` rounded to `dtype`, in that type's carrier."""
    try:
        return carrier(dtype).type(dtype.type(value))
    except (OverflowError, TypeError):
        raise InvalidValueError(
            f"the constant {_shown(value)} is out of bounds for {dtype.name}; "
            "write it as a float, or widen the column with astype"
        ) from None


def _apply(name: str, numbers: list[Any]) -> Any:
    ufunc = UFUNCS[name]
    try:
        with np.errstate(all="ignore"):
            if name in _MAY_LEAVE_INTEGERS and all(type(number) is int for number in numbers):
                # NumPy's integers wrap and refuse negative powers. Python's would grow without bound.
                rough = float(ufunc(*map(float, numbers)))
                if abs(rough) >= 2**63 or (name == "power" and numbers[1] < 0):
                    return rough
            result = ufunc(*numbers)
    except (OverflowError, TypeError, ValueError):
        shown = " and ".join(map(_shown, numbers))
        raise InvalidTypeError(f"{name} is not defined for {shown}; write other constants") from None
    if isinstance(result, bool):
        # NumPy hands integers past 64 bits to Python.
        return np.bool_(result)
    return result.item() if isinstance(result, np.number) else result


def _shown(number: Any) -> str:
    is_long = isinstance(number, int) and number.bit_length() > 128
    return f"of {number.bit_length():,} bits" if is_long else str(number)
