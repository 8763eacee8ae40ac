import json
import pickle
import resource
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import arrowgpu as ag
from arrowgpu.accessor.index import _FORMAT
from arrowgpu.io import array_file
from tests.index.kinds import QUERIES, ROWS, assert_same, assert_sound
from tests.processes import run
from tests.reference import assert_exact

GOLDEN = Path(__file__).parent / "golden"
KINDS = {"flat": ("flat", {}), "ivf8": ("ivf", {"n_lists": 4}), "ivf1": ("ivf", {"n_lists": 4, "bits": 1})}


def small(label):
    """An index with something in every part of the file."""
    rows = ag.tensor(ROWS[:60, :4])
    rows[3] = None
    if label == "sparse":
        rows = pd.Series(rows).gpuvec.to_sparse().array
    name, options = KINDS.get(label, KINDS["flat"])
    with ag.option_context(device="cpu"):
        index = pd.Series(rows).gpuvec.build_index(name, **options)
        index.add(ROWS[60:62, :4])
        index.remove([7, 60])
    return index


@pytest.fixture(scope="module")
def saved():
    return {label: array_file.to_bytes(_FORMAT, small(label)._contents()) for label in (*KINDS, "sparse")}


def refused(path, content, match):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=match) as raised:
        ag.load_index(path)
    assert isinstance(raised.value, ag.ArrowGpuError) and str(raised.value).startswith(str(path))


@pytest.mark.parametrize("label", [*KINDS, "sparse"])
def test_files_of_the_first_version_open(label, backend):
    """They hold the rows below under cosine; row 3 is null, the last two were added, 7 and 200 removed."""
    numbers = np.arange(202 * 8).reshape(202, 8)
    rows = (numbers * numbers % 251 - 125).astype(np.float32)
    live = ~np.isin(np.arange(202), [3, 7, 200])
    index = ag.load_index(GOLDEN / f"{label}-version1.index")
    assert (index.kind, index.metric, len(index)) == ("ivf" if "ivf" in label else "flat", "cosine", 199)
    assert index.effort == (2 if "ivf" in label else 1)
    assert assert_sound(index.search(rows, 3), rows, rows, 3, "cosine", live) >= 0.8
    assert index.add(np.tile(rows, (6, 1)))[0] == 202
    assert index.search(rows[7], 1)[1].tolist() == [[209]]


def test_any_arrow_reader_opens_it(tmp_path):
    small("flat").save(tmp_path / "index")
    table = pa.ipc.open_file(tmp_path / "index").read_all()
    assert table.schema.metadata[b"format"] == b"arrowgpu index, version 1"
    assert json.loads(table.schema.metadata[b"parameters"])["kind"] == "flat"
    assert table["recent.values"][0].as_py() == ROWS[60:62, :4].ravel().tolist()
    assert table["removed"].to_pylist() == [[7, 60]]


def test_every_flipped_bit_is_noticed(saved, tmp_path):
    content = bytearray(saved["flat"])
    for bit in range(8 * len(content)):
        content[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ag.ArrowGpuError):
            array_file.from_bytes(content, _FORMAT)
        if bit % 997 == 0:
            refused(tmp_path / "flipped.index", content, "damaged")
        content[bit // 8] ^= 1 << bit % 8


def test_a_file_cut_anywhere_or_with_more_after_it(saved, tmp_path):
    content = saved["ivf8"]
    for length in {*range(0, len(content), 61), *range(len(content) - 20, len(content))}:
        refused(tmp_path / "short.index", content[:length], "cut short")
    refused(tmp_path / "long.index", content + b"\0", "damaged")
    refused(tmp_path / "long.index", content + content, "damaged")


def test_a_later_version(tmp_path):
    content = array_file.to_bytes(_FORMAT._replace(version=12), small("flat")._contents())
    refused(tmp_path / "later.index", content, "later version.*version 12.*upgrade")


def test_other_things_than_an_index(tmp_path):
    ag.write(pd.DataFrame({"vector": ag.tensor(ROWS[:3])}), tmp_path / "rows.arrow")
    refused(tmp_path / "rows.arrow", (tmp_path / "rows.arrow").read_bytes(), "not an arrowgpu index")
    refused(tmp_path / "pickled", pickle.dumps(small("flat")), "not an arrowgpu index")
    with pytest.raises(FileNotFoundError, match="absent"):
        ag.load_index(tmp_path / "absent")
    with pytest.raises(ValueError, match="folder"):
        ag.load_index(tmp_path)


def load_and_use(content):
    """Either it is refused, or it can be searched, changed and saved."""
    try:
        index = ag.accessor.index._from_bytes(content)
        index.search(QUERIES[:3, :4], 3, effort=1)
        index.add(QUERIES[:1, :4])
        index._contents()
    except ag.ArrowGpuError:
        pass


FUZZING = settings(
    max_examples=80, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
ODD_VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1,
        2,
        8,
        2**31,
        2**70,
        0.5,
        "",
        "ivf",
        "cagra",
        "sparse",
        "dot",
        "bit_hamming",
        "host",
        [],
        {},
    ]
)


@pytest.mark.filterwarnings("ignore::arrowgpu.VectorWarning")
@FUZZING
@given(st.sampled_from([*KINDS, "sparse"]), st.data())
def test_changed_bytes_under_a_good_checksum(saved, label, data):
    content = bytearray(saved[label])
    for at, value in data.draw(
        st.lists(st.tuples(st.integers(0, len(content) - 1), st.integers(0, 255)), min_size=1, max_size=3)
    ):
        content[at] = value
    at, seal = array_file._seal_of(memoryview(content))
    content[at : at + len(seal)] = seal
    load_and_use(bytes(content))


@pytest.mark.filterwarnings("ignore::arrowgpu.VectorWarning")
@FUZZING
@given(st.sampled_from([*KINDS, "sparse"]), st.data())
def test_changed_arrays_and_parameters_under_a_good_checksum(saved, backend, label, data):
    parameters, arrays = array_file.from_bytes(saved[label], _FORMAT)
    change = data.draw(
        st.sampled_from(["parameter", "drop", "shorten", "retype", "flatten", "value", "value"])
    )
    name = data.draw(st.sampled_from(sorted(arrays)))
    if change == "parameter":
        part = data.draw(
            st.sampled_from([parameters, *(p for p in parameters.values() if p and isinstance(p, dict))])
        )
        part[data.draw(st.sampled_from(sorted(part)))] = data.draw(ODD_VALUES)
    elif change == "value" and arrays[name].size:
        array = arrays[name] = arrays[name].copy()
        extremes = [np.nan, np.inf, 3e38, -1] if array.dtype.kind == "f" else [-1, 0, 3, 60, 62, 2**31 - 1]
        with np.errstate(all="ignore"):
            array.flat[data.draw(st.integers(0, array.size - 1))] = np.array(
                data.draw(st.sampled_from(extremes))
            ).astype(array.dtype)
    elif change == "drop":
        del arrays[name]
    else:
        array = arrays[name]
        arrays[name] = {"shorten": array[1:], "retype": array.astype(np.int16)}.get(change, array.ravel())
    load_and_use(array_file.to_bytes(_FORMAT, array_file.Contents(parameters, arrays)))


@pytest.mark.parametrize(
    ("label", "name", "at", "value"),
    [
        ("flat", "removed", 0, 62),
        ("flat", "rows.nulls", 0, -1),
        ("sparse", "rows.offsets", 5, 10**6),
        ("sparse", "rows.indices", 3, 4),
        ("sparse", "rows.indices", 1, 0),
        ("sparse", "rows.nulls", 0, 4),
    ],
)
def test_positions_are_checked_whatever_the_checksum(saved, tmp_path, label, name, at, value):
    parameters, arrays = array_file.from_bytes(saved[label], _FORMAT)
    arrays[name] = arrays[name].copy()
    arrays[name][at] = value
    refused(
        tmp_path / "index", array_file.to_bytes(_FORMAT, array_file.Contents(parameters, arrays)), "damaged"
    )


def test_a_large_file_is_mapped_and_outlives_being_replaced(tmp_path, backend):
    rows, path = np.tile(ROWS, (2, 27)), tmp_path / "index"
    assert rows.nbytes > array_file.MAPPED_FROM
    pd.Series(ag.tensor(rows)).gpuvec.build_index("flat").save(path)
    index = ag.load_index(path, originals="host")
    assert str(path) in Path("/proc/self/maps").read_text()
    content = bytearray(path.read_bytes())
    small("flat").save(path)
    assert_exact(*index.search(rows[:1], 3), rows, rows[:1], 3)
    content[len(content) // 2] ^= 1
    refused(tmp_path / "flipped", content, "checksum")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path, large = tmp_path / "index", pd.Series(ag.tensor(ROWS)).gpuvec.build_index("flat")
    small("flat").save(path)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match="index") as raised:
            large.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert isinstance(raised.value, ag.ArrowGpuError)
    assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]


KILLED = """
import resource, signal, sys, numpy as np, pandas as pd, arrowgpu as ag
index = pd.Series(ag.tensor(np.ones((5000, 16)))).gpuvec.build_index("flat")
# The system kills the process at the write that passes this size.
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
index.save(sys.argv[1])
"""


def test_a_process_killed_while_saving_leaves_the_old_file(tmp_path):
    path, index = tmp_path / "index", small("flat")
    index.save(path)
    assert run("-c", KILLED, str(path), ARROWGPU_DEVICE="cpu").returncode == -signal.SIGXFSZ
    assert [draft.stat().st_size for draft in tmp_path.glob(".index.*")] == [300_000]
    assert_same(ag.load_index(path).search(QUERIES[:, :4]), index.search(QUERIES[:, :4]))


@pytest.mark.parametrize("label", ["ivf1", "sparse"])
def test_a_pickle_is_the_saved_form(label, backend):
    index = small(label)
    assert_same(pickle.loads(pickle.dumps(index)).search(QUERIES[:, :4]), index.search(QUERIES[:, :4]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "uint8", "int64"])
def test_value_types_and_cell_shapes_are_kept(tmp_path, dtype):
    frame = pd.DataFrame({"vector": ag.tensor(np.arange(24).reshape(4, 2, 3), dtype=dtype)})
    frame.gpuvec.build_index("flat").save(tmp_path / "index")
    hits = frame.gpuvec.search(np.arange(6, 12), 1, using=ag.load_index(tmp_path / "index"))
    assert (hits.index.tolist(), hits["_distance"].tolist()) == ([1], [0])
