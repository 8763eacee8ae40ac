"""One row of a tensor column, as pandas hands it out."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from arrowgpu.vectors.casting import widened

_VALUES_SHOWN = 6


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def apply(*operands: Any) -> Any:
        if not all(isinstance(value, TensorRow | Number | np.ndarray | list | tuple) for value in operands):
            return NotImplemented
        with np.errstate(all="ignore"):
            return TensorRow(ufunc(*operands))

    return apply, lambda row, other: apply(other, row)


class TensorRow:
    """An immutable cell on the host. `np.asarray(row)` gives its values, and arithmetic another row.

    pandas needs a scalar that hashes, and whose `==` gives one boolean, which an array is not.
    There is no `__iter__`, so that pandas does not take a row for a list; `list(row)` works all the same.
    """

    __slots__ = ("_values",)

    def __init__(self, values: np.ndarray) -> None:
        self._values = np.array(values)
        self._values.flags.writeable = False

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __pow__, __rpow__ = _operators(np.power)
    __neg__, __abs__ = _operators(np.negative)[0], _operators(np.absolute)[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The cell's shape.

        >>> import arrowgpu as ag
        >>> ag.tensor([[3, 4]])[0].shape
        (2,)
        """
        return self._values.shape

    def tolist(self) -> list[Any]:
        """The values as Python numbers, nested once an axis.

        >>> import arrowgpu as ag
        >>> ag.tensor([[3, 4]])[0].tolist()
        [3, 4]
        """
        return widened(self._values).tolist()

    def toDict(self) -> dict[str, Any]:
        """pandas' JSON hook. Before 3.1, `Series.to_json` would otherwise write only the shape."""
        return {"values": self.tolist()}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype=dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, key: Any) -> Any:
        return self._values[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._values,)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorRow | np.ndarray | list | tuple):
            return NotImplemented
        try:
            return np.array_equal(widened(self._values), widened(np.asarray(other)), equal_nan=True)
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(canonical(self._values.astype(np.complex128)).tobytes())

    def __str__(self) -> str:
        """Every value, with the digits that read back exactly: this is what `to_csv` writes."""
        return _in_full(self._values)

    def __repr__(self) -> str:
        flat = widened(self._values).ravel()
        spec = "d" if flat.dtype.kind in "iu" else ".4g"
        if flat.size <= _VALUES_SHOWN:
            shown = [format(value, spec) for value in flat.tolist()]
        else:
            shown = [
                *(format(value, spec) for value in flat[:3].tolist()),
                "...",
                format(flat[-1].item(), spec),
            ]
        return "[" * self._values.ndim + ", ".join(shown) + "]" * self._values.ndim


def canonical(values: np.ndarray) -> np.ndarray:
    """`values` with one zero and one NaN, so that equal rows have equal bytes."""
    if values.dtype.kind in "iu":
        return values
    values = widened(values)
    return np.where(np.isnan(values), values.dtype.type("nan"), values + 0)


def _in_full(values: np.ndarray) -> str:
    return "[" + ", ".join(map(_in_full, values) if values.ndim > 1 else map(str, widened(values))) + "]"
