"""The functions that an expression may apply, by name."""

from typing import TypeAlias

import numpy as np

Tree: TypeAlias = "int | tuple"
"""The number of an operand, or `(function, *arguments)`."""

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
LOGICAL = frozenset({"logical_and", "logical_or", "logical_xor", "logical_not"})
BITWISE = frozenset({"bitwise_and", "bitwise_count", "bitwise_or", "bitwise_xor", "invert"})

_FOR_COMPLEX_TOO = """
    absolute add conjugate cos cosh divide equal exp float_power isfinite isinf isnan log log10 log2 multiply
    negative not_equal positive power reciprocal rint sign sin sinh sqrt square subtract tan tanh
"""
_FOR_REALS = """
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil copysign deg2rad exp2 expm1 fabs floor
    floor_divide fmax fmin fmod heaviside hypot left_shift log1p logaddexp logaddexp2 maximum minimum rad2deg
    remainder right_shift signbit trunc
"""
TAKE_COMPLEX = frozenset(_FOR_COMPLEX_TOO.split()) | LOGICAL
UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name) for name in sorted(TAKE_COMPLEX | COMPARISONS | BITWISE | set(_FOR_REALS.split()))
}

ALIASES = {
    "abs": "absolute",
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "conj": "conjugate",
    "degrees": "rad2deg",
    "mod": "remainder",
    "pow": "power",
    "radians": "deg2rad",
    "true_divide": "divide",
}

ARITIES = {name: ufunc.nin for name, ufunc in UFUNCS.items()} | {
    **dict.fromkeys(["sum", "mean", "min", "max", "argmax", "norm", "real", "imag"], 1),
    "dot": 2,
    "where": 3,
    "clip": 3,
}
"""Every function that a user may call, and how many arguments it takes."""


def cast(tree: Tree, dtype: np.dtype) -> Tree:
    """An unchecked cast, which no user's text can spell."""
    return f"as {dtype.name}", tree
