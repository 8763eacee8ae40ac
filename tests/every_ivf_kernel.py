"""Run each kernel of inverted lists on each path, briefly enough for compute-sanitizer."""

import os

import numpy as np

import arrowgpu as ag
from arrowgpu.backends.cuda.runtime.card import current_card
from tests.backends.test_ivf import IvfCase, blobs


def main() -> None:
    ag.set_options(device="cuda")
    for path in current_card().paths[:-1]:
        os.environ["ARROWGPU_CUDA_PATH"] = path
        for bits, width in ((8, 130), (8, 400), (1, 130)):
            lists = IvfCase(blobs(900, width), 3, bits)
            lists.check(blobs(131, width, 1), effort=2)
    lists.check(blobs(3, 130, 1), k=70, allowed=np.arange(900) % 3 > 0)
    IvfCase(blobs(900, 130), 3, metric="cosine", far=True).check(blobs(3, 130, 1), work_bytes=1 << 15)
    equal = np.ones((900, 130), np.float32)
    assert IvfCase(equal, 2).search(equal[:1], k=2)[1].tolist() == [[0, 1]]
    print("every kernel of inverted lists ran")


if __name__ == "__main__":
    main()
