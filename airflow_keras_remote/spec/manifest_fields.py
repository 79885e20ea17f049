"""Gives a manifest's fields the types that Kubernetes wants. A rendered template is text, even where it is a number."""

from __future__ import annotations

import re
from typing import Any

from airflow_keras_remote.errors import InvalidJobError

_WHOLE_NUMBER = re.compile(
    r"\w+Seconds\w*|\w+Threshold|ttlSecondsAfterFinished|parallelism|completions|backoffLimit\w*|maxFailedIndexes"
    r"|replicas|maxRestarts|jobIndex|podIndex|(container|host|node)Port|runAs(User|Group)|fsGroup|priority|weight|maxSkew"
)
_NUMBER_OR_NAME = ("port", "targetPort")
_TEXT_LISTS = ("command", "args")
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "data", "stringData", "volumeAttributes")
_MAPS = ("metadata", "spec", "template", "network", "coordinator", "selector")
_FREE_FORM = ("binaryData", "options", "status", "managedFields")
_LISTS_OF_MAPS = ("containers", "initContainers", "env", "volumes", "replicatedJobs")


def with_right_types(document: dict[str, Any], where: str, numbers_are_exact: bool) -> dict[str, Any]:
    """
    Return a copy in which ``"600"`` is 600 where a number is wanted, or raise an error that names the field.

    :param numbers_are_exact: Whether 8 may become ``"8"`` where text is wanted. YAML also reads ``010`` as 8.
    """

    def refuse(path: str, wanted: str, value: Any, fix: str = "") -> InvalidJobError:
        return InvalidJobError(f"{where} {path.lstrip('.')} must be {wanted}, not {value!r:.80}.{fix}")

    def text(value: Any, path: str) -> Any:
        if type(value) is int and numbers_are_exact:
            return str(value)
        if value is not None and not isinstance(value, str):
            raise refuse(path, "text", value, " Put it in quotes.")
        return value

    def field(key: str, value: Any, path: str) -> Any:
        if value is None:
            return None
        if key in (*_MAPS, *_TEXT_MAPS) and not isinstance(value, dict):
            raise refuse(path, "a mapping", value)
        if key in (*_TEXT_LISTS, *_LISTS_OF_MAPS) and not isinstance(value, list):
            raise refuse(path, "a list", value)
        if key in _LISTS_OF_MAPS and not all(isinstance(each, dict) for each in value):
            raise refuse(path, "a list of mappings", value)
        if key in _TEXT_MAPS or (key == "selector" and document["kind"] == "Service"):
            return {name: text(each, f"{path}.{name}") for name, each in value.items()}
        if key in _TEXT_LISTS:
            return [text(each, f"{path}[{index}]") for index, each in enumerate(value)]
        if key == "value":
            return text(value, path)
        if key in _NUMBER_OR_NAME or _WHOLE_NUMBER.fullmatch(key):
            if digits := re.fullmatch(r"\s*(-?[0-9]+)(\.0*)?\s*", str(value)):
                return int(digits[1])
            if key not in _NUMBER_OR_NAME:
                raise refuse(path, "a whole number", value)
        return value if key in _FREE_FORM else walk(value, path)

    def walk(value: Any, path: str) -> Any:
        if isinstance(value, list):
            return [walk(each, f"{path}[{index}]") for index, each in enumerate(value)]
        if isinstance(value, dict):
            return {key: field(key, each, f"{path}.{key}") for key, each in value.items()}
        return value

    return dict(walk(document, ""))
