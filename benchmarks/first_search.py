"""The first search in a new process, with an empty kernel cache and then a warm one."""

import os
import subprocess
import sys
import tempfile
import time


def compare() -> None:
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            name: f"{folder}/{name}" for name in ("ARROWGPU_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
        }
        for state in ("empty", "warm"):
            child = [sys.executable, "-m", __name__]
            printed = subprocess.run(
                child, env=os.environ | caches, check=True, stdout=subprocess.PIPE, text=True
            )
            print(f"\nFirst search, {state} kernel cache: {printed.stdout.strip()}")


def _time_this_process() -> None:
    started = time.perf_counter()
    import numpy as np
    import pandas as pd

    import arrowgpu as ag

    imports = time.perf_counter() - started
    rows = np.random.default_rng(0).standard_normal((200_000, 384), np.float32)
    frame = pd.DataFrame({"id": np.arange(len(rows)), "embedding": ag.tensor(rows)})
    started = time.perf_counter()
    with ag.option_context(device="cuda"):
        frame.gpuvec.to_gpu().gpuvec.search(rows[:100])
    print(
        f"{time.perf_counter() - started:.2f} s, with loading CuPy, starting CUDA and the upload; "
        f"importing pandas and arrowgpu took {imports:.2f} s."
    )


if __name__ == "__main__":
    _time_this_process()
