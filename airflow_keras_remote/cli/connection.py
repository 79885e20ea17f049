"""Makes the Client that a command's flags describe."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable

from airflow_keras_remote.client import Client
from airflow_keras_remote.spec.target import DEFAULT_CONN_ID


def connection_fields(arguments: Namespace) -> dict[str, str]:
    flags = {name: getattr(arguments, name, None) for name in ("backend", "storage")}
    return {name: value for name, value in flags.items() if value} | dict(getattr(arguments, "set", None) or ())


def open_client(arguments: Namespace, log: Callable[[str], None] | None = None) -> Client:
    conn_id = None if arguments.conn_id == DEFAULT_CONN_ID else arguments.conn_id
    return Client(conn_id, log=log, **connection_fields(arguments))
