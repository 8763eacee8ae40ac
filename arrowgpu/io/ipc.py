"""Arrow IPC, in its file (Feather) and stream forms."""

from typing import IO

import pyarrow as pa

from arrowgpu.errors import ArrowGpuError, InvalidValueError
from arrowgpu.io.request import Request
from arrowgpu.io.source import Source

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"
FILE_SUFFIXES = ".arrow", ".feather", ".ipc"
STREAM_SUFFIX = ".arrows"


def read_ipc(source: Source, request: Request) -> pa.Table:
    # From memory, a length that the file only claims is never allocated, and later changes to it do no harm.
    with pa.memory_map(source.path) if request.memory_map else source.open_arrow() as file:
        content = file.read_buffer()
    try:
        is_file = content[: len(FILE_MAGIC)].to_pybytes() == FILE_MAGIC
        open_reader = pa.ipc.open_file if is_file else pa.ipc.open_stream
        if request.memory_map:
            _refuse_compressed(open_reader(content), content)
        table = open_reader(content).read_all()
        # The reader trusts offsets, and so does everything after it.
        table.validate(full=True)
    except ArrowGpuError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidValueError(
            f"it is not valid Arrow IPC, or is cut short ({error}); copy or export it again"
        ) from None
    return table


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
                    "save it with ag.write or compression='uncompressed'"
                )


def write_ipc_file(table: pa.Table, file: IO[bytes]) -> None:
    with pa.ipc.new_file(file, table.schema) as writer:
        # A file has room for one dictionary a column.
        _write_batches(writer, table.unify_dictionaries())


def write_ipc_stream(table: pa.Table, file: IO[bytes]) -> None:
    with pa.ipc.new_stream(file, table.schema) as writer:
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
