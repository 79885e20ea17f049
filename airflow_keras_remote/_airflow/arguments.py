"""Checks an operator's arguments as the DAG is parsed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from airflow.providers.common.compat.sdk import BaseOperator

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.spec.options import OPTIONS
from airflow_keras_remote.spec.source import Source
from airflow_keras_remote.spec.validation import check_option, refuse_unknown_names
from airflow_keras_remote.spec.values import without_models


@functools.cache
def parameter_names(operator: type) -> frozenset[str]:
    required = (each.name for each in _parameters(operator) if each.kind == each.KEYWORD_ONLY)
    return frozenset({"task_id", *required, *defaults_of(operator)})


def defaults_of(operator: type) -> dict[str, Any]:
    return {each.name: each.default for each in reversed(_parameters(operator)) if each.default is not each.empty}


def _parameters(operator: type) -> list[inspect.Parameter]:
    signatures = (inspect.signature(vars(kind)["__init__"]) for kind in operator.__mro__ if "__init__" in vars(kind))
    return [parameter for signature in signatures for parameter in signature.parameters.values()]


def refuse_unknown(arguments: Mapping[str, Any], known: frozenset[str], owner: str) -> None:
    refuse_unknown_names((name for name in arguments if name[0] != "_" and name != "default_args"), known, owner)
    if (arguments.get("resources") or {}).keys() & {"cpu", "memory"}:
        raise InvalidJobError("resources is Airflow's own option. For the job's, use container_resources.")


def check_output(name: str, value: Any) -> Any:
    if isinstance(value, BaseOperator):
        raise InvalidJobError(f"{name} takes a task's output, not the task. Write {name}={value.task_id}.output.")
    return value


def check_literals(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check, and return, the options that do not have to wait for their templates to be rendered."""
    checked = {name: value for name, value in options.items() if OPTIONS[name].check}
    return {name: check_option(name, value) for name, value in checked.items() if not is_template(value)}


def is_template(value: Any) -> bool:
    if isinstance(value, str):
        return "{{" in value or "{%" in value
    if isinstance(value, Mapping):
        return any(map(is_template, value.values()))
    if isinstance(value, list | tuple):
        return any(map(is_template, value))
    if hasattr(type(value), "openapi_types"):
        return is_template(without_models(value))
    if isinstance(value, Source):
        return is_template(value.uri)
    if inspect.isfunction(value):
        return "jinja_env" in inspect.signature(value).parameters
    # Airflow's placeholders, such as a mapped group's argument or a DAG's param, all live in its package.
    return type(value).__module__.startswith("airflow.") and hasattr(value, "resolve")
