"""Files that a job is given, and how they get to where it can read them."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.project import RELATIVE_PATHS
from airflow_keras_remote.packaging.bundle import readable_size
from airflow_keras_remote.runtime.inputs import fetch, files_in, local_path
from airflow_keras_remote.runtime.store import Store, StoreError, StoreUnavailable
from airflow_keras_remote.spec.source import FROM_A_JOB
from airflow_keras_remote.spec.target import Target

if TYPE_CHECKING:
    from airflow_keras_remote.lifecycle.backend import JobServices

DATA = "data"
USED = "used"
_WORTH_A_LINE_BYTES = 64 * 1024
_SMALL_FILE_BYTES = 16 * 1024 * 1024
_RECENTLY_SECONDS = 3600
_JOBS_FOLDER = re.compile(r".*?/jobs/kr-[a-z0-9-]+(?=/)")


def within(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder.startswith("gs:") else (local_path(folder) / name).as_uri()


def last_used(data: Store) -> float | None:
    """Return when an upload was last given to a job; None unless it is whole, and 0 where the note is damaged."""
    if (note := data.read(USED, 64)) is None:
        return None
    try:
        return float(note)
    except ValueError:
        return 0


def _refuse_links(path: Path, job_folder: Path) -> None:
    above = [each for each in (path, *path.parents) if each.is_relative_to(job_folder)]
    if link := next((each for each in itertools.chain(above, path.rglob("*")) if each.is_symlink()), None):
        raise InvalidJobError(f"{link} is a symbolic link that a job left, and is not followed. Have it write a copy.")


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
        if source.startswith(FROM_A_JOB):
            return self._stage_for_a_job(source.removeprefix(FROM_A_JOB))
        if source.startswith("gs://"):
            return self._from_a_bucket(source) if is_local else source.rstrip("/")
        if "://" in source and not source.startswith("file:///"):
            raise InvalidJobError(f"Data takes a path, gs:// or file:///, not {source!r}. Download it in the job.")
        path = local_path(source) if "://" in source else self._folder / Path(source).expanduser()
        if not path.exists():
            raise InvalidJobError(f"There is no {path}. {RELATIVE_PATHS}")
        if "://" in source and (is_local or path.as_uri().startswith(f"{self._target.storage}/")):
            return path.as_uri()
        if "://" in source and (folder := _JOBS_FOLDER.match(str(path))):
            _refuse_links(path, Path(folder[0]))
        return self.upload(Path(os.path.abspath(path)))

    def _stage_for_a_job(self, source: str) -> str:
        """The next job reads it with its own rights. Airflow copies nothing, since it may read more than jobs may."""
        if source.startswith("gs://") and self._target.backend != "local":
            return source.rstrip("/")
        path = Path(os.path.normpath(local_path(source)))
        on_the_store = self.local_store is not None and path.is_relative_to(self.local_store)
        if path.is_absolute() and (on_the_store or self._target.backend == "local"):
            return path.as_uri()
        raise InvalidJobError(
            f"A job's result names {source!r:.200}, which Airflow would have to read for the next job, so it is "
            "refused. Write the file to output_dir, and pass on task.artifact(name)."
        )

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
        used = last_used(store)
        if used is None:
            if (size := sum(file.stat().st_size for file in files.values())) > _WORTH_A_LINE_BYTES:
                self._log(f"Uploading {path} ({readable_size(size)}).")
            # Many tasks may bring the same data at once, and Cloud Storage takes one write a second to an object.
            for name, file in files.items():
                if not store.is_local and file.stat().st_size <= _SMALL_FILE_BYTES:
                    store.create(f"files/{name}", file.read_bytes())
                elif not store.exists(f"files/{name}"):
                    store.upload(f"files/{name}", file)
            # Last, so it also says that the copy is whole.
            store.create(USED, str(time.time()).encode())
        elif used < time.time() - _RECENTLY_SECONDS:
            store.write(USED, str(time.time()).encode())
        return store.uri(f"files/{path.name}")
