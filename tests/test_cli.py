import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.cli import main
from tests.processes import run


@pytest.fixture
def papers(tmp_path):
    frame = pd.DataFrame(
        {"title": list("abcd"), "embedding": ag.tensor([[0.0, 1.0], [6.0, 9.0], [3.0, 5.0], None])}
    )
    ag.write(frame, tmp_path / "papers.parquet")
    return str(tmp_path / "papers.parquet")


def table_of(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_info_names_the_versions_and_the_device_or_why_there_is_none():
    finished = run("-m", "arrowgpu", "info")
    lines = dict(line.split(None, 1) for line in finished.stdout.splitlines())
    assert finished.returncode == 0
    assert (lines["arrowgpu"], lines["pandas"], lines["pyarrow"]) == (
        ag.__version__,
        pd.__version__,
        pa.__version__,
    )
    if reason := availability.why_unusable():
        assert (lines["gpu"], lines["device"].split()[0]) == (f"not usable: {reason}", "cpu")
    else:
        assert (lines["cuda:0"], lines["device"].split()[0]) == (availability.describe("cuda:0"), "cuda:0")


def test_the_demo_searches_digits_and_names_its_device(backend, capsys):
    from sklearn.datasets import load_digits

    assert main(["demo"]) == 0
    shown, digits = capsys.readouterr().out, load_digits()
    distances = np.linalg.norm(digits.data - digits.data[3], axis=1)
    assert shown.startswith(f"Device: {backend}")
    for row in np.argsort(distances, kind="stable")[:4]:
        assert f"row {row}: a {digits.target[row]}" in shown
        assert f"distance {distances[row]:.1f}" in shown


def test_search_lists_the_nearest_rows_without_their_vectors(backend, papers, capsys):
    assert main(["search", papers, "--like", "0", "-k", "2"]) == 0
    assert table_of(capsys) == [["title", "_distance"], ["0", "a", "0.0"], ["2", "c", "5.0"]]


def test_search_of_a_bare_matrix_shows_a_warning_plainly(tmp_path, capsys):
    np.save(tmp_path / "rows.npy", np.array([[1, 0], [np.nan, 1], [3, 0]]))
    assert main(["search", str(tmp_path / "rows.npy"), "--like", "0", "--metric", "dot"]) == 0
    shown = capsys.readouterr()
    assert shown.out.split() == ["_distance", "2", "-3.0", "0", "-1.0"]
    assert shown.err.startswith("arrowgpu: warning:")


@pytest.mark.parametrize(("metric", "rows"), [("euclidean", ["0", "1", "2"]), ("dot", ["2", "0"])])
def test_search_of_sparse_rows(tmp_path, capsys, metric, rows):
    (tmp_path / "rows.svm").write_text("1 1:1\n0 2:1\n1 1:4 3:1\n")
    arguments = ["--like", "0", "--index-base", "1", "--dim", "3", "--metric", metric]
    assert main(["search", str(tmp_path / "rows.svm"), *arguments]) == 0
    assert [line[0] for line in table_of(capsys)[1:]] == rows


def test_several_vector_columns_need_on(tmp_path, capsys):
    path = tmp_path / "two.parquet"
    ag.write(pd.DataFrame({"a": ag.tensor([[0.0], [3.0]]), "b": ag.tensor([[0.0], [4.0]])}), path)
    assert main(["search", str(path), "--like", "0"]) == 1
    assert "'a', 'b'; choose one with --on" in capsys.readouterr().err
    assert main(["search", str(path), "--like", "0", "--on", "b"]) == 0
    assert table_of(capsys) == [["_distance"], ["0", "0.0"], ["1", "4.0"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--like", "4"], "has 4 rows, numbered from 0"),
        (["--like", "-1"], "has 4 rows, numbered from 0"),
        (["--like", "3"], "that row of column 'embedding' is null"),
        (["--like", "0", "-k", "0"], "k must be at least 1"),
        (["--like", "0", "--on", "vector"], "'vector'"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_status(papers, capsys, arguments, message):
    assert main(["search", papers, *arguments]) == 1
    shown = capsys.readouterr()
    assert (shown.out, shown.err.count("\n")) == ("", 1)
    assert message in shown.err


def test_a_missing_file_is_named(tmp_path, capsys):
    assert main(["search", str(tmp_path / "absent.parquet"), "--like", "0"]) == 1
    assert "absent.parquet" in capsys.readouterr().err


def test_search_takes_the_encoding_of_a_windows_file(tmp_path, capsys):
    path = tmp_path / "words.csv"
    path.write_bytes('word,vector\ncafé,"[0, 1]"\nthé,"[3, 5]"\n'.encode("cp1252"))
    assert main(["search", str(path), "--like", "1", "--encoding", "cp1252"]) == 0
    assert capsys.readouterr().out.split() == ["word", "_distance", "1", "thé", "0.0", "0", "café", "5.0"]
