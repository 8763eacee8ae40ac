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
from arrowgpu.io.bigann import read_bigann
from arrowgpu.io.csv import read_csv
from arrowgpu.io.json_lines import read_json_lines
from arrowgpu.io.npy import read_npy
from arrowgpu.io.npz import read_npz
from arrowgpu.io.request import Request
from arrowgpu.io.source import Source
from arrowgpu.io.svmlight import read_svmlight
from arrowgpu.io.text_files import COMPRESSED_SUFFIXES, read_text
from arrowgpu.io.vecs import read_vecs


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
    "jsonl": FileFormat(read_json_lines, (".jsonl", ".ndjson", ".json"), is_text=True),
    "svmlight": FileFormat(read_svmlight, (".svmlight", ".libsvm", ".svm"), is_text=True),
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
_SNIFFED_BYTES = 1 << 16


def format_of(source: Source, name: str | None, request: Request) -> FileFormat:
    """The format called `name`; else the one that the file's first bytes or its suffix show."""
    if name is not None:
        if name not in (*FORMATS, "tsv"):
            raise InvalidValueError(f"format must be one of {', '.join(FORMATS)}, not {name!r}")
        return FORMATS["csv" if name == "tsv" else name]
    if Path(source.path).is_dir():
        return FORMATS["parquet"]
    with source.open() as file:
        head = file.read(8)
    compressed = source.suffix.lower() in COMPRESSED_SUFFIXES
    suffix = (Path(source.stem) if compressed else source).suffix.lower()
    by_suffix = next((known for known in FORMATS.values() if suffix in known.suffixes), None)
    # These begin with a count, which could look like anything.
    if by_suffix is not None and suffix[1:] in _VECS | _BIGANN and not compressed:
        return by_suffix
    by_content = next((known for known in FORMATS.values() if head.startswith(known.magics)), None)
    if by_content is not None:
        return by_content
    if by_suffix is not None and compressed and not by_suffix.is_text:
        raise InvalidValueError(f"only text formats are read compressed; unpack this {suffix} file first")
    if suffix in _PICKLES:
        raise InvalidTypeError(
            "it is a pickle, which is never loaded, since it can run code; if you trust it, load it "
            "yourself and save the frame with ag.write"
        )
    return by_suffix or _text_format(source, suffix, request)


def _text_format(source: Source, suffix: str, request: Request) -> FileFormat:
    """svmlight files and Postgres dumps often have no suffix to go by."""
    if suffix in ("", ".txt", ".dat", ".data", ".t", ".train", ".test", ".copy"):
        head = read_text(source, request.encoding)[:_SNIFFED_BYTES]
        if re.match(rb'\s*(?:\[\s*)?\{\s*"', head):
            return FORMATS["jsonl"]
        return FORMATS["svmlight" if _SVMLIGHT_LINE.search(head) else "csv"]
    raise InvalidValueError(
        f"the suffix {suffix!r} names no known format; rename the file, or pass as format= one of "
        + ", ".join(FORMATS)
    )
