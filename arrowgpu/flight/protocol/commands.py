"""Commands: versioned JSON objects, each field checked before anything reads it."""

import json
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.flight.protocol import filters, limits
from arrowgpu.flight.protocol.values import read_query, read_value
from arrowgpu.metrics import Metric, as_metric
from arrowgpu.search.arguments import checked_k, checked_radius
from arrowgpu.search.constraints import DEFAULT_JOIN_K, DEFAULT_K, Constraints, read_constraints

VERSION = 1
NAME_BYTES = 255
NO_QUERY: Any = object()

INDEX_OPTIONS = "n_lists", "bits", "graph_degree", "random_state"

_CACHED_BYTES = 4096
_MATCHING = "table", "k", "metric", "max_distance", "exact", "effort", "fragments"
_FIELDS = {
    "put": ("table", "mode", "rows", "nbytes"),
    "get": ("table", "columns", "fragments"),
    "search": (*_MATCHING, "on", "columns", "where", "query", "single"),
    "join": (*_MATCHING, "on", "left_on", "right_on", "by", "how", "suffixes"),
    "eval": ("expression", "into", "values", "fragments"),
    "tables": (),
    "describe": ("table",),
    "drop": ("table",),
    "build_index": ("table", "kind", "on", "metric", "recall", "originals", *INDEX_OPTIONS),
    "drop_index": ("table", "on"),
    "health": (),
}
_REQUIRED = "table", "expression", "into"


@dataclass(slots=True, eq=False)
class Command:
    """Shared between the calls that sent the same text, so never changed."""

    name: str
    table: str = ""
    mode: str = "replace"
    rows: int = 0
    nbytes: int = 0
    fragments: bool = False
    k: int | None = None
    metric: Metric = Metric.EUCLIDEAN
    max_distance: float | None = None
    columns: tuple[str, ...] | None = None
    where: Any = None
    exact: bool = False
    effort: int | None = None
    query: Any = NO_QUERY
    single: bool = False
    on: str | None = None
    left_on: str | None = None
    right_on: str | None = None
    by: tuple[str, ...] | None = None
    how: str = "inner"
    suffixes: Any = ("_left", "_right")
    expression: str = ""
    into: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    kind: str = "ivf"
    n_lists: int | None = None
    bits: int | None = None
    graph_degree: int | None = None
    random_state: int | None = None
    originals: str | None = None
    recall: float | None = None
    constraints: Constraints = field(default=Constraints(DEFAULT_K))
    """The fields of those names, with their defaults applied."""
    states_metric: bool = False
    filter_key: str | None = None
    """The same text for the same `where`."""
    scan_key: Hashable = None
    """Equal for searches that one scan can answer."""


def encode(command: str, **fields: Any) -> bytes:
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        text = json.dumps({"version": VERSION, "command": command, **given}, default=_plain).encode()
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"{command}: an argument cannot be sent to a server ({error})") from None
    limits.check_command(len(text))
    return text


def parse(text: bytes, expected: Collection[str]) -> Command:
    """`expected` names the commands that this kind of call takes."""
    command = _remembered(text) if len(text) <= _CACHED_BYTES else _parse(text)
    if command.name not in expected:
        raise InvalidValueError(
            f"this kind of Flight call takes the commands {', '.join(expected)}, and found {command.name}; "
            "see the protocol in docs/internals/flight-protocol.md"
        )
    return command


def table_name(name: Any) -> str:
    if not isinstance(name, str):
        raise InvalidTypeError(f"a table's name must be text, not {name!r:.60}")
    if not name or not name.isprintable() or len(name.encode()) > NAME_BYTES:
        raise InvalidValueError(
            f"a table's name must be 1 to {NAME_BYTES} bytes of printable text, and found {name!r:.60}"
        )
    return name


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    raise TypeError(f"found {value!r:.60}; give a number, text or a list")


def _parse(text: bytes) -> Command:
    limits.check_command(len(text))
    try:
        given = json.loads(text.decode())
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise InvalidValueError(
            f'expected a JSON object such as {{"version": {VERSION}, "command": "get", "table": "papers"}}, '
            f"and found {text[:60]!r}"
        )
    version, name = given.pop("version", None), given.pop("command", None)
    if type(version) is not int or version != VERSION:
        raise InvalidValueError(
            f"this server speaks version {VERSION} of the protocol, and the command's version is "
            f"{version!r:.40}; state that version, or upgrade the server"
        )
    if not isinstance(name, str) or name not in _FIELDS:
        raise InvalidValueError(f"unknown command {name!r:.60}; use one of {', '.join(_FIELDS)}")
    legal, command = _FIELDS[name], Command(name)
    for key, value in given.items():
        if key not in legal:
            raise InvalidValueError(f"{name} has no field {key!r:.60}; it has {', '.join(legal) or 'none'}")
        if value is not None or key == "query":
            setattr(command, key, _READERS[key](key, value))
    for key in _REQUIRED:
        if key in legal and not getattr(command, key):
            raise InvalidValueError(f"{name} needs the field {key!r}, and it must not be empty")
    command.states_metric = given.get("metric") is not None
    command.filter_key = None if command.where is None else json.dumps(given["where"])
    command.constraints = wanted = read_constraints(
        DEFAULT_JOIN_K if name == "join" else DEFAULT_K,
        **{key: getattr(command, key) for key in Constraints._fields},
    )
    # A scan for the largest k answers the smaller ones too.
    scanned = command.table, command.on, command.metric, command.filter_key, wanted._replace(k=None)
    command.scan_key = *scanned, wanted.k is None, command.exact, command.effort
    return command


_remembered = lru_cache(maxsize=256)(_parse)


def _wrong(key: str, expected: str, value: Any) -> InvalidTypeError:
    return InvalidTypeError(f"{key} must be {expected}, not {value!r:.60}")


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise _wrong(key, "text", value)
    return value


def _names(key: str, value: Any) -> tuple[str, ...]:
    return tuple(_text(key, name) for name in (value if isinstance(value, list) else [value]))


def _flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise _wrong(key, "true or false", value)
    return value


def _count(key: str, value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise _wrong(key, "a whole number, 0 or more", value)
    return value


def _number(key: str, value: Any) -> Any:
    if type(value) not in (int, float) or (type(value) is int and value.bit_length() > 64):
        raise _wrong(key, "a number that fits 64 bits", value)
    return value


def _mode(key: str, value: Any) -> str:
    if value not in ("replace", "append"):
        raise InvalidValueError(f"mode must be 'replace' or 'append', not {value!r:.60}")
    return value


def _suffixes(key: str, value: Any) -> Any:
    return (
        [item if item is None else _text(key, item) for item in value] if isinstance(value, list) else value
    )


def _values(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(key, "an object that maps names to values", value)
    return {name: read_value(f"values[{name!r:.40}]", item) for name, item in value.items()}


_READERS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("on", "left_on", "right_on", "how", "expression", "into", "kind", "originals"), _text),
    **dict.fromkeys(("rows", "nbytes", "effort", *INDEX_OPTIONS), _count),
    **dict.fromkeys(("fragments", "exact", "single"), _flag),
    **dict.fromkeys(("columns", "by"), _names),
    "table": lambda _, value: table_name(value),
    "mode": _mode,
    "k": lambda key, value: checked_k(_number(key, value)),
    "metric": lambda key, value: as_metric(_text(key, value)),
    "max_distance": lambda key, value: checked_radius(_number(key, value)),
    "recall": _number,
    "where": lambda _, value: filters.from_json(value),
    "query": read_query,
    "suffixes": _suffixes,
    "values": _values,
}
