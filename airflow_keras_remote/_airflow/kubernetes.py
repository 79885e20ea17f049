"""Reaches a cluster through a connection of the cncf-kubernetes provider."""

from __future__ import annotations

import os

import yaml
from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from airflow_keras_remote.backends.kubernetes.api import KubernetesApi
from airflow_keras_remote.errors import ConfigurationError


def connect(conn_id: str, namespace: str) -> KubernetesApi:
    configuration = _configuration(conn_id)

    def authorization(refused: bool) -> str | None:
        nonlocal configuration
        if refused:
            configuration = _configuration(conn_id)
        # This also runs the configuration's own refresh, for exec plugins and projected tokens.
        setting = configuration.auth_settings().get("BearerToken")
        return str(setting["value"]) if setting else None

    return KubernetesApi(configuration.host, RESTClientObject(configuration).pool_manager, authorization, namespace)


def _configuration(conn_id: str) -> Configuration:
    """Reads the fields that the provider's hook reads. Importing that hook would cost every task over a second."""
    try:
        extra = BaseHook.get_connection(conn_id).extra_dejson
    except AirflowNotFoundException:
        raise ConfigurationError(
            f"kubernetes_conn_id names {conn_id!r}, which does not exist. Make a Kubernetes connection of that name."
        ) from None
    fields = {name.removeprefix("extra__kubernetes__"): value for name, value in extra.items() if value}
    # One of our own: the client's default is shared by the whole process, and a triggerer serves many clusters.
    configuration = Configuration()
    into = {"client_configuration": configuration, "context": fields.get("cluster_context")}
    try:
        if inline := fields.get("kube_config"):
            config.load_kube_config_from_dict(yaml.safe_load(inline) if isinstance(inline, str) else inline, **into)
        elif path := fields.get("kube_config_path"):
            config.load_kube_config(path, **into)
        elif _is_true(fields.get("in_cluster")) or "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            config.load_kube_config(**into)
    except yaml.YAMLError:
        # The parser would quote the text, credentials and all.
        raise ConfigurationError(f"The kubeconfig of the connection {conn_id!r} is not valid YAML or JSON.") from None
    except config.ConfigException as error:
        raise ConfigurationError(f"The Kubernetes connection {conn_id!r} cannot be used: {error}") from None
    if _is_true(fields.get("disable_verify_ssl")):
        configuration.verify_ssl = False
    return configuration


def _is_true(value: object) -> bool:
    return str(value).strip().lower() == "true"
