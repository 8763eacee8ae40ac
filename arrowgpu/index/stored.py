"""An index taken apart into parameters and arrays, and the checks that make them safe to put together."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from arrowgpu.errors import InvalidValueError
from arrowgpu.vectors.arrays import Array

Shape = tuple[int | None, ...]
"""None stands for any length."""


def damaged(what: str) -> InvalidValueError:
    return InvalidValueError(f"the index is damaged: {what}; restore it from a copy, or build it again")


@dataclass(frozen=True, slots=True)
class Stored:
    """`parameters` are JSON values. When read from a file, `arrays` are read-only and map it."""

    parameters: dict[str, Any]
    arrays: dict[str, Array]

    def part(self, name: str) -> Self:
        """What `with_part` put under `name`."""
        parameters, prefix = self.parameters.get(name), f"{name}."
        if not isinstance(parameters, dict):
            raise damaged(f"expected parameters under {name!r} and found {parameters!r:.60}")
        inner = {key.removeprefix(prefix): a for key, a in self.arrays.items() if key.startswith(prefix)}
        return type(self)(parameters, inner)

    def with_part(self, name: str, part: "Stored") -> Self:
        inner = {f"{name}.{key}": array for key, array in part.arrays.items()}
        return type(self)({**self.parameters, name: part.parameters}, {**self.arrays, **inner})

    def integer(self, name: str, least: int, most: int) -> int:
        value = self.parameters.get(name)
        if type(value) is not int or not least <= value <= most:
            raise damaged(f"expected {name!r} to be from {least:,} to {most:,} and found {value!r:.60}")
        return value

    def choice(self, name: str, legal: tuple[Any, ...]) -> Any:
        value = self.parameters.get(name)
        if not any(type(value) is type(one) and value == one for one in legal):
            raise damaged(f"expected {name!r} to be one of {legal} and found {value!r:.60}")
        return value

    def array(self, name: str, dtype: Any, shape: Shape) -> np.ndarray:
        array = self.arrays.get(name)
        if array is None:
            raise damaged(f"the array {name!r} is missing")
        fits = array.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, array.shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise damaged(
                f"expected {name!r} to hold {np.dtype(dtype)} in shape {shape} and found "
                f"{array.dtype} in shape {array.shape}"
            )
        return array

    def finite(self, name: str, dtype: Any, shape: Shape) -> np.ndarray:
        array = self.array(name, dtype, shape)
        if not np.isfinite(array).all():
            raise damaged(f"{name!r} holds NaN or inf")
        return array

    def bounded(self, name: str, dtype: Any, shape: Shape, least: int, most: int) -> np.ndarray:
        """Integers from `least` to `most`."""
        array = self.array(name, dtype, shape)
        if array.size and not least <= int(array.min()) <= int(array.max()) <= most:
            raise damaged(f"{name!r} holds values outside {least:,} to {most:,}")
        return array

    def offsets(self, name: str, runs: int, total: int) -> np.ndarray:
        """The int64 starts of `runs` runs that follow each other from 0, and their end, which is `total`."""
        array = self.array(name, np.int64, (runs + 1,))
        if array[0] != 0 or array[-1] != total or (array[1:] < array[:-1]).any():
            raise damaged(f"{name!r} does not rise from 0 to {total:,}")
        return array
