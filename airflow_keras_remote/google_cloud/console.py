"""Addresses in the Google Cloud console. This module loads none of Google's libraries."""

from __future__ import annotations

from datetime import UTC, datetime
from urllib.parse import quote

from airflow_keras_remote.lifecycle.backend import Workload
from airflow_keras_remote.spec.manifest import is_job_set
from airflow_keras_remote.spec.target import ARTIFACT_REGISTRY, Target

_CONSOLE = "https://console.cloud.google.com"


def build_url(name: str) -> str:
    _, project, _, region, _, build_id = map(_part, name.split("/"))
    return f"{_CONSOLE}/cloud-build/builds;region={region}/{build_id}?project={project}"


def image_url(image: str) -> str | None:
    parts = ARTIFACT_REGISTRY.match(image)
    if not parts:
        return None
    name, _, digest = image[parts.end() + 1 :].partition("@")
    path = [parts["project"].replace("/", ":"), parts["location"], parts["repository"], name.partition(":")[0], digest]
    return f"{_CONSOLE}/artifacts/docker/{'/'.join(map(_part, filter(None, path)))}"


def workload_url(workload: Workload) -> str | None:
    target = workload.round.place
    if target.backend != "gke":
        return None
    if workload.spec.workload != "job" or is_job_set(workload.spec.manifest):
        return f"{_CONSOLE}/kubernetes/workload/overview?project={_part(target.project)}"
    path = "/".join(map(_part, (target.location, target.cluster, target.namespace, workload.name)))
    return f"{_CONSOLE}/kubernetes/job/{path}/details?project={_part(target.project)}"


def logging_url(target: Target, job_name: str, start: float) -> str | None:
    """It shows every pod of a job or a proxy."""
    if target.backend != "gke":
        return None
    query = (
        f'resource.type="k8s_container"\nresource.labels.cluster_name="{target.cluster}"\n'
        f'resource.labels.namespace_name="{target.namespace}"\nlabels."k8s-pod/keras-remote/job"="{job_name}"'
    )
    since = datetime.fromtimestamp(start, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return f"{_CONSOLE}/logs/query;query={quote(query, safe='')};startTime={since}?project={_part(target.project)}"


def folder_url(uri: str) -> str | None:
    return f"{_CONSOLE}/storage/browser/{quote(uri.removeprefix('gs://'))}" if uri.startswith("gs://") else None


def _part(text: str | None) -> str:
    return quote(text or "", safe=":")
