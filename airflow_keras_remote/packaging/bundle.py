"""Zips a project's files, leaving out what is ignored, private or of no use to a job."""

from __future__ import annotations

import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.text_files import read_text

MAX_BUNDLE_BYTES = 500 * 1024 * 1024
# Later files win, so ours can bring back what Git ignores. An .airflowignore hides helpers from Airflow's parser,
# and those helpers are just what a job needs, so it is not read.
IGNORE_FILES = (".gitignore", ".kerasremoteignore")

_CLUTTER = GitIgnoreSpec.from_lines(
    [".git", ".hg", "__pycache__", "*.pyc", "node_modules", ".*_cache", ".cache", ".tox", ".ipynb_checkpoints", "..*"]
)
_PRIVATE = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".npmrc", ".git-credentials"),
        *("*.key", "*.p12", "*.pfx", "id_rsa*", "id_ecdsa*", "id_ed25519*", "kubeconfig"),
        *(".ssh", ".aws", ".kube", ".docker", ".gnupg", "airflow.cfg", "airflow.db*", "*passwords.json*"),
    ]
)
_KEY_MATERIAL = re.compile(rb'-----BEGIN [A-Z ]*PRIVATE KEY-----|"refresh_token"\s*:|client-key-data:')
_MAY_HOLD_A_KEY = ("", ".json", ".pem", ".txt", ".yaml", ".yml")

_Rules = list[tuple[Path, GitIgnoreSpec]]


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
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(root)]
    held_back: list[Path] = []
    rules = [rule for parent in above for rule in _rules_in(parent)]
    if only_modules:
        log(f"{folder} is no project's own folder, so only its Python files are shipped.")
        rules.append((folder, GitIgnoreSpec.from_lines(["/*", "!/*.py"])))
    files = {
        path: path.stat().st_size for path in _walk(folder, root, rules, (store.resolve(),) if store else (), held_back)
    }
    if (total := sum(files.values())) > MAX_BUNDLE_BYTES:
        sizes = Counter[str]()
        for path, size in files.items():
            sizes[path.relative_to(folder).parts[0]] += size
        largest = ", ".join(f"{name} ({readable_size(size)})" for name, size in sizes.most_common(3))
        raise InvalidJobError(
            f"The code in {folder} is {readable_size(total)}, over the limit of {readable_size(MAX_BUNDLE_BYTES)}. "
            f"The largest parts are {largest}. List what the job does not need in a .kerasremoteignore file."
        )
    with zipfile.ZipFile(destination, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in files:
            archive.write(path, path.relative_to(folder))
    log(f"Shipping {len(files)} file{'s' * (len(files) != 1)} ({readable_size(total)}) from {folder}.")
    if held_back:
        names = ", ".join(repr(str(path.relative_to(folder))) for path in held_back[:10])
        log(f"Not shipped, being private, linked from outside the project or oddly named: {names}.")


def readable_size(size: int) -> str:
    return f"{size / 1024**2:,.1f} MB" if size >= 1024**2 else f"{size / 1024:.1f} kB"


def _walk(folder: Path, root: Path, rules: _Rules, parents: tuple[Path, ...], held_back: list[Path]) -> Iterator[Path]:
    rules = [*rules, *_rules_in(folder)]
    parents = (*parents, folder.resolve())
    for path in sorted(folder.iterdir()):
        if _CLUTTER.match_file(path.name) or _is_ignored(path, rules) or _is_environment(path) or not path.exists():
            continue
        target = path.resolve()
        if not target.is_relative_to(root) or not path.name.isprintable() or _is_private(path) or _is_private(target):
            held_back.append(path)
        elif path.is_file():
            yield path
        elif path.is_dir() and target not in parents:
            yield from _walk(path, root, rules, parents, held_back)


def _rules_in(folder: Path) -> _Rules:
    files = (folder / name for name in IGNORE_FILES)
    return [(folder, _parse_rules(file)) for file in files if file.is_file()]


def _parse_rules(file: Path) -> GitIgnoreSpec:
    rules = GitIgnoreSpec.from_lines([])
    for line in read_text(file, "The ignore file").splitlines():
        try:
            rules += GitIgnoreSpec.from_lines([line])
        except ValueError:
            # Git skips a pattern that it cannot parse, too.
            continue
    return rules


def _is_ignored(path: Path, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * path.is_dir()).include
        if verdict is not None:
            return verdict
    return False


def _is_environment(path: Path) -> bool:
    return (path / "pyvenv.cfg").is_file() or (path / "conda-meta").is_dir()


def _is_private(path: Path) -> bool:
    if _PRIVATE.match_file(path.name):
        return True
    if path.suffix.lower() not in _MAY_HOLD_A_KEY or not path.is_file():
        return False
    with path.open("rb") as file:
        return _KEY_MATERIAL.search(file.read(16 * 1024)) is not None
