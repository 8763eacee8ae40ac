"""Running Python afresh, for what depends on the state of a whole process."""

import os
import subprocess
import sys
from pathlib import Path

import arrowgpu


def run(*arguments, **variables):
    """The finished process of `python arguments`, which finds the package whether or not it is installed."""
    environment = {name: value for name, value in os.environ.items() if name != "ARROWGPU_DEVICE"} | variables
    paths = [str(Path(arrowgpu.__file__).parents[1]), *filter(None, [environment.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )


def run_python(program, **variables):
    """What `program` prints. It must succeed."""
    finished = run("-c", program, **variables)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()
