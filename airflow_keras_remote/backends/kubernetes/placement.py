"""Puts a pod on the nodes that have its accelerator."""

from __future__ import annotations

from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.labels import JOB_LABEL, WORKLOAD_LABEL
from airflow_keras_remote.backends.kubernetes.merge import merge
from airflow_keras_remote.lifecycle.backend import Workload
from airflow_keras_remote.spec.accelerators import ARM_LABELS, Accelerator

NODE_POOL = "cloud.google.com/gke-nodepool"
_GKE = "cloud.google.com"
_SLICE_LABEL = "keras-remote/holds-slice"


def placement(workload: Workload, container: str) -> Manifest:
    """Return what to lay over a pod template whose ``container`` is to have the job's hardware."""
    if workload.rehearsal:
        # It asks for no chips, so nothing else would put its hosts on different nodes.
        apart = {"weight": 100, "podAffinityTerm": _own_pods(workload, "kubernetes.io/hostname")}
        return {"spec": {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}}}}
    capacity = {} if workload.round.place.rehearse else _capacity(workload.spec.capacity or "")
    return merge(_hardware(workload, container), capacity, _whole_pool(workload) if spans_hosts(workload) else {})


def pod_priority(workload: Workload) -> str | None:
    """In a queue, priority is Kueue's to apply."""
    return None if workload.spec.queue_name else workload.spec.priority_class


def spans_hosts(workload: Workload) -> bool:
    """Whether each of its slices is a whole node pool."""
    return workload.spec.accelerator.hosts > 1 and not workload.rehearsal


def chip_resource(accelerator: Accelerator) -> str:
    return "google.com/tpu" if accelerator.platform == "tpu" else "nvidia.com/gpu"


def node_labels(accelerator: Accelerator) -> dict[str, str]:
    if accelerator.platform == "gpu":
        return {f"{_GKE}/gke-accelerator": accelerator.label}
    return {f"{_GKE}/gke-tpu-accelerator": accelerator.label, f"{_GKE}/gke-tpu-topology": accelerator.topology}


def _hardware(workload: Workload, container: str) -> Manifest:
    accelerator = workload.spec.accelerator
    if accelerator.platform == "cpu":
        return {}
    resource = chip_resource(accelerator)
    chips = {resource: str(accelerator.chips_per_host)}
    taints = [resource, *["kubernetes.io/arch"] * (accelerator.label in ARM_LABELS)]
    containers = [{"name": container, "resources": {"requests": chips, "limits": chips}}]
    return merge(_on_nodes({}, taints), {"spec": {"containers": containers, "nodeSelector": node_labels(accelerator)}})


def _capacity(capacity: str) -> Manifest:
    if capacity == "spot":
        return _on_nodes({"gke-spot": "true"}, [f"{_GKE}/gke-spot"])
    if capacity == "flex-start":
        # Nodes that were provisioned through a queue have the taint.
        return _on_nodes({"gke-flex-start": "true"}, [f"{_GKE}/gke-queued"])
    if not capacity:
        return {}
    project, _, name = capacity.removeprefix("reservation:").rpartition("/")
    shared = {"reservation-project": project} if project else {}
    return _on_nodes({"reservation-name": name, "reservation-affinity": "specific", **shared}, [])


def _on_nodes(labels: dict[str, str], taints: list[str]) -> Manifest:
    tolerations = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in taints]
    selector = {f"{_GKE}/{name}": value for name, value in labels.items()}
    return {"spec": {"nodeSelector": selector, "tolerations": tolerations}}


def _whole_pool(workload: Workload) -> Manifest:
    """The first pod to land claims the pool. Otherwise two jobs could each take half of it, and wait for ever."""
    # By job, so that a pod left on a dead node does not keep the next attempt out.
    # Only among equals, because the scheduler cannot preempt across nodes to satisfy an anti-affinity.
    rank = pod_priority(workload) or "default"
    rivals = [
        {"key": _SLICE_LABEL, "operator": "In", "values": [rank]},
        {"key": JOB_LABEL, "operator": "NotIn", "values": [workload.job_name]},
    ]
    away = {"labelSelector": {"matchExpressions": rivals}, "namespaceSelector": {}, "topologyKey": NODE_POOL}
    terms = {"podAntiAffinity": away}
    # The other controllers keep each slice together by themselves.
    if workload.spec.workload == "job":
        terms["podAffinity"] = _own_pods(workload, NODE_POOL)
    affinity = {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]} for kind, term in terms.items()}
    return {"metadata": {"labels": {_SLICE_LABEL: rank}}, "spec": {"affinity": affinity}}


def _own_pods(workload: Workload, topology_key: str) -> Manifest:
    return {"labelSelector": {"matchLabels": {WORKLOAD_LABEL: workload.name}}, "topologyKey": topology_key}
