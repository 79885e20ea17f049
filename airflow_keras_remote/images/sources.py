"""Finds where an Image's requirements are: a list, a requirements file, a pyproject.toml or its lock file."""

from __future__ import annotations

import os
from pathlib import Path

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.image import Image
from airflow_keras_remote.images.poetry import Poetry
from airflow_keras_remote.images.project import RELATIVE_PATHS, Project
from airflow_keras_remote.images.pyproject import Pyproject, export_first, standard_selection
from airflow_keras_remote.images.requirements import Requirements
from airflow_keras_remote.images.uv_lock import add_uv_lock
from airflow_keras_remote.images.uv_settings import UvSettings, has_uv_settings, warn_of_other_settings, workspace_root

_LOCK_FILES = ("uv.lock", "poetry.lock")
_OTHER_LOCK_FILES = {
    "pdm.lock": "pdm export -o requirements.txt",
    "Pipfile.lock": "pipenv requirements > requirements.txt",
}


def load_requirements(image: Image, project: Project) -> Requirements:
    found = Requirements(project.root)
    path = None
    if isinstance(image.requirements, str | os.PathLike):
        path = project.folder / image.requirements
        if not path.is_file():
            raise InvalidJobError(
                f"The requirements file {path} does not exist. {RELATIVE_PATHS[:-1]}; to name packages, pass a list."
            )
    elif image.requirements is not None:
        for index, line in enumerate(image.requirements):
            found.add_line(line, f"requirements[{index}]", project.folder)
    else:
        path = _nearest(project)
        found.notices.append(
            f"Using the requirements in {path}."
            if path
            else f"There is no requirements file in {project.root}, so the image has only Keras and JAX."
        )
    if path and path.name in _OTHER_LOCK_FILES:
        raise export_first(f"{path} is a lock file", _OTHER_LOCK_FILES[path.name])
    if path and path.name in _LOCK_FILES:
        if not path.with_name("pyproject.toml").is_file():
            raise InvalidJobError(f"{path} needs its pyproject.toml beside it. Deploy both.")
        _add_project(found, Pyproject(path.with_name("pyproject.toml")), image, path.name)
    elif path and path.suffix.lower() == ".toml":
        beside = (name for name in (*_LOCK_FILES, *_OTHER_LOCK_FILES) if path.with_name(name).is_file())
        _add_project(found, Pyproject(path), image, next(beside, None))
    elif image.extras or image.groups:
        raise InvalidJobError("Image's extras and groups need requirements='pyproject.toml'.")
    elif path:
        found.add_file(path)
    return found


def _nearest(project: Project) -> Path | None:
    start = project.folder if project.folder.is_relative_to(project.root) else project.root
    for folder in (path for path in (start, *start.parents) if path.is_relative_to(project.root)):
        for name in ("requirements.txt", "pyproject.toml", *_LOCK_FILES, *_OTHER_LOCK_FILES):
            path = folder / name
            if path.is_file() and (name != "pyproject.toml" or _describes_a_project(Pyproject(path))):
                return path
    return None


def _describes_a_project(project: Pyproject) -> bool:
    """Many a pyproject.toml only configures a linter."""
    return project.has("project") or project.has("tool", "poetry")


def _add_project(found: Requirements, project: Pyproject, image: Image, lock: str | None) -> None:
    if lock in _OTHER_LOCK_FILES:
        reason = f"{project.path} has {lock} beside it, whose versions would be ignored"
        raise export_first(reason, _OTHER_LOCK_FILES[lock])
    # Without settings of uv's own, nothing says that the project is managed as part of a workspace.
    root = workspace_root(project) if not lock and has_uv_settings(project) else project
    if lock == "uv.lock" or (root is not project and root.path.with_name("uv.lock").is_file()):
        found.notices.append(f"Using the versions in {root.path.with_name('uv.lock')}.")
        add_uv_lock(found, project, root, image)
    elif lock or (project.has("tool", "poetry") and not project.has("project", "dependencies")):
        poetry = Poetry(project)
        for entry in poetry.selection(bool(image.extras)).entries(image.extras, image.groups):
            found.add_entry(entry, project.path)
        poetry.add_settings(found)
    else:
        _add_unlocked(found, project, image)


def _add_unlocked(found: Requirements, project: Pyproject, image: Image) -> None:
    if not project.table("project") and not image.groups:
        raise InvalidJobError(
            f"{project.path} has no [project] table. List the dependencies there, or in a requirements file."
        )
    selection = standard_selection(project, bool(image.extras), Poetry(project).groups())
    entries = selection.entries(image.extras, image.groups)
    warn_of_other_settings(found, project)
    if has_uv_settings(project):
        UvSettings(found, project).add(entries, selection.included)
    else:
        for entry in entries:
            found.add_entry(entry, project.path)
