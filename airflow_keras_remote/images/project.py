"""The part of the file system that belongs to a DAG, or to a Client's script."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

RELATIVE_PATHS = "A relative path starts at the DAG file's folder, or in a Client's working directory."


@dataclass(frozen=True)
class Project:
    folder: Path
    """Where relative paths start."""
    root: Path
    """Nothing above it is searched or shipped."""
    loose: bool = False
    """The root holds much else, as a home folder does, so only its Python files are shipped."""


@dataclass(frozen=True)
class Origin:
    """Where a job was written: a DAG's file and bundle, or for a Client any name in the working directory."""

    file: Path
    bundle: Path | None = None

    def project(self, code_file: Path | None = None) -> Project:
        project = find_project(self.file, self.bundle, code_file)
        if code_file and self.bundle and _is_airflows(project.root, self.bundle):
            # The function is a helper in plugins/ or include/, and travels as one.
            project = find_project(self.file, self.bundle)
        catch_alls = (Path.home(), Path(tempfile.gettempdir()), Path(project.root.anchor))
        return replace(project, loose=not self.bundle and project.root in map(Path.resolve, catch_alls))


def is_airflow_home(folder: Path) -> bool:
    """It holds Airflow's configuration, database and logs."""
    home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser().resolve()
    return folder == home or any((folder / name).is_file() for name in ("airflow.cfg", "airflow.db"))


def _is_airflows(root: Path, bundle: Path) -> bool:
    """Whether a folder is Airflow's home, or a part of it that is no project of its own."""
    if root.is_relative_to(bundle.resolve()):
        return False
    return is_airflow_home(root) or (not (root / ".git").exists() and any(map(is_airflow_home, root.parents)))


def find_project(dag_file: Path, bundle: Path | None, code_file: Path | None = None) -> Project:
    """The root is the nearest repository or DAG bundle around the code, or else the code's own top package."""
    start = (code_file or dag_file).resolve().parent
    bundle = bundle.resolve() if bundle else None
    root = next((path for path in (start, *start.parents) if path == bundle or (path / ".git").exists()), None)
    if root is None:
        root = next(path for path in (start, *start.parents) if not (path / "__init__.py").exists())
    return Project(dag_file.resolve().parent, root)
