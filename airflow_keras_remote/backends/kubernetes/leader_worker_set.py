"""An attempt as a LeaderWorkerSet, with one group for each slice."""

from __future__ import annotations

from airflow_keras_remote.backends.kubernetes import job
from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.labels import top_metadata, workload_marks
from airflow_keras_remote.backends.kubernetes.placement import NODE_POOL, spans_hosts
from airflow_keras_remote.backends.kubernetes.pod import Layout, pod_template
from airflow_keras_remote.lifecycle.backend import Workload

_PREFIX = "leaderworkerset.sigs.k8s.io"
LAYOUT = Layout(f"{_PREFIX}/worker-index", f"{_PREFIX}/group-index", "-0")


def manifest(workload: Workload) -> Manifest:
    """Its containers always restart, so the runner runs the work once and then stays until it is deleted."""
    metadata = top_metadata(workload)
    if spans_hosts(workload):
        metadata["annotations"][f"{_PREFIX}/exclusive-topology"] = NODE_POOL
    group = {
        "size": workload.spec.hosts_per_slice,
        # Making the group again would wipe the evidence of why a container ended.
        "restartPolicy": "None",
        "workerTemplate": pod_template(workload, LAYOUT, {"spec": {"restartPolicy": "Always"}}),
    }
    spec = {"replicas": workload.spec.slices, "leaderWorkerTemplate": group}
    return {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "metadata": metadata, "spec": spec}


def timer(workload: Workload) -> Manifest:
    """A set has no deadline or TTL. This Job, which has no pods, has both, and owns the set."""
    never_made = {"restartPolicy": "Never", "containers": [{"name": "none", "image": workload.launch.image}]}
    spec = {
        "completions": 1,
        "parallelism": 0,
        "activeDeadlineSeconds": job.backstop_seconds(workload),
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": never_made},
    }
    return job.job({"name": workload.name, **workload_marks(workload)}, spec)
