"""The options of a proxy to a shared Pathways service."""

from __future__ import annotations

import re
from typing import Any

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.spec import pathways
from airflow_keras_remote.spec.validation import check_option, check_value
from airflow_keras_remote.spec.values import check_seconds

PROXY_OPTIONS = (
    *("service", "accelerator", "num_slices", "jax_version", "proxy_image", "proxy_name", "proxy_flags"),
    *("scratch_location", "max_lifetime", "insecure", "container_resources", "pod_override"),
)


def check_proxy_option(name: str, value: Any) -> Any:
    match name:
        case "service":
            port = re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?:(\d{1,5})", str(value).strip())
            if not port or not 0 < int(port[2]) < 65536:
                raise InvalidJobError(
                    "service must be the resource manager's host:port, with no scheme, such as "
                    f"'shared-pathways-head-0-0.shared:29001', not {value!r}."
                )
            return port[0]
        case "proxy_name":
            # A Service's name, and the Job's pod adds nothing to it in DNS.
            if value is not None and not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", str(value)):
                raise InvalidJobError(
                    f"proxy_name must be up to 63 lower-case letters, digits and '-', a letter first, not {value!r}."
                )
        case "accelerator":
            pathways.check_for_pathways(accelerator := check_option(name, value))
            return accelerator
        case "jax_version":
            pathways.check_jax_version(value)
        case "proxy_image":
            pathways.check_image(name, value)
        case "proxy_flags":
            return pathways.check_flags(name, value)
        case "scratch_location":
            pathways.check_scratch_location(value)
        case "insecure":
            if str(value).lower() not in ("true", "false"):
                raise InvalidJobError(f"insecure must be True or False, not {value!r}.")
            return str(value).lower() == "true"
        case "max_lifetime":
            return check_value(name, value, check_seconds)
        case _:
            return check_option(name, value)
    return value
