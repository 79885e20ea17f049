"""An attempt as a JobSet, with one Job for each slice."""

from __future__ import annotations

from airflow_keras_remote.backends.kubernetes import job
from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.labels import top_metadata, workload_marks
from airflow_keras_remote.backends.kubernetes.merge import merge
from airflow_keras_remote.backends.kubernetes.placement import NODE_POOL, spans_hosts
from airflow_keras_remote.backends.kubernetes.pod import Layout, pod_template
from airflow_keras_remote.lifecycle.backend import Workload

LAYOUT = Layout(job.LAYOUT.index_label, "jobset.sigs.k8s.io/job-index", "-slice-0-0")


def manifest(workload: Workload) -> Manifest:
    each = job.indexed(workload, workload.spec.hosts_per_slice, pod_template(workload, LAYOUT))
    return job_set(workload, {"replicatedJobs": [slices(workload, "slice", each)]})


def job_set(workload: Workload, spec: Manifest) -> Manifest:
    common = {
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True, "subdomain": workload.name},
        # A restart is a new attempt, with records and logs of its own.
        "failurePolicy": {"maxRestarts": 0},
        "ttlSecondsAfterFinished": job.TTL_SECONDS,
    }
    kind = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    return {**kind, "metadata": top_metadata(workload), "spec": common | spec}


def replicated(workload: Workload, name: str, replicas: int, job_spec: Manifest) -> Manifest:
    metadata = {"labels": workload_marks(workload)["labels"]}
    return {"name": name, "replicas": replicas, "template": {"metadata": metadata, "spec": job_spec}}


def slices(workload: Workload, name: str, job_spec: Manifest) -> Manifest:
    exclusive = {"metadata": {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": NODE_POOL}}}
    jobs = replicated(workload, name, workload.spec.slices, job_spec)
    return merge(jobs, {"template": exclusive}) if spans_hosts(workload) else jobs
