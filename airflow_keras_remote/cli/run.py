"""The commands that run a job with no DAG."""

from __future__ import annotations

import ast
import functools
import importlib
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from airflow_keras_remote.cli.connection import open_client
from airflow_keras_remote.cli.job_flags import job_options
from airflow_keras_remote.client import Client
from airflow_keras_remote.errors import InvalidJobError, JobError, did_you_mean
from airflow_keras_remote.handle import JobHandle
from airflow_keras_remote.packaging.payload import NamedFunction
from airflow_keras_remote.submission.grants import ConfirmationNeeded


def run(arguments: Namespace) -> int:
    client, options = _client(arguments), job_options(arguments)
    if arguments.command:
        options["command"] = arguments.command
        # A command that names a file here, as in "python train.py", would not find it in the image.
        if any(_is_file_here(word) for word in arguments.command):
            options.setdefault("code", ".")
    if not (arguments.function or arguments.command or "body" in options):
        raise InvalidJobError("Say what to run: FILE:FUNCTION, or a command after --.")
    function = _find_function(arguments.function) if arguments.function else None
    if arguments.detach:
        return _print_name(client.submit(function, **options), arguments)
    return _print_result(lambda: client.run(function, **options), arguments)


def rerun(arguments: Namespace) -> int:
    client, changes = _client(arguments), job_options(arguments)
    if arguments.command:
        changes["command"] = arguments.command
    try:
        job = client.rerun(arguments.job, confirm=arguments.confirm, **changes)
    except ConfirmationNeeded as question:
        print(
            f"The job's record asks for these, and a job can change its own record:\n{question.shown}", file=sys.stderr
        )
        if not sys.stdin.isatty() or not _agrees():
            raise InvalidJobError(f"Nothing was run. If they are right, add: --confirm {question.token}") from None
        job = client.rerun(arguments.job, confirm=question.token, **changes)
    if arguments.detach:
        return _print_name(job, arguments)
    return _print_result(lambda: _follow(job, client._log), arguments)


def _client(arguments: Namespace) -> Client:
    """Where a script reads the standard output, the progress keeps out of it."""
    stream = sys.stderr if arguments.json or arguments.detach else sys.stdout
    return open_client(arguments, functools.partial(print, file=stream, flush=True))


def _is_file_here(word: str) -> bool:
    module = word.replace(".", "/")
    paths = (word, f"{module}.py", f"{module}/__main__.py")
    return not os.path.isabs(word) and any(map(os.path.isfile, paths))


def _agrees() -> bool:
    print("Use them? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _follow(job: JobHandle, log: Callable[[str], None]) -> Any:
    try:
        for line in job.logs(hosts="auto"):
            log(line)
    except BaseException:
        job.cancel()
        raise
    log(job._look("watch").summary)
    return job.result()


def _print_name(job: JobHandle, arguments: Namespace) -> int:
    print(json.dumps({"job": job.name}) if arguments.json else job.name)
    return 0


def _print_result(get: Callable[[], Any], arguments: Namespace) -> int:
    try:
        result = get()
    except JobError as error:
        print(error, file=sys.stderr)
        return error.exit_code if error.exit_code and error.exit_code > 0 else 1
    if result is not None or arguments.json:
        print(json.dumps(result, indent=2))
    return 0


def _find_function(given: str) -> Callable[..., Any]:
    file, _, name = given.rpartition(":")
    path = Path(file).resolve()
    if path.suffix != ".py" or not name.isidentifier():
        raise InvalidJobError(f"Name a function as in train.py:fit, not {given!r}. A command goes after --.")
    if not path.is_file():
        raise InvalidJobError(f"There is no file {path}.")
    top = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    module = ".".join(path.relative_to(top).with_suffix("").parts)
    sys.path[:0] = [str(top), str(Path.cwd())]
    try:
        names = vars(importlib.import_module(module))
    except ModuleNotFoundError:
        # The file imports what only the job's image has, such as Keras.
        nodes = ast.walk(ast.parse(path.read_bytes()))
        names = {each.name: NamedFunction(path, module, name) for each in nodes if isinstance(each, ast.FunctionDef)}
    if name not in names:
        raise InvalidJobError(f"{file} has no function {name!r}.{did_you_mean(name, names)}")
    # A task's own function, where the file is a DAG's.
    function: Callable[..., Any] = names[name].function if hasattr(names[name], "operator_class") else names[name]
    return function
