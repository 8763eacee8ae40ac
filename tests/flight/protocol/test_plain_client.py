import re
from pathlib import Path

from arrowgpu.flight.protocol import commands, errors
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
