"""What the caller of `read` said about a file, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError, UnknownColumnError
from arrowgpu.extensions.raw_csr import check_dim, check_index_base
from arrowgpu.extensions.tensor_type import value_type_from

MATRIX_COLUMN = "vector"
"""The name of the column that a file holding only a matrix gives."""

_NAMES_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Request:
    """`dim` and `index_base` are one value for every sparse column, or one for each name."""

    vectors: tuple[str, ...] | None = None
    dim: int | dict[str, int] | None = None
    index_base: int | dict[str, int] | None = None
    dtype: np.dtype | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    memory_map: bool = False

    @classmethod
    def checked(
        cls,
        vectors: Any,
        dim: Any,
        index_base: Any,
        dtype: Any,
        encoding: Any,
        delimiter: Any,
        header: Any,
        memory_map: Any,
    ) -> Self:
        if vectors is not None:
            if not isinstance(vectors, Iterable) or isinstance(vectors, bytes):
                raise InvalidTypeError(f"vectors must be a list of column names, not {vectors!r}")
            # Files keep every column name as text.
            vectors = (vectors,) if isinstance(vectors, str) else tuple(map(str, vectors))
        if delimiter is not None and not _is_delimiter(delimiter):
            raise InvalidValueError(f"delimiter must be one ASCII character, such as ';', not {delimiter!r}")
        if header is not None and not isinstance(header, bool):
            raise InvalidTypeError(f"header must be True, False or None, not {header!r}")
        if not isinstance(memory_map, bool):
            raise InvalidTypeError(f"memory_map must be True or False, not {memory_map!r}")
        if memory_map and dtype is not None:
            raise InvalidValueError(
                "dtype= would convert the vectors in memory, and memory_map=True leaves them in the file; "
                "leave one out"
            )
        dtype = None if dtype is None else value_type_from(dtype)
        dim, index_base = _each(dim, check_dim), _each(index_base, check_index_base)
        return cls(vectors, dim, index_base, dtype, encoding, delimiter, header, memory_map)

    def dim_of(self, name: str) -> int | None:
        return self.dim.get(name) if isinstance(self.dim, dict) else self.dim

    def index_base_of(self, name: str) -> int | None:
        return self.index_base.get(name) if isinstance(self.index_base, dict) else self.index_base

    def insists_on(self, name: str) -> bool:
        return name in self._named()

    def check_names(self, columns: list[str]) -> None:
        for name in self._named():
            if name not in columns:
                more = ", …" if len(columns) > _NAMES_SHOWN else ""
                shown = ", ".join(map(repr, columns[:_NAMES_SHOWN]))
                raise UnknownColumnError(f"there is no column {name!r}; the columns are {shown}{more}")

    def _named(self) -> list[str]:
        by_name = [setting for setting in (self.dim, self.index_base) if isinstance(setting, dict)]
        return [name for names in (self.vectors or (), *by_name) for name in names]


def _each(setting: Any, check: Any) -> Any:
    if isinstance(setting, Mapping):
        return {str(name): check(value) for name, value in setting.items()}
    return None if setting is None else check(setting)


def _is_delimiter(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n'
