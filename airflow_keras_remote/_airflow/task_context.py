"""Translates Airflow's view of a running task into the core's terms."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import Context, conf

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.project import Project, find_project
from airflow_keras_remote.state.records import Owner, Submitter, TaskTry

_FIRST_POKE_BEGINS_SECONDS = 10


def owner(context: Context) -> Owner:
    ti = context["ti"]
    return Owner(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)


def task_try(context: Context) -> TaskTry:
    ti = context["ti"]
    return TaskTry(ti.task_id, ti.try_number, ti.max_tries)


def is_last_try(context: Context) -> bool:
    return bool(context["ti"].try_number > context["ti"].max_tries)


def is_first_poke(context: Context) -> bool:
    if "task_reschedule_count" in context:
        return not context["task_reschedule_count"]
    # Airflow 2 does not count them, but keeps the first one's start.
    return bool(time.time() - context["ti"].start_date.timestamp() < _FIRST_POKE_BEGINS_SECONDS)


def submitter(context: Context) -> Submitter:
    by, run = task_try(context), context["dag_run"]
    is_first_try = by.try_number == by.max_tries - (context["task"].retries or 0) + 1
    return Submitter(by, is_first_try, run.start_date.timestamp() if run.start_date else 0, run.clear_number or 0)


def deadline(context: Context) -> float | None:
    limit = context["task"].execution_timeout
    return (context["ti"].start_date + limit).timestamp() if limit else None


def run_time(context: Context) -> float:
    """A time that belongs to the DAG run, and that no retry or Clear changes."""
    run: Any = context["dag_run"]
    return float((getattr(run, "run_after", None) or run.data_interval_end).timestamp())


def project(context: Context, code_file: Path | None = None) -> Project:
    bundle = getattr(context["ti"], "bundle_instance", None)
    root = Path(bundle.path if bundle else conf.get("core", "dags_folder"))
    return find_project(Path(context["dag"].fileloc), root, code_file)


def with_context_values(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    context: Context,
    log: Callable[[str], None],
) -> dict[str, Any]:
    """Return ``kwargs`` with the context values that the function names, and check that the call fits."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return dict(kwargs)
    name = getattr(function, "__name__", "The function")
    try:
        given = signature.bind_partial(*args, **kwargs).arguments
        named = [key for key, parameter in signature.parameters.items() if parameter.kind != parameter.VAR_KEYWORD]
        added = {key: _plain(context.get(key), key, name) for key in named if key not in given and key in context}
        # A manual run has none of these, and the function is told so as @task would tell it.
        added |= {key: None for key in named if key in _OPTIONAL_KEYS and key not in given and key not in added}
        signature.bind(*args, **kwargs, **added)
    except TypeError as error:
        raise InvalidJobError(f"{name}{signature} does not fit its arguments: {error}.") from None
    if catch_all := signature.parameters.keys() - named:
        log(f"**{catch_all.pop()} gets no context values. A remote function gets those that it names, such as ds.")
    return {**kwargs, **added}


_OPTIONAL_KEYS = ("logical_date", "ds", "ds_nodash", "ts", "ts_nodash", "data_interval_start", "data_interval_end")


def _plain(value: Any, key: str, function: str) -> Any:
    if key == "params":
        return dict(value)
    if value is None or isinstance(value, str | int | float | date | timedelta):
        return value
    raise InvalidJobError(
        f"{function} asks for {key!r}, an Airflow object that cannot travel to the job. "
        f"Pass the part that it needs as an argument, with a template such as '{{{{ {key}.NAME }}}}'."
    )
