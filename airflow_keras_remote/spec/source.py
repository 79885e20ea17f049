"""A file or a folder that a job is given."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """A file or a folder, once it is known where."""

    uri: str
