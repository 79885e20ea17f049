"""Poetry's tables and its lock file, as standard requirements."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.indexes import PYPI, index_lines, with_login
from airflow_keras_remote.images.pyproject import (
    Pyproject,
    Selection,
    Table,
    export_first,
    parse_requirement,
    standard_selection,
)
from airflow_keras_remote.images.requirements import Package, Requirements

POETRY_EXPORT = "poetry export -o requirements.txt"
_CLAUSE = re.compile(r"(\^|~=|~|===?|!=|<=?|>=?|=)?\s*(v?\d[\w.*+!-]*|\*)[\s,]*")
_KEYS = {
    *("version", "extras", "markers", "python", "platform", "optional", "source", "allow-prereleases", "develop"),
    *("git", "branch", "tag", "rev", "subdirectory", "url", "path", "file"),
}


class Poetry:
    def __init__(self, project: Pyproject) -> None:
        self._project = project
        self._lock = project.path.with_name("poetry.lock")
        self._locked = Pyproject(self._lock).tables("package") if self._lock.is_file() else []
        self._sources = project.tables("tool", "poetry", "source")

    def selection(self, wants_extras: bool) -> Selection:
        """Only the extras and groups that are asked for are read, so an odd line in another stops nothing."""
        project = self._project
        if project.has("project", "dependencies"):
            return standard_selection(project, wants_extras, self.groups())
        main = project.table("tool", "poetry", "dependencies")
        extras = {name: partial(self._extra, main, name) for name in project.table("tool", "poetry", "extras")}
        extras |= project.table("project", "optional-dependencies")
        groups = {**self.groups(), **project.table("dependency-groups")}
        return Selection(project, self._lines(main, optional=False), extras, groups)

    def groups(self) -> Table:
        older_form = ["dev"] * self._project.has("tool", "poetry", "dev-dependencies")
        names = [*self._project.table("tool", "poetry", "group"), *older_form]
        return {name: partial(self._group, name) for name in names}

    def add_settings(self, found: Requirements) -> None:
        """Add the sources and the lock's versions, once ``found`` has the dependencies."""
        urls = [
            with_login(str(source.get("url", PYPI)), "POETRY_HTTP_BASIC", str(source.get("name", "")))
            for source in self._in_order()
        ]
        for line in index_lines(urls):
            found.add_line(line, str(self._project.path), self._project.path.parent)
        found.first_index_wins = True
        if self._lock.is_file():
            self._check_is_current(found.packages)
        for line in self._pins():
            found.add_line(line, str(self._lock), self._lock.parent, kind="constraint")

    def _check_is_current(self, wanted: list[Package]) -> None:
        if not all(isinstance(each.get(key), str) for each in self._locked for key in ("name", "version")):
            raise InvalidJobError(f"{self._lock} has a package with no name or no version. Run `poetry lock`.")
        locked = {canonicalize_name(each["name"]) for each in self._locked}
        # Poetry leaves out what no Python of the project's would install.
        if missing := [each.name for each in wanted if each.name not in {*locked, ""} and " ; " not in each.rest]:
            raise InvalidJobError(f"{self._lock} does not have {missing[0]}. Run `poetry lock`.")

    def _in_order(self) -> list[Table]:
        def having(*priorities: str) -> list[Table]:
            return [each for each in self._sources if _priority(each) in priorities]

        names_pypi = any(str(each.get("name")).lower() == "pypi" for each in self._sources)
        primary = [*having("default"), *having("primary")] or [{"name": "PyPI"}] * (not names_pypi)
        return [*primary, *having("secondary", "supplemental")]

    def _pins(self) -> Iterator[str]:
        """The lock's versions constrain whatever the tables ask for, so it need not be cut down to the groups."""
        counts = Counter(each.get("name") for each in self._locked)
        for each in self._locked:
            if each.get("source", {}).get("type") in ("git", "url", "directory", "file"):
                continue
            marker = each.get("markers")
            marker = " or ".join(f"({one})" for one in marker.values()) if isinstance(marker, dict) else marker
            if counts[each.get("name")] == 1:
                yield f"{each.get('name')}=={each.get('version')}"
            elif marker and "extra" not in marker:
                yield f"{each.get('name')}=={each.get('version')} ; {marker}"
            else:
                raise export_first(f"{self._lock} has several versions of {each.get('name')}", POETRY_EXPORT)

    def _group(self, name: str) -> list[Any]:
        project, keys = self._project, ("tool", "poetry", "group", name)
        older_form = project.table("tool", "poetry", "dev-dependencies") if name == "dev" else {}
        included = [{"include-group": each} for each in project.value(list, *keys, "include-groups")]
        return [*self._lines({**older_form, **project.table(*keys, "dependencies")}, optional=True), *included]

    def _extra(self, main: Table, extra: str) -> list[str]:
        listed = self._project.value(list, "tool", "poetry", "extras", extra)
        names = {canonicalize_name(each.name) for each in map(parse_requirement, listed) if each}
        return self._lines({name: each for name, each in main.items() if canonicalize_name(name) in names}, True)

    def _lines(self, table: Table, optional: bool) -> list[str]:
        """:param optional: Whether to take the optional ones too."""
        lines = []
        for name, given in table.items():
            for each in given if isinstance(given, list) else [given]:
                fields = each if isinstance(each, dict) else {"version": each}
                if name.lower() != "python" and (optional or not fields.get("optional")):
                    try:
                        lines.append(self._line(name, fields))
                    except ValueError as error:
                        raise InvalidJobError(f"{self._project.path}, the dependency {name}: {error}") from None
        return lines

    def _line(self, name: str, fields: Table) -> str:
        if unknown := sorted(fields.keys() - _KEYS):
            raise ValueError(f"Poetry has no key {unknown[0]!r}. A name with a dot needs quotes.")
        for key, value in fields.items():
            kind = list if key == "extras" else bool if key in ("optional", "develop", "allow-prereleases") else str
            if not isinstance(value, kind):
                raise ValueError(f"its {key} must be a {'string' if kind is str else kind.__name__}, not {value!r}.")
        first = [str(source.get("name")).lower() for source in self._in_order()[:1]]
        if "source" in fields and fields["source"].lower() not in first:
            reason = f"{self._project.path} takes {name} from {fields['source']}, which is not its first source"
            raise export_first(reason, POETRY_EXPORT)
        extras = f"[{','.join(map(str, fields['extras']))}]" if fields.get("extras") else ""
        markers = [
            fields.get("markers"),
            _python_marker(fields.get("python", "*")),
            " or ".join(f'sys_platform == "{each}"' for each in re.findall(r"\w+", fields.get("platform", ""))),
        ]
        given = [marker for marker in markers if marker]
        marker = " and ".join(f"({each})" if len(given) > 1 else each for each in given)
        return f"{name}{extras}{self._version_or_location(name, fields)}{' ; ' * bool(marker)}{marker}"

    def _version_or_location(self, name: str, fields: Table) -> str:
        within = f"#subdirectory={fields['subdirectory']}" if "subdirectory" in fields else ""
        if "git" in fields:
            url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", fields["git"].removeprefix("git+"))
            sources = (e.get("source", {}) for e in self._locked if e.get("name") == canonicalize_name(name))
            locked = [source.get("resolved_reference") for source in sources]
            revision = next(filter(None, [*locked, *map(fields.get, ("rev", "tag", "branch"))]), None)
            return f" @ git+{url}{f'@{revision}' if revision else ''}{within}"
        if "url" in fields:
            return f" @ {fields['url']}{within}"
        if path := fields.get("path") or fields.get("file"):
            return f" @ {(self._project.path.parent / path).resolve().as_uri()}"
        if "|" in (version := fields.get("version", "*")):
            if not self._lock.is_file():
                raise ValueError(f"a requirement cannot say {version!r}. Give one range, or run `poetry lock`.")
            return ""
        return ",".join(operator + number for operator, number in _clauses(version))


def _priority(source: Table) -> str:
    older_form = next((name for name in ("default", "secondary") if source.get(name)), "primary")
    return str(source.get("priority", older_form))


def _clauses(constraint: str) -> Iterator[tuple[str, str]]:
    if _CLAUSE.sub("", constraint.strip()):
        raise ValueError(f"{constraint!r} is not a version constraint, such as '^1.2' or '>=1.2,<2'.")
    for operator, number in _CLAUSE.findall(constraint):
        if operator in ("^", "~"):
            number = number.removesuffix(".*")
            parts = Version(number).release
            first_above_zero = next((place for place, part in enumerate(parts[:3]) if part), min(len(parts), 3) - 1)
            raised = first_above_zero if operator == "^" else min(len(parts) - 1, 1)
            yield from ((">=", number), ("<", ".".join(map(str, (*parts[:raised], parts[raised] + 1)))))
        elif number != "*":
            is_exact = operator in ("", "=", "==", "!=")
            number = re.sub(r"(\.[*xX])+$", ".*" if is_exact else "", number)
            yield "==" if operator in ("", "=") else operator, number


def _python_marker(constraint: str) -> str:
    def compare(operator: str, number: str) -> str:
        number += ".*" * (number.isdigit() and operator in ("==", "!="))
        variable = "python_full_version" if number.removesuffix(".*").count(".") > 1 else "python_version"
        return f'{variable} {operator} "{number}"'

    choices = [" and ".join(compare(*each) for each in _clauses(one)) for one in re.split(r"\|\|?", constraint)]
    return " or ".join(choices) if all(choices) else ""
