"""Reads from Kueue's Workloads why it holds a job back. The job itself only looks suspended."""

from __future__ import annotations

import re
from dataclasses import replace

from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.status import conditions_of, sentence
from airflow_keras_remote.lifecycle.backend import Observation

# The conditions' reasons tell these apart only behind a feature gate, so the messages have to.
_NEVER_CLEARS = re.compile(
    r"(Local|Cluster)Queue \S+ doesn't exist"
    r"|insufficient quota for \S+ in flavor \S+ [^,;]*maximum capacity \([^)]*\)"
    r"|flavor \S+ doesn't match node affinity"
    r"|untolerated taint .*? in flavor [^\s,;]+"
    r"|resource \S+ unavailable in ClusterQueue"
)
_LEAD = re.compile(r"couldn't assign flavors to pod set \S+: ")


def with_queue_status(seen: Observation, workloads: list[Manifest]) -> Observation:
    """:param workloads: A LeaderWorkerSet has one for each group, and the others one in all."""
    for workload in workloads:
        if workload.get("spec", {}).get("active") is False:
            why = conditions_of(workload).get("Evicted", {}).get("message", "")
            said = f" Kueue says: {sentence(why)}" if why else ""
            return replace(seen, stopped=f"Its Kueue Workload {workload['metadata']['name']} was deactivated.{said}")
    reasons = sorted(set(filter(None, map(_why_held, workloads))))
    if not reasons:
        return seen
    hopeless = any(map(_never_clears, reasons))
    return replace(seen, message=f"Kueue says: {' '.join(map(sentence, reasons))}", timeout=0 if hopeless else None)


def _why_held(workload: Manifest) -> str:
    conditions = conditions_of(workload)
    quota, evicted = conditions.get("QuotaReserved", {}), conditions.get("Evicted", {})
    if quota.get("status") == "False":
        return str(quota.get("message", ""))
    if evicted.get("status") == "True":
        return str(evicted.get("message", ""))
    checks = [each for each in workload.get("status", {}).get("admissionChecks") or () if each["state"] != "Ready"]
    return " ".join(
        f"the admission check {each['name']} is {each['state']}. {each.get('message', '')}" for each in checks
    )


def _never_clears(message: str) -> bool:
    """Each flavor gives its own cause, and one that may pass is enough."""
    return not _NEVER_CLEARS.sub("", _LEAD.sub("", message)).strip(" ,;.")
