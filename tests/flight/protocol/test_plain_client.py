import datetime
import json
import re
import struct
from pathlib import Path

import pyarrow as pa
from pyarrow import flight

from arrowgpu.flight.protocol import commands, errors
from tests.flight.samples import COMMIT
from tests.processes import run

PAGE = (Path(__file__).parents[3] / "docs" / "internals" / "flight-protocol.md").read_text()


def test_the_manuals_example_works_without_arrowgpu(serve):
    protocol = PAGE[PAGE.index("## An example") :]
    program, printed = re.search(r"(?s)```python\n(.*?)```\s*```text\n(.*?)```", protocol).groups()
    barred = "import sys; sys.modules['arrowgpu'] = None\n"
    finished = run("-c", barred + program, serve(token="a token").address, "a token")
    assert (finished.returncode, finished.stdout) == (0, printed), finished.stderr


def test_the_manual_names_every_command_field_and_kind_of_error():
    names = {*commands._FIELDS, *commands._READERS, *errors._KINDS}
    assert {name for name in names if f"`{name}`" not in PAGE[PAGE.index("## Commands") :]} == set()


def test_the_first_releases_commands_still_work(plain):
    """Its client wrote them. Never write them again."""
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
    table, answers = pa.table({"id": [0, 1, 2], "day": days, "v": [[0.0, 1.0], [3.0, 4.0], [6.0, 8.0]]}), []
    for text in (Path(__file__).parents[1] / "golden" / "commands_version1.jsonl").read_bytes().splitlines():
        fields, call = json.loads(text), flight.FlightDescriptor.for_command(text)
        if fields["command"] == "put":
            writer, replies = plain.do_put(call, table.schema)
            with writer:
                writer.write_table(table)
                writer.write_metadata(COMMIT)
                answers.append(json.loads(replies.read().to_pybytes())["rows"])
        elif fields["command"] == "get" or fields.get("exact"):
            query = b"" if fields["command"] == "get" else b"\0" + struct.pack("<2d", 6, 8)
            answers.append(plain.do_get(flight.Ticket(text + query)).read_all()["id"].to_pylist())
        elif fields["command"] in ("search", "join", "eval"):
            writer, reader = plain.do_exchange(call)
            with writer:
                writer.begin(table.schema)
                writer.write_table(table[1:2])
                writer.done_writing()
                answers.append(reader.read_all()["x" if "into" in fields else "id"].to_pylist())
        else:
            assert len(list(plain.do_action((fields["command"], text)))) == 1
    assert answers == [3, 6, [0, 1, 2] * 2, [1, 2], [2, 2, 1, 1, 0, 0], [1, 1], [[3, 8]]]
    assert not list(plain.list_flights())
