"""What to run: a job's options, checked together and stored with its round."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.image import Image
from airflow_keras_remote.images.recipe import PYTHON
from airflow_keras_remote.spec.accelerators import ARM_LABELS, Accelerator
from airflow_keras_remote.spec.pathways import Pathways, ProxyContext, check_for_pathways

Work = Literal["function", "command", "manifest"]
WorkloadKind = Literal["job", "jobset", "lws"]


@dataclass(frozen=True)
class SlotPool:
    name: str
    size: int


@dataclass(frozen=True)
class JobSpec:
    work: Work
    accelerator: Accelerator
    hosts: int
    """Those that run the user's code, in all slices. Under Pathways that is the head alone."""
    start_timeout: float
    run_timeout: float
    max_preemptions: int
    image: str = ""
    command: list[str] | None = None
    manifest: dict[str, Any] | None = None
    python: str = PYTHON
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    resources: dict[str, str] = field(default_factory=dict)
    output_uri: str | None = None
    checkpoint_dir: str | None = None
    pod_override: dict[str, Any] | None = None
    slices: int = 1
    workload: WorkloadKind = "job"
    capacity: str | None = None
    queue_name: str | None = None
    priority_class: str | None = None
    pathways: Pathways | None = None
    proxy: ProxyContext | None = None
    slots: SlotPool | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    """From a variable's name to a URI that the job can read."""
    declared_outputs: list[str] = field(default_factory=list)

    @property
    def hosts_per_slice(self) -> int:
        return 1 if self.pathways else self.hosts // self.slices

    @property
    def chip_hosts(self) -> int:
        return self.slices * self.accelerator.hosts if self.pathways else self.hosts

    @property
    def chips(self) -> int:
        return self.chip_hosts * self.accelerator.chips_per_host

    @property
    def longest_name(self) -> int:
        """Controllers add to a name, and the result must be a DNS label. A Pathways head's address holds it twice."""
        return 22 if self.pathways else 40


def check_together(options: Mapping[str, Any], work: Work) -> None:
    """Refuse checked options that contradict each other. Those not known yet may be left out."""
    accelerator, num_hosts = options.get("accelerator"), options.get("num_hosts")
    if accelerator and accelerator.platform == "tpu" and num_hosts not in (None, accelerator.hosts):
        raise InvalidJobError(
            f"num_hosts={num_hosts} contradicts {accelerator.name}, which has {accelerator.hosts}. "
            "Leave num_hosts out: a TPU's shape sets it."
        )
    _check_slices(options)
    _check_pathways(options)
    for one, other in itertools.combinations(("env", "secrets", "inputs"), 2):
        if both := sorted((options.get(one) or {}).keys() & (options.get(other) or {}).keys()):
            raise InvalidJobError(f"{both[0]} is in both {one} and {other}. Keep one.")
    image = options.get("image")
    if accelerator and accelerator.label in ARM_LABELS and "image" in options and not isinstance(image, str):
        raise InvalidJobError(f"{accelerator.name} nodes are arm64, and an Image is not. Give an arm64 image's name.")
    if work == "function" and (reference := image.base_image if isinstance(image, Image) else image):
        _check_python_of(reference)


def _check_slices(options: Mapping[str, Any]) -> None:
    accelerator, slices = options.get("accelerator"), options.get("num_slices") or 1
    if slices == 1:
        return
    if options.get("workload") == "job":
        raise InvalidJobError(f"A Job holds one slice, not {slices}. Leave workload out, or make it 'jobset'.")
    if accelerator and accelerator.platform != "tpu":
        raise InvalidJobError(f"num_slices is for TPUs. For more of {accelerator.name}, use num_hosts.")
    if accelerator and options.get("pathways", True) is None and (accelerator.hosts == 1 or "v3" in accelerator.label):
        raise InvalidJobError(
            f"GKE joins only slices of several hosts, from v4 on, so not {accelerator.name}. Use one larger slice."
        )


def _check_pathways(options: Mapping[str, Any]) -> None:
    pathways, accelerator = options.get("pathways"), options.get("accelerator")
    if pathways and (options.get("num_hosts") or 1) > 1:
        raise InvalidJobError("Under Pathways one process drives every slice. Leave num_hosts out.")
    if isinstance(pathways, ProxyContext) and accelerator and accelerator.platform != "cpu":
        raise InvalidJobError("A job that uses a proxy runs on CPU, and the proxy has the TPUs. Leave accelerator out.")
    if not isinstance(pathways, Pathways):
        return
    if accelerator:
        check_for_pathways(accelerator)
    if options.get("workload") not in (None, "jobset"):
        raise InvalidJobError("A Pathways workload is a JobSet. Leave workload out.")
    if "num_slices" in options and pathways.elastic_slices >= options["num_slices"]:
        raise InvalidJobError(f"elastic_slices={pathways.elastic_slices} would leave no slice. Raise num_slices.")


def _check_python_of(image: str) -> None:
    """Catch early a mismatch that the image's name gives away. The runner catches the rest."""
    named = re.fullmatch(r"(?:.*/)?python:(\d+\.\d+)\b.*", image)
    if named and named[1] != PYTHON:
        raise InvalidJobError(
            f"The image {image} has Python {named[1]}, but Airflow pickles the function with Python {PYTHON}. "
            f"Use an image with Python {PYTHON}, or run a command instead of a function."
        )


def build_spec(
    options: Mapping[str, Any], work: Work, manifest: dict[str, Any] | None, time_limit: float | None
) -> JobSpec:
    """Return the spec for checked options. Its image is filled in once it has been built."""
    check_together(options, work)
    hosts = int(manifest["spec"].get("parallelism") or 1) if manifest else options["num_hosts"]
    slices, pathways = options["num_slices"], options["pathways"]
    own_servers = isinstance(pathways, Pathways)
    return JobSpec(
        work=work,
        accelerator=options["accelerator"],
        hosts=1 if own_servers else (hosts or options["accelerator"].hosts) * slices,
        start_timeout=min(options["start_timeout"], time_limit or options["start_timeout"]),
        run_timeout=min(options["run_timeout"], time_limit or options["run_timeout"]),
        max_preemptions=options["max_preemptions"],
        command=options["command"],
        manifest=manifest,
        env=options["env"] or {},
        secrets=options["secrets"] or {},
        resources=options["container_resources"] or {},
        output_uri=options["output_uri"],
        checkpoint_dir=options["checkpoint_dir"],
        pod_override=options["pod_override"],
        slices=slices,
        workload=options["workload"] or ("jobset" if own_servers or slices > 1 else "job"),
        capacity=options["capacity"],
        queue_name=options["queue_name"],
        priority_class=options["priority_class"],
        pathways=pathways if own_servers else None,
        proxy=None if own_servers else pathways,
    )
