"""Turns the indexes that uv and Poetry name in their own settings into the lines of a requirements file."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from urllib.parse import quote

PYPI = "https://pypi.org/simple"


def with_login(url: str, variable_prefix: str, index_name: str) -> str:
    """Both tools take a named index's login from the environment. In a URL it is then kept secret like any other."""
    prefix = f"{variable_prefix}_{re.sub(r'[^A-Z0-9]', '_', index_name.upper())}"
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    if not (user or password) or re.match(r"\w+://[^/]*@", url):
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def index_lines(urls: Sequence[str]) -> list[str]:
    """Return the options by which uv asks these in their order. PyPI, as the last, is left to the machine's mirror."""
    last = [f"--index-url {url}" for url in urls[-1:] if url.rstrip("/") != PYPI]
    return [*(f"--extra-index-url {url}" for url in urls[:-1]), *last]
