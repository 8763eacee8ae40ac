"""What the caller of `read` said about a file, checked."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError, UnknownColumnError
from arrowgpu.extensions.raw_csr import check_dim, check_index_base
from arrowgpu.extensions.tensor_type import value_type_from

MATRIX_COLUMN = "vector"
"""The name of the column that a file holding only a matrix gives."""

_NAMES_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Request:
    """`dim` and `index_base` are one value for every sparse column, or one for each name.

    `columns` are those that are needed, or None for all. A reader may leave the others out.
    """

    vectors: tuple[str, ...] | None = None
    dim: int | dict[str, int] | None = None
    index_base: int | dict[str, int] | None = None
    dtype: np.dtype | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    memory_map: bool = False
    columns: tuple[str, ...] | None = None
    column_types: dict[str, pa.DataType] = field(default_factory=dict)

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
        columns: Any,
        column_types: Any,
    ) -> Self:
        vectors, columns = column_names(vectors, "vectors"), column_names(columns, "columns")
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
        types = _arrow_types(column_types)
        request = cls(
            vectors, dim, index_base, dtype, encoding, delimiter, header, memory_map, columns, types
        )
        for name in filter(request.insists_on, types):
            raise InvalidValueError(
                f"column {name!r} is named as a vector column and in column_types, which is for the other "
                "columns; leave it out there, and give the type of its values as dtype="
            )
        return request

    def dim_of(self, name: str) -> int | None:
        return self.dim.get(name) if isinstance(self.dim, dict) else self.dim

    def index_base_of(self, name: str) -> int | None:
        return self.index_base.get(name) if isinstance(self.index_base, dict) else self.index_base

    def insists_on(self, name: str) -> bool:
        return name in self._named()

    def names(self) -> list[str]:
        """Every column that the caller named."""
        return [*self._named(), *(self.columns or ()), *self.column_types]

    def about_only(self, names: Collection[str]) -> Self:
        """Without what it says of other columns."""

        def kept(setting: Any) -> Any:
            return (
                {name: one for name, one in setting.items() if name in names}
                if isinstance(setting, dict)
                else setting
            )

        vectors = None if self.vectors is None else tuple(name for name in self.vectors if name in names)
        columns = None if self.columns is None else tuple(name for name in self.columns if name in names)
        return replace(
            self,
            vectors=vectors,
            columns=columns,
            dim=kept(self.dim),
            index_base=kept(self.index_base),
            column_types=kept(self.column_types),
        )

    def _named(self) -> list[str]:
        by_name = [setting for setting in (self.dim, self.index_base) if isinstance(setting, dict)]
        return [name for names in (self.vectors or (), *by_name) for name in names]


def check_known(names: Iterable[str], columns: list[str]) -> None:
    for name in names:
        if name not in columns:
            more = ", …" if len(columns) > _NAMES_SHOWN else ""
            shown = ", ".join(map(repr, columns[:_NAMES_SHOWN]))
            raise UnknownColumnError(f"there is no column {name!r}; the columns are {shown}{more}")


def column_names(names: Any, argument: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not isinstance(names, Iterable) or isinstance(names, bytes):
        raise InvalidTypeError(f"{argument} must be a list of column names, not {names!r}")
    # Files keep every column name as text.
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(map(str, names)))


def _arrow_types(stated: Any) -> dict[str, pa.DataType]:
    if stated is not None and not isinstance(stated, Mapping):
        raise InvalidTypeError(f"column_types must be a dict such as {{'zip': 'string'}}, not {stated!r}")
    return {str(name): _arrow_type(name, kind) for name, kind in (stated or {}).items()}


def _arrow_type(name: Any, kind: Any) -> pa.DataType:
    """`kind` is a pyarrow type or its name, or what pandas takes as a dtype."""
    if isinstance(kind, pa.DataType):
        return kind
    # To pyarrow "float" is float32, which would round what pandas and Python mean by it.
    if isinstance(kind, str) and kind.lower() != "float":
        with suppress(ValueError):
            return pa.type_for_alias(kind)
    with suppress(TypeError, ValueError, SyntaxError, NotImplementedError):
        dtype = pd.api.types.pandas_dtype(kind)
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories is None:
            return pa.dictionary(pa.int32(), pa.string())
        if kind is not None and not isinstance(dtype, pd.CategoricalDtype):
            is_text = isinstance(dtype, np.dtype) and dtype.kind in "OU"
            return pa.string() if is_text else pa.array(pd.Series([], dtype=dtype)).type
    raise InvalidValueError(
        f"column_types gives column {name!r} the type {kind!r}; expected a pyarrow type, or a name such as "
        "'string', 'int64', 'float64', 'bool', 'category', 'date32' or 'timestamp[us]'"
    )


def _each(setting: Any, check: Any) -> Any:
    if isinstance(setting, Mapping):
        return {str(name): check(value) for name, value in setting.items()}
    return None if setting is None else check(setting)


def _is_delimiter(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n'
