from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag

LINE = [[0.0], [1.0], [2.0]]


def test_a_record_batch_stays_one():
    hits = ag.gpuvec(pa.record_batch({"id": [7, 8, 9], "embedding": LINE})).search([2], k=2)
    assert isinstance(hits, pa.RecordBatch)
    assert hits.to_pydict() == {"id": [9, 8], "embedding": [[2], [1]], "_distance": [0, 1]}


@pytest.mark.parametrize(
    "text", [pa.string_view(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())]
)
def test_every_kind_of_text_is_filtered_and_taken(text):
    words = pa.chunked_array([pa.array(part, text) for part in (["a", "b"], ["c"])])
    hits = ag.gpuvec(pa.table({"word": words, "embedding": LINE})).search(
        [2], where=("word", "in", ["a", "c"])
    )
    assert (hits["word"].to_pylist(), hits["word"].type) == (["c", "a"], text)


@pytest.mark.parametrize("value_type", ["float32", "bfloat16", "complex64"])
def test_a_slice_of_tensors_is_read_in_place(value_type):
    column = pd.Series(ag.tensor(np.arange(60).reshape(10, 2, 3), dtype=value_type))
    array = ag.to_arrow(column)
    found = ag.gpuvec(array[3:8]).to_numpy()
    np.testing.assert_array_equal(found, column.gpuvec.to_numpy()[3:8], strict=True)
    assert np.shares_memory(found, np.frombuffer(array.buffers()[-1], np.uint8))


@pytest.mark.parametrize("permutation", list(permutations(range(3))))
def test_permuted_tensors_come_in_logical_order(permutation):
    stored = np.arange(96.0).reshape(4, 2, 3, 4)
    arrow_type = pa.fixed_shape_tensor(pa.float64(), (2, 3, 4), permutation=permutation)
    array = pa.ExtensionArray.from_storage(arrow_type, pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))
    expected = stored.transpose(0, *(axis + 1 for axis in permutation))
    np.testing.assert_array_equal(ag.gpuvec(array[1:]).to_numpy(), expected[1:])


def test_metadata_is_kept():
    schema = pa.schema(
        [pa.field("embedding", pa.list_(pa.float64()), metadata={"unit": "m"})], {"model": "x"}
    )
    hits = ag.gpuvec(pa.table([LINE], schema=schema)).search([0])
    assert (hits.schema.metadata, hits.field("embedding").metadata) == ({b"model": b"x"}, {b"unit": b"m"})


def test_pandas_labels_go_with_their_rows_or_not_at_all():
    frame = pd.DataFrame({"id": [7, 8, 9], "embedding": ag.tensor(np.array(LINE))})

    def labels(index, **arguments):
        return (
            ag.gpuvec(ag.to_arrow(frame.set_axis(index))).search([2], **arguments).to_pandas().index.tolist()
        )

    assert labels(["a", "b", "c"]) == ["c", "b", "a"]
    assert labels(["a", "b", "c"], columns="id") == labels(pd.RangeIndex(10, 13)) == [0, 1, 2]
