"""`arrowgpu serve`: a server as a process, from its files and flags to its last call."""

import argparse
import gc
import logging
import os
import signal
import sys
import threading
import time
from functools import partial

from arrowgpu.errors import InvalidValueError, about
from arrowgpu.flight.protocol import access, commands, messages
from arrowgpu.flight.protocol.arrow_types import without_views
from arrowgpu.flight.protocol.errors import log
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.server.service import Server
from arrowgpu.flight.tables import memory
from arrowgpu.flight.tables.catalog import Catalog
from arrowgpu.frames.convert import to_arrow
from arrowgpu.io.paths import about_file, local_path
from arrowgpu.io.reading import read

# Python handles a signal only on its main thread, which must therefore wake now and then.
_WAKING_SECONDS = 0.1


def serve(given: argparse.Namespace) -> None:
    token = None if given.token_file is None else _token(given.token_file)
    access.listening_host(given.host, token is not None)
    if (given.tls_cert is None) != (given.tls_key is None):
        raise InvalidValueError("--tls-cert and --tls-key go together; give both, or neither")
    certificate = None if given.tls_cert is None else (_content(given.tls_cert), _content(given.tls_key))
    stated = {
        name: getattr(given, f"max_{name}") for name in ("table_bytes", "total_bytes", "result_bytes", "k")
    }
    logging.basicConfig(format="arrowgpu: %(message)s")
    if certificate is None and not access.is_loopback(given.host):
        log.warning("without --tls-cert, the token and the tables cross the network unencrypted")
    memory.keep_message_buffers()
    server = Server(
        given.host,
        given.port,
        data=None if given.data is None else local_path(given.data),
        token=token,
        certificate=certificate,
        bounds=Limits(**{name: value for name, value in stated.items() if value is not None}),
        prepare=partial(_put_files, _named_files(given.tables)),
    )
    # Walking every imported object would stall all the calls for tens of milliseconds.
    gc.collect()
    gc.freeze()
    _until_stopped(server, given.grace)


def _until_stopped(server: Server, grace: float) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    print(server.address, flush=True)
    while not signals:
        time.sleep(_WAKING_SECONDS)
    closing, deadline = threading.Thread(target=server.close, daemon=True), time.monotonic() + grace
    closing.start()
    closing.join(_WAKING_SECONDS)
    while closing.is_alive() and len(signals) == 1 and time.monotonic() < deadline:
        closing.join(_WAKING_SECONDS)
    if closing.is_alive():
        log.error("stopped with calls still in flight")
        sys.stderr.flush()
        # An orderly exit would wait for them. The data folder is safe at any moment.
        os._exit(1)


def _named_files(arguments: list[str]) -> dict[str, str]:
    files = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not name or not path:
            raise InvalidValueError(
                f"expected NAME=FILE, such as papers=papers.parquet, and found {argument!r}"
            )
        if commands.table_name(name) in files:
            raise InvalidValueError(f"two files are both named {name!r}; give each a name of its own")
        files[name] = path
    return files


def _put_files(files: dict[str, str], catalog: Catalog) -> None:
    for name, path in files.items():
        if name in catalog.tables():
            # Reading the file again would undo the puts acknowledged since.
            log.warning(
                "table %r is in the data folder, so %s is not read; drop it to change that", name, path
            )
            continue
        table = without_views(to_arrow(read(path)))
        with about(path):
            catalog.put(name, messages.batches_of(table), expected_rows=len(table))


def _token(path: str) -> str:
    content = _content(path)
    with about(path):
        return access.checked_token(content.removeprefix(b"\xef\xbb\xbf"))


def _content(path: str) -> bytes:
    with about_file(local_path(path)):
        return local_path(path).read_bytes()
