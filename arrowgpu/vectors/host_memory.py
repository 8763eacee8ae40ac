"""How much memory the host has. One that runs out kills the process rather than refusing."""

import os


def physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        return 8 << 30
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
