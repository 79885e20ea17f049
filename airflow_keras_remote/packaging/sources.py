"""Finds the modules that a user wrote, and reads what they import without running them."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import linecache
import re
import site
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

HELPERS = ".keras-remote"
"""In a job's code, the folder under which files from outside the project keep their absolute paths."""


def is_airflow(module: str) -> bool:
    package = module.partition(".")[0]
    return package == "airflow" or (package == "airflow_keras_remote" and module.split(".")[1:2] != ["runtime"])


def stays_here(module: str) -> bool:
    """A job cannot import a DAG file or a test file, because its image has neither Airflow nor pytest."""
    return is_airflow(module) or module.partition(".")[0] in ("pytest", "_pytest")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    entry: Path
    """The folder or zip that it is imported from."""
    always: frozenset[str]
    """What importing it imports, whatever happens."""
    anywhere: frozenset[str]


class Sources:
    """The project's modules, and those of other folders on ``sys.path`` that no installer filled, such as plugins/."""

    def __init__(self, root: Path, dag_file: Path | None = None) -> None:
        self.root = root
        self.archive = next((each for each in (dag_file or root).parents if each.is_file()), None)
        """The zip of a zipped DAG, which is on ``sys.path`` only while Airflow loads it."""
        on_path = [str(self.archive or ""), *sys.path]
        self.entries = [each for each in dict.fromkeys(on_path) if each and self._is_own(Path(each).resolve())]
        self._found: dict[str, SourceFile | None] = {}

    def _is_own(self, entry: Path) -> bool:
        if any(part.endswith("-packages") for part in entry.parts) or not entry.exists():
            return False
        if entry.is_relative_to(self.root):
            return not entry.is_relative_to(Path(sys.prefix).resolve()) or self.root.is_relative_to(sys.prefix)
        pythons = (Path(each, part).resolve() for each in (sys.prefix, sys.base_prefix) for part in ("lib", "bin"))
        return not (any(map(entry.is_relative_to, pythons)) or entry in _editable() or any(entry.glob("*.dist-info")))

    def shipped_as(self, path: Path) -> str | None:
        """Return where a file is in the job's code, if it is shipped."""
        if path.is_relative_to(self.root):
            return path.relative_to(self.root).as_posix()
        return f"{HELPERS}{path}" if any(path.is_relative_to(Path(each).resolve()) for each in self.entries) else None

    def find(self, module: str) -> SourceFile | None:
        if module not in self._found:
            self._found[module] = None if stays_here(module) else self._read(module)
        return self._found[module]

    def reached_from(self, modules: Iterable[str], always: bool = False) -> set[str]:
        """Return these modules, their packages, and all that the user's own among them import in turn."""
        reached, pending = set[str](), list(modules)
        while pending:
            if (module := pending.pop()) and module not in reached:
                reached.add(module)
                if not module.startswith("airflow_keras_remote."):
                    pending.append(module.rpartition(".")[0])
                if source := self.find(module):
                    pending += source.always if always else source.anywhere
        return reached

    def obstacle(self, module: str) -> str | None:
        """Return what a module always imports that a job lacks."""
        return min(filter(stays_here, self.reached_from([module], always=True)), default=None)

    def _read(self, module: str) -> SourceFile | None:
        parts, folders = module.split("."), self.entries
        if parts[0] == "airflow_keras_remote" or not PathFinder.find_spec(parts[0], folders):
            return None
        # An installed package may come first. A zipped DAG's own helpers always do.
        folders = [str(self.archive), *sys.path] if self.archive else sys.path
        spec: Any = None
        for part in parts:
            if not (spec := PathFinder.find_spec(part, folders)):
                return None
            folders = list(spec.submodule_search_locations or ())
        if not spec.origin:
            return None
        entry = Path(spec.origin).parents[len(parts) - (not folders)]
        if entry not in map(Path, self.entries):
            return None
        try:
            tree = ast.parse(spec.loader.get_source(spec.name) or "")
        except (SyntaxError, ValueError, ImportError):
            # The job reports that, if it does import the module.
            tree = ast.parse("")
        package = module if folders else module.rpartition(".")[0]
        always, anywhere = (frozenset(_imports(nodes, package)) for nodes in (tree.body, ast.walk(tree)))
        return SourceFile(Path(spec.origin), entry, always, anywhere)


def variables_set_on_import(file: Path) -> list[str]:
    pattern = r"""(?m)^os\.environ(?:\[|\.setdefault\()["'](\w+)"""
    return list(dict.fromkeys(re.findall(pattern, "".join(linecache.getlines(str(file))))))


def _imports(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Import(names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module, names, level):
                with contextlib.suppress(ImportError):
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (f"{base}.{each.name}" for each in names)
            case ast.Call(ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(str(name))]):
                yield name


@functools.cache
def _editable() -> set[Path]:
    """An editable install is a package like any other, which the image provides."""
    files = (file for folder in site.getsitepackages() for file in Path(folder).glob("*.pth"))
    lines = (line for file in files for line in file.read_text(errors="replace").splitlines())
    return {Path(line).resolve() for line in lines if line.startswith("/")}
