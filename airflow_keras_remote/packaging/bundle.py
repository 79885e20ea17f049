"""Zips a project's files, leaving out what is ignored, private or of no use to a job."""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from pathlib import Path

from airflow_keras_remote.images.project_files import ProjectFiles, unreadable
from airflow_keras_remote.images.project_files import readable_size as readable_size

MAX_BUNDLE_BYTES = 500 * 1024 * 1024


def write_bundle(
    folder: Path,
    root: Path,
    destination: Path,
    log: Callable[[str], None],
    store: Path | None = None,
    only_modules: bool = False,
) -> None:
    """
    Zip ``folder``. Ignore files count from ``root`` down, and links may lead anywhere below ``root``.

    :param store: Left out, if it lies in the folder: each job would otherwise carry all those before it.
    :param only_modules: Take only the Python files at the top.
    """
    if only_modules:
        log(f"{folder} is no project's own folder, so only its Python files are shipped.")
    found = ProjectFiles(folder, root, store, ["/*", "!/*.py"] if only_modules else [])
    found.check_size(MAX_BUNDLE_BYTES)
    with zipfile.ZipFile(destination, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in found.sizes:
            try:
                archive.write(path, path.relative_to(folder))
            except (PermissionError, FileNotFoundError) as error:
                raise unreadable(error) from None
        for path in found.empty_folders:
            # Not the folder's own mode: a project may be mounted read-only, and the job is to write there.
            archive.mkdir(path.relative_to(folder).as_posix(), 0o755)
    count = len(found.sizes)
    log(f"Shipping {count} file{'s' * (count != 1)} ({readable_size(sum(found.sizes.values()))}) from {folder}.")
    for notice in found.notices():
        log(notice)
