"""Lets an ordinary task's JAX use a proxy."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.errors import ConfigurationError
from airflow_keras_remote.lifecycle.backend import rehearsed_devices
from airflow_keras_remote.spec.pathways import PROXY_PORT, ProxyContext

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def connect(proxy_context: Mapping[str, Any]) -> Iterator[None]:
    """
    Point this process's JAX at a proxy, through a tunnel. Arrays made inside the block do not outlive it.

    The worker needs the proxy's version of JAX, and pathwaysutils.

    :param proxy_context: The output of ``PathwaysProxy`` or ``PathwaysProxyOperator``.
    """
    proxy, jax = ProxyContext.from_dict(proxy_context), _library("jax")
    if proxy.place.rehearses:
        devices = rehearsed_devices(proxy.accelerator, proxy.slices * proxy.accelerator.hosts)
        with _jax_settings(jax, {"jax_platforms": "cpu", "jax_num_cpu_devices": devices}, {}):
            yield
        return

    from airflow_keras_remote.backends.kubernetes.pod import client_variables
    from airflow_keras_remote.backends.kubernetes.tunnel import tunnel

    if proxy.jax_version not in (None, jax.__version__):
        raise ConfigurationError(
            f"This worker has JAX {jax.__version__}, and the proxy is for {proxy.jax_version}. "
            "Install that version, or run the code as a job with pathways=proxy.output."
        )
    pathwaysutils, services = _library("pathwaysutils"), AirflowServices()
    pod = services.proxy(proxy, _log.info).running_pod()
    with tunnel(services.cluster(proxy.place), pod, PROXY_PORT, _log.warning) as address:
        # pathwaysutils turns the cache off too, but only the first time, and never on again.
        target = f"grpc://{address}"
        settings = {"jax_platforms": "proxy", "jax_backend_target": target, "jax_enable_compilation_cache": False}
        with _jax_settings(jax, settings, client_variables(address, proxy.insecure)):
            pathwaysutils.initialize()
            yield


@contextlib.contextmanager
def _jax_settings(jax: Any, settings: Mapping[str, Any], variables: Mapping[str, str]) -> Iterator[None]:
    def apply(settings: Mapping[str, Any], variables: Mapping[str, str | None]) -> None:
        jax.clear_caches()
        importlib.import_module("jax.extend.backend").clear_backends()
        for name, value in settings.items():
            jax.config.update(name, value)
        for name, text in variables.items():
            if text is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = text

    before = {name: jax.config.values[name] for name in settings}, {name: os.environ.get(name) for name in variables}
    try:
        apply(settings, variables)
        yield
    finally:
        apply(*before)


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"connect() runs JAX in the Airflow worker, which lacks {error.name}. Install jax and pathwaysutils "
            "there, or run the code as a job with pathways=proxy.output."
        ) from None
