"""Row groups read side by side give pyarrow's table, with lists of numbers in one piece."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import arrowgpu as ag
from arrowgpu.io.parquet import ParquetFooter
from arrowgpu.io.parquet_row_groups import read_row_groups
from arrowgpu.io.source import Source

MATRIX = np.arange(28, dtype=np.float32).reshape(7, 4)


def test_the_same_table_with_fewer_chunks(tmp_path):
    joined = {
        "lists": pa.array(list(MATRIX)),
        "large": pa.array(MATRIX.astype(int).tolist(), pa.large_list(pa.int8())),
        "ragged": pa.array([[1] * length for length in range(1, 8)]),
        "tensor": pa.array(ag.tensor(MATRIX, dtype="float16")),
        "bfloat16": pa.array(ag.tensor(MATRIX, dtype="bfloat16")),
    }
    others = {
        "record": [{"a": 1, "b": [2, 3]}] * 7,
        "map": pa.array([{1: 2}] * 7, pa.map_(pa.int8(), pa.int8())),
        "null row": [*MATRIX[:6], None],
        "empty row": [[], *MATRIX[1:].tolist()],
        "null value": [[1.5, None]] * 7,
    }
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(others | joined), path, row_group_size=3)
    footer = ParquetFooter(Source(str(path)))
    with pa.OSFile(str(path)) as file:
        table = read_row_groups(file, footer.metadata, footer.schema, footer.leaves, range(3), is_local=True)
    table.validate(full=True)
    assert table.equals(pq.ParquetFile(path).read(), check_metadata=True)
    assert [name for name in table.column_names if table[name].num_chunks == 1] == list(joined)
