"""The names of clusters, written on a map where their rows are densest and where there is room."""

from typing import Any

import numpy as np
from matplotlib import artist, colors, textpath

_MOST_SHOWN = 40
_LARGEST_FONT, _SMALLEST_FONT = 9.5, 6.5
_POINTS_BETWEEN = 4
# A category's own grid: its cells in a standard deviation, and from its mean to each edge.
_CELLS_IN_A_DEVIATION, _CELLS_TO_THE_EDGE = 2, 8
_STEPS_UPHILL = 3
# How far a name's middle may be from its place, best first, in its own widths and heights.
_SIDEWAYS, _UPWARDS = (0, 0.4, -0.4), (0, 0.7, -0.7)
_BOX = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.75, "linewidth": 0}
_STYLE = {"textcoords": "offset points", "ha": "center", "va": "center", "bbox": _BOX, "in_layout": False}


def write_names(ax: Any, points: np.ndarray, ranks: np.ndarray, names: list[str], rgb: np.ndarray) -> None:
    """`ranks` give each point's place in `names`, or -1. Each name has points, and earlier ones more."""
    points, ranks = points[ranks >= 0], ranks[ranks >= 0]
    sizes, (places, deviations) = np.bincount(ranks), _densest(points, ranks)
    fonts = _SMALLEST_FONT + (_LARGEST_FONT - _SMALLEST_FONT) * np.sqrt(sizes / sizes[0])
    texts = [
        ax.annotate(name, place, (0, 0), size=font, color=_darkened(colour), parse_math=False, **_STYLE)
        for name, place, font, colour in zip(names, places, fonts, rgb, strict=True)
    ]
    ax.add_artist(_Spacer(texts, places, deviations)).arrange()


class _Spacer(artist.Artist):
    """Before each drawing, shows the names that have room, earlier ones first. So zooming in reveals more."""

    def __init__(self, texts: list[Any], places: np.ndarray, deviations: np.ndarray) -> None:
        super().__init__()
        self._texts, self._places, self._deviations = texts, places, deviations
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        self.arrange()
        self.stale = False

    def arrange(self) -> None:
        # Reading the limits settles those that are still to be fitted to the data.
        self.axes.get_xlim()
        to_points, to_pixels = 72 / self.figure.dpi, self.axes.transData.transform
        frame, places = self.axes.bbox.get_points() * to_points, to_pixels(self._places) * to_points
        spreads = abs(to_pixels(self._places + self._deviations) * to_points - places)[:, 1]
        in_view, taken = ((places >= frame[0]) & (places <= frame[1])).all(axis=1), np.empty((0, 2, 2))
        for text, place, spread, is_in_view in zip(self._texts, places, spreads, in_view, strict=True):
            box = None
            if is_in_view and len(taken) < _MOST_SHOWN and text.axes is not None:
                box = _free_box(place, spread, _size_in_points(text), frame, taken)
            text.set_visible(box is not None)
            if box is not None:
                taken, offset = np.append(taken, [box], axis=0), tuple(box.mean(axis=0) - place)
                # Any write marks the figure as due for another drawing.
                if text.xyann != offset:
                    text.xyann = offset


def _free_box(
    place: np.ndarray, spread: float, size: np.ndarray, frame: np.ndarray, taken: np.ndarray
) -> np.ndarray | None:
    """One by `place`, within `frame` and clear of those `taken`. A box is its low and its high corner."""
    # A name would hide a small cluster, and so stands above or below it.
    clear = 0.5 + max(1.5 * spread, _POINTS_BETWEEN) / size[1]
    upwards = (clear, -clear, 0) if 2 * spread < size[1] else _UPWARDS
    stands = np.array([(across, up) for across in _SIDEWAYS for up in upwards])
    least, most = frame[0] + _POINTS_BETWEEN, frame[1] - _POINTS_BETWEEN - size
    lows = np.clip(place + (stands - 0.5) * size, least, most)[:, None]
    meets = (lows < taken[:, 1] + _POINTS_BETWEEN) & (lows + size > taken[:, 0] - _POINTS_BETWEEN)
    free = lows[~meets.all(axis=2).any(axis=1)]
    return np.vstack([free[0], free[0] + size]) if len(free) and (least <= most).all() else None


def _size_in_points(text: Any) -> np.ndarray:
    font = text.get_fontproperties()
    width = textpath.text_to_path.get_text_width_height_descent(text.get_text(), font, ismath=False)[0]
    # Fitting glyphs to pixels can widen them.
    return np.array([1.05 * width, 1.2 * font.get_size_in_points()])


def _densest(points: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A place among each category's points, and their standard deviations.

    Their mean could lie between two islands, or within a ring.
    """
    everyone = np.ones(len(points), bool)
    means = _means(points, ranks, everyone)
    deviations = np.sqrt(_means((points - means[ranks]) ** 2, ranks, everyone))
    in_cells = (points - means[ranks]) * (_CELLS_IN_A_DEVIATION / np.where(deviations > 0, deviations, 1))[
        ranks
    ]
    across = 2 * _CELLS_TO_THE_EDGE + 1
    x, y = np.clip(np.rint(in_cells) + _CELLS_TO_THE_EDGE, 0, across - 1).astype(np.int64).T
    cells = y * across + x
    counts = np.bincount(ranks * across**2 + cells, minlength=len(means) * across**2)
    near = cells == counts.reshape(len(means), -1).argmax(axis=1)[ranks]
    for _ in range(_STEPS_UPHILL):
        # The mean of points within some distance of a place is as near to one of them.
        near = ((in_cells - _means(in_cells, ranks, near)[ranks]) ** 2).sum(axis=1) <= 2
    return _means(points, ranks, near), deviations


def _means(points: np.ndarray, ranks: np.ndarray, counted: np.ndarray) -> np.ndarray:
    totals = np.column_stack([np.bincount(ranks, axis * counted) for axis in points.T])
    return totals / np.maximum(np.bincount(ranks, counted), 1)[:, None]


def _darkened(colour: np.ndarray) -> np.ndarray:
    """The same hue, dark enough to read on white."""
    hue, saturation, _ = colors.rgb_to_hsv(colour)
    return colors.hsv_to_rgb([hue, max(saturation, 0.7), 0.4])
