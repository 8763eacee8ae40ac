"""Checks on an estimator's parameters. As in scikit-learn they run in `fit`, never in `__init__`."""

from collections.abc import Collection, Mapping
from math import inf
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from arrowgpu.errors import ArrowGpuError
from arrowgpu.metrics import Metric
from arrowgpu.vectors.value_types import nearest_float

T = TypeVar("T")

# scikit-learn's other names for our metrics.
_SYNONYMS = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
_OF_VECTORS = [metric for metric in Metric if metric is not Metric.MAXSIM]
LENGTHS = [metric for metric in _OF_VECTORS if metric is not Metric.DOT]
"""The metrics that are never negative, as densities, bandwidths and ratios of distances need."""
_MINKOWSKI = {1: Metric.MANHATTAN, 2: Metric.EUCLIDEAN, inf: Metric.CHEBYSHEV}


class InvalidParameterError(ArrowGpuError, ValueError, TypeError):
    """A parameter has the wrong type or value. scikit-learn's own error is both built-ins too."""


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InvalidParameterError(f"{name} must be a whole number of at least {least:,}, not {value!r:.60}")
    return int(value)


def real_number(
    name: str, value: Any, least: float = 0, *, above: bool = False, finite: bool = True
) -> float:
    """A number from `least`, or strictly `above` it. Never NaN."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    number = nearest_float(value) if is_number else np.nan
    if not least <= number or (above and number == least) or (finite and abs(number) == inf):
        lower = "" if least == -inf else f" above {least:g}" if above else f" of at least {least:g}"
        kind = "a finite number" if finite else "a number"
        raise InvalidParameterError(f"{name} must be {kind}{lower}, not {value!r:.60}")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidParameterError(f"{name} must be True or False, not {value!r:.60}")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[T]) -> T:
    for choice in choices:
        if value is choice or (isinstance(value, str) and value == choice):
            return choice
    legal = ", ".join(repr(str(choice)) if isinstance(choice, str) else repr(choice) for choice in choices)
    raise InvalidParameterError(f"{name} must be one of {legal}, not {value!r:.60}")


def metric_among(value: Any, metrics: Collection[Metric] = _OF_VECTORS) -> Metric:
    return one_of("metric", _SYNONYMS.get(value, value) if isinstance(value, str) else value, metrics)


def metric_with(
    value: Any,
    settings: Any,
    p: Any,
    metrics: Collection[Metric] = _OF_VECTORS,
    name: str = "metric_params",
) -> Metric:
    """From scikit-learn's `metric`, `metric_params` and `p`. As there, only "minkowski" reads `p`."""
    is_minkowski = isinstance(value, str) and value == "minkowski"
    settings = {} if settings is None else settings
    if not isinstance(settings, Mapping) or settings.keys() - ({"p"} if is_minkowski else set()):
        raise InvalidParameterError(
            f"{name} must be None, or hold only 'p' under metric='minkowski', not {settings!r:.60}; "
            "to weight the dimensions, scale the rows first"
        )
    if not is_minkowski:
        return metric_among(value, metrics)
    p = settings.get("p", p)
    metric = _MINKOWSKI.get(2 if p is None else real_number("p", p, finite=False))
    if metric is None:
        raise InvalidParameterError(f"p must be 1, 2 or inf, not {p!r:.60}")
    return metric


def check_algorithm(value: Any) -> None:
    """scikit-learn's choice of search structure, which changes nothing here."""
    one_of("algorithm", value, ("auto", "ball_tree", "brute", "kd_tree"))


def generator_from(random_state: Any) -> np.random.Generator:
    """A seed repeats; a RandomState or Generator is drawn from; None draws from NumPy's global state."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        source: Any = np.random if random_state is None else random_state
        return np.random.default_rng(source.randint(1 << 31, size=4))
    if not isinstance(random_state, Integral) or isinstance(random_state, bool) or random_state < 0:
        raise InvalidParameterError(
            "random_state must be None, a whole number of at least 0, or NumPy's RandomState or Generator, "
            f"not {random_state!r:.60}"
        )
    return np.random.default_rng(int(random_state))
