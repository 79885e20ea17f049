"""Files that a job is given, and how they get to where it can read them."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.project import RELATIVE_PATHS
from airflow_keras_remote.packaging.bundle import readable_size
from airflow_keras_remote.runtime.inputs import fetch, files_in, local_path
from airflow_keras_remote.runtime.store import StoreError, StoreUnavailable
from airflow_keras_remote.spec.target import Target

if TYPE_CHECKING:
    from airflow_keras_remote.lifecycle.backend import JobServices

DATA = "data"
USED = "used"
_WORTH_A_LINE_BYTES = 64 * 1024


def within(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder.startswith("gs:") else (local_path(folder) / name).as_uri()


class Stager:
    """Copies to a job's store what the job could not read where it is. The same content is copied once."""

    def __init__(self, target: Target, services: JobServices, folder: Path, log: Callable[[str], None]) -> None:
        self._target = target
        self._services = services
        self._folder = folder
        self._log = log
        self._staged: dict[str, str] = {}

    @property
    def local_store(self) -> Path | None:
        return local_path(self._target.storage) if self._target.storage.startswith("file:") else None

    def stage(self, source: str) -> str:
        """Return a URI that the job can read."""
        if source not in self._staged:
            self._staged[source] = self._stage(source)
        return self._staged[source]

    def _stage(self, source: str) -> str:
        is_local = self._target.backend == "local"
        if source.startswith("gs://"):
            return self._from_a_bucket(source) if is_local else source.rstrip("/")
        if "://" in source and not source.startswith("file:///"):
            raise InvalidJobError(f"Data takes a path, gs:// or file:///, not {source!r}. Download it in the job.")
        path = local_path(source) if "://" in source else self._folder / Path(source).expanduser()
        if not path.exists():
            raise InvalidJobError(f"There is no {path}. {RELATIVE_PATHS}")
        if "://" in source and (is_local or path.as_uri().startswith(f"{self._target.storage}/")):
            return path.as_uri()
        return self.upload(Path(os.path.abspath(path)))

    def _from_a_bucket(self, uri: str) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                return self.upload(fetch(uri, Path(scratch), lambda each: self._services.store(self._target, each)))
            except StoreUnavailable:
                raise
            except StoreError as error:
                raise InvalidJobError(str(error)) from None

    def upload(self, path: Path) -> str:
        files = {each.relative_to(path.parent).as_posix(): each for each in files_in(path)}
        if not files:
            raise InvalidJobError(f"{path} holds no file, so there is nothing to give the job.")
        digest = hashlib.sha256()
        for name, file in files.items():
            with file.open("rb") as content:
                digest.update(os.fsencode(name) + b"\0" + hashlib.file_digest(content, "sha256").digest())
        store = self._services.store(self._target).at(f"{DATA}/{digest.hexdigest()[:32]}")
        if not store.exists(USED):
            if (size := sum(file.stat().st_size for file in files.values())) > _WORTH_A_LINE_BYTES:
                self._log(f"Uploading {path} ({readable_size(size)}).")
            for name, file in files.items():
                store.upload(f"files/{name}", file)
        # Last, so it also says that the copy is whole.
        store.write(USED, str(time.time()).encode())
        return store.uri(f"files/{path.name}")
