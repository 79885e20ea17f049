"""Reads requirement lines into one normal form, so that two ways of saying the same thing give the same image."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.credentials import mark_secrets, redacted
from airflow_keras_remote.images.local_packages import ARCHIVES, SourceFile, is_package, read_package
from airflow_keras_remote.images.text_files import read_text

_COMMENT = re.compile(r"(^|\s)#.*")
_KEEP = re.compile(r"(^|\s)#\s*kr:keep\b")
_OPTION = re.compile(r"(--[a-z-]+|-[a-zC])[\s=]*(.*)")
# A space that is outside quotes.
_BEFORE_AN_OPTION = re.compile(r""" (?=--[a-z]|-[a-zC])(?=(?:[^"']|"[^"]*"|'[^']*')*$)""")
_QUOTED = re.compile(r"""([\w.-]+=)?(["'])(.*)\2""")
_HASH = re.compile(r"\w+:[0-9a-fA-F]+")
_LOCAL = re.compile(
    r"(?:(?P<name>\w[\w.-]*) ?(?P<named_extras>\[[^\]]*\])? ?@ ?)?"
    r"(?P<path>[^;\[]+?)(?P<extras>\[[^\]]*\])? ?(?P<marker>;.*)?"
)
_REMOTE_URL = re.compile(r"(https?|(git|hg|svn|bzr)\+(https?|ssh|git))://\S+")
_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
}
_INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
_OTHER_OPTIONS = ("--no-index", "--no-binary", "--only-binary", "--pre", "--trusted-host")
# uv checks every hash that is given, and prefers wheels, without being told.
_NEEDLESS_OPTIONS = ("--require-hashes", "--prefer-binary")


@dataclass(frozen=True)
class Package:
    name: str
    """Empty for a bare URL."""
    extras: frozenset[str] = frozenset()
    rest: str = ""
    """Its version or URL, its marker and its hashes."""
    keep: bool = False

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.name}{extras}{self.rest}"


@dataclass
class Requirements:
    """Collects lines from lists and files. Secrets in them stay marked, as ``credentials`` does it."""

    project_root: Path
    packages: list[Package] = field(default_factory=list)
    constraints: list[Package] = field(default_factory=list)
    overrides: list[Package] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """In their own order, which decides which index is asked first."""
    first_index_wins: bool = False
    """As for uv and Poetry. pip takes the best version of all the indexes."""
    files: dict[str, SourceFile] = field(default_factory=dict)
    """Those of local packages."""
    notices: list[str] = field(default_factory=list)

    def add_entry(self, entry: str | Path, pyproject: Path) -> None:
        if isinstance(entry, Path):
            self.add_file(entry)
        else:
            self.add_line(entry, str(pyproject), pyproject.parent)

    def add_file(self, path: Path, chain: tuple[Path, ...] = (), kind: str = "package") -> None:
        for number, line in logical_lines(read_text(path, "The requirements file")):
            self.add_line(line, f"{path}, line {number}", path.parent, (*chain, path.resolve()), kind)

    def add_line(
        self, line: str, where: str, folder: Path, chain: tuple[Path, ...] = (), kind: str = "package"
    ) -> None:
        """:param kind: ``package``, ``constraint`` or ``override``."""
        text = " ".join(_COMMENT.sub("", line).replace("\u200b", "").replace("\ufeff", "").split())
        (name, value), *others = map(_as_option, _BEFORE_AN_OPTION.split(text))
        try:
            if name not in ("", "--editable"):
                for option, given in ((name, value), *others):
                    if option in ("--requirement", "--constraint"):
                        as_kind = "constraint" if option == "--constraint" else kind
                        self.add_file(_included(folder, given, chain), chain, as_kind)
                    else:
                        self._add_option(option, given)
            elif re.fullmatch(r"\./?(\[.*\])?", value):
                self.notices.append(f"{where}: skipped {text!r}, because the project's source ships with the job.")
            elif value:
                package = self._local_package(value, where, folder) or self._parse_package(value, where)
                package = replace(self._with_options(package, others), keep=bool(_KEEP.search(line)))
                {"package": self.packages, "constraint": self.constraints, "override": self.overrides}[kind].append(
                    package
                )
        except InvalidJobError:
            raise
        except ValueError as error:
            raise InvalidJobError(f"{where}: {error}") from None

    def _with_options(self, package: Package, options: list[tuple[str, str]]) -> Package:
        hashes = set()
        for name, value in options:
            if name == "--hash" and _HASH.fullmatch(value):
                hashes.add(f" --hash={value.lower()}")
            elif name in ("--no-binary", "--only-binary", *_NEEDLESS_OPTIONS):
                self._add_option(name, value)
            elif name in ("--config-settings", "--config-setting") and package.name and "=" in value:
                self.options.append(f"--config-settings {package.name}:{value}")
            else:
                raise ValueError(_why_not_beside_a_package(name))
        return replace(package, rest=package.rest + "".join(sorted(hashes)))

    def _local_package(self, text: str, where: str, folder: Path) -> Package | None:
        """pip starts a path at its working directory, which is commonly the file's folder or one above it."""
        local = _LOCAL.fullmatch(text)
        if not local or "://" in local["path"].removeprefix("file://"):
            return None
        given = unquote(local["path"].partition("#")[0]) if local["path"].startswith("file:") else local["path"]
        given = re.sub(r"^file:(//)?", "", given).replace("\\", "/")
        if not (given.startswith(".") or "/" in given or given.endswith(ARCHIVES)):
            return None
        starts = (folder, *(parent for parent in folder.parents if parent.is_relative_to(self.project_root)))
        path = next((path.resolve() for start in starts if is_package(path := start / given)), None)
        if path is None:
            return None
        copy = read_package(path, self.project_root)
        self.files |= copy.files
        self.notices += [f"{where}: {path} is built into the image, so a change to it makes a new one.", *copy.notices]
        extras = local["extras"] or local["named_extras"] or ""
        named = self._parse_package(f"{local['name'] or 'unnamed'}{extras}{local['marker'] or ''}", where)
        if local["name"]:
            return replace(named, rest=f" @ {copy.path}{named.rest}")
        return Package("", rest=copy.path + str(replace(named, name="")))

    def _add_option(self, name: str, value: str) -> None:
        if name in _NEEDLESS_OPTIONS:
            return
        if name not in (*_INDEX_OPTIONS, *_OTHER_OPTIONS):
            raise ValueError(f"the option {name} is not supported. Remove it.")
        marked = mark_secrets(value, is_index=True)
        if name in _INDEX_OPTIONS and not marked.startswith(("http://", "https://")):
            raise ValueError(f"{name} must be an http(s) URL, because an image cannot see this machine's files.")
        if (option := f"{name} {marked}".strip()) not in self.options:
            self.options.append(option)

    def _parse_package(self, text: str, where: str) -> Package:
        if _REMOTE_URL.fullmatch(text):
            return Package("", rest=self._url(text, where))
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise ValueError(_why_invalid(text)) from None
        if requirement.url:
            rest = f" @ {self._url(requirement.url, where)}"
        elif requirement.name.endswith((*ARCHIVES, ".txt")):
            raise ValueError(_why_invalid(f"./{text}"))
        else:
            rest = str(requirement.specifier).lower()
        marker = f" ; {requirement.marker}" if requirement.marker else ""
        extras = frozenset(map(canonicalize_name, requirement.extras))
        return Package(canonicalize_name(requirement.name), extras, rest + marker)

    def _url(self, url: str, where: str) -> str:
        marked = mark_secrets(url, is_index=False)
        if not _REMOTE_URL.fullmatch(marked):
            raise ValueError(
                f"{redacted(marked)} is no package on this machine. If conda left it in `pip freeze`, "
                "export again with `pip list --format=freeze > requirements.txt`."
            )
        if marked.startswith("git+") and not re.search(r"@[0-9a-f]{7,40}(#|$)", marked):
            self.notices.append(
                f"Warning: {where}: {redacted(marked)} is not pinned to a commit, so the cached image will not "
                "follow new ones. Pin a commit, or set Image(refresh=...)."
            )
        return marked


def _as_option(text: str) -> tuple[str, str]:
    """Return an option's long name and its value. What is no option has no name."""
    option = _OPTION.fullmatch(text)
    if not option:
        return "", text
    quoted = _QUOTED.fullmatch(option[2])
    return _SHORT_OPTIONS.get(option[1], option[1]), (quoted[1] or "") + quoted[3] if quoted else option[2]


def _why_not_beside_a_package(name: str) -> str:
    if name in (*_INDEX_OPTIONS, *_OTHER_OPTIONS):
        return f"the option {name} cannot hold for one package alone. Put it on a line of its own, to hold for all."
    if name.startswith("--config-setting"):
        return f"the option {name} needs a named package and a value, as in 'name==1.0 {name}=KEY=VALUE'."
    if name == "--hash":
        return "the option --hash needs a value such as sha256:<hexadecimal digits>."
    return f"the option {name} is not supported. Remove it."


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Join continued lines, and number each by where it begins."""
    pending, start = "", 1
    for number, line in enumerate(text.split("\n"), 1):
        start = start if pending else number
        if line.rstrip().endswith("\\") and not _COMMENT.search(line):
            pending += line.rstrip()[:-1] or " "
        else:
            yield start, f"{pending} {line}" if line.lstrip().startswith("#") else pending + line
            pending = ""
    if pending:
        yield start, pending


def _included(folder: Path, name: str, chain: tuple[Path, ...]) -> Path:
    if "://" in name:
        raise ValueError("it includes a URL, whose changes the image cache could not see. Copy that file beside it.")
    path = folder / name.replace("\\", "/")
    if not path.is_file():
        raise ValueError(f"it includes {path}, which does not exist.")
    if path.resolve() in chain:
        raise ValueError(f"it makes a cycle: {' -> '.join(file.name for file in (*chain, path))}. Remove one link.")
    return path


def _why_invalid(text: str) -> str:
    shown = re.sub(r"://\S+", "://...", text)
    if text.startswith((".", "/", "~", "file:")) or re.match(r"[A-Za-z]:\\", text):
        return (
            f"{shown!r} is a local path, but no wheel is there, and no folder with a pyproject.toml or a setup.py. "
            "Deploy it with the DAG. For a requirements file, pass its path as a string, not in a list."
        )
    if conda := re.fullmatch(r"([\w.-]+)=([\w.]+)(=\S+)?", text):
        return f"{shown!r} is conda's syntax. Write '{conda[1]}=={conda[2]}'."
    return f"{shown!r} is not a requirement. Write one to a line, such as 'keras-hub>=0.20'."
