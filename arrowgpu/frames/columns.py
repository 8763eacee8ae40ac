"""Finding columns by name, and finding and reading the vector column."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from pandas.api.types import is_hashable

from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, UnknownColumnError
from arrowgpu.frames import mirrors
from arrowgpu.frames.adapter import Adapter
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

_ROWS_SAMPLED = 64
_NAMES_SHOWN = 20

UNKNOWN_SHAPE = (1,)
"""The cell shape in which a plain column with no value is read."""


def columns_named(frame: Adapter, name: Any, argument: str) -> list[int]:
    """The position of each column called `name`, which the caller gave as `argument`."""
    return _places_of(frame.names(), name, argument)


def _places_of(names: Sequence[Hashable], name: Any, argument: str) -> list[int]:
    if not is_hashable(name):
        raise InvalidTypeError(f"{argument} takes a column's name, not a {type(name).__name__}")
    found = [at for at, candidate in enumerate(names) if _same_name(candidate, name)]
    if not found:
        raise UnknownColumnError(f"{argument}: there is no column {name!r}; the columns are {_listed(names)}")
    return found


def column_named(frame: Adapter, name: Any, argument: str) -> int:
    found = columns_named(frame, name, argument)
    if len(found) > 1:
        raise InvalidValueError(f"{argument}: {len(found)} columns are called {name!r}; rename all but one")
    return found[0]


def selected_columns(frame: Adapter, names: Any, argument: str) -> list[int]:
    """The positions for one name or a list of them, in that order and each once."""
    return places_named(frame.names(), names, argument)


def places_named(header: Sequence[Hashable], names: Any, argument: str) -> list[int]:
    """As `selected_columns`, among the names of a frame that is yet to be made."""
    # A tuple is one name where columns have several levels.
    one = isinstance(names, str) or not isinstance(names, Iterable) or getattr(names, "ndim", None) == 0
    if one or (isinstance(names, tuple) and names in header):
        names = [names]
    return list(dict.fromkeys(at for name in names for at in _places_of(header, name, argument)))


def vector_columns(frame: Adapter) -> list[int]:
    """The columns that hold vectors. Beside others, lists of uneven length (tags, tokens) do not count."""
    candidates = frame.vector_columns()
    if len(candidates) < 2:
        return candidates
    return [at for at in candidates if frame.is_typed(at) or _starts_as_vectors(frame, at)] or candidates


def vector_column(frame: Adapter, on: Any = None, argument: str = "on") -> int:
    """The column named `on`, or else the only one that holds vectors. An error suggests `argument`."""
    if frame.is_series:
        return 0
    if on is not None:
        return column_named(frame, on, "on")
    # With no value in any of them, it makes no difference which blank column is searched.
    found = vector_columns(frame) or frame.blank_columns()[:1]
    if len(found) == 1:
        return found[0]
    if not found:
        raise no_vector_column(frame, argument)
    names = frame.names()
    raise InvalidValueError(
        f"the frame has {len(found)} vector columns, {_listed([names[at] for at in found])}; "
        f"choose one with {argument}="
    )


def top_level(name: Any) -> Any:
    """Under a MultiIndex, pandas and cuDF call an added column ("_distance", "")."""
    return name[0] if type(name) is tuple and name and not any(name[1:]) else name


def no_vector_column(frame: Adapter, argument: str = "on") -> InvalidValueError:
    return InvalidValueError(
        f"the frame has no vector column among {_listed(frame.names())}; name one with {argument}=, "
        "or make one with ag.tensor, or with ag.sparse from dicts"
    )


def _starts_as_vectors(frame: Adapter, at: int) -> bool:
    try:
        frame.vectors(at, first=_ROWS_SAMPLED, fallback_shape=(1,))
    except ArrowGpuError:
        return False
    return True


def _same_name(first: Hashable, second: Hashable) -> bool:
    # pd.NA is a legal name, and comparing with it gives no boolean.
    return first is second or (hash(first) == hash(second) and first == second)


def _listed(names: Sequence[Hashable]) -> str:
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return f"[{shown}]{more}"


def vectors_in(frame: Adapter, at: int) -> Vectors:
    """A vector column, with whatever copy `to_gpu` keeps of it."""
    rows = frame.vectors(at, fallback_shape=UNKNOWN_SHAPE)
    return mirrors.original_of(rows) if "cuda" not in frame.holds and isinstance(rows, Dense) else rows
