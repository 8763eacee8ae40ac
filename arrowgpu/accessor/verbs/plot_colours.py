"""What a map's colours stand for: categories with a legend, or numbers with a colour bar."""

from colorsys import hsv_to_rgb
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from matplotlib import cm, colormaps, colors, dates, lines

from arrowgpu.accessor.verbs.plot_names import write_names
from arrowgpu.frames.cudf.real_pandas import pd

_GREY = 0.72, 0.72, 0.72
_MOST_IN_LEGEND, _MOST_NAMED = 20, 1000
_LONGEST_LABEL = 28
_GOLDEN = 0.618034


class Colouring(Protocol):
    def of_rows(self) -> np.ndarray:
        """Red, green and blue for each row."""

    def of_cells(self, cells: np.ndarray, count: int) -> np.ndarray:
        """The same for each of `count` cells, given the cell of each row."""

    def explain(self, ax: Any, title: str) -> None: ...


class Plain:
    def __init__(self, count: int) -> None:
        self._count, self._colour = count, np.array(colormaps["Blues"](0.9)[:3])

    def of_rows(self) -> np.ndarray:
        return np.tile(self._colour, (self._count, 1))

    def of_cells(self, cells: np.ndarray, count: int) -> np.ndarray:
        return np.tile(self._colour, (count, 1))

    def explain(self, ax: Any, title: str) -> None:
        """One colour needs no key."""


class Categories:
    """A cell takes the colour of its commonest category, so that every colour drawn is one in the legend."""

    def __init__(self, values: pd.Series) -> None:
        try:
            codes, names = pd.factorize(values, sort=True)
        except TypeError:
            codes, names = pd.factorize(values)
        self._names = [*map(str, names), "missing"]
        self._codes = np.where(codes < 0, len(names), codes)
        self._sizes = np.bincount(self._codes, minlength=len(self._names))
        is_noise = int(values.dtype.kind == "i" and len(names) > 0 and names[0] == -1)
        self._are_text = all(isinstance(name, str) for name in names)
        self._palette = np.array([_GREY] * is_noise + _palette(len(names) - is_noise) + [_GREY])

    def of_rows(self) -> np.ndarray:
        return self._palette[self._codes]

    def of_cells(self, cells: np.ndarray, count: int) -> np.ndarray:
        pairs, sizes = np.unique(cells * len(self._names) + self._codes, return_counts=True)
        cell, code = np.divmod(pairs, len(self._names))
        # Chance settles ties, or the same category would win them all.
        votes = sizes + np.random.default_rng(0).random(len(sizes))
        most, winners = np.zeros(count), np.zeros(count, np.int64)
        np.maximum.at(most, cell, votes)
        has_won = votes == most[cell]
        winners[cell[has_won]] = code[has_won]
        return self._palette[winners]

    def explain(self, ax: Any, title: str) -> None:
        present = np.count_nonzero(self._sizes)
        shown = np.sort(np.argsort(-self._sizes, kind="stable")[: min(present, _MOST_IN_LEGEND)])
        handles = [lines.Line2D([], [], marker="o", linestyle="", color=self._palette[at]) for at in shown]
        if present > len(shown):
            title = f"{title}\n{len(shown)} largest of {present:,}".strip()
        # Matplotlib would skip a label that starts with "_", and typeset one with two "$".
        legend = ax.legend(
            handles,
            ["?"] * len(shown),
            title=title,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize="small",
        )
        legend.get_title().set_parse_math(False)
        for text, at in zip(legend.get_texts(), shown, strict=True):
            text.set(text=_shortened(self._names[at]), parse_math=False)

    def name(self, ax: Any, points: np.ndarray) -> None:
        """Write the largest categories' names among their points, if they are text."""
        named = np.argsort(-self._sizes[:-1], kind="stable")[:_MOST_NAMED]
        if self._are_text and len(named):
            ranks = np.full(len(self._names), -1)
            ranks[named] = np.arange(len(named))
            names = [_shortened(" ".join(self._names[at].split())) for at in named]
            write_names(ax, points, ranks[self._codes], names, self._palette[named])


class Scale:
    """A cell takes the colour of its mean. A few extreme values do not use up the colours."""

    def __init__(self, values: pd.Series) -> None:
        self._kind = kind_of(values)
        if self._kind == "M":
            self._values = dates.date2num(values.to_numpy("datetime64[us]", na_value=np.datetime64("NaT")))
        elif self._kind == "m":
            self._values = values.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        else:
            self._values = values.to_numpy(np.float64, na_value=np.nan)
        finite = self._values[np.isfinite(self._values)]
        low, high = usual_range(finite, 0.01) if len(finite) else (0, 1)
        self._beyond = bool((finite < low).any()), bool((finite > high).any())
        self._colours = cm.ScalarMappable(
            colors.Normalize(low, high), colormaps["viridis"].with_extremes(bad=_GREY)
        )

    def of_rows(self) -> np.ndarray:
        return self._coloured(self._values)

    def of_cells(self, cells: np.ndarray, count: int) -> np.ndarray:
        known = np.isfinite(self._values)
        with np.errstate(invalid="ignore"):
            totals = np.bincount(cells[known], self._values[known], count)
            return self._coloured(totals / np.bincount(cells[known], minlength=count))

    def explain(self, ax: Any, title: str) -> None:
        extend = [["neither", "max"], ["min", "both"]][self._beyond[0]][self._beyond[1]]
        bar = ax.figure.colorbar(self._colours, ax=ax, extend=extend)
        bar.set_label(f"{title} (seconds)".strip() if self._kind == "m" else title, parse_math=False)
        if self._kind == "M":
            bar.locator = dates.AutoDateLocator()
            bar.formatter = dates.ConciseDateFormatter(bar.locator)

    def _coloured(self, values: np.ndarray) -> np.ndarray:
        return self._colours.to_rgba(np.ma.masked_invalid(values))[:, :3]


def usual_range(values: np.ndarray, share: float) -> tuple[float, float]:
    """From the least to the greatest value, but for any that lie far beyond all but `share` at their end."""
    least, low, high, most = np.quantile(values, [0, share, 1 - share, 1]).tolist()
    if low == high:
        margin = max(0.5, abs(least) * 1e-6) if least == most else 0
        return least - margin, most + margin
    usual = values[(values >= low - (high - low) / 2) & (values <= high + (high - low) / 2)]
    return float(usual.min()), float(usual.max())


def kind_of(values: pd.Series) -> str:
    """NumPy's letter for it, with decimals as floats and Python's dates as times."""
    if values.dtype.kind != "O":
        return values.dtype.kind
    is_decimal = isinstance(values.dtype, pd.ArrowDtype) and pa.types.is_decimal(values.dtype.pyarrow_dtype)
    return "f" if is_decimal else {"decimal": "f", "date": "M"}.get(pd.api.types.infer_dtype(values), "O")


def looks_categorical(values: pd.Series) -> bool:
    """Integers are labels if there are few of them, or if they count up from -1 or 0 and repeat."""
    if values.dtype.kind not in "iu":
        return kind_of(values) not in "fMm"
    distinct = values.dropna().unique()
    if len(distinct) <= _MOST_IN_LEGEND:
        return True
    least, most = int(distinct.min()), int(distinct.max())
    return least in (-1, 0) and most - least < len(distinct) <= len(values) / 2


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


def _palette(count: int) -> list[Any]:
    """Hues that differ from their neighbours', and no grey."""
    table = [colormaps["tab20"](at)[:3] for at in (*range(0, 20, 2), *range(1, 20, 2)) if at not in (14, 15)]
    if count <= len(table):
        return table[:count]
    return [
        hsv_to_rgb(at * _GOLDEN % 1, (0.85, 0.5)[at % 2], (0.9, 0.55, 0.75)[at % 3]) for at in range(count)
    ]
