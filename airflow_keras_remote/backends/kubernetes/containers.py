"""Finds the containers of a pod that have failed, whoever put them there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from airflow_keras_remote.backends.kubernetes.api import Manifest

_PATHWAYS_PREFIX = "pathways-"
# A sidecar may fail once or twice while what it needs is still starting.
_RESTARTS_ALLOWED = 2


@dataclass(frozen=True)
class Failure:
    name: str
    ending: Manifest
    """The ``terminated`` part of the container's status."""
    restarts: int
    is_down: bool
    was_replaced: bool
    """The container has run again since, so this is in its previous log."""

    @property
    def keeps_ending(self) -> bool:
        return self.is_down and self.restarts >= (1 if self.name.startswith(_PATHWAYS_PREFIX) else _RESTARTS_ALLOWED)

    def describe(self, verb: str) -> str:
        output = self.ending.get("message", "").strip()
        how = f"with code {self.ending['exitCode']} ({self.ending.get('reason')})"
        return f"The container {self.name} {verb}, {how}{': ' if output else '.'}{output}"


def statuses(pod: Manifest) -> list[Manifest]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def native_sidecars(pod: Manifest) -> set[str]:
    return {each["name"] for each in pod["spec"].get("initContainers", []) if each.get("restartPolicy")}


def failures(pod: Manifest) -> Iterator[Failure]:
    """Leaves out the containers that the kubelet stopped, as it does when a pod is deleted, evicted or finished."""
    is_stopped = "deletionTimestamp" in pod["metadata"] or bool(pod.get("status", {}).get("reason"))
    work_has_ended = any("terminated" in each["state"] for each in pod.get("status", {}).get("containerStatuses", []))
    for each in statuses(pod):
        now, before = each["state"].get("terminated"), each.get("lastState", {}).get("terminated")
        was_stopped = is_stopped or (work_has_ended and each["name"] in native_sidecars(pod))
        ending = now if now and not was_stopped else before
        if not ending or ending.get("reason") == "ContainerStatusUnknown":
            continue
        # Pathways' servers never end by themselves.
        if ending["exitCode"] or (each["name"].startswith(_PATHWAYS_PREFIX) and each["restartCount"]):
            is_down = "running" not in each["state"] and not was_stopped
            yield Failure(each["name"], ending, each["restartCount"], is_down, ending is before)
