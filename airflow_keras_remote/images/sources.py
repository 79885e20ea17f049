"""Finds where an Image's requirements are: a list, a requirements file or a pyproject.toml."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from airflow_keras_remote.errors import InvalidJobError, did_you_mean
from airflow_keras_remote.images.image import Image
from airflow_keras_remote.images.project import RELATIVE_PATHS, Project
from airflow_keras_remote.images.requirements import Requirements
from airflow_keras_remote.images.text_files import read_text

_UV_EXPORT = "uv export --no-dev --no-emit-project -o requirements.txt"
_POETRY_EXPORT = "poetry export -o requirements.txt"
_LOCK_FILES = {
    "uv.lock": _UV_EXPORT,
    "poetry.lock": _POETRY_EXPORT,
    "pdm.lock": "pdm export -o requirements.txt",
    "Pipfile.lock": "pipenv requirements > requirements.txt",
}
_UV_SETTINGS = ("sources", "index", "constraint-dependencies", "override-dependencies")


def load_requirements(image: Image, project: Project) -> Requirements:
    found = Requirements()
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
    if path and path.name in _LOCK_FILES:
        raise _export_first(f"{path} is a lock file", _LOCK_FILES[path.name])
    if path and path.suffix.lower() == ".toml":
        for line in _pyproject_lines(path, image):
            found.add_line(line, str(path), path.parent)
    elif image.extras or image.groups:
        raise InvalidJobError("Image's extras and groups need requirements='pyproject.toml'.")
    elif path:
        found.add_file(path)
    return found


def _nearest(project: Project) -> Path | None:
    start = project.folder if project.folder.is_relative_to(project.root) else project.root
    for folder in (path for path in (start, *start.parents) if path.is_relative_to(project.root)):
        for name in ("requirements.txt", "pyproject.toml", *_LOCK_FILES):
            path = folder / name
            if path.is_file() and (name != "pyproject.toml" or _describes_a_project(_read_toml(path))):
                return path
    return None


def _describes_a_project(document: dict[str, Any]) -> bool:
    """Many a pyproject.toml only configures a linter."""
    return "project" in document or "poetry" in document.get("tool", {})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, "The file"))
    except tomllib.TOMLDecodeError as error:
        raise InvalidJobError(f"{path} is not valid TOML: {error}") from None


def _pyproject_lines(path: Path, image: Image) -> Iterator[str]:
    document = _read_toml(path)
    project, tool = document.get("project", {}), document.get("tool", {})
    for lock, command in _LOCK_FILES.items():
        if path.with_name(lock).is_file():
            raise _export_first(f"{path} has {lock} beside it, whose versions would be ignored", command)
    if "dependencies" not in project and "poetry" in tool:
        raise _export_first(f"{path} lists its dependencies in Poetry's own table", _POETRY_EXPORT)
    dynamic = set(project.get("dynamic", ()))
    if "dependencies" in dynamic or (image.extras and "optional-dependencies" in dynamic):
        raise _export_first(f"{path} has dynamic dependencies", "uv pip compile pyproject.toml -o requirements.txt")
    if setting := next((name for name in _UV_SETTINGS if name in tool.get("uv", {})), None):
        raise _export_first(f"{path} has tool.uv.{setting}, which would be ignored", _UV_EXPORT)
    if not project and not image.groups:
        raise InvalidJobError(f"{path} has no [project] table. List the dependencies there, or in a requirements file.")
    tables = _Tables(path, document)
    yield from tables.expand(project.get("dependencies", []))
    for kind, names in (("extra", image.extras), ("group", image.groups)):
        for name in names:
            yield from tables.named(kind, name)


class _Tables:
    """A pyproject's extras and groups, which can include one another."""

    def __init__(self, path: Path, document: dict[str, Any]) -> None:
        project = document.get("project", {})
        self._path = path
        self._own_name = canonicalize_name(project.get("name", ""))
        self._tables = {
            "extra": project.get("optional-dependencies", {}),
            "group": document.get("dependency-groups", {}),
        }
        self._included: set[tuple[str, str]] = set()

    def named(self, kind: str, name: str) -> Iterator[str]:
        table = {canonicalize_name(key): entries for key, entries in self._tables[kind].items()}
        key = canonicalize_name(name)
        if key not in table:
            raise InvalidJobError(
                f"{self._path} has no {kind} {name!r}.{did_you_mean(name, table)} It has {', '.join(table) or 'none'}."
            )
        if (kind, key) not in self._included:
            self._included.add((kind, key))
            yield from self.expand(table[key])

    def expand(self, entries: Sequence[Any]) -> Iterator[str]:
        if not isinstance(entries, list):
            raise InvalidJobError(f"{self._path}: dependencies must be a list of strings.")
        for entry in entries:
            if isinstance(entry, dict) and "include-group" in entry:
                yield from self.named("group", entry["include-group"])
            elif (extras := self._own_extras(str(entry))) is not None:
                for extra in extras:
                    yield from self.named("extra", extra)
            else:
                yield str(entry)

    def _own_extras(self, entry: str) -> set[str] | None:
        try:
            requirement = Requirement(entry)
        except InvalidRequirement:
            return None
        return requirement.extras if canonicalize_name(requirement.name) == self._own_name else None


def _export_first(reason: str, command: str) -> InvalidJobError:
    return InvalidJobError(f"{reason}. Run `{command}`, and use Image(requirements='requirements.txt').")
