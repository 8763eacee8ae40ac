"""Errors across the wire: what a server says of one, and what a client raises on hearing it."""

import json
import logging
import os
import re
import traceback

import pyarrow as pa
from pyarrow import flight

from arrowgpu import errors
from arrowgpu.errors import ArrowGpuError, InvalidValueError
from arrowgpu.io.paths import FileError

log = logging.getLogger("arrowgpu.flight")

# A message travels in gRPC's trailers, several times over, and those may take 8 KiB.
_MESSAGE_BYTES = 800
_PATH = re.compile(r"(?<![\w.)\]])(/[^\s/'\"():]+){2,}")


class UnknownTableError(ArrowGpuError, KeyError, ValueError):
    """The server has no table of that name."""

    __str__ = Exception.__str__


class LimitError(InvalidValueError):
    """A request is past one of the server's stated limits."""


class ServerError(ArrowGpuError, RuntimeError):
    """The server failed, through no fault of the request."""


class TokenError(ArrowGpuError, PermissionError):
    """The server did not accept the token."""


class UnreachableError(ArrowGpuError, ConnectionError):
    """The server did not answer, or went away."""


class TimedOutError(ArrowGpuError, TimeoutError):
    """The server did not answer in time."""


# The most specific first.
_KINDS: dict[str, type[ArrowGpuError]] = {
    "table": UnknownTableError,
    "column": errors.UnknownColumnError,
    "limit": LimitError,
    "value": InvalidValueError,
    "type": errors.InvalidTypeError,
    "position": errors.OutOfRangeError,
    "memory": errors.OutOfMemoryError,
    "device": errors.DeviceError,
    "package": errors.MissingPackageError,
    "disk": FileError,
    "internal": ServerError,
}


def as_ours(error: Exception) -> ArrowGpuError:
    """What a client may be told of `error`. Anything more is for the server's log."""
    ours = _as_ours(error)
    # The frames hold tables, and would keep them until the next collection of cycles.
    traceback.clear_frames(error.__traceback__)
    return type(ours)(str(ours))


def _as_ours(error: Exception) -> ArrowGpuError:
    if isinstance(error, errors.MissingPackageError | errors.DeviceError):
        return type(error)(_PATH.sub("...", str(error)))
    if isinstance(error, OSError) and (error.errno or isinstance(error, FileError)):
        log.error("the data folder failed: %s", error)
        cause = os.strerror(error.errno) if error.errno else "see its log"
        return FileError(f"the server could not write to its data folder ({cause}); check its disk")
    if isinstance(error, ArrowGpuError):
        return error
    if isinstance(error, MemoryError):
        return errors.OutOfMemoryError("the server is out of memory; drop a table, or ask for less")
    if isinstance(error, UnicodeDecodeError):
        return InvalidValueError("the request holds a name or text that is not UTF-8; encode it again")
    if isinstance(error, pa.ArrowException | flight.FlightError):
        return InvalidValueError(f"Arrow cannot handle this data: {first_line(error)}")
    if isinstance(error, NotImplementedError):
        return errors.InvalidTypeError(f"a column's type cannot serve here ({first_line(error)}); cast it")
    log.error("a call failed", exc_info=error)
    return ServerError("the server met an error of its own; its log has the details")


def told(error: ArrowGpuError) -> tuple[str, bytes]:
    """The message and the `extra_info` of the Flight error that stands for `error`."""
    kind = next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "internal")
    message = shortened(str(error))
    detail = json.dumps({"kind": kind, "message": message}, ensure_ascii=False)
    return message, detail.encode()


def from_flight(error: Exception, address: str) -> ArrowGpuError:
    try:
        detail = json.loads(getattr(error, "extra_info", b""))
        return _KINDS.get(detail["kind"], ServerError)(detail["message"])
    except (ValueError, KeyError, TypeError):
        pass
    if isinstance(error, flight.FlightUnauthenticatedError | flight.FlightUnauthorizedError):
        return TokenError(f"{address} needs a token and did not accept this one; pass its own as token=")
    if isinstance(error, flight.FlightTimedOutError):
        return TimedOutError(f"{address} did not answer in time; try again, or raise timeout=")
    if isinstance(error, flight.FlightUnavailableError | flight.FlightCancelledError):
        return UnreachableError(
            f"{address} did not answer ({first_line(error)}); check that the server is running, and that "
            "the address starts with grpc+tls:// if it uses TLS"
        )
    return ServerError(f"{address} failed ({first_line(error)}); check that it is an arrowgpu server")


def shortened(message: str) -> str:
    printable = message if message.isprintable() else "".join(map(_shown, message[:_MESSAGE_BYTES]))
    encoded = printable.encode()
    return (
        printable
        if len(encoded) <= _MESSAGE_BYTES
        else encoded[:_MESSAGE_BYTES].decode(errors="ignore") + "..."
    )


def first_line(error: Exception) -> str:
    """Without the traceback and the debugging context that Arrow and gRPC append."""
    return re.split(r"\n|\.? Detail: |\.? gRPC client debug context", str(error), maxsplit=1)[0]


def _shown(character: str) -> str:
    return character if character.isprintable() else " "
