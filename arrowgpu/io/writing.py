"""`ag.write`: a frame to Parquet or Arrow IPC, all of it or nothing."""

import os
from typing import Any

import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.frames.convert import to_arrow
from arrowgpu.io import ipc, parquet, stored_form
from arrowgpu.io.paths import about_file, local_path, replacing

_WRITERS = {
    **dict.fromkeys(parquet.SUFFIXES, parquet.write_parquet),
    **dict.fromkeys(ipc.FILE_SUFFIXES, ipc.write_ipc_file),
    ipc.STREAM_SUFFIX: ipc.write_ipc_stream,
}


def write(frame: Any, path: str | os.PathLike[str]) -> None:
    """Save a frame, so that `read` gives it back whole and other tools open it without arrowgpu.

    The file appears only once it is complete: if the write fails, an older file stays as it was.

    Parameters
    ----------
    frame
        A pandas, Polars or cuDF frame, or a pyarrow table. Vectors on a GPU are saved too.
    path : str or path
        Its suffix picks the format: ``.parquet``; ``.arrow`` or ``.feather`` for an Arrow IPC file;
        ``.arrows`` for an IPC stream.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> ag.write(pd.DataFrame({"embedding": ag.tensor([[0.5, 1.5], None])}), "papers.parquet")
    >>> ag.read("papers.parquet").embedding.dtype
    tensor[float32, 2]
    """
    target = local_path(path)
    with about_file(target):
        writer = _WRITERS.get(target.suffix.lower())
        if writer is None:
            raise InvalidValueError(
                f"expected a suffix that names Parquet or Arrow IPC ({', '.join(_WRITERS)}), found "
                f"{target.suffix!r}; for text, use the frame's own to_csv or to_json"
            )
        try:
            table = to_arrow(frame)
            if not isinstance(table, pa.Table):
                raise InvalidTypeError(
                    f"expected a frame, found a {type(frame).__name__}; use its .to_frame()"
                )
            with replacing(target) as file:
                writer(stored_form.to_stored(table, for_parquet=writer is parquet.write_parquet), file)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise InvalidTypeError(f"a column cannot be stored ({error}); convert or drop it") from None
