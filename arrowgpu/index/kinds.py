"""The kinds of index by name, and what each can take."""

from collections.abc import Iterable
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.index.structure import Structure
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

KINDS = ("flat", "ivf", "cagra")


def kind_named(name: Any) -> type[Structure]:
    if not isinstance(name, str) or name not in KINDS:
        raise InvalidValueError(f"unknown kind of index {name!r}; use one of {', '.join(map(repr, KINDS))}")
    return getattr(import_module(f"arrowgpu.index.{name}"), name.title())


def check_options(kind: type[Structure], given: Iterable[str]) -> None:
    for name in given:
        if name not in kind.options:
            legal = f"it takes {', '.join(kind.options)}" if kind.options else "it takes no options"
            raise InvalidValueError(f"{name}= does not apply to a {kind.kind} index; {legal}")


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def whole_option(name: str, value: Any, least: int, most: int) -> int:
    if not is_whole(value):
        raise InvalidTypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value <= most:
        raise InvalidValueError(f"{name} must be from {least} to {most:,}, not {value}")
    return int(value)


def settled_place(kind: type[Structure], place: str | None) -> str | None:
    if kind.kind != "cagra":
        return place
    if place == "host":
        raise InvalidValueError(
            "a cagra index reads its rows on the device; to keep them on the host, use 'ivf' with bits=1"
        )
    return "device"


def absorbed_share(structure: Structure) -> float:
    """How many rows, for each that it covers, are worth extending it by. A graph has to be built anew."""
    return 1 / 8 if structure.kind == "cagra" else 1 / 32


def check_value_type(rows: Dense | Sparse, metric: Metric) -> None:
    """By the type alone: a column with no values yet will be given some."""
    typical = Dense(np.zeros((1, 1), rows.dtype)) if isinstance(rows, Dense) else rows[:0]
    comparable_queries(typical, typical, metric)


def check_suits(kind: type[Structure], rows: Dense | Sparse, metric: Metric) -> None:
    if kind.kind == "flat":
        return
    if isinstance(rows, Sparse):
        raise InvalidTypeError(
            f"the kind {kind.kind!r} needs dense vectors and these are sparse; use build_index('flat'), "
            "which keeps their posting lists"
        )
    if not metric.is_product:
        legal = ", ".join(repr(one.value) for one in Metric if one.is_product)
        raise InvalidValueError(
            f"the kind {kind.kind!r} ranks by {legal}, not by {metric.value!r}; use build_index('flat')"
        )
