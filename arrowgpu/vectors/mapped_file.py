"""Knowing that a mapped file has not changed, where its timestamps can tell."""

import os
import struct
import sys
import time
from pathlib import Path
from typing import NamedTuple

SETTLING_NS = 2 * 10**9
"""A write in the same tick as the last leaves the timestamps as they were, and a tick can be a second."""

# These stamp a file at the first write to a clean mapped page, and no other machine writes to them.
_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "overlay")
# A Python built against an old C library, as some of conda's are, lacks `os.SEEK_HOLE`.
_SEEK_HOLE = 4
_FS_IOC_FIEMAP = 0xC020660B
# A `struct fiemap` for the first byte, with FIEMAP_FLAG_SYNC and no room for extents.
_WRITE_BACK = struct.pack("=QQIIII", 0, 1, 1, 0, 0, 0)


class Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    """A program can put the mtime back, but not this."""


def stamp_of(file: str | int) -> Stamp | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return Stamp(found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


class MappedFile:
    """The file that is at `path` now. It is known by its inode, which a mapping keeps from being reused.

    No descriptor is held, so a process can map more files than it may have open.
    """

    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)
        self._first = stamp_of(self._path)
        self._examined: tuple[Stamp | None, bool] = None, False

    def is_untouched(self) -> bool:
        """Whether the path has led to one unchanged file so far, so that this is the one that was mapped."""
        return stamp_of(self._path) == self._first

    def version(self) -> Stamp | None:
        """A value that any later write will change. None if there is no such value, or none yet."""
        stamp, (examined, is_telling) = stamp_of(self._path), self._examined
        if stamp is None or self._first is None or stamp[:2] != self._first[:2]:
            return None
        if stamp != examined:
            if time.time_ns() - stamp.ctime_ns < SETTLING_NS:
                return None
            try:
                is_telling = _make_writes_show(self._path, stamp)
            except OSError:
                is_telling = False
            self._examined = stamp, is_telling
        return stamp if is_telling else None


def _make_writes_show(path: str, stamp: Stamp) -> bool:
    """See to it that the bytes cannot change under `stamp`. False or an `OSError` if they still can."""
    if sys.platform != "linux":
        return False
    import fcntl

    with open(path, "rb", buffering=0) as file:
        if _file_system_of(file.fileno()) not in _FILE_SYSTEMS:
            return False
        # A long write() stamps the file only as it starts. XFS makes a read wait for it, the others a seek.
        file.read(1)
        os.lseek(file.fileno(), 0, _SEEK_HOLE)
        # Writing to a mapped page that is already dirty stamps nothing. Unlike fsync, this cleans the pages
        # under any overlay, and fails if what lies under it is memory.
        fcntl.ioctl(file, _FS_IOC_FIEMAP, _WRITE_BACK)
        return stamp_of(file.fileno()) == stamp


def _file_system_of(descriptor: int) -> str | None:
    about = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes()
    mount = about.partition(b"mnt_id:")[2].split()[:1]
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        if line.split()[:1] == mount:
            return os.fsdecode(line.partition(b" - ")[2].partition(b" ")[0])
    return None
