"""The distances. Smaller is nearer in all of them."""

from enum import StrEnum
from typing import Any

from arrowgpu.errors import InvalidValueError


class Metric(StrEnum):
    EUCLIDEAN = "euclidean"
    SQEUCLIDEAN = "sqeuclidean"
    COSINE = "cosine"
    DOT = "dot"


def as_metric(name: Any) -> Metric:
    try:
        return Metric(name)
    except ValueError:
        legal = ", ".join(repr(metric.value) for metric in Metric)
        raise InvalidValueError(f"unknown metric {name!r}; use one of {legal}") from None
