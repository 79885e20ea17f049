"""
Ordinary Python values as JSON that keeps their types, so that Airflow can open them without unpickling anything.

What JSON has no form for is ``{TAG: [type's name, content]}``.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from airflow_keras_remote.runtime.plain import (
    RESERVED_KEYS,
    UNSTORABLE_TEXT,
    NotPlain,
    make_plain,
    plain_float,
    unwrap_history,
)

TAG = "keras_remote_type"
_MAX_DEPTH = 32
# An array is an object, and only a small one is taken for the numbers in it.
_MAX_ARRAY_BYTES = 48 * 1024
_AS_TEXT: dict[type, Callable[[str], Any]] = {
    datetime.date: datetime.date.fromisoformat,
    decimal.Decimal: decimal.Decimal,
    uuid.UUID: uuid.UUID,
}
_BUILDERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: kind for kind in (tuple, set, frozenset, dict)},
    **{kind.__name__: parse for kind, parse in _AS_TEXT.items()},
    "datetime": lambda parts: _in_zone(*parts),
    "timedelta": lambda parts: datetime.timedelta(*parts),
}


class TooLarge(NotPlain):
    pass


def to_exact_form(value: Any, max_bytes: int) -> Any:
    return _Converter(max_bytes).convert(value, 0)


class _Converter:
    def __init__(self, budget: int) -> None:
        self._budget = budget

    def convert(self, value: Any, depth: int) -> Any:
        value = unwrap_history(value)
        self._budget -= len(value) if isinstance(value, str) else 2
        if self._budget < 0:
            raise TooLarge
        if depth > _MAX_DEPTH or isinstance(value, enum.Enum):
            raise NotPlain
        if value is None or type(value) is bool or (type(value) is int and value.bit_length() <= 4096):
            return value
        if isinstance(value, float):
            return plain_float(float(value))
        if isinstance(value, str) and not UNSTORABLE_TEXT.search(value):
            return str(value)
        if isinstance(value, Mapping):
            return self._convert_mapping(value, depth)
        for kind in (list, tuple, set, frozenset):
            if isinstance(value, kind):
                items = [self.convert(item, depth + 1) for item in value]
                return items if kind is list else {TAG: [kind.__name__, items]}
        if isinstance(value, datetime.datetime):
            return {TAG: ["datetime", [value.isoformat(), getattr(value.tzinfo, "key", None)]]}
        if type(value) in _AS_TEXT:
            return {TAG: [type(value).__name__, str(value)]}
        if type(value) is datetime.timedelta:
            return {TAG: ["timedelta", [value.days, value.seconds, value.microseconds]]}
        return self.convert(make_plain(value, _MAX_ARRAY_BYTES), depth)

    def _convert_mapping(self, value: Mapping[Any, Any], depth: int) -> Any:
        # XCom turns each key into text.
        texts = set(map(str, value))
        if len(texts) < len(value) or texts & {*RESERVED_KEYS, TAG}:
            raise NotPlain
        pairs = [(self.convert(key, depth + 1), self.convert(item, depth + 1)) for key, item in value.items()]
        if all(type(key) is str for key in value):
            return dict(pairs)
        return {TAG: ["dict", pairs]}


def _in_zone(text: str, zone: str | None) -> datetime.datetime:
    """XCom carries a zone by its name, so a bare offset gives way to UTC."""
    import zoneinfo

    moment = datetime.datetime.fromisoformat(text)
    return moment.astimezone(zoneinfo.ZoneInfo(zone or "UTC")) if moment.tzinfo else moment


def from_exact_form(fields: dict[str, Any]) -> Any:
    """An ``object_hook`` for ``json.loads``."""
    if TAG not in fields:
        return fields
    name, content = fields[TAG]
    return _BUILDERS[name](content)
