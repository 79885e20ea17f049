"""Follows one Cloud Build to its end."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable

from google.api_core.exceptions import BadRequest, NotFound
from google.cloud.devtools.cloudbuild_v1 import Build, CloudBuildClient

from airflow_keras_remote.google_cloud import console
from airflow_keras_remote.google_cloud.access import TIMEOUT_SECONDS, GoogleAccess, call
from airflow_keras_remote.google_cloud.artifact_registry import look_up_digest
from airflow_keras_remote.images.builder import RemoteBuild
from airflow_keras_remote.images.credentials import hide
from airflow_keras_remote.images.installer import build_error
from airflow_keras_remote.lifecycle.outages import Outages
from airflow_keras_remote.runtime.store import Store

ROLE = "roles/cloudbuild.builds.editor"
SOURCE = "source.tar.gz"
_POLL_SECONDS = 3
_MAX_LOG_BYTES = 8 * 1024 * 1024
_UNDER_WAY = {
    Build.Status.STATUS_UNKNOWN: "The build is starting.",
    Build.Status.PENDING: "The build is waiting for approval.",
    Build.Status.QUEUED: "The build is queued.",
    Build.Status.WORKING: "The build is running.",
}


def build_client(access: GoogleAccess, name: str) -> CloudBuildClient:
    """The global endpoint does not know a regional build."""
    options = {"api_endpoint": f"{name.split('/')[3]}-cloudbuild.googleapis.com"}
    return CloudBuildClient(credentials=access.credentials, transport="rest", client_options=options)


def remove_inputs(access: GoogleAccess, records: Store, secret: str | None) -> None:
    records.delete(SOURCE)
    if secret:
        from airflow_keras_remote.google_cloud.build_secrets import delete_secret

        delete_secret(access, secret)


class CloudBuild(RemoteBuild):
    def __init__(
        self,
        access: GoogleAccess,
        store: Store,
        handle: dict[str, str],
        log: Callable[[str], None],
        secrets: Iterable[str] = (),
    ) -> None:
        self.handle = handle
        self.url = console.build_url(handle["name"])
        self.ended = False
        self._access = access
        self._client = build_client(access, handle["name"])
        self._records = store.at(handle["folder"])
        self._log = log
        self._secrets = list(secrets)
        self._outages = Outages(log)
        self._build = Build()
        self._status_said = ""
        self._lines: list[str] = []

    def is_building(self, image: str) -> bool:
        try:
            self._read()
        except NotFound:
            return False
        if list(self._build.images) != [image]:
            return False
        self._remove_inputs_if_over()
        return self._build.status in _UNDER_WAY

    def poll(self) -> float:
        return self._outages.retry_poll(self._poll)

    def finish(self) -> str | None:
        build = self._build
        image = build.images[0]
        pushed = next((each.digest for each in build.results.images if each.digest), None)
        # Where tags are immutable, a build fails at its push if another deployment's got there first.
        if digest := pushed or look_up_digest(self._access, image):
            return f"{image}@{digest}"
        if self._records.exists("abandoned"):
            return None
        cause = build.failure_info.detail or build.status_detail
        advice = " Raise build_timeout in the connection." if build.status == Build.Status.TIMEOUT else ""
        raise build_error(self._lines, f"Cloud Build ended with {build.status.name}. {cause}{advice} See {self.url}")

    def cancel(self) -> None:
        # Other tasks may be waiting for this build. This tells them to start another, rather than to fail.
        self._records.write("abandoned", b"1")
        # It is an error to cancel a build that has just ended.
        with contextlib.suppress(BadRequest):
            request = {"name": self.handle["name"]}
            call(lambda: self._client.cancel_build(request, timeout=TIMEOUT_SECONDS), "cancel the build", ROLE)
        self._log("Cancelled the build.")
        self._read()
        self._remove_inputs_if_over(ending=True)

    def _poll(self) -> float:
        self._read()
        self._remove_inputs_if_over()
        under_way = _UNDER_WAY.get(self._build.status)
        if under_way and under_way != self._status_said:
            self._status_said = under_way
            self._log(under_way)
        self._show_log()
        self.ended = not under_way
        return _POLL_SECONDS if under_way else 0

    def _read(self) -> None:
        request = {"name": self.handle["name"]}
        self._build = call(
            lambda: self._client.get_build(request, timeout=TIMEOUT_SECONDS, retry=None), "read the build", ROLE
        )

    def _remove_inputs_if_over(self, ending: bool = False) -> None:
        if ending or self._build.status not in _UNDER_WAY:
            versions = [secret.version_name for secret in self._build.available_secrets.secret_manager]
            remove_inputs(self._access, self._records, versions[0].partition("/versions/")[0] if versions else None)

    def _show_log(self) -> None:
        text = (self._records.read(f"log-{self._build.id}.txt", _MAX_LOG_BYTES) or b"").decode(errors="replace")
        for line in re.sub(r"(?m)^Step #0: ", "", hide(text, self._secrets)).split("\n")[len(self._lines) : -1]:
            self._lines.append(line)
            self._log(line)
