"""Opens what was stored, by this release or an earlier one."""

from __future__ import annotations

import functools
import json
from typing import Any, TypeVar, cast

import pydantic

from airflow_keras_remote.errors import ConfigurationError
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
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigurationError(f"{source} is damaged, or was not written by airflow-keras-remote: {error}") from None
    return record


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)
