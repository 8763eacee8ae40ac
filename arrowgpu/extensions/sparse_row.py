"""One row of a sparse column, as pandas hands it out."""

from numbers import Integral
from typing import Any

import numpy as np

from arrowgpu.extensions.tensor_row import canonical
from arrowgpu.vectors.casting import widened

_ENTRIES_SHOWN = 4


class SparseRow:
    """An immutable sparse vector on the host: `indices` from 0, `values` and `dim`.

    `np.asarray(row)` gives it with its zeros written out. Rows are equal if those arrays would be.
    There is no `__iter__`, so that pandas does not take a row for a list.
    """

    __slots__ = ("_dim", "_indices", "_values")

    def __init__(self, indices: np.ndarray, values: np.ndarray, dim: int) -> None:
        self._indices, self._values, self._dim = np.array(indices), np.array(values), dim
        self._indices.flags.writeable = self._values.flags.writeable = False

    @property
    def indices(self) -> np.ndarray:
        """Those of the stored entries, rising.

        >>> import arrowgpu as ag
        >>> ag.sparse([{7: 0.5, 2: 1.0}], dim=10)[0].indices.tolist()
        [2, 7]
        """
        return self._indices

    @property
    def values(self) -> np.ndarray:
        """Those of the stored entries, in the order of `indices`.

        >>> import arrowgpu as ag
        >>> ag.sparse([{7: 0.5, 2: 1.0}], dim=10)[0].values.tolist()
        [1.0, 0.5]
        """
        return self._values

    @property
    def dim(self) -> int:
        """The width, zeros included.

        >>> import arrowgpu as ag
        >>> ag.sparse([{7: 0.5, 2: 1.0}], dim=10)[0].dim
        10
        """
        return self._dim

    @property
    def shape(self) -> tuple[int]:
        """That of the dense row.

        >>> import arrowgpu as ag
        >>> ag.sparse([{7: 0.5, 2: 1.0}], dim=10)[0].shape
        (10,)
        """
        return (self._dim,)

    def to_dict(self) -> dict[str, Any]:
        """`{"dim": …, "indices": […], "values": […]}` in Python numbers, which `ag.sparse` reads.

        >>> import arrowgpu as ag
        >>> ag.sparse([{7: 0.5, 2: 1.0}], dim=10)[0].to_dict()
        {'dim': 10, 'indices': [2, 7], 'values': [1.0, 0.5]}
        """
        return {"dim": self._dim, "indices": self._indices.tolist(), "values": widened(self._values).tolist()}

    # Before pandas 3.1, `Series.to_json` asks an object for this name.
    toDict = to_dict

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a sparse row has no dense array to share; allow a copy")
        dense = np.zeros(self._dim, self._values.dtype)
        dense[self._indices] = self._values
        return dense if dtype is None else dense.astype(dtype, copy=False)

    def __len__(self) -> int:
        return self._dim

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, Integral):
            return np.asarray(self)[key]
        index = range(self._dim)[int(key)]
        at = np.searchsorted(self._indices, index)
        stored = at < len(self._indices) and self._indices[at] == index
        return self._values[at] if stored else self._values.dtype.type(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._indices, self._values, self._dim)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SparseRow):
            return NotImplemented
        (indices, values), (other_indices, other_values) = self._nonzero(), other._nonzero()
        same_places = self._dim == other._dim and np.array_equal(indices, other_indices)
        return same_places and np.array_equal(values, other_values, equal_nan=True)

    def __hash__(self) -> int:
        indices, values = self._nonzero()
        return hash((indices.astype(np.int64).tobytes(), canonical(values.astype(np.complex128)).tobytes()))

    def __str__(self) -> str:
        """Every entry, with the digits that read back exactly: this is what `to_csv` writes."""
        values = ", ".join(map(str, widened(self._values)))
        return f'{{"dim": {self._dim}, "indices": {self._indices.tolist()}, "values": [{values}]}}'

    def __repr__(self) -> str:
        spec = "d" if self._values.dtype.kind in "iu" else ".4g"
        first = slice(_ENTRIES_SHOWN)
        pairs = zip(self._indices[first].tolist(), widened(self._values[first]).tolist(), strict=True)
        more = ", ..." if len(self._indices) > _ENTRIES_SHOWN else ""
        return "{" + ", ".join(f"{index}: {value:{spec}}" for index, value in pairs) + more + "}"

    def _key(self) -> bytes:
        """Bytes that are equal where two rows of one column are."""
        indices, values = self._nonzero()
        return indices.astype(np.int64).tobytes() + canonical(values).tobytes()

    def _sort_key(self) -> tuple[Any, ...]:
        """Sorts as the dense rows would: an earlier entry decides by its sign, since the other has a zero."""
        indices, values = self._nonzero()
        numbers = zip(
            np.where(np.isnan(values), np.inf, values.real).tolist(), values.imag.tolist(), strict=True
        )
        signed = [
            (1, -index, number) if number > (0, 0) else (-1, index, number)
            for index, number in zip(indices.tolist(), numbers, strict=True)
        ]
        return (*signed, (0,))

    def _nonzero(self) -> tuple[np.ndarray, np.ndarray]:
        values = widened(self._values)
        kept = values != 0
        return self._indices[kept], values[kept]
