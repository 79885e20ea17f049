"""An attempt as a Kubernetes Job: an Indexed one of ours, or the user's own manifest."""

from __future__ import annotations

import copy
import math

from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.labels import top_metadata, workload_marks
from airflow_keras_remote.backends.kubernetes.pod import Layout, literal, pod_template
from airflow_keras_remote.lifecycle.backend import Workload
from airflow_keras_remote.runtime.protocol import STOP_GRACE_SECONDS

LAYOUT = Layout("batch.kubernetes.io/job-completion-index", None, "-0")
# A finished workload is deleted at once by whoever follows it. This is for when Airflow is down over a weekend.
TTL_SECONDS = 3 * 86400


def manifest(workload: Workload) -> Manifest:
    if workload.spec.manifest:
        return _adopted(workload.spec.manifest, workload)
    spec = indexed(workload, workload.spec.hosts, pod_template(workload, LAYOUT))
    return job(top_metadata(workload), {**spec, "ttlSecondsAfterFinished": TTL_SECONDS})


def job(metadata: Manifest, spec: Manifest) -> Manifest:
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def indexed(workload: Workload, pods: int, template: Manifest) -> Manifest:
    return {
        "completionMode": "Indexed",
        "completions": pods,
        "parallelism": pods,
        # The hosts are one program, so they restart together, as a new attempt, or not at all.
        "backoffLimit": 0,
        "activeDeadlineSeconds": backstop_seconds(workload),
        "template": template,
    }


def backstop_seconds(workload: Workload) -> int:
    """Later than the runner's own deadline, because the runner leaves a better account."""
    return _lifetime(workload) + STOP_GRACE_SECONDS


def _lifetime(workload: Workload) -> int:
    return max(math.ceil(workload.launch.end_by - workload.launch.at), 1)


def _adopted(manifest: Manifest, workload: Workload) -> Manifest:
    job = copy.deepcopy(manifest)
    spec, template = job["spec"], job["spec"]["template"]
    for holder in (job, template):
        metadata = holder["metadata"] = holder.get("metadata") or {}
        metadata["labels"] = {**(metadata.get("labels") or {}), **workload_marks(workload)["labels"]}
    job["metadata"].pop("generateName", None)
    job["metadata"]["name"] = workload.name
    seconds = _lifetime(workload)
    spec["activeDeadlineSeconds"] = min(spec.get("activeDeadlineSeconds") or seconds, seconds)
    # Its conditions are the only evidence of how it ended, so it must not remove itself before they are read.
    spec["ttlSecondsAfterFinished"] = max(spec.get("ttlSecondsAfterFinished") or 0, TTL_SECONDS)
    for container in template["spec"]["containers"]:
        env = container.get("env") or []
        if all(variable.get("name") != "GCS_OUTPUT" for variable in env):
            # First, so that the manifest's own variables can refer to it.
            container["env"] = [{"name": "GCS_OUTPUT", "value": literal(workload.output_location)}, *env]
    return job
