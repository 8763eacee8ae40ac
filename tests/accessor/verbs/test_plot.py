import io
import pickle
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import arrowgpu as ag

Figure = pytest.importorskip("matplotlib.figure").Figure
ROWS = np.array([[0, 0, 1], [7, 7, 7], [6, 8, 1], [3, 4, 1]], np.float32)
GREY = [0.72] * 3


def plotted(data, **arguments):
    return ag.gpuvec(data).plot(ax=Figure().add_subplot(), **arguments)


def markers(ax):
    """Their places and colours, from left to right."""
    (drawn,) = ax.collections
    order = np.argsort(drawn.get_offsets()[:, 0])
    return np.asarray(drawn.get_offsets())[order], drawn.get_facecolors()[order, :3]


def legend(ax):
    found = ax.get_legend()
    return {
        text.get_text(): line.get_color()
        for text, line in zip(found.texts, found.legend_handles, strict=True)
    }


def on_a_line(values):
    return pd.DataFrame({"v": ag.tensor(np.arange(len(values))[:, None]), "c": values})


def test_a_map_coloured_by_a_column_in_every_library(library, backend):
    frame = library.frame({"v": ROWS, "kind": ["a", "gone", "b", None]}, nulls=(1,))
    for ax in (plotted(frame, color="kind"), plotted(frame["v"], color=frame["kind"])):
        places, colours = markers(ax)
        assert_allclose(places, [[-5, 0], [0, 0], [5, 0]], atol=1e-6)
        assert list(legend(ax)) == ["a", "b", "missing"]
        assert_allclose(colours, [legend(ax)["a"], GREY, legend(ax)["b"]])
        assert [text.get_text() for text in ax.texts] == ["a", "b"]
        assert "100.0%" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("values", "arguments", "has_legend"),
    [
        ([0.5, np.nan, 2], {}, False),
        ([0.5, 0.5], {}, False),
        ([0.5, 1, 2], {"categorical": True}, True),
        ([True, False], {}, True),
        ([1, "a", (2, 3)], {}, True),
        (pd.array([7, None, 3]), {}, True),
        (pd.array([7, None, 3]), {"categorical": False}, False),
        (np.arange(100) % 30 - 1, {}, True),
        (np.arange(100) % 30 + 1990, {}, False),
        (np.arange(100), {}, False),
        (pd.Categorical(np.arange(100) / 2), {}, True),
        (pd.to_datetime(["2020-01-01", None, "2024-05-06"], utc=True), {}, False),
        ([date(2020, 1, 1), None, date(2024, 5, 6)], {}, False),
        (pd.to_timedelta([1, None, 3], "D"), {}, False),
        (pd.array([1, None, 3], pd.ArrowDtype(pa.duration("s"))), {}, False),
        ([Decimal("0.5"), None, Decimal(2)], {}, False),
        (pd.array([Decimal("0.5"), None, Decimal(2)], pd.ArrowDtype(pa.decimal128(5, 2))), {}, False),
        (pd.Categorical([Decimal("0.5"), Decimal(2)]), {}, True),
    ],
)
def test_categories_get_a_legend_and_numbers_a_colour_bar(values, arguments, has_legend):
    ax = plotted(on_a_line(values), color="c", **arguments)
    assert (ax.get_legend() is not None, len(ax.figure.axes)) == (has_legend, 2 - has_legend)
    assert not has_legend or len(legend(ax)) <= 20
    assert [colour.tolist() == GREY for colour in markers(ax)[1]] == [pd.isna(v) or v == -1 for v in values]


def test_names_are_shown_as_they_are():
    names = ["$\\no{such}$", "_private"]
    ax = plotted(on_a_line(names).rename(columns={"c": names[0]}), color=names[0])
    ax.figure.savefig(io.BytesIO())
    assert list(legend(ax)) == list(names_drawn(ax)) == names


def names_drawn(ax):
    """Each name that shows, with its box on the page. No two overlap, and all lie within the axes."""
    ax.figure.savefig(io.BytesIO())
    boxes = {text.get_text(): text.get_window_extent() for text in ax.texts if text.get_visible()}
    for box in boxes.values():
        assert box.count_overlaps(list(boxes.values())) == 1
        assert ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1)
    return boxes


@pytest.mark.parametrize("count", [600, 30_000])
def test_a_cluster_is_named_among_its_rows(count):
    random, group = np.random.default_rng(0), np.arange(count) % 6
    angles = random.uniform(0, 2 * np.pi, count)
    rows = np.array([[0, 0], [0, 0], [40, 0], [20, 20], [0, 30], [40, 30]])[group] + random.normal(
        size=(count, 2)
    )
    rows[group == 3] += 8 * np.column_stack([np.cos(angles), np.sin(angles)])[group == 3]
    names = np.array(["islands"] * 3 + ["ring", "on\n two lines " + "and long " * 9, None])[group]
    ax = plotted(pd.Series(ag.tensor(rows)), color=names)
    assert list(names_drawn(ax)) == ["islands", "on two lines and long and l…", "ring"]
    islands, plain, ring = (np.array(text.xy) for text in ax.texts)
    assert_allclose([islands, plain], [[0, 0], [0, 30]], atol=1)
    assert 6 < np.linalg.norm(ring - 20) < 10


def test_of_hundreds_of_names_the_largest_show_and_zooming_reveals_others():
    group = np.repeat(np.arange(300), 2 + (np.arange(300) % 50 == 49) * 9)
    rows = np.column_stack(np.divmod(group, 20))
    ax = plotted(pd.Series(ag.tensor(rows)), color=pd.Categorical([f"topic {at}" for at in group]))
    first = names_drawn(ax).keys()
    assert 20 <= len(first) <= 40 and first >= {f"topic {at}" for at in range(49, 300, 50)}
    ax = pickle.loads(pickle.dumps(ax))
    ax.set(xlim=(6.5, 8.5), ylim=(0.5, 2.5))
    near = names_drawn(ax)
    assert near.keys() == {"topic 141", "topic 142", "topic 161", "topic 162"} and near.keys() - first
    assert not near["topic 141"].contains(*ax.transData.transform((7, 1)))
    for text in ax.texts:
        text.remove()
    assert not names_drawn(ax)


@pytest.mark.parametrize("values", [[0, 1], [True, False], [1, "a"], [None, None]])
def test_only_text_is_written_on_the_map(values):
    assert not plotted(on_a_line(values), color="c").texts


def test_many_rows_are_one_image_that_a_stray_row_does_not_squash():
    side = np.arange(30_000) % 2
    rows = np.random.default_rng(0).uniform(0, 1, (30_000, 2)) + side[:, None] * [2, 0]
    rows[0] = 1e6
    frame = pd.DataFrame({"v": ag.tensor(rows), "side": side})
    ax = plotted(frame, color="side")
    (image,) = ax.images
    assert not ax.collections
    assert_allclose(image.get_extent(), [0, 3, 0, 1], atol=0.01)
    assert "1 far-off row" in ax.get_xlabel()
    left, gap, right = (image.get_array()[:, part] for part in (slice(60), slice(70, 130), slice(140, None)))
    assert not gap[..., 3].any()
    for cells, name in ((left, "0"), (right, "1")):
        assert_allclose(np.unique(cells[cells[..., 3] > 0][:, :3], axis=0), [legend(ax)[name]])
    cells = plotted(frame, color=side / 2).images[0].get_array()
    assert len(np.unique(cells[cells[..., 3] > 0][:, :3], axis=0)) == 2


@pytest.mark.parametrize("count", [0, 1, 20_001])
def test_rows_that_spread_nowhere(count):
    ax = plotted(pd.Series(ag.tensor(np.ones((count, 3)))), color=np.ones(count))
    assert len(ax.images) == 1 if count > 1 else len(markers(ax)[0]) == count


def test_sparse_rows_on_a_new_figure(backend):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    ax = pd.Series(ag.sparse([{9: 1.0}, {9: 3.0}], dim=5000)).gpuvec.plot()
    pyplot.close(ax.figure)
    assert_allclose(markers(ax)[0], [[-1, 0], [1, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"color": "colour"}, "no column 'colour'"),
        ({"color": "v"}, "one number or category"),
        ({"color": np.ones((2, 3))}, "one number or category"),
        ({"color": [None, [2]]}, "one number or category"),
        ({"color": [1, 2, 3]}, "each of 2 rows"),
        ({"color": pd.Series([1, 2], [1, 0])}, "another index"),
        ({"color": "c", "categorical": False}, "needs numbers"),
        ({"ax": "left"}, "Matplotlib axes"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        on_a_line(["a", "b"]).gpuvec.plot(**arguments)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ImportError, match=r"arrowgpu\[plot\]"):
        on_a_line([1]).gpuvec.plot()
