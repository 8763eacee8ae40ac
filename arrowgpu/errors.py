"""Errors and warnings. Each error is an `ArrowGpuError` and the built-in that fits it."""

import sys
import warnings
from contextvars import ContextVar
from inspect import currentframe


class ArrowGpuError(Exception):
    """The base of every error that arrowgpu raises.

    Examples
    --------
    >>> import arrowgpu as ag
    >>> try:
    ...     ag.tensor([[1, 2], [3]])
    ... except ag.ArrowGpuError as error:
    ...     print(isinstance(error, ValueError))
    True
    """


class InvalidValueError(ArrowGpuError, ValueError):
    """An argument or the data has the right type and a wrong value."""


class InvalidTypeError(ArrowGpuError, TypeError):
    """An argument or the data is of a kind that cannot serve."""


class OutOfRangeError(ArrowGpuError, IndexError):
    """A position lies outside the column."""


class UnknownColumnError(ArrowGpuError, KeyError, ValueError):
    """The frame has no column of that name."""

    # KeyError would print the message's repr.
    __str__ = Exception.__str__


class OutOfMemoryError(ArrowGpuError, MemoryError):
    """The work does not fit the device or `memory_limit`."""


class DeviceError(ArrowGpuError, RuntimeError):
    """A GPU was asked for and cannot be used."""


class MissingPackageError(ArrowGpuError, ImportError):
    """An optional package is needed and not installed."""


class VectorWarning(UserWarning):
    """Some rows hold no usable vector and were treated as missing.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd, warnings
    >>> s = pd.Series(ag.tensor([[float("nan")], [1.0]]))
    >>> with warnings.catch_warnings(action="ignore", category=ag.VectorWarning):
    ...     s.gpuvec.kneighbors([0])[1]
    array([[1]])
    """


LESS_MEMORY = "free other arrays, or work on fewer rows at a time"


# The libraries that we reach into, and the releases of each that the tests have passed on.
_TESTED_RELEASES = {"cudf": "26.2 to 26.10", "cuvs": "26.10"}


def unsupported_release(library: str, cause: BaseException, way_out: str) -> MissingPackageError:
    """For a library that imports, and lacks something that we call."""
    found = getattr(sys.modules.get(library), "__version__", "of unknown version")
    tested = _TESTED_RELEASES.get(library)
    return MissingPackageError(
        f"arrowgpu cannot work with {library} {found} ({cause}); {way_out}, or install "
        + (f"a tested release, {tested}" if tested else "another release")
    )


def is_foreign_lack_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) and not isinstance(error, ArrowGpuError)


class about:
    """A context that names `subject` (a column, a file) in errors from layers that do not know it."""

    __slots__ = ("_subject",)

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, ArrowGpuError):
            error.args = (f"{self._subject}: {error}",)
        elif is_foreign_lack_of_memory(error):
            raise OutOfMemoryError(f"{self._subject}: out of memory ({error}); {LESS_MEMORY}") from None


_collected: ContextVar[list[str] | None] = ContextVar("arrowgpu_warnings", default=None)


class collecting_warnings:
    """A context that gives this thread's warnings as a list of messages, for whoever is to raise them."""

    __slots__ = ("_token",)

    def __enter__(self) -> list[str]:
        messages: list[str] = []
        self._token = _collected.set(messages)
        return messages

    def __exit__(self, *error: object) -> None:
        _collected.reset(self._token)


class Advice(str):
    """The message of a plain `UserWarning`: the answer is as asked, and the question was probably a mistake.

    It is collected beside the messages of `VectorWarning`s, which some programs make errors of.
    """

    __slots__ = ()


def category_of(message: str) -> type[Warning]:
    return UserWarning if isinstance(message, Advice) else VectorWarning


def warn(message: str, category: type[Warning] | None = None) -> None:
    """Raise a warning that points at the caller's line rather than ours or pandas'."""
    if category in (None, VectorWarning) and (messages := _collected.get()) is not None:
        messages.append(message)
        return
    frame, level = currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("arrowgpu.", "pandas.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(str(message), category or category_of(message), stacklevel=level)
