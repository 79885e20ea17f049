"""What a function's code names, read from its bytecode, since a function need not have a source."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.util
import itertools
import types
from collections.abc import Iterator

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


@functools.lru_cache(1024)
def _steps(code: types.CodeType) -> list[dis.Instruction]:
    """Its instructions, and those of the functions and classes in it."""
    own = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return own + [step for each in code.co_consts if isinstance(each, types.CodeType) for step in _steps(each)]


def looks_at_its_module(code: types.CodeType) -> bool:
    """Whether it may reach globals that it does not name."""
    builtins = {path[0] for path in global_paths(code)}
    names = {step.argval for step in _steps(code) if step.opcode in dis.hasname}
    by_name = names & {"__name__", "__module__"} and names & {"modules", "import_module"}
    return bool(by_name or builtins & {"globals", "eval", "exec"} or names & {"getmodule", "__subclasses__"})


def global_paths(code: types.CodeType) -> list[list[str]]:
    """Each use of a global, with the attributes that follow it: ``["os", "path", "join"]``."""
    paths: list[list[str]] = []
    path: list[str] = []
    for step in _steps(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            paths.append(path := [step.argval])
        elif step.opname in _ATTRIBUTE:
            path.append(step.argval)
        else:
            path = []
    return paths


def imports(code: types.CodeType, package: str | None) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each module that it imports, with the names that it takes from it."""
    steps = _steps(code)
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, taken = (each.argval for each in steps[index - 2 : index])
            with contextlib.suppress(ImportError):
                yield importlib.util.resolve_name("." * level + step.argval, package), taken or ()


def texts_given_to(code: types.CodeType, function: str) -> list[str]:
    """The literal first arguments of the calls of a function or method of that name."""
    steps = [step for step in _steps(code) if step.opname != "PUSH_NULL"]
    pairs = itertools.pairwise(steps)
    return [then.argval for step, then in pairs if step.argval == function and _is_text(then)]


def keys_read_from(code: types.CodeType, variable: str) -> dict[str, bool]:
    """The literal keys that it looks up in a variable, and whether it needs each: ``x["a"]`` and not ``x.get("a")``."""
    steps, keys = _steps(code), dict[str, bool]()
    for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        # From Python 3.13, one instruction may handle two variables.
        last = step.argval[-1] if isinstance(step.argval, tuple) and "FAST" in step.opname else step.argval
        if ("LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF") and last == variable:
            if _is_text(second) and (third.opname == "BINARY_SUBSCR" or third.argrepr == "[]"):
                keys[second.argval] = True
            elif second.opname in _ATTRIBUTE and second.argval == "get" and _is_text(third):
                keys.setdefault(third.argval, False)
    return keys


def _is_text(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and isinstance(step.argval, str)


def renamed(code: types.CodeType, file: str) -> types.CodeType:
    constants = tuple(renamed(each, file) if type(each) is types.CodeType else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)
