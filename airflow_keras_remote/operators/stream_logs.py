"""Follows a submitted job to its end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import Context, XComArg

from airflow_keras_remote._airflow.arguments import check_output
from airflow_keras_remote._airflow.interruptible import resolve_deferrable
from airflow_keras_remote.operators.following import FollowingOperator, WithOutputs
from airflow_keras_remote.spec.values import LogHosts, check_log_hosts


class StreamLogsOperator(FollowingOperator, WithOutputs):
    """
    Show a job's output as it comes, then return its result or raise its failure. A retry launches a new attempt.

    :param job: The output of ``SubmitAcceleratorJobOperator``.
    :param log_hosts: As for ``RunAcceleratorJobOperator``.
    :param deferrable: Wait in the triggerer.
    """

    template_fields: Sequence[str] = ("job",)
    ui_color = "#f4c7c3"

    def __init__(
        self,
        *,
        job: XComArg | Mapping[str, Any],
        log_hosts: LogHosts = "auto",
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.job = check_output("job", job)
        self.log_hosts = check_log_hosts(log_hosts)
        self.deferrable = resolve_deferrable(deferrable)

    def _run(self, context: Context) -> Any:
        return self._follow(context, self._follower(context, self.job, self._deadline(context)))
