"""Finds host names in a manifest's commands, variables and files, and gives them the names that the objects get."""

from __future__ import annotations

import re
from collections.abc import Mapping

# As a shell, Kubernetes, Python or printf fills one in.
_VARIABLE = r"(?:\$\(\([^()]*\)\)|\$\([^()]*\)|\$?\{[^{}]*\}|\$\w+|%[sd])"
_INDEX = rf"(?:\d+|\"?{_VARIABLE}\"?)"
# Neither within a word nor within a path, which the slashes of a network address do not make.
_AFTER_SCHEME = "|".join(
    f"(?<={scheme}://)" for scheme in ("http", "https", "grpc", "tcp", "ws", "wss", "redis", "ray")
)
_START = rf"(?:(?<![\w./-])|(?<=:-)|{_AFTER_SCHEME})"
_CLUSTER_DOMAIN = rf"\.(?:[a-z0-9-]+|{_VARIABLE})\.svc(?:\.cluster\.local)?"
_HOST_WORD = (
    r"(?:host(?:s|_?names?)?|addr(?:s|ess|esses)?|domain|service(?:_?name)?|svc|endpoints?|coordinator|master|peers?)"
)
# An assignment, a comparison, a flag or a look-up, and perhaps the first hosts of a list.
_ABOUT_HOSTS = re.compile(
    rf"(?:{_HOST_WORD}[)}}\"']*\s*(?:[=!]?=|:)|--[\w-]*{_HOST_WORD}\s|\b(?:getent a?hosts|nslookup|ping)\s)"
    r"\s*[\"']?(?:[\w.:-]+,)*$",
    re.IGNORECASE,
)
_CONTEXT_CHARACTERS = 400


class HostNames:
    """
    A word such as ``train`` may name the Job and much else, so it is changed only where it must be a host.

    :param workload: The Job's or JobSet's name as written, and its new one.
    :param groups: A JobSet's replicated jobs.
    :param services: From the Services' names as written to their new ones.
    :param constants: The containers' variables, by which a name may be spelt.
    """

    def __init__(
        self,
        workload: tuple[str, str],
        groups: list[str],
        services: Mapping[str, str],
        constants: Mapping[str, str],
        namespace: str,
    ) -> None:
        old, self._new = workload
        self._workload = _spellings(old, constants)
        self._services = {each: new for name, new in services.items() for each in _spellings(name, constants)}
        self._distinctive = {
            name for name in services if name != old and re.search(r"\b(svc|service|headless)\b", name)
        }
        group = rf"-(?:{'|'.join([*map(re.escape, groups), _VARIABLE])})-{_INDEX}" if groups else ""
        pod = rf"(?P<workload>{_any(self._workload)}|{_VARIABLE})(?P<index>{group}-{_INDEX})"
        domain = rf"(?P<domain>{_CLUSTER_DOMAIN}|\.{re.escape(namespace)})?"
        self._pattern = re.compile(
            rf"{_START}(?:{pod}(?:\.(?P<subdomain>{_any(self._services)}|{_VARIABLE}|[a-z0-9]+-[a-z0-9-]+))?"
            rf"|(?P<own>{_VARIABLE}\.)?(?P<service>{_any(self._services)})){domain}"
            rf"(?![\w-]|\.\w)(?=(?P<port>:(?:\d\d|{_VARIABLE}))?)"
        )

    def renamed(self, text: str, lead: str = "") -> str:
        """:param lead: What comes before the text, as ``NAME=`` or ``--flag ``."""

        def rename(match: re.Match[str]) -> str:
            before = f"{lead}{text[max(match.start() - _CONTEXT_CHARACTERS, 0) : match.start()]}"
            is_host = bool(match["domain"] or match["port"] or before.endswith("://") or _ABOUT_HOSTS.search(before))
            domain = match["domain"] or ""
            if service := match["service"]:
                is_host |= service in self._distinctive or "host" in (match["own"] or "").lower()
                return f"{match['own'] or ''}{self._services[service]}{domain}" if is_host else match[0]
            ours, subdomain = match["workload"] in self._workload, match["subdomain"]
            if not (is_host or (ours and subdomain) or subdomain in self._services):
                return match[0]
            pod = (self._new if ours else match["workload"]) + match["index"]
            return pod + (f".{self._services.get(subdomain, subdomain)}" if subdomain else "") + domain

        return self._pattern.sub(rename, text)


def _spellings(name: str, constants: Mapping[str, str]) -> list[str]:
    variables = [variable for variable, value in constants.items() if value == name]
    return [name, *(form % each for each in variables for form in ("$%s", "${%s}", "$(%s)"))] if name else []


def _any(words: Mapping[str, str] | list[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
