"""What our pods ask for, and how ``pod_override`` is laid over it."""

import pytest
from kubernetes.utils import parse_quantity

from airflow_keras_remote import Pathways
from airflow_keras_remote.backends.kubernetes.workloads import chain
from airflow_keras_remote.spec.manifest import job_templates
from tests.backends.samples import job_manifest, previewed

PATHWAYS = {"accelerator": "v6e-8", "pathways": Pathways(jax_version="0.10.2")}
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def job_specs(**options):
    ((_, top),) = chain(previewed(**options))
    return [each.spec for each in job_templates(top)]


def pod(**options):
    return job_specs(**options)[0]["template"]


def test_tolerations_with_one_key_are_all_kept_and_ours_can_be_changed():
    added = [{"key": "pool", "value": "a", "effect": effect} for effect in ("NoSchedule", "NoExecute")]
    added += [{"key": "pool", "value": "b"}, {"key": "google.com/tpu", "value": "present"}, {"operator": "Exists"}]
    longer = {"key": "node.kubernetes.io/not-ready", "tolerationSeconds": 300}
    ours = pod(accelerator="v6e-8")["spec"]["tolerations"]
    merged = pod(accelerator="v6e-8", pod_override={"spec": {"tolerations": [*added, longer]}})["spec"]["tolerations"]
    assert merged == [ours[0] | longer, *ours[1:], *added]


def test_a_variable_or_volume_from_another_source_replaces_ours():
    env = [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
    env += [{"name": "B", "value": "1"}, {"name": "B", "value": "$(B):2"}]
    shm = {"name": "keras-remote-shm", "hostPath": {"path": "/dev/shm"}}
    spec = pod(env={"A": "a"}, pod_override={"spec": {"containers": [{"name": "base", "env": env}], "volumes": [shm]}})[
        "spec"
    ]
    assert (spec["containers"][0]["env"][-3:], spec["volumes"][1]) == (env, shm)


@pytest.mark.parametrize("options", [{}, {"accelerator": "v6e-8", "num_slices": 2}, PATHWAYS, {"body": job_manifest()}])
def test_no_job_replaces_a_pod_that_still_runs(options):
    assert {each["podReplacementPolicy"] for each in job_specs(**options)} == {"Failed"}


@pytest.mark.parametrize(
    ("options", "annotation"),
    [
        ({}, "false"),
        ({"accelerator": "v6e-4"}, "false"),
        ({"accelerator": "l4", "num_hosts": 2}, "false"),
        ({**PATHWAYS, "capacity": "spot"}, "false"),
        ({"pod_override": {"metadata": {"annotations": {SAFE_TO_EVICT: "true"}}}}, "true"),
        ({"capacity": "spot"}, None),
        ({"pod_override": {"spec": {"nodeSelector": {"cloud.google.com/gke-spot": "true"}}}}, None),
        ({"accelerator": "v6e-8"}, None),
    ],
)
def test_the_autoscaler_is_kept_away_where_autopilot_allows_it(options, annotation):
    assert pod(**options)["metadata"]["annotations"].get(SAFE_TO_EVICT) == annotation


def test_the_pathways_head_fits_autopilot_and_never_asks_for_more_than_its_limit():
    servers = pod(**PATHWAYS)["spec"]["initContainers"]
    assert sum(parse_quantity(each["resources"]["requests"]["memory"]) for each in servers) < parse_quantity("100Gi")
    lowered = {"spec": {"initContainers": [{"name": "pathways-proxy", "resources": {"limits": {"memory": "8G"}}}]}}
    assert pod(**PATHWAYS, pod_override=lowered)["spec"]["initContainers"][1]["resources"] == {
        "limits": {"cpu": "16", "memory": "8G"}
    }
