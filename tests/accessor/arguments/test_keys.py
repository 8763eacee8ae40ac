"""Two rows on different sides get the same code if, and only if, Python finds their keys equal."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.accessor.arguments import keys
from arrowgpu.frames import own_codes
from arrowgpu.frames.libraries import adapt
from tests.accessor.matching import nullable
from tests.libraries import ON_GPU, Arrow, Cudf, Pandas, Polars

WORDS = ["", "a", "A", "a ", "a\0", "\u00e9", "e\u0301", "a long key, which no view holds in place"]
TEXT, CATEGORIES = (WORDS, pa.string()), (WORDS, pa.dictionary(pa.int8(), pa.string()))
WIDE = [-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1], pa.int64()
TIMES = [datetime(2020, 1, day, tzinfo=UTC) for day in range(1, 7)]
PAIRS = {
    "text": (TEXT, TEXT),
    "two kinds of text": (TEXT, (WORDS, pa.large_string())),
    "categories": (CATEGORIES, CATEGORIES),
    "categories and text": (CATEGORIES, TEXT),
    "wide integers": (WIDE, WIDE),
    "narrow integers": (([3, 4, 5, 6], pa.int8()), ([4, 5, 6, 7], pa.uint64())),
    "integers and floats": (WIDE, ([-1.0, -0.0, 0.5, 2.0**53], pa.float64())),
    "integer categories": ((WIDE[0], pa.dictionary(pa.int8(), pa.int64())), WIDE),
    "times": ((TIMES, pa.timestamp("us", "UTC")), (TIMES, pa.timestamp("us", "UTC"))),
    "times in two units": ((TIMES, pa.timestamp("ms", "UTC")), (TIMES, pa.timestamp("ns", "UTC"))),
}


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(keys, "_LOOKED_UP_TOGETHER", 4)
    monkeypatch.setattr(keys, "_OPERATIONS_PER_LOOKUP", 1 << 22)
    monkeypatch.setattr(keys, "thread_count", lambda: 5)
    monkeypatch.setattr(own_codes, "_ROWS_TOGETHER", 16)


def drawn(values, count, has_nulls, seed):
    """Each side lacks one of the values."""
    choices = [*values[: seed % 2], *values[seed % 2 + 1 :], *[None] * has_nulls]
    return [choices[at] for at in np.random.default_rng(seed).integers(len(choices), size=count)]


def assert_coded(frames, ours, theirs, columns=(0,)):
    left, right = keys.key_codes(list(map(adapt, frames)), [columns, columns], "by")
    assert (left.dtype, right.dtype, len(left), len(right)) == (np.int64, np.int64, len(ours), len(theirs))
    assert min(left.min(initial=0), right.min(initial=0)) >= 0
    assert (left[:, None] == right).tolist() == [[own == other for other in theirs] for own in ours]


@pytest.mark.parametrize("pair", PAIRS)
def test_each_kind_of_key(library, pair):
    for counts, nulls in (((20, 90), (0, 0)), ((90, 20), (1, 1)), ((20, 90), (0, 1)), ((90, 20), (0, 1))):
        sides = [drawn(PAIRS[pair][at][0], counts[at], nulls[at], at) for at in (0, 1)]
        frames = [library.frame({"key": nullable(library, sides[at], PAIRS[pair][at][1])}) for at in (0, 1)]
        assert_coded(frames, *sides)
        assert_coded([library.slice(frame, 3, 17) for frame in frames], *(side[3:17] for side in sides))
        assert_coded([library.slice(frames[0], 0, 0), frames[1]], [], sides[1])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (WORDS, "category"),
        (WORDS, "string[pyarrow]"),
        (WORDS[:4], "string[python]"),
        (WIDE[0], "Int64"),
        (TIMES, "datetime64[ns, UTC]"),
        ([time.replace(tzinfo=None) for time in TIMES], "datetime64[s]"),
        ([date(2020, 1, day) for day in range(1, 7)], "date32[pyarrow]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_types_of_pandas(values, dtype):
    values = [value for value in values if value != "a\0"]
    sides = drawn(values, 30, True, 0), drawn(values, 70, True, 1)
    frames = [pd.DataFrame({"key": pd.Series(side, dtype=object).astype(dtype)}) for side in sides]
    assert_coded(frames, *sides)
    assert_coded([frame[::2] for frame in frames], *(side[::2] for side in sides))


@pytest.mark.parametrize("other", [Pandas, Polars, Arrow, pytest.param(Cudf, marks=ON_GPU)])
def test_several_keys_of_two_libraries(library, other):
    frames, sides = [], []
    for seed, (kind, count) in enumerate(((library, 40), (other(), 150))):
        columns = {
            name: (drawn(values[:4], count, True, seed + 2 * at), arrow_type)
            for at, (name, (values, arrow_type)) in enumerate({"a": TEXT, "b": WIDE, "c": CATEGORIES}.items())
        }
        frames.append(kind.frame({name: nullable(kind, *column) for name, column in columns.items()}))
        sides.append(list(zip(*(values for values, _ in columns.values()), strict=True)))
    assert_coded(frames, *sides, columns=(0, 1, 2))


@pytest.mark.parametrize("arrow_type", [pa.string(), pa.dictionary(pa.int8(), pa.string())], ids=str)
def test_chunks_that_each_have_their_own_values(arrow_type):
    chunks = [[f"key {at}" for at in range(start, start + 100)] + [None] for start in (0, 50, 150)]
    left, right = (
        pa.table({"key": pa.chunked_array([[], *part], arrow_type)}) for part in (chunks[:2], chunks[::-1])
    )
    assert_coded([left, right], *(side["key"].to_pylist() for side in (left, right)))


def test_a_null_among_the_categories_is_null():
    column = pa.DictionaryArray.from_arrays(pa.array([0, 1, None, 2]), pa.array(["a", None, "a"]))
    for key in (column, pa.chunked_array([column[:2], column[2:]])):
        assert_coded(
            [pa.table({"key": key}), pa.table({"key": [None, "a"]})], ["a", None, None, "a"], [None, "a"]
        )


def test_categories_that_no_row_has_do_not_count_as_a_kind_of_key():
    numbers = pd.DataFrame({"key": [1.0, np.nan]})
    assert_coded([pd.DataFrame({"key": pd.Categorical([None], ["a"])}), numbers], [None], [1, None])
    with pytest.raises(TypeError, match=r"holds text \(category\) on the left and numbers"):
        assert_coded([pd.DataFrame({"key": pd.Categorical(["a"], ["a", 1])}), numbers], ["a"], [1, None])


@ON_GPU
def test_cudf_sends_only_the_distinct_text_to_the_host(monkeypatch):
    sides, sent, read = (drawn(WORDS, 500, True, 0), drawn(WORDS, 900, True, 1)), [], keys.scalars_of
    monkeypatch.setattr(keys, "scalars_of", lambda frame, at: sent.append(len(frame)) or read(frame, at))
    assert_coded([Cudf().frame({"key": side}) for side in sides], *sides)
    assert sent == []
    assert_coded([Cudf().frame({"key": sides[0]}), pa.table({"key": sides[1]})], *sides)
    assert sent == [len(WORDS), 900]


@ON_GPU
@pytest.mark.parametrize("values", [[5, 7, 5, 6], [-1, 1, -1, 0], ["", "", "", ""], ["b", None, "b", ""]])
def test_cudf_codes_stay_on_the_gpu(values):
    frames = [Cudf().frame({"key": values}), Cudf().frame({"key": values[::-1]})[1:]]
    assert_coded(frames, values, values[::-1][1:])
    parts = keys.coded(list(map(adapt, frames)), [[0], [0]], "by").parts
    assert not any(isinstance(part, np.ndarray) for part in parts)


@ON_GPU
@pytest.mark.parametrize(
    "kinds", [(pa.string(), pa.large_string()), (pa.large_string(), pa.string())], ids=str
)
@pytest.mark.parametrize("chunks", [1, 3, 100])
def test_text_is_coded_on_the_gpu(kinds, chunks, monkeypatch):
    monkeypatch.setattr(keys, "_FEWEST_ON_GPU", 1)
    monkeypatch.setattr(keys, "_FEWEST_IN_A_CHUNK", 100)
    words = [*WORDS, *(f"key {at}" for at in range(700))]
    sides = drawn(words, 600, True, 0), drawn(words, 1500, chunks > 1, 1)
    whole = [pa.array(["skipped", *side], kind)[1:] for side, kind in zip(sides, kinds, strict=True)]
    frames = [
        pa.table(
            {
                "key": pa.chunked_array(
                    text.slice(at, len(text) // chunks) for at in range(0, len(text), len(text) // chunks)
                )
            }
        )
        for text in whole
    ]
    assert_coded(frames, *sides)
    assert_coded([frames[0][:0], frames[1]], [], sides[1])
    (codes,), levels = keys.coded([adapt(frames[1])], [[0]], "by")
    assert not isinstance(codes, np.ndarray) and int(codes.max()) < levels <= len(words) + 2
    assert (
        len(set(zip(codes.tolist(), sides[1], strict=True))) == len(set(codes.tolist())) == len(set(sides[1]))
    )


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("options", [{}, {"max_distance": 0.5}, {"one_to_one": True}, {"min_distance": 0}])
@pytest.mark.parametrize("column", [ag.tensor, ag.sparse])
def test_joins_by_text_that_a_gpu_has_coded(options, column, monkeypatch):
    monkeypatch.setattr(keys, "_FEWEST_ON_GPU", 1)
    shops = pd.array([f"shop {at % 40}" for at in range(400)], "string[pyarrow]")
    right = pd.DataFrame({"shop": shops, "v": column(np.arange(400.0)[:, None] // 40 + 1)})
    found = right[120:160].gpuvec.join_nearest(right, by="shop", metric="euclidean", **options)
    assert found.index_right.tolist() == list(range(120, 160))


def test_negative_numbers_after_a_small_first():
    assert_coded([pa.table({"key": [1, -2, 0]}), pa.table({"key": [0, 1, -2]})], [1, -2, 0], [0, 1, -2])
