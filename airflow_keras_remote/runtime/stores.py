"""Picks the store for a URI."""

from __future__ import annotations

import functools
from collections.abc import Callable

from airflow_keras_remote.runtime.file_store import FileStore
from airflow_keras_remote.runtime.inputs import local_path
from airflow_keras_remote.runtime.store import Store, StoreError

# A job has no second chance to save its result. Airflow's side polls, and rides out an outage by itself.
_JOB_TIMEOUT_SECONDS = 300
_AIRFLOW_TIMEOUT_SECONDS = 10


def open_store(uri: str, token: Callable[[bool], str] | None = None) -> Store:
    """:param token: Google credentials for ``gs://``. Without it, those of the pod are used."""
    if uri.startswith(("file:///", "/")):
        return FileStore(local_path(uri))
    if not uri.startswith("gs://"):
        raise StoreError(f"{uri!r} is not a store. Use gs://bucket/prefix or file:///absolute/folder.")
    from airflow_keras_remote.runtime.gcs_client import GcsClient
    from airflow_keras_remote.runtime.gcs_store import GcsStore

    client = GcsClient(token or _pod_token(), _AIRFLOW_TIMEOUT_SECONDS if token else _JOB_TIMEOUT_SECONDS)
    bucket, _, prefix = uri[len("gs://") :].partition("/")
    return GcsStore(client, bucket, prefix)


@functools.cache
def _pod_token() -> Callable[[bool], str]:
    from airflow_keras_remote.runtime.workload_identity import WorkloadIdentity

    return WorkloadIdentity().token
