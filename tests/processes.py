"""Running Python afresh, for what depends on the state of a whole process."""

import os
import subprocess
import sys
from pathlib import Path

import arrowgpu


def environment(**variables):
    """One in which Python finds the package whether or not it is installed."""
    variables = {name: value for name, value in os.environ.items() if name != "ARROWGPU_DEVICE"} | variables
    paths = [str(Path(arrowgpu.__file__).parents[1]), *filter(None, [variables.get("PYTHONPATH")])]
    return variables | {"PYTHONPATH": os.pathsep.join(paths)}


def run(*arguments, **variables):
    """The finished process of `python arguments`."""
    return subprocess.run(
        [sys.executable, *arguments],
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=300,
    )


def run_python(program, **variables):
    """What `program` prints. It must succeed."""
    finished = run("-c", program, **variables)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()
