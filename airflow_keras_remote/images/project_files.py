"""Chooses the files of a folder that may leave this machine: not what is ignored, private or of no use to a job."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.ignore_rules import OUR_FILE, Rule, deciding_rule, parse_rules, rules_in
from airflow_keras_remote.images.private_files import has_private_name, is_private

_CLUTTER_NAMES = (".git", ".hg", "__pycache__", "*.pyc", "node_modules", ".*_cache", ".cache", ".tox", "..*")
_CLUTTER = re.compile("|".join(map(fnmatch.translate, (*_CLUTTER_NAMES, ".ipynb_checkpoints"))))
_MOST_NAMED = 100


class ProjectFiles:
    """
    What ``folder`` holds. Ignore files count from ``root`` down, and links may lead anywhere below ``root``.

    :param left_out: A folder to leave out.
    :param ignored: Rules to apply before the folder's own.
    """

    def __init__(self, folder: Path, root: Path, left_out: Path | None = None, ignored: Sequence[str] = ()) -> None:
        self.sizes: dict[Path, int] = {}
        self.empty_folders: list[Path] = []
        self._held_back: list[Path] = []
        self._folder = folder
        self._root = root
        above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(root)]
        rules = [*(rule for parent in above for rule in rules_in(parent)), *parse_rules(ignored, folder)]
        try:
            self._walk(folder, rules, (left_out.resolve(),) if left_out else ())
        except OSError as error:
            raise unreadable(error) from None

    def check_size(self, limit: int) -> None:
        if (total := sum(self.sizes.values())) > limit:
            parts = Counter[str]()
            for path, size in self.sizes.items():
                parts[path.relative_to(self._folder).parts[0]] += size
            largest = ", ".join(f"{name} ({readable_size(size)})" for name, size in parts.most_common(3))
            raise InvalidJobError(
                f"The code in {self._folder} is {readable_size(total)}, over the limit of {readable_size(limit)}. "
                f"The largest parts are {largest}. List what the job does not need in a {OUR_FILE} file."
            )

    def notices(self) -> list[str]:
        names = [repr(str(path.relative_to(self._folder))) for path in self._held_back]
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        reasons = "being private, linked from outside the project or oddly named"
        return [f"Not shipped, {reasons}: {', '.join(names[:_MOST_NAMED])}{more}."] if names else []

    def _walk(self, folder: Path, rules: list[Rule], parents: tuple[Path, ...], git_ignores_it: bool = False) -> None:
        # Inside a folder that Git ignores, only a rule of ours that names that folder can keep something.
        own = [] if git_ignores_it else rules_in(folder)
        rules, parents = [*rules, *own], (*parents, folder.resolve())
        ours = [rule for rule in rules if rule.is_ours and (rule.names_a_folder or not rule.keeps)]
        for path in sorted(folder.iterdir()):
            if _CLUTTER.match(path.name) or not path.exists():
                continue
            is_folder = path.is_dir()
            rule = deciding_rule(ours if git_ignores_it else rules, path, is_folder)
            is_ignored = not rule.keeps if rule else git_ignores_it
            may_keep_some = is_folder and not (rule and rule.is_ours)
            if is_ignored and not (may_keep_some and any(each.keeps and each.reaches_into(path) for each in ours)):
                continue
            if is_folder and _is_environment(path):
                continue
            if self._must_stay(path):
                self._held_back.append(path)
            elif path.is_file():
                self.sizes[path] = path.stat().st_size
            elif is_folder and path.resolve() not in parents:
                before = len(self.sizes), len(self.empty_folders)
                self._walk(path, rules, parents, is_ignored)
                if not is_ignored and before == (len(self.sizes), len(self.empty_folders)):
                    self.empty_folders.append(path)

    def _must_stay(self, path: Path) -> bool:
        if not path.name.isprintable():
            return True
        if path.is_symlink():
            target = path.resolve()
            if not target.is_relative_to(self._root) or is_private(target):
                return True
            if any(name == ".git" or has_private_name(name) for name in target.relative_to(self._root).parts):
                return True
        return is_private(path)


def readable_size(size: int) -> str:
    return f"{size / 1024**2:,.1f} MB" if size >= 1024**2 else f"{size / 1024:.1f} kB"


def unreadable(error: OSError) -> InvalidJobError:
    return InvalidJobError(
        f"{error.filename} cannot be read: {error.strerror}. If the job does not need it, list it in a {OUR_FILE} file."
    )


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()
