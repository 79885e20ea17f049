"""Describes functions and classes. It is beside the DAGs because the callbacks can be imported only in a job."""

import dataclasses
import inspect

_FOREIGN_BASES = {"BaseOperator", "BaseSensorOperator", "TaskGroup", "Callback", "Exception", "ValueError"}


def describe(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield f"import {module.__name__}.{name}"
        yield from parameters(name, value)
        for base in getattr(value, "__mro__", ())[1:]:
            if base.__name__ in _FOREIGN_BASES or (base.__name__ != name and base.__name__ in module.__all__):
                yield f"class {name} inherits {base.__name__}"


def parameters(name, value):
    """Each way to pass a parameter has its own line, so that allowing one more way only adds a line."""
    yield f"callable {name}"
    for position, each in enumerate(_parameters_of(value)):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) or each.name.startswith("_"):
            continue
        if each.kind != each.POSITIONAL_ONLY:
            yield f"parameter {name}({each.name}) by keyword"
        if each.kind != each.KEYWORD_ONLY:
            yield f"parameter {name}({each.name}) at position {position}"
        if each.default is each.empty:
            yield f"required {name}({each.name})"
        else:
            yield f"parameter {name}({each.name}) defaults to {_default(value, each)!r}"


def _parameters_of(value):
    if not inspect.isclass(value):
        return list(inspect.signature(value).parameters.values())
    found = {}
    for base in value.__mro__:
        if base.__module__.startswith("airflow_keras_remote.") and "__init__" in vars(base):
            _, *own = inspect.signature(base.__init__).parameters.values()
            for each in own:
                found.setdefault(each.name, each)
            if all(each.kind != each.VAR_KEYWORD for each in own):
                break
    return list(found.values())


def _default(owner, parameter):
    for field in dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ():
        if field.name == parameter.name and field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
    return parameter.default
