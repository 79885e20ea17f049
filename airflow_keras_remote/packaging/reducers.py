"""How to pickle the things that cloudpickle alone would refuse, or bring back changed."""

from __future__ import annotations

import datetime
import enum
import functools
import hashlib
import linecache
import logging
import pickle
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from airflow_keras_remote.packaging.by_value import origin
from airflow_keras_remote.runtime import rebuild

# A copy of one of these is not the one that its library uses.
_SINGLETONS = {
    "_MISSING_TYPE": ("dataclasses", "MISSING"),
    "_KW_ONLY_TYPE": ("dataclasses", "KW_ONLY"),
    "_Environ": ("os", "environ"),
    "Random": ("random", "_inst"),
    "RandomState": ("numpy.random.mtrand", "_rand"),
}
_DISPATCHER: Any = functools.singledispatch(len)


class Made:
    """Arrives as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.reduced = function, arguments


def reduce_value(obj: Any) -> Any:
    """Return how to rebuild an object that is no function or class, or None to leave it to cloudpickle."""
    kind, module = type(obj), origin(obj)
    if kind is Made:
        return obj.reduced
    if module.startswith("pendulum") and isinstance(obj, datetime.date | datetime.timedelta):
        return _without_pendulum(obj).__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    if module.startswith("airflow") and isinstance(obj, Sequence) and kind.__name__.startswith("Lazy"):
        # The results of a mapped task.
        return list, (list(obj),)
    if (place := _SINGLETONS.get(kind.__name__)) and obj is getattr(sys.modules.get(place[0]), place[1], None):
        return rebuild.attribute, place
    if kind is functools.cached_property:
        # It holds a lock, up to Python 3.11.
        return kind, (obj.func,), {"attrname": obj.attrname}
    if kind is logging.Logger and obj.level:
        return rebuild.logger, (obj.name, obj.level)
    return None


def reduce_dispatcher(function: Any) -> Any:
    if function.__code__ is not _DISPATCHER.__code__:
        return None
    return functools.singledispatch, (function.__wrapped__,), dict(function.registry), None, None, rebuild.register_all


def reduce_class(kind: type, reduced: Any, by_value: set[str]) -> Any:
    """Improve on how cloudpickle has reduced a class that travels whole."""
    make, (*arguments, identity, extra), state, _, _, fill = reduced
    attributes = state[0]
    attributes["__qualname__"] = kind.__qualname__
    if attributes.get("__pydantic_complete__"):
        # All the local variables of the function that defined the model, its tasks among them.
        attributes["__pydantic_parent_namespace__"] = None
    if issubclass(kind, enum.Enum):
        members = kind.__members__
        arguments[3] = {name: member._value_ for name, member in members.items()}
        for name in members:
            attributes.pop(name, None)
        own = {name: {k: v for k, v in vars(each).items() if k[-1] != "_"} for name, each in members.items()}
        state, fill = (fill, state, own), rebuild.fill_enum
    hooked = [base for base in kind.__mro__[1:] if base.__module__ in by_value and "__init_subclass__" in vars(base)]
    arguments += [_lasting_identity(kind) or identity, extra]
    return rebuild.empty_class, (make, tuple(arguments), hooked), state, None, None, fill


def _lasting_identity(kind: type) -> str | None:
    """The same in each task of one version of a DAG, so that a job's result is an instance of the next job's class."""
    module = sys.modules.get(kind.__module__, types.ModuleType(""))
    if kind.__module__ == "__main__" or getattr(module, kind.__qualname__, None) is not kind:
        return None
    source = "".join(linecache.getlines(vars(module).get("__file__") or "", vars(module)))
    return hashlib.sha256(f"{module.__name__} {kind.__qualname__} {source}".encode()).hexdigest() if source else None


def _without_pendulum(value: datetime.date | datetime.timedelta) -> datetime.date | datetime.timedelta:
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(seconds=value.total_seconds())
    kind = datetime.datetime if isinstance(value, datetime.datetime) else datetime.date
    return kind.fromisoformat(value.isoformat())
