"""Running a program with NumPy, a block of rows at a time, so that its temporaries stay in the cache."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.cpu.topk.distances import product_of_lengths
from arrowgpu.backends.program import REDUCTIONS, Program, Step
from arrowgpu.metrics import has_direction

_VALUES_AT_ONCE = 1 << 16


def evaluate(program: Program, operands: Sequence[Any], out: np.ndarray) -> None:
    steps = program.steps
    # Every value has a row axis and this many more, so that NumPy lines the cells up.
    rank = max(len(step.shape) for step in steps)
    shapes = [(-1, *(1,) * (rank - len(step.shape)), *step.shape) for step in steps]
    last_use = {at: user for user, step in enumerate(steps) for at in step.arguments}
    block_rows = max(1, _VALUES_AT_ONCE // max(step.size for step in steps))

    def run_block(start: int) -> None:
        part = slice(start, start + block_rows)
        values: dict[int, np.ndarray] = {}
        for at, step in enumerate(steps):
            if step.arguments:
                value = apply(step, [values[argument] for argument in step.arguments])
            else:
                value = operands[step.slot][part] if step.op == "column" else np.asarray(operands[step.slot])
            values[at] = value.reshape(shapes[at])
            for argument in {argument for argument in step.arguments if last_use[argument] == at}:
                del values[argument]
        out[part] = values[len(steps) - 1].reshape(-1, *out.shape[1:])

    for_each(run_block, range(0, len(out), block_rows), len(out) * sum(step.size for step in steps))


def apply(step: Step, arguments: Sequence[np.ndarray]) -> np.ndarray:
    """One step on arrays whose first axis is the rows."""
    first = arguments[0]
    if step.op == "cast":
        return first.astype(step.dtype)
    if step.op in REDUCTIONS:
        return getattr(first.reshape(len(first), -1), step.op)(axis=1)
    own = _OWN.get((step.op, step.dtype.kind))
    return (own or getattr(np, step.op))(*arguments)


def _signed_power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """NumPy refuses negative exponents, which a kernel cannot: both cut the fraction off instead."""
    negative = exponent < 0
    return np.power(base, np.where(negative, exponent & 1, exponent)) * (~negative | (np.abs(base) == 1))


def _whole_reciprocal(values: np.ndarray) -> np.ndarray:
    return values * (np.abs(values) == 1)


def _cosine(product: np.ndarray, left_squared: np.ndarray, right_squared: np.ndarray) -> np.ndarray:
    lengths = product_of_lengths(left_squared, right_squared)
    is_defined = has_direction(left_squared) & has_direction(right_squared)
    return np.where(is_defined, np.maximum(1 - product / lengths, 0), np.nan)


_OWN: dict[tuple[str, str], Callable[..., np.ndarray]] = {
    ("power", "i"): _signed_power,
    ("reciprocal", "i"): _whole_reciprocal,
    ("reciprocal", "u"): _whole_reciprocal,
    ("cosine", "f"): _cosine,
}
