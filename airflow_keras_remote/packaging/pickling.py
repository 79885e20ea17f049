"""Pickles a function and its arguments so that they open in an image that has no Airflow."""

from __future__ import annotations

import contextlib
import datetime
import dis
import functools
import inspect
import json
import marshal
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from airflow_keras_remote.errors import InvalidJobError, KerasRemoteError
from airflow_keras_remote.packaging.bundle import readable_size
from airflow_keras_remote.runtime.call import rebuild_cache
from airflow_keras_remote.runtime.store import StoreError
from airflow_keras_remote.runtime.values import is_reference
from airflow_keras_remote.spec.source import Source

MAX_CALL_BYTES = 500 * 1024 * 1024
_LRU_CACHE = type(functools.cache(len))
_AIRFLOW_ADVICE = (
    "Airflow is not in the job. Read the value in the DAG or an upstream task, and pass it as an argument. "
    "To skip the task, call sys.exit(99) and give it skip_on_exit_code=99."
)


class _NeedsAirflow(Exception):
    pass


def write_call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    root: Path,
    destination: Path,
    stage: Callable[[str], str] = str,
) -> None:
    """
    Write the call, or raise an error that names the part of it which cannot travel.

    :param stage: Returns where the job can read a file that the call names.
    """
    name = getattr(function, "__name__", "the function")
    parts = {**_name_arguments(function, args), **{f"the argument {key!r}": value for key, value in kwargs.items()}}
    with (
        _by_value(_modules_that_cannot_be_imported(root, tuple(map(id, list(sys.modules.values()))))),
        destination.open("wb") as file,
    ):
        try:
            _Pickler(file, root, stage).dump((function, tuple(args), dict(kwargs)))
        except (KerasRemoteError, StoreError):
            raise
        except Exception as error:
            path, cause = _find_culprit({name: function, **parts}, error, [])
            culprit = " -> ".join(path) or name
            if isinstance(cause, _NeedsAirflow):
                raise InvalidJobError(f"{culprit} {cause}. {_AIRFLOW_ADVICE}") from None
            raise InvalidJobError(
                f"{culprit} cannot be pickled ({cause}). Create it inside the function, or pass plain data."
            ) from None
        if file.tell() > MAX_CALL_BYTES:
            sizes = sorted(((_pickled_size(part), label) for label, part in {name: function, **parts}.items()))
            largest = ", ".join(f"{label} ({readable_size(size)})" for size, label in sizes[:-4:-1])
            raise InvalidJobError(
                f"The call is {readable_size(file.tell())}, over the limit of {readable_size(MAX_CALL_BYTES)}. "
                f"The largest parts are {largest}. Put the data in a file, and pass Data(path)."
            )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, root: Path | None = None, stage: Callable[[str], str] = str) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._root = root
        self._stage = stage

    def persistent_id(self, obj: Any) -> str | None:
        # The job swaps each for its object or path, which therefore never passes through Airflow.
        if type(obj) is dict and is_reference(obj):
            return json.dumps({**obj, "uri": self._stage(obj["uri"])})
        return json.dumps(self._stage(obj.uri)) if issubclass(type(obj), Source) else None

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.CodeType:
            # cloudpickle would drop the file's name, and with it the source lines of a traceback.
            return marshal.loads, (marshal.dumps(_relocated(obj, self._root)),)
        origin = _origin(obj)
        if origin.startswith("pendulum") and isinstance(obj, datetime.date | datetime.timedelta):
            return _without_pendulum(obj).__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if origin.startswith("airflow") and isinstance(obj, Sequence) and type(obj).__name__.startswith("Lazy"):
            # The results of a mapped task.
            return list, (list(obj),)
        if _is_airflow(origin) or _is_airflow(type(obj).__module__):
            raise _NeedsAirflow(f"is an Airflow object ({_type_name(obj)})")
        if isinstance(obj, _LRU_CACHE) and origin in cloudpickle.list_registry_pickle_by_value():
            settings = obj.cache_parameters()
            return rebuild_cache, (obj.__wrapped__, settings["maxsize"], settings["typed"])
        reduced = super().reducer_override(obj)
        if isinstance(obj, types.FunctionType) and reduced is not NotImplemented:
            if imported := next(filter(_is_airflow, _imports(obj.__code__)), None):
                raise _NeedsAirflow(f"imports {imported}")
            # Annotations name types, such as Airflow's Context, that the function does not need in order to run.
            _, slots = reduced[2]
            slots["__annotations__"] = {}
        return reduced


def _relocated(code: types.CodeType, root: Path | None) -> types.CodeType:
    """Name the code's file relative to the project, which is the job's working directory."""
    file = Path(code.co_filename).resolve()
    if root is None or not file.is_relative_to(root) or not file.is_file():
        return code
    constants = tuple(_relocated(each, root) if type(each) is types.CodeType else each for each in code.co_consts)
    return code.replace(co_filename=file.relative_to(root).as_posix(), co_consts=constants)


def _without_pendulum(value: datetime.date | datetime.timedelta) -> datetime.date | datetime.timedelta:
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(seconds=value.total_seconds())
    kind = datetime.datetime if isinstance(value, datetime.datetime) else datetime.date
    return kind.fromisoformat(value.isoformat())


def _origin(obj: Any) -> str:
    """Return the module that defines a function or class, or an object's class."""
    if isinstance(obj, types.ModuleType):
        return obj.__name__
    named = issubclass(type(obj), type | types.FunctionType | _LRU_CACHE)
    return str(getattr(obj if named else type(obj), "__module__", ""))


def _type_name(obj: Any) -> str:
    return obj.__name__ if isinstance(obj, type | types.FunctionType | types.ModuleType) else type(obj).__name__


def _is_airflow(module: str) -> bool:
    package = module.partition(".")[0]
    return package == "airflow" or (package == "airflow_keras_remote" and module.split(".")[1:2] != ["runtime"])


def _stays_here(module: str) -> bool:
    """A job cannot import a DAG file or a test file, because its image has neither Airflow nor pytest."""
    return _is_airflow(module) or module.partition(".")[0] in ("pytest", "_pytest")


def _imports(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _imports(constant)


# A stage asks once for each of its jobs.
@functools.lru_cache(1)
def _modules_that_cannot_be_imported(root: Path, loaded: tuple[int, ...]) -> list[types.ModuleType]:
    """The DAG file, which Airflow loads under a made-up name, and the project's modules that import Airflow."""
    project: dict[str, set[str]] = {}
    found: set[str] = set()
    prefixes = {str(root), *(entry for entry in sys.path if entry and Path(entry).resolve().is_relative_to(root))}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if name.startswith("unusual_prefix_"):
            found.add(name)
        elif file.startswith(tuple(prefixes)) and "-packages" not in file and not name.startswith("airflow_keras_"):
            # Importing a module also imports its package.
            project[name] = {*map(_origin, list(vars(module).values())), name.rpartition(".")[0]}
    while more := {
        name
        for name, used in project.items()
        if name not in found and any(_stays_here(each) or (each in found and not _is_in(each, name)) for each in used)
    }:
        found |= more
    return [sys.modules[name] for name in found if sys.modules[name].__name__ == name]


def _is_in(module: str, package: str) -> bool:
    """A package lists its loaded submodules among its attributes, whether or not it imports them."""
    return module.startswith(f"{package}.")


@contextlib.contextmanager
def _by_value(modules: list[types.ModuleType]) -> Iterator[None]:
    added = [module for module in modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def _name_arguments(function: Callable[..., Any], args: Sequence[Any]) -> dict[str, Any]:
    try:
        arguments = inspect.signature(function).bind_partial(*args).arguments
    except (TypeError, ValueError):
        return {f"argument {index}": value for index, value in enumerate(args, 1)}
    return {f"the argument {name!r}": value for name, value in arguments.items()}


class _Counter:
    size = 0

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes


def _pickled_size(value: Any) -> int:
    counter = _Counter()
    _Pickler(counter).dump(value)
    return counter.size


def _find_culprit(parts: Mapping[str, Any], error: Exception, visited: list[Any]) -> tuple[list[str], Exception]:
    """Descend into whichever part fails by itself, and return the names along the way."""
    for label, part in parts.items():
        if any(part is earlier for earlier in visited):
            continue
        try:
            _pickled_size(part)
        except Exception as own_error:
            visited.append(part)
            path, cause = _find_culprit(_parts_of(part), own_error, visited) if len(visited) < 50 else ([], own_error)
            return [label, *path], cause
    return [], error


def _parts_of(value: Any) -> Mapping[str, Any]:
    if _is_airflow(_origin(value)):
        return {}
    if isinstance(value, types.FunctionType):
        names = _global_names(value.__code__)
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        defaults = inspect.signature(value, follow_wrapped=False).parameters
        return {
            **{name: value.__globals__[name] for name in names if name in value.__globals__},
            **{name: cell.cell_contents for name, cell in cells if cell != types.CellType()},
            **{f"the default of {name!r}": parameter.default for name, parameter in defaults.items()},
        }
    if isinstance(value, Mapping):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{index}]": item for index, item in enumerate(value)}
    if isinstance(value, functools.partial):
        return {"its function": value.func, "its arguments": value.args, **value.keywords}
    return {f".{name}": item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("__")}


def _global_names(code: types.CodeType) -> list[str]:
    nested = (_global_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    own = [step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return [*own, *(name for names in nested for name in names)]
