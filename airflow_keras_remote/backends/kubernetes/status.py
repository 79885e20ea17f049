"""Reads what a workload's and its pods' status mean for us."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import datetime
from typing import Literal

from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.containers import failures, native_sidecars, statuses
from airflow_keras_remote.backends.kubernetes.pathways import WORKER
from airflow_keras_remote.backends.kubernetes.pod import CONTAINER
from airflow_keras_remote.backends.kubernetes.workloads import kind_of
from airflow_keras_remote.lifecycle.backend import Observation, Pod
from airflow_keras_remote.lifecycle.verdict import QUEUED
from airflow_keras_remote.spec.manifest import job_templates
from airflow_keras_remote.spec.options import JobSpec

_NO_SUCH_IMAGE = re.compile(r"code = NotFound|: not found|manifest unknown|no match for platform")
_NO_ACCESS = re.compile(r"40[13] (Unauthorized|Forbidden)|access denied|denied:")
# Our Secret follows its Job by a moment, and a permission that was just granted takes a while to arrive.
MISCONFIGURED_SECONDS = 60
_OVER_OWN_LIMIT = re.compile(r"Usage of EmptyDir volume|ephemeral local storage usage|local ephemeral storage limit")
_GROUP_LABEL = "jobset.sigs.k8s.io/replicatedjob-name"


def read_observation(job: Manifest | None, pods: list[Manifest], spec: JobSpec | None) -> Observation:
    """:param spec: None for a Job that is no attempt."""
    in_order = sorted(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
    hosts = (_host(pod, position, spec) if spec else position for position, pod in enumerate(in_order))
    seen = tuple(_read_pod(pod, host, spec) for pod, host in zip(in_order, hosts, strict=True))
    if job is None or "deletionTimestamp" in job["metadata"]:
        return Observation(pods=seen)
    conditions = conditions_of(job)
    failure = _failure(job)
    evictions = (_if_true(conditions_of(pod), "TerminationTarget") for pod in pods)
    deactivated = next((each for each in evictions if "DueToDeactivated" in each.get("reason", "")), None)
    ended: Literal["complete", "failed", "deadline"] | None = None
    if failure:
        ended = "deadline" if failure.get("reason") == "DeadlineExceeded" else "failed"
    elif any(_if_true(conditions, name) for name in ("Complete", "Completed", "SuccessCriteriaMet")):
        ended = "complete"
    return Observation(
        exists=True,
        pods=seen,
        ended=ended,
        suspended=bool(job["spec"].get("suspend")) and not ended,
        was_suspended="Suspended" in conditions,
        message=sentence(failure.get("message", "")),
        stopped=f"Its Kueue Workload was deactivated: {sentence(deactivated.get('message', ''))}"
        if deactivated
        else "",
    )


def with_children(seen: Observation, jobs: list[Manifest], spec: JobSpec) -> Observation:
    """A JobSet says only that one of its Jobs has failed, and only once that Job's pods have stopped."""
    for job in jobs:
        failure = _failure(job)
        message = f"The Job {job['metadata']['name']} failed: {sentence(failure.get('message', ''))}"
        if failure.get("reason") == "DeadlineExceeded":
            return replace(seen, ended="deadline", message=message)
        if failure and spec.pathways and job["metadata"]["labels"].get(_GROUP_LABEL) == WORKER:
            return replace(seen, ended="crashed", message=message)
        if failure and seen.ended:
            seen = replace(seen, message=message)
    return seen


def is_gated(pod: Manifest) -> bool:
    return any(gate["name"].startswith("kueue.") for gate in pod["spec"].get("schedulingGates", []))


def _failure(job: Manifest) -> Manifest:
    conditions = conditions_of(job)
    return _if_true(conditions, "Failed") or _if_true(conditions, "FailureTarget")


def sentence(text: str) -> str:
    return f"{text.strip().rstrip('.')}." if text.strip() else ""


def _host(pod: Manifest, position: int, spec: JobSpec) -> int | None:
    labels, layout = pod["metadata"].get("labels", {}), kind_of(spec).layout
    if spec.pathways and labels.get(_GROUP_LABEL) == WORKER:
        return None
    if spec.manifest and layout.slice_label:
        before = 0
        for each in job_templates(spec.manifest):
            if each.name == labels.get(_GROUP_LABEL):
                before += int(labels.get(layout.slice_label, 0)) * each.completions
                return before + int(labels.get(layout.index_label, 0))
            before += each.replicas * each.completions
        return position
    return int(labels.get(layout.slice_label, 0)) * spec.hosts_per_slice + int(labels.get(layout.index_label, position))


def _read_pod(pod: Manifest, host: int | None, spec: JobSpec | None) -> Pod:
    metadata, status, conditions = pod["metadata"], pod.get("status", {}), conditions_of(pod)
    is_manifest = bool(spec and spec.manifest)
    has_runner = spec is not None and not is_manifest and host is not None
    is_final = status.get("phase") in ("Succeeded", "Failed")
    container = _deciding_container(pod, has_runner)
    ended = container.get("state", {}).get("terminated")
    if has_runner:
        # A LeaderWorkerSet starts the container again, and it then runs nothing.
        ended = container.get("lastState", {}).get("terminated") or ended
        # It also starts again an init container that has failed.
        ended = ended if is_final or container.get("name") == CONTAINER else None
    has_ended = is_final or bool(ended and has_runner)
    has_begun = "running" in container.get("state", {})
    # How the deciding container ended is told in its own right.
    ignored = {container.get("name") if has_ended else None, CONTAINER if has_runner else None}
    others = [each for each in failures(pod) if each.name not in ignored]
    # A manifest has its own policy for containers that fail.
    looping = None if is_manifest else next((each for each in others if each.keeps_ending), None)
    state: Literal["waiting", "running", "ended"] = "waiting"
    message, timeout = "", None
    # With a runner only our container counts, whatever runs beside it.
    if has_ended:
        state, message = "ended", _last_words(ended or {}, status)
    elif looping and (looping.name.startswith("pathways-") or not (has_runner and has_begun)):
        message, timeout = looping.describe("keeps ending"), 0.0
    elif is_gated(pod):
        message = QUEUED
    elif has_begun or (not has_runner and _has_run(container)):
        state = "running"
    else:
        message, timeout = _why_waiting(pod, conditions, container)
        message = others[0].describe("has ended") if others and timeout is None else message
    disruption = _if_true(conditions, "DisruptionTarget") or _if_true(conditions, "TerminationTarget")
    over_limit = status.get("reason") == "Evicted" and _OVER_OWN_LIMIT.search(status.get("message", ""))
    return Pod(
        host=host,
        uid=metadata["uid"],
        name=metadata["name"],
        state=state,
        message=message,
        timeout=timeout,
        exit_code=ended["exitCode"] if ended else None,
        out_of_memory=bool(ended and ended.get("reason") == "OOMKilled"),
        disruption=sentence(disruption.get("message") or disruption.get("reason", "")),
        over_limit=sentence(status["message"]) if over_limit else "",
        has_failed=status.get("phase") == "Failed",
        may_be_evicted=not is_final and "deletionTimestamp" not in metadata,
        server_crash=others[0].describe("had ended") if others else "",
        container=container.get("name", "") if len(statuses(pod)) > 1 else "",
        containers=tuple(each["name"] for each in statuses(pod)),
        # The node controller turns only the first of these off. A kubelet that is alive turns off both.
        unreachable=not _if_true(conditions, "Ready") and bool(_if_true(conditions, "ContainersReady")),
        gone_by=_time(metadata.get("deletionTimestamp")),
        scheduled_at=_time(_if_true(conditions, "PodScheduled").get("lastTransitionTime")),
        image=_digest_that_ran(pod, container) if has_runner else "",
    )


def _deciding_container(pod: Manifest, has_runner: bool) -> Manifest:
    status = pod.get("status", {})
    containers: list[Manifest] = status.get("containerStatuses", [])
    if has_runner:
        containers = [each for each in containers if each["name"] == CONTAINER]
    setup = [each for each in status.get("initContainerStatuses", []) if each["name"] not in native_sidecars(pod)]
    failed = [each for each in (*setup, *containers) if each["state"].get("terminated", {}).get("exitCode")]
    waiting = [each for each in containers if "waiting" in each["state"]]
    return next(iter(failed or waiting or containers), {})


def _digest_that_ran(pod: Manifest, container: Manifest) -> str:
    """A node that has the same image under two names may report the other, which a later attempt could not pull."""
    ran: str = container.get("imageID", "").rpartition("://")[2]
    asked = next(each["image"] for each in pod["spec"]["containers"] if each["name"] == CONTAINER)
    return ran if "@sha256:" in ran and _repository(ran) == _repository(asked) else ""


def _repository(image: str) -> str:
    return re.sub(r"(:[^/:@]+)?(@.*)?$", "", image, count=1).removeprefix("docker.io/").removeprefix("library/")


def _has_run(container: Manifest) -> bool:
    return "terminated" in container.get("state", {}) or "terminated" in container.get("lastState", {})


def _last_words(ended: Manifest, status: Manifest) -> str:
    message: str = status.get("message") or ended.get("message") or ""
    if ended.get("reason") == "StartError" and '"python3"' in message:
        return "The image has no python3 on its PATH. Install one, or give a whole Job manifest as body=."
    return message


def _why_waiting(pod: Manifest, conditions: dict[str, Manifest], container: Manifest) -> tuple[str, float | None]:
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("status") == "False":
        # The scheduler's thoughts on preemption change often and say nothing new.
        reason = re.split(r" (?:preemption:|no new claims)", scheduled.get("message", ""))[0]
        return f"No node can take it yet: {sentence(reason or scheduled.get('reason', ''))}", None
    for each in statuses(pod):
        waiting = each["state"].get("waiting", {})
        reason, message = waiting.get("reason", ""), waiting.get("message", "")
        if reason in ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"):
            text = f"The image {each['image']} cannot be pulled: {sentence(message.rpartition('ErrImagePull: ')[2])}"
            if reason in ("InvalidImageName", "ErrImageNeverPull") or _NO_SUCH_IMAGE.search(message):
                return text, 0
            return text, MISCONFIGURED_SECONDS if _NO_ACCESS.search(message) else None
        if reason in ("CreateContainerConfigError", "CreateContainerError"):
            return f"The container cannot be created: {sentence(message)}", MISCONFIGURED_SECONDS
    return "The image is being pulled and the container created." if container else "", None


def conditions_of(manifest: Manifest) -> dict[str, Manifest]:
    return {condition["type"]: condition for condition in manifest.get("status", {}).get("conditions") or []}


def _if_true(conditions: dict[str, Manifest], name: str) -> Manifest:
    condition = conditions.get(name, {})
    return condition if condition.get("status") == "True" else {}


def _time(stamp: str | None) -> float | None:
    return datetime.fromisoformat(stamp).timestamp() if stamp else None
