"""
A stand-in for Kueue, with one queue. It suspends and resumes real Jobs, and says why only on their Workloads.

It has no webhook, so a Job that must not run before it is admitted has to be created suspended.
"""

import contextlib
import json

from airflow_keras_remote.backends.kubernetes.labels import owned_by
from tests.support.controllers import StandIn, holds
from tests.support.waiting import eventually

QUEUE = "research"
PODS = 2
_SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "workloads.kueue.x-k8s.io"},
    "spec": {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"plural": "workloads", "kind": "Workload"},
        "versions": [
            {"name": "v1beta2", "served": True, "storage": True, "schema": _SCHEMA, "subresources": {"status": {}}}
        ],
    },
}


class Kueue(StandIn):
    used_by_others = 0
    preempts = False
    """Set it to evict the next admitted job once."""

    def reconcile(self):
        for job in self._request("GET", "jobs?labelSelector=kueue.x-k8s.io/queue-name")["items"]:
            metadata = job["metadata"]
            label = {"kueue.x-k8s.io/job-uid": metadata["uid"]}
            if found := self._list("workloads", label):
                self._reconcile_job(job, found[0])
            else:
                owner = owned_by({**job, "apiVersion": "batch/v1", "kind": "Job"})
                spec = {"active": True, "queueName": metadata["labels"]["kueue.x-k8s.io/queue-name"]}
                named = {"name": f"job-{metadata['name']}", "labels": label, **owner}
                workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": named, "spec": spec}
                self._request("POST", "workloads", workload)

    def _reconcile_job(self, job, workload):
        if holds(workload, "Evicted") and holds(workload, "QuotaReserved"):
            # Pods that are terminating are no longer active, so the quota is free while they still run.
            if not job["status"].get("active"):
                said = next(each["message"] for each in workload["status"]["conditions"] if each["type"] == "Evicted")
                self._set_condition(workload, "QuotaReserved", False, "Pending", said)
                self._set_condition(workload, "Admitted", False, "NoReservation", "The workload has no reservation")
        elif holds(workload, "QuotaReserved"):
            if not workload["spec"]["active"]:
                self._evict(job, workload, "Deactivated", "The workload is deactivated")
            elif self.preempts:
                self.preempts = False
                why = (
                    "Preempted to accommodate a workload (UID: 1, JobUID: 2) due to prioritization in the ClusterQueue"
                )
                self._evict(job, workload, "Preempted", why)
        elif workload["spec"]["active"]:
            refusal = self._refusal(workload["spec"]["queueName"], job["spec"]["parallelism"])
            self._set_condition(workload, "QuotaReserved", not refusal, *(refusal or ("QuotaReserved", "Reserved")))
            if not refusal:
                self._set_condition(workload, "Evicted", False, "QuotaReserved", "Previously evicted")
                self._set_condition(workload, "Admitted", True, "Admitted", "The workload is admitted")
            self._suspend(job, bool(refusal))

    def _refusal(self, queue, pods):
        lead = "couldn't assign flavors to pod set main: insufficient"
        if queue != QUEUE:
            return "Inadmissible", f"LocalQueue {queue} doesn't exist"
        if pods > PODS:
            sums = f"previously considered podsets requests (0) + current podset request ({pods})"
            return "Pending", f"{lead} quota for pods in flavor default, {sums} > maximum capacity ({PODS})"
        if (more := self.used_by_others + pods - PODS) > 0:
            return "Pending", f"{lead} unused quota for pods in flavor default, {more} more needed"
        return None

    def _evict(self, job, workload, reason, message):
        self._set_condition(workload, "Evicted", True, reason, message)
        self._suspend(job, True)

    def _suspend(self, job, value):
        self._request("PATCH", f"jobs/{job['metadata']['name']}", {"spec": {"suspend": value}})


@contextlib.contextmanager
def installed_kueue(cluster, namespace):
    """For a test marked ``whole_cluster``: the others expect a cluster without Kueue."""
    cluster.kubectl("apply", "--filename", "-", input=json.dumps(_CRD))
    try:
        eventually(lambda: "kueue" in cluster.kubectl("api-versions"))
        with Kueue(cluster, namespace).running() as kueue:
            yield kueue
    finally:
        cluster.kubectl("delete", "crd", _CRD["metadata"]["name"])
