"""
Stand-ins for the JobSet and LeaderWorkerSet controllers and their webhooks. They make real Jobs and StatefulSets.

The CRDs are the real ones, and are not in this repository: see tests/cluster/README.md.
"""

import contextlib
import copy
import json
import os
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

from airflow_keras_remote.backends.kubernetes.labels import owned_by
from airflow_keras_remote.backends.kubernetes.merge import merge
from tests.cluster.cluster import CACHE, REPOSITORY
from tests.cluster.commands import locked
from tests.support.waiting import eventually

CRDS = Path(os.environ.get("KERAS_REMOTE_TEST_CRDS") or REPOSITORY.parent / "shared" / "facts" / "crds")
JOB_SET, LWS = "jobset.sigs.k8s.io", "leaderworkerset.sigs.k8s.io"
GATE = [{"name": "example.com/webhook"}]
JOB_DEFAULTS = {"spec": {"completionMode": "Indexed", "template": {"spec": {"restartPolicy": "OnFailure"}}}}
PATHS = {
    "jobs": "apis/batch/v1",
    "statefulsets": "apis/apps/v1",
    "jobsets": "apis/jobset.x-k8s.io/v1alpha2",
    "leaderworkersets": "apis/leaderworkerset.x-k8s.io/v1",
    "events": "apis/events.k8s.io/v1",
    "workloads": "apis/kueue.x-k8s.io/v1beta2",
}


class Refused(Exception):
    pass


class StandIn:
    """Reconciles one namespace, again and again, on a thread."""

    def __init__(self, cluster, namespace):
        self._pool, self._namespace = cluster.api_client.rest_client.pool_manager, namespace
        self._configuration = cluster.api_client.configuration

    @contextlib.contextmanager
    def running(self):
        stop, errors = threading.Event(), []

        def run():
            while not stop.wait(0.3):
                try:
                    self.reconcile()
                except Exception as error:
                    errors.append(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
        assert not errors

    def _set_condition(self, item, kind, value, reason, message, **more):
        condition = {"type": kind, "status": str(value), "reason": reason, "message": message}
        status = item.setdefault("status", {})
        others = [each for each in status.get("conditions", []) if each["type"] != kind]
        status["conditions"] = [*others, {**condition, "lastTransitionTime": item["metadata"]["creationTimestamp"]}]
        path = f"{item['kind'].lower()}s/{item['metadata']['name']}/status"
        self._request("PATCH", path, {"status": {"conditions": status["conditions"], **more}})

    def _list(self, resource, selector):
        ((label, value),) = selector.items()
        return self._request("GET", f"{resource}?labelSelector={label}%3D{value}")["items"]

    def _request(self, method, path, body=None):
        group = PATHS.get(path.partition("?")[0].partition("/")[0], "api/v1")
        headers = {each["key"]: each["value"] for each in self._configuration.auth_settings().values()}
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        url = f"{self._configuration.host}/{group}/namespaces/{self._namespace}/{path}"
        reply = self._pool.request(method, url, body=body and json.dumps(body), headers=headers)
        if reply.status >= 300 and reply.status not in (404, 409):
            raise Refused(json.loads(reply.data)["message"])
        return {"items": [], **(json.loads(reply.data) if reply.status < 300 else {})}


class Controllers(StandIn):
    def reconcile(self):
        for resource, reconcile in (("jobsets", self._job_set), ("leaderworkersets", self._leader_worker_set)):
            for item in self._request("GET", resource)["items"]:
                reconcile(item)

    def _job_set(self, job_set):
        name, spec = job_set["metadata"]["name"], job_set["spec"]
        if job_set.get("status", {}).get("terminalState"):
            return None
        check_job_set_names(job_set)
        selector = {f"{JOB_SET}/jobset-name": name}
        jobs = {job["metadata"]["name"]: job for job in self._list("jobs", selector)}
        targets = spec.get("successPolicy", {}).get("targetReplicatedJobs")
        deciding = [
            f"{name}-{each['name']}-{index}"
            for each in spec["replicatedJobs"]
            for index in range(each["replicas"])
            if not targets or each["name"] in targets
        ]
        # The cause stays on the Job: the set names only which one it was.
        if failed := next((each for each, job in jobs.items() if holds(job, "Failed")), None):
            reason, why = ("FailedJobs", "one or more job failures")
            if "failurePolicy" in spec:
                reason, why = "ReachedMaxRestarts", "reaching max number of restarts"
            return self._end(
                job_set, jobs, "Failed", reason, f"jobset failed due to {why} (first failed job: {failed})"
            )
        if all(holds(jobs.get(each, {}), "Complete") for each in deciding):
            return self._end(job_set, jobs, "Completed", "AllJobsCompleted", "jobset completed successfully")
        suspended = spec.get("suspend", False)
        if suspended != holds(job_set, "Suspended"):
            said = ("SuspendedJobs", "jobset is suspended") if suspended else ("ResumeJobs", "jobset is resumed")
            self._set_condition(job_set, "Suspended", suspended, *said)
        subdomain = spec.get("network", {}).get("subdomain", name)
        try:
            if not jobs:
                self._service(job_set, subdomain, selector)
        except Refused as error:
            return self._warn(job_set, "HeadlessServiceCreationFailed", str(error))
        for each in spec["replicatedJobs"]:
            for index in range(each["replicas"]):
                job = jobs.get(job_name := f"{name}-{each['name']}-{index}")
                if job is None:
                    labels = {f"{JOB_SET}/replicatedjob-name": each["name"], f"{JOB_SET}/job-index": str(index)}
                    ours = {"metadata": {"labels": selector | labels}}
                    pod = merge(ours, {"spec": {"subdomain": subdomain}})
                    own = {"metadata": {"name": job_name, **owned_by(job_set)}, "spec": {"suspend": suspended}}
                    job = merge(JOB_DEFAULTS, each["template"], ours, own, {"spec": {"template": pod}})
                    try:
                        self._request("POST", "jobs", job)
                    except Refused as error:
                        # It writes no status, and tries again for ever.
                        note = f'job "{job_name}" creation failed with error: {error}'
                        return self._warn(job_set, "JobCreationFailed", note)
                elif job["spec"]["suspend"] != suspended:
                    self._request("PATCH", f"jobs/{job_name}", {"spec": {"suspend": suspended}})
            ready = jobs.get(f"{name}-{each['name']}-0", {}).get("status", {}).get("ready")
            if spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder" and not ready:
                break
        return None

    def _end(self, job_set, jobs, kind, reason, message):
        self._set_condition(job_set, kind, True, reason, message, terminalState=kind)
        for name, job in jobs.items():
            if not holds(job, "Failed") and not holds(job, "Complete"):
                self._request("DELETE", f"jobs/{name}", {"propagationPolicy": "Foreground"})

    def _warn(self, item, reason, note):
        (regarding,) = owned_by(item)["ownerReferences"]
        event = {
            "metadata": {"name": f"{regarding['name']}.{reason.lower()}"},
            "regarding": {**regarding, "namespace": self._namespace},
            "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "reportingController": "jobset.x-k8s.io/stand-in",
            "reportingInstance": "stand-in",
            "action": "Reconciling",
        }
        self._request("POST", "events", {**event, "type": "Warning", "reason": reason, "note": note[:1024]})

    def _leader_worker_set(self, lws):
        name, group = lws["metadata"]["name"], lws["spec"]["leaderWorkerTemplate"]
        assert len(name) <= 51
        selector = {f"{LWS}/name": name}
        if not self._list("statefulsets", selector):
            self._service(lws, name, selector)
            workers = [(f"{name}-{index}", group["size"] - 1, 1) for index in range(lws["spec"]["replicas"])]
            for set_name, replicas, start in [(name, lws["spec"]["replicas"], 0), *workers]:
                labels = selector | {"stand-in/set": set_name}
                template = copy.deepcopy(group["workerTemplate"])
                template = merge(template, {"metadata": {"labels": labels}, "spec": {"schedulingGates": GATE}})
                spec = {"serviceName": name, "replicas": replicas, "ordinals": {"start": start}, "template": template}
                spec |= {"selector": {"matchLabels": labels}, "podManagementPolicy": "Parallel"}
                metadata = {"name": set_name, "labels": selector, **owned_by(lws)}
                self._request("POST", "statefulsets", {"metadata": metadata, "spec": spec})
        # The real one labels each pod from a webhook.
        for pod in self._list("pods", selector):
            if pod["spec"].get("schedulingGates") == GATE:
                index, worker, *_ = [*pod["metadata"]["name"].removeprefix(f"{name}-").split("-"), "0"]
                labels = {f"{LWS}/group-index": index, f"{LWS}/worker-index": worker}
                patch = {"metadata": {"labels": labels}, "spec": {"schedulingGates": None}}
                self._request("PATCH", f"pods/{pod['metadata']['name']}", patch)

    def _service(self, owner, name, selector):
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        self._request("POST", "services", {"metadata": {"name": name, **owned_by(owner)}, "spec": spec})


def holds(item, kind):
    return any(
        each["type"] == kind and each["status"] == "True" for each in item.get("status", {}).get("conditions", [])
    )


def check_job_set_names(job_set):
    """The limits that the real webhook enforces, and the schema does not."""
    name, spec = job_set["metadata"]["name"], job_set["spec"]
    for each in spec["replicatedJobs"]:
        last_pod = f"{name}-{each['name']}-{each['replicas'] - 1}-{each['template']['spec'].get('completions', 1) - 1}"
        assert len(last_pod) + 6 <= 63, last_pod
    if "coordinator" in spec:
        assert len(f"{name}-{spec['coordinator']['replicatedJob']}-0-0.{name}") <= 63, name


@pytest.fixture
def crds(cluster):
    def served():
        return {"jobset.x-k8s.io/v1alpha2", "leaderworkerset.x-k8s.io/v1"} <= set(
            cluster.kubectl("api-versions").split()
        )

    files = sorted(CRDS.glob("*.x-k8s.io_*.yaml"))
    if len(files) < 2:
        pytest.skip("The JobSet and LeaderWorkerSet CRDs are not in KERAS_REMOTE_TEST_CRDS.")
    with locked(CACHE / "crds.lock"):
        if not served():
            for file in files:
                cluster.kubectl("apply", "--server-side", "--filename", file)
            eventually(served)


@pytest.fixture
def controllers(crds, cluster, namespace):
    with Controllers(cluster, namespace).running() as controllers:
        yield controllers
