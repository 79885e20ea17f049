"""Runs an attempt on a Kubernetes cluster."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import replace

from airflow_keras_remote.backends.kubernetes.api import (
    WORKLOAD_RESOURCES,
    Forbidden,
    KubernetesApi,
    Manifest,
    Rejected,
)
from airflow_keras_remote.backends.kubernetes.labels import (
    DEPLOYMENT_LABEL,
    JOB_LABEL,
    PROXY_LABEL,
    WORKLOAD_LABEL,
    deployment_id,
    owned_by,
    owner_of,
)
from airflow_keras_remote.backends.kubernetes.log_relay import LogRelay, container_start
from airflow_keras_remote.backends.kubernetes.merge import merge
from airflow_keras_remote.backends.kubernetes.status import read_observation, sentence
from airflow_keras_remote.backends.kubernetes.workloads import chain, companions, kind_of
from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.environments import LOCAL_PREFIX
from airflow_keras_remote.lifecycle.backend import (
    Backend,
    Listed,
    Observation,
    Workload,
    WorkloadRefused,
    for_rehearsal,
)
from airflow_keras_remote.runtime.stores import open_store
from airflow_keras_remote.spec.options import JobSpec
from airflow_keras_remote.spec.target import Target

# An ordinary start needs no explanation, and so no request for events.
_USUAL_START_SECONDS = 4


class KubernetesBackend(Backend):
    poll_seconds = 12

    def __init__(self, target: Target, connect: Callable[[], KubernetesApi], name: str | None = None) -> None:
        """:param name: Identifies a cluster that has several addresses."""
        self._target = target
        self._connect = connect
        self._name = name
        self._relays: dict[str, LogRelay] = {}
        self._steady: dict[str, tuple[list[str], Observation]] = {}

    @functools.cached_property
    def api(self) -> KubernetesApi:
        return self._connect()

    @property
    def location(self) -> str:
        return f"the cluster {self._name or self.api.host}"

    def accept(self, spec: JobSpec) -> JobSpec:
        if spec.image.startswith(LOCAL_PREFIX):
            raise InvalidJobError("This image was built for the local backend. Give both tasks the same conn_id.")
        namespace = ((spec.manifest or {}).get("metadata") or {}).get("namespace")
        if namespace and namespace != self._target.namespace:
            raise InvalidJobError(
                f"The manifest names the namespace {namespace}, but the connection's is {self._target.namespace}. "
                "Remove it from the manifest, or use another connection."
            )
        if spec.proxy and not spec.proxy.place.rehearses and _cluster_of(spec.proxy.place) != _cluster_of(self._target):
            raise InvalidJobError("The job and its proxy are on different clusters. Give both the same conn_id.")
        spec = for_rehearsal(spec) if self._target.rehearse else spec
        # A round keeps the connection's fields, so find a mistake in them now, and before paying for a build.
        self.api.list("pods", limit="1")
        self.api.require(kind_of(spec).resource)
        return spec

    def create(self, workload: Workload, secrets: dict[str, str]) -> None:
        if workload.spec.manifest:
            open_store(workload.output_uri, storage=workload.round.place.storage, timeout=0).make_folder()
        ownership: Manifest = {}
        try:
            for resource, manifest in chain(workload):
                made = self.api.ensure(resource, merge(manifest, ownership)) or self.api.get(resource, workload.name)
                if made is None:
                    return
                ownership = {"metadata": owned_by(made)}
            for resource, manifest in companions(workload, secrets):
                self.api.ensure(resource, merge(manifest, ownership))
        except (Rejected, Forbidden) as error:
            raise WorkloadRefused(sentence(str(error))) from error

    def observe(self, workload: Workload) -> Observation:
        selector = f"{WORKLOAD_LABEL}={workload.name}"
        # Whatever befalls a workload whose pods all run shows in those pods, so one request will do.
        steady = self._steady.pop(workload.name, None)
        if steady and _versions(self.api.list("pods", labelSelector=selector)) == steady[0]:
            self._steady[workload.name] = steady
            return steady[1]
        # The workload first: pods that are newer than it can explain its state, and older ones could not.
        top = self.api.get(kind_of(workload.spec).resource, workload.name)
        pods = self.api.list("pods", labelSelector=selector)
        seen = read_observation(top, pods, workload.spec)
        if seen.exists and pods and all(pod.state == "running" and not pod.gone_by for pod in seen.pods):
            self._steady[workload.name] = _versions(pods), seen
        if (
            seen.exists
            and not (seen.suspended or seen.ended)
            and time.time() > workload.launch.at + _USUAL_START_SECONDS
        ):
            return self._explained(seen, workload)
        return seen

    def delete(self, workload: Workload) -> None:
        self._steady.pop(workload.name, None)
        kind = kind_of(workload.spec)
        if kind.timer:
            self.api.delete("jobs", workload.name)
        self.api.delete(kind.resource, workload.name)

    def workloads(self) -> list[Listed]:
        listed = []
        for resource in filter(self.api.serves, WORKLOAD_RESOURCES):
            for item in self.api.list(resource, labelSelector=f"{DEPLOYMENT_LABEL}={deployment_id(self._target)}"):
                metadata = item["metadata"]
                # What has an owner goes with it.
                if (owner := owner_of(metadata)) and not metadata.get("ownerReferences"):
                    delete = functools.partial(self.api.delete, resource, metadata["name"], metadata["uid"])
                    ended = bool(read_observation(item, [], None).ended)
                    job, is_proxy = metadata["labels"].get(JOB_LABEL, ""), PROXY_LABEL in metadata["labels"]
                    listed.append(Listed(metadata["name"], job, owner, is_proxy, ended, delete))
        return listed

    def relay_logs(self, workload: Workload, seen: Observation) -> None:
        assert workload.spec.manifest
        spec = workload.spec.manifest["spec"]["template"]["spec"]
        containers = [each["name"] for each in (*(spec.get("initContainers") or ()), *spec["containers"])]
        for pod in seen.pods:
            for container in containers if pod.state != "waiting" else ():
                start = container_start(pod.host or 0, pod.uid, container, has_siblings=len(containers) > 1)
                if start.uid not in self._relays:
                    self._relays[start.uid] = LogRelay(self.api, workload, pod.name, start, container)
                if not self._relays[start.uid].finished:
                    self._relays[start.uid].copy(ended=pod.state == "ended")

    def _explained(self, seen: Observation, workload: Workload) -> Observation:
        """Some waits show only in events: a quota that keeps pods from being made, a volume that will not mount."""
        if not seen.pods:
            maker = workload.name + kind_of(workload.spec).layout.first_pod.removesuffix("-0")
            return replace(seen, message=self._latest_warning(maker, "FailedCreate", "No pod can be made yet"))
        stuck = next((pod for pod in seen.pods if pod.state == "waiting" and pod.scheduled_at), None)
        warning = self._latest_warning(stuck.name, "FailedMount", "A volume is not mounted yet") if stuck else ""
        # Our own ConfigMap follows its Job by a moment, which is no news.
        if not warning or "keras-remote-runner" in warning:
            return seen
        return replace(seen, pods=tuple(replace(pod, message=warning) if pod is stuck else pod for pod in seen.pods))

    def _latest_warning(self, name: str, reason: str, lead: str) -> str:
        events = self.api.list("events", fieldSelector=f"involvedObject.name={name},reason={reason}")
        if not events:
            return ""
        message = max(events, key=lambda event: event.get("lastTimestamp") or "")["message"]
        # The rest names a pod that differs on each try, and would make the same news look new.
        return f"{lead}: {sentence(message.rpartition('is forbidden: ')[2])}"


def _versions(pods: list[Manifest]) -> list[str]:
    return [pod["metadata"]["resourceVersion"] for pod in pods]


def _cluster_of(target: Target) -> str | None:
    return target.cluster_name if target.backend == "gke" else target.kubernetes_conn_id
