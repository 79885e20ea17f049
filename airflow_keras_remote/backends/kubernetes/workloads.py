"""The kinds of workload, and the companions that each owns."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from airflow_keras_remote.backends.kubernetes import adoption, job, job_set, leader_worker_set, pathways
from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.labels import WORKLOAD_LABEL, workload_marks
from airflow_keras_remote.backends.kubernetes.pod import COORDINATOR_PORT, Layout
from airflow_keras_remote.lifecycle.backend import Workload
from airflow_keras_remote.packaging.runner_zip import runner_zip
from airflow_keras_remote.runtime.protocol import encode
from airflow_keras_remote.spec.manifest import is_job_set
from airflow_keras_remote.spec.options import JobSpec


@dataclass(frozen=True)
class Kind:
    resource: str
    manifest: Callable[[Workload], Manifest]
    layout: Layout
    timer: Callable[[Workload], Manifest] | None = None
    """Makes a Job that owns the workload, and ends it."""


_KINDS = {
    "job": Kind("jobs", job.manifest, job.LAYOUT),
    "jobset": Kind("jobsets", job_set.manifest, job_set.LAYOUT),
    "lws": Kind("leaderworkersets", leader_worker_set.manifest, leader_worker_set.LAYOUT, leader_worker_set.timer),
}
_PATHWAYS = Kind("jobsets", pathways.manifest, pathways.LAYOUT)
_OWN_JOB = Kind("jobs", adoption.manifest, job.LAYOUT)
_OWN_JOB_SET = Kind("jobsets", adoption.manifest, job_set.LAYOUT)


def kind_of(spec: JobSpec) -> Kind:
    if spec.manifest:
        return _OWN_JOB_SET if is_job_set(spec.manifest) else _OWN_JOB
    return _PATHWAYS if spec.pathways and spec.workload == "jobset" else _KINDS[spec.workload]


def chain(workload: Workload) -> list[tuple[str, Manifest]]:
    """Return the workload with its resource, after whatever is to own it."""
    kind = kind_of(workload.spec)
    return [*([("jobs", kind.timer(workload))] if kind.timer else []), (kind.resource, kind.manifest(workload))]


def companions(workload: Workload, secrets: dict[str, str]) -> Iterator[tuple[str, Manifest]]:
    """Yield each with its resource. Made after the workload and owned by it, none can be left behind."""
    if workload.spec.manifest:
        yield from adoption.companions(workload)
        return
    kind, several = kind_of(workload.spec), workload.spec.hosts > 1
    common = {"apiVersion": "v1", "metadata": {"name": workload.name, **workload_marks(workload)}}
    coordinator = kind.layout.first_host(workload) if several else "127.0.0.1"
    awaited = pathways.server_addresses(workload) if kind is _PATHWAYS else []
    if workload.spec.proxy and not workload.rehearsal:
        awaited = [workload.spec.proxy.address]
    files = {
        "runner.zip": runner_zip(),
        "assignment.json": encode(workload.assignment(f"{coordinator}:{COORDINATOR_PORT}", awaited)),
    }
    if secrets:
        values = {name: value.encode() for name, value in secrets.items()}
        yield "secrets", {**common, "kind": "Secret", "immutable": True, "data": _base64(values)}
    yield "configmaps", {**common, "kind": "ConfigMap", "immutable": True, "binaryData": _base64(files)}
    # The other controllers make their own.
    if several and kind.resource == "jobs":
        yield "services", headless_service(common["metadata"], workload.name)


def headless_service(metadata: object, workload_name: str) -> Manifest:
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {WORKLOAD_LABEL: workload_name}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _base64(files: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(data).decode() for name, data in files.items()}
