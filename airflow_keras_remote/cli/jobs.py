"""The commands that look at jobs, stop them, and clear up after them."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from datetime import UTC, datetime

from airflow_keras_remote._airflow.runs import RunsFromTheDatabase
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.cli.output import show
from airflow_keras_remote.errors import KerasRemoteError, did_you_mean
from airflow_keras_remote.hooks.keras_remote import KerasRemoteHook
from airflow_keras_remote.lifecycle import garbage
from airflow_keras_remote.lifecycle.job import Job
from airflow_keras_remote.lifecycle.stage import members_of
from airflow_keras_remote.lifecycle.summary import summarize
from airflow_keras_remote.state import catalog
from airflow_keras_remote.state.context import JobContext, job_folder
from airflow_keras_remote.state.history import Attempt, Ledger
from airflow_keras_remote.state.logs import LogReader, streams
from airflow_keras_remote.state.records import BY_HAND


def jobs(arguments: Namespace) -> None:
    histories, unreadable = catalog.histories(AirflowServices().store(KerasRemoteHook(arguments.conn_id).target()))
    for problem in unreadable.values():
        print(problem, file=sys.stderr)
    rows = []
    for name, history in sorted(histories.items(), key=lambda item: catalog.last_change(item[1])):
        if (attempt := history.latest) and (arguments.all or catalog.is_live(history)):
            opened = history.rounds[attempt.launch.round]
            index = f"[{opened.owner.map_index}]" if opened.owner.map_index >= 0 else ""
            row = {
                "job": name,
                "state": _state(attempt),
                "attempt": attempt.launch.attempt,
                "accelerator": f"{opened.spec.slices} x " * (opened.spec.slices > 1) + opened.spec.accelerator.name,
                "launched": datetime.fromtimestamp(attempt.launch.at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            }
            rows.append(
                row | {"dag": opened.owner.dag_id, "task": opened.owner.task_id + index, "run": opened.owner.run_id}
            )
    show(
        rows, arguments.json, "No job has run yet." if arguments.all else "No job is live. For those that ended: --all"
    )


def logs(arguments: Namespace) -> None:
    job = _find(arguments)
    reader = LogReader(job.store, None, lambda text: print(text, flush=True))
    while True:
        attempts = job.load().attempts_of(job.context.round)
        for attempt in attempts:
            while not reader.forward(streams(attempt, job.workload(attempt).spec, arguments.host or "all")):
                pass
        workload = job.workload(attempts[-1]) if attempts else None
        if workload and attempts[-1].outcome:
            if not arguments.follow or not _will_restart(attempts[-1]):
                print(summarize(workload, attempts))
                return
        elif not arguments.follow or (workload and _state(attempts[-1]) == "ended"):
            return
        time.sleep(job.store.poll_seconds)


def cancel(arguments: Namespace) -> None:
    job = _find(arguments)
    if not catalog.is_live(job.load()):
        raise KerasRemoteError(f"{job.context.name} is not running, so there is nothing to cancel.")
    job.stop(BY_HAND, "cancelled", "It was cancelled from the command line.")
    print(f"Cancelled {job.context.name}. Its task fails, and is not retried.")


def gc(arguments: Namespace) -> bool:
    target, retention = KerasRemoteHook(arguments.conn_id).target(), arguments.retention_days * 86400
    rows = garbage.collect(target, AirflowServices(), RunsFromTheDatabase(), retention, arguments.dry_run)
    show(rows, arguments.json, "There is nothing to remove.")
    return any(row["action"] == garbage.FAILED for row in rows)


def _state(attempt: Attempt) -> str:
    if attempt.outcome:
        return attempt.outcome.kind
    if len(attempt.exit) >= len(attempt.started) > 0 and any(each.status != "interrupted" for each in attempt.exit):
        return "ended"
    return "running" if attempt.running else "waiting"


def _will_restart(attempt: Attempt) -> bool:
    return bool(attempt.outcome and attempt.outcome.kind == "preempted" and not attempt.raised)


def _find(arguments: Namespace) -> Job:
    """Any part of a job's name will do, if no other has it."""
    target, services = KerasRemoteHook(arguments.conn_id).target(), AirflowServices()
    names = catalog.job_names(services.store(target))
    fitting = [name for name in names if arguments.job in name]
    if len(fitting) > 1:
        raise KerasRemoteError(f"{arguments.job!r} fits several jobs: {', '.join(fitting[:10])}. Give more of one.")
    if not fitting or not (history := Ledger(services.store(target).at(job_folder(fitting[0]))).load()).rounds:
        hint = did_you_mean(arguments.job, names)
        raise KerasRemoteError(
            f"{target.storage} has no job {arguments.job!r}.{hint} See: airflow-keras-remote jobs --all"
        )
    opened = history.rounds[max(history.rounds)]
    job = Job(JobContext(fitting[0], opened.number, opened.place), services, print)
    if members := members_of(job).keys():
        raise KerasRemoteError(
            f"{fitting[0]} is a stage. Name one of its jobs, such as {members[0]}. "
            "To stop them all, mark its task failed."
        )
    return job
