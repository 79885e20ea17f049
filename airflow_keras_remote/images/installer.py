"""Runs a build program, showing its output and keeping the end of it for the error."""

from __future__ import annotations

import subprocess
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence

from airflow_keras_remote.errors import BuildError
from airflow_keras_remote.images.credentials import hide

ERROR_LINES = 30


def run_installer(
    argv: Sequence[str],
    env: Mapping[str, str],
    secrets: Collection[str],
    log: Callable[[str], None],
    cause: str = "The packages could not be installed.",
) -> str:
    """Return the end of the program's output. If it fails, ``cause`` begins the error."""
    last_lines = deque[str](maxlen=ERROR_LINES)
    with subprocess.Popen(
        argv,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                last_lines.append(hide(line.rstrip(), secrets))
                log(last_lines[-1])
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise build_error(list(last_lines), cause)
    return "\n".join(last_lines)


def build_error(last_lines: list[str], cause: str) -> BuildError:
    output = "\n".join(last_lines[-ERROR_LINES:])
    return BuildError("\n\n".join(filter(None, [cause, output, "Fix the cause, and run it again."])))
