"""What the accessor needs from a dataframe library."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from arrowgpu.errors import about
from arrowgpu.extensions.sparse_array import SparseVectorArray
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.extensions.vector_array import VectorArray
from arrowgpu.filters.triples import Triple
from arrowgpu.frames.cudf.proxies import in_pandas
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

Shape: TypeAlias = tuple[int, ...]


def as_array(rows: Vectors) -> VectorArray:
    """`rows` as a pandas column, which also knows how to move and export them."""
    return TensorArray(rows) if isinstance(rows, Dense) else SparseVectorArray(rows)


class Adapter(ABC):
    """A frame or a series, for the length of one call. A series acts as a frame of one column.

    Columns are addressed by position, because their names may repeat and need not be strings.
    """

    library: ClassVar[str]
    holds: ClassVar[frozenset[str]]
    """The kinds of memory, of "cpu" and "cuda", that the library's vector columns can lie in."""

    def __init__(self, data: Any, is_series: bool) -> None:
        self.data = data
        self.is_series = is_series

    def __len__(self) -> int:
        return len(self.data)

    @property
    def device(self) -> str:
        """Where the library keeps its ordinary columns, and so where `take` wants its arrays."""
        return "cpu"

    def describe(self, at: int) -> str:
        """The column as messages name it."""
        name = self.names()[at]
        return "the column" if self.is_series and name in (None, "") else f"column {name!r}"

    def read(self, at: int) -> Vectors:
        """The column's rows, in place where its layout allows."""
        with about(self.describe(at)):
            return self.vectors(at)

    def labels(self) -> Any:
        """The index, or None where the library has none."""
        return None

    def lines_up_with(self, other: "Adapter") -> bool:
        """Whether both have the same index, or one has none."""
        ours, theirs = self.labels(), other.labels()
        if ours is None or theirs is None or ours is theirs:
            return True
        if hasattr(ours, "to_pandas") != hasattr(theirs, "to_pandas"):
            ours, theirs = (
                in_pandas(i.to_pandas()) if hasattr(i, "to_pandas") else i for i in (ours, theirs)
            )
        return bool(ours.equals(theirs))

    def evaluated(self, expression: Any) -> Any:
        """The column that an expression of the frame's own library gives. Raises `ValueError` if it fails."""
        raise NotImplementedError

    def blank_columns(self) -> list[int]:
        """The columns whose type does not say what vectors they might hold, and which have no value to."""
        return []

    @abstractmethod
    def names(self) -> Sequence[Hashable]: ...

    @abstractmethod
    def type_name(self, at: int) -> str: ...

    @abstractmethod
    def vector_columns(self) -> list[int]:
        """The columns that are typed as vectors or look like them, without reading their rows."""

    @abstractmethod
    def is_typed(self, at: int) -> bool:
        """Whether the column's type itself says that it holds vectors."""

    @abstractmethod
    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        """The column's rows, or the `first` of them. `fallback_shape` serves where no row tells the shape."""

    @abstractmethod
    def numbers(self, at: int) -> Array | None:
        """The values of a column of plain numbers, masked where null. None for any other column."""

    @abstractmethod
    def flags(self, at: int) -> Array | None:
        """The values of a boolean column, with False for null. None for any other column."""

    @abstractmethod
    def passes(self, at: int, triple: Triple) -> Array:
        """The rows that pass, by the meaning that `arrowgpu.filters` gives. It refuses with a `TypeError`."""

    @abstractmethod
    def take(self, positions: Array, columns: Sequence[int], added: Mapping[str, Array]) -> Any:
        """A frame of `columns` at `positions`, followed by the `added` columns."""

    @abstractmethod
    def without(self, columns: Collection[int]) -> Any:
        """The frame or series with int8 zeros standing in for these columns."""

    @abstractmethod
    def replace(self, columns: Mapping[int, Vectors]) -> Any:
        """A new frame or series in which these columns hold the given rows."""
