"""A file or a folder that a job is given."""

from __future__ import annotations

from dataclasses import dataclass

FROM_A_JOB = "from-a-job:"


@dataclass(frozen=True)
class Source:
    """A file or a folder, once it is known where."""

    uri: str


def named_by_a_job(uri: str) -> Source:
    """Mark what a job's result named, which must not lead to the worker's own files."""
    return Source(FROM_A_JOB + uri)
