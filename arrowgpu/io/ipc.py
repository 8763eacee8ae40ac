"""Arrow IPC, in its file (Feather) and stream forms."""

from pathlib import Path
from typing import IO

import pyarrow as pa

from arrowgpu.errors import ArrowGpuError, InvalidValueError
from arrowgpu.io.request import Request

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"


def read_ipc(path: Path, request: Request) -> pa.Table:
    # From memory, a length that the file only claims is never allocated, and later changes to it do no harm.
    with pa.OSFile(str(path)) as file:
        content = file.read_buffer()
    try:
        is_file = content[: len(FILE_MAGIC)].to_pybytes() == FILE_MAGIC
        table = (pa.ipc.open_file(content) if is_file else pa.ipc.open_stream(content)).read_all()
        # The reader trusts offsets, and so does everything after it.
        table.validate(full=True)
    except ArrowGpuError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidValueError(
            f"it is not valid Arrow IPC, or is cut short ({error}); copy or export it again"
        ) from None
    return table


def write_ipc_file(table: pa.Table, file: IO[bytes]) -> None:
    with pa.ipc.new_file(
        file, table.schema, options=pa.ipc.IpcWriteOptions(unify_dictionaries=True)
    ) as writer:
        writer.write_table(table)


def write_ipc_stream(table: pa.Table, file: IO[bytes]) -> None:
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
