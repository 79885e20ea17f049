"""What we ask of Cloud Build."""

from __future__ import annotations

import io
import re
import tarfile
from typing import Any, cast

from google.cloud.devtools.cloudbuild_v1 import Build, BuildOptions

from airflow_keras_remote.errors import ConfigurationError, did_you_mean
from airflow_keras_remote.images.dockerfile import SECRET_VARIABLE, build_arguments, build_source
from airflow_keras_remote.images.recipe import Recipe
from airflow_keras_remote.spec.target import Target


def build_region(target: Target) -> str:
    """A private pool takes builds only in its own region."""
    location = (
        target.build_worker_pool.split("/")[3] if target.build_worker_pool else target.build_region or target.location
    )
    if not location:
        raise ConfigurationError("Cloud Build needs a region. Set build_region in the connection.")
    return re.sub(r"(?<=\d)-[a-z0-9]+$", "", location)


def source_archive(recipe: Recipe) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, file in build_source(recipe).items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(file.content), file.mode
            archive.addfile(entry, io.BytesIO(file.content))
    return buffer.getvalue()


def build_request(
    target: Target, recipe: Recipe, image: str, source_uri: str, tag: str, secret_version: str | None
) -> Build:
    bucket, _, source = source_uri.removeprefix("gs://").partition("/")
    step: dict[str, Any] = {
        "name": "gcr.io/cloud-builders/docker",
        "args": [*build_arguments(recipe, image), "--progress=plain", "."],
        "env": ["DOCKER_BUILDKIT=1"],
        "secret_env": [SECRET_VARIABLE] if secret_version else [],
    }
    build = Build(
        source={"storage_source": {"bucket": bucket, "object_": source}},
        steps=[step],
        images=[image],
        tags=["airflow-keras-remote", tag],
        timeout={"seconds": int(target.build_timeout)},
        # Beside the source, where Airflow can read it with no further role.
        logs_bucket=source_uri.rpartition("/")[0],
        options={"logging": "GCS_ONLY", "log_streaming_option": "STREAM_ON"},
    )
    if secret_version:
        secrets: Any = {"secret_manager": [{"version_name": secret_version, "env": SECRET_VARIABLE}]}
        build.available_secrets = secrets
    if account := target.build_service_account:
        build.service_account = account if "/" in account else f"projects/{target.project}/serviceAccounts/{account}"
    if target.build_worker_pool:
        build.options.pool.name = target.build_worker_pool
    if target.build_machine_type:
        build.options.machine_type = _machine_type(target.build_machine_type)
    return build


def _machine_type(name: str) -> Any:
    kinds = cast(Any, BuildOptions.MachineType).__members__
    known = {key.lower().replace("_", "-"): kind for key, kind in kinds.items() if kind.value}
    wanted = name.lower().replace("_", "-")
    if wanted not in known:
        raise ConfigurationError(
            f"build_machine_type must be one of {', '.join(known)}, not {name!r}.{did_you_mean(wanted, known)}"
        )
    return known[wanted]
