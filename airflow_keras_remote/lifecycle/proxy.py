"""What a proxy to a shared Pathways service is asked to be."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_keras_remote.spec import pathways
from airflow_keras_remote.spec.target import Target
from airflow_keras_remote.state.context import job_name
from airflow_keras_remote.state.records import Owner


@dataclass(frozen=True)
class ProxySpec:
    context: pathways.ProxyContext
    owner: Owner
    image: str
    flags: list[str]
    max_lifetime: float
    resources: dict[str, str] | None
    pod_override: dict[str, Any] | None


def proxy_context(options: Mapping[str, Any], target: Target, owner: Owner) -> pathways.ProxyContext:
    identity, version = job_name(target.storage, owner), options["jax_version"]
    if not version:
        in_tag = re.search(r"jax[-_](\d[\w.]*)$", options["proxy_image"] or f"jax-{pathways.JAX_VERSIONS[-1]}")
        version = in_tag and in_tag[1]
    name = options["proxy_name"] or identity
    return pathways.ProxyContext(
        name, identity, target, options["accelerator"], options["num_slices"], version, options["insecure"]
    )


def proxy_spec(options: Mapping[str, Any], context: pathways.ProxyContext, owner: Owner) -> ProxySpec:
    flags = [
        f"--resource_manager_address={options['service']}",
        f"--gcs_scratch_location={pathways.scratch_location(options['scratch_location'], context.place)}",
        f"--virtual_slices={','.join([context.accelerator.pathways_type] * context.slices)}",
        *options["proxy_flags"],
    ]
    image = options["proxy_image"] or f"{pathways.REPOSITORY}/proxy_server:jax-{context.jax_version}"
    lifetime, resources, override = (options[name] for name in ("max_lifetime", "container_resources", "pod_override"))
    return ProxySpec(context, owner, image, flags, lifetime, resources, override)
