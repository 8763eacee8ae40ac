"""Small damage to valid input, which reaches deeper into a parser than noise does."""

from hypothesis import strategies as st

WORDS = [
    *[
        "[",
        "]",
        "(",
        ")",
        "{",
        "}",
        ",",
        ";",
        ":",
        "/",
        "-",
        "+",
        ".",
        "e",
        "E",
        "_",
        "'",
        '"',
        "\\",
        "#",
        "=",
        "|",
        "0",
        "1",
        "9",
        "-1",
        "1e999",
        "1e-999",
        "nan",
        "inf",
        "None",
        "null",
        "True",
        "...",
        "0x1",
        "1j",
    ],
    *[
        "2147483648",
        "9223372036854775808",
        "99999999999999999999999",
        "array(",
        "dtype=",
        "np.float32(",
        "qid:",
        "dim",
    ],
    *[" ", "\t", "\n", "\r", "\0", "\ufeff", "\u0663", "\u00b2", "\u00e9"],
]
HEADER_WORDS = [bytes([value]) * size for value in (0, 1, 0x7F, 0x80, 0xFF) for size in (1, 4, 8)]


@st.composite
def damaged(draw, original, words):
    """`original`, text or bytes, with up to three runs overwritten, replaced, dropped or repeated."""
    for _ in range(draw(st.integers(1, 3))):
        at, word = draw(st.integers(0, len(original))), draw(st.sampled_from(words))
        length = draw(st.sampled_from([len(word), 0, 1, 7, len(original)]))
        middle = draw(st.sampled_from([word, word, word[:0], original[at : at + length] * 2]))
        original = original[:at] + middle + original[at + length :]
    return original
