"""A GPU that cannot be used is reported once, with a remedy that fits what is installed."""

import os
import subprocess
import sys

import pytest

from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.backends.cuda.runtime.remedies import Installation

CU12, CU13 = (f'`pip install --upgrade "cupy-cuda{cuda}x[ctk]>=14.0"`' for cuda in (12, 13))
TWO_SEARCHES = """
import warnings, arrowgpu as ag, pandas as pd
warnings.simplefilter("always")
for _ in range(2):
    print(pd.Series(ag.tensor([[0, 0], [3, 4]])).gpuvec.kneighbors([3, 3], k=1).positions.item())
"""
WITHOUT_CUPY = "import sys; sys.modules['cupy'] = None"


@pytest.mark.parametrize(
    ("driver", "capability", "packages", "remedy"),
    [
        (13, 89, [], f"run {CU13}"),
        (13, None, [], f"run {CU13}"),
        (12, 89, [], f"run {CU12}"),
        (13, 70, [], f"run {CU12}"),
        (13, 75, ["nvidia-cublas-cu12"], f"run {CU12}"),
        (13, 75, ["rmm-cu13", "nvidia-cublas-cu12"], f"run {CU13}"),
        (13, 75, ["cupy-cuda12x"], f"run {CU12}"),
        (13, 75, ["cupy-cuda11x"], f"run `pip uninstall cupy-cuda11x` and then {CU13}"),
        (12, 75, ["cupy-cuda13x"], f"run `pip uninstall cupy-cuda13x` and then {CU12}"),
        (13, 70, ["cupy-cuda13x"], f"run `pip uninstall cupy-cuda13x` and then {CU12}"),
        (
            13,
            75,
            ["cupy-cuda12x", "cupy-cuda13x", "rmm-cu12"],
            f"run `pip uninstall cupy-cuda12x cupy-cuda13x` and then {CU12}",
        ),
        (13, 120, ["cupy-cuda12x"], f'run {CU12[:-1]} "nvidia-cuda-nvrtc-cu12>=12.9"`'),
        (13, 86, ["cupy"], "update CuPy to 14.0 or later, for CUDA 13, with the tool that installed it"),
        (12, 52, ["cupy-cuda12x"], "the oldest cards that work are sm_60 (Pascal)"),
    ],
)
def test_the_remedy_fits_the_installation(driver, capability, packages, remedy):
    assert Installation(driver, capability, packages).remedy() == remedy


def warnings_of(program, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ARROWGPU_D")}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment | variables, capture_output=True, text=True
    )
    assert done.stdout.split() == ["1", "1"], done.stderr
    return [line for line in done.stderr.splitlines() if "UserWarning: arrowgpu" in line]


@pytest.mark.skipif(availability.driver_version() is not None, reason="this machine has a driver")
def test_a_machine_with_no_gpu_gets_no_warning():
    assert warnings_of(TWO_SEARCHES) == []


@pytest.mark.gpu
def test_a_gpu_without_cupy_gets_one_warning():
    (warning,) = warnings_of(WITHOUT_CUPY + TWO_SEARCHES)
    assert "working on the CPU" in warning
    assert "CuPy is not installed" in warning
    assert 'pip install --upgrade "cupy-cuda1' in warning


@pytest.mark.gpu
@pytest.mark.parametrize("variables", [{"ARROWGPU_DEVICE": "cpu"}, {"CUDA_VISIBLE_DEVICES": ""}])
def test_whoever_chose_the_cpu_gets_none(variables):
    assert warnings_of(WITHOUT_CUPY + TWO_SEARCHES, **variables) == []


@pytest.mark.gpu
@pytest.mark.parametrize("card", ["p100", "v100"])
def test_an_old_card_works_under_cuda_12_and_is_unusable_under_13(card):
    from cupy.cuda import nvrtc

    warnings = warnings_of(TWO_SEARCHES, ARROWGPU_CUDA_CARD=card, ARROWGPU_CUDA_PATH="")
    if nvrtc.getVersion()[0] == 12:
        assert warnings == []
    else:
        (warning,) = warnings
        assert "cannot be compiled for its sm_" in warning
        assert CU12 in warning
