"""The host's memory, with control groups laid out as Linux lays them out."""

import numpy as np
import pandas as pd
import psutil
import pytest

import arrowgpu as ag
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.vectors import host_memory
from arrowgpu.vectors.host_memory import physical_memory

MACHINE = psutil.virtual_memory().total
V1 = "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n1:name=systemd:/\n0::/\n"
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(host_memory, "_ALL_GROUPS", tmp_path / "all")

    def lay_out(own, files):
        if own is not None:
            (tmp_path / "own").write_text(own)
        for name, limit in files.items():
            (tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "all" / name).write_text(f"{limit}\n")
        physical_memory.cache_clear()

    yield lay_out
    physical_memory.cache_clear()


LAYOUTS = {
    "not Linux": (None, {}, MACHINE),
    "not mounted": ("0::/\n", {}, MACHINE),
    "v2, Docker": ("0::/\n", {"memory.max": 1 << 28}, 1 << 28),
    "v2, no limit": ("0::/\n", {"memory.max": "max"}, MACHINE),
    "v2, more than there is": ("0::/\n", {"memory.max": 2 * MACHINE}, MACHINE),
    "v2, a job's step": (
        "0::/job:7/step\n",
        {"job:7/step/memory.max": "max", "job:7/memory.max": 1 << 27, "job:8/memory.max": 1 << 20},
        1 << 27,
    ),
    "v2, the least binds": ("0::/a/b\n", {"a/b/memory.max": 1 << 26, "a/memory.max": 1 << 27}, 1 << 26),
    "v1, Docker": (V1, {"memory/memory.limit_in_bytes": 1 << 28}, 1 << 28),
    "v1, no limit": (V1, {"memory/memory.limit_in_bytes": V1_UNLIMITED}, MACHINE),
    "v1, the whole tree": (
        V1,
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/docker/abc/memory.limit_in_bytes": 1 << 27,
            "memory/other/memory.limit_in_bytes": 1 << 20,
        },
        1 << 27,
    ),
}


@pytest.mark.parametrize(("own", "files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_least_of_the_machine_and_its_limits(groups, own, files, expected):
    groups(own, files)
    assert physical_memory() == expected


def test_on_this_machine():
    assert 0 < physical_memory() <= MACHINE


def test_a_containers_limit_bounds_results_and_served_tables(groups):
    groups("0::/\n", {"memory.max": 1 << 20})
    assert (Limits().table_bytes, Limits().total_bytes) == (1 << 18, 1 << 19)
    rows = np.zeros((1000, 2), np.float32)
    with pytest.raises(ag.ArrowGpuError, match="half of this machine's memory"):
        pd.DataFrame({"v": ag.tensor(rows)}).gpuvec.search(rows, k=None, max_distance=1)
