"""CSV and TSV as programs and people save them."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.processes import run_python

ROWS = [
    ["id", "title", "score", "embedding"],
    ["1", "Café crème", "0.5", ""],
    ["2", 'Tea, "green"; hot', "1234.25", "[1.5, 2.5, 3.0]"],
    ["3", "Milk\nand honey", "-3.75", "[0.25, -0.125, 8.0]"],
]
EXPECTED = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "title": [row[1] for row in ROWS[1:]],
        "score": [0.5, 1234.25, -3.75],
        "embedding": ag.tensor([None, [1.5, 2.5, 3.0], [0.25, -0.125, 8.0]]),
    }
)


def text_of(rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


def zipped(text):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", text)
    return out.getvalue()


CLEAN = text_of()
SAME_TABLE = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "Excel's Unicode text": text_of(delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "semicolons": text_of(delimiter=";"),
    "decimal commas": text_of([[*row[:2], row[2].replace(".", ","), row[3]] for row in ROWS], delimiter=";"),
    "pipes": text_of(delimiter="|"),
    "sep= line": "sep=;\n" + text_of(delimiter=";"),
    "all quoted": text_of(quoting=csv.QUOTE_ALL),
    "blank rows": text_of([[], ROWS[0], [], ROWS[1], [""] * 4, ["  "], *ROWS[2:], [""] * 4, []]),
    "title": "Drinks, by score\nExported 2024-01-02\n\n" + CLEAN,
    "title padded by a spreadsheet": "Drinks,,,\n,,,\n" + CLEAN,
    "title as wide as the table": "Drinks, hot, cold, all\n\n" + CLEAN,
    "details above the header": "Made by,Ann,on,2024-01-02\nfor,Bo,at,noon\n" + CLEAN,
    "comments": "# made by export.py\n# columns: a, b, c, d\n" + CLEAN,
    "delimiter ends each line": text_of([[*row, ""] for row in ROWS]),
    "spaces after commas": "\n".join(
        ", ".join(text_of([[cell]]).rstrip().replace('""', "", not cell) for cell in row) for row in ROWS
    ),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "vectors not in quotes": CLEAN.replace('"[', "[").replace(']"', "]"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ag.read(tmp_path / name, **options)

    return read


def values(frame, name="vector"):
    return frame[name].array.stacked(na_value=np.nan).tolist()


@pytest.mark.parametrize("variant", SAME_TABLE)
def test_the_same_table_however_it_was_saved(read, variant):
    pd.testing.assert_frame_equal(read(SAME_TABLE[variant]), EXPECTED)


def test_a_compressed_suffix(read):
    pd.testing.assert_frame_equal(read(SAME_TABLE["gzip"], "rows.CSV.gz"), EXPECTED)


def test_a_legacy_encoding_is_asked_for(read):
    with pytest.raises(ValueError, match=r"line 2 .*utf-8.*0xe9.*encoding='cp1252'"):
        read(CLEAN.encode("cp1252"))
    pd.testing.assert_frame_equal(read(CLEAN.encode("cp1252"), encoding="cp1252"), EXPECTED)
    with pytest.raises(ValueError, match="must name a text encoding"):
        read(CLEAN, encoding="hex")


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("7\t\\N\n8\t[1,2]\n9\t[3,4]\n", [7, 8, 9]),
        ('7,\n8,"[1,2]"\n9,"{3,4}"\n', [7, 8, 9]),
        ('a,\nb,"[1,2]"\nc,"[3,4]"\n', ["a", "b", "c"]),
        ('"a\t\\N\nb"\t[1,2]\nc\t[3,4]\n', ['"a', 'b"', "c"]),
    ],
)
def test_postgres_copy_without_a_header_keeps_its_first_row(read, content, ids):
    frame = read(content, "dump")
    assert frame.column_0.tolist() == ids
    assert frame.vector.array.equals(ag.tensor([None, [1.0, 2], [3, 4]]))


@pytest.mark.parametrize(
    "content", ['v\n"[1,2]"\n\n"[3,4]"\n', 'v\n"[1,2]"\n""\n"[3,4]"', "[1,2]\n\\N\n[3,4]\n"]
)
def test_in_one_column_an_empty_line_is_a_null_row(read, content):
    assert read(content).iloc[:, 0].array.equals(ag.tensor([[1.0, 2], None, [3, 4]]))


@pytest.mark.parametrize("delimiter", [",", "\t", " ", ";"])
def test_a_file_that_is_only_a_matrix(read, delimiter):
    matrix = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    out = io.BytesIO()
    np.savetxt(out, matrix, delimiter=delimiter)
    frame = read(out.getvalue(), "matrix.txt")
    assert frame.columns.tolist() == ["vector"]
    assert values(frame) == matrix.tolist()


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("0,1,2\n0.5,1.5,2.5\n", ["0", "1", "2"]),
        (",0,1\n0,0.5,1.5\n", ["Unnamed: 0", "0", "1"]),
        ("id,0,1\n0,0.5,1.5\n", ["id", "0", "1"]),
        ("# x,y\n0.5,1.5\n", ["x", "y"]),
        ("a,a,a.1\n1,2,3\n", ["a", "a.1", "a.1.1"]),
        ("name,city\nAnn,Oslo\n", ["name", "city"]),
        ("7,0.5,1.5\n", ["column_0", "column_1", "column_2"]),
        ("doc,0.5,1.5\n", ["column_0", "column_1", "column_2"]),
    ],
)
def test_headers(read, content, names):
    frame = read(content)
    assert (frame.columns.tolist(), len(frame)) == (names, 1)


@pytest.mark.parametrize(
    "title", ["Embeddings, March 2024", "Report,2024", "Made by,Ann\nOn,Monday", "Vectors"]
)
def test_a_title_directly_above_two_columns(read, title):
    frame = read(f'{title}\nid,embedding\na,"[1,2]"\nb,"[3,4]"\n')
    assert (frame.id.tolist(), values(frame, "embedding")) == (["a", "b"], [[1, 2], [3, 4]])


def test_a_first_line_that_could_be_either_is_asked_about(read):
    content = "2019,2020\n0.5,1.5\n"
    with pytest.raises(ValueError, match="header=True or header=False"):
        read(content)
    assert read(content, header=True).columns.tolist() == ["2019", "2020"]
    assert values(read(content, header=False)) == [[2019, 2020], [0.5, 1.5]]


def test_a_null_row_of_a_wide_table_keeps_its_place(read):
    assert read("x,y\n0.5,1.5\n,\n2.5,3.5\n").x.isna().tolist() == [False, True, False]


def test_other_columns_lose_nothing(read):
    frame = read(
        "zip;hash;country;big;price\n007;18446744073709551615;NA;9007199254740993;1,234\n100;1;DE;;2,500\n"
    )
    assert frame.iloc[0].tolist() == ["007", "18446744073709551615", "NA", 9007199254740993, "1,234"]


def test_a_row_longer_than_any_before_it(read):
    long = "x" * 9_000_000
    frame = read("title,embedding\n" + 'a,"[1.5, 2]"\n' * 100 + f'{long},"[3, 4]"\n')
    assert (frame.title.iloc[-1] == long, values(frame, "embedding")[-1]) == (True, [3, 4])


def test_a_read_that_starts_again_leaves_pyarrows_threads_free(tmp_path):
    """A long row fails the quick read. Losing the pool's one thread to that is a race, so it is run often."""
    path = tmp_path / "long.csv"
    path.write_text("title,embedding\n" + 'a,"[1.5, 2]"\n' * 300_000 + "x" * 9_000_000 + ',"[3, 4]"\n')
    program = """
import faulthandler, os, arrowgpu as ag, pyarrow as pa
faulthandler.dump_traceback_later(60, exit=True)
pa.set_cpu_count(1)
print({len(ag.read(os.environ["LONG_CSV"])) for _ in range(8)})
"""
    assert run_python(program, LONG_CSV=str(path)) == "{300001}"


def test_wide_vectors(read):
    matrix = np.random.default_rng(0).normal(size=(3, 16_000)).astype(np.float32)
    frame = pd.DataFrame({"id": range(3), "embedding": matrix.tolist()})
    assert values(read(frame.to_csv(index=False)), "embedding") == matrix.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (CLEAN + "4,Water\n", r"row 3 \(line 6, '4,Water'\) has 2 fields, expected 4"),
        ("id,embedding\n1,0.5,1.5\n2,2.5,3.5\n", r"row 0 .* has 3 fields, expected 2"),
        (CLEAN[:-8], "row 2 is truncated"),
        ('id,title\n1,"open\n2,b\n3,c\n', "row 0 opens a quote that never closes"),
        (CLEAN + CLEAN, r"row 3 is not a vector.*'embedding'"),
        ('id,embedding\na,failed\nb,"[1.5, 2]"\nc,"[1.5, 2]"\n', r"row 0 is not a vector.*'failed'"),
        pytest.param(SAME_TABLE["gzip"][:-12], "damaged or cut short", id="gzip cut short"),
        (b"id,v\n1,\0\n", "line 2 has a NUL byte"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(ValueError, match=rf"rows\.csv: .*{message}") as refusal:
        read(content)
    assert isinstance(refusal.value, ag.ArrowGpuError)


IDENTIFIERS = [
    ["00501"],
    ["12345678901234567890", "12345678901234567891"],
    ["-12345678901234567890"],
    ["0704.0010", "2301.10000"],
    ["-007"],
    [" 007"],
    ["0x1F"],
    ["2310009E13"],
    ["1e999"],
    ["+4915112345678"],
    ["9007199254740993", "0.5"],
    ["12345678901234567.0"],
    ["1-2"],
    ["A7"],
]


@pytest.mark.parametrize("cells", IDENTIFIERS, ids=str)
@pytest.mark.parametrize("plain_rows", [0, 100])
@pytest.mark.parametrize("header", ["id,n\n", ""])
def test_one_cell_that_a_number_would_change_keeps_the_column_text(read, cells, plain_rows, header):
    cells = [*map(str, range(plain_rows)), *cells]
    frame = read(header + "".join(f"{cell},5\n" for cell in cells), header=bool(header))
    assert frame.iloc[:, 0].tolist() == cells


def test_the_last_row_of_a_long_file_has_its_say(read):
    frame = read("id,n,day,pad\n" + f"1,2,2024-01-02,{'x' * 1000}\n" * 9000 + "01,2.5,soon,x\n")
    assert frame.iloc[[0, -1], :3].to_numpy().tolist() == [["1", 2, "2024-01-02"], ["01", 2.5, "soon"]]


def test_the_types_of_plain_columns(read):
    frame = read(
        "n,gap,x,flag,day,moment,time,none,word\n"
        "+1,NA,1e5,true,2024-01-02,2024-01-02T03:04:05Z,12:30:00,,NA\n"
        "-2, 9007199254740993 ,inf,False,,2024-01-02T05:04:05+02:00,,NULL, \n"
        "3,nan,.5,TRUE,2024-01-03,NA,01:02:03,,a\n"
    )
    assert (frame.n.tolist(), frame.gap.dtype, frame.gap[1]) == ([1, -2, 3], "Int64", 2**53 + 1)
    assert (frame.x.tolist(), frame.flag.tolist()) == ([1e5, np.inf, 0.5], [True, False, True])
    assert (frame.day[2], frame.moment[1]) == (
        pd.Timestamp("2024-01-03"),
        pd.Timestamp("2024-01-02 03:04:05Z"),
    )
    assert (str(frame.time[0]), frame.none.isna().all()) == ("12:30:00", True)
    assert frame.word.tolist() == ["NA", " ", "a"]


@pytest.mark.parametrize("content", ["7,9007199254740993\n8,\n", "0.5,9007199254740993,1.5\n"])
def test_long_whole_numbers_are_not_part_of_a_float_matrix(read, content):
    assert read(content).column_1[0] == 2**53 + 1


@pytest.mark.parametrize("first", ["Widget,n/a,[]", "Widget,unrated,none", "#1,x,y", "a,b,embedding"])
@pytest.mark.parametrize("above", ["", "Products\n", "Products,,\n,,\n", "# a, b, c\n", "\n"])
def test_header_true_takes_the_first_line_that_is_no_title(read, first, above):
    frame = read(f"{above}name,rating,features\n{first}\n" + 'a,4.5,"[1,2]"\n' * 4, header=True, vectors=[])
    assert (frame.columns.tolist(), len(frame)) == (["name", "rating", "features"], 5)


@pytest.mark.parametrize("names", ["#id,n", "1,2", "NA,null", "a,", "0.5,[]"])
def test_header_true_takes_any_names(read, names):
    frame = read(f"{names}\nx,y\n1,2\n3,4\n" if names != "a," else "a,\n1,2\n3,4\n5,6\n", header=True)
    assert (frame.columns[0], len(frame)) == (names.split(",")[0], 3)


@pytest.mark.parametrize("names", ["# name,city", "name,"])
def test_header_true_above_text(read, names):
    assert read(f"{names}\nAnn,Oslo\nBo,Rome\n", header=True).name.tolist() == ["Ann", "Bo"]


def test_a_row_of_words_never_replaces_the_header(read):
    rows = 'a,4.5,"[1,2]"\n' * 4
    assert read("name,rating,features\nWidget,n/a,[]\n" + rows, vectors=[]).name[0] == "Widget"
    with pytest.raises(ValueError, match=r"both 'name, .*'Widget, .*header=True"):
        read("name,rating,features\nWidget,unrated,none\n" + rows)
    with pytest.raises(ValueError, match=r"row 0 .* has 3 fields, expected 2"):
        read("x,y\na,1,2\nb,3,4\n", header=True)


@pytest.mark.parametrize(
    ("rest", "header"),
    [("", False), (",x", False), (",1", False), (",1", None), (',"[1,2]"', False), (',"[1,2]"', None)],
)
def test_rows_may_begin_with_a_hash(read, rest, header):
    tags = ["#cats", "# dogs", "#", "fish", "#fff", "owl"]
    assert read("".join(f"{tag}{rest}\n" for tag in tags), header=header).iloc[:, 0].tolist() == tags


def test_comments_above_rows_with_no_header(read):
    assert values(read("# made by me\n# x,y\n0.5,1.5\n2.5,3.5\n", header=False)) == [[0.5, 1.5], [2.5, 3.5]]


def test_only_empty_rows_are_dropped(read):
    assert read("id,n\n1,2\n,\nNULL,NULL\n\\N,\\N\n").id.isna().tolist() == [False, True, True]
    assert read("word\na\n\n \nb\n\n\n").word.fillna("null").tolist() == ["a", "null", " ", "b"]
    assert read('\n"[1,2]"\n', header=False).vector.isna().tolist() == [True, False]


@pytest.mark.parametrize(
    "tokens",
    [
        ["a", '"', "b", '"', "c"],
        ['"', "a", '"'],
        ["a", '"b', "c", 'd"'],
        ['"a" b', "c"],
        ["a", '"', '"b', "c"],
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "vocab.txt"])
@pytest.mark.parametrize("line", ["{}\n", "{}\t1\n", "1\t{}\n"])
def test_stray_quotes_never_join_rows(read, tokens, name, line):
    if (name, line, tokens[1]) == ("a.csv", "{}\n", '"b'):
        pytest.skip("this is how CSV writes a value of three lines")
    content = "".join(map(line.format, tokens))
    if "\t" not in line and (name == "a.csv" or tokens[-1] != "c" or tokens[-2] == '"'):
        with pytest.raises(ValueError, match=r"line [12]"):
            read(content, name, header=False)
    else:
        assert read(content, name, header=False).iloc[:, line.startswith("1") + 0].tolist() == tokens


@pytest.mark.parametrize(
    "rows", ['"x,1\ny,2\n"z,3\n', '",1\ny,2\n",3\n', '"a" b,1\n', '"say \\"hi\\"",1\n'], ids=repr
)
def test_a_stray_quote_between_commas_is_refused(read, rows):
    with pytest.raises(ValueError, match="line 3"):
        read("word,n\na,0\n" + rows)


@pytest.mark.parametrize(
    ("delimiter", "names"), [(",", ["text"]), (",", ["text", "n"]), ("\t", ["text", "n"])]
)
def test_values_of_several_lines_as_pandas_writes_them(read, delimiter, names):
    frame = pd.DataFrame({"text": ['say "hi"', "two\nlines\n", '"', "\nlate", "a,b"], "n": range(5)})[names]
    pd.testing.assert_frame_equal(read(frame.to_csv(sep=delimiter, index=False)), frame)


def test_format_tsv_states_the_delimiter(read):
    assert read("place\nOslo, Norway\nLima, Peru\n", format="tsv").place[0] == "Oslo, Norway"


@pytest.mark.parametrize("columns", [["embedding"], ["score"], ["title", "id"], []], ids=str)
@pytest.mark.parametrize("variant", ["clean", "blank rows", "title", "decimal commas", "spaces after commas"])
def test_columns_gives_those_of_the_whole_table(read, columns, variant):
    found = read(SAME_TABLE[variant], columns=columns)
    pd.testing.assert_frame_equal(found, EXPECTED[columns], check_column_type=False)


def test_columns_leaves_the_others_unread_and_every_row_in_place(read):
    content = 'id,n,embedding\n1,5,"[1,2]"\n,,"[1,2,3]"\n,,\n3,6,"[1,2]"\n'
    assert read(content, columns=["n"]).n.fillna(0).tolist() == [5, 0, 6]
    assert values(read("0.5,1.5\n", columns=["vector"])) == [[0.5, 1.5]]
    assert read("0.5,1.5\n", columns=["column_1"]).column_1[0] == 1.5
    with pytest.raises(KeyError, match=r"'m'.*'id', 'n', 'embedding'"):
        read(content, columns=["m"])
