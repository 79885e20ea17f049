"""The standard tables of a pyproject.toml, and the files from which a build backend fills its dynamic ones."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from airflow_keras_remote.errors import InvalidJobError, did_you_mean
from airflow_keras_remote.images.text_files import read_text

Table = dict[str, Any]
_COMPILE = "uv pip compile pyproject.toml -o requirements.txt"


def read_toml(path: Path) -> Table:
    try:
        return tomllib.loads(read_text(path, "The file"))
    except tomllib.TOMLDecodeError as error:
        raise InvalidJobError(f"{path} is not valid TOML: {error}") from None


def export_first(reason: str, command: str) -> InvalidJobError:
    return InvalidJobError(f"{reason}. Run `{command}`, and use Image(requirements='requirements.txt').")


def parse_requirement(entry: object) -> Requirement | None:
    """Return None for what ``Requirements`` will explain, or for a file."""
    try:
        return Requirement(entry) if isinstance(entry, str) else None
    except InvalidRequirement:
        return None


class Pyproject:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._document = read_toml(path)
        self.name = canonicalize_name(self.value(str, "project", "name"))

    def has(self, *keys: str) -> bool:
        return keys[-1] in self.table(*keys[:-1])

    def table(self, *keys: str) -> Table:
        return dict(self.value(dict, *keys)) if keys else self._document

    def value(self, kind: type, *keys: str) -> Any:
        """Return an empty one where the file has none."""
        value = self.table(*keys[:-1]).get(keys[-1], kind())
        if not isinstance(value, kind):
            wanted = {"dict": "a table", "list": "a list", "str": "a string"}[kind.__name__]
            raise InvalidJobError(f"{self.path}: {'.'.join(keys)} must be {wanted}, not {type(value).__name__}.")
        return value

    def tables(self, *keys: str) -> list[Table]:
        if not all(isinstance(each, dict) for each in self.value(list, *keys)):
            raise InvalidJobError(f"{self.path}: {'.'.join(keys)} must be a list of tables, each under [[...]].")
        return list(self.value(list, *keys))

    def is_dynamic(self, field: str) -> bool:
        return field in self.value(list, "project", "dynamic")

    def files_for(self, field: str) -> Any:
        """Return the files that hold the dependencies, or for each extra those that hold its own."""
        setuptools = self.table("tool", "setuptools", "dynamic", field)
        hatch = self.table("tool", "hatch", "metadata", "hooks", "requirements_txt")
        if field == "dependencies":
            if names := setuptools.get("file") or hatch.get("files") or hatch.get("filename"):
                return self._paths(names)
            if self.has("tool", "hatch", "metadata", "hooks", "requirements_txt"):
                return self._paths("requirements.txt")
        elif setuptools:
            keys = ("tool", "setuptools", "dynamic", field)
            return {extra: self._paths(self.table(*keys, extra).get("file", [])) for extra in setuptools}
        elif extras := self.table("tool", "hatch", "metadata", "hooks", "requirements_txt", field):
            return {extra: self._paths(names) for extra, names in extras.items()}
        raise export_first(f"{self.path} has dynamic dependencies that only its build can tell", _COMPILE)

    def _paths(self, names: object) -> list[Path]:
        return [self.path.parent / str(name) for name in (names if isinstance(names, list) else [names])]


class Selection:
    """A project's dependencies with some of its extras and groups, which can include one another."""

    def __init__(self, project: Pyproject, dependencies: list[Any], extras: Table, groups: Table) -> None:
        self._project = project
        self._dependencies = dependencies
        self._tables = {"extra": extras, "group": groups}
        self.included: set[tuple[str, str]] = set()

    def entries(self, extras: Sequence[str], groups: Sequence[str]) -> list[str | Path]:
        """Return requirements, and files of them."""
        wanted = [*(("extra", name) for name in extras), *(("group", name) for name in groups)]
        return [*self._expand(self._dependencies), *(entry for each in wanted for entry in self._named(*each))]

    def _named(self, kind: str, name: str) -> Iterator[str | Path]:
        table = {canonicalize_name(key): entries for key, entries in self._tables[kind].items()}
        key = canonicalize_name(name)
        if key not in table:
            raise InvalidJobError(
                f"{self._project.path} has no {kind} {name!r}.{did_you_mean(name, table)} "
                f"It has {', '.join(table) or 'none'}."
            )
        if (kind, key) not in self.included:
            self.included.add((kind, key))
            yield from self._expand(table[key]() if callable(table[key]) else table[key])

    def _expand(self, entries: object) -> Iterator[str | Path]:
        if not isinstance(entries, list):
            raise InvalidJobError(f"{self._project.path}: dependencies must be a list of strings.")
        for entry in entries:
            if isinstance(entry, dict) and "include-group" in entry:
                yield from self._named("group", str(entry["include-group"]))
            elif (own := parse_requirement(entry)) and canonicalize_name(own.name) == self._project.name:
                for extra in sorted(own.extras):
                    yield from self._named("extra", extra)
            else:
                yield entry if isinstance(entry, Path) else str(entry)


def standard_selection(project: Pyproject, wants_extras: bool, more_groups: Table | None = None) -> Selection:
    dependencies = project.table("project").get("dependencies", [])
    extras = project.table("project", "optional-dependencies")
    if project.is_dynamic("dependencies"):
        dependencies = project.files_for("dependencies")
    if wants_extras and project.is_dynamic("optional-dependencies"):
        extras = project.files_for("optional-dependencies")
    groups = {**(more_groups or {}), **project.table("dependency-groups")}
    if older_form := project.value(list, "tool", "uv", "dev-dependencies"):
        groups.setdefault("dev", older_form)
    return Selection(project, dependencies, extras, groups)
