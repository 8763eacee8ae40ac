"""How much memory the host has. One that runs out kills the process rather than refusing."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_ALL_GROUPS = Path("/sys/fs/cgroup")


@cache
def physical_memory() -> int:
    """The machine's, or a container's limit where that is less. psutil knows only the first."""
    import psutil

    return min([psutil.virtual_memory().total, *_container_limits()])


def _container_limits() -> Iterator[int]:
    for file in _limit_files():
        # Most of these files do not exist, and the others may say "max".
        with suppress(OSError, ValueError):
            yield int(file.read_bytes())


def _limit_files() -> Iterator[Path]:
    """Those of the process's control group and of each above it, whose limits bind it too."""
    try:
        lines = _OWN_GROUPS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, file = _ALL_GROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            # Version 1 has a tree for each controller.
            root, file = _ALL_GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may be told its group's full name, and yet find that group at the root.
        group = PurePosixPath(name.lstrip("/"))
        yield from (root / folder / file for folder in (group, *group.parents))
