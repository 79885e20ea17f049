"""Waits for a proxy's slices without holding a worker."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException, Context, XComArg

from airflow_keras_remote._airflow.arguments import check_output
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote._airflow.task_context import is_first_poke
from airflow_keras_remote.errors import CouldNotStartError, UnavailableError
from airflow_keras_remote.sensors.base import FIRST_POKE_SECONDS, UnhurriedSensor
from airflow_keras_remote.spec.pathways import ProxyContext


class PathwaysProxyReadySensor(UnhurriedSensor):
    """
    Pass once the service has placed every slice of a proxy. Fail if the proxy ends first.

    :param proxy: The output of ``PathwaysProxyOperator``.
    """

    template_fields: Sequence[str] = ("proxy",)
    ui_color = "#e6f1f2"

    def __init__(
        self,
        *,
        proxy: XComArg | Mapping[str, Any],
        mode: str = "reschedule",
        poke_interval: float = 30,
        timeout: float = 3600,
        **kwargs: Any,
    ) -> None:
        super().__init__(mode=mode, poke_interval=poke_interval, timeout=timeout, **kwargs)
        self.proxy = check_output("proxy", proxy)

    def poke(self, context: Context) -> bool:
        deployed = ProxyContext.from_dict(self.proxy)
        if deployed.place.rehearses:
            return True
        until = time.monotonic() + (FIRST_POKE_SECONDS if is_first_poke(context) else 0)
        try:
            proxy = AirflowServices().proxy(deployed, self.log.info)
            while (missing := proxy.what_is_missing()) and time.monotonic() < until:
                time.sleep(1)
        except UnavailableError as error:
            missing = str(error)
        except CouldNotStartError as error:
            # Only the task that deploys it can bring it back.
            raise AirflowFailException(str(error)) from error
        self.log.info("%s", missing or "Every slice is placed.")
        return not missing
