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
