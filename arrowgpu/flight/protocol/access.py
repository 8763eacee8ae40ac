"""Who may reach a server: the address that it listens on, and its token."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyarrow import flight

from arrowgpu.errors import InvalidTypeError, InvalidValueError

# gRPC's headers may take 8 KiB in all.
_TOKEN = re.compile(r"[ -~]{1,4096}")
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")


def is_loopback(host: str) -> bool:
    """Decided from the text alone: a name could resolve to anything."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def listening_host(host: str, has_token: bool) -> str:
    """The host as a URI spells it, if a server may listen there."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
        spelled = f"[{address}]" if address.version == 6 else str(address)
    except ValueError:
        if not _HOST_NAME.fullmatch(host):
            raise InvalidValueError(
                f"--host must be an IP address or a host name, not {host!r:.80}"
            ) from None
        spelled = host
    if not has_token and not is_loopback(host):
        raise InvalidValueError(
            f"{host} is not a loopback address, so whoever reaches it could read and replace the tables; "
            "give --token-file, or listen on 127.0.0.1"
        )
    return spelled


def checked_token(token: Any) -> str:
    """The errors do not show it."""
    if isinstance(token, bytes):
        token = token.decode("latin-1")
    if not isinstance(token, str):
        raise InvalidTypeError(f"the token must be text, not a {type(token).__name__}")
    if not _TOKEN.fullmatch(token.strip()):
        raise InvalidValueError(
            "the token must be one line of 1 to 4,096 printable ASCII characters; "
            "make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
        )
    return token.strip()


class TokenCheck(flight.ServerMiddlewareFactory):
    """Runs before every call, of whatever kind."""

    def __init__(self, token: str, on_refusal: Callable[[], None]) -> None:
        super().__init__()
        self._digest, self._on_refusal = _digest(token), on_refusal

    def start_call(self, info: Any, headers: Mapping[str, Sequence[str]]) -> None:
        scheme, _, token = headers.get("authorization", ("",))[0].partition(" ")
        # Digests are equally long, so the time taken does not tell the token's length either.
        if not hmac.compare_digest(_digest(token), self._digest) or scheme.lower() != "bearer":
            self._on_refusal()
            raise flight.FlightUnauthenticatedError(
                "send the server's token as 'authorization: Bearer TOKEN'"
            )


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
