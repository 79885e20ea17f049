"""Gives a manifest's objects names of the attempt's own, so that two runs cannot collide, and keeps their links."""

from __future__ import annotations

import hashlib
import re
from typing import Any

from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.host_names import HostNames
from airflow_keras_remote.spec.manifest import documents_of, is_job_set, job_templates, name_of

NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name", "jobset.sigs.k8s.io/jobset-name")
_REFERENCES = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "ConfigMap"),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef", "imagePullSecrets", "nodePublishSecretRef"), "Secret"),
}
_LONGEST_NAME = 63


def renamed_documents(manifest: Manifest, name: str, namespace: str) -> list[Manifest]:
    """Return copies of the manifest's objects. The first, its Job or JobSet, gets ``name``."""
    renaming = _Renaming(manifest, name, namespace)
    return [renaming.document(each) for each in documents_of(manifest)]


class _Renaming:
    def __init__(self, manifest: Manifest, name: str, namespace: str) -> None:
        top, *others = documents_of(manifest)
        self._old, self._new = name_of(top), name
        self._names = {(each["kind"], name_of(each)): self._new_name(name_of(each)) for each in others}
        templates = job_templates(manifest)
        self._groups = [each.name for each in templates if each.name]
        if is_job_set(manifest):
            # Its controller makes this Service.
            subdomain = (top["spec"].get("network") or {}).get("subdomain") or self._old
            self._names["Service", subdomain] = name
        services = {old: new for (kind, old), new in self._names.items() if kind == "Service" and old}
        env = (
            variable for each in templates for container in each.containers for variable in container.get("env") or ()
        )
        constants = {variable.get("name", ""): variable.get("value") for variable in env}
        self._hosts = HostNames((self._old, name), self._groups, services, constants, namespace)

    def document(self, document: Manifest) -> Manifest:
        renamed: Manifest = self._walk("", document)
        name = self._names.get((document["kind"], name_of(document)), self._new)
        return {**renamed, "metadata": {**(renamed.get("metadata") or {}), "name": name}}

    def _new_name(self, old: str) -> str:
        name = self._new if old == self._old else f"{self._new}-{old}"
        if len(name) <= _LONGEST_NAME:
            return name
        return f"{name[: _LONGEST_NAME - 6].rstrip('.')}-{hashlib.sha256(old.encode()).hexdigest()[:5]}"

    def _walk(self, field: str, value: Any) -> Any:
        if isinstance(value, list):
            if field in ("command", "args", "searches"):
                return [self._text(each, f"{lead} ") for lead, each in zip(["", *value], value, strict=False)]
            return [self._walk(field, each) for each in value]
        if isinstance(value, str):
            if field == "subdomain":
                return self._names.get(("Service", value), value)
            return self._label(value) if field in NAME_LABELS else value
        if not isinstance(value, dict):
            return value
        if field in ("data", "stringData"):
            return {key: self._text(text, f"{key}=") for key, text in value.items()}
        if field == "env" and value.get("value"):
            return {**value, "value": self._text(value["value"], f"{value.get('name')}=")}
        if field == "matchExpressions" and value.get("key") in NAME_LABELS and value.get("values"):
            return {**value, "values": [self._label(each) for each in value["values"]]}
        key = "secretName" if "secretName" in value else "name"
        if new := self._names.get((_REFERENCES.get(field, ""), str(value.get(key)))):
            # It is made a moment after the workload, and a pod would not wait for what is optional.
            return {name: each for name, each in value.items() if name != "optional"} | {key: new}
        return {key: self._walk(key, each) for key, each in value.items()}

    def _text(self, text: str | None, lead: str) -> str | None:
        return text and self._hosts.renamed(text, lead)

    def _label(self, value: str) -> str:
        child = rf"(-({'|'.join(map(re.escape, self._groups))})-\d+)?" if self._groups else ""
        is_ours = self._old and re.fullmatch(re.escape(self._old) + child, str(value))
        return self._new + value.removeprefix(self._old) if is_ours else value
