"""Runs a ``script`` with bash, and finds out at which line it failed."""

from __future__ import annotations

import contextlib
from pathlib import Path

BASH = ("bash", "-e", "-o", "pipefail")
NO_BASH = "The image has no bash, which script= needs. Install it there, or use command=, which needs only /bin/sh."

# Notes the script's own line, also where the failure is in a function or in a file that the script sources.
# The script sets EXIT traps of its own, so an explicit exit is heard of through a function.
_NOTE_THE_LINE = """
_keras_remote_note() {
  local frame
  for frame in "${!BASH_SOURCE[@]}"; do
    if [[ $frame -gt 0 && ${BASH_SOURCE[frame]} == "$0" && $BASH_SUBSHELL == 0 ]]; then
      echo "${BASH_LINENO[frame - 1]}" >|"$0.line"
      return
    fi
  done
}
exit() {
  local code=$?
  { _keras_remote_note; } 2>/dev/null
  builtin exit "${1-$code}"
}
set -E
trap '{ [[ $- != *e* ]] || _keras_remote_note; } 2>/dev/null' ERR
source "$0"
"""


class Script:
    def __init__(self, text: str, folder: Path) -> None:
        self._text = text
        self._path = folder / "script.sh"

    def argv(self) -> list[str]:
        self._path.write_bytes(f"{self._text}\n".encode(errors="replace"))
        return [*BASH, "-c", _NOTE_THE_LINE, str(self._path)]

    def describe_failure(self, how: str) -> str:
        """:param how: Such as "exited with code 3"."""
        with contextlib.suppress(OSError, ValueError, IndexError):
            number = int(Path(f"{self._path}.line").read_text())
            lines, first = self._text.split("\n"), number
            # Bash may name any line of a command that is continued with backslashes.
            while first > 1 and lines[first - 2].endswith("\\"):
                first -= 1
            while lines[number - 1].endswith("\\"):
                number += 1
            command = " ".join(line.removesuffix("\\").strip() for line in lines[first - 1 : number])
            return f"Line {first} of the script {how}: {command}"
        return f"The script {how}."
