"""`ag.write`: a frame to Parquet or Arrow IPC, all of it or nothing."""

import os
import re
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.frames.convert import to_arrow
from arrowgpu.io import ipc, labels, parquet, partitions, stored_form
from arrowgpu.io.formats import FORMATS
from arrowgpu.io.paths import about_file
from arrowgpu.io.replacement import files_under, new_file, replacing_file, replacing_folder
from arrowgpu.io.request import check_known, column_names
from arrowgpu.io.source import Source, source_at


class _Writer(NamedTuple):
    write: Callable[[pa.Table, IO[bytes], str | None], None]
    compressions: tuple[str, ...]
    usual: str | None = None


_PARQUET = _Writer(parquet.write_parquet, parquet.COMPRESSIONS, "snappy")
_WRITERS = {
    **dict.fromkeys(parquet.SUFFIXES, _PARQUET),
    **dict.fromkeys(ipc.FILE_SUFFIXES, _Writer(ipc.write_ipc_file, ipc.COMPRESSIONS)),
    ipc.STREAM_SUFFIX: _Writer(ipc.write_ipc_stream, ipc.COMPRESSIONS),
}

_PART, _NO_ROWS = "part-0.parquet", "no-rows.parquet"
# What writers of partitioned folders, and file browsers, leave beside the parts.
_RECORD = re.compile(r"_SUCCESS|_(common_)?metadata|\..*\.crc|\.DS_Store")


def write(
    frame: Any,
    path: str | os.PathLike[str],
    *,
    partition_by: Sequence[str] | str | None = None,
    compression: str | None = "auto",
    filesystem: Any = None,
) -> None:
    """Save a frame, so that `read` gives it back whole and other tools open it without arrowgpu.

    The file or folder appears only once it is complete: if the write fails, the old data stays as it was.

    Parameters
    ----------
    frame
        A pandas, Polars or cuDF frame, or a pyarrow table. Vectors on a GPU are saved too.
    path : str or path
        Or a URI that pyarrow opens. Its suffix picks the format: ``.parquet``; ``.arrow`` or ``.feather``
        for an Arrow IPC file; ``.arrows`` for an IPC stream.
    partition_by : list of str, optional
        Makes `path` a folder of Parquet files, with a ``key=value`` folder for each value of these columns.
        It replaces every partition that was there, and refuses a folder that holds anything else.
    compression : str or None
        "zstd" or "lz4"; for Parquet also "snappy", "gzip" or "brotli"; None for none. "auto" is snappy for
        Parquet, and none for Arrow IPC, which can then be mapped.
    filesystem : optional
        A file system of pyarrow's or fsspec's, on which `path` lies.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> df = pd.DataFrame({"shop": ["007", "7"], "embedding": ag.tensor([[0.5, 1.5], None])})
    >>> ag.write(df, "sales.parquet")
    >>> ag.read("sales.parquet").embedding.dtype
    tensor[float32, 2]
    >>> ag.write(df, "sales", partition_by="shop", compression="zstd")
    >>> ag.read("sales").shop.tolist()
    ['007', '7']
    """
    keys = column_names(partition_by, "partition_by")
    target = source_at(path, filesystem)
    with about_file(target.path):
        writer = _folder_writer(target) if keys else _file_writer(target)
        codec = _codec(compression, writer)
        try:
            table = to_arrow(frame)
            if not isinstance(table, pa.Table):
                raise InvalidTypeError(
                    f"expected a frame, found a {type(frame).__name__}; use its .to_frame()"
                )
            if keys:
                _write_folder(labels.with_range_as_column(table), keys, target, codec)
            else:
                with replacing_file(target) as file:
                    writer.write(stored_form.to_stored(table, for_parquet=writer is _PARQUET), file, codec)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise InvalidTypeError(f"a column cannot be stored ({error}); convert or drop it") from None


def _file_writer(target: Source) -> _Writer:
    writer = _WRITERS.get(target.suffix.lower())
    if writer is None:
        raise InvalidValueError(
            f"expected a suffix that names Parquet or Arrow IPC ({', '.join(_WRITERS)}), found "
            f"{target.suffix!r}; for text, use the frame's own to_csv or to_json"
        )
    return writer


def _folder_writer(target: Source) -> _Writer:
    suffix = target.suffix.lower()
    if suffix not in parquet.SUFFIXES and any(suffix in known.suffixes for known in FORMATS.values()):
        raise InvalidValueError(f"partition_by writes a folder of Parquet files; leave {suffix} off its name")
    if target.is_folder():
        stranger = next((path for path in files_under(target) if not _is_of_partitions(path)), None)
        if stranger is not None:
            raise InvalidValueError(
                f"the folder would be replaced, and it holds {stranger!r}, which is no part of a partitioned "
                "frame; give a new folder, or move that file"
            )
    elif target.exists():
        raise InvalidValueError(
            "it is a file, and partition_by writes a folder; remove it, or choose another name"
        )
    return _PARQUET


def _is_of_partitions(path: str) -> bool:
    *folders, name = path.split("/")
    is_part = name.lower().endswith(parquet.SUFFIXES) if folders else name == _NO_ROWS
    return all("=" in folder for folder in folders) and (is_part or _RECORD.fullmatch(name) is not None)


def _codec(compression: Any, writer: _Writer) -> str | None:
    name = compression.lower() if isinstance(compression, str) else compression
    if name is None or (isinstance(name, str) and name in ("none", "uncompressed")):
        return None
    if not isinstance(name, str) or name not in ("auto", *writer.compressions):
        legal = ", ".join(map(repr, writer.compressions))
        raise InvalidValueError(
            f"compression must be one of {legal} or None for this format, not {compression!r}"
        )
    return writer.usual if name == "auto" else name


def _write_folder(table: pa.Table, keys: tuple[str, ...], target: Source, codec: str | None) -> None:
    check_known(keys, table.column_names)
    if len(set(table.column_names)) < table.num_columns:
        raise InvalidValueError("two columns have one name, so the parts could not be joined; rename one")
    # Once for the whole frame, so that other readers find one layout in all the parts.
    table = stored_form.to_stored(table, for_parquet=True)
    parts = partitions.split(table, keys) if len(table) else [("", table)]
    with replacing_folder(target) as draft:
        for folders, rows in parts:
            with new_file(draft / (f"{folders}/{_PART}" if folders else _NO_ROWS), with_folders=True) as file:
                parquet.write_parquet(rows, file, codec)
