"""Opens what was stored, by this release or an earlier one."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import pydantic

from airflow_keras_remote.errors import ConfigurationError, DamagedRecordError
from airflow_keras_remote.runtime.protocol import FORMAT

Record = TypeVar("Record")


def decode(kind: type[Record], data: bytes | dict[str, Any], source: str) -> Record:
    try:
        fields = json.loads(data) if isinstance(data, bytes) else data
        if fields["format"] > FORMAT:
            raise ConfigurationError(
                f"{source} has format {fields['format']}, and this airflow-keras-remote reads up to {FORMAT}. "
                "Upgrade it on every worker and triggerer."
            )
        record: Record = _adapter(cast(Any, kind)).validate_python(fields)
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise DamagedRecordError(
            f"{source} is damaged, or was not written by airflow-keras-remote: {error!s:.500}"
        ) from None
    return record


def unknown_fields(stored: Any, record: Any, prefix: str = "") -> Iterator[str]:
    """Name what was stored, is not empty, and has no place in the decoded record: a later release's options."""
    if dataclasses.is_dataclass(record) and isinstance(stored, dict):
        known = {each.name for each in dataclasses.fields(record)}
        for name, value in stored.items():
            if name in known:
                yield from unknown_fields(value, getattr(record, name), f"{prefix}{name}.")
            elif value and prefix + name != "format":
                yield prefix + name


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)
