"""Gives a Client one of Airflow's connections."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_keras_remote._airflow.internals import use_database_outside_tasks
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.hooks.keras_remote import KerasRemoteHook
from airflow_keras_remote.services import Services
from airflow_keras_remote.spec.target import Target


def open_connection(
    connection: str | Target, fields: Mapping[str, Any], kubeconfig: Mapping[str, Any]
) -> tuple[Target, Services]:
    use_database_outside_tasks()
    if isinstance(connection, str):
        return KerasRemoteHook(connection).target(), AirflowServices(kubeconfig)
    return KerasRemoteHook().with_namespace(connection, fields), AirflowServices(kubeconfig)
