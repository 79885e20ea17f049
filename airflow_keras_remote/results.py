"""Opens the parts of a result that stayed on the store."""

from __future__ import annotations

import functools
from typing import Any

from airflow_keras_remote.client import Client
from airflow_keras_remote.runtime.store import Store
from airflow_keras_remote.runtime.stores import open_store
from airflow_keras_remote.runtime.values import load_references
from airflow_keras_remote.spec.target import DEFAULT_CONN_ID


def load_result(result: Any, *, conn_id: str = DEFAULT_CONN_ID) -> Any:
    """
    Return a job's result, or a part of one, with each reference replaced by its object.

    This unpickles what the job wrote, so it runs that job's code here and needs the libraries of its objects.

    :param conn_id: The connection whose Google credentials read a ``gs://`` reference.
    """
    client = functools.cache(lambda: Client(conn_id))

    def store(uri: str) -> Store:
        return client()._services.store(client()._target, uri) if uri.startswith("gs:") else open_store(uri)

    return load_references(result, store)
