"""Decides which modules' definitions are pickled whole, because a job could not import them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from airflow_keras_remote.packaging.sources import Sources, stays_here

LRU_CACHE = type(functools.cache(len))


class Modules:
    """The user's modules that are loaded."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        prefixes = (str(sources.root), *sources.entries)
        dag_files, own = set[str](), dict[str, types.ModuleType]()
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            if name.startswith("unusual_prefix_"):
                dag_files.add(name)
            elif file.startswith(prefixes) and "-packages" not in file and not name.startswith("airflow_keras_"):
                own |= {name: module} if module.__name__ == name else {}
        blocked = dag_files | {name for name in own if sources.obstacle(name)}
        self.by_value = {name for name in _with_users(blocked, own) if sys.modules[name].__name__ == name}
        """The DAG file, which Airflow loads under a made-up name, and the modules that use Airflow."""
        self.stood_in = {name for name in self.by_value if name in blocked or not sources.find(name)} | {"__main__"}
        """Those that the job has in no other way. One that uses Airflow only where it finds it can be imported."""
        self.shared = {
            id(value): (name, key)
            for name in sorted(own.keys() - self.by_value - self.stood_in)
            for key, value in vars(own[name]).items()
            if type(value) in (dict, list, set, object) and not key.startswith("__")
        }
        """The containers and sentinels of modules that the job imports."""

    @contextlib.contextmanager
    def registered(self) -> Iterator[None]:
        added = [sys.modules[name] for name in self.by_value - cloudpickle.list_registry_pickle_by_value()]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)


@contextlib.contextmanager
def as_first_loaded(functions: Iterable[Any]) -> Iterator[None]:
    """``dag.test()`` loads a DAG file again, so ``sys.modules`` holds another copy than the one whose tasks run."""
    later: dict[str, types.ModuleType] = {}
    for function in filter(callable, functions):
        while isinstance(function, functools.partial):
            function = function.func
        if not inspect.isfunction(function) or not inspect.isfunction(function := inspect.unwrap(function)):
            continue
        own = function.__globals__
        module = sys.modules.get(name := own.get("__name__", ""))
        is_copy = module and own.get("__spec__") and own.get("__file__") == vars(module).get("__file__")
        if module and is_copy and name not in later and not is_namespace_of(module, own):
            later[name], sys.modules[name] = module, types.ModuleType(name)
            vars(sys.modules[name]).update(own)
    try:
        yield
    finally:
        sys.modules.update(later)


def is_namespace_of(module: types.ModuleType, namespace: dict[str, Any]) -> bool:
    spec = namespace.get("__spec__")
    return vars(module) is namespace or (spec is not None and spec is module.__spec__)


def loaded_modules(root: Path, dag_file: Path | None) -> Modules:
    return _loaded_modules(root, dag_file, tuple(sys.path), tuple(map(id, list(sys.modules.values()))))


# A stage asks once for each of its jobs.
@functools.lru_cache(1)
def _loaded_modules(root: Path, dag_file: Path | None, *state: object) -> Modules:
    return Modules(Sources(root, dag_file))


def origin(obj: Any) -> str:
    """Return the module that defines a function or class, or an object's class."""
    if isinstance(obj, types.ModuleType):
        return obj.__name__
    named = issubclass(type(obj), type | types.FunctionType | LRU_CACHE)
    return str(getattr(obj if named else type(obj), "__module__", ""))


def _with_users(blocked: set[str], own: dict[str, types.ModuleType]) -> set[str]:
    """Add the modules that hold an object of Airflow's, or of a module that does."""
    found = set(blocked)
    # Importing a module also imports its package.
    uses = {name: {*map(origin, list(vars(module).values())), name.rpartition(".")[0]} for name, module in own.items()}
    while more := {
        name
        for name, used in uses.items()
        if name not in found and any(stays_here(each) or (each in found and not _is_in(each, name)) for each in used)
    }:
        found |= more
    return found


def _is_in(module: str, package: str) -> bool:
    """A package lists its loaded submodules among its attributes, whether or not it imports them."""
    return module.startswith(f"{package}.")
