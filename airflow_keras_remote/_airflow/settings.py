"""A task's options as short texts, by which a later run can say what changed."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

from airflow.providers.common.compat.sdk import redact

_LONGEST = 300
_MOST_KEYS = 200
_DEEPEST = 20


def readable_settings(options: Mapping[str, Any]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for name, value in options.items():
        if isinstance(value, Mapping) and len(value) <= _MOST_KEYS:
            settings |= {f"{name}.{key}": _text(str(key), each) for key, each in value.items()}
        elif value is not None and not (isinstance(value, tuple) and not value):
            settings[name] = _text(name, value)
    return settings


def _text(name: str, value: Any) -> str:
    try:
        # Before it is text, too: keys such as "password" mark their values, and escaping would disguise a secret.
        masked = redact(value, name, max_depth=_DEEPEST)
        text = masked if isinstance(masked, str) else json.dumps(masked, default=_stand_in)
    except (TypeError, ValueError, RecursionError):
        text = _stand_in(value)
    text = str(redact(text, name))
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}... ({digest})"


def _stand_in(value: Any) -> str:
    """The repr of most objects holds an address, which would differ in every run."""
    is_ours = dataclasses.is_dataclass(value) and type(value).__module__.startswith("airflow_keras_remote.")
    return str(value) if is_ours or isinstance(value, date | timedelta | os.PathLike) else f"<{type(value).__name__}>"
