"""A tour of search on scikit-learn's handwritten digits, which need no download."""

from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.backends.placement import work_device
from arrowgpu.frames.make_tensor import tensor
from arrowgpu.vectors.arrays import to_host

_QUERY_ROW = 3
_SHADES = " .:+#"
_DARKEST = 16


def run() -> None:
    digits = load_digits()
    frame = pd.DataFrame({"digit": digits.target, "image": tensor(digits.images, dtype="uint8")})
    device = work_device("cpu")
    if device == "cpu":
        print(f"Device: cpu ({availability.why_unusable() or 'as the device option asks'})")
    else:
        frame = frame.gpuvec.to_gpu()
        print(f"Device: {device} ({availability.describe(device)})")
    print(f"Data: {len(frame):,} handwritten digits in a pandas frame; df.image is {frame.image.dtype}")

    query, digit = frame.image.iloc[_QUERY_ROW], frame.digit.iloc[_QUERY_ROW]
    print(f"\nThe images nearest to row {_QUERY_ROW}, itself first:")
    print(f"  df.gpuvec.search(df.image[{_QUERY_ROW}], k=4)\n")
    _draw(frame.gpuvec.search(query, k=4))
    print(f"\nThe nearest that are not a {digit}:")
    print(f"  df.gpuvec.search(df.image[{_QUERY_ROW}], k=4, where=df.digit != {digit})\n")
    _draw(frame.gpuvec.search(query, k=4, where=frame.digit != digit))

    print("\nEvery image's nearest other image:\n  df.gpuvec.kneighbors(k=1)\n")
    frame.gpuvec.kneighbors(k=1)  # On a GPU the first call compiles kernels.
    start = perf_counter()
    nearest = to_host(frame.gpuvec.kneighbors(k=1)[1])[:, 0]
    elapsed = perf_counter() - start
    agreeing = np.mean(digits.target[nearest] == digits.target)
    print(f"{len(frame):,} exact searches in {elapsed * 1e3:.1f} ms; {agreeing:.1%} found the same digit.")


def _draw(hits: pd.DataFrame) -> None:
    """The images side by side, each above its row, digit and distance."""
    shades = hits.image.gpuvec.to_numpy().astype(int) * (len(_SHADES) - 1) // _DARKEST
    panels = [
        [
            *("".join(_SHADES[shade] * 2 for shade in line) for line in image),
            f"row {row}: a {digit}",
            f"distance {distance:.1f}",
        ]
        for image, row, digit, distance in zip(shades, hits.index, hits.digit, hits._distance, strict=True)
    ]
    for line in zip(*panels, strict=True):
        print("".join(f"  {part:^16}" for part in line).rstrip())
