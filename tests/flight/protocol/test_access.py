import shutil
import subprocess
from contextlib import closing

import pytest
from pyarrow import flight

import arrowgpu as ag
from arrowgpu.cli import main
from arrowgpu.flight.protocol import access
from arrowgpu.flight.server import search
from arrowgpu.flight.server.service import Server
from tests.flight.samples import command, descriptor, table_of
from tests.reference import normal

TOKEN = "correct-horse-battery"
TABLE = table_of(normal(5, 3))


@pytest.mark.parametrize(
    "host", ["0.0.0.0", "::", "[::]", "192.0.2.1", "db.invalid", "localhost.invalid", "0"]
)
def test_another_address_than_loopback_needs_a_token(host):
    """Only the text is judged: nothing here binds or resolves."""
    with pytest.raises(ValueError, match=r"not a loopback address.*--token-file"):
        access.listening_host(host, has_token=False)
    assert access.listening_host(host, has_token=True).strip("[]") == host.strip("[]")


def test_loopback_addresses_need_none():
    hosts = ["127.0.0.1", "localhost", "127.0.0.2", "::1", "[::1]"]
    spelled = [access.listening_host(host, has_token=False) for host in hosts]
    assert spelled == ["127.0.0.1", "127.0.0.1", "127.0.0.2", "[::1]", "[::1]"]


def test_the_command_refuses_that_before_it_does_anything_else(tmp_path, capsys):
    # Files are read before the server listens, so even with no check this would stop short of binding.
    arguments = [f"t={tmp_path / 'absent.parquet'}", "--host", "0.0.0.0", "--data", str(tmp_path / "data")]
    assert main(["serve", *arguments]) == 1
    assert "not a loopback address" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("token", [None, "wrong", TOKEN[:-1], TOKEN + "x"])
def test_every_call_needs_the_token(serve, token):
    address = serve(token=TOKEN).address
    with ag.connect(address, f" {TOKEN}\n") as owner, ag.connect(address, token) as other:
        owner.put("t", TABLE)
        calls = [
            other.tables,
            other.health,
            lambda: other.get("t"),
            lambda: other.drop("t"),
            lambda: other.put("t", TABLE[:1]),
            lambda: other.search("t", [0, 0, 0]),
            lambda: other.search("t", [[0, 0, 0]]),
            lambda: other.build_index("t"),
            lambda: list(other.stream_join("t", [TABLE])),
            lambda: list(other.stream_eval([], "v", "w")),
        ]
        for call in calls:
            with pytest.raises(PermissionError, match="needs a token") as raised:
                call()
            assert isinstance(raised.value, ag.ArrowGpuError)
            assert str(token) not in repr(raised.value) + repr(other)
        assert owner.get("t").equals(TABLE)
        assert owner.health()["counters"]["refused_tokens"] == len(calls)


def test_the_calls_that_only_other_clients_make_need_it_too(serve):
    with flight.connect(serve(token=TOKEN).address) as plain:
        for headers in (
            [],
            [(b"authorization", TOKEN.encode())],
            [(b"authorization", f"Basic {TOKEN}".encode())],
        ):
            options = flight.FlightCallOptions(headers=headers)
            for call in (
                lambda options: list(plain.list_flights(options=options)),
                plain.list_actions,
                lambda options: plain.get_flight_info(descriptor("get", table="t"), options),
                lambda options: plain.do_get(flight.Ticket(command("get", table="t")), options).read_all(),
            ):
                with pytest.raises(flight.FlightUnauthenticatedError):
                    call(options)
            with pytest.raises(OSError, match=r"unauthenticated|Bearer"):
                plain.get_schema(descriptor("get", table="t"), options)
        assert plain.list_actions(
            flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {TOKEN}".encode())])
        )


@pytest.mark.parametrize(
    "arguments",
    [
        {"token": "hunter\n2"},
        {"token": "hunteré"},
        {"token": " "},
        {"token": ["hunter2"]},
        {"uri": "grpc://user:hunter2@127.0.0.1:1"},
        {"uri": "127.0.0.1:1"},
        {"uri": "grpc://127.0.0.1"},
        {"uri": None},
        {"timeout": 0},
        {"tls_cert": "-----BEGIN CERTIFICATE-----"},
    ],
)
def test_bad_arguments_are_refused_and_no_secret_is_shown(server, arguments):
    with pytest.raises(ag.ArrowGpuError) as raised:
        ag.connect(**{"uri": server.address, **arguments})
    assert "hunter" not in repr(raised.value)


def test_white_space_is_ignored_around_an_address_and_refused_inside_it(server):
    with ag.connect(f" {server.address}\r\n") as client:
        assert client.tables() == []
    with pytest.raises(ValueError, match="expected an address"):
        ag.connect(server.address.replace("1:", "1\n:"))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if shutil.which("openssl") is None:
        pytest.skip("needs the openssl command")
    cert, key = (tmp_path_factory.mktemp("tls") / name for name in ("cert.pem", "key.pem"))
    options = [
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-days",
        "2",
        "-subj",
        "/CN=test",
    ]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", *options, *names, "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    return cert, key


def test_a_server_with_tls_a_token_and_a_file(spawn, certificate, tmp_path):
    (cert, key), token_file = certificate, tmp_path / "token"
    token_file.write_text(f"\n {TOKEN}\r\n")
    ag.write(TABLE, tmp_path / "t.parquet")
    process, address = spawn(
        f"t={tmp_path / 't.parquet'}", "--token-file", token_file, "--tls-cert", cert, "--tls-key", key
    )
    assert address.startswith("grpc+tls://127.0.0.1:")
    for trusted in (cert, str(cert), cert.read_text(), cert.read_bytes()):
        with ag.connect(address, TOKEN, tls_cert=trusted) as client:
            assert client.get("t").equals(TABLE)
    for untrusting in (address, address.replace("+tls", "")):
        with pytest.raises(ConnectionError, match="did not answer"):
            ag.connect(untrusting, TOKEN).tables()
    with pytest.raises(PermissionError):
        ag.connect(address, "mistaken-token", tls_cert=cert).tables()
    process.terminate()
    printed = "".join(process.communicate())
    assert process.returncode == 0
    assert TOKEN not in printed and "mistaken-token" not in printed


def test_mistakes_on_the_command_line(tmp_path, server, capsys):
    (tmp_path / "empty").write_text("\n")
    empty = str(tmp_path / "empty")
    for arguments, message in [
        (["--token-file", empty], "empty: the token must be one line"),
        (["--token-file", str(tmp_path / "absent")], "absent: No such file"),
        (["--tls-cert", empty], "go together"),
        (["--tls-cert", empty, "--tls-key", empty], "PEM"),
        (["papers.parquet"], "expected NAME=FILE"),
        (["a=x.npy", "a=y.npy"], "both named 'a'"),
        (["--data", empty], "empty"),
        (["--host", "a/b"], "--host must be"),
        (["--port", str(server.port)], "the port is free"),
    ]:
        assert main(["serve", "--port", "0", *arguments]) == 1
        assert message in capsys.readouterr().err


def test_a_server_that_has_gone_is_a_connection_error_until_it_is_back(serve, server, client):
    port = server.port
    server.close()
    with pytest.raises(ConnectionError, match="did not answer") as raised:
        client.tables()
    assert isinstance(raised.value, ag.ArrowGpuError)
    serve(port=port)
    assert client.tables() == []


def test_a_timeout_is_a_timeout_error(server, client):
    client.put("t", TABLE)
    with server._catalog._turn("t"), pytest.raises(TimeoutError, match="timeout="):
        ag.connect(server.address, timeout=0.2).drop("t")


def test_an_error_of_the_servers_own_goes_to_its_log_only(monkeypatch, caplog):
    def broken(*arguments, **options):
        raise RuntimeError("at /srv/private/file.py")

    monkeypatch.setattr(search, "find_matches", broken)
    with closing(Server()) as server, ag.connect(server.address) as client:
        client.put("t", TABLE)
        for query in ([0, 0, 0], [[0, 0, 0]]):
            with pytest.raises(
                RuntimeError, match=r"^the server met an error of its own; its log has the details$"
            ):
                client.search("t", query)
        assert client.health()["counters"]["internal_errors"] == 2
    assert "/srv/private/file.py" in caplog.text
