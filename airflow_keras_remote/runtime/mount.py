"""The root of a file store, and whether it is away: unmounted, a mount point is an empty folder like any other."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from airflow_keras_remote.runtime import descriptors
from airflow_keras_remote.runtime.store import StoreUnavailable

FSTAB = Path("/etc/fstab")
# As in jobs/<job>. Whoever finds a folder this deep is on the real store, whatever is missing below it.
_TELLING_DEPTH = 2


class Mount:
    """Deleting a job leaves ``jobs/``, so a root that was in use and is now absent, empty or another folder is away."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.in_use = False
        self._inode: int | None = None

    def open(self, parts: Sequence[str], make: bool) -> int:
        """Return a descriptor of a folder below the root. Only the path to the root may hold links."""
        with descriptors.closing(self._open_root(make)) as root:
            folder = os.dup(root)
            for depth, name in enumerate(parts, 1):
                with descriptors.closing(folder) as parent:
                    try:
                        folder = descriptors.open_folder(parent, name)
                    except FileNotFoundError:
                        if depth <= _TELLING_DEPTH:
                            self._require_present(root)
                        if not make:
                            raise
                        descriptors.make_folder(parent, name)
                        folder = descriptors.open_folder(parent, name)
                if depth == min(len(parts), _TELLING_DEPTH):
                    self.in_use, self._inode = True, os.fstat(root).st_ino
            return folder

    def forget(self) -> None:
        """Call this after deleting what may have been the last folder."""
        self.in_use, self._inode = False, None

    def _open_root(self, make: bool) -> int:
        try:
            return os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            if self.in_use or self.root.is_symlink() or _is_unmounted(self.root):
                raise self._away("is not there") from None
            if not make:
                raise
        for path in [*reversed(self.root.parents), self.root]:
            if not path.is_dir():
                with descriptors.closing(os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)) as parent:
                    descriptors.make_folder(parent, path.name)
        return os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)

    def _require_present(self, root: int) -> None:
        # Read first: another thread may make the first folder meanwhile.
        in_use, inode = self.in_use, self._inode
        if not os.listdir(root) and (in_use or _is_unmounted(self.root)):
            raise self._away("is empty")
        if inode not in (None, os.fstat(root).st_ino):
            raise self._away("is not the folder that it was")

    def _away(self, state: str) -> StoreUnavailable:
        return StoreUnavailable(f"{self.root} {state}. Check that the store is mounted here, and was not deleted.")


def _is_unmounted(root: Path) -> bool:
    """Say whether the machine is meant to have a file system at or above ``root``, and has none."""
    with contextlib.suppress(OSError):
        points = re.findall(r"^[ \t]*[^#\s]\S*[ \t]+(/\S+)", FSTAB.read_text(errors="replace"), re.MULTILINE)
        real = Path(os.path.realpath(root))
        above = {Path(point.replace("\\040", " ")) for point in points} & {real, *real.parents}
        # One that holds files may be a bind mount, which looks like no mount at all.
        return any(not os.path.ismount(point) and not os.listdir(point) for point in above)
    return False
