"""An attempt as the user's own manifest: a Job or a JobSet, and the objects that go with it."""

from __future__ import annotations

from airflow_keras_remote.backends.kubernetes import job
from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.labels import WORKLOAD_LABEL, workload_marks
from airflow_keras_remote.backends.kubernetes.pod import literal
from airflow_keras_remote.backends.kubernetes.renaming import NAME_LABELS, renamed_documents
from airflow_keras_remote.lifecycle.backend import Workload
from airflow_keras_remote.spec.manifest import COMPANION_RESOURCES, job_templates

# What the cluster adds to an object, and so is in a manifest that was exported from one.
_SERVER_FIELDS = ("generateName", "uid", "resourceVersion", "creationTimestamp", "managedFields", "ownerReferences")
_SERVER_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_CONTROLLERS_LABELS = ("batch.kubernetes.io/", "jobset.sigs.k8s.io/", *NAME_LABELS)


def manifest(workload: Workload) -> Manifest:
    top = _documents(workload)[0]
    for each in job_templates(top):
        _adopt_job(each.spec, workload)
    for replicated in top["spec"].get("replicatedJobs", ()) if top["kind"] == "JobSet" else ():
        _label(replicated["template"], workload)
        # The set would run a Job again that had removed itself.
        replicated["template"]["spec"].pop("ttlSecondsAfterFinished", None)
    # Its conditions are the only evidence of how it ended, so it must not remove itself before they are read.
    top["spec"]["ttlSecondsAfterFinished"] = max(top["spec"].get("ttlSecondsAfterFinished") or 0, job.TTL_SECONDS)
    return top


def companions(workload: Workload) -> list[tuple[str, Manifest]]:
    top, *others = _documents(workload)
    pods = [(each.spec["template"].get("metadata") or {}).get("labels") or {} for each in job_templates(top)]
    for service in (each for each in others if each["kind"] == "Service"):
        selector = (service.get("spec") or {}).get("selector")
        # Otherwise it would also select the pods of another run.
        if selector and any(_selects(selector, labels) for labels in pods):
            selector[WORKLOAD_LABEL] = workload.name
    return [(COMPANION_RESOURCES[each["kind"]], each) for each in others]


def _documents(workload: Workload) -> list[Manifest]:
    assert workload.spec.manifest
    documents = renamed_documents(workload.spec.manifest, workload.name, workload.round.place.namespace)
    for document in documents:
        document.pop("status", None)
        metadata = _label(document, workload)
        metadata["annotations"] = {**(metadata.get("annotations") or {}), **workload_marks(workload)["annotations"]}
        for field in _SERVER_FIELDS:
            metadata.pop(field, None)
    return documents


def _label(holder: Manifest, workload: Workload) -> Manifest:
    metadata: Manifest = holder.get("metadata") or {}
    labels = {name: value for name, value in (metadata.get("labels") or {}).items() if name not in _SERVER_LABELS}
    holder["metadata"] = metadata = {**metadata, "labels": labels | workload_marks(workload)["labels"]}
    return metadata


def _adopt_job(spec: Manifest, workload: Workload) -> None:
    _label(spec["template"], workload)
    # The cluster makes a selector that no other run's pods match.
    spec.pop("selector", None)
    spec.pop("manualSelector", None)
    seconds = job.lifetime(workload)
    spec["activeDeadlineSeconds"] = min(int(spec.get("activeDeadlineSeconds") or seconds), seconds)
    spec.setdefault("podReplacementPolicy", job.REPLACEMENT_POLICY)
    for container in spec["template"]["spec"]["containers"]:
        env = container.get("env") or []
        if all(variable.get("name") != "GCS_OUTPUT" for variable in env):
            # First, so that the manifest's own variables can refer to it.
            container["env"] = [{"name": "GCS_OUTPUT", "value": literal(workload.output_location)}, *env]


def _selects(selector: Manifest, labels: Manifest) -> bool:
    return all(name.startswith(_CONTROLLERS_LABELS) or labels.get(name) == value for name, value in selector.items())
