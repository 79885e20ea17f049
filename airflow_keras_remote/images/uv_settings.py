"""A pyproject.toml's ``[tool.uv]``: where packages come from, and what constrains them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.indexes import PYPI, index_lines, with_login
from airflow_keras_remote.images.pyproject import Pyproject, Table, parse_requirement, standard_selection
from airflow_keras_remote.images.requirements import Requirements

_HONOURED = ("sources", "index", "constraint-dependencies", "override-dependencies")
_ONLY_IN_A_LOCK = (
    *("index-url", "extra-index-url", "find-links", "no-index", "exclude-newer", "exclude-newer-package"),
    *("prerelease", "resolution", "exclude-dependencies"),
)


def has_uv_settings(project: Pyproject) -> bool:
    return any(project.has("tool", "uv", name) for name in _HONOURED)


def workspace_root(project: Pyproject) -> Pyproject:
    """Return the workspace that has the project as a member, or else the project itself."""
    folder = project.path.parent.resolve()
    for path in (parent / "pyproject.toml" for parent in folder.parents):
        if path.is_file() and not project.has("tool", "uv", "workspace"):
            above = Pyproject(path)
            return above if folder in _members(above) else project
    return project


def index_url(index: Table) -> str:
    return with_login(str(index.get("url", "")), "UV_INDEX", str(index.get("name", "")))


def warn_of_other_settings(found: Requirements, project: Pyproject) -> None:
    if ignored := [name for name in _ONLY_IN_A_LOCK if project.has("tool", "uv", name)]:
        found.notices.append(
            f"Warning: {project.path}: tool.uv.{', '.join(ignored)} counts only through a lock file. Run `uv lock`."
        )


class UvSettings:
    """Adds an unlocked project's requirements as uv would resolve them."""

    def __init__(self, found: Requirements, project: Pyproject) -> None:
        self._found = found
        self._project = project
        self._root = workspace_root(project)
        self._indexes = [index for each in self._owners(project) for index in each.tables("tool", "uv", "index")]
        self._seen = {(project.name, frozenset[str]())}

    def add(self, entries: Iterable[str | Path], included: Collection[tuple[str, str]]) -> None:
        found, where, folder = self._found, str(self._root.path), self._root.path.parent
        for line in self._index_lines():
            found.add_line(line, where, folder)
        found.first_index_wins = self._root.table("tool", "uv").get("index-strategy", "first-index") == "first-index"
        for kind in ("constraint", "override"):
            for line in self._root.value(list, "tool", "uv", f"{kind}-dependencies"):
                found.add_line(str(line), where, folder, kind=kind)
        for entry in entries:
            found.add_entry(entry, self._project.path)
            self._add_source(entry, self._project, included)

    def _index_lines(self) -> Iterator[str]:
        shared = [index for index in self._indexes if not index.get("explicit")]
        yield from (f"--find-links {index_url(index)}" for index in shared if index.get("format") == "flat")
        simple = [index for index in shared if index.get("format") != "flat"]
        default = next((index_url(index) for index in simple if index.get("default")), PYPI)
        yield from index_lines([*(index_url(index) for index in simple if not index.get("default")), default])

    def _owners(self, project: Pyproject) -> list[Pyproject]:
        root = self._root if project is self._project else workspace_root(project)
        return [project] if root is project else [project, root]

    def _add_source(self, entry: str | Path, project: Pyproject, included: Collection[tuple[str, str]]) -> None:
        """A line with the source is added beside the plain one, which then holds where the source's marker does not."""
        if isinstance(entry, Path):
            listed = Requirements(self._found.project_root)
            listed.add_file(entry)
            for package in listed.packages:
                self._add_source(str(package).partition(" --hash")[0], project, included)
        if not (requirement := parse_requirement(entry)):
            return
        for owner in self._owners(project):
            sources = {canonicalize_name(name): each for name, each in owner.table("tool", "uv", "sources").items()}
            if (given := sources.get(canonicalize_name(requirement.name))) is None:
                continue
            for source in given if isinstance(given, list) else [given]:
                if not isinstance(source, dict):
                    raise InvalidJobError(f"{owner.path}: tool.uv.sources.{requirement.name} must be a table.")
                scopes = {(kind, canonicalize_name(str(source[kind]))) for kind in ("extra", "group") if kind in source}
                if scopes <= set(included):
                    self._add_from(source, requirement, owner)
            return

    def _add_from(self, source: Table, requirement: Requirement, owner: Pyproject) -> None:
        markers = " and ".join(f"({each})" for each in (requirement.marker, source.get("marker")) if each)
        marker = f" ; {markers}" if markers else ""
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        within = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        if "git" in source:
            revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
            location = f"git+{str(source['git']).removeprefix('git+')}{revision}{within}"
        elif "url" in source:
            location = f"{source['url']}{within}"
        elif "path" in source or source.get("workspace"):
            path = owner.path.parent / str(source["path"]) if "path" in source else self._member(requirement, owner)
            location = path.resolve().as_uri()
            self._add_sources_of(path / "pyproject.toml", requirement)
        elif self._is_asked_first(source.get("index")):
            return
        else:
            raise InvalidJobError(
                f"{owner.path}: tool.uv.sources.{requirement.name} counts only through a lock file. "
                "Run `uv lock`, and keep uv.lock beside it."
            )
        self._found.add_entry(f"{requirement.name}{extras} @ {location}{marker}", owner.path)

    def _is_asked_first(self, name: object) -> bool:
        order = sorted((each for each in self._indexes if not each.get("explicit")), key=lambda each: "default" in each)
        return bool(order) and order[0].get("name") == name and name is not None

    def _member(self, requirement: Requirement, owner: Pyproject) -> Path:
        root = workspace_root(owner)
        for folder in (root.path.parent, *_members(root)):
            if Pyproject(folder / "pyproject.toml").name == canonicalize_name(requirement.name):
                return folder
        raise InvalidJobError(f"{owner.path}: no member of the workspace is named {requirement.name}.")

    def _add_sources_of(self, path: Path, requirement: Requirement) -> None:
        """What a member takes from its workspace would otherwise be fetched, by its name alone, from an index."""
        key = (canonicalize_name(requirement.name), frozenset(requirement.extras))
        if key in self._seen or not path.is_file():
            return
        self._seen.add(key)
        member = Pyproject(path)
        if any(owner.table("tool", "uv", "sources") for owner in self._owners(member)):
            selection = standard_selection(member, bool(requirement.extras))
            for entry in selection.entries(sorted(requirement.extras), ()):
                self._add_source(entry, member, selection.included)


def _members(root: Pyproject) -> list[Path]:
    def matching(key: str) -> set[Path]:
        patterns = (str(Path(str(each))) for each in root.value(list, "tool", "uv", "workspace", key))
        relative = [pattern for pattern in patterns if pattern != "." and not pattern.startswith("/")]
        return {path.resolve() for pattern in relative for path in root.path.parent.glob(pattern)}

    return sorted(path for path in matching("members") - matching("exclude") if (path / "pyproject.toml").is_file())
