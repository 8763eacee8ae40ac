"""Files from real producers give their expected values, or are refused with their cause and row."""

import json
from pathlib import Path

import numpy as np
import pytest

import arrowgpu as ag

CORPUS = Path(__file__).parents[1] / "corpus"
MANIFEST = json.loads((CORPUS / "manifest.json").read_text())
CAUSES = {
    "ragged": "ragged",
    "truncated": "truncated",
    "length_mismatch": "length mismatch",
    "short_file": "cut short",
    "invalid_parquet": r"invalid Parquet.*FLOAT\[\]",
}


def entries(expect):
    return pytest.mark.parametrize(
        "entry", [entry for entry in MANIFEST if entry["expect"] == expect], ids=lambda entry: entry["file"]
    )


def read(entry, insist):
    name = entry.get("column") or "vector"
    frame = ag.read(
        CORPUS / entry["file"],
        vectors=[name] if insist and "columns" not in entry else None,
        dim=50 if entry.get("dim_in_file") is False else None,
        index_base=entry.get("index_base"),
    )
    return frame, ag.tensor(frame[entry["columns"]], dtype="float32") if "columns" in entry else frame[
        name
    ].array


@pytest.mark.parametrize("insist", [False, True])
@entries("values")
def test_a_file_gives_its_values(entry, insist):
    frame, column = read(entry, insist)
    expected = np.load(CORPUS / entry.get("expected", f"expected_{entry['kind']}.npy"))
    is_sparse = entry["kind"] == "sparse" or entry["file"] == "spark_mixed_dense.parquet"
    assert column.dtype.name.startswith("sparse_vector[" if is_sparse else "tensor[")
    assert np.flatnonzero(column.isna()).tolist() == entry["null_rows"]
    found = np.stack([np.asarray(row) for row in column.dropna()]).astype(np.float64)
    assert [len(column), *found.shape[1:]] == entry["shape"]
    np.testing.assert_allclose(found, expected[~column.isna()], rtol=0, atol=entry["tolerance"])
    for identifier in {"id", "label"} & set(frame.columns):
        assert frame[identifier].tolist() == list(range(12))
    assert column._vectors.keeps_copies


@pytest.mark.parametrize("insist", [False, True])
@entries("error")
def test_a_bad_file_is_refused_with_its_cause_and_row(entry, insist):
    with pytest.raises(ag.ArrowGpuError, match=CAUSES[entry["cause"]]) as refusal:
        read(entry, insist)
    message = str(refusal.value)
    assert isinstance(refusal.value, ValueError)
    assert entry["file"] in message
    if "bad_rows" in entry:
        assert f"row {entry['bad_rows'][0]} " in message
        assert "column 'embedding'" in message


@pytest.mark.parametrize(
    "entry",
    [entry for entry in MANIFEST if entry.get("dim_in_file") is False and entry["expect"] == "values"],
    ids=lambda entry: entry["file"],
)
def test_a_width_that_the_file_does_not_state_is_asked_for(entry):
    with pytest.raises(ValueError, match="dim="):
        ag.read(CORPUS / entry["file"], index_base=entry.get("index_base"))


@entries("values")
def test_what_was_read_survives_a_write(entry, tmp_path):
    frame, _ = read(entry, insist=False)
    ag.write(frame, tmp_path / "copy.parquet")
    again = ag.read(tmp_path / "copy.parquet")
    assert again.dtypes.tolist() == frame.dtypes.tolist()
    assert again.equals(frame)
