import errno
import json
import os
import shutil
import signal
import threading
import zlib
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.flight.server.service import Server
from arrowgpu.flight.tables import catalog
from arrowgpu.flight.tables.append_buffer import AppendBuffer
from arrowgpu.flight.tables.store import Store
from arrowgpu.flight.tables.table_folder import VERSION
from tests.flight.samples import assert_hits, table_of, wait_until
from tests.reference import normal

ROWS = normal(600, 8)
GOLDEN = Path(__file__).parents[1] / "golden" / "version1"


@contextmanager
def serving(folder):
    with closing(Server(data=folder)) as server, ag.connect(server.address) as client:
        yield client


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def only(folder, pattern):
    (path,) = folder.rglob(pattern)
    return path


def test_tables_and_indexes_outlive_the_server(backend, tmp_path):
    folder = tmp_path / "made" / "if needed"
    with serving(folder) as client:
        client.put("dropped", table_of(ROWS))
        client.drop("dropped")
        client.put("empty", table_of(ROWS[:0]))
        client.put("t", table_of(ROWS[:7]))
        client.build_index("t", "flat")
        client.put("t", table_of(ROWS[:500]))
        client.build_index("t", n_lists=16, random_state=0, recall=0.8)
        client.put("t", table_of(ROWS[500:], 500), mode="append")
        before = client.describe("t"), client.search("t", ROWS[::10], effort=1)
    with serving(folder) as client:
        assert client.tables() == ["empty", "t"]
        assert client.get("t").equals(table_of(ROWS)) and client.get("empty").equals(table_of(ROWS[:0]))
        assert (client.describe("t"), client.search("t", ROWS[::10], effort=1)) == before
        assert len(contents(folder / "tables")) == 5
        client.drop_index("t")
    with serving(folder) as client:
        assert_hits(client.search("t", ROWS[:9]), ROWS, ROWS[:9], 10)
        assert len(contents(folder / "tables")) == 4


def test_an_append_writes_only_its_own_rows(tmp_path):
    with serving(tmp_path) as client:
        client.put("t", table_of(ROWS))
        path = only(tmp_path, "rows-*")
        before, inode = path.read_bytes(), path.stat().st_ino
        client.put("t", table_of(ROWS[:1]), mode="append")
    assert path.stat().st_ino == inode and path.read_bytes().startswith(before)
    assert path.stat().st_size - len(before) < 1500


def test_names_never_become_paths(tmp_path):
    names = ["../escaped", "/absolute", "a/b", "..", ".", "CON", "T", "t", "é" * 127, "a b", "manifest"]
    with serving(tmp_path / "data") as client:
        for at, name in enumerate(names):
            client.put(name, table_of(ROWS[:1], at))
        for name in ("", "a\0b", "a\nb", "x" * 256, "\ud800", 7, None):
            with pytest.raises(ag.ArrowGpuError, match=r"name|'table'"):
                client.put(name, table_of(ROWS[:1]))
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    assert all(len(path.name) == 16 for path in (tmp_path / "data" / "tables").iterdir())
    with serving(tmp_path / "data") as client:
        assert [client.get(name)["id"][0].as_py() for name in names] == list(range(len(names)))


def test_a_second_server_is_refused(tmp_path):
    with serving(tmp_path), pytest.raises(OSError, match="another server is using this folder"):
        Server(data=tmp_path)
    Server(data=tmp_path).close()


CHANGES = {
    "create": lambda client: client.put("u", table_of(ROWS[:3])),
    "replace": lambda client: client.put("t", table_of(ROWS[:3])),
    "append": lambda client: client.put("t", table_of(ROWS[:3]), mode="append"),
    "upsert": lambda client: client.put("t", table_of(ROWS[:3], 18), mode="upsert", key="id"),
    "delete": lambda client: client.delete("t", [("id", "==", 4)]),
    "index": lambda client: client.build_index("t", "flat"),
    "drop": lambda client: client.drop("t"),
}


def state(client):
    return {
        name: (client.get(name).to_pydict(), client.describe(name)["vectors"]) for name in client.tables()
    }


@pytest.mark.parametrize("change", CHANGES)
def test_a_crash_at_any_step_leaves_the_table_before_or_after(tmp_path, monkeypatch, change):
    """The folder is copied at each fsync, as a kill would leave it. The last copy must have the change."""
    fsync, copies = os.fsync, []

    def copying(descriptor):
        copies.append(shutil.copytree(tmp_path / "data", tmp_path / str(len(copies))))
        fsync(descriptor)

    with serving(tmp_path / "data") as client:
        client.put("t", table_of(ROWS[:200]))
        before, clean = state(client), contents(tmp_path / "data")
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", copying)
            CHANGES[change](client)
        after = state(client)
    for folder in copies:
        with serving(folder) as client:
            found = state(client)
        assert found in (before, after)
        assert contents(folder) == (clean if found == before else contents(tmp_path / "data"))
    assert found == after != before


@pytest.mark.parametrize("change", ["create", "replace", "append", "upsert", "delete", "index"])
def test_a_full_disk_changes_nothing_and_names_no_path(tmp_path, monkeypatch, change):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device", str(tmp_path))

    with serving(tmp_path) as client:
        client.put("t", table_of(ROWS[:20]))
        before = state(client), contents(tmp_path)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left") as raised:
            patch.setattr(os, "fsync", full)
            CHANGES[change](client)
        assert isinstance(raised.value, ag.ArrowGpuError) and tmp_path.name not in str(raised.value)
        assert (state(client), contents(tmp_path)) == before
        client.put("t", table_of(ROWS[20:], 20), mode="append")
        assert_hits(client.search("t", ROWS[::50]), ROWS, ROWS[::50], 10)


def flipped(content):
    return (
        content[: len(content) // 2]
        + bytes([content[len(content) // 2] ^ 1])
        + content[len(content) // 2 + 1 :]
    )


def later_manifest(content):
    text = json.dumps(json.loads(content.splitlines()[0]) | {"version": VERSION + 1}).encode()
    return b"%s\n%08x\n" % (text, zlib.crc32(text))


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("rows-*", flipped, "checksum"),
        ("rows-*", lambda content: content[:-1], "it holds .* bytes of"),
        ("rows-*", None, "No such file"),
        ("removed-*", flipped, "checksum"),
        ("removed-*", lambda content: content[:-1], "it holds .* bytes of"),
        ("removed-*", None, "No such file"),
        ("manifest", flipped, "checksum"),
        ("manifest", lambda content: b"", "checksum"),
        ("manifest", None, "No such file"),
        ("manifest", later_manifest, "later arrowgpu"),
        ("index-*", lambda content: content[:-9], "index-"),
        (
            "arrowgpu.json",
            lambda content: content.replace(b"%d" % VERSION, b"%d" % (VERSION + 1)),
            "later arrowgpu",
        ),
        ("arrowgpu.json", lambda content: b"[]", "does not describe"),
    ],
)
def test_what_cannot_be_read_is_named_and_left_alone(tmp_path, pattern, damage, message):
    with serving(tmp_path) as client:
        client.put("t", table_of(ROWS))
        client.build_index("t", "flat")
        client.delete("t", [("id", "<", 3)])
    path = only(tmp_path, pattern)
    (only(tmp_path, "manifest").parent / "rows-0123456789abcdef.arrows").write_text("may be needed")
    path.unlink() if damage is None else path.write_bytes(damage(path.read_bytes()))
    before = contents(tmp_path)
    with pytest.raises(ag.ArrowGpuError, match=message) as raised:
        Server(data=tmp_path)
    assert str(path) in str(raised.value)
    assert contents(tmp_path) == before


def test_files_that_are_not_ours_stay(tmp_path):
    with serving(tmp_path) as client:
        client.put("t", table_of(ROWS))
    strangers = [
        tmp_path / "notes",
        tmp_path / "tables" / "x.absent",
        only(tmp_path, "manifest").with_suffix(".bak"),
    ]
    for path in strangers:
        path.write_text("mine")
    with serving(tmp_path) as client:
        client.put("t", table_of(ROWS[:1]))
    assert [path.read_text() for path in strangers] == ["mine"] * 3


def golden_frame():
    values = np.arange(24, dtype=np.float32).reshape(6, 4) % 5
    columns = {
        "dense": ag.tensor(values),
        "half": ag.tensor(values, dtype="bfloat16"),
        "sparse": ag.sparse(values),
    }
    frame = pd.DataFrame({"id": np.arange(6), "kind": pd.Categorical([1, 2] * 3), **columns})
    frame.iloc[4, 2:] = None
    return frame


def test_the_first_version_of_the_format_still_opens(backend, tmp_path):
    """Its table was put as three rows, indexed, and then had three appended. Never write it again."""
    with serving(shutil.copytree(GOLDEN, tmp_path / "data")) as client:
        pd.testing.assert_frame_equal(ag.to_pandas(client.get("golden/table")), golden_frame())
        assert client.describe("golden/table")["vectors"]["dense"]["index"]["kind"] == "flat"
        assert client.search("golden/table", [0, 1, 2, 3], 2, on="dense")["id"].to_pylist() == [0, 5]


@pytest.mark.parametrize("change", ["upsert", "delete"])
def test_a_folder_of_the_first_version_moves_to_the_second_with_its_first_change(backend, tmp_path, change):
    folder, frame = shutil.copytree(GOLDEN, tmp_path / "data"), golden_frame()
    with serving(folder) as client:
        client.get("golden/table")
    assert contents(folder) == contents(GOLDEN) | {Path("lock"): b""}
    with serving(folder) as client:
        if change == "upsert":
            assert client.put("golden/table", frame[:1], "upsert", key="id") == 6
        else:
            assert client.delete("golden/table", [("id", "==", 0)]) == 1
    for path in (folder / "arrowgpu.json", only(folder, "manifest")):
        assert json.loads(path.read_bytes().splitlines()[0])["version"] == 2
    expected = frame.iloc[[1, 2, 3, 4, 5, 0] if change == "upsert" else slice(1, None)]
    with serving(folder) as client:
        found = ag.to_pandas(client.get("golden/table"))
        pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))
        assert client.describe("golden/table")["vectors"]["dense"]["index"]["kind"] == "flat"
        hits = client.search("golden/table", [0, 1, 2, 3], 2, on="dense", max_distance=0)
        assert hits["id"].to_pylist() == ([5, 0] if change == "upsert" else [5])


def test_the_second_version_of_the_format_still_opens(backend, tmp_path):
    """Its table was put as ten times these rows, with ids from 0, and indexed.

    Then id 0 was upserted, and ids 1 and 2 were deleted. Never write it again.
    """
    frame = pd.concat([golden_frame()] * 10, ignore_index=True).assign(id=np.arange(60))
    with serving(shutil.copytree(GOLDEN.with_name("version2"), tmp_path / "data")) as client:
        expected = frame.iloc[[*range(3, 60), 0]].reset_index(drop=True)
        pd.testing.assert_frame_equal(ag.to_pandas(client.get("golden/table")), expected)
        assert client.describe("golden/table")["vectors"]["dense"]["index"]["kind"] == "ivf"
        hits = client.search("golden/table", [0, 1, 2, 3], on="dense", max_distance=0)
        assert hits["id"].to_pylist() == [at for at in range(3, 60) if at % 6 in (0, 5)] + [0]


def test_a_crash_at_any_step_of_reclaiming_room_loses_nothing(tmp_path, monkeypatch):
    """The folder is copied at each fsync and each removal of a file."""
    copies, data = [], tmp_path / "data"

    def copying(function):
        def copy_first(*arguments, **options):
            copies.append(shutil.copytree(data, tmp_path / str(len(copies))))
            function(*arguments, **options)

        return copy_first

    with serving(data) as client:
        client.put("t", table_of(ROWS))
        client.build_index("t", n_lists=4)
        before, old_file = state(client), only(data, "rows-*")
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", copying(os.fsync))
            patch.setattr(Path, "unlink", copying(Path.unlink))
            client.put("t", table_of(ROWS[::-1][:500]), "upsert", key="id")
        after = state(client)
    assert not old_file.exists() and not list(data.rglob("removed-*"))
    outcomes = []
    for folder in copies:
        with serving(folder) as client:
            outcomes.append([before, after].index(state(client)))
            assert client.search("t", ROWS[100], 1)["id"].to_pylist() == [499 if outcomes[-1] else 100]
        assert len(contents(folder / "tables")) == 3
    assert outcomes == sorted(outcomes) and sum(outcomes) > 6


@pytest.mark.parametrize("failing", ["memory", "disk"])
def test_a_change_stands_when_there_is_no_room_to_compact(tmp_path, monkeypatch, caplog, failing):
    def refuse(*arguments):
        raise MemoryError if failing == "memory" else OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(catalog, "_RETRY_SECONDS", 0)
    with serving(tmp_path) as client:
        client.put("t", table_of(ROWS))
        with monkeypatch.context() as patch:
            patch.setattr(*((AppendBuffer, "taken") if failing == "memory" else (Store, "replace")), refuse)
            assert client.delete("t", [("id", ">=", 200)]) == 400
            assert client.put("t", table_of(ROWS[150:250], 150), "upsert", key="id") == 250
            assert client.delete("t", [("id", ">=", 240)]) == 10
            assert_hits(client.search("t", ROWS[::50]), ROWS[:240], ROWS[::50], 10)
            copy = shutil.copytree(tmp_path / "tables", tmp_path / "copy" / "tables").parent
        assert "could not be compacted" in caplog.text and only(tmp_path / "tables", "removed-*")
        client.delete("t", [("id", "==", 239)])
        assert not list((tmp_path / "tables").rglob("removed-*"))
    for folder, rows in ((copy, 240), (tmp_path, 239)):
        with serving(folder) as client:
            assert client.get("t").equals(table_of(ROWS[:rows]))


def test_acknowledged_puts_survive_kill_9_and_an_interrupted_one_is_gone(spawn, tmp_path):
    ag.write(table_of(ROWS[:100]), tmp_path / "first.arrow")
    arguments = f"t={tmp_path / 'first.arrow'}", "--data", tmp_path / "data"
    process, address = spawn(*arguments)
    client, acknowledged = ag.connect(address), [100]

    def append_until_killed():
        with suppress(ConnectionError):
            while True:
                acknowledged.append(client.put("t", table_of(ROWS[:10], acknowledged[-1]), mode="append"))

    def killed_half_way():
        yield table_of(ROWS)
        wait_until(lambda: len(acknowledged) > 5)
        process.kill()
        process.wait()
        yield table_of(ROWS)

    appending = threading.Thread(target=append_until_killed)
    appending.start()
    with pytest.raises(ConnectionError):
        client.put("t", killed_half_way())
    appending.join()
    process, address = spawn(*arguments, "--grace", 0)
    ids = ag.connect(address).get("t")["id"].to_pylist()
    assert len(ids) - acknowledged[-1] in (0, 10)
    assert ids == list(range(len(ids)))
    assert_sigterm_does_not_wait_for_ever(process, address)


def test_sigterm_finishes_the_calls_in_flight_and_takes_no_more(spawn, tmp_path):
    process, address = spawn("--data", tmp_path, "--grace", 3600)
    assert address.startswith("grpc://127.0.0.1:")
    client = ag.connect(address)
    stream = client.stream_eval([table_of(ROWS)] * 2, "v", "w")
    next(stream)

    def is_refusing():
        try:
            return not ag.connect(address).health()
        except ConnectionError:
            return True

    def stopped_half_way():
        yield table_of(ROWS[:300])
        wait_until(lambda: client.health()["open_streams"] == 2)
        process.send_signal(signal.SIGTERM)
        wait_until(is_refusing)
        yield table_of(ROWS[300:], 300)

    assert client.put("t", stopped_half_way()) == 600
    assert [len(batch) for batch in stream] == [600]
    assert (process.wait(60), process.stderr.read()) == (0, "")
    with serving(tmp_path) as client:
        assert client.get("t").equals(table_of(ROWS))


def assert_sigterm_does_not_wait_for_ever(process, address):
    stream = ag.connect(address).stream_eval([table_of(ROWS)] * 2, "v", "w")
    next(stream)
    process.terminate()
    assert process.wait(60) == 1
    assert "calls still in flight" in process.stderr.read()
    with pytest.raises(ConnectionError):
        next(stream)
