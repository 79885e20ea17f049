"""Opens the parts of a result that stayed on the store."""

from __future__ import annotations

from typing import Any

from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.hooks.keras_remote import DEFAULT_CONN_ID, KerasRemoteHook
from airflow_keras_remote.runtime.store import Store
from airflow_keras_remote.runtime.stores import open_store
from airflow_keras_remote.runtime.values import is_reference, load_reference


def load_result(result: Any, *, conn_id: str = DEFAULT_CONN_ID) -> Any:
    """
    Return a job's result, or a part of one, with each reference replaced by its object.

    This unpickles what the job wrote, so it runs that job's code here and needs the libraries of its objects.

    :param conn_id: The connection whose Google credentials read a ``gs://`` reference.
    """
    services = AirflowServices()

    def store(uri: str) -> Store:
        return services.store(KerasRemoteHook(conn_id).target(), uri) if uri.startswith("gs:") else open_store(uri)

    def load(part: Any) -> Any:
        if is_reference(part):
            return load_reference(part, store)
        if isinstance(part, dict):
            return {key: load(value) for key, value in part.items()}
        return [load(item) for item in part] if isinstance(part, list) else part

    return load(result)
