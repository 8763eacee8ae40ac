"""The formats that `read` knows, and which of them a file is in."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.io import ipc, parquet
from arrowgpu.io.matrices.bigann import read_bigann
from arrowgpu.io.matrices.npy import read_npy
from arrowgpu.io.matrices.npz import read_npz
from arrowgpu.io.matrices.vecs import read_vecs
from arrowgpu.io.request import Request
from arrowgpu.io.source import Source
from arrowgpu.io.text.csv import read_csv
from arrowgpu.io.text.json_lines import read_json_lines
from arrowgpu.io.text.svmlight import read_svmlight
from arrowgpu.io.text.text_files import COMPRESSED_SUFFIXES, as_text, decompressed
from arrowgpu.io.text.word2vec import is_word2vec, read_word2vec


@dataclass(frozen=True, slots=True)
class FileFormat:
    """`read` gives an Arrow table in which to find the vectors, or a dict of columns that are ready."""

    read: Callable[[Source, Request], Any]
    suffixes: tuple[str, ...]
    magics: tuple[bytes, ...] = ()
    is_text: bool = False
    can_map: bool = False


_VECS = {"fvecs": "float32", "ivecs": "int32", "bvecs": "uint8"}
_BIGANN = {"fbin": "float32", "f16bin": "float16", "ibin": "int32", "u8bin": "uint8", "i8bin": "int8"}

FORMATS = {
    "parquet": FileFormat(parquet.read_parquet, parquet.SUFFIXES, (parquet.MAGIC,)),
    "ipc": FileFormat(
        ipc.read_ipc,
        (*ipc.FILE_SUFFIXES, ipc.STREAM_SUFFIX),
        (ipc.FILE_MAGIC, ipc.STREAM_MAGIC),
        can_map=True,
    ),
    "csv": FileFormat(read_csv, (".csv", ".tsv", ".tab"), is_text=True),
    "tsv": FileFormat(partial(read_csv, delimiter="\t"), (), is_text=True),
    "jsonl": FileFormat(read_json_lines, (".jsonl", ".ndjson", ".json"), is_text=True),
    "svmlight": FileFormat(read_svmlight, (".svmlight", ".libsvm", ".svm"), is_text=True),
    "word2vec": FileFormat(read_word2vec, (".vec",), is_text=True),
    "npy": FileFormat(read_npy, (".npy",), (b"\x93NUMPY",), can_map=True),
    "npz": FileFormat(read_npz, (".npz",)),
    **{
        name: FileFormat(partial(read_vecs, dtype=np.dtype(kind)), (f".{name}",))
        for name, kind in _VECS.items()
    },
    **{
        name: FileFormat(partial(read_bigann, dtype=np.dtype(kind)), (f".{name}",), can_map=True)
        for name, kind in _BIGANN.items()
    },
}

_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_SVMLIGHT_LINE = re.compile(rb"^[-+\d.,eE]+[ \t]+(?:qid:\d+[ \t]+)?\d+:[-+\d.eE]+(?:[ \t]|$)", re.MULTILINE)
_SNIFFED_SUFFIXES = re.compile(r"|\.(txt|dat|data|t|train|test|copy|emb|w2v|\d+d)")
_SNIFFED_BYTES = 1 << 18
_MAGIC_BYTES = 1 << 11

# Formats that hold vectors and that other libraries read: the first bytes, the name, and the way in.
_FOREIGN = (
    (
        rb'(?s).{4}\0{4}\{\s*"',
        "safetensors",
        "np.savez('vectors.npz', **safetensors.numpy.load_file(path))",
    ),
    (rb"\x89HDF\r\n\x1a\n", "HDF5", "np.save('vectors.npy', h5py.File(path)[name][:])"),
    (
        rb"PGCOPY\n\xff\r\n\0",
        "Postgres' binary COPY",
        "\\copy name TO 'rows.csv' (FORMAT csv, HEADER), in psql",
    ),
    (
        rb"SQLite format 3\0",
        "an SQLite database",
        "pd.read_sql('SELECT * FROM name', sqlite3.connect(path)).to_parquet('rows.parquet')",
    ),
    (rb"ORC[\0-\x08\x0b\x0e-\x1f]|ORC\n[\0-\x08]", "ORC", "pd.read_orc(path).to_parquet('rows.parquet')"),
    (rb"Obj\x01", "Avro", "pl.read_avro(path).write_parquet('rows.parquet')"),
    (
        rb"\xba\x16\x4f\x2f",
        "a fastText model",
        "gensim.models.fasttext.load_facebook_vectors(path).save_word2vec_format('words.vec')",
    ),
    (
        rb"\d+ \d+\n[^ \n]+ (?s:.{0,1000}?)[\0-\x08]",
        "binary word2vec",
        "gensim's KeyedVectors.load_word2vec_format(path, binary=True).save_word2vec_format('words.vec')",
    ),
)


def format_of(source: Source, name: str | None, request: Request) -> FileFormat:
    """The format called `name`; else the one that the file's first bytes or its suffix show."""
    if name is not None:
        if name not in tuple(FORMATS):
            raise InvalidValueError(f"format must be one of {', '.join(FORMATS)}, not {name!r}")
        if FORMATS[name].is_text:
            _refuse_foreign(decompressed(source, _MAGIC_BYTES))
        return FORMATS[name]
    if source.is_folder():
        return FORMATS["parquet"]
    with source.open() as file:
        head = file.read(_MAGIC_BYTES)
    compressed = source.suffix.lower() in COMPRESSED_SUFFIXES
    suffix = (Path(source.stem) if compressed else source).suffix.lower()
    by_suffix = next((known for known in FORMATS.values() if suffix in known.suffixes), None)
    # These begin with a count, which could look like anything.
    if by_suffix is not None and suffix[1:] in _VECS | _BIGANN and not compressed:
        return by_suffix
    by_content = next((known for known in FORMATS.values() if head.startswith(known.magics)), None)
    if by_content is not None:
        return by_content
    if by_suffix is None and _is_zip_of_npy(head):
        return FORMATS["npz"]
    if by_suffix is not None and compressed and not by_suffix.is_text:
        raise InvalidValueError(f"only text formats are read compressed; unpack this {suffix} file first")
    if suffix in _PICKLES:
        raise InvalidTypeError(
            "it is a pickle, which is never loaded, since it can run code; if you trust it, load it "
            "yourself and save the frame with ag.write"
        )
    is_sniffed = _SNIFFED_SUFFIXES.fullmatch(suffix) is not None
    if is_sniffed or compressed or (by_suffix is not None and by_suffix.is_text):
        head = decompressed(source, _SNIFFED_BYTES)
    _refuse_foreign(head)
    if by_suffix is not None:
        return by_suffix
    if is_sniffed:
        return _text_format(as_text(head, request.encoding, "ignore"), request)
    raise InvalidValueError(
        f"the suffix {suffix!r} names no known format; rename the file, or pass as format= one of "
        + ", ".join(FORMATS)
    )


def _is_zip_of_npy(head: bytes) -> bool:
    """A zip begins with the name of its first file, at byte 30."""
    name = head[30:][: int.from_bytes(head[26:28], "little")]
    return head.startswith(b"PK\x03\x04") and name.endswith(b".npy")


def _refuse_foreign(head: bytes) -> None:
    for magic, name, conversion in _FOREIGN:
        if re.match(magic, head):
            raise InvalidValueError(
                f"it is {name}, which ag.read does not open; convert it with {conversion}"
            )


def _text_format(head: bytes, request: Request) -> FileFormat:
    """svmlight files, word vectors and Postgres dumps often have no suffix to go by."""
    if request.delimiter is not None:
        return FORMATS["csv"]
    if re.match(rb'\s*(?:\[\s*)?\{\s*"', head):
        return FORMATS["jsonl"]
    if _SVMLIGHT_LINE.search(head):
        return FORMATS["svmlight"]
    return FORMATS["word2vec" if is_word2vec(head, request.header) else "csv"]
