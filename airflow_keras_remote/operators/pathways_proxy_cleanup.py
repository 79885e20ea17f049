"""Removes a proxy to a shared Pathways service."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import Context, XComArg

from airflow_keras_remote._airflow.arguments import check_output
from airflow_keras_remote._airflow.interruptible import InterruptibleOperator
from airflow_keras_remote.lifecycle.outages import retry_outages
from airflow_keras_remote.spec.pathways import ProxyContext


class PathwaysProxyCleanupOperator(InterruptibleOperator):
    """
    Delete a proxy, which frees its slices. Running it twice is harmless.

    :param proxy: The output of ``PathwaysProxyOperator``.
    """

    template_fields: Sequence[str] = ("proxy",)
    ui_color = "#e0e0e0"

    def __init__(self, *, proxy: XComArg | Mapping[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.proxy = check_output("proxy", proxy)

    def _run(self, context: Context) -> None:
        deployed = ProxyContext.from_dict(self.proxy)
        if not deployed.place.rehearses:
            retry_outages(lambda: self._services.proxy(deployed, self._log_line).delete(), self._log_line)
