"""Many small jobs in parallel, as one task."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException, Context, XComArg

from airflow_keras_remote._airflow import task_context
from airflow_keras_remote._airflow.arguments import is_template
from airflow_keras_remote.errors import InvalidJobError, UserCodeError
from airflow_keras_remote.hooks.keras_remote import KerasRemoteHook
from airflow_keras_remote.lifecycle.decide import Caller
from airflow_keras_remote.lifecycle.rounds import Rounds
from airflow_keras_remote.lifecycle.stage import MAX_JOB_RETRIES, Stage
from airflow_keras_remote.operators.base import JobOperator
from airflow_keras_remote.operators.data import ResolveMixin
from airflow_keras_remote.operators.stage_packer import StagePacker
from airflow_keras_remote.packaging.payload import Payload
from airflow_keras_remote.spec import stage_job
from airflow_keras_remote.spec.job_spec import Work
from airflow_keras_remote.spec.options import check_option
from airflow_keras_remote.spec.stage_job import check_jobs

# Each follows the rules of a job's option.
_OPTIONS = {
    "max_concurrent": "num_hosts",
    "job_retries": "max_preemptions",
    "job_timeout": "run_timeout",
    "allowed_failures": "max_preemptions",
}
_CONCURRENT_ON_A_CLUSTER = 16


class StageJob(stage_job.StageJob, ResolveMixin):
    """
    One job of a stage. Its ``command``, ``payload`` and ``outputs`` take templates and other tasks' outputs.

    :param command: A list is run as it is, and a string by the shell.
    :param payload: A function's keyword arguments. A command finds it in the JSON file that ``JOB_PAYLOAD_FILE`` names.
    :param outputs: Files or folders that the job must leave, in its ``output_dir`` or its working directory.
    """

    def iter_references(self) -> Iterator[Any]:
        return iter(XComArg.iter_xcom_references(self._templates()))

    def resolve(self, context: Any, **_: Any) -> stage_job.StageJob:
        rendered = context["task"].render_template(self._templates(), context)
        return stage_job.StageJob(self.name, python_callable=self.python_callable, **rendered)

    def _templates(self) -> dict[str, Any]:
        return {"command": self.command, "payload": self.payload, "outputs": self.outputs}


class RunStageOperator(JobOperator):
    """
    Run many jobs, and return each one's ``status``, ``return_code``, ``result`` and ``outputs``, by its name.

    A retry of the task reruns only the jobs that failed. ``JobOperator``'s options, such as ``image``, ``env`` and
    ``code``, apply to every job. The task holds its worker.

    :param jobs: ``StageJob``s, or an upstream task's list of dicts with their fields.
    :param max_concurrent: By default the machine's cores on the local backend, and 16 on a cluster.
    :param job_retries: How often to try a failed job again, within one try of the task.
    :param job_timeout: For each job, in place of ``run_timeout``.
    :param allowed_failures: How many jobs may fail without failing the task.
    """

    template_fields: Sequence[str] = (*JobOperator.template_fields, "jobs", *_OPTIONS)
    shallow_copy_attrs: Sequence[str] = (*JobOperator.shallow_copy_attrs, "jobs")
    operator_extra_links = ()

    def __init__(
        self,
        *,
        jobs: Sequence[StageJob] | XComArg,
        max_concurrent: int | str | None = None,
        job_retries: int | str = 0,
        job_timeout: float | timedelta | str | None = None,
        allowed_failures: int | str = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.deferrable = False
        self.jobs = jobs
        self.max_concurrent = max_concurrent
        self.job_retries = job_retries
        self.job_timeout = job_timeout
        self.allowed_failures = allowed_failures
        if not is_template(jobs):
            check_jobs(jobs, is_template)
        self._stage_options()

    def _work(self) -> Work:
        if given := [
            name for name in ("python_callable", "command", "body", "op_args", "op_kwargs") if getattr(self, name)
        ]:
            raise InvalidJobError(f"A stage's work is in its jobs, so it takes no {given[0]}. Use StageJob(...).")
        return "command"

    def _time_limit(self) -> timedelta | None:
        limit: timedelta | None = self.execution_timeout
        return limit

    def _stage_options(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in _OPTIONS}
        known = {name: value for name, value in given.items() if value is not None and not is_template(value)}
        return {name: check_option(name, value, _OPTIONS[name]) for name, value in known.items()}

    def _run(self, context: Context) -> dict[str, dict[str, Any]]:
        jobs, options = check_jobs(self.jobs), self._stage_options()
        target = KerasRemoteHook(self.conn_id).target()
        caller = Caller(task_context.task_try(context), "finished", self._deadline(context))
        rounds = Rounds(target, task_context.owner(context), task_context.submitter(context), self._services)
        adopted = rounds.adopt()
        if not adopted and (before := rounds.current()) and not rounds.is_overtaken():
            Stage(before, caller, self._services, self._log_line).wait_until_stopped()
        spec, stager = self._accepted_spec(target, context)
        spec = replace(spec, run_timeout=options.get("job_timeout", spec.run_timeout))
        with tempfile.TemporaryDirectory(prefix="keras-remote-") as scratch:
            packer = StagePacker(context, self.code, Path(scratch), stager, self._log_line)
            parts = [packer.pack(job, spec) for job in jobs]
            image = self._with_image(spec, target, context).image
            stage = Stage(adopted or rounds.open(spec, Payload()), caller, self._services, self._log_line)
            if adopted:
                self._log_line("This is a retry, so jobs that have succeeded are not run again.")
            usual = os.cpu_count() or 1 if target.backend == "local" else _CONCURRENT_ON_A_CLUSTER
            stage.start(
                [replace(part, spec=replace(part.spec, image=image)) for part in parts],
                options.get("max_concurrent", usual),
                min(options["job_retries"], MAX_JOB_RETRIES),
            )
            self._wait(context, stage, None)
        assert stage.ending is not None
        if len(stage.errors) > options["allowed_failures"]:
            context["ti"].xcom_push(key="return_value", value=stage.ending)
            if stage.cancelled_by_hand:
                raise AirflowFailException(f"{stage.cancelled_by_hand[0]} was cancelled by hand, so there is no retry.")
            name, first = next(iter(stage.errors.items()))
            raise UserCodeError(
                f"{len(stage.errors)} of {len(jobs)} jobs failed, and allowed_failures is {self.allowed_failures}: "
                f"{', '.join(list(stage.errors)[:20])}.\n\nThe first, {name}: {first}"
            )
        return stage.ending
