"""Reads the Job manifest that a user gives as ``body``."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.text_files import read_text


def load_manifest(body: Any, folder: Path, render: Callable[[str], Any]) -> dict[str, Any]:
    """Return a checked copy of a manifest: a dict, or a YAML file relative to ``folder``."""
    source = "body"
    if isinstance(body, str | Path):
        source = str(folder / body)
        body = _parse(render(read_text(folder / body, "The manifest")), source)
    if not isinstance(body, Mapping) or body.get("kind") != "Job":
        kind = body.get("kind") if isinstance(body, Mapping) else type(body).__name__
        raise InvalidJobError(f"{source} must be a Kubernetes manifest with 'kind: Job', not {kind!r}.")
    manifest: dict[str, Any] = json.loads(json.dumps(body, default=str))
    try:
        manifest["spec"]["template"]["spec"]["containers"][0]["name"]
    except (LookupError, TypeError):
        raise InvalidJobError(f"{source} needs a named container under spec.template.spec.containers.") from None
    return manifest


def pods_at_once(manifest: Mapping[str, Any]) -> int:
    """Return how many pods a manifest runs side by side."""
    return int(manifest["spec"].get("parallelism") or 1)


def pods_to_start(manifest: Mapping[str, Any]) -> int:
    """Return how many pods must have started for a manifest to count as running."""
    return min(pods_at_once(manifest), int(manifest["spec"].get("completions") or pods_at_once(manifest)))


def _parse(text: Any, source: str) -> Any:
    if not isinstance(text, str):
        # A DAG that renders templates to native objects has parsed a JSON manifest already.
        return text
    try:
        documents = [document for document in yaml.safe_load_all(text) if document is not None]
    except yaml.YAMLError as error:
        raise InvalidJobError(f"{source} is not valid YAML: {error}") from None
    if len(documents) != 1:
        raise InvalidJobError(f"{source} must hold one Job and nothing else, but has {len(documents)} documents.")
    return documents[0]
