"""Opens the files of the metric history, so that a damaged one is named and spoils only itself."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import TypeVar

from airflow_keras_remote.errors import ConfigurationError, DamagedRecordError
from airflow_keras_remote.formats import decode
from airflow_keras_remote.runtime.store import NotAFile, Store

Record = TypeVar("Record")

_MAX_FILE_BYTES = 64 * 1024 * 1024


class NewerFormat(ConfigurationError):
    """A later release wrote the file. It is sound, so it is neither skipped nor replaced."""


class HistoryFiles:
    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self.store = store
        self.damaged: set[str] = set()
        """The keys of the damaged files that have been met."""
        self._warn = warn

    def read(self, key: str, kind: type[Record], is_sound: Callable[[Record], bool] = bool) -> Record | None:
        """Return None for a file that is absent or damaged."""
        try:
            data = self.store.read(key, _MAX_FILE_BYTES)
            record = None if data is None else decode(kind, data, self.store.uri(key))
            if record is None or (_is_finite(record) and is_sound(record)):
                self.damaged.discard(key)
                return record
        except (DamagedRecordError, NotAFile):
            pass
        except ConfigurationError as error:
            raise NewerFormat(str(error)) from None
        self.skip(key, f"{self.store.uri(key)} is damaged, so the history goes on without it.")
        return None

    def skip(self, key: str, why: str) -> None:
        if key not in self.damaged:
            self.damaged.add(key)
            self._warn(why)

    def derive(self, key: str, data: bytes, once: bool = False) -> None:
        """Write a file that follows from the entries, and so can be done without."""
        try:
            (self.store.create if once else self.store.write)(key, data)
        except NotAFile as error:
            self.skip(key, str(error))


def _is_finite(value: object) -> bool:
    """We write no NaN. One in a baseline would let every run pass, and the page's JSON cannot hold it."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, list):
        return all(map(_is_finite, value))
    if isinstance(value, dict):
        return all(map(_is_finite, value.values()))
    return not dataclasses.is_dataclass(value) or _is_finite(vars(value))
