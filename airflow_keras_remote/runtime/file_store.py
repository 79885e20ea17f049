"""A store in a folder, local or on a shared file system."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from airflow_keras_remote.runtime.store import Store, StoreError, checked_key

_PARTIAL = ".keras-remote-partial-"


class FileStore(Store):
    poll_seconds = 0.25
    rewrite_seconds = 0
    is_local = True

    def __init__(self, root: Path) -> None:
        self._root = root

    def at(self, folder: str) -> FileStore:
        return FileStore(self._path(folder))

    def uri(self, key: str = "") -> str:
        return self._path(key).as_uri()

    def location(self, key: str = "") -> str:
        return str(self._path(key))

    def make_folder(self) -> None:
        with self._explained("create", ""):
            _make_folder(self._root)

    def read(self, key: str, limit: int) -> bytes | None:
        with self._explained("read", key):
            try:
                # Jobs write here too. A link or a pipe of theirs must not lead Airflow elsewhere, or hang it.
                descriptor = os.open(self._path(key), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            except FileNotFoundError:
                return None
            with open(descriptor, "rb") as file:
                return file.read(min(limit, os.fstat(descriptor).st_size))

    def write(self, key: str, data: bytes) -> None:
        with self._partial(key) as partial:
            partial.write_bytes(data)
            partial.replace(self._path(key))

    def create(self, key: str, data: bytes) -> bool:
        with self._partial(key) as partial:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                # Records are never rewritten, so one that a power cut left empty would stay so.
                os.fsync(file.fileno())
            try:
                os.link(partial, self._path(key))
            except FileExistsError:
                return False
            return True

    def upload(self, key: str, source: Path) -> None:
        with self._partial(key) as partial:
            shutil.copyfile(source, partial)
            partial.replace(self._path(key))

    def download(self, key: str, destination: Path) -> None:
        with self._explained("read", key):
            shutil.copyfile(self._path(key), destination)

    def keys(self) -> list[str]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        with self._explained("list", ""):
            start = len(str(self._root)) + 1
            return sorted(
                os.path.join(folder, name)[start:]
                for folder, _, names in os.walk(self._root, onerror=refuse)
                for name in names
                if not name.startswith(_PARTIAL)
            )

    def folders(self) -> list[str]:
        with self._explained("list", ""):
            return sorted(path.name for path in self._root.iterdir() if path.is_dir()) if self._root.exists() else []

    def delete_all(self) -> None:
        with self._explained("delete", ""), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._root)

    def delete(self, key: str) -> None:
        with self._explained("delete", key):
            self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._root / checked_key(key)

    @contextlib.contextmanager
    def _partial(self, key: str) -> Iterator[Path]:
        with self._explained("write", key):
            folder = self._path(key).parent
            _make_folder(folder)
            partial = folder / f"{_PARTIAL}{os.urandom(8).hex()}"
            try:
                yield partial
            finally:
                partial.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"Cannot {verb} {self.uri(key)}: {error.strerror or error}.") from error


def _make_folder(folder: Path) -> None:
    """New folders take their parent's permissions, because Airflow and the pods are often different users."""
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        parent_mode = stat.S_IMODE(folder.parent.stat().st_mode)
        # A sticky parent, such as /tmp, is open to all without meaning that its children should be.
        if not parent_mode & stat.S_ISVTX:
            with contextlib.suppress(PermissionError):
                folder.chmod(parent_mode)
