"""What travels to a job: its project's files and its pickled call."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.project import Project
from airflow_keras_remote.packaging.bundle import write_bundle
from airflow_keras_remote.packaging.pickling import write_call
from airflow_keras_remote.runtime.protocol import CALL, CODE


@dataclass(frozen=True)
class Payload:
    code: Path | None = None
    call: Path | None = None
    import_paths: list[str] = field(default_factory=list)
    stored_code: str | None = None
    """In place of ``code``, the URI of a bundle that several jobs share."""


def defining_file(function: Callable[..., Any]) -> Path | None:
    """Return the file that a function was written in, unless that is part of an installed package."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not Path(code.co_filename).is_file():
        return None
    file = Path(code.co_filename).resolve()
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return None if installed or file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()) else file


def pack_function(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    project: Project,
    scratch: Path,
    log: Callable[[str], None],
    stage: Callable[[str], str] = str,
) -> Payload:
    write_call(function, args, kwargs, project.root, scratch / CALL, stage)
    return replace(pack_project(project, scratch, log), call=scratch / CALL)


def pack_project(project: Project, scratch: Path, log: Callable[[str], None]) -> Payload:
    write_bundle(project.root, project.root, scratch / CODE, log)
    on_path = [Path(entry).resolve() for entry in sys.path if entry]
    inside = [path.relative_to(project.root).as_posix() for path in on_path if path.is_relative_to(project.root)]
    return Payload(scratch / CODE, None, list(dict.fromkeys([*inside, "."])))


def pack_folder(folder: str | os.PathLike[str], project: Project, scratch: Path, log: Callable[[str], None]) -> Payload:
    path = (project.folder / folder).resolve()
    if not path.is_dir():
        raise InvalidJobError(f"code={str(folder)!r} is not a folder: {path}. A relative path starts at the DAG file.")
    write_bundle(path, project.root if path.is_relative_to(project.root) else path, scratch / CODE, log)
    return Payload(scratch / CODE, None, ["."])
