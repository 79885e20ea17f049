"""Reads what a workload's and its pods' status mean for us."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Literal

from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.pathways import WORKER
from airflow_keras_remote.backends.kubernetes.pod import CONTAINER
from airflow_keras_remote.backends.kubernetes.workloads import kind_of
from airflow_keras_remote.lifecycle.backend import Observation, Pod
from airflow_keras_remote.lifecycle.verdict import QUEUED
from airflow_keras_remote.spec.options import JobSpec

_NO_SUCH_IMAGE = re.compile(r"code = NotFound|: not found|manifest unknown|no match for platform")
_NO_ACCESS = re.compile(r"40[13] (Unauthorized|Forbidden)|access denied|denied:")
# Our Secret follows its Job by a moment, and a permission that was just granted takes a while to arrive.
_MISCONFIGURED_SECONDS = 60


def read_observation(job: Manifest | None, pods: list[Manifest], spec: JobSpec | None) -> Observation:
    """:param spec: None for a Job that is no attempt."""
    in_order = sorted(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
    hosts = (_host(pod, position, spec) if spec else position for position, pod in enumerate(in_order))
    has_runner = spec is not None and not spec.manifest
    seen = tuple(
        _read_pod(pod, host, has_runner and host is not None) for pod, host in zip(in_order, hosts, strict=True)
    )
    if job is None or "deletionTimestamp" in job["metadata"]:
        return Observation(pods=seen)
    conditions = _conditions(job)
    failure = _if_true(conditions, "Failed") or _if_true(conditions, "FailureTarget")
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
    )


def sentence(text: str) -> str:
    return f"{text.strip().rstrip('.')}." if text.strip() else ""


def _host(pod: Manifest, position: int, spec: JobSpec) -> int | None:
    labels, layout = pod["metadata"].get("labels", {}), kind_of(spec).layout
    if spec.pathways and labels.get("jobset.sigs.k8s.io/replicatedjob-name") == WORKER:
        return None
    return int(labels.get(layout.slice_label, 0)) * spec.hosts_per_slice + int(labels.get(layout.index_label, position))


def _read_pod(pod: Manifest, host: int | None, has_runner: bool) -> Pod:
    metadata, status, conditions = pod["metadata"], pod.get("status", {}), _conditions(pod)
    container = _deciding_container(pod, has_runner)
    ended = container.get("state", {}).get("terminated")
    if has_runner:
        # A LeaderWorkerSet starts the container again, and it then runs nothing.
        ended = container.get("lastState", {}).get("terminated") or ended
    state: Literal["waiting", "running", "ended"] = "waiting"
    message, timeout = "", None
    # With a runner only our container counts, whatever runs beside it.
    if status.get("phase") in ("Succeeded", "Failed") or (ended and has_runner):
        state, message = "ended", _last_words(ended or {}, status)
    elif crash := _server_crash(status, still_down=True):
        message, timeout = crash, 0.0
    elif any(gate["name"].startswith("kueue.") for gate in pod["spec"].get("schedulingGates", [])):
        message = QUEUED
    elif ended or "running" in container.get("state", {}):
        state = "running"
    else:
        message, timeout = _why_waiting(status, conditions, container)
    disruption = _if_true(conditions, "DisruptionTarget")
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
        server_crash=_server_crash(status, still_down=False),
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
    restarting = {each["name"] for each in pod["spec"].get("initContainers", []) if each.get("restartPolicy")}
    setup = [each for each in status.get("initContainerStatuses", []) if each["name"] not in restarting]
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


def _server_crash(status: Manifest, still_down: bool) -> str:
    for each in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        ended = each["state"].get("terminated") or each.get("lastState", {}).get("terminated")
        is_up = "running" in each["state"]
        if each["name"].startswith("pathways-") and each["restartCount"] and ended and not (still_down and is_up):
            how = f"with code {ended['exitCode']} ({ended.get('reason')}): {sentence(ended.get('message', ''))}"
            return f"{each['name']} {'keeps ending' if still_down else 'had ended'}, {how}"
    return ""


def _last_words(ended: Manifest, status: Manifest) -> str:
    message: str = status.get("message") or ended.get("message") or ""
    if ended.get("reason") == "StartError" and '"python3"' in message:
        return "The image has no python3 on its PATH. Install one, or give a whole Job manifest as body=."
    return message


def _why_waiting(status: Manifest, conditions: dict[str, Manifest], container: Manifest) -> tuple[str, float | None]:
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("status") == "False":
        # The scheduler's thoughts on preemption change often and say nothing new.
        reason = re.split(r" (?:preemption:|no new claims)", scheduled.get("message", ""))[0]
        return f"No node can take it yet: {sentence(reason or scheduled.get('reason', ''))}", None
    for each in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        waiting = each["state"].get("waiting", {})
        reason, message = waiting.get("reason", ""), waiting.get("message", "")
        if reason in ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"):
            text = f"The image {each['image']} cannot be pulled: {sentence(message.rpartition('ErrImagePull: ')[2])}"
            if reason in ("InvalidImageName", "ErrImageNeverPull") or _NO_SUCH_IMAGE.search(message):
                return text, 0
            return text, _MISCONFIGURED_SECONDS if _NO_ACCESS.search(message) else None
        if reason in ("CreateContainerConfigError", "CreateContainerError"):
            return f"The container cannot be created: {sentence(message)}", _MISCONFIGURED_SECONDS
    return "The image is being pulled and the container created." if container else "", None


def _conditions(manifest: Manifest) -> dict[str, Manifest]:
    return {condition["type"]: condition for condition in manifest.get("status", {}).get("conditions") or []}


def _if_true(conditions: dict[str, Manifest], name: str) -> Manifest:
    condition = conditions.get(name, {})
    return condition if condition.get("status") == "True" else {}


def _time(stamp: str | None) -> float | None:
    return datetime.fromisoformat(stamp).timestamp() if stamp else None
