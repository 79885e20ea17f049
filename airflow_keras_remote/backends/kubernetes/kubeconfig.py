"""Reaches a cluster through the official client's own configuration."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from airflow_keras_remote.backends.kubernetes.api import KubernetesApi
from airflow_keras_remote.errors import ConfigurationError


def connect(load: Callable[[], Configuration], namespace: str) -> KubernetesApi:
    configuration = load()

    def authorization(refused: bool) -> str | None:
        nonlocal configuration
        if refused:
            configuration = load()
        # This also runs the configuration's own refresh, for exec plugins and projected tokens.
        setting = configuration.auth_settings().get("BearerToken")
        return str(setting["value"]) if setting else None

    return KubernetesApi(configuration.host, RESTClientObject(configuration).pool_manager, authorization, namespace)


def load_configuration(fields: Mapping[str, Any], source: str) -> Configuration:
    """:param fields: Named as in a Kubernetes connection. ``source`` begins an error's sentence."""
    # One of our own: the client's default is shared by the whole process, and a triggerer serves many clusters.
    configuration = Configuration()
    into = {"client_configuration": configuration, "context": fields.get("cluster_context")}
    try:
        if inline := fields.get("kube_config"):
            config.load_kube_config_from_dict(yaml.safe_load(inline) if isinstance(inline, str) else inline, **into)
        elif path := fields.get("kube_config_path"):
            config.load_kube_config(os.fspath(path), **into)
        elif _is_true(fields.get("in_cluster")) or "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            config.load_kube_config(os.environ.get("KUBECONFIG"), **into)
    except yaml.YAMLError:
        # The parser would quote the text, credentials and all.
        raise ConfigurationError(f"{source} is not valid YAML or JSON.") from None
    except config.ConfigException as error:
        raise ConfigurationError(f"{source} cannot be used: {error}") from None
    if _is_true(fields.get("disable_verify_ssl")):
        configuration.verify_ssl = False
    return configuration


def _is_true(value: object) -> bool:
    return str(value).strip().lower() == "true"
