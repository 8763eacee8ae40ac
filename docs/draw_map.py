"""Draws the README's picture, docs/map.png: `python -m docs.draw_map`.

The garments are Fashion-MNIST, by H. Xiao, K. Rasul and R. Vollgraf of Zalando Research (MIT licence).
"""

from pathlib import Path

from matplotlib.figure import Figure

from notebooks.images import fashion_mnist

if __name__ == "__main__":
    garments, figure = fashion_mnist()[:20_000], Figure((7.5, 4.2), layout="constrained")
    ax = garments.image.gpuvec.umap().gpuvec.plot(color=garments.label, ax=figure.add_subplot())
    ax.get_legend().remove()
    ax.set_aspect("auto")
    ax.set_axis_off()
    figure.savefig(Path(__file__).with_name("map.png"), dpi=80)
