"""The versions in a uv.lock, as uv itself exports them."""

from __future__ import annotations

import os
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import uv
from packaging.utils import canonicalize_name

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.image import Image
from airflow_keras_remote.images.indexes import PYPI, index_lines
from airflow_keras_remote.images.pyproject import Pyproject, Table, parse_requirement, read_toml, standard_selection
from airflow_keras_remote.images.requirements import Package, Requirements, logical_lines
from airflow_keras_remote.images.uv_settings import index_url

_DIRECT = {"git", "url", "path", "directory", "editable", "virtual"}
_EXPORT = (
    *("export", "--frozen", "--offline", "--no-cache", "--no-python-downloads", "--color=never", "--quiet"),
    *("--no-config", "--no-header", "--no-annotate", "--no-emit-project", "--no-default-groups"),
)


def add_uv_lock(found: Requirements, project: Pyproject, root: Pyproject, image: Image) -> None:
    """:param root: The project itself, or the workspace whose lock it shares."""
    lock = root.path.with_name("uv.lock")
    exported = _export(project, lock, image)
    locked: list[Table] = read_toml(lock).get("package", [])
    _check_is_current(project, lock, locked, image)
    for _, line in logical_lines(exported):
        # Only a member can depend on the workspace's root, and then it is a package like any other.
        own = line.strip().removeprefix("-e ") == "."
        found.add_line(lock.parent.resolve().as_uri() if own else line, str(lock), lock.parent)
    for line in _index_lines(found.packages, locked, project, root):
        found.add_line(line, str(lock), lock.parent)

    # The installer resolves once more, to add Keras and JAX, and would trip over what was overridden.
    for line in root.value(list, "tool", "uv", "override-dependencies"):
        if requirement := parse_requirement(line):
            name = canonicalize_name(requirement.name)
            is_locked = any(each["name"] == name for each in locked)
            found.overrides += [each for each in found.packages if each.name == name] if is_locked else [_never(name)]
    for name in root.value(list, "tool", "uv", "exclude-dependencies"):
        if isinstance(name, str):
            found.overrides.append(_never(canonicalize_name(name)))


def _never(name: str) -> Package:
    return Package(name, rest=' ; sys_platform == "never"')


def _export(project: Pyproject, lock: Path, image: Image) -> str:
    chosen = [*(f"--extra={name}" for name in image.extras), *(f"--group={name}" for name in image.groups)]
    done = subprocess.run(
        [uv.find_uv_bin(), *_EXPORT, f"--directory={project.path.parent}", *chosen],
        # The worker's own settings for uv must not change the image.
        env={name: value for name, value in os.environ.items() if not name.startswith("UV_")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise InvalidJobError(f"uv cannot export {lock}. Fix the cause, or run `uv lock`.\n{done.stderr.strip()}")
    return done.stdout


def _check_is_current(project: Pyproject, lock: Path, locked: list[Table], image: Image) -> None:
    """uv's own check needs the indexes. Without one, a dependency added since would be missing in silence."""
    if project.is_dynamic("dependencies") or project.is_dynamic("optional-dependencies"):
        return
    entries = standard_selection(project, wants_extras=False).entries(image.extras, image.groups)
    own = next((each.get("metadata", {}) for each in locked if each["name"] == project.name), None)
    if own is None:
        return
    recorded = [*own.get("requires-dist", []), *(e for group in own.get("requires-dev", {}).values() for e in group)]
    for requirement in filter(None, map(parse_requirement, entries)):
        name = canonicalize_name(requirement.name)
        if not any(
            each["name"] == name
            and set(map(canonicalize_name, requirement.extras)) == set(each.get("extras", ()))
            and (each.keys() & _DIRECT or requirement.specifier == each.get("specifier", ""))
            for each in recorded
        ):
            shown = f"{name}{requirement.specifier}"
            raise InvalidJobError(f"{lock} was made before {project.path.name} asked for {shown}. Run `uv lock`.")


def _index_lines(packages: list[Package], locked: list[Table], project: Pyproject, root: Pyproject) -> Iterator[str]:
    """An export names no index, but the lock says where each package was found. Its hashes hold it to that."""
    names = {package.name for package in packages}
    sources = (each.get("source", {}).get("registry") for each in locked if each["name"] in names)
    used = [url for url, _ in Counter(str(url).rstrip("/") for url in sources if url).most_common()]
    named = {_bare(str(each.get("url"))): each for p in (root, project) for each in p.tables("tool", "uv", "index")}
    flat = {url for url, each in named.items() if each.get("format") == "flat"}
    flat |= {_bare(str(url)) for url in root.value(list, "tool", "uv", "find-links")}

    # Keras and JAX, where they are not locked, come from the default index: a named one, a mirror, or PyPI.
    defaults = [url for url, each in named.items() if each.get("default")]
    defaults += [url for url in used if url == PYPI or (url not in named and url not in flat)]
    default = defaults[0] if defaults else PYPI

    def full(url: str) -> str:
        return index_url(named[url]) if url in named else url

    yield from (f"--find-links {full(url)}" for url in sorted(used) if url in flat)
    yield from index_lines([*(full(url) for url in sorted(used) if url != default and url not in flat), full(default)])


def _bare(url: str) -> str:
    """A lock holds no login."""
    scheme, _, rest = url.rstrip("/").partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
