"""Asks Artifact Registry which digest a tag names."""

from __future__ import annotations

from urllib.parse import quote

from google.api_core.exceptions import BadRequest, NotFound
from google.cloud.artifactregistry_v1 import ArtifactRegistryClient

from airflow_keras_remote.errors import ConfigurationError
from airflow_keras_remote.google_cloud.access import TIMEOUT_SECONDS, GoogleAccess, call, reason
from airflow_keras_remote.spec.target import ARTIFACT_REGISTRY


def look_up_digest(access: GoogleAccess, image: str) -> str | None:
    """Return None only for "not found". Any other failure is an error, or every task would rebuild the image."""
    parts = ARTIFACT_REGISTRY.match(image)
    assert parts, image
    package, _, tag = image[parts.end() + 1 :].partition(":")
    name = f"{_repository(image)}/packages/{quote(package, safe='')}/tags/{tag or 'latest'}"
    with ArtifactRegistryClient(credentials=access.credentials, transport="rest") as client:
        try:
            found = call(
                lambda: client.get_tag(name=name, timeout=TIMEOUT_SECONDS, retry=None),
                f"look up {image}",
                "roles/artifactregistry.reader",
            )
        except NotFound:
            return None
        except BadRequest as error:
            raise ConfigurationError(f"Cannot look up {image}: {reason(error)}. Name it by digest instead.") from None
    return str(found.version.rpartition("/")[2])


def require_repository(access: GoogleAccess, registry: str) -> None:
    """A tag's look-up cannot tell a missing repository from an image that has not been built."""
    with ArtifactRegistryClient(credentials=access.credentials, transport="rest") as client:
        try:
            call(
                lambda: client.get_repository(name=_repository(registry), timeout=TIMEOUT_SECONDS, retry=None),
                f"look up {registry}",
                "roles/artifactregistry.reader",
            )
        except (NotFound, BadRequest):
            raise ConfigurationError(
                f"There is no repository {registry}. Make it with `gcloud artifacts repositories create`."
            ) from None


def _repository(image: str) -> str:
    parts = ARTIFACT_REGISTRY.match(image)
    assert parts, image
    # A project in a domain is written example.com/name in an image, and example.com:name elsewhere.
    project = parts["project"].replace("/", ":")
    return f"projects/{project}/locations/{parts['location']}/repositories/{parts['repository']}"
