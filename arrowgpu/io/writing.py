"""`ag.write`: a frame to Parquet or Arrow IPC, all of it or nothing."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.frames.convert import to_arrow
from arrowgpu.io import stored_form
from arrowgpu.io.ipc import write_ipc_file, write_ipc_stream
from arrowgpu.io.parquet import write_parquet
from arrowgpu.io.paths import about_file, local_path

_WRITERS = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), write_parquet),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), write_ipc_file),
    ".arrows": write_ipc_stream,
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
            with _replacing(target) as file:
                writer(stored_form.to_stored(table, for_parquet=writer is write_parquet), file)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise InvalidTypeError(f"a column cannot be stored ({error}); convert or drop it") from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file beside `path` that takes its place once the block has ended and the disk has it all."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InvalidValueError("it is a folder or a device, expected a file; choose another name")
    if target.exists():
        # Renaming needs no permission on the file itself, but one made read-only should stay as it is.
        os.close(os.open(target, os.O_WRONLY))
    # Readers of a folder of parts pass over a name that starts with a dot.
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
