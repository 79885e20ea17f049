"""Reads a function's result from the store. The job wrote it, so nothing in it is taken on trust, or unpickled."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from airflow_keras_remote.errors import JobLostError, UserCodeError
from airflow_keras_remote.runtime.exact import from_exact_form
from airflow_keras_remote.runtime.plain import RESERVED_KEYS, UNSTORABLE_TEXT
from airflow_keras_remote.runtime.protocol import AttemptKeys
from airflow_keras_remote.runtime.store import NotAFile, Store
from airflow_keras_remote.runtime.values import MAX_PLAIN_BYTES, is_reference
from airflow_keras_remote.state.records import Launch

_MAX_RESULT_BYTES = 4 * 1024 * 1024
_MAX_DEPTH = 48
_DAMAGE = (NotAFile, ValueError, LookupError, TypeError, ArithmeticError, AttributeError, RecursionError)


def read_result(store: Store, launch: Launch, log: Callable[[str], None]) -> Any:
    """Return the result with its plain parts as values, whatever their size, and its objects as references."""
    keys = AttemptKeys(launch.serial)
    values = _Values(store.at(keys.values))
    try:
        stored = json.loads(store.read(keys.result, _MAX_RESULT_BYTES) or b"")
        if stored.get("workload", launch.workload) != launch.workload:
            raise ValueError("another launch's")
        holder = [stored["value"]]
        for path in stored.get("tuples", ()):
            _make_tuple(holder, [0, *path])
        result = values.resolve(holder[0])
    except _DAMAGE:
        raise JobLostError(
            f"The job succeeded, but its result at {store.uri(keys.result)} is missing or damaged. "
            "Clear the task to run it again."
        ) from None
    if values.not_finite:
        log("Warning: XCom cannot hold a NaN or an infinity, so the result has them as 'NaN' and 'Infinity'.")
    return result


def references_in(value: Any) -> Iterator[dict[str, Any]]:
    if is_reference(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def _make_tuple(holder: Any, path: list[Any]) -> None:
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = tuple(holder[path[-1]])


class _Values:
    def __init__(self, store: Store) -> None:
        self.not_finite = False
        self._store = store
        self._budget = MAX_PLAIN_BYTES

    def resolve(self, value: Any, depth: int = 0) -> Any:
        """Return the value with its plain references opened. Raise for whatever XCom must not be given."""
        if depth > _MAX_DEPTH:
            raise ValueError("too deep")
        if is_reference(value):
            return self._open(value, depth)
        if isinstance(value, dict):
            return {self._checked_key(key): self.resolve(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(self.resolve(item, depth + 1) for item in value)
        if isinstance(value, str):
            self.not_finite |= value in ("NaN", "Infinity", "-Infinity")
        if (isinstance(value, str) and UNSTORABLE_TEXT.search(value)) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise ValueError("no runner writes this")
        return value

    def _checked_key(self, key: Any) -> Any:
        # Airflow would take it for an instruction to build an object.
        if key in RESERVED_KEYS:
            raise ValueError("no runner writes this")
        return self.resolve(key)

    def _open(self, reference: dict[str, Any], depth: int) -> Any:
        folder, _, name = str(reference["uri"]).rpartition("/")
        if folder != self._store.uri() or not re.fullmatch(r"[0-9]+\.pkl", name):
            raise UserCodeError(
                f"The result holds a reference to {reference['uri']!r:.200}, which is not among the job's own values, "
                "so it is refused. Return the object itself, or write a file to output_dir."
            )
        kept = {key: self.resolve(item, depth + 1) for key, item in reference.items() if self._checked_key(key)}
        if reference.get("plain") != "exact":
            return kept
        data = self._store.read(name.replace(".pkl", ".json"), self._budget + 1) or b""
        if len(data) > self._budget:
            return kept | {"plain": "too_large"}
        self._budget -= len(data)
        return self.resolve(json.loads(data, object_hook=from_exact_form), depth + 1)
