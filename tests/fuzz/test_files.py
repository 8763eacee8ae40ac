"""A damaged file of a format that we parse gives a sound frame, or our own error."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arrowgpu as ag
from tests.fuzz.edits import HEADER_WORDS, WORDS, damaged

CORPUS = Path(__file__).parents[1] / "corpus"
BINARY = ["bigann.fbin", "faiss.fvecs", "numpy.npy", "scipy_coo.npz", "scipy_csr.npz"]
TEXT = [
    "milvus_dict.jsonl",
    "openai_base64.jsonl",
    "pandas_list.jsonl",
    "pandas_ndarray.csv",
    "pgvector_sparsevec.csv",
    "pgvector_vector_null.tsv",
    "qdrant_struct_unsorted.jsonl",
    "sklearn_0based.svmlight",
    "wide_emb.csv",
]
WRITTEN = {
    "words.txt": b'3 2\nred 0.5 1\n" -1 2e3\n. . . 3 4\n',
    "objects.jsonl": b'{"id": 1, "m": {"a": 1}, "v": [0.5, 1]}\n{"id": 2, "m": {"b": [2]}, "v": [2.5, 3]}\n',
    "tokens.tsv": b'word\tday\tn\n"\t2024-01-02\t1,5\n#a\t2024-01-03\t-2\n"\t\t007\n',
}
_HEAD_BYTES = 200


@pytest.mark.parametrize("name", [*BINARY, *TEXT, *WRITTEN])
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_a_damaged_file(name, tmp_path, data):
    whole = WRITTEN.get(name) or (CORPUS / name).read_bytes()
    words = [word.encode() for word in WORDS] + HEADER_WORDS
    # Headers lie at the start, and a zip's directory at the end.
    start = data.draw(st.sampled_from([0, max(0, len(whole) - _HEAD_BYTES)]))
    stop = start + data.draw(st.sampled_from([12, _HEAD_BYTES]))
    (tmp_path / name).write_bytes(whole[:start] + data.draw(damaged(whole[start:stop], words)) + whole[stop:])
    try:
        frame = ag.read(tmp_path / name, dim=50, index_base=None if "pgvector" in name else 0)
    except ag.ArrowGpuError:
        return
    for _, column in frame.items():
        if str(column.dtype).startswith(("tensor", "sparse")):
            ag.to_arrow(column.to_frame("v")).validate(full=True)
        if str(column.dtype).startswith("sparse"):
            column.dropna().gpuvec.to_scipy().check_format()
