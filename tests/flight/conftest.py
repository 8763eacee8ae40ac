"""Real servers on loopback: inside this process, or as processes where signals matter."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.flight.server.service import Server
from arrowgpu.flight.tables import merging, pauses
from tests.libraries import library
from tests.processes import environment

__all__ = ["library"]

SEGMENTED = """
import runpy
from arrowgpu.flight.tables import merging, pauses
merging.SMALL_BYTES.update(cpu=0, cuda=0)
pauses.PAUSE_SECONDS = 0.03
runpy.run_module("arrowgpu", run_name="__main__")
"""


@pytest.fixture
def serve():
    """Starts a server. A test fails if one of its servers met an error that was not meant for the client."""
    servers = []

    def start(**options):
        servers.append(Server(**options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()
    assert [server._counters.read()["internal_errors"] for server in servers] == [0] * len(servers)


@pytest.fixture
def server(serve, request):
    if "backend" in request.fixturenames:
        request.getfixturevalue("backend")
    return serve()


@pytest.fixture
def segmented(monkeypatch):
    """Small tables keep several segments, as large ones do."""
    monkeypatch.setattr(merging, "SMALL_BYTES", {"cpu": 0, "cuda": 0})
    monkeypatch.setattr(pauses, "PAUSE_SECONDS", 3600)


@pytest.fixture
def client(server):
    with ag.connect(server.address) as client:
        yield client


@pytest.fixture
def plain(server):
    """pyarrow's own client, which accepts no message over 4 MiB."""
    with flight.connect(
        server.address, generic_options=[("grpc.max_receive_message_length", 4 << 20)]
    ) as plain:
        yield plain


@pytest.fixture
def spawn():
    """Runs `arrowgpu serve`, and gives the process and the address that it printed."""
    with ExitStack() as stack:

        def start(*arguments, device="cpu", segmented=False):
            program = ("-c", SEGMENTED) if segmented else ("-m", "arrowgpu")
            process = subprocess.Popen(
                [sys.executable, *program, "serve", "--port", "0", *map(str, arguments)],
                env=environment(ARROWGPU_DEVICE=device),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            # Shown if the test fails.
            stack.callback(lambda: process.stderr.closed or print(process.stderr.read()))
            stack.callback(process.kill)
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            return process, address

        yield start
