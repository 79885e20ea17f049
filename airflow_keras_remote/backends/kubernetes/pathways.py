"""An attempt as a whole Pathways workload: a head with the user's code and two servers, and workers on the TPUs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from airflow_keras_remote.backends.kubernetes import job, job_set
from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.placement import placement
from airflow_keras_remote.backends.kubernetes.pod import (
    Layout,
    from_label,
    literal,
    multislice_variables,
    pod_template,
    variables,
    with_last_words,
    workload_pod,
)
from airflow_keras_remote.lifecycle.backend import Workload
from airflow_keras_remote.spec.pathways import PROXY_PORT, Pathways

HEAD = "pathways-head"
WORKER = "pathways-worker"
PROXY = "pathways-proxy"
PROXY_LIMITS = {"cpu": "16", "memory": "100G"}
_LIMITS = {"pathways-rm": {"cpu": "8", "memory": "32G"}, PROXY: PROXY_LIMITS}
# A pod asks for its limits by default, and their sum is over the 110 GiB that Autopilot gives one.
_MEMORY_REQUESTS = {"pathways-rm": "16G", PROXY: "64G"}
LAYOUT = Layout(job_set.LAYOUT.index_label, job_set.LAYOUT.slice_label, f"-{HEAD}-0-0")
_MANAGER_PORT = 29001
_WORKER_PORT = 29005
_LARGEST_BACKOFF_LIMIT = 2**31 - 1


def manifest(workload: Workload) -> Manifest:
    assert workload.spec.pathways
    head = job_set.replicated(workload, HEAD, 1, job.indexed(workload, 1, _head(workload, workload.spec.pathways)))
    spec = {
        "coordinator": {"replicatedJob": HEAD},
        "startupPolicy": {"startupPolicyOrder": "InOrder"},
        # Workers never end by themselves.
        "successPolicy": {"operator": "All", "targetReplicatedJobs": [HEAD]},
        "replicatedJobs": [head, job_set.slices(workload, WORKER, _workers(workload, workload.spec.pathways))],
    }
    return job_set.job_set(workload, spec)


def server_addresses(workload: Workload) -> list[str]:
    """The client would block on a missing worker, and its wait would count as running."""
    name, spec = workload.name, workload.spec
    workers = (
        f"{name}-{WORKER}-{each}-{host}" for each in range(spec.slices) for host in range(spec.accelerator.hosts)
    )
    return [f"{LAYOUT.first_host(workload)}:{PROXY_PORT}", *(f"{pod}.{name}:{_WORKER_PORT}" for pod in workers)]


def server(
    name: str, image: str | None, ports: list[int], flags: Iterable[str], env: Mapping[str, str | Manifest]
) -> Manifest:
    return {
        "name": name,
        "image": image,
        "args": [f"--server_port={ports[0]}", *map(literal, flags)],
        "ports": [{"containerPort": port} for port in ports],
        "env": variables(env),
    }


def _head(workload: Workload, settings: Pathways) -> Manifest:
    head = LAYOUT.first_host(workload)
    manager_flags = [
        _scratch_flag(settings),
        "--node_type=resource_manager",
        f"--instance_count={workload.spec.slices}",
        f"--instance_type={workload.spec.accelerator.pathways_type}",
        *settings.server_flags,
    ]
    manager_env: Manifest = {"HOST_ADDRESS": head, "TPU_SKIP_MDS_QUERY": "true", **_job_set_variables()}
    manager = server("pathways-rm", settings.server_image, [_MANAGER_PORT, 29002], manager_flags, manager_env)
    elastic = [f"--num_elastic_slices={settings.elastic_slices}"] if settings.elastic_slices else []
    proxy_flags = [*_client_flags(workload, settings), *elastic, *settings.proxy_flags]
    proxy = server(PROXY, settings.proxy_image, [PROXY_PORT], proxy_flags, {"PATHWAYS_HEAD": head})
    # As sidecars, so that the Job ends when the user's code does.
    sidecars = [
        with_last_words({**each, "restartPolicy": "Always", "resources": {"limits": _LIMITS[each["name"]]}})
        for each in (manager, proxy)
    ]
    template = pod_template(workload, LAYOUT, {"spec": {"initContainers": sidecars}})
    for each in template["spec"].get("initContainers", []):
        # Not where pod_override has changed them: a request above its limit is refused.
        if each.get("name") in _LIMITS and each.get("resources") == {"limits": _LIMITS[each["name"]]}:
            each["resources"] = {**each["resources"], "requests": {"memory": _MEMORY_REQUESTS[each["name"]]}}
    return template


def _workers(workload: Workload, settings: Pathways) -> Manifest:
    env = {
        "PATHWAYS_HEAD": LAYOUT.first_host(workload),
        **multislice_variables(workload, LAYOUT),
        **_job_set_variables(),
        "XCLOUD_ENVIRONMENT": "GCP",
        "MEGASCALE_GRPC_ENABLE_XOR_TRACER": "false",
        "TPU_MIN_LOG_LEVEL": "0",
        "TF_CPP_MIN_LOG_LEVEL": "0",
    }
    flags = [*_client_flags(workload, settings), *settings.worker_flags]
    container = server(WORKER, settings.server_image, [_WORKER_PORT, 29006, 8471, 8080], flags, env)
    layers = [placement(workload, WORKER), {"spec": {"restartPolicy": "OnFailure"}}]
    hosts = workload.spec.accelerator.hosts
    spec = job.indexed(workload, hosts, workload_pod(workload, container, layers, settings.worker_override))
    # Elastic workers come and go any number of times.
    return {**spec, "backoffLimit": _LARGEST_BACKOFF_LIMIT if settings.elastic_slices else 4 * hosts}


def _client_flags(workload: Workload, settings: Pathways) -> list[str]:
    return [f"--resource_manager_address={LAYOUT.first_host(workload)}:{_MANAGER_PORT}", _scratch_flag(settings)]


def _scratch_flag(settings: Pathways) -> str:
    return f"--gcs_scratch_location={settings.scratch_location}"


def _job_set_variables() -> dict[str, Manifest]:
    labels = {"JOBSET_NAME": "jobset-name", "REPLICATED_JOB_NAME": "replicatedjob-name"}
    return {name: from_label(f"jobset.sigs.k8s.io/{label}") for name, label in labels.items()}
