"""Arrow IPC, in its file (Feather) and stream forms."""

from typing import IO

import pyarrow as pa

from arrowgpu.errors import ArrowGpuError, InvalidValueError
from arrowgpu.io import pandas_metadata
from arrowgpu.io.request import Request
from arrowgpu.io.source import Source

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"
FILE_SUFFIXES = ".arrow", ".feather", ".ipc"
STREAM_SUFFIX = ".arrows"
COMPRESSIONS = "zstd", "lz4"


def read_ipc(source: Source, request: Request) -> pa.Table:
    with pa.memory_map(source.path) if request.memory_map else source.open_arrow() as file:
        is_file = file.read(len(FILE_MAGIC)) == FILE_MAGIC
        file.seek(0)
        is_picked = is_file and request.columns is not None and not request.memory_map
        # From memory, a length that the file only claims is never allocated, and later changes do no harm.
        content = file if is_picked else file.read_buffer()
        try:
            open_reader = pa.ipc.open_file if is_file else pa.ipc.open_stream
            if request.memory_map:
                _refuse_compressed(open_reader(content), content)
            wanted = _positions(open_reader(content).schema, request.columns)
            table = open_reader(content, options=pa.ipc.IpcReadOptions(included_fields=wanted)).read_all()
            # The reader trusts offsets, and so does everything after it.
            table.validate(full=True)
        except (ArrowGpuError, MemoryError):
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InvalidValueError(
                f"it is not valid Arrow IPC, or is cut short ({error}); copy or export it again"
            ) from None
    return table


def _positions(schema: pa.Schema, names: tuple[str, ...] | None) -> list[int] | None:
    """Of the columns `names` and of the index; or of the first column, which tells the number of rows."""
    if names is None or not schema.names:
        return None
    needed = {*names, *pandas_metadata.index_names(schema.metadata)}
    return [at for at, name in enumerate(schema.names) if name in needed] or [0]


def _refuse_compressed(
    reader: pa.RecordBatchFileReader | pa.RecordBatchStreamReader, content: pa.Buffer
) -> None:
    is_file = isinstance(reader, pa.RecordBatchFileReader)
    batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
    for column in next((batch.columns for batch in batches if len(batch)), []):
        for buffer in filter(None, column.buffers()):
            if not 0 <= buffer.address - content.address < content.size:
                raise InvalidValueError(
                    "it is compressed, so memory_map=True would read it all into memory; leave that out, or "
                    "save it again with ag.write, without compression="
                )


def write_ipc_file(table: pa.Table, file: IO[bytes], compression: str | None = None) -> None:
    with pa.ipc.new_file(
        file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        # A file has room for one dictionary a column.
        _write_batches(writer, table.unify_dictionaries())


def write_ipc_stream(table: pa.Table, file: IO[bytes], compression: str | None = None) -> None:
    with pa.ipc.new_stream(
        file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        _write_batches(writer, table)


def _write_batches(writer: pa.RecordBatchFileWriter | pa.RecordBatchStreamWriter, table: pa.Table) -> None:
    """A batch is halved until it holds fewer than 2**31 values, which is all that some readers can count."""
    waiting = table.to_batches()[::-1]
    while waiting:
        batch = waiting.pop()
        try:
            writer.write_batch(batch)
        except pa.ArrowCapacityError:
            if len(batch) < 2:
                raise
            waiting += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
