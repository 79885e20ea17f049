"""
Rebuilds what cloudpickle alone would refuse, or bring back changed.

Stored calls name these functions, so they keep their names and place.
"""

from __future__ import annotations

import contextlib
import importlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

_classes: dict[str, type] = {}


def attribute(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def shared(module: str, name: str, copy: Any) -> Any:
    """Return the module's own object where it equals the copy, so that both modules still hold one object."""
    try:
        own = attribute(module, name)
        return own if type(own) is type(copy) and (type(own) is object or own == copy) else copy
    except Exception:
        return copy


def logger(name: str, level: int) -> logging.Logger:
    named = logging.getLogger(name)
    named.setLevel(level)
    return named


def empty_class(make: Callable[..., type], arguments: tuple[Any, ...], hooked: list[type]) -> type:
    """:param hooked: Bases whose ``__init_subclass__`` has run already, and would now find the class empty."""
    identity = arguments[-2]
    if identity not in _classes:
        hooks: dict[Any, Any] = {base: vars(base).get("__init_subclass__") for base in hooked}
        for base in filter(hooks.get, hooks):
            del base.__init_subclass__
        _classes[identity] = make(*arguments)
        for base in filter(hooks.get, hooks):
            base.__init_subclass__ = hooks[base]
    return _classes[identity]


@contextlib.contextmanager
def classes_kept() -> Iterator[None]:
    """An earlier job's result brings copies of its classes, which cloudpickle would write over this call's own."""
    module: Any = importlib.import_module("cloudpickle.cloudpickle")
    fill = module._class_setstate
    module._class_setstate = lambda kind, state: kind if kind in _classes.values() else fill(kind, state)
    try:
        yield
    finally:
        module._class_setstate = fill


def fill_enum(kind: Any, state: tuple[Callable[..., Any], Any, dict[str, dict[str, Any]]]) -> None:
    fill, class_state, members = state
    fill(kind, class_state)
    for name, attributes in members.items():
        vars(kind[name]).update(attributes)


def register_all(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
