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
from arrowgpu.metrics import Metric, as_search_metric
from arrowgpu.search.arguments import checked_k, checked_radius
from arrowgpu.search.cutoff import DEFAULT_JOIN_K, DEFAULT_K, Cutoff, read_cutoff

VERSION = 1
NAME_BYTES = 255
NO_QUERY: Any = object()

INDEX_OPTIONS = "n_lists", "bits", "graph_degree", "random_state"

_CACHED_BYTES = 4096
_FINDING = "table", "k", "where", "columns", "exclude", "distinct", "per_group", "exact", "fragments"
_MATCHING = *_FINDING, "metric", "max_distance", "min_distance", "effort"
_CONSTRAINTS = "exclude", "distinct", "per_group", "min_distance", "diversity", "candidates"
_FIELDS = {
    "put": ("table", "mode", "key", "rows", "nbytes"),
    "delete": ("table", "where"),
    "get": ("table", "columns", "where", "fragments"),
    "search": (*_MATCHING, "on", "query", "single", "diversity", "candidates"),
    "hybrid_search": (*_FINDING, "queries", "single", "metrics", "weights", "candidates"),
    "join": (*_MATCHING, "on", "left_on", "right_on", "by", "how", "suffixes", "one_to_one"),
    "eval": ("expression", "into", "values", "fragments"),
    "tables": (),
    "describe": ("table",),
    "drop": ("table",),
    "build_index": ("table", "kind", "on", "metric", "recall", "originals", *INDEX_OPTIONS),
    "drop_index": ("table", "on"),
    "health": (),
}
_REQUIRED = "table", "expression", "into", "queries"


@dataclass(slots=True, eq=False)
class Command:
    """Shared between the calls that sent the same text, so never changed."""

    name: str
    table: str = ""
    mode: str = "replace"
    key: tuple[str, ...] = ()
    rows: int = 0
    nbytes: int = 0
    fragments: bool = False
    k: int | None = None
    metric: Metric = Metric.EUCLIDEAN
    max_distance: float | None = None
    columns: tuple[str, ...] | None = None
    where: Any = None
    exclude: dict[str, str] = field(default_factory=dict)
    """For each of the table's columns, the batch's that holds the values."""
    distinct: tuple[str, ...] | None = None
    per_group: int = 1
    min_distance: float | None = None
    diversity: float | None = None
    candidates: int | None = None
    one_to_one: bool = False
    queries: tuple[str, ...] = ()
    metrics: Any = None
    weights: Any = None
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
    cutoff: Cutoff = field(default=Cutoff(DEFAULT_K))
    """The fields of those names, with their defaults applied."""
    states_metric: bool = False
    filter_key: str | None = None
    """The same text for the same `where`."""
    scan_key: Hashable = None
    """Equal for searches that one scan can answer. None for one with constraints, which shares no scan."""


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
    _check_change(command)
    command.states_metric = given.get("metric") is not None
    command.filter_key = None if command.where is None else json.dumps(given["where"])
    command.cutoff = wanted = read_cutoff(
        DEFAULT_JOIN_K if name == "join" else DEFAULT_K,
        **{key: getattr(command, key) for key in Cutoff._fields},
    )
    # A scan for the largest k answers the smaller ones too.
    scanned = command.table, command.on, command.metric, command.filter_key, wanted._replace(k=None)
    if all(given.get(key) is None for key in _CONSTRAINTS):
        command.scan_key = *scanned, wanted.k is None, command.exact, command.effort
    return command


def _check_change(command: Command) -> None:
    if command.name == "delete" and command.where is None:
        raise InvalidValueError(
            "delete needs a filter, such as where=[('id', 'in', ids)]; to remove the whole table, use drop"
        )
    if command.mode == "upsert" and not command.key:
        raise InvalidValueError(
            "mode='upsert' needs the column or columns that identify a row, as in key='id'"
        )
    if command.key and command.mode != "upsert":
        raise InvalidValueError(
            f"key applies to mode='upsert', not to {command.mode!r}; state that mode, or leave key out"
        )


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
    if value not in ("replace", "append", "upsert"):
        raise InvalidValueError(f"mode must be 'replace', 'append' or 'upsert', not {value!r:.60}")
    return value


def _excluded(key: str, value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise _wrong(key, "an object that maps the table's columns to the batch's", value)
    return {_text(key, name): _text(f"{key}[{name!r:.40}]", own) for name, own in value.items()}


def _for_each(read: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    """A reader of one setting for all the searched columns, a list of them, or an object by name."""

    def read_each(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {_text(key, name): read(key, item) for name, item in value.items()}
        return [read(key, item) for item in value] if isinstance(value, list) else read(key, value)

    return read_each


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
    **dict.fromkeys(("fragments", "exact", "single", "one_to_one"), _flag),
    **dict.fromkeys(("columns", "by", "key", "distinct", "queries"), _names),
    **dict.fromkeys(("k", "per_group", "candidates"), lambda key, value: checked_k(_number(key, value), key)),
    **dict.fromkeys(
        ("max_distance", "min_distance"), lambda key, value: checked_radius(_number(key, value), key)
    ),
    **dict.fromkeys(("recall", "diversity"), _number),
    "table": lambda _, value: table_name(value),
    "mode": _mode,
    "metric": lambda key, value: as_search_metric(_text(key, value)),
    "metrics": _for_each(_text),
    "weights": _for_each(_number),
    "exclude": _excluded,
    "where": lambda _, value: filters.from_json(value),
    "query": read_query,
    "suffixes": _suffixes,
    "values": _values,
}
