"""Parameters and named arrays in an Arrow IPC file whose every bit is under a checksum.

The file is one row: a large list for each array, and last of all the seal. That puts the seal at a place
which the file's last bytes give, so that it is checked before any parser sees the rest.
"""

import hashlib
import io
import json
import os
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowgpu.errors import ArrowGpuError, InvalidValueError
from arrowgpu.io.ipc import FILE_MAGIC
from arrowgpu.io.paths import replacing
from arrowgpu.vectors.value_types import BFLOAT16, REAL_TYPES

MAPPED_FROM = 16 << 20
_PIECE_BYTES = 4 << 20
_SEAL_BYTES = 32
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_ENDING_BYTES = 4 + len(FILE_MAGIC)
_SCHEMA_BYTES = 1 << 16
_MOST_THREADS = 16
_TYPES: dict[str, np.dtype] = {dtype.name: dtype for dtype in (*REAL_TYPES, np.dtype(bool))}
_STORED_AS: dict[np.dtype, np.dtype] = {BFLOAT16: np.dtype(np.uint16), np.dtype(bool): np.dtype(np.uint8)}
_WAY_OUT = "restore it from a copy, or build it again"


class Format(NamedTuple):
    name: str
    version: int


class Contents(NamedTuple):
    parameters: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_file(path: Path, form: Format, contents: Contents) -> None:
    with replacing(path) as file:
        _write_unsealed(file, form, contents)
        file.flush()
        with pa.memory_map(file.name) as written:
            at, seal = _seal_of(memoryview(written.read_buffer()).cast("B"))
        file.seek(at)
        file.write(seal)


def to_bytes(form: Format, contents: Contents) -> bytes:
    file = io.BytesIO()
    _write_unsealed(file, form, contents)
    content = file.getbuffer()
    at, content[at : at + _SEAL_BYTES] = _seal_of(content)
    return bytes(content)


def read_file(path: Path, form: Format) -> Contents:
    """The arrays are read-only. Those of a large file map it."""
    if path.exists() and not path.is_file():
        raise InvalidValueError("it is a folder or a device, expected a file")
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < MAPPED_FROM:
            return from_bytes(file.read(), form)
    with pa.memory_map(str(path)) as mapped:
        return from_bytes(mapped.read_buffer(), form)


def from_bytes(content: Any, form: Format) -> Contents:
    view = memoryview(content).cast("B")
    _check_version(view, form)
    if view[-len(FILE_MAGIC) :] != FILE_MAGIC:
        raise InvalidValueError(f"it is cut short at {len(view):,} bytes, or its end is damaged; {_WAY_OUT}")
    at, seal = _seal_of(view)
    if view[at : at + _SEAL_BYTES] != seal:
        raise InvalidValueError(f"it is damaged: its checksum does not match its contents; {_WAY_OUT}")
    try:
        return _parsed(pa.py_buffer(content))
    except ArrowGpuError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise InvalidValueError(
            f"it is damaged, though its checksum matches ({error!r:.200}); {_WAY_OUT}"
        ) from None


def _write_unsealed(file: IO[bytes], form: Format, contents: Contents) -> None:
    fields, columns = [], []
    for name, array in contents.arrays.items():
        flat = np.ascontiguousarray(array).reshape(-1).view(_STORED_AS.get(array.dtype, array.dtype))
        values = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
        columns.append(pa.LargeListArray.from_arrays([0, len(flat)], values))
        described = {"dtype": array.dtype.name, "shape": json.dumps(array.shape)}
        fields.append(pa.field(name, columns[-1].type, nullable=False, metadata=described))
    columns.append(pa.array([bytes(_SEAL_BYTES)], pa.binary(_SEAL_BYTES)))
    fields.append(pa.field("seal", columns[-1].type, nullable=False))
    metadata = {
        "format": f"{form.name}, version {form.version}",
        "parameters": json.dumps(contents.parameters),
    }
    schema = pa.schema(fields, metadata)
    # Stated in full, because the environment can change the defaults.
    options = pa.ipc.IpcWriteOptions(
        metadata_version=pa.ipc.MetadataVersion.V5, use_legacy_format=False, allow_64bit=True
    )
    with pa.ipc.new_file(file, schema, options=options) as writer:
        writer.write_batch(pa.record_batch(columns, schema=schema))


def _seal_of(content: memoryview) -> tuple[int, bytes]:
    """Where the seal belongs, and what it should be."""
    footer_bytes = int.from_bytes(content[-_ENDING_BYTES : -len(FILE_MAGIC)], "little")
    at = max(0, len(content) - _ENDING_BYTES - footer_bytes - len(_END_OF_STREAM) - _SEAL_BYTES)
    pieces = [content[start : min(at, start + _PIECE_BYTES)] for start in range(0, at, _PIECE_BYTES)]
    pieces.append(content[at + _SEAL_BYTES :])
    if len(pieces) <= 2:
        sums = list(map(zlib.crc32, pieces))
    else:
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
            sums = list(threads.map(zlib.crc32, pieces))
    return at, hashlib.sha256(np.array(sums, "<u4").tobytes()).digest()


def _check_version(content: memoryview, form: Format) -> None:
    """By its text alone, since a later version may be sealed in another way."""
    head = bytes(content[:_SCHEMA_BYTES])
    stated = re.search(re.escape(form.name.encode()) + rb", version ([0-9]{1,9})\0", head)
    if stated is None or not head.startswith(FILE_MAGIC):
        raise InvalidValueError(
            f"it is not an {form.name}, or is cut short or damaged at its start; "
            "expected a file that save wrote. ag.read opens files of rows"
        )
    if int(stated[1]) > form.version:
        raise InvalidValueError(
            f"it is from a later version of arrowgpu: its format is version {int(stated[1])}, and this one "
            f"reads up to {form.version}; upgrade arrowgpu"
        )


def _parsed(content: pa.Buffer) -> Contents:
    reader = pa.ipc.open_file(content)
    batch = reader.get_batch(0)
    batch.validate(full=True)
    parameters = json.loads(batch.schema.metadata[b"parameters"])
    if not isinstance(parameters, dict) or (reader.num_record_batches, batch.num_rows) != (1, 1):
        raise ValueError("expected one row and a dict of parameters")
    fields = list(batch.schema)[:-1]
    return Contents(
        parameters, {field.name: _array(field, batch.column(at)) for at, field in enumerate(fields)}
    )


def _array(field: pa.Field, column: pa.Array) -> np.ndarray:
    dtype, shape = _TYPES[field.metadata[b"dtype"].decode()], json.loads(field.metadata[b"shape"])
    stored_as = _STORED_AS.get(dtype, dtype)
    if column.type != pa.large_list(pa.from_numpy_dtype(stored_as)):
        raise ValueError(f"{field.name} is {column.type}")
    values = column.values
    is_shape = isinstance(shape, list) and all(type(size) is int and 0 <= size < 2**63 for size in shape)
    if not is_shape or prod(shape) != len(values) or values.null_count:
        raise ValueError(f"{field.name} does not fill the shape {shape}")
    flat = (
        np.frombuffer(values.buffers()[1], stored_as, len(values)) if len(values) else np.empty(0, stored_as)
    )
    if not flat.flags.aligned or (dtype.kind == "b" and flat.max(initial=0) > 1):
        raise ValueError(f"{field.name} holds no {dtype} values")
    flat.flags.writeable = False
    return flat.view(dtype).reshape(shape)
