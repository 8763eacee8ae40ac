"""Real labelled images, as a frame with the columns `split`, `label` and `image`, and a way to see them."""

import gzip
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import arrowgpu as ag

_PUBLISHER = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
_GARMENTS = ["T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
_TRAINING_DIGITS = 1200


def digits() -> pd.DataFrame:
    """1,797 handwritten digits of 8 x 8, by E. Alpaydin and C. Kaynak, as bundled with scikit-learn."""
    data = load_digits()
    # Not shuffled, since consecutive digits tend to share a writer.
    split = np.where(np.arange(len(data.target)) < _TRAINING_DIGITS, "train", "test")
    label = pd.Categorical(data.target.astype(str))
    return pd.DataFrame({"split": split, "label": label, "image": ag.tensor(data.images, dtype="uint8")})


def fashion_mnist() -> pd.DataFrame:
    """70,000 garments of 28 x 28, by H. Xiao, K. Rasul and R. Vollgraf of Zalando Research (MIT licence).

    The four .gz files are read from the folder that the environment's FASHION_MNIST names. Without that
    they are downloaded once, to ~/.cache/fashion-mnist.
    """
    parts = []
    for split, prefix in (("train", "train"), ("test", "t10k")):
        label = pd.Categorical.from_codes(_values(f"{prefix}-labels-idx1-ubyte.gz", header=8), _GARMENTS)
        image = ag.tensor(_values(f"{prefix}-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28))
        parts.append(pd.DataFrame({"split": split, "label": label, "image": image}))
    return pd.concat(parts, ignore_index=True)


def show(images: Iterable[Any], titles: Iterable[str]) -> None:
    """Draw a column for each title, filling them with the images a line at a time."""
    images, titles = list(images), list(titles)
    lines = len(images) // len(titles)
    _, axes = plt.subplots(lines, len(titles), figsize=(0.9 * len(titles), 0.9 * lines), squeeze=False)
    for ax, image in zip(axes.flat, images, strict=True):
        ax.imshow(image, cmap="gray_r")
        ax.set_axis_off()
    for ax, title in zip(axes[0], titles, strict=True):
        ax.set_title(title, fontsize=9)
    plt.show()


def _values(name: str, header: int) -> np.ndarray:
    folder = os.environ.get("FASHION_MNIST")
    path = Path(folder, name) if folder else _downloaded(name)
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def _downloaded(name: str) -> Path:
    path = Path.home() / ".cache" / "fashion-mnist" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with urlopen(_PUBLISHER + name, timeout=60) as response:
            partial.write_bytes(response.read())
        partial.replace(path)
    return path
