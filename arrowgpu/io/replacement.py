"""Writing a file or a folder under another name first, so that a failed write leaves the old data."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from arrowgpu.errors import InvalidValueError
from arrowgpu.io.paths import FileError, replacing
from arrowgpu.io.source import Source

_PREFIX = ".arrowgpu."


@contextmanager
def replacing_file(target: Source) -> Iterator[IO[bytes]]:
    filesystem = target.filesystem
    if filesystem is None:
        with replacing(Path(target.path)) as file:
            yield file
        return
    if target.is_folder():
        raise InvalidValueError("it is a folder, expected a file; choose another name")
    _refuse_wildcards(target)
    draft = target.parent / _hidden("tmp")
    try:
        with new_file(draft) as file:
            yield file
        filesystem.move(draft.path, target.path)
    except BaseException:
        with suppress(Exception):
            filesystem.delete_file(draft.path)
        raise


@contextmanager
def replacing_folder(target: Source) -> Iterator[Source]:
    """An empty folder, whose files take the place of those in `target` once the block has ended."""
    if not target.is_local:
        with _replacing_files(target) as draft:
            yield draft
        return
    target = Source(os.path.realpath(target.path))
    if not _can_be_renamed(target):
        from pyarrow.fs import LocalFileSystem

        with _replacing_files(Source(target.path, LocalFileSystem())) as draft:
            yield Source(draft.path)
        return
    draft, old = target.parent / _hidden("tmp"), target.parent / _hidden("old")
    try:
        os.makedirs(draft.path)
        yield draft
        _swap(draft.path, target.path, old.path)
    finally:
        _remove(draft)
    _remove(old)


def refuse_half_replaced(names: Collection[str]) -> None:
    """`names` are those in a folder, whose files may have been moving when their writer was killed."""
    ours = {name.rpartition(".")[2]: name for name in names if name.startswith(_PREFIX)}
    if {"tmp", "old"} <= set(ours):
        raise InvalidValueError(
            f"a write is replacing its files, or was cut off; move the old ones back from {ours['old']} or "
            f"the new ones in from {ours['tmp']}, and remove those two folders"
        )


@contextmanager
def new_file(target: Source, with_folders: bool = False) -> Iterator[IO[bytes]]:
    if target.filesystem is not None:
        if with_folders:
            target.filesystem.create_dir(target.parent.path)
        with target.filesystem.open_output_stream(target.path, compression=None) as file:
            yield file
        return
    if with_folders:
        os.makedirs(target.parent.path, exist_ok=True)
    # Where names ignore case, the keys "a" and "A" must fail rather than share a file.
    with open(target.path, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def files_under(folder: Source) -> Iterator[str]:
    for name, is_folder in folder.entries().items():
        yield from (f"{name}/{below}" for below in files_under(folder / name)) if is_folder else [name]


def _hidden(suffix: str) -> str:
    """Readers of a folder of parts pass over a name that starts with a dot."""
    return f"{_PREFIX}{secrets.token_hex(8)}.{suffix}"


def _can_be_renamed(folder: Source) -> bool:
    if not folder.exists():
        return True
    is_in_use = os.path.ismount(folder.path) or os.path.samefile(folder.path, os.curdir)
    return not is_in_use and os.access(folder.parent.path, os.W_OK)


def _swap(draft: str, target: str, old: str) -> None:
    if not os.path.exists(target):
        os.rename(draft, target)
        return
    # Renaming needs no permission on the folder itself, but one made read-only should stay as it is.
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, target)
    os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
    try:
        os.rename(target, old)
        os.rename(draft, target)
    except BaseException:
        if not os.path.exists(target):
            os.rename(old, target)
        raise


@contextmanager
def _replacing_files(target: Source) -> Iterator[Source]:
    """Object stores cannot rename a folder, so each file moves by itself, and back again if one fails."""
    _refuse_wildcards(target)
    existed = target.is_folder()
    before = list(files_under(target)) if existed else []
    draft, old = target / _hidden("tmp"), target / _hidden("old")
    begun = []
    try:
        yield draft
        moves = [(target / at, old / at) for at in before]
        moves += [(draft / at, target / at) for at in files_under(draft)]
        _filesystem(old).create_dir(old.path)
        for here, there in moves:
            begun.append((here, there))
            _move(here, there)
    except BaseException as failure:
        try:
            for here, there in reversed(begun):
                if there.exists():
                    _move(there, here)
        except Exception:
            raise FileError(
                f"the write failed ({failure}), and not every old file could be put back; move the rest "
                f"from {old.path}"
            ) from failure
        _tidy(target, draft, old, keep_top=existed)
        raise
    _tidy(target, draft, old, keep_top=True)


def _tidy(target: Source, draft: Source, old: Source, keep_top: bool) -> None:
    _remove(draft)
    _remove(old)
    with suppress(Exception):
        if _remove_empty_folders(target) and not keep_top:
            _remove(target)


def _move(here: Source, there: Source) -> None:
    _refuse_wildcards(here)
    _filesystem(there).create_dir(there.parent.path)
    _filesystem(here).move(here.path, there.path)


def _filesystem(source: Source) -> Any:
    return source.filesystem


def _refuse_wildcards(source: Source) -> None:
    if _is_glob_to_fsspec(source):
        raise InvalidValueError(
            f"fsspec would take {source.path!r} for a glob, and move other files; use a name without * ? or ["
        )


def _is_glob_to_fsspec(source: Source) -> bool:
    return _filesystem(source).type_name.startswith("py::fsspec") and not set(source.path).isdisjoint("*?[")


def _remove_empty_folders(folder: Source) -> bool:
    """Whether that left `folder` itself empty."""
    is_empty = True
    for name, is_folder in folder.entries().items():
        if is_folder and _remove_empty_folders(folder / name):
            _remove(folder / name)
        else:
            is_empty = False
    return is_empty


def _remove(folder: Source) -> None:
    if folder.filesystem is None:
        shutil.rmtree(folder.path, ignore_errors=True)
    elif not _is_glob_to_fsspec(folder):
        with suppress(Exception):
            folder.filesystem.delete_dir(folder.path)
