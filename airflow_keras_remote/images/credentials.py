"""Keeps the tokens in a requirement's URL out of everything that is hashed, logged or stored."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

# Until a file is written, a secret stays in its line between two of these.
_MARK = "\0"
_MARKED = re.compile(f"{_MARK}([^{_MARK}]*){_MARK}")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_URL = re.compile(
    r"(?P<scheme>[\w+]+://)(?:(?P<login>[^\s/]+)@)?(?P<host>[^\s/?#]*)(?P<path>[^\s?#]*)(\?(?P<query>[^\s#]+))?"
)
_PLAIN_WORDS = re.compile(r"(([a-z]+\d{0,3}|\d+)([-_.]|$))+")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")
# A commit, a file or a version says what is installed, so it must count in the hash.
_NO_TOKEN = re.compile(r"[0-9a-f]{40}|.*\.(html?|whl|zip|gz)|.*\d\.\d.*")
_SECRET_PARAMETER = re.compile(r"token|key|sig|auth|secret|pass|credential|expires|^x-(goog|amz)-", re.IGNORECASE)
_REVISION = re.compile(r"(?<=@)\$\{([A-Z0-9_]+)\}$")


def mark_secrets(line: str, is_index: bool) -> str:
    """
    Expand ``${NAME}`` as pip does, and mark what may be secret: logins, signed queries, and what a variable held.

    Some indexes take their token as part of the path, so a part of an index's path that looks random is marked too.
    """

    def mark_url(url: re.Match[str]) -> str:
        login = url["login"] or ""
        if login and not (login == "git" and "ssh" in url["scheme"]):
            login = _mark(_VARIABLE.sub(_lookup, login))
        may_hold_token = is_index and not url["host"].endswith(".pkg.dev")
        path = _REVISION.sub(_lookup, url["path"]) if url["scheme"].startswith("git+") else url["path"]
        parts = (_mark(part) if may_hold_token and _looks_random(part) else part for part in path.split("/"))
        query = f"?{'&'.join(map(_mark_parameter, url['query'].split('&')))}" if url["query"] else ""
        return f"{url['scheme']}{login}{'@' * bool(login)}{url['host']}{'/'.join(parts)}{query}"

    def mark_variable(variable: re.Match[str]) -> str:
        value = _lookup(variable)
        # A variable that holds a whole URL also says which index it is, and that must count.
        return _URL.sub(mark_url, value) if _URL.fullmatch(value) else _mark(value)

    return _VARIABLE.sub(mark_variable, _URL.sub(mark_url, line))


def redacted(line: str) -> str:
    return _MARKED.sub("***", line)


def to_placeholders(line: str, secrets: dict[str, str]) -> str:
    """Swap each marked secret for a variable that the installer expands, and add its value to ``secrets``."""

    def swap(marked: re.Match[str]) -> str:
        name = f"KERAS_REMOTE_SECRET_{len(secrets)}"
        secrets[name] = marked[1]
        return f"${{{name}}}"

    return _MARKED.sub(swap, line)


def printed_forms(secrets: Iterable[str]) -> list[str]:
    """Return the forms in which an installer may print these secrets, longest first."""
    forms = {form for secret in secrets for part in (secret, *secret.split(":")) for form in (part, unquote(part))}
    return sorted((form for form in forms if len(form) >= 4), key=len, reverse=True)


def hide(text: str, secrets: Iterable[str]) -> str:
    for form in printed_forms(secrets):
        text = text.replace(form, "***")
    return text


def _mark(secret: str) -> str:
    return f"{_MARK}{secret}{_MARK}"


def _mark_parameter(parameter: str) -> str:
    name, equals, value = parameter.partition("=")
    if not equals:
        return _mark(_VARIABLE.sub(_lookup, parameter))
    return f"{name}={_mark(_VARIABLE.sub(_lookup, value))}" if value and _SECRET_PARAMETER.search(name) else parameter


def _lookup(variable: re.Match[str]) -> str:
    if not os.environ.get(variable[1]):
        raise ValueError(
            f"it uses ${{{variable[1]}}}, which is not set on the Airflow worker, or for the Client. Set it there."
        )
    return os.environ[variable[1]]


def _looks_random(part: str) -> bool:
    return bool(_LONG_RUN.search(part)) and not (
        "${" in part or _PLAIN_WORDS.fullmatch(part) or _NO_TOKEN.fullmatch(part)
    )
