"""Where work runs and how much memory it may take."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from types import MappingProxyType
from typing import Any

from arrowgpu.errors import InvalidTypeError, InvalidValueError, about

SMALLEST_MEMORY_LIMIT = 1 << 20

_process_wide: dict[str, Any] = {}
_scoped: ContextVar[Mapping[str, Any]] = ContextVar("arrowgpu_options", default=MappingProxyType({}))


def set_options(**options: Any) -> None:
    """Set options for the whole process.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where work runs. "auto" uses a GPU where one is usable; asking for CUDA never falls back.
        The default is the environment's ``ARROWGPU_DEVICE``, or "auto".
    memory_limit : int or None
        Bytes that arrowgpu may allocate on a device for work and caches. None, the default, is no limit.
    progress : bool
        Whether work that lasts over two seconds shows a bar, in terminals and notebooks. True by default.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> ag.set_options(memory_limit=8 << 30)
    >>> ag.set_options(memory_limit=None)
    """
    _process_wide.update(_checked(options))


@contextmanager
def option_context(**options: Any) -> Iterator[None]:
    """Set the options of `set_options` inside a ``with`` block, for this thread or task alone.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> with ag.option_context(device="cpu"):
    ...     pass
    """
    token = _scoped.set({**_scoped.get(), **_checked(options)})
    try:
        yield
    finally:
        _scoped.reset(token)


def device() -> str:
    chosen: str | None = _current("device")
    if chosen is not None:
        return chosen
    from_environment = os.environ.get("ARROWGPU_DEVICE")
    if not from_environment:
        return "auto"
    with about("ARROWGPU_DEVICE"):
        return _check_device(from_environment)


def memory_limit() -> int | None:
    return _current("memory_limit")


def progress() -> bool:
    return _current("progress") is not False


def _current(name: str) -> Any:
    return _scoped.get().get(name, _process_wide.get(name))


def _check_device(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", value):
        raise InvalidValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {value!r}")
    return value


def _check_memory_limit(value: Any) -> int | None:
    if value is None:
        return None
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool):
        raise InvalidTypeError(f"memory_limit must be a whole number of bytes or None, not {value!r}")
    if value < SMALLEST_MEMORY_LIMIT:
        raise InvalidValueError(
            f"memory_limit is in bytes and must be at least {SMALLEST_MEMORY_LIMIT:,}, not {value!r}"
        )
    return int(value)


def _check_progress(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InvalidTypeError(f"progress must be True or False, not {value!r}")
    return value


_CHECKS = {"device": _check_device, "memory_limit": _check_memory_limit, "progress": _check_progress}


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options:
        if name not in _CHECKS:
            raise InvalidTypeError(f"unknown option {name!r}; the options are {', '.join(_CHECKS)}")
    return {name: _CHECKS[name](value) for name, value in options.items()}
