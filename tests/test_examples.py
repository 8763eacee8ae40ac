"""Every `>>>` example in the docstrings, the README and the manual gives what it shows.

An example marked `# doctest: +GPU` or `+CUDF` runs only in the tests marked `gpu`.
"""

import ast
import doctest
import re
from contextlib import closing
from pathlib import Path

import pytest

GPU, CUDF = map(doctest.register_optionflag, ("GPU", "CUDF"))
ROOT = Path(__file__).parents[1]


def texts():
    """(name, text) of each docstring and page. Reading the source spares importing CuPy and cuDF."""
    for path in sorted((ROOT / "arrowgpu").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                yield f"{path.stem}.{getattr(node, 'name', '')}", ast.get_docstring(node) or ""
    # The reference only repeats the docstrings.
    pages = [path for path in sorted((ROOT / "docs").rglob("*.md")) if path.parent.name != "reference"]
    for path in [ROOT / "README.md", *pages]:
        yield path.relative_to(ROOT).as_posix(), re.sub(r"(?m)^```.*$", "", path.read_text())


def cases():
    for name, text in texts():
        needs = [
            {GPU, CUDF} & example.options.keys() for example in doctest.DocTestParser().get_examples(text)
        ]
        if set() in needs:
            yield pytest.param(name, text, False, id=name)
        if any(needs):
            yield pytest.param(name, text, True, id=f"{name}-gpu", marks=pytest.mark.gpu)


@pytest.fixture
def address():
    """That of a server with no tables, for the examples that connect to one."""
    from arrowgpu.flight.server.service import Server

    with closing(Server()) as server:
        yield server.address


@pytest.mark.parametrize(("name", "text", "on_gpu"), list(cases()))
def test_examples(name, text, on_gpu, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    given = {"address": request.getfixturevalue("address")} if "connect(address" in text else {}
    test = doctest.DocTestParser().get_doctest(text, given, name, None, None)
    if not on_gpu:
        test.examples = [example for example in test.examples if not {GPU, CUDF} & example.options.keys()]
    if any(CUDF in example.options for example in test.examples):
        pytest.importorskip("cudf")
    if name == "docs/other-libraries.md":
        for library in ("datasets", "duckdb", "lightgbm", "torch", "xgboost"):
            pytest.importorskip(library)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(test, out=report.append).failed == 0, "".join(report)
