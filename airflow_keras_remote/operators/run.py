"""A whole job in one task."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from airflow.providers.common.compat.sdk import Context

from airflow_keras_remote.operators.base import JobOperator
from airflow_keras_remote.operators.following import WithOutputs, check_log_hosts
from airflow_keras_remote.state.context import JobContext
from airflow_keras_remote.state.logs import LogHosts

JOB_KEY = "keras_remote_job"


class RunAcceleratorJobOperator(JobOperator, WithOutputs):
    """
    Build, launch, follow and remove a job, and return its result. See ``JobOperator``'s options.

    :param log_hosts: Whose output to show: ``"all"``, a list of hosts, or ``"auto"``, which is all of up to four
        hosts and otherwise host 0. The host that fails is always shown.
    """

    def __init__(self, *, log_hosts: LogHosts = "auto", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.log_hosts = check_log_hosts(log_hosts)

    def _run(self, context: Context) -> Any:
        ti = context["ti"]
        # A try that comes back from the triggerer may have submitted already. Any other has no XComs yet.
        submitted = self._resumed and ti.xcom_pull(task_ids=ti.task_id, key=JOB_KEY, map_indexes=ti.map_index)
        job = JobContext.from_dict(submitted) if submitted else self._submit(context)
        ti.xcom_push(key=JOB_KEY, value=job.to_dict())
        return self._follow(context, job, self._deadline(context))

    def _time_limit(self) -> timedelta | None:
        limit: timedelta | None = self.execution_timeout
        return limit
