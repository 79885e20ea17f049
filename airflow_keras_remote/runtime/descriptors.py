"""
Works in folders that jobs write to as well, and follows no link of theirs.

A folder is an open descriptor and a name is one component, so nothing can be swapped between a check and a use.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from airflow_keras_remote.runtime.store import NotAFile

_MAX_DEPTH = 200


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_folder(parent: int, name: str) -> int:
    try:
        return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ENOTDIR, errno.ELOOP):
            raise _unexpected(parent, name, "folder") from None
        raise


def open_file(folder: int, name: str) -> BinaryIO:
    # Before, since merely opening a device can act on it; and after, in case it was swapped.
    require_file(folder, name)
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise _unexpected(folder, name, "file")
    return open(descriptor, "rb")


def require_file(folder: int, name: str) -> os.stat_result:
    found = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISREG(found.st_mode):
        raise _unexpected(folder, name, "file")
    return found


def make_folder(parent: int, name: str) -> None:
    """New folders take their parent's permissions, because Airflow and the pods are often different users."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
        mode = stat.S_IMODE(os.fstat(parent).st_mode)
        # A sticky parent, such as /tmp, is open to all without meaning that its children should be.
        if not mode & stat.S_ISVTX:
            with closing(open_folder(parent, name)) as folder, contextlib.suppress(PermissionError):
                os.fchmod(folder, mode)
        sync(parent)


def sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def walk(folder: int, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Yield the path of all that is not a folder, and of each empty folder, with whether it is a plain file."""
    if prefix.count("/") > _MAX_DEPTH:
        raise NotAFile(f"Its folders are nested more than {_MAX_DEPTH} deep.")
    if not (entries := scan(folder)):
        yield prefix, False
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):
            if entry.is_dir(follow_symlinks=False):
                with closing(open_folder(folder, entry.name)) as child:
                    yield from walk(child, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, entry.is_file(follow_symlinks=False)


def scan(folder: int) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return list(entries)


def remove(parent: int, name: str, depth: int = 0) -> None:
    """Remove a folder and all in it; or a link, and not what it points to."""
    if depth > _MAX_DEPTH:
        raise NotAFile(f"Its folders are nested more than {_MAX_DEPTH} deep.")
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
            os.unlink(name, dir_fd=parent)
            return
        with closing(open_folder(parent, name)) as folder:
            for child in os.listdir(folder):
                remove(folder, child, depth + 1)
        os.rmdir(name, dir_fd=parent)


def _unexpected(folder: int, name: str, wanted: str) -> NotAFile:
    if stat.S_ISLNK(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
        return NotAFile(f"{name!r} is a symbolic link, and links on a store are not followed. Put a copy there.")
    return NotAFile(f"{name!r} is not a plain {wanted}.")
