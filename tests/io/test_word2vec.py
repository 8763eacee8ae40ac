"""GloVe, word2vec and fastText text."""

import gzip

import numpy as np
import pytest

import arrowgpu as ag

WORDS = [
    "red",
    "nan",
    '"',
    "#",
    "1984",
    ",",
    "null",
    '"',
    "a\N{NO-BREAK SPACE}b",
    "\x85",
    "\N{IDEOGRAPHIC SPACE}",
]
WORDS += ["\u2028", "007", "[", "\\N", "3:1", "'s", "{", ". . .", "red", " "]
MATRIX = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32)


def text_of(words=WORDS, end="\n", gap=" "):
    rows = zip(words, MATRIX.tolist(), strict=False)
    return "".join(f"{word}{gap}{' '.join(map(str, row))}{end}" for word, row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, name="glove.6B.4d.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ag.read(tmp_path / name, **options)

    return read


COUNTS = f"{len(WORDS)} 4\n"
SAME_WORDS = {
    "glove.txt": text_of(),
    "no-suffix": text_of().rstrip("\n"),
    "word2vec.txt": COUNTS + text_of(),
    "fasttext.vec": COUNTS + text_of(end=" \n"),
    "windows.txt": (COUNTS + text_of() + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "tab.vec": text_of(gap="\t"),
    "cc.en.4.vec.gz": gzip.compress((COUNTS + text_of()).encode()),
    "glove.4d.gz": gzip.compress(text_of().encode()),
}


@pytest.mark.parametrize("name", SAME_WORDS)
def test_every_word_as_written(read, name):
    frame = read(SAME_WORDS[name], name)
    assert (frame.columns.tolist(), frame.word.tolist()) == (["word", "vector"], WORDS)
    np.testing.assert_array_equal(frame.vector.array.stacked(), MATRIX, strict=True)


@pytest.mark.parametrize("first", WORDS[:-1], ids=ascii)
def test_any_word_may_come_first(read, first):
    assert read(text_of([first, "blue", "green"])).word.tolist() == [first, "blue", "green"]


def test_words_that_are_all_numbers(read):
    rows = text_of(["07", "7"])
    assert read("2 4\n" + rows).word.tolist() == read(rows, format="word2vec").word.tolist() == ["07", "7"]
    assert read("2 4\n" + rows, column_types={"word": "int64"}).word.tolist() == [7, 7]
    assert read(text_of(["7.5", "-1.5"])).vector.dtype == "tensor[float32, 5]"
    assert read("7 0.5 1\n8 1.5 2\n").column_0.tolist() == ["7 0.5 1", "8 1.5 2"]


def test_rows_of_one_value(read):
    assert read("7 3\na 0.5\n", "a.vec").word.tolist() == ["7", "a"]
    assert read("1 1\na 0.5\n", "a.vec").word.tolist() == ["a"]
    assert read("1 1\na 0.5\n", "a.vec", header=False).word.tolist() == ["1", "a"]


@pytest.mark.parametrize("delimiter", ",;|\t")
def test_a_table_with_bare_vectors_is_still_a_table(read, delimiter):
    assert read(text_of(["a", "b"], gap=delimiter)).column_0.tolist() == ["a", "b"]


def test_arguments(read):
    assert read("a 0.1 1\n", dtype="float64").vector[0].tolist() == [0.1, 1]
    assert read("a 0.1 x\n", "a.vec", columns=["word"]).to_dict("list") == {"word": ["a"]}
    assert read("é 0.1 1\n".encode("cp1252"), encoding="cp1252").word[0] == "é"
    assert read("a 0.1 1\n", delimiter=" ").shape == (1, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "empty"),
        ("3 2\na 1 2\nb 3 4\n", "claims 3 words, and 2 follow; the file may be cut short"),
        ("1 2\na 1 2\nb 3 4\n", "claims 1 words, and 2 follow"),
        ("2 3\na 1 2\nb 3 4\n", "row 0 .* has 2 values after its word, expected 3"),
        ("a 1 2\nb 3 4\nc 5\n", "row 2 .* has 1 values"),
        ("a 1 2\nb 3 4\nc 5 6 7\n", "row 2 .* has 3 values"),
        ("a 1 2\nb 3 4\nc\n", "row 2 .* has 0 values"),
        ("a 1 2\nb 3 4\nc  5\n", "row 2 has 1 values"),
        ("a 1 2\nb 3 4,5\n", "column 'vector': row 1 .*'4,5'"),
        ("a\nb\n", "row 0 .* has 0 values"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        read(content, "a.vec")
