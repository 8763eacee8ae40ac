"""Paths, and the operating system's errors as ours."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, OutOfMemoryError, about


class FileError(ArrowGpuError, OSError):
    """The operating system could not read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file or folder."""


class ForbiddenFileError(FileError, PermissionError):
    """The file or its folder does not allow this."""


_EXPLAINED = {
    errno.ENOENT: (MissingFileError, "check the path"),
    errno.EACCES: (ForbiddenFileError, "check the permissions of the file and its folder"),
    errno.EPERM: (ForbiddenFileError, "check the permissions of the file and its folder"),
    errno.ENOSPC: (FileError, "free some space, or write elsewhere"),
}


def local_path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidTypeError(f"expected the path of a file, found a {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text or "://" in text:
        raise InvalidValueError(
            f"expected the path of a local file, found {text!r:.200}; download remote files first"
        )
    # `Path.expanduser` would refuse a name such as ~draft.csv, for want of such a user.
    return Path(os.path.expanduser(text))


@contextmanager
def about_file(path: Path | str) -> Iterator[None]:
    """Name the file in every error, and make the system's errors ours too."""
    with about(str(path)):
        try:
            yield
        except ArrowGpuError:
            raise
        except UnicodeDecodeError as error:
            raise InvalidValueError(f"it holds text that is not UTF-8 ({error}); export it again") from None
        except MemoryError as error:
            raise OutOfMemoryError(f"it does not fit in memory ({error}); work on it in parts") from None
        except OSError as error:
            kind, way_out = _EXPLAINED.get(error.errno or 0, (FileError, "check the path and the disk"))
            ours = kind(f"{os.strerror(error.errno) if error.errno else error}; {way_out}")
            ours.errno = error.errno
            raise ours from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file beside `path` that takes its place once the block has ended and the disk has it all."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InvalidValueError("it is a folder or a device, expected a file; choose another name")
    if target.exists():
        # Renaming needs no permission on the file itself, but one made read-only should stay as it is.
        os.close(os.open(target, os.O_WRONLY))
    # Readers of a folder of parts pass over a name that starts with a dot.
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def cut_short(claim: str, needed: int, held: int, row: int | None = None) -> InvalidValueError:
    where = "" if row is None else f", so row {row} and any after it are missing"
    return InvalidValueError(
        f"the file is cut short: its header claims {claim}, which take {needed:,} bytes, and it holds "
        f"{held:,}{where}; copy or export it again"
    )
